"""Transitions packed side by side, so that writing or gathering them is one operation."""

import dataclasses
import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.types import Array, Batch, TaskBatch


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PackedRows:
    """Each row of `values` holds the fields of one `Batch` transition, in their order."""

    values: Array  # (..., row_size), float32
    observation_dim: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def pack(cls, transitions: Batch) -> Self:
        """Packs `(count, ...)` transitions. NumPy arrays stay on the host."""
        numpy = np if isinstance(transitions.rewards, np.ndarray) else jnp
        count = len(transitions.rewards)
        columns = [x.reshape(count, math.prod(x.shape[1:])) for x in transitions]
        return cls(numpy.concatenate(columns, axis=1), columns[0].shape[1])

    def unpack(self) -> Batch:
        """Returns the transitions, with the leading axes of `values`."""
        values, size = self.values, self.observation_dim
        rewards_at = values.shape[-1] - size - 3
        scalars = (values[..., rewards_at + offset] for offset in range(3))
        return Batch._make(
            [values[..., :size], values[..., size:rewards_at], *scalars, values[..., -size:]]
        )


class TaskRows(NamedTuple):
    """A dataset of several tasks."""

    rows: TaskBatch  # (rows, ...), task after task
    counts: Array  # (tasks,)


# A buffer is packed. A dataset stays a batch of columns, as the workers share it.
Rows = Any


def count_rows(rows: Rows) -> int:
    return len(jax.tree.leaves(rows)[0])


def gather(rows: Rows, index: Array) -> Any:
    """Returns the transitions at `index`, as a batch whose leading axes are those of `index`."""
    taken = jax.tree.map(lambda x: x.at[index].get(mode="promise_in_bounds"), rows)
    return taken.unpack() if isinstance(taken, PackedRows) else taken
