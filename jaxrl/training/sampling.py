"""Turns the rows that a sampler has drawn into the batch that one run's agent sees."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.buffers.base import Available, Draw
from jaxrl.buffers.frame_rings import OnDevice, OnHost
from jaxrl.buffers.rows import FramedRows, Rows, TaskRows, count_rows
from jaxrl.buffers.stores import Edit, add_next_actions, unchanged, with_stored_window
from jaxrl.streams import named_key
from jaxrl.training.learner import Learner
from jaxrl.training.normalizers import normalize_batch
from jaxrl.training.regime import Regime
from jaxrl.types import Array, with_weights
from jaxrl.types.windows import map_observations, observations_in


def sample(
    learner: Learner, key: Array, steps: Array, size: int, regime: Regime, dataset: Any
) -> Any:
    """Returns a batch `(size, ...)` to take measurements on, after `steps` steps were stored."""
    available = rows_available(learner, steps, regime, dataset)
    draw = regime.sampler.for_measuring().draw(learner.priorities, key, size, available, 0)
    return batch_of(learner, draw._replace(weights=None), steps, regime, dataset, key)


def rows_available(learner: Learner, steps: Array, regime: Regime, dataset: Any) -> Available:
    """Counts the rows that the run can draw from, after `steps` steps were stored."""
    dataset = dataset.rows if isinstance(dataset, FramedRows) else dataset
    if isinstance(dataset, TaskRows):
        return Available(dataset=dataset.counts)
    given = None if dataset is None else count_rows(dataset)
    if learner.buffer is None:
        return Available(dataset=given)
    inserted = regime.kept_steps(steps) * regime.num_envs
    return Available(jnp.minimum(inserted, count_rows(learner.buffer)), given, inserted)


def batch_of(
    learner: Learner,
    draw: Draw,
    steps: Array,
    regime: Regime,
    dataset: Any,
    key: Array = None,
    upcoming: Draw | None = None,
) -> Any:
    """Returns the drawn rows as the agent sees them, after `steps` steps were stored.

    `key` is the one that the rows were drawn with. Only hindsight needs it. `upcoming` is the
    likely draw of the next update, whose frames a ring on the host then prefetches.
    """
    agent = learner.agent

    def read(rows: Rows, index: Array, inserted: Array, stride: int) -> Any:
        edit: Edit = unchanged
        if regime.hindsight:
            goal_key = named_key(key, "hindsight")
            edit = regime.hindsight.edit_for(rows, index, inserted, stride, goal_key)
        if length := agent.replay_window_steps():
            return with_stored_window(rows, index, inserted, length, stride, edit)
        batch, last_rows = regime.store(stride).span(rows, index, inserted, agent, edit)
        if getattr(agent, "needs_next_actions", False):
            return add_next_actions(batch, rows, last_rows, inserted, stride)
        return batch

    def from_buffer() -> Any:
        def at(index: Array) -> Any:
            if regime.clears_buffer:  # a sampler's row 0 is the first that was not cleared
                capacity = count_rows(learner.buffer)
                first = regime.cleared_steps(steps) * regime.num_envs % capacity
                index = (index + first) % capacity
            return read(learner.buffer, index, steps * regime.num_envs, regime.num_envs)

        if learner.frames is None:
            return at(draw.buffer)
        return _with_frames(at(draw.buffer), learner.frames, upcoming and at(upcoming.buffer))

    def from_dataset() -> Any:
        rows, frames = dataset if isinstance(dataset, FramedRows) else (dataset, None)
        rows = rows.rows if isinstance(rows, TaskRows) else rows
        batch = read(rows, draw.dataset, count_rows(rows), stride=1)
        return batch if frames is None else _with_frames(batch, OnDevice(frames))

    if draw.from_dataset is None:
        batch = from_dataset() if draw.buffer is None else from_buffer()
    else:
        choose = functools.partial(jax.vmap(jnp.where), draw.from_dataset)
        batch = jax.tree.map(choose, from_dataset(), from_buffer())
    batch = normalize_batch(learner.normalizers, learner.agent, regime.spec, batch)
    return batch if draw.weights is None else with_weights(batch, draw.weights)


def _with_frames(batch: Any, ring: OnDevice | OnHost, upcoming: Any = None) -> Any:
    """Replaces the frame numbers in a batch by stacks of frames, `(..., stack, frame_bytes)`."""
    # One read for all fields, since each read of a ring on the host is a call back.
    stacks = iter(ring.read(observations_in(batch), upcoming and observations_in(upcoming)))
    return map_observations(lambda _: next(stacks), batch)
