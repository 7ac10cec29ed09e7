"""An offline stepper that also keeps each run's best networks, by four validation losses."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxrl.plasticity.schedules import next_multiple
from jaxrl.storage.tensors import Arrays, under_prefix, with_prefix
from jaxrl.training.learner import Learner
from jaxrl.training.named_arrays import to_named
from jaxrl.training.run_axis import over_runs
from jaxrl.training.stack import Stack
from jaxrl.training.steppers.offline import OfflineStepper
from jaxrl.types import Metrics, Row, Spec, TaskBatch

CRITERIA = ("total", "action", "value", "td")


def _losses(learner: Learner, *, batch: TaskBatch, spec: Spec) -> Metrics:
    agent: Any = learner.agent
    total, terms = agent.losses(learner.state, spec.normalize_batch(batch))
    return {"total": total} | {name: terms[f"{name}_loss"] for name in CRITERIA[1:]}


losses = over_runs(_losses, static=["spec"])


class RegressionStepper(OfflineStepper):
    """Trains offline, and every `interval` steps keeps the networks that are best so far.

    A snapshot holds, for each of `CRITERIA`, `best/<criterion>/` with `loss`, `step` and
    `state/...`.
    """

    def __init__(self, stack: Stack, validation: TaskBatch, interval: int) -> None:
        super().__init__(stack, validation=None)
        self._batch, self._interval = validation, interval
        self._best: dict[int, dict[str, Arrays]] = {}

    def admit(self, slot: int, saved: Arrays | None) -> bool:
        self._best[slot] = {x: under_prefix(f"best/{x}", saved or {}) for x in CRITERIA}
        return True

    def advance(self, until: int, seconds: float) -> Iterator[None]:
        stack = self.stack
        yield from super().advance(min(until, next_multiple(stack.step, self._interval)), seconds)
        if stack.step % self._interval:
            return
        for slot, own in self._validation_losses().items():
            best = self._best[slot]
            if better := [x for x, loss in own.items() if loss <= best[x].get("loss", np.inf)]:
                state = {k: x.replace(opt_state=None) for k, x in stack.take(slot).state.items()}
                kept = with_prefix("state", to_named(state)) | {"step": np.array(stack.step)}
                kept |= stack.scheduled_values(slot)
                best |= {x: kept | {"loss": np.array(own[x])} for x in better}

    def metric_rows(self) -> dict[int, Row]:
        rows = super().metric_rows()
        for slot, own in self._validation_losses().items():
            rows[slot] |= {f"validation_{name}_loss": loss for name, loss in own.items()}
            for criterion, kept in self._best[slot].items():
                if kept:
                    rows[slot][f"best_{criterion}_step"] = int(kept["step"])
        return rows

    def snapshot(self, slot: int) -> Arrays:
        arrays: Arrays = {}
        for criterion, kept in self._best[slot].items():
            arrays |= with_prefix(f"best/{criterion}", kept)
        return arrays

    def _validation_losses(self) -> dict[int, dict[str, float]]:
        stack = self.stack
        every = jax.device_get(losses(stack.learners, batch=self._batch, spec=stack.regime.spec))
        return {slot: {x: float(every[x][slot]) for x in CRITERIA} for slot in stack.seeds}
