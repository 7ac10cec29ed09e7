"""Priorities for a ring's rows (Schaul et al., 2016, arXiv:1511.05952), in a tree of sums.

Drawing or changing one costs O(log capacity). A sum is always added up anew from its children, so
no error builds up. Empty rows have priority 0.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.types import Array

FAN_OUT = 32


class Priorities(NamedTuple):
    levels: list[Array]  # each `(groups, FAN_OUT)`, from the rows' own up to a single group
    largest: Array  # so far, or 0; new rows get it, and at least 1


def empty(capacity: int, largest_capacity: int) -> Priorities:
    """Returns an empty sum tree for `capacity` rows.

    `largest_capacity` sets the depth, so that a tree which grows with `--max_steps` goes on drawing
    the same rows.
    """
    levels: list[Array] = []
    while not levels or largest_capacity > 1:
        capacity, largest_capacity = -(-capacity // FAN_OUT), -(-largest_capacity // FAN_OUT)
        levels.append(jnp.zeros((capacity, FAN_OUT)))
    return Priorities(levels, jnp.float32(0))


def filled(rows: int) -> Priorities:
    """Returns a sum tree in which each of `rows` rows has priority 1."""
    levels, sums = [], jnp.ones(rows)
    for blank in empty(rows, rows).levels:
        levels.append(jnp.pad(sums, (0, blank.size - len(sums))).reshape(blank.shape))
        sums = levels[-1].sum(1)
    return Priorities(levels, jnp.float32(1))


def total(priorities: Priorities) -> Array:
    return priorities.levels[-1].sum()


def insert(priorities: Priorities, rows: Array) -> Priorities:
    """Gives the new rows `(count,)` the largest priority so far."""
    return update(priorities, rows, jnp.full(rows.shape, jnp.maximum(priorities.largest, 1)))


def update(priorities: Priorities, rows: Array, values: Array, where: Array = None) -> Priorities:
    """Sets `(count,)` priorities, or only those `where` True. A row named twice gets the larger."""
    values = values if where is None else jnp.where(where, values, 0)
    largest = jnp.maximum(priorities.largest, values.max())
    levels: list[Array] = []
    # An extra entry that is out of range keeps each write a scatter. XLA would turn a write of one
    # entry into a slice update, and copy the whole level for it.
    beyond = jnp.array([jnp.iinfo(jnp.int32).max])
    for level in priorities.levels:
        written = rows if where is None else jnp.where(where, rows, beyond)
        place = jnp.divmod(jnp.concatenate([written, beyond]), FAN_OUT)
        if not levels:
            level = (
                level.at[place]
                .set(0, mode="drop")
                .at[place]
                .max(jnp.append(values, 0), mode="drop")
            )
        else:
            level = level.at[place].set(jnp.append(values, 0), mode="drop")
        rows = rows // FAN_OUT
        values = level[rows].sum(1)
        levels.append(level)
    return Priorities(levels, largest)


def sample(priorities: Priorities, key: Array, count: int, exponent: Array) -> tuple[Array, Array]:
    """Draws rows in proportion to their priorities. Returns them and their weights, `(count,)`.

    A row with probability P has the importance weight P^-exponent, divided by the batch's largest.
    """
    rows, drawn = draw(priorities, key, count)
    return rows, (drawn.min() / drawn) ** exponent


def draw(priorities: Priorities, key: Array, count: int) -> tuple[Array, Array]:
    """Draws rows in proportion to their priorities. Returns both, `(count,)`."""
    rows = jnp.zeros(count, jnp.int32)
    keys = jax.random.split(key, len(priorities.levels))
    for level, level_key in zip(reversed(priorities.levels), keys, strict=True):
        children = level[rows]
        sums = children.cumsum(1)
        # A new draw at each level, since one float32 cannot tell a million rows apart.
        point = jax.random.uniform(level_key, (count, 1)) * sums[:, -1:]
        # Rounding may put the point at or past the end, but never on an empty child.
        is_filled = children > 0
        is_beyond = is_filled & (sums > point)
        last = FAN_OUT - 1 - is_filled[:, ::-1].argmax(1)
        child = jnp.where(is_beyond.any(1), is_beyond.argmax(1), last)
        rows, drawn = rows * FAN_OUT + child, children[jnp.arange(count), child]
    return rows, drawn
