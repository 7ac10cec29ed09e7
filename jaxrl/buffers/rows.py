"""The layouts in which buffers and datasets hold transitions, and how rows are read from them."""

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
    """Transitions whose fields lie side by side, so that one operation writes or gathers them.

    Each row of `values` holds the fields of a `Batch` in order. Observations are float32 vectors.
    """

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
    """A dataset that holds the transitions of several tasks."""

    rows: TaskBatch  # (rows, ...), task after task
    counts: Array  # (tasks,), the number of rows of each


class FramedRows(NamedTuple):
    """A dataset whose spec has `Frames`. It holds each frame once."""

    rows: Any  # a batch or `TaskRows`, whose observations are int32 `(rows, stack)` frame numbers
    frames: Array  # uint8 (frames, frame_bytes)


# Either `PackedRows`, or a batch whose columns have any shapes and dtypes. A buffer of
# vectors is packed. A dataset stays a batch, because the workers share its columns.
Rows = Any


def count_rows(rows: Rows) -> int:
    return len(jax.tree.leaves(rows)[0])


def unpacked(rows: Rows) -> Any:
    """Returns the rows as a batch of columns, whatever their layout."""
    return rows.unpack() if isinstance(rows, PackedRows) else rows


def laid_out_like(rows: Rows, transitions: Batch) -> Rows:
    """Returns `(count, ...)` transitions in the layout that `rows` has."""
    return PackedRows.pack(transitions) if isinstance(rows, PackedRows) else transitions


def gather(rows: Rows, index: Array) -> Any:
    """Returns the transitions at `index`, as a batch whose leading axes are those of `index`."""
    return unpacked(jax.tree.map(lambda x: x.at[index].get(mode="promise_in_bounds"), rows))


def dones_at(rows: Rows, index: Array) -> Array:
    """Returns `gather(rows, index).dones`, and reads no other field."""
    if not isinstance(rows, PackedRows):
        return rows.dones.at[index].get(mode="promise_in_bounds")
    column = rows.values.shape[-1] - rows.observation_dim - 1
    return rows.values.at[index, column].get(mode="promise_in_bounds")
