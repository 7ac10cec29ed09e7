"""Moves one run's transitions between a stacked buffer and the host, a small piece at a time."""

import jax
import numpy as np

from jaxrl.buffers.rows import Rows, laid_out_like, unpacked
from jaxrl.storage.checkpoints import Replay
from jaxrl.storage.tensors import Arrays
from jaxrl.training import run_axis
from jaxrl.types import Batch

# No more than a few pieces are in memory at once, so the buffer is never held twice.
PIECE_BYTES = 16 * 2**20


def reader(buffers: Rows, slot: int) -> Replay:
    """Returns a checkpoint's access to the rows in `slot` of `(width, capacity, ...)` buffers."""
    capacity, piece_rows = _sizes(buffers)

    def read(start: int, stop: int) -> Arrays:
        rows = np.arange(start, stop) % capacity
        columns = unpacked(run_axis.take_rows(buffers, slot, rows, piece_rows))
        return {name: np.ascontiguousarray(x) for name, x in columns._asdict().items()}

    return Replay(read, capacity, piece_rows)


def load(buffers: Rows, slot: int, first: int, columns: Arrays) -> Rows:
    """Writes transitions into `slot`, from transition number `first` on. `buffers` is donated."""
    capacity, piece_rows = _sizes(buffers)
    count = len(columns["rewards"])
    for offset in range(0, count, piece_rows):
        piece = np.arange(offset, min(offset + piece_rows, count))
        values = laid_out_like(buffers, Batch._make(columns[name][piece] for name in Batch._fields))
        buffers = run_axis.put_rows(buffers, slot, (first + piece) % capacity, values, piece_rows)
        jax.block_until_ready(buffers)  # otherwise pieces would pile up ahead of the device
    return buffers


def capacity_and_row_bytes(buffers: Rows) -> tuple[int, int]:
    """Returns how many rows one run's buffer has, and the size of each."""
    arrays = jax.tree.leaves(buffers)
    width, capacity = arrays[0].shape[:2]
    return capacity, sum(x.nbytes for x in arrays) // (width * capacity)


def _sizes(buffers: Rows) -> tuple[int, int]:
    """Returns the capacity of a buffer, and the number of rows in a piece."""
    capacity, row_bytes = capacity_and_row_bytes(buffers)
    return capacity, min(capacity, max(PIECE_BYTES // row_bytes, 1))
