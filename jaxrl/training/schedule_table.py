"""A run's schedules as arrays, from which compiled code computes the present hyperparameters.

A run with any schedule has a row for each of its traced floats, constant or not. So kinds, lengths
and even which floats have a schedule are data, and such runs can share a stack and a program. A
run with no schedule has no table, and its program has nothing of this file.
"""

from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.schedules import LAST_COUNT, Clock, Curve, ScheduledFloat
from jaxrl.types import Array

T = TypeVar("T")
# Rows are padded to a multiple of this many pieces, so that few schedules need shapes of their own.
PIECES_AT_ONCE = 8
_START = Clock()


class Table(NamedTuple):
    """A row for each leaf of a pytree of hyperparameters. A row's last piece never ends."""

    counts: Array  # (floats, pieces + 1): where each piece begins, and where the last one ends
    firsts: Array  # (floats, pieces): the value with which each piece begins
    lasts: Array  # (floats, pieces): the value that it approaches
    is_cosine: Array  # (floats, pieces)
    growths: Array  # (floats, 1): as in a `Curve`
    counts_updates: Array  # (floats,): whether the row counts updates, and not steps
    began: Array  # (floats,): the run's count when the row last restarted, or 0


def table_of(tree: Any, clock: Clock = _START, is_offline: bool = False) -> Table | None:
    """Returns the table that holds until the next reset, or None if nothing has a schedule.

    Offline a step is an update, so every row counts updates.
    """
    leaves = jax.tree.leaves(tree)
    if not any(isinstance(x, ScheduledFloat) for x in leaves):
        return None
    curves = [
        x.curve if isinstance(x, ScheduledFloat) else Curve((0,), (x,), (), "steps", False)
        for x in leaves
    ]
    most = max(len(curve.counts) for curve in curves)
    rows = [_row(curve, most + -most % PIECES_AT_ONCE, clock) for curve in curves]
    table = Table._make(np.stack(column) for column in zip(*rows, strict=True))
    return table._replace(counts_updates=table.counts_updates | is_offline)


def _row(curve: Curve, pieces: int, clock: Clock) -> Table:
    padding = pieces - len(curve.counts)
    values = np.array(curve.values + curve.values[-1:] * (padding + 1), np.float32)
    ways = np.array(curve.interpolations + ("constant",) * (padding + 1))
    return Table(
        counts=np.array(curve.counts + (LAST_COUNT + 1,) * (padding + 1), np.int32),
        firsts=values[:-1],
        lasts=np.where(ways == "constant", values[:-1], values[1:]),
        is_cosine=ways == "cosine",
        growths=np.array([curve.growth], np.float32),
        counts_updates=np.bool_(curve.unit == "updates"),
        began=np.int32(clock.began(curve)),
    )


def looked_up(tree: T, table: Table | None, steps: Array, updates: Array) -> T:
    """Returns the hyperparameters after so many steps and updates, as `Curve.at` defines them."""
    if table is None:
        return tree
    begins, ends = table.counts[:, :-1], table.counts[:, 1:]
    count = jnp.where(table.counts_updates, updates, steps) - table.began
    count = jnp.clip(count, begins[:, 0], LAST_COUNT)[:, None]
    share = (count - begins) / jnp.maximum(ends - begins, 1)
    share = jnp.where(table.is_cosine, (1 - jnp.cos(jnp.pi * share)) / 2, share)
    first, last, growths = table.firsts, table.lasts, table.growths
    low, high = jnp.minimum(first, last), jnp.maximum(first, last)
    # Clipped, since rounding must not take a value out of its field's range.
    moved = jnp.clip(first + jnp.subtract(last, first) * share, low, high)
    moved = jnp.where(growths == 0, moved, jnp.clip(_bent(first, last, share, growths), low, high))
    by_piece = jnp.where(first == last, first, moved)  # a constant may be infinite
    values = jnp.where((begins <= count) & (count < ends), by_piece, 0).sum(1)
    found: T = jax.tree.unflatten(jax.tree.structure(tree), list(values))
    return found


def _bent(first: Array, last: Array, share: Array, growth: Array) -> Array:
    """Returns a geometric piece's value. It is measured from the flat end, where it may be tiny."""
    rate = jnp.maximum(jnp.abs(growth), 1e-20)  # rows that have no growth must not give NaN
    flat, steep = jnp.where(growth < 0, last, first), jnp.where(growth < 0, first, last)
    share = jnp.clip(jnp.where(growth < 0, 1 - share, share), 0, 1)
    return flat + (steep - flat) * (jnp.expm1(rate * share) / jnp.expm1(rate))
