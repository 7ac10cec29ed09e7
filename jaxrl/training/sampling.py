"""Turns the rows that a sampler has drawn into the batch that one run's agent sees."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.buffers.base import Available, Draw
from jaxrl.buffers.rows import TaskRows, count_rows
from jaxrl.training.learner import Learner
from jaxrl.training.regime import Regime
from jaxrl.types import Array, Batch, WeightedBatch


def sample(
    learner: Learner, key: Array, steps: Array, size: int, regime: Regime, dataset: Any
) -> Any:
    """Returns a batch `(size, ...)` to take measurements on, after `steps` steps were stored."""
    available = rows_available(learner, steps, regime, dataset)
    draw = regime.sampler.for_measuring().draw(learner.priorities, key, size, available, 0)
    return batch_of(learner, draw._replace(weights=None), steps, regime, dataset)


def rows_available(learner: Learner, steps: Array, regime: Regime, dataset: Any) -> Available:
    """Counts the rows that the run can draw from, after `steps` steps were stored."""
    if isinstance(dataset, TaskRows):
        return Available(dataset=dataset.counts)
    given = None if dataset is None else count_rows(dataset)
    if learner.buffer is None:
        return Available(dataset=given)
    inserted = steps * regime.num_envs
    return Available(jnp.minimum(inserted, count_rows(learner.buffer)), given, inserted)


def batch_of(learner: Learner, draw: Draw, steps: Array, regime: Regime, dataset: Any) -> Any:
    """Returns the drawn rows as the agent sees them, after `steps` steps were stored."""

    def from_buffer() -> Batch:
        inserted = steps * regime.num_envs
        return regime.store().take(learner.buffer, draw.buffer, inserted, learner.agent)

    def from_dataset() -> Batch:
        rows = dataset.rows if isinstance(dataset, TaskRows) else dataset
        return regime.store(stride=1).take(rows, draw.dataset, count_rows(rows), learner.agent)

    if draw.from_dataset is None:
        batch = from_dataset() if draw.buffer is None else from_buffer()
    else:
        choose = functools.partial(jax.vmap(jnp.where), draw.from_dataset)
        batch = jax.tree.map(choose, from_dataset(), from_buffer())
    batch = regime.spec.normalize_batch(batch)
    return batch if draw.weights is None else WeightedBatch._make([*batch, draw.weights])
