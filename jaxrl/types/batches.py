"""Arrays, metrics and batches of transitions."""

from typing import Any, NamedTuple, TypeVar

import numpy as np

# A NumPy or JAX array. Naming jax.Array here would make every simulator process import JAX.
Array = Any
Metrics = dict[str, Array]
Row = dict[str, Any]  # one line of metrics.jsonl


class Batch(NamedTuple):
    """Transitions as float32 arrays, which share their leading axes `...`.

    A single transition has no leading axes.

    Attributes:
        observations: `(..., observation_dim)`.
        actions: `(..., action_dim)`, in [-1, 1], or one-hot if the actions are discrete.
        rewards: `(...)`.
        masks: `(...)`, 0 after a true termination and 1 otherwise, even at a time limit.
        dones: `(...)`, 1 where the episode ended, by termination or by a time limit.
        next_observations: `(..., observation_dim)`. At an episode's end, its last observation.
    """

    observations: Array
    actions: Array
    rewards: Array
    masks: Array
    dones: Array
    next_observations: Array


class WeightedBatch(NamedTuple):
    """A `Batch` from prioritized replay, with an importance weight for each transition."""

    observations: Array
    actions: Array
    rewards: Array
    masks: Array
    dones: Array
    next_observations: Array
    weights: Array  # (...), at most 1; they undo the bias of drawing by priority


class NextActionBatch(NamedTuple):
    """The batch of an agent with `needs_next_actions`. Its first six fields are a `Batch`'s.

    Attributes:
        next_actions: `(..., action_dim)`, the action that was taken in `next_observations`. Where
            none is known, the row's own last action stands in for it.
        next_action_known: `(...)`, 0 at an episode's end and at an environment's newest transition,
            and 1 otherwise. Multiply a term by it to leave the stand-ins out.
        weights: `(...)`, the importance weights of prioritized replay, or None.
    """

    observations: Array
    actions: Array
    rewards: Array
    masks: Array
    dones: Array
    next_observations: Array
    next_actions: Array
    next_action_known: Array
    weights: Array = None


class TaskBatch(NamedTuple):
    """Transitions of expert policies. Each observation begins with the parameters of its task."""

    observations: Array
    actions: Array
    rewards: Array
    discounts: Array  # (...), the expert's discount times the mask
    next_observations: Array
    values: Array  # (...), the value that the expert's critic gave the action


AnyBatch = TypeVar("AnyBatch", Batch, NextActionBatch, TaskBatch)


def with_next_actions(batch: Batch, next_actions: Array = None) -> NextActionBatch:
    """Makes the batch that an agent with `needs_next_actions` gets, as a test may need to.

    Args:
        batch: Transitions `(rows, ...)`, as NumPy or JAX arrays.
        next_actions: `(rows, action_dim)`, which all count as known. If None, the rows are taken
            to be in the order in which they happened, and each gets the action of the following
            row, unless it ends an episode or is the last.

    Returns:
        The same transitions, with `next_actions` and `next_action_known`.
    """
    if next_actions is not None:
        known = np.ones(batch.rewards.shape, np.float32)
    else:
        rows = np.arange(len(batch.rewards))
        goes_on = (batch.dones == 0) & (rows + 1 < len(rows))
        next_actions, known = batch.actions[goes_on + rows], goes_on.astype(np.float32)
    return NextActionBatch._make([*batch[:6], next_actions, known, weights_in(batch)])


def with_weights(batch: Any, weights: Array) -> Any:
    """Returns a batch of any kind but a `TaskBatch` with importance weights `(...)`."""
    if hasattr(batch, "weights"):
        return batch._replace(weights=weights)
    return WeightedBatch._make([*batch, weights])


def weights_in(batch: Any) -> Array:
    """Returns the importance weights `(...)` of any kind of batch, or None if it has none."""
    return getattr(batch, "weights", None)
