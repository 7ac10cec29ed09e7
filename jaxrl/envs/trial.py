"""Finds out, before training, what about an environment would spoil results in silence."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxrl.envs.host import HostEnv
from jaxrl.types.masks import legal_actions

# Enough to show noise in the dynamics. These steps are taken in the launcher, with no time-out.
STEPS_COMPARED = 2
_NOT_EXACT = "so runs will not repeat or resume exactly"


def layers_of(env: Any) -> Iterator[Any]:
    """Yields an environment's wrappers from the outside in, and last the environment itself."""
    yield env
    while env is not getattr(env, "unwrapped", env) and hasattr(env, "env"):
        env = env.env
        yield env


def running_statistics(env: Any) -> Iterator[str]:
    """Yields a note for each wrapper of `env` that normalises by the episodes that it has seen."""
    for layer in layers_of(env):
        if not getattr(layer, "update_running_mean", True):
            continue
        name, kinds = type(layer).__name__, {cls.__name__ for cls in type(layer).__mro__}
        if "NormalizeReward" in kinds:
            yield (
                f"The wrapper {name} rescales rewards by running statistics. So the logged returns "
                "are not the task's own and cannot be compared, and runs will not resume exactly. "
                "Remove the wrapper."
            )
        if "NormalizeObservation" in kinds:
            yield (
                f"The wrapper {name} keeps running statistics, which evaluation does not share and "
                "checkpoints do not hold. So a policy is scored and loaded with other inputs than "
                "it learned from, and runs will not resume exactly. Remove the wrapper, or give it "
                "fixed statistics and set update_running_mean to False."
            )


def unrepeatable(env: HostEnv, make_copy: Callable[[], Any] | None) -> Iterator[str]:
    """Yields a note if an episode depends on more than its seed and its actions.

    Args:
        env: The environment to play in.
        make_copy: Makes a second environment to compare with, or is None if none is needed.
    """
    try:
        first = opening(env)
        if opening(env) != first:
            yield (
                f"Two episodes with the same seed and actions differ, {_NOT_EXACT}. Let the seed "
                "of reset decide all that the environment draws, and keep nothing between episodes."
            )
        elif make_copy:
            with contextlib.closing(make_copy()) as copy:
                if opening(copy) != first:
                    yield (
                        f"Two copies of the environment differ with the same seed, {_NOT_EXACT}, "
                        "and evaluation gets another task than training. Draw nothing unseeded "
                        "when the environment is made."
                    )
                elif opening(env, meanwhile=lambda: opening(copy, seed=1)) != first:
                    yield (
                        "Copies of the environment share a random generator or other state, "
                        f"{_NOT_EXACT}. Make a new environment at each call, and draw from "
                        "self.np_random in place of np.random or random."
                    )
    except Exception:  # may be bad luck in one episode, so the run that meets it reports it
        return


def opening(env: HostEnv, seed: int = 0, meanwhile: Callable[[], Any] = lambda: None) -> list[Any]:
    """Returns the observations and rewards of one episode's first steps, to be compared."""
    observation, action = env.reset(seed), np.zeros(env.spec.action_dim, np.float32)
    seen: list[Any] = [observation.tobytes()]
    meanwhile()
    for _ in range(STEPS_COMPARED):
        if env.spec.has_action_mask:  # of equal scores the first wins, so this is a legal action
            action = legal_actions(observation, len(action)).astype(np.float32)
        step = env.step(action)
        observation = step.observation
        seen += [observation.tobytes(), step.reward, step.done]
        if step.done:
            break
    return seen
