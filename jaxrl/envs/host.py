"""A simulator on the host, as training sees it."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxrl.envs.protocols import Adapter


class Step(NamedTuple):
    observation: np.ndarray  # (observation_dim,); at an episode's end, its last observation
    reward: float
    terminated: bool  # the task ended, so there is no future to bootstrap from
    done: bool  # terminated, or cut off by a time limit
    metrics: Mapping[str, float] = {}  # the environment's own, once the episode is done


class HostEnv:
    """Flat float32 observations, actions in [-1, 1], action repeat and an optional time limit."""

    def __init__(
        self, adapter: Adapter, action_repeat: int = 1, time_limit: int | None = None
    ) -> None:
        self.spec = adapter.spec
        self._adapter = adapter
        self._encode = adapter.spec.observation_format.encode_one
        self._action_repeat = action_repeat
        self._time_limit = time_limit or math.inf
        self._elapsed = 0
        limit = min(self._time_limit, adapter.time_limit or math.inf)
        # In agent steps; None if no time limit is known.
        self.longest_episode = math.ceil(limit / action_repeat) if limit < math.inf else None

    def reset(self, seed: int) -> np.ndarray:
        """Starts the episode that `seed` determines. Returns `(observation_dim,)`."""
        self._elapsed = 0
        return self._encode(self._adapter.reset(seed), require_finite=True)

    def step(self, action: np.ndarray) -> Step:
        """Repeats `action`, `(action_dim,)`, and sums the rewards."""
        scaled = self.spec.to_env_units(action)
        total = 0.0
        for _ in range(self._action_repeat):
            raw, reward, terminated, truncated = self._adapter.step(scaled)
            total += reward
            self._elapsed += 1
            done = terminated or truncated or self._elapsed >= self._time_limit
            if done:
                break
        if not math.isfinite(total):
            raise FloatingPointError(f"the environment gave a reward of {total}")
        observation = self._encode(raw, require_finite=True)
        return Step(observation, total, terminated, done, self._adapter.metrics() if done else {})

    def render(self) -> tuple[np.ndarray, float]:
        """A picture `(height, width, 3)`, and the seconds that a step stands for."""
        picture, seconds = self._adapter.render()
        return picture, seconds * self._action_repeat

    def try_out(self) -> None:
        self.reset(0)
        self.step(np.zeros(self.spec.action_dim, np.float32))

    def close(self) -> None:
        self._adapter.close()
