"""A copy of a stack to go back to, which leaves out nearly all of its buffers."""

import jax
import numpy as np

from jaxrl.buffers.rows import Rows
from jaxrl.training import run_axis
from jaxrl.training.replay_transfer import capacity_and_row_bytes
from jaxrl.training.stack import Stack
from jaxrl.types import Array


def _rows_at(buffer: Rows, *, places: Array) -> Rows:
    return jax.tree.map(lambda x: x[places], buffer)


def _with_rows(buffer: Rows, rows: Rows, *, places: Array) -> Rows:
    return jax.tree.map(lambda x, new: x.at[places].set(new, unique_indices=True), buffer, rows)


_read, write = run_axis.over_runs(_rows_at), run_axis.over_runs(_with_rows, donate=[0])


class Bookmark:
    """A stack as it is now, with only those rows of its buffers that are about to be overwritten.

    Frames need no copy for one step, since their ring keeps those of the rows that it overwrites.

    Attributes:
        step: The stack's step.
        learners: A copy on the device, without buffers and frames.
        places: The rows that the next `count` transitions go to, in order, `(count,)`.
        rows: What those held, `(width, count, ...)`, or None if they have never been written.
    """

    def __init__(self, stack: Stack, count: int | None = None) -> None:
        """Prepares to take back `count` transitions of each run: by default, those of one step."""
        self._stack, self.step = stack, stack.step
        self.learners = run_axis.copy(stack.learners._replace(buffer=None, frames=None))
        self.places, self.rows = np.zeros(0, np.int32), None
        if (buffers := stack.learners.buffer) is not None:
            capacity, envs = capacity_and_row_bytes(buffers)[0], stack.regime.num_envs
            numbers = stack.step * envs + np.arange(count or envs)
            self.places = (numbers % capacity).astype(np.int32)
            if numbers[-1] >= capacity:
                self.rows = _read(buffers, places=self.places)

    def wind_back(self) -> tuple[Rows, Rows]:
        """Returns the buffers as they were, and the rows taken out. The stack's own are donated."""
        buffers = self._stack.learners.buffer
        new = jax.device_get(_read(buffers, places=self.places))
        old = self.rows or jax.tree.map(np.zeros_like, new)
        return write(buffers, old, places=self.places), new

    def restore(self) -> None:
        """Puts the stack back to the bookmark's step."""
        stack, (buffers, _) = self._stack, self.wind_back()
        stack.learners = self.learners._replace(buffer=buffers, frames=stack.learners.frames)
        stack.step = self.step
