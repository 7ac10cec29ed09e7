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
        rows, weights = sum_tree.sample(memory, key, size, self.importance_at(update))
        return Draw(buffer=rows, weights=weights)

    def feedback(self, memory: Memory, draw: Draw, td_errors: Array) -> Memory:
        return sum_tree.update(memory, draw.buffer, self.priorities_of(td_errors))

    def for_measuring(self) -> Sampler:
        return Uniform()

    def importance_at(self, update: Array) -> Array:
        """Returns the exponent of the importance weights after `update` updates."""
        progress = jnp.minimum(update / self.importance_updates, 1)
        return self.importance_exponent + (1 - self.importance_exponent) * progress

    def priorities_of(self, td_errors: Array) -> Array:
        return (td_errors + SMALLEST_ERROR) ** self.exponent


class ByAge(Sampler):
    """Draws a row of the buffer in proportion to a weight that follows from its age, as in WarpSAC.

    Age counts steps, and the newest step has age 1. The weight is max(floor, 1 - age / horizon), or
    with a negative horizon, min(1, floor + age / |horizon|). There are no importance weights.

    Drawn over age, the weights form three rectangles and a triangle. A row picks one of those by
    its area, and then a place within it from whole numbers. So the draw is exact, needs no memory,
    and costs the same in a buffer of any size.
    """

    horizon: int
    floor: float
    num_envs: int = 1

    def draw(
        self, memory: Memory, key: Array, size: int, available: Available, update: Array
    ) -> Draw:
        envs, filled = self.num_envs, available.buffer
        steps = filled // envs  # the oldest step may have been partly overwritten, and is left out
        sloping = jnp.minimum(steps, int((1 - self.floor) * abs(self.horizon)))
        # The rectangles: under the slope, under the level weights beyond, and the oldest step.
        starts = jnp.stack([0, sloping * envs, steps * envs])
        widths = jnp.diff(starts, append=filled)
        lowest = sloping if self.horizon > 0 else 1
        heights = self._weights(jnp.stack([lowest, steps, steps + 1]))
        triangle = sloping * (sloping - 1.0) / 2 * envs / abs(self.horizon)

        piece_key, place_key = jax.random.split(key)
        piece = jax.random.choice(piece_key, 4, (size,), p=jnp.append(widths * heights, triangle))
        rectangle = jnp.minimum(piece, 2)
        counts = jnp.broadcast_arrays(widths[rectangle], sloping, sloping - 1, envs)
        within, one, other, env = jax.random.randint(place_key, (4, size), 0, jnp.stack(counts))
        # Of two different steps, the newer is drawn with odds that fall in a straight line.
        other += other >= one
        step = jnp.minimum(one, other) if self.horizon > 0 else jnp.maximum(one, other)
        ages = jnp.where(piece == 3, step * envs + env, starts[rectangle] + within)
        return Draw(buffer=available.rows_by_age(ages))

    def _weights(self, ages: Array) -> Array:
        at_age_zero = 1 if self.horizon > 0 else self.floor
        return jnp.clip(at_age_zero - ages / self.horizon, self.floor, 1)
