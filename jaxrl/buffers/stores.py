"""How a run's transitions are kept, and what a drawn row becomes.

A store keeps no counter: transition number `n`, counted from 0, lives in row `n % capacity`, and
the caller says how many there have been. That count is the same for every run in a stack, so it
stays unbatched.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.buffers.rows import PackedRows, Rows, count_rows, gather, laid_out_like
from jaxrl.types import Array, Batch, NextActionBatch, Spec, Window, WindowBatch
from jaxrl.types.windows import real_steps

Edit = Callable[[Batch], Batch]


def unchanged(transitions: Batch) -> Batch:
    return transitions


@dataclasses.dataclass(frozen=True)
class Ring:
    """A store that gives transitions back as they were written, and overwrites the oldest.

    A store holds no arrays: its methods take and return the rows. If the spec has `frames`, a row
    holds frame numbers in place of its observations.
    """

    def init(self, spec: Spec, capacity: int) -> Rows:
        """Returns `capacity` empty rows."""
        if spec.frames:
            numbers = np.zeros(spec.frames.stack, np.int32)
            row = spec.blank_transition()._replace(observations=numbers, next_observations=numbers)
            return jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), row)
        shape = (capacity, spec.transition_bytes // 4)
        return PackedRows(jnp.zeros(shape, jnp.float32), spec.observation_dim)

    def insert(self, rows: Rows, new: Batch, first: Array) -> Rows:
        """Writes `(count, ...)` transitions, after `first` earlier ones."""
        capacity, values = count_rows(rows), laid_out_like(rows, new)
        # The last row is out of range, and is dropped. XLA would turn a one-row scatter into a
        # slice update, fuse that into the sampling that follows, and copy the whole buffer for it.
        index = jnp.append((first + jnp.arange(count_rows(values))) % capacity, capacity)

        def write(column: Array, x: Array) -> Array:
            x = jnp.concatenate([x, x[:1]])
            return column.at[index].set(x, mode="drop", unique_indices=True)

        return jax.tree.map(write, rows, values)

    def span(
        self, rows: Rows, index: Array, inserted: Array, agent: Any, edit: Edit = unchanged
    ) -> tuple[Batch, Array]:
        """Reads the rows `index`, `(size,)`, once `inserted` transitions have been written.

        Every stored transition passes through `edit` first, as `(size, ...)`.

        Returns:
            The batch, and the last row that went into each of its transitions.
        """
        return edit(gather(rows, index)), index


@dataclasses.dataclass(frozen=True)
class NStep(Ring):
    """A store that joins each drawn row with up to `steps - 1` that followed it.

    A window ends with its episode, at a termination, or at the newest transition. After k steps its
    mask is γ^(k-1) m, so `r + γ mask Q(s')` is still right. γ is the agent's `discount`.
    """

    steps: int
    stride: int = 1  # rows between one environment's transitions

    def span(
        self, rows: Rows, index: Array, inserted: Array, agent: Any, edit: Edit = unchanged
    ) -> tuple[Batch, Array]:
        capacity, offsets = count_rows(rows), jnp.arange(self.steps)[None]
        window, is_within = _ahead(rows, index, inserted, self.stride * offsets, edit)
        extra = is_within.sum(1) - 1
        last_rows = (index + self.stride * extra) % capacity
        first, last = edit(gather(rows, index)), edit(gather(rows, last_rows))
        joined = last._replace(
            observations=first.observations,
            actions=first.actions,
            rewards=jnp.where(is_within, agent.discount**offsets * window.rewards, 0).sum(1),
            masks=agent.discount**extra * last.masks,
        )
        return joined, last_rows


def _rows_at(rows: Rows, index: Array, distances: Array, edit: Edit) -> Batch:
    """Returns the transitions `(size, steps, ...)` that lie `distances` rows after `index`."""
    later = gather(rows, (index[:, None] + distances) % count_rows(rows))
    return jax.vmap(edit, in_axes=1, out_axes=1)(later)


def _ahead(
    rows: Rows, index: Array, inserted: Array, distances: Array, edit: Edit
) -> tuple[Batch, Array]:
    """Returns the result of `_rows_at`, and its `real_steps`, `(size, steps)`."""
    later = _rows_at(rows, index, distances, edit)
    is_written = distances <= newer_rows(rows, index, inserted)[:, None]
    return later, real_steps(later.dones, later.masks, is_written)


def with_stored_window(
    rows: Rows, index: Array, inserted: Array, steps: int, stride: int, edit: Edit = unchanged
) -> WindowBatch:
    """Returns the transitions at `index`, `(size,)`, each with a window of `steps` steps.

    One environment's steps lie `stride` rows apart.
    """
    _, is_real = _ahead(rows, index, inserted, stride * jnp.arange(steps)[None], edit)
    kept = _rows_at(rows, index, stride * (is_real.cumsum(1) - 1), edit)
    window = Window(*kept[1:4], kept.next_observations, is_real.astype(jnp.float32))
    return WindowBatch._make([*edit(gather(rows, index)), window, None])


def newer_rows(rows: Rows, index: Array, inserted: Array) -> Array:
    """Returns how many transitions have been written since each of those at `index`."""
    return (inserted - 1 - index) % count_rows(rows)


def add_next_actions(
    batch: Batch, rows: Rows, last_rows: Array, inserted: Array, stride: int
) -> NextActionBatch:
    """Adds the actions that followed a batch which ends at `last_rows`, `(size,)`.

    The row that comes `stride` later is of another episode after a `done`, and is stale or empty
    after the newest transition. There the last row's own action stands in.
    """
    is_known = (batch.dones == 0) & (stride <= newer_rows(rows, last_rows, inserted))
    actions = gather(rows, (last_rows + stride * is_known) % count_rows(rows)).actions
    return NextActionBatch._make([*batch, actions, is_known.astype(jnp.float32), None])
