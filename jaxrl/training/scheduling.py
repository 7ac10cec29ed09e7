"""Makes a run follow its schedules, so that its agent and its interventions see only floats.

Within a compiled call, `at_update` and `at_step` look the values up in the learner's table. Between
calls, `Stack.follow_schedules` writes those of a `Timetable` into the learners. Either way they
depend only on the config, the step and the resets that triggers have fired.
"""

import bisect
from collections.abc import Iterable
from typing import Any

import jax

from jaxrl.agents import Agent
from jaxrl.hyperparameters import at_clock, schedules_in, with_traced_floats
from jaxrl.plasticity import Regularizer
from jaxrl.plasticity.plans import Plan
from jaxrl.plasticity.schedules import NEVER, AtEvaluations, Schedule
from jaxrl.schedules import Clock, Curve
from jaxrl.training.learner import Learner
from jaxrl.training.regime import Regime
from jaxrl.training.schedule_table import looked_up
from jaxrl.types import Array


def at_step(learner: Learner, step: Array, regime: Regime) -> Learner:
    """Returns the run with the hyperparameters that hold once `step` and its updates are made."""
    if learner.schedules is None:
        return learner
    return _after(learner, step, regime.updates_before(step + 1) - regime.earlier_updates)


def at_update(learner: Learner, number: Array, regime: Regime) -> Learner:
    """Returns the run with the hyperparameters of the update that `number` others came before."""
    if learner.schedules is None:
        return learner
    updates = number - regime.earlier_updates
    return _after(learner, regime.step_of_update(updates), updates)


def _after(learner: Learner, steps: Array, updates: Array) -> Learner:
    parts = (learner.agent, learner.regularizers)
    # The barrier keeps XLA from repeating the look-up within each kernel that uses a value.
    agent, regularizers = jax.lax.optimization_barrier(
        looked_up(parts, learner.schedules, steps, updates)
    )
    return learner._replace(agent=agent, regularizers=regularizers)


def curves_of(agent: Agent, plan: Plan) -> dict[str, Curve]:
    """Returns each of a run's schedules, under the name that it has in the log."""
    return schedules_in(agent) | {
        f"{name}/{option}": curve
        for name, intervention in plan.by_name.items()
        for option, curve in schedules_in(intervention).items()
    }


def resets_of(plan: Plan, with_triggered: bool = True) -> list[Schedule | AtEvaluations]:
    """Returns when each intervention is due, or is checked, that the log marks as a reset."""
    marked = (x for x in plan.scheduled.values() if x.intervention.is_marked)
    return [x.schedule for x in marked if with_triggered or not x.trigger]


class Timetable:
    """Says on the host where one run's schedules stand at any step.

    Attributes:
        parts: The agent and the regularizers, with their schedules.
    """

    def __init__(
        self, agent: Agent, plan: Plan, regime: Regime, triggered: Iterable[int] = ()
    ) -> None:
        self.parts = (agent, dict(plan.regularizers))
        self._regime = regime
        self._curves = curves_of(agent, plan)
        restarts = any(curve.restarts for curve in self._curves.values())
        switches = [regime.switching] if regime.switching else []
        planned = resets_of(plan, with_triggered=False)
        self._resets: list[Any] = [*planned, *switches] if restarts else []
        self._triggered = sorted(triggered)
        self._since_reset = range(0)  # the steps that share the reset that was last looked for

    def add_reset(self, step: int) -> None:
        """Notes that a trigger has fired a reset after `step`, the run's present one."""
        self._triggered.append(step)

    def clock(self, step: int, has_intervened: bool = False) -> Clock:
        """Returns the counts after `step`. A reset that follows it counts if `has_intervened`."""
        if not self._curves:
            return Clock()
        reset = self._last_reset(step if has_intervened else max(step - 1, 0))
        return Clock(step, self._regime.updates_by(step), reset, self._regime.updates_by(reset))

    def parts_at(
        self, step: int, has_intervened: bool = False
    ) -> tuple[Agent, dict[str, Regularizer]]:
        """Returns the agent and the regularizers, with the float32 values of `clock`'s counts."""
        return with_traced_floats(at_clock(self.parts, self.clock(step, has_intervened)))

    def values(self, step: int) -> dict[str, float]:
        """Returns each schedule's value after `step`, under the name that it has in the log."""
        clock = self.clock(step)
        return {name: clock.read(curve) for name, curve in self._curves.items()}

    def _last_reset(self, step: int) -> int:
        """Returns the last step up to `step` that a reset or a switch of task follows, or 0."""
        if step not in self._since_reset:
            last = bisect.bisect_right(range(step), step, key=self._next_reset)
            self._since_reset = range(last, self._next_reset(last))
        past = bisect.bisect_right(self._triggered, step)
        return max(self._since_reset.start, self._triggered[past - 1] if past else 0)

    def _next_reset(self, step: int) -> int:
        steps = (x.next_after(step, self._regime.updates_by) for x in self._resets)
        return min(steps, default=NEVER)
