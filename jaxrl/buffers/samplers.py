"""Which rows an update learns from."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.buffers import sum_tree
from jaxrl.types import Array

Memory = Any  # a sampler's own pytree, which checkpoints hold; None if it needs none
SMALLEST_ERROR = 1e-6  # so that every row can still be drawn


class Available(NamedTuple):
    """How many rows each source has to draw from. None stands for a source that the run lacks."""

    buffer: Array | None = None
    dataset: Array | None = None  # of several tasks, `(tasks,)`


class Draw(NamedTuple):
    """The rows of one batch in each source. All fields are `(size,)`, or None."""

    buffer: Array | None = None
    dataset: Array | None = None
    from_dataset: Array | None = None  # with both sources, which one each row comes from
    weights: Array | None = None  # for each row's loss


@dataclasses.dataclass(frozen=True)
class Sampler:
    """A static, hashable way to draw. One that keeps no memory only needs `draw`."""

    # Without feedback, all of a step's rows are drawn and gathered before its first update.
    needs_feedback: ClassVar[bool] = False

    def init(self, capacity: int) -> Memory:
        """Returns the memory for an empty buffer of `capacity` rows."""
        return None

    def inserted(self, memory: Memory, index: Array) -> Memory:
        """Notes that the buffer's `(count,)` rows have just been written."""
        return memory

    def draw(
        self, memory: Memory, key: Array, size: int, available: Available, update: Array
    ) -> Draw:
        """Draws `size` rows, with replacement, for the run's update number `update`."""
        raise NotImplementedError

    def feedback(self, memory: Memory, draw: Draw, td_errors: Array) -> Memory:
        """Notes the `(size,)` TD errors that the update found in the drawn rows."""
        return memory

    def for_measuring(self) -> "Sampler":
        """Returns the sampler for diagnostics and interventions, whose rows have no weights."""
        return self


@dataclasses.dataclass(frozen=True)
class Uniform(Sampler):
    """Draws evenly from the buffer, or from the dataset of a run that has no buffer."""

    def draw(
        self, memory: Memory, key: Array, size: int, available: Available, update: Array
    ) -> Draw:
        if available.buffer is not None:
            return Draw(buffer=jax.random.randint(key, (size,), 0, available.buffer))
        rows: Array = available.dataset
        return Draw(dataset=jax.random.randint(key, (size,), 0, rows))


@dataclasses.dataclass(frozen=True)
class Pooled(Sampler):
    """Draws evenly, as if the buffer also held all of the dataset's rows."""

    def draw(
        self, memory: Memory, key: Array, size: int, available: Available, update: Array
    ) -> Draw:
        given: Array = available.dataset
        rows = jax.random.randint(key, (size,), 0, given + available.buffer)
        return Draw(jnp.maximum(rows - given, 0), rows % given, from_dataset=rows < given)


@dataclasses.dataclass(frozen=True)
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


@dataclasses.dataclass(frozen=True)
class Prioritized(Sampler):
    """Draws rows by their TD errors (Schaul et al., 2016, arXiv:1511.05952)."""

    exponent: float
    importance_exponent: float  # at first
    importance_updates: int  # until that has risen to 1
    largest_capacity: int

    needs_feedback: ClassVar[bool] = True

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
