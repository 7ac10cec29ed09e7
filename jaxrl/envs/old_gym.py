"""Recognises environments that were written for Gym, the predecessor of Gymnasium."""

import contextlib
import inspect
from typing import Any

from jaxrl.envs.trial import layers_of
from jaxrl.errors import UserError


def refuse_old_spaces(env: Any) -> None:
    """Raises `UserError` if the environment's spaces come from the package `gym`."""
    for space in (env.observation_space, env.action_space):
        if any(cls.__module__.startswith("gym.") for cls in type(space).__mro__):
            raise UserError(
                "The environment has spaces of the old package gym, and jaxrl needs those of "
                "gymnasium. Import gymnasium in its place. Or `pip install shimmy`, and return "
                "shimmy.GymV21CompatibilityV0(env=env) from a module:factory; with Gym 0.26, "
                "return GymV26CompatibilityV0."
            )


def refuse_old_interface(env: Any) -> None:
    """Raises `UserError` if an environment that has failed, or a wrapper, has Gym's old methods."""
    for layer in reversed(list(layers_of(env))):
        sign = None
        with contextlib.suppress(Exception):  # the caller reports every other fault
            sign = _sign_of_old_interface(layer)
        if sign:
            raise UserError(
                f"{type(layer).__name__} has the interface from before Gym 0.26: {sign}. "
                "reset(seed=None, options=None) must return (observation, info), and step must "
                "return (observation, reward, terminated, truncated, info), where truncated stands "
                'for info["TimeLimit.truncated"]. Change these methods, or override them in a '
                "subclass."
            )


def _sign_of_old_interface(env: Any) -> str | None:
    try:
        inspect.signature(env.reset).bind_partial(seed=0)
    except TypeError:
        return "its reset takes no 'seed'"
    start = env.reset(seed=0)
    if not (isinstance(start, tuple | list) and len(start) == 2):
        return "its reset returns no info"
    if len(env.step(env.action_space.sample())) == 4:
        return "its step returns four values"
    return None
