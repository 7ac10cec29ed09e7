"""Applies each run's scheduled interventions to its slot, between steps.

They work on one run at a time and outside the update, so the runs of a stack may have any
schedules and strengths, and none of them is compiled in.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.agents import Agent
from jaxrl.errors import UserError
from jaxrl.hyperparameters import with_traced_floats
from jaxrl.networks import State
from jaxrl.plasticity import Intervention, weights_of
from jaxrl.plasticity.plans import Plan
from jaxrl.plasticity.schedules import NEVER
from jaxrl.streams import Stream, named_key, stream_key
from jaxrl.training import updates
from jaxrl.training.fresh import fresh_memories, learner_shapes, state_shapes
from jaxrl.training.learner import Learner
from jaxrl.training.named_arrays import same_form
from jaxrl.training.regime import Regime
from jaxrl.training.run import Run
from jaxrl.training.stack import Stack
from jaxrl.types import Array, Batch, Metrics, Row


@functools.partial(jax.jit, static_argnames="name")
def _apply(
    intervention: Intervention, run: Learner, fresh: State, batch: Batch, step: Array, name: str
) -> tuple[State, Metrics]:
    key = named_key(stream_key(run.seed, Stream.INTERVENTIONS, step), name)
    context = intervention.context(run.agent, run.state, key, batch)
    return intervention.apply(run.state, fresh, context)


class Interventions:
    """Those that follow a step are logged with it, but open the next one.

    So checkpoints hold the networks that were scored, and a run that ends on a reset keeps what it
    has learned.
    """

    phase = "interventions"

    def __init__(self, stack: Stack, runs: Sequence[Run]) -> None:
        self._stack = stack
        self._plans = [run.plan for run in runs]
        self._outcomes: dict[int, tuple[Learner, Row]] = {}
        self._known: dict[tuple[int, str], int] = {}  # the step at which each is due next

    def next_step(self) -> int:
        """The first step after this one at which any is due."""
        steps = (self._steps(slot, self._stack.step).values() for slot in self._stack.seeds)
        return min((step for own in steps for step in own), default=NEVER)

    def rows(self) -> dict[int, Row]:
        """What to log of those that follow this step, for the slots that have any."""
        return {slot: row for slot, (_, row) in self._prepare().items()}

    def apply(self) -> list[int]:
        """Returns the slots that have changed."""
        outcomes, self._outcomes = self._prepare(), {}
        for slot, (run, _) in outcomes.items():
            self._stack.put(slot, run)
        return list(outcomes)

    def _steps(self, slot: int, after: int) -> dict[str, int]:
        for name, (_, schedule) in self._plans[slot].scheduled.items():
            if self._known.get((slot, name), after) <= after:
                self._known[slot, name] = schedule.next_after(after, self._stack.regime.updates_by)
        return {name: self._known[slot, name] for name in self._plans[slot].scheduled}

    def _prepare(self) -> dict[int, tuple[Learner, Row]]:
        stack, batches = self._stack, None
        for slot in stack.seeds.keys() - self._outcomes.keys():
            steps = self._steps(slot, stack.step - 1)
            if due := [name for name, step in steps.items() if step == stack.step]:
                batches = batches or stack.sample(Stream.INTERVENTIONS, stack.regime.batch_size)
                self._outcomes[slot] = self._outcome(slot, due, batches[slot])
        return {slot: x for slot, x in self._outcomes.items() if slot in stack.seeds}

    def _outcome(self, slot: int, due: list[str], batch: Batch) -> tuple[Learner, Row]:
        stack, row = self._stack, dict[str, Any](interventions=due)
        run, fresh = stack.take(slot), stack.fresh_state(slot)
        for name in due:
            intervention = self._plans[slot].scheduled[name].intervention
            inputs = (run, fresh, batch, np.int32(stack.step), name)
            state, metrics = _apply(with_traced_floats(intervention), *inputs)
            run = run._replace(state=state)
            if intervention.renews_layers() and run.memories:
                run = _with_renewed_memories(run, intervention, stack.regime)
            row |= {f"{name}/{key}": x.tolist() for key, x in jax.device_get(metrics).items()}
            row |= {"reset": True} if intervention.is_marked else {}
        return run, row


def _with_renewed_memories(run: Learner, intervention: Intervention, regime: Regime) -> Learner:
    selection = intervention.selection(run.agent, run.state)
    memories = {
        name: {
            path: x if path in selection else run.memories[name][path] for path, x in new.items()
        }
        for name, new in fresh_memories(run.agent, run.state, run.regularizers, regime.spec).items()
    }
    return run._replace(memories=memories)


def check(plan: Plan, agent: Agent, regime: Regime, batch: Any) -> None:
    """Refuses interventions that do not fit the agent. It traces them, and trains nothing."""
    if not plan.description:
        return
    state = state_shapes(agent, regime.spec)
    for name, intervention in plan.by_name.items():
        try:
            intervention.selection(agent, state).require_matches(weights_of(state))
            if isinstance(intervention, Intervention):
                run = learner_shapes(agent, {}, regime.spec)
                inputs = (run, state, batch, np.int32(0), name)
                after, metrics = _apply.eval_shape(with_traced_floats(intervention), *inputs)
            else:
                run = learner_shapes(agent, {name: plan.regularizers[name]}, regime.spec)
                updated, _ = updates.traced_update.eval_shape(run, batch, np.int32(0), regime)
                after, metrics = updated.state, {}
            _require_same_form(state, after, metrics)
        except UserError as error:
            raise UserError(f"In the intervention {name!r}: {error}") from error


def _require_same_form(before: State, after: State, metrics: Mapping[str, Array]) -> None:
    if not same_form(before, after):
        raise UserError("It must return a state with the same nets, shapes and types.")
    if wide := [name for name, x in metrics.items() if x.shape]:
        raise UserError(f"Its metric {wide[0]!r} must be a scalar.")
