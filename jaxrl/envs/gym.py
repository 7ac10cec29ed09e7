"""Gymnasium environments."""

from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from jaxrl.errors import UserError
from jaxrl.types import DISCRETE_ACTIONS, ObservationPart, Spec


def spec_of(observation_space: spaces.Space, action_space: spaces.Space) -> Spec:
    """The Spec of two Gymnasium spaces, or an error if no agent can act in them."""
    if not isinstance(action_space, spaces.Box) or action_space.low.dtype.kind != "f":
        raise UserError(DISCRETE_ACTIONS.format(space=action_space))
    return Spec.create(tuple(_parts(observation_space, ())), action_space.low, action_space.high)


def _parts(space: spaces.Space, path: tuple[str | int, ...]) -> Iterator[ObservationPart]:
    if isinstance(space, spaces.Dict):
        # Sorted, because a space may be built from a set, whose order differs between processes.
        for key in sorted(space.spaces, key=str):
            yield from _parts(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, member in enumerate(space.spaces):
            yield from _parts(member, (*path, index))
    elif isinstance(space, spaces.Discrete):
        yield ObservationPart(path, (), (int(space.start), int(space.n)))
    elif isinstance(space, spaces.Box | spaces.MultiBinary | spaces.MultiDiscrete):
        yield ObservationPart(path, tuple(map(int, space.shape)))
    else:
        raise UserError(
            f"Observations of {space} cannot be flattened. Use Box, Discrete, MultiBinary or "
            "MultiDiscrete, or a Dict or Tuple of those."
        )


class GymAdapter:
    """Adapts a `gymnasium.Env`."""

    def __init__(self, env: gymnasium.Env) -> None:
        self._env = env
        self._action_dtype = env.action_space.dtype
        self.spec = spec_of(env.observation_space, env.action_space)

    def reset(self, seed: int) -> Any:
        observation, _ = self._env.reset(seed=seed)
        return observation

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool]:
        action = np.asarray(action, self._action_dtype)
        observation, reward, terminated, truncated, _ = self._env.step(action)
        return observation, float(np.asarray(reward).item()), bool(terminated), bool(truncated)

    def close(self) -> None:
        self._env.close()
