"""The samplers that give `--prefill` a fixed share of each batch, or priorities, or both."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.buffers import sum_tree
from jaxrl.buffers.base import Available, Draw, Memory, Sampler
from jaxrl.buffers.samplers import Pooled, Prioritized, Uniform
from jaxrl.types import Array


def dataset_places(share: float, size: int) -> np.ndarray:
    """Returns `(size,)`, True for `round(share * size)` rows that are spread evenly over a batch.

    Any slice of the batch then has the same share, to within one row.
    """
    return np.diff(np.arange(size + 1) * round(share * size) // size) > 0


class FixedShare(Sampler):
    """Draws a share of each batch evenly from the dataset (Ball et al., 2023, arXiv:2302.02948)."""

    share: float
    of_buffer: Sampler = Uniform()  # draws the other rows, and may have no memory or weights

    def draw(
        self, memory: Memory, key: Array, size: int, available: Available, update: Array
    ) -> Draw:
        buffer_key, dataset_key = jax.random.split(key)
        return Draw(
            self.of_buffer.draw(None, buffer_key, size, available, update).buffer,
            jax.random.randint(dataset_key, (size,), 0, available.dataset),
            from_dataset=jnp.asarray(dataset_places(self.share, size)),
        )


class Trees(NamedTuple):
    buffer: sum_tree.Priorities
    dataset: sum_tree.Priorities


class PrioritizedPrefill(Sampler):
    """Draws rows of both the buffer and the dataset by their TD errors.

    Without a `share`, all rows compete as if they were in one buffer. With one, they compete only
    within their source. Either way, a row's importance weight compares its chance with the chance
    that it would have without priorities, so the weights never undo the share.
    """

    rule: Prioritized
    dataset_rows: int
    share: float | None = None

    def init(self, capacity: int) -> Memory:
        return Trees(self.rule.init(capacity), sum_tree.filled(self.dataset_rows))

    def inserted(self, memory: Memory, index: Array) -> Memory:
        tree = memory.buffer
        if self.share is None:
            tree = tree._replace(largest=jnp.maximum(tree.largest, memory.dataset.largest))
        return memory._replace(buffer=sum_tree.insert(tree, index))

    def draw(
        self, memory: Memory, key: Array, size: int, available: Available, update: Array
    ) -> Draw:
        buffer_key, dataset_key, source_key = jax.random.split(key, 3)
        buffer_rows, buffer_odds = sum_tree.draw(memory.buffer, buffer_key, size)
        dataset_rows, dataset_odds = sum_tree.draw(memory.dataset, dataset_key, size)
        buffer_total, dataset_total = map(sum_tree.total, memory)
        if self.share is None:
            chance = dataset_total / (buffer_total + dataset_total)
            from_dataset = jax.random.bernoulli(source_key, chance, (size,))
        else:
            from_dataset = jnp.asarray(dataset_places(self.share, size))
            buffer_odds *= available.buffer / buffer_total
            dataset_odds *= available.dataset / dataset_total
        odds = jnp.where(from_dataset, dataset_odds, buffer_odds)
        weights = (odds.min() / odds) ** self.rule.importance_at(update)
        return Draw(buffer_rows, dataset_rows, from_dataset, weights)

    def feedback(self, memory: Memory, draw: Draw, td_errors: Array) -> Memory:
        priorities = self.rule.priorities_of(td_errors)
        return Trees(
            sum_tree.update(memory.buffer, draw.buffer, priorities, where=~draw.from_dataset),
            sum_tree.update(memory.dataset, draw.dataset, priorities, where=draw.from_dataset),
        )

    def for_measuring(self) -> Sampler:
        return Pooled() if self.share is None else FixedShare(self.share)
