"""The transitions of several tasks, drawn so that every batch has as many of each."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.types import Array, TaskBatch


class TaskRows(NamedTuple):
    rows: TaskBatch  # (rows, ...), task after task
    counts: Array  # (tasks,)

    def sample(self, key: Array, batch_size: int) -> TaskBatch:
        """`(tasks, rows, ...)`, with `batch_size / tasks` rows of each, and at least two."""
        counts = self.counts.astype(jnp.int32)[:, None]
        shape = (len(counts), max(batch_size // len(counts), 2))
        rows = counts.cumsum(0) - counts + jax.random.randint(key, shape, 0, counts)
        return TaskBatch(*(column[rows] for column in self.rows))
