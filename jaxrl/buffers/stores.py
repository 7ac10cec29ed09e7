"""How a run's transitions are kept, and what a drawn row becomes.

A store keeps no counter: transition number `n`, counted from 0, lives in row `n % capacity`, and
the caller says how many there have been. That count is the same for every run in a stack, so it
stays unbatched.
"""

import dataclasses
from typing import Any, Protocol

import jax.numpy as jnp

from jaxrl.buffers.rows import PackedRows, Rows, count_rows, gather
from jaxrl.types import Array, Batch, Spec


class Store(Protocol):
    """A static, hashable object. Its state is the pytree of rows that it is given."""

    def init(self, spec: Spec, capacity: int) -> Rows:
        """Returns `capacity` empty rows."""

    def insert(self, rows: Rows, new: Batch, first: Array) -> Rows:
        """Writes `(count, ...)` transitions, which `first` others came before."""

    def take(self, rows: Rows, index: Array, inserted: Array, agent: Any) -> Batch:
        """Returns the batch at `(size,)` rows, once `inserted` transitions have been written."""


@dataclasses.dataclass(frozen=True)
class Ring:
    """A `Store` that gives transitions back as they were written, and overwrites the oldest."""

    def init(self, spec: Spec, capacity: int) -> PackedRows:
        shape = (capacity, spec.transition_bytes // 4)
        return PackedRows(jnp.zeros(shape, jnp.float32), spec.observation_dim)

    def insert(self, rows: PackedRows, new: Batch, first: Array) -> PackedRows:
        capacity, values = count_rows(rows), PackedRows.pack(new).values
        # The last row is out of range, and is dropped. XLA would turn a one-row scatter into a
        # slice update, fuse that into the sampling that follows, and copy the whole buffer for it.
        index = jnp.append((first + jnp.arange(len(values))) % capacity, capacity)
        values = jnp.concatenate([values, values[:1]])
        written = rows.values.at[index].set(values, mode="drop", unique_indices=True)
        return dataclasses.replace(rows, values=written)

    def take(self, rows: Rows, index: Array, inserted: Array, agent: Any) -> Batch:
        batch: Batch = gather(rows, index)
        return batch


@dataclasses.dataclass(frozen=True)
class NStep(Ring):
    """A `Store` that joins each drawn row with up to `steps - 1` that followed it.

    A window ends with its episode, at a termination, or at the newest transition. After k steps its
    mask is γ^(k-1) m, so `r + γ mask Q(s')` is still right. γ is the agent's `discount`.
    """

    steps: int
    stride: int = 1  # rows between one environment's transitions

    def take(self, rows: Rows, index: Array, inserted: Array, agent: Any) -> Batch:
        capacity, offsets = count_rows(rows), jnp.arange(self.steps)[None]
        window = gather(rows, (index[:, None] + self.stride * offsets) % capacity)
        newer_rows = (inserted - 1 - index[:, None]) % capacity
        # In some datasets the episode goes on after a termination, as at a goal.
        stops = jnp.maximum(window.dones, 1 - window.masks)
        is_within = (self.stride * offsets <= newer_rows) & (stops.cumsum(1) == stops)
        extra = is_within.sum(1) - 1
        first: Batch = gather(rows, index)
        last: Batch = gather(rows, (index + self.stride * extra) % capacity)
        return last._replace(
            observations=first.observations,
            actions=first.actions,
            rewards=jnp.where(is_within, agent.discount**offsets * window.rewards, 0).sum(1),
            masks=agent.discount**extra * last.masks,
        )
