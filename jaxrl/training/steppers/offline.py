"""Advances a stack that learns from a dataset alone, in one compiled loop. A step is an update."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.plasticity import weights_of
from jaxrl.training import learner as one_run
from jaxrl.training import nans
from jaxrl.training.learner import Learner
from jaxrl.training.regime import Regime
from jaxrl.training.run_axis import over_runs
from jaxrl.training.scheduling import at_step
from jaxrl.training.stack import Stack
from jaxrl.training.steppers import held_out
from jaxrl.training.steppers.base import Pace, Stepper, failures_at
from jaxrl.training.updates import Updater
from jaxrl.types import Array, Metrics, Row


def _advance(
    learner: Learner, *, start: Array, stop: Array, regime: Regime, dataset: Any
) -> tuple[Learner, Metrics, Array]:
    """Makes one run's updates for the steps `start + 1` to `stop`.

    Returns the learner, the last update's metrics, and the first step that diverged, or 0.
    """
    updater = Updater(learner, 0, regime, dataset)

    def one_step(step: Array, carry: Any) -> Any:
        changing, _, failed_at = carry
        number = regime.updates_before(step)
        changing, metrics = updater.update_once(changing, number, step == stop, None)
        updated = at_step(learner._replace(**changing), step, regime)
        changing = one_run.end_step(updated, step).changing
        failing = (failed_at == 0) & ~one_run.is_healthy(jnp.zeros(0), metrics)
        return changing, metrics, failed_at + failing * step

    changed, metrics, failed_at = jax.lax.fori_loop(
        start + 1, stop + 1, one_step, (learner.changing, updater.blank_metrics(), jnp.int32(0))
    )
    learner = learner._replace(**changed)
    # An update that skips a net, as TD3's does, would not show that net's NaN in its losses.
    weights = jnp.stack([x.sum() for x in weights_of(learner.state).values()])
    failing = (failed_at == 0) & ~jnp.isfinite(weights).all()
    return learner, metrics, failed_at + failing * stop


advance = over_runs(_advance, donate=[0], static=["regime"])
measure_held_out = over_runs(held_out.measure, static=["regime"])


class OfflineStepper(Stepper):
    """A `Stepper` with no environment, and so with no state of its own to save."""

    def __init__(self, stack: Stack, validation: held_out.HeldOut | None) -> None:
        super().__init__(stack)
        self._validation = validation
        self._failed_at: Array = np.zeros(stack.width, int)
        self._pace = Pace()

    def advance(self, until: int, seconds: float) -> Iterator[None]:
        stack = self.stack
        stop = self._pace.begin(stack.step, until)
        self.metrics = nans.checked_updates(stack, self._update, stack.step, stop, stored=0)
        yield from self._pace.letting_others_go()
        self._failures = failures_at(self._failed_at, stack)
        self._pace.end(seconds)
        stack.step = stop
        stack.follow_schedules()  # for a subclass that measures the networks at once

    def metric_rows(self) -> dict[int, Row]:
        stack = self.stack
        if not self._validation:
            return super().metric_rows()
        shared = {"step": np.int32(stack.step), "regime": stack.regime}
        measured = measure_held_out(stack.learners, held_out=self._validation, **shared)
        return stack.metric_rows(self.metrics | measured)

    def _update(self, start: int, stop: int) -> Metrics:
        stack = self.stack
        stack.learners, metrics, self._failed_at = advance(
            stack.learners,
            start=np.int32(start),
            stop=np.int32(stop),
            regime=stack.regime,
            dataset=stack.dataset,
        )
        return dict(metrics)
