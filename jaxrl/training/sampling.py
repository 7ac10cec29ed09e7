"""Turns the rows that a sampler has drawn into the batch that one run's agent sees."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.buffers.base import Available, Draw
from jaxrl.buffers.rows import Rows, TaskRows, count_rows
from jaxrl.buffers.stores import Edit, add_next_actions, unchanged
from jaxrl.streams import named_key
from jaxrl.training.learner import Learner
from jaxrl.training.normalizers import normalize_batch
from jaxrl.training.regime import Regime
from jaxrl.types import Array, with_weights


def sample(
    learner: Learner, key: Array, steps: Array, size: int, regime: Regime, dataset: Any
) -> Any:
    """Returns a batch `(size, ...)` to take measurements on, after `steps` steps were stored."""
    available = rows_available(learner, steps, regime, dataset)
    draw = regime.sampler.for_measuring().draw(learner.priorities, key, size, available, 0)
    return batch_of(learner, draw._replace(weights=None), steps, regime, dataset, key)


def rows_available(learner: Learner, steps: Array, regime: Regime, dataset: Any) -> Available:
    """Counts the rows that the run can draw from, after `steps` steps were stored."""
    if isinstance(dataset, TaskRows):
        return Available(dataset=dataset.counts)
    given = None if dataset is None else count_rows(dataset)
    if learner.buffer is None:
        return Available(dataset=given)
    inserted = steps * regime.num_envs
    return Available(jnp.minimum(inserted, count_rows(learner.buffer)), given, inserted)


def batch_of(
    learner: Learner, draw: Draw, steps: Array, regime: Regime, dataset: Any, key: Array = None
) -> Any:
    """Returns the drawn rows as the agent sees them, after `steps` steps were stored.

    `key` is the one that the rows were drawn with. Only hindsight needs it.
    """
    agent = learner.agent

    def read(rows: Rows, index: Array, inserted: Array, stride: int) -> Any:
        edit: Edit = unchanged
        if regime.hindsight:
            goal_key = named_key(key, "hindsight")
            edit = regime.hindsight.edit_for(rows, index, inserted, stride, goal_key)
        batch, last_rows = regime.store(stride).span(rows, index, inserted, agent, edit)
        if getattr(agent, "needs_next_actions", False):
            return add_next_actions(batch, rows, last_rows, inserted, stride)
        return batch

    def from_buffer() -> Any:
        return read(learner.buffer, draw.buffer, steps * regime.num_envs, regime.num_envs)

    def from_dataset() -> Any:
        rows = dataset.rows if isinstance(dataset, TaskRows) else dataset
        return read(rows, draw.dataset, count_rows(rows), stride=1)

    if draw.from_dataset is None:
        batch = from_dataset() if draw.buffer is None else from_buffer()
    else:
        choose = functools.partial(jax.vmap(jnp.where), draw.from_dataset)
        batch = jax.tree.map(choose, from_dataset(), from_buffer())
    batch = normalize_batch(learner.normalizers, learner.agent, regime.spec, batch)
    return batch if draw.weights is None else with_weights(batch, draw.weights)
