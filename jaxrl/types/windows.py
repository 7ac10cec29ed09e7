"""Batches that also hold the steps which followed each row, for agents that look ahead."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxrl.types.batches import Array, Batch, weights_in


class Window(NamedTuple):
    """Consecutive steps of one environment. Step 0 is the batch's own row.

    A window ends with a step that has a `done` or a termination, or with the newest step. The
    places that are left repeat that last step, so `next_observations` and `masks` at place n - 1
    are always those to bootstrap an n-step return from.

    Attributes:
        actions: `(..., steps, action_dim)`.
        rewards: `(..., steps)`.
        masks: `(..., steps)`, 0 after a termination and 1 otherwise.
        next_observations: `(..., steps, observation_dim)`, or a tree with those leading axes.
        is_real: `(..., steps)`, 1 for a step that happened and 0 for a repeat. Multiply each
            step's term by it.
    """

    actions: Array
    rewards: Array
    masks: Array
    next_observations: Array
    is_real: Array


class WindowBatch(NamedTuple):
    """The batch of an agent with `replay_window_steps`. Its first six fields are a `Batch`'s.

    Attributes:
        window: Each row's `Window`.
        weights: `(...)`, the importance weights of prioritized replay, or None.
    """

    observations: Array
    actions: Array
    rewards: Array
    masks: Array
    dones: Array
    next_observations: Array
    window: Window
    weights: Array = None


def real_steps(dones: Array, masks: Array, is_written: Array) -> Array:
    """Marks the written rows `(..., steps)` up to and including the first end or termination."""
    # An episode may go on after a termination, as at a lost life or at a dataset's goal.
    stops = (dones != 0) | (masks == 0)
    return is_written & (stops.cumsum(-1) == stops)


def with_window(batch: Batch, steps: int, rows: Array = None) -> WindowBatch:
    """Makes the batch that an agent with `replay_window_steps` gets, as a test may need to.

    Args:
        batch: Transitions `(rows, ...)`, in the order in which they happened.
        steps: The length of each window.
        rows: The numbers of the rows to return, in any shape `(...)`. None means all.

    Returns:
        Those transitions `(...)`, each with its window.
    """
    count = len(batch.rewards)
    rows = np.arange(count) if rows is None else np.asarray(rows)
    ahead = rows[..., None] + np.arange(steps)
    is_real = real_steps(batch.dones[ahead % count], batch.masks[ahead % count], ahead < count)
    places = rows[..., None] + is_real.cumsum(-1) - 1
    followed = (batch.actions, batch.rewards, batch.masks, batch.next_observations)
    window = Window._make([*_at(followed, places), is_real.astype(np.float32)])
    *own, weights = _at((*batch[:6], weights_in(batch)), rows)
    return WindowBatch._make([*own, window, weights])


def _at(tree: Any, rows: Array) -> Any:
    """Indexes each array in nested dicts and tuples. This package must not import JAX."""
    if isinstance(tree, dict):
        return {key: _at(x, rows) for key, x in tree.items()}
    if isinstance(tree, tuple):
        return tuple(_at(x, rows) for x in tree)
    return None if tree is None else tree[rows]


def observations_in(batch: Any) -> list[Any]:
    """Returns the fields that `map_observations` visits, in its order."""
    ahead = [batch.window.next_observations] if isinstance(batch, WindowBatch) else []
    return [batch.observations, batch.next_observations, *ahead]


def map_observations(function: Callable[[Any], Any], batch: Any) -> Any:
    """Changes all observations in a batch, including those of its window, as an augmentation may.

    Args:
        function: Is called with `observations`, then `next_observations`, then any window's.
        batch: Any kind of batch.

    Returns:
        A batch of the same kind.
    """
    batch = batch._replace(observations=function(batch.observations))
    return _map_field("next_observations", function, batch)


def map_rewards(function: Callable[[Array], Array], batch: Any) -> Any:
    """Applies `function` to the rewards of any kind of batch, and to those of its window."""
    return _map_field("rewards", function, batch)


def _map_field(name: str, function: Callable[[Any], Any], batch: Any) -> Any:
    changed = {name: function(getattr(batch, name))}
    if isinstance(batch, WindowBatch):
        changed["window"] = _map_field(name, function, batch.window)
    return batch._replace(**changed)
