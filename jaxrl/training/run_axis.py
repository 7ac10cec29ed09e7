"""The one place that adds the run axis.

A *stack* is a pytree whose arrays have a leading axis of `width` slots, one run in each. No
operation mixes slots, so a slot that holds no run, or a failed one, cannot disturb the others.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.types import Array

_AXIS = "runs"


def over_runs(
    function: Callable[..., Any], donate: Sequence[int] = (), static: Sequence[str] = ()
) -> Callable[..., Any]:
    """Compiles a function of one run for a stack.

    Positional arguments and all results have the run axis. Keyword arguments are shared by the
    runs, so a `cond` on one of them takes only one branch.
    """

    def stacked(*per_run: Any, **shared: Any) -> Any:
        one_run = functools.partial(function, **shared)
        if len(jax.tree.leaves(per_run)[0]) > 1:
            return jax.vmap(one_run, axis_name=_AXIS)(*per_run)
        # XLA makes slower code when every array inside has a leading axis of one.
        alone = jax.tree.map(lambda stacked: stacked[0], per_run)
        return jax.vmap(lambda: one_run(*alone), axis_size=1, axis_name=_AXIS)()

    stacked.__name__ = function.__name__
    return jax.jit(stacked, donate_argnums=tuple(donate), static_argnames=tuple(static))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Flat:
    """A stack as a list of arrays, which JAX takes apart and rebuilds without calling Python."""

    leaves: list[Array]
    structure: Any = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, stack: Any) -> Self:
        return cls(*jax.tree.flatten(stack))

    def tree(self) -> Any:
        return jax.tree.unflatten(self.structure, self.leaves)


def stepwise(function: Callable[..., tuple[Any, Any]]) -> Any:
    """Compiles `function(run, ..., step=, regime=) -> (run, results)` to be called at every step.

    The compiled function takes a `Flat` stack, which is donated. It returns the new stack, the
    results and `step + 1`, so that the host never has to send the count.
    """
    for_stack = over_runs(function, static=["regime"])

    def stepped(flat: Flat, *per_run: Any, step: Array, **shared: Any) -> tuple[Flat, Any, Array]:
        stack, results = for_stack(flat.tree(), *per_run, step=step, **shared)
        return Flat(flat.structure.flatten_up_to(stack), flat.structure), results, step + 1

    stepped.__name__ = function.__name__
    return jax.jit(stepped, donate_argnums=0, static_argnames="regime")


def in_any_run(flag: Array) -> Array:
    """Returns whether `flag` is set in any run, as one shared value. Only within `over_runs`."""
    return jax.lax.psum(flag.astype(jnp.int32), _AXIS) > 0


def stacked_shapes(one_run: Any, width: int) -> Any:
    """Returns the shapes and types of a stack, given those of `one_run`."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((width, *x.shape), x.dtype), one_run)


def blank_stack(one_run: Any, width: int) -> Any:
    """Returns a stack of zeros. Only the shapes and types of `one_run` are used."""
    leaves, structure = jax.tree.flatten(one_run)
    return jax.tree.unflatten(
        structure, _zeros(tuple(((width, *x.shape), x.dtype) for x in leaves))
    )


@functools.partial(jax.jit, static_argnums=0)
def _zeros(layout: tuple[tuple[tuple[int, ...], Any], ...]) -> list[Array]:
    return [jnp.zeros(shape, dtype) for shape, dtype in layout]


@functools.partial(jax.jit, donate_argnums=0)
def put(stack: Any, slot: int, one_run: Any) -> Any:
    """Writes `one_run` into `slot` in place, and returns the stack."""

    def write(stacked: Array, x: Array) -> Array:
        # This compiles in half the time of `stacked.at[slot].set(x)`, which every launch notices.
        x = jnp.broadcast_to(jnp.asarray(x, stacked.dtype), stacked.shape[1:])
        return jax.lax.dynamic_update_index_in_dim(
            stacked, x, slot, axis=0, allow_negative_indices=False
        )

    return jax.tree.map(write, stack, one_run)


def take(stack: Any, slot: int) -> Any:
    """Returns the run in `slot`, as NumPy arrays."""
    return jax.device_get(_take(stack, slot))


@jax.jit
def _take(stack: Any, slot: int) -> Any:
    read = functools.partial(
        jax.lax.dynamic_index_in_dim, index=slot, keepdims=False, allow_negative_indices=False
    )
    return jax.tree.map(read, stack)


@jax.jit
def copy(stack: Any) -> Any:
    """Returns a copy that survives when the original is donated."""
    return jax.tree.map(jnp.copy, stack)


def take_rows(stack: Any, slot: int, rows: np.ndarray, chunk: int) -> Any:
    """Returns up to `chunk` rows of one run's `(capacity, ...)` arrays. The rest is not copied."""
    taken = _take_rows(stack, slot, _padded(rows, chunk))
    return jax.tree.map(lambda x: x[: len(rows)], jax.device_get(taken))


def put_rows(stack: Any, slot: int, rows: np.ndarray, values: Any, chunk: int) -> Any:
    """Writes up to `chunk` rows of one run's arrays in place. No row may be named twice."""
    values = jax.tree.map(lambda x: np.resize(x, (chunk, *x.shape[1:])), values)
    return _put_rows(stack, slot, _padded(rows, chunk), values)


def _padded(rows: np.ndarray, length: int) -> np.ndarray:
    # One length means one compilation. The added rows are out of range, and all differ: to write
    # repeated ones in a fixed order, a GPU may copy the whole array.
    return np.concatenate([rows, np.iinfo(np.int32).max - np.arange(length - len(rows))])


@jax.jit
def _take_rows(stack: Any, slot: int, rows: Array) -> Any:
    return jax.tree.map(lambda stacked: stacked[slot, rows], stack)


@functools.partial(jax.jit, donate_argnums=0)
def _put_rows(stack: Any, slot: int, rows: Array, values: Any) -> Any:
    def write(stacked: Array, x: Array) -> Array:
        return stacked.at[slot, rows].set(x, mode="drop", unique_indices=True)

    return jax.tree.map(write, stack, values)
