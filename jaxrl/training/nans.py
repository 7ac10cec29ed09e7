"""What `JAX_DEBUG_NANS=1` does in training: it finds the line of an update that made a NaN.

JAX's own check sees only what a compiled call returns. It would blame the whole loop of updates,
and stop at each NaN that stands for "no value". So that check is off while jaxrl trains. Instead,
the update that first gives a NaN is made again, with a check after each of its operations.
"""

import contextlib
import os
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import flax
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.experimental import checkify

from jaxrl.training import run_axis, updates
from jaxrl.training.learner import Learner
from jaxrl.training.regime import Regime
from jaxrl.training.stack import Stack
from jaxrl.types import Array, Metrics

_LIBRARIES = tuple(os.path.dirname(x.__file__ or "") + os.sep for x in (jax, flax, optax))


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
            raise FloatingPointError(
                f"Seed {stack.seeds[slots[0]]} has a NaN in update {number + 1:,} "
                f"(JAX_DEBUG_NANS). {_cause(stack, slots[0], number, stored)}"
            )
    return metrics


def _slots_with_nan(stack: Stack, metrics: Metrics) -> list[int]:
    losses = [x for name, x in metrics.items() if name.endswith("loss")]
    found = np.asarray(_any_nan((stack.learners.state, losses)))
    return [slot for slot in stack.seeds if found[slot]]


def _has_nan(tree: Any) -> Array:
    floats = [x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.floating)]
    return jnp.stack([jnp.isnan(x).any() for x in floats]).any()


def _batch(run: Learner, *, number: Array, stored: Array, regime: Regime, dataset: Any) -> Any:
    return updates.Updater(run, stored, regime, dataset).draw(number, run.priorities)[1]


_any_nan, _batches = run_axis.over_runs(_has_nan), run_axis.over_runs(_batch, static=["regime"])


def _cause(stack: Stack, slot: int, number: int, stored: int) -> str:
    """Makes one run's update again, and says where the first NaN in it comes from."""
    counts = {"number": np.int32(number), "stored": np.int32(stored)}
    batches = _batches(stack.learners, regime=stack.regime, dataset=stack.dataset, **counts)
    run, batch = stack.take(slot), run_axis.take(batches, slot)
    run = run._replace(schedules=run_axis.take(stack.learners.schedules, slot))
    if _has_nan(batch):
        return "Its batch has one, so look at the environment, and at the actions that it got."
    if _has_nan(run.state):
        return "Its networks had one before, so look at `init`, `after_step` and any intervention."

    def update(run: Learner, batch: Any, number: Array) -> Any:
        with jax.disable_jit():  # or an operation in an inner `jit` would not know its caller
            return updates.update_on(run, batch, number, stack.regime)

    checked = jax.jit(checkify.checkify(update, checkify.nan_checks))
    error = checked(run, batch, counts["number"])[0].get_exception()
    if error is None:
        return "No arithmetic made it, so look for a constant NaN, as in a `where`."
    frames = [
        (frame.file_name, frame.line_num, frame.function_name, None)
        for frame in error.traceback_info.frames  # innermost first
        if not frame.file_name.startswith(_LIBRARIES)
    ]
    files = [frame[0] for frame in frames]
    within_update = frames[: files.index(__file__)] if __file__ in files else frames
    lines = "".join(traceback.format_list(within_update[::-1]))
    return f"It was made by the last of these lines, or by its gradient:\n{lines}{error}"
