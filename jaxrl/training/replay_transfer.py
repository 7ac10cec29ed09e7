"""Moves one run's transitions between a stacked buffer and the host, a small piece at a time."""

import math

import jax
import numpy as np

from jaxrl.storage.checkpoints import Replay
from jaxrl.storage.tensors import Arrays
from jaxrl.training import run_axis
from jaxrl.types import Batch

# No more than a few pieces are in memory at once, so the buffer is never held twice.
PIECE_BYTES = 16 * 2**20


def reader(buffers: Batch, slot: int) -> Replay:
    """For saving the transitions in `slot` of `(width, capacity, ...)` buffers."""
    capacity, piece_rows = _sizes(buffers)

    def read(start: int, stop: int) -> Arrays:
        rows = np.arange(start, stop) % capacity
        return dict(run_axis.take_rows(buffers, slot, rows, piece_rows)._asdict())

    return Replay(read, capacity, piece_rows)


def load(buffers: Batch, slot: int, first: int, columns: Arrays) -> Batch:
    """Writes transitions number `first` and on into `slot`. `buffers` is donated."""
    capacity, piece_rows = _sizes(buffers)
    count = len(columns["rewards"])
    for offset in range(0, count, piece_rows):
        piece = np.arange(offset, min(offset + piece_rows, count))
        values = Batch(**{name: column[piece] for name, column in columns.items()})
        buffers = run_axis.put_rows(buffers, slot, (first + piece) % capacity, values, piece_rows)
        jax.block_until_ready(buffers)  # or pieces would pile up ahead of the device
    return buffers


def _sizes(buffers: Batch) -> tuple[int, int]:
    capacity = buffers.rewards.shape[1]
    row_bytes = sum(math.prod(column.shape[2:]) * column.dtype.itemsize for column in buffers)
    return capacity, min(capacity, max(PIECE_BYTES // row_bytes, 1))
