"""Adapts Gymnasium environments."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from jaxrl.spaces import spec_of


class GymAdapter:
    """The `Adapter` of a `gymnasium.Env`."""

    def __init__(self, env: gymnasium.Env) -> None:
        self._env = env
        self._info: dict[str, Any] = {}
        self._action_dtype = env.action_space.dtype
        self.spec = spec_of(env.observation_space, env.action_space)
        self.time_limit = getattr(getattr(env, "spec", None), "max_episode_steps", None)

    def reset(self, seed: int) -> Any:
        observation, _ = self._env.reset(seed=seed)
        return observation

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool]:
        given = int(action) if self.spec.is_discrete else np.asarray(action, self._action_dtype)
        observation, reward, terminated, truncated, self._info = self._env.step(given)
        return observation, float(np.asarray(reward).item()), bool(terminated), bool(truncated)

    def metrics(self) -> dict[str, float]:
        """Returns `is_success` and the scalars in `metrics`, from the last step's `info`."""
        given: dict[Any, Any] = {"is_success": self._info.get("is_success")}
        if isinstance(own := self._info.get("metrics"), Mapping):
            given.update(own)
        return {
            str(name): float(x)
            for name, x in given.items()
            if np.ndim(x) == 0 and not isinstance(x, str | None)
        }

    def render(self) -> tuple[np.ndarray, float]:
        if self._env.render_mode != "rgb_array":
            raise ValueError("its render_mode is not 'rgb_array'")
        return np.asarray(self._env.render()), 1 / self._env.metadata.get("render_fps", 30)

    def close(self) -> None:
        self._env.close()
