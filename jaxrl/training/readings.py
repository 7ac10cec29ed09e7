"""Measures the metrics that triggers watch.

A reading depends only on what a checkpoint holds, and never on what is logged. So it is the same
after a resume, and at any interval of logging, diagnostics and evaluation.
"""

import functools
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxrl.errors import UserError, unknown_name
from jaxrl.plasticity import diagnostics
from jaxrl.plasticity.triggers import Trigger
from jaxrl.storage.tensors import Arrays
from jaxrl.streams import Stream, stream_key
from jaxrl.training import updates
from jaxrl.training.diagnosis import examine
from jaxrl.training.learner import Learner
from jaxrl.training.measuring import measure_run
from jaxrl.training.regime import Regime
from jaxrl.training.stack import Stack
from jaxrl.training.steppers.base import episode_row
from jaxrl.types import Array, Batch, Metrics

TRAIN_RETURN = "train_return"
_OF_EVALUATION = re.compile(
    r"return|return_std|length|normalized_score|overestimation|evaluation_value|(env|tasks)/.*"
)


@functools.partial(jax.jit, static_argnames="regime")
def _trial_metrics(run: Learner, batch: Batch, step: Array, regime: Regime) -> Metrics:
    """Returns the scalar metrics of an update that is then discarded, and the measured ones."""
    _, metrics = updates.agent_update(run, batch, regime.updates_before(step + 1), regime)
    key = stream_key(run.seed, Stream.DIAGNOSTICS, step)
    metrics = metrics | measure_run(run, batch, key, step, regime)
    return {name: x for name, x in metrics.items() if not np.ndim(x)}


class Readings:
    """The metrics of a stack's runs at its present step. What several triggers need is shared."""

    def __init__(self, stack: Stack, snapshot_envs: Callable[[int], Arrays]) -> None:
        self._stack, self._snapshot_envs = stack, snapshot_envs
        self._batches = functools.cache(functools.partial(stack.sample, Stream.DIAGNOSTICS))

    def of(self, slot: int, trigger: Trigger) -> float:
        """Returns the present value of the trigger's metric, for the run in `slot`."""
        if trigger.metric == TRAIN_RETURN:
            saved = self._snapshot_envs(slot)
            last = [x for k, x in saved.items() if re.fullmatch(r"(\d+/)?previous_return", k)]
            return float(episode_row([], np.ravel(last))[TRAIN_RETURN])
        run, regime, step = self._stack.take(slot), self._stack.regime, np.int32(self._stack.step)
        inputs = (run, self._batches(regime.batch_size)[slot], step, regime)
        if trigger.metric in _trial_metrics.eval_shape(*inputs):
            return float(_trial_metrics(*inputs)[trigger.metric])
        batch = self._batches(max(trigger.samples, regime.batch_size))[slot]
        found = examine(run, batch, step, regime, trigger.samples)
        return float(diagnostics.summarize(found, trigger.dormant_threshold)[trigger.metric])


def require_known_metric(
    metric: str, run: Learner, batch: Any, regime: Regime, is_online: bool
) -> None:
    """Raises `UserError` unless a trigger can watch `metric`. `run` needs only shapes."""
    if metric == TRAIN_RETURN and is_online:
        return
    known = [*_trial_metrics.eval_shape(run, batch, np.int32(0), regime)]
    if metric in known:
        return
    if metric == TRAIN_RETURN:
        raise UserError(
            f"{TRAIN_RETURN} needs training episodes, and offline there are none. Watch a loss "
            "or a diagnostic."
        )
    if _OF_EVALUATION.fullmatch(metric):
        instead = TRAIN_RETURN if is_online else "a loss or a diagnostic"
        raise UserError(
            f"{metric} comes from evaluation, which never changes training. Watch {instead}."
        )
    shapes = examine.eval_shape(run, batch, np.int32(0), regime, 1)
    blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    known += [*diagnostics.summarize(blank, 0.0), *([TRAIN_RETURN] if is_online else [])]
    if metric not in known:
        raise unknown_name("metric", metric, known)
