"""Finds the mask by which a Gymnasium environment says which discrete actions are legal."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxrl.envs.trial import layers_of
from jaxrl.types import Spec
from jaxrl.types.masks import KEY


def mask_of(env: Any, observation: Any, info: Any) -> Any:
    """Returns the current mask as the environment gives it, or None if it gives none.

    The mask may be in `info`, in a dict observation, or come from a method `action_masks`.
    """
    for holder in (info, observation):
        if isinstance(holder, Mapping) and KEY in holder:
            return holder[KEY]
    for layer in layers_of(env):
        if callable(method := getattr(layer, "action_masks", None)):
            return method()
    return None


def gives_usable_mask(env: Any, spec: Spec) -> bool:
    """Returns whether the actions are a Discrete, with a mask of one value for each."""
    if not spec.is_discrete or spec.action_parts:
        return False
    return _fits(_first_mask(env, spec), spec)


def caveats(env: Any, spec: Spec, action_repeat: int) -> Iterator[str]:
    """Yields a note if the environment gives a mask, and illegal actions are taken even so."""
    if spec.has_action_mask:
        if action_repeat > 1:
            yield "With --action_repeat, an action is repeated even if its mask then forbids it."
    elif spec.is_discrete and (mask := _first_mask(env, spec)) is not None:
        remedy = "Only a Discrete space can be masked, by one value for each action."
        if not spec.action_parts and _fits(mask, spec):
            remedy = "dqn uses it online, without --prefill, given --config.action_mask=True."
        yield f"The environment's action mask is ignored, so illegal actions are taken. {remedy}"


def _fits(mask: Any, spec: Spec) -> bool:
    return np.array(mask, object).shape == (spec.action_dim,)


def _first_mask(env: Any, spec: Spec) -> Any:
    """Returns the mask of a reset, or else of a first step. None if there is none, or they fail."""
    with contextlib.suppress(Exception):  # training reports a broken environment later
        mask = mask_of(env, *env.reset(seed=0))
        if mask is None and not spec.action_parts:
            observation, *_, info = env.step(spec.first_action)
            mask = mask_of(env, observation, info)
        return mask
    return None
