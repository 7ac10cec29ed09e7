"""The base class of samplers, and what a sampler is given and returns."""

import dataclasses
from typing import Any, NamedTuple, dataclass_transform

from jaxrl.types import Array

Memory = Any  # a sampler's own pytree of arrays, or None


class Available(NamedTuple):
    """The rows that a sampler can draw from. A source that the run lacks is None.

    Attributes:
        buffer: How many rows of the buffer are filled. They are rows 0 to `buffer - 1`.
        dataset: How many rows the dataset has. For a dataset of several tasks, `(tasks,)`.
        inserted: How many transitions have ever been written to the buffer. Once it is full, each
            new one replaces the oldest, so a row's number does not tell its age.
    """

    buffer: Array = None
    dataset: Array = None
    inserted: Array = None

    def rows_by_age(self, ages: Array) -> Array:
        """Returns the rows of the buffer that hold transitions of the given ages.

        Args:
            ages: Integers of any shape, from 0 for the newest transition to `buffer - 1`.

        Returns:
            Row numbers, in the shape of `ages`.
        """
        return (self.inserted - 1 - ages) % self.buffer


class Draw(NamedTuple):
    """The rows of one batch. Each field is `(size,)`, or None.

    Attributes:
        buffer: Row numbers in the buffer.
        dataset: Row numbers in the dataset.
        from_dataset: If both are given, True where the dataset's row is the one to use.
        weights: A factor for each row's critic loss.
    """

    buffer: Array = None
    dataset: Array = None
    from_dataset: Array = None
    weights: Array = None


@dataclass_transform(frozen_default=True)
@dataclasses.dataclass(frozen=True)
class Sampler:
    """Chooses the rows that each update of one run learns from. Only `draw` must be overridden.

    A subclass is a frozen dataclass: its annotated fields are the options that a config can set.
    The methods are compiled, so they must be pure functions written in JAX. Whatever changes goes
    in the sampler's memory, a pytree of arrays that is saved with each checkpoint.
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, frozen=True)

    @property
    def needs_feedback(self) -> bool:
        """Whether `feedback` is overridden. If not, a step's batches can be drawn together."""
        return type(self).feedback is not Sampler.feedback

    def init(self, capacity: int) -> Memory:
        """Returns the memory of a new run. By default there is none.

        Args:
            capacity: The number of rows in the buffer. For a sampler that a config names, this is
                `--replay_buffer_size`, whatever `--max_steps` is.
        """
        return None

    def inserted(self, memory: Memory, index: Array) -> Memory:
        """Returns the memory after new transitions have been written.

        Args:
            memory: The memory so far.
            index: The rows that were written, `(num_envs,)`.
        """
        return memory

    def draw(
        self, memory: Memory, key: Array, size: int, available: Available, update: Array
    ) -> Draw:
        """Draws the rows of one batch.

        Args:
            memory: The sampler's memory.
            key: A random key, which differs for each seed and update.
            size: How many rows to draw.
            available: The rows to draw from. Drawing any other row is not detected.
            update: How many updates the run has made. It is 0 in a draw for measurements.

        Returns:
            The rows, as in `Draw(buffer=rows)`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define draw")

    def feedback(self, memory: Memory, draw: Draw, td_errors: Array) -> Memory:
        """Returns the memory after an update.

        Args:
            memory: The memory so far.
            draw: The rows that the update learned from.
            td_errors: Each row's absolute TD error, `(size,)`.
        """
        return memory

    def for_measuring(self) -> "Sampler":
        """Returns the sampler for diagnostics and interventions: by default, this one."""
        return self
