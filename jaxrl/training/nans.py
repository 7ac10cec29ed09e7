"""What `JAX_DEBUG_NANS=1` does in training: it finds the line of an update that made a NaN.

JAX's own check sees only what a compiled call returns. It would blame the whole loop of updates,
and stop at each NaN that stands for "no value". So that check is off while jaxrl trains. Instead,
the update that first gives a NaN is explained as `jaxrl debug` would explain it.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.training import run_axis
from jaxrl.training.divergence.findings import is_float
from jaxrl.training.divergence.origins import explanation
from jaxrl.training.divergence.scenes import update_scene
from jaxrl.training.learner import losses_in
from jaxrl.training.stack import Stack
from jaxrl.types import Array, Metrics


@contextlib.contextmanager
def without_jaxs_check() -> Iterator[bool]:
    """Turns `jax_debug_nans` off in all threads, and yields whether it was on in this one."""
    is_wanted = bool(jax.debug_nans.value)
    with contextlib.ExitStack() as restoring:
        if is_wanted:
            restoring.enter_context(jax.debug_nans(False))
            restoring.callback(jax.config.update, "jax_debug_nans", jax.debug_nans.get_global())
            jax.config.update("jax_debug_nans", False)
        yield is_wanted


def checked_updates(
    stack: Stack, update: Callable[[int, int], Metrics], start: int, stop: int, stored: int
) -> Metrics:
    """Returns `update(start, stop)`, and if the stack `finds_nans`, checks the result.

    Args:
        stack: The runs, which `update` changes.
        update: Makes the updates from its first argument up to, but without, its second.
        start: The number of the first update.
        stop: The number after that of the last.
        stored: How many steps the buffers hold.

    Raises:
        FloatingPointError: With the traceback of the operation that made the first NaN.
    """
    if not stack.finds_nans:
        return update(start, stop)
    before = run_axis.copy(stack.learners.changing)
    metrics = update(start, stop)
    if not _slots_with_nan(stack, metrics):
        return metrics
    stack.learners = stack.learners._replace(**before)
    for number in range(start, stop):
        before = run_axis.copy(stack.learners.changing)
        metrics = update(number, number + 1)
        if slots := _slots_with_nan(stack, metrics):
            stack.learners = stack.learners._replace(**before)
            slot, regime = slots[0], stack.regime
            scene = update_scene(stack.learners, slot, number, stored, regime, stack.dataset)
            raise FloatingPointError(
                f"Seed {stack.seeds[slot]} has a NaN in update {number + 1:,} (JAX_DEBUG_NANS). "
                + explanation(scene, regime, scene.called(regime))
            )
    return metrics


def _slots_with_nan(stack: Stack, metrics: Metrics) -> list[int]:
    found = np.asarray(_has_nan((stack.learners.state, losses_in(metrics))))
    return [slot for slot in stack.seeds if found[slot]]


@run_axis.over_runs
def _has_nan(tree: Any) -> Array:
    return jnp.stack([jnp.isnan(x).any() for x in jax.tree.leaves(tree) if is_float(x)]).any()
