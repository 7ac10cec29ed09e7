"""Arrays, metrics and batches of transitions."""

from typing import Any, NamedTuple, TypeVar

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


class TaskBatch(NamedTuple):
    """Transitions of expert policies. Each observation begins with the parameters of its task."""

    observations: Array
    actions: Array
    rewards: Array
    discounts: Array  # (...), the expert's discount times the mask
    next_observations: Array
    values: Array  # (...), the value that the expert's critic gave the action


AnyBatch = TypeVar("AnyBatch", Batch, TaskBatch)
