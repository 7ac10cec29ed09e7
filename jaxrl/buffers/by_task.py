"""The transitions of several tasks, drawn so that every batch has as many of each."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.types import Array, TaskBatch


def batch_shape(tasks: int, batch_size: int) -> tuple[int, int]:
    """`batch_size / tasks` rows of each task, and at least two."""
    return tasks, max(batch_size // tasks, 2)


class TaskRows(NamedTuple):
    rows: TaskBatch  # (rows, ...), task after task
    counts: Array  # (tasks,)

    def sample(self, key: Array, batch_size: int) -> TaskBatch:
        """`(tasks, rows, ...)`."""
        counts = self.counts.astype(jnp.int32)[:, None]
        shape = batch_shape(len(counts), batch_size)
        rows = counts.cumsum(0) - counts + jax.random.randint(key, shape, 0, counts)
        return TaskBatch(*(column[rows] for column in self.rows))
