"""Action masks, which travel as the last values of a flat observation.

Buffers, checkpoints and simulator processes therefore need no code for them, and a transition's
`next_observations` hold the mask that its TD target needs.
"""

import dataclasses
from typing import Any

import numpy as np

from jaxrl.types.batches import Array, Batch
from jaxrl.types.observations import ObservationPart
from jaxrl.types.spec import Spec

KEY = "action_mask"


def with_mask(spec: Spec) -> Spec:
    """Returns the spec whose raw observations are those of `joined`."""
    own = (part._replace(path=("observation", *part.path)) for part in spec.observation_parts)
    parts = (*own, ObservationPart((KEY,), (spec.action_dim,)))
    return dataclasses.replace(spec, observation_parts=parts, has_action_mask=True)


def without_mask(spec: Spec) -> Spec:
    """Returns the spec of the environment's own observations, as the inverse of `with_mask`."""
    if not spec.has_action_mask:
        return spec
    parts = tuple(part._replace(path=part.path[1:]) for part in spec.observation_parts[:-1])
    return dataclasses.replace(spec, observation_parts=parts, has_action_mask=False)


def joined(observation: Any, mask: Any, actions: int) -> dict[str, Any]:
    """Pairs a raw observation with the environment's mask, for a spec from `with_mask`."""
    return {"observation": observation, KEY: as_legal(mask, actions)}


def as_legal(mask: Any, actions: int) -> np.ndarray:
    """Converts an environment's mask `(..., actions)`, which is nonzero where legal, to bool.

    No mask, or one that allows nothing, as is common at an episode's end, allows every action.

    Raises:
        ValueError: If the mask has another length.
    """
    legal = np.ones(actions, bool) if mask is None else np.asarray(mask) != 0
    if legal.shape[-1:] != (actions,):
        raise ValueError(f"the action mask has shape {legal.shape}, for {actions} actions")
    return legal | ~legal.any(-1, keepdims=True)


def legal_actions(observations: Array, actions: int) -> Array:
    """Reads the action mask, which ends each observation of an agent with `action_mask` set.

    Args:
        observations: `(..., observation_dim)`.
        actions: The number of discrete actions.

    Returns:
        Bool `(..., actions)`, True for the legal ones.
    """
    return observations[..., -actions:] > 0


def without_masks(transitions: Batch, spec: Spec) -> Batch:
    """Returns transitions of `spec` with only the environment's own observations."""
    size = without_mask(spec).observation_dim
    return transitions._replace(
        observations=transitions.observations[..., :size],
        next_observations=transitions.next_observations[..., :size],
    )
