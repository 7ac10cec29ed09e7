"""The built-in samplers, which choose the rows that an update learns from."""

import jax
import jax.numpy as jnp

from jaxrl.buffers import sum_tree
from jaxrl.buffers.base import Available, Draw, Memory, Sampler
from jaxrl.types import Array

SMALLEST_ERROR = 1e-6  # so that every row can still be drawn


class Uniform(Sampler):
    """Draws evenly from the buffer, or from the dataset of a run that has no buffer."""

    def draw(
        self, memory: Memory, key: Array, size: int, available: Available, update: Array
    ) -> Draw:
        if available.buffer is not None:
            return Draw(buffer=jax.random.randint(key, (size,), 0, available.buffer))
        return Draw(dataset=jax.random.randint(key, (size,), 0, available.dataset))


class Pooled(Sampler):
    """Draws evenly, as if the buffer also held all of the dataset's rows."""

    def draw(
        self, memory: Memory, key: Array, size: int, available: Available, update: Array
    ) -> Draw:
        given = available.dataset
        rows = jax.random.randint(key, (size,), 0, given + available.buffer)
        return Draw(jnp.maximum(rows - given, 0), rows % given, from_dataset=rows < given)


class ByTask(Sampler):
    """Draws as many rows from each task of a dataset, as `(tasks, rows)`."""

    @staticmethod
    def shape(tasks: int, size: int) -> tuple[int, int]:
        """Returns the batch's leading axes: `size / tasks` rows of each task, and at least two."""
        return tasks, max(size // tasks, 2)

    def draw(
        self, memory: Memory, key: Array, size: int, available: Available, update: Array
    ) -> Draw:
        counts = jnp.asarray(available.dataset, jnp.int32)[:, None]
        within = jax.random.randint(key, self.shape(len(counts), size), 0, counts)
        return Draw(dataset=counts.cumsum(0) - counts + within)


class Prioritized(Sampler):
    """Draws rows by their TD errors (Schaul et al., 2016, arXiv:1511.05952)."""

    exponent: float
    importance_exponent: float  # at the first update
    importance_updates: int  # after which the importance exponent has risen to 1
    largest_capacity: int  # the most rows that a higher --max_steps could give the buffer

    def init(self, capacity: int) -> Memory:
        return sum_tree.empty(capacity, self.largest_capacity)

    def inserted(self, memory: Memory, index: Array) -> Memory:
        return sum_tree.insert(memory, index)

    def draw(
        self, memory: Memory, key: Array, size: int, available: Available, update: Array
    ) -> Draw:
        progress = jnp.minimum(update / self.importance_updates, 1)
        exponent = self.importance_exponent + (1 - self.importance_exponent) * progress
        rows, weights = sum_tree.sample(memory, key, size, exponent)
        return Draw(buffer=rows, weights=weights)

    def feedback(self, memory: Memory, draw: Draw, td_errors: Array) -> Memory:
        return sum_tree.update(memory, draw.buffer, (td_errors + SMALLEST_ERROR) ** self.exponent)

    def for_measuring(self) -> Sampler:
        return Uniform()
