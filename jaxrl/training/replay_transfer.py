"""Moves one run's transitions between a stacked buffer and the host, a small piece at a time."""

import jax
import numpy as np

from jaxrl.buffers.rows import PackedRows
from jaxrl.storage.checkpoints import Replay
from jaxrl.storage.tensors import Arrays
from jaxrl.training import run_axis
from jaxrl.types import Batch

# No more than a few pieces are in memory at once, so the buffer is never held twice.
PIECE_BYTES = 16 * 2**20


def reader(buffers: PackedRows, slot: int) -> Replay:
    """For saving the transitions in `slot` of `(width, capacity, ...)` buffers."""
    capacity, piece_rows = _sizes(buffers)

    def read(start: int, stop: int) -> Arrays:
        rows = np.arange(start, stop) % capacity
        columns = run_axis.take_rows(buffers, slot, rows, piece_rows).unpack()
        return {name: np.ascontiguousarray(x) for name, x in columns._asdict().items()}

    return Replay(read, capacity, piece_rows)


def load(buffers: PackedRows, slot: int, first: int, columns: Arrays) -> PackedRows:
    """Writes transitions number `first` and on into `slot`. `buffers` is donated."""
    capacity, piece_rows = _sizes(buffers)
    count = len(columns["rewards"])
    for offset in range(0, count, piece_rows):
        piece = np.arange(offset, min(offset + piece_rows, count))
        values = PackedRows.pack(Batch(**{name: x[piece] for name, x in columns.items()}))
        buffers = run_axis.put_rows(buffers, slot, (first + piece) % capacity, values, piece_rows)
        jax.block_until_ready(buffers)  # or pieces would pile up ahead of the device
    return buffers


def _sizes(buffers: PackedRows) -> tuple[int, int]:
    _, capacity, row_size = buffers.values.shape
    return capacity, min(capacity, max(PIECE_BYTES // (4 * row_size), 1))
