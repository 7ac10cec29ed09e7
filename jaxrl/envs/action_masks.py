"""Finds the mask by which a Gymnasium environment says which discrete actions are legal."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from jaxrl.envs.trial import layers_of
from jaxrl.types import Spec


def mask_of(env: Any, observation: Any, info: Any) -> Any:
    """Returns the current mask as the environment gives it, or None if it gives none.

    Gymnasium puts it into `info`, PettingZoo and RLlib into the observation, and sb3-contrib asks
    a method for it.
    """
    for holder in (info, observation):
        if isinstance(holder, Mapping) and "action_mask" in holder:
            return holder["action_mask"]
    for layer in layers_of(env):
        if callable(method := getattr(layer, "action_masks", None)):
            return method()
    return None


def first_mask(env: Any) -> Any:
    """Resets the environment, and returns its mask. Returns None if it has none, or fails."""
    with contextlib.suppress(Exception):  # whoever goes on to play reports that
        return mask_of(env, *env.reset(seed=0))
    return None


def ignored(env: Any, spec: Spec) -> Iterator[str]:
    """Yields a note if the environment gives a mask that is not used."""
    if spec.is_discrete and first_mask(env) is not None:
        yield "The environment's action mask is ignored, so the agent also takes illegal actions."
