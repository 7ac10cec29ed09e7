"""Wraps a simulator that runs on the host in the interface that training uses."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxrl.envs.frame_stack import FrameStack
from jaxrl.envs.protocols import Adapter
from jaxrl.envs.views import View


class Step(NamedTuple):
    """The result of `HostEnv.step`."""

    observation: np.ndarray  # in the stored form; at an episode's end, its last observation
    reward: float
    terminated: bool  # the task ended, so there is no future to bootstrap from
    done: bool  # terminated, or cut off by a time limit
    metrics: Mapping[str, float] = {}  # the environment's own, once the episode is done


class HostEnv:
    """A Gymnasium or dm_control environment with actions in [-1, 1].

    Get one by calling an `EnvMaker`. Its observations are in the stored form: float32
    `(observation_dim,)`, or with a `view`, uint8 `(stack, frame_bytes)`.

    Args:
        adapter: The library's environment.
        action_repeat: The number of simulator steps for which each action is held.
        time_limit: The simulator steps after which an episode is cut off, if it has not ended.
        view: The frames to show in place of flat observations, if any.

    Attributes:
        spec: The environment's observations and actions.
        longest_episode: The most calls of `step` in an episode, or None if no limit is known.
    """

    def __init__(
        self,
        adapter: Adapter,
        action_repeat: int = 1,
        time_limit: int | None = None,
        view: View | None = None,
    ) -> None:
        self.spec = view.spec if view else adapter.spec
        self._adapter = adapter
        self._encode = adapter.spec.observation_format.encode_one
        self._frames = None
        if view:
            self._frames = frames = FrameStack(view.spec)

            def stacked(raw: Any, require_finite: bool = False) -> np.ndarray:
                return frames.add(view.show(raw), require_finite)

            self._encode = stacked
        self._action_repeat = action_repeat
        self._repeats_left = range(action_repeat - 1, -1, -1)
        self._time_limit = time_limit or math.inf
        self._elapsed = 0
        limit = min(self._time_limit, adapter.time_limit or math.inf)
        self.longest_episode = math.ceil(limit / action_repeat) if limit < math.inf else None

    def reset(self, seed: int) -> np.ndarray:
        """Starts an episode.

        Args:
            seed: Determines all of the episode's randomness.

        Returns:
            The first observation.

        Raises:
            FloatingPointError: If the observation is not finite.
        """
        self._elapsed = 0
        if self._frames:
            self._frames.clear()
        return self._encode(self._adapter.reset(seed), require_finite=True)

    def step(self, action: np.ndarray) -> Step:
        """Holds an action for `action_repeat` simulator steps, or until the episode ends.

        Args:
            action: `(action_dim,)`, in [-1, 1], or one-hot if actions are discrete.

        Returns:
            The last observation, the sum of the rewards, and whether the episode has ended.

        Raises:
            FloatingPointError: If the reward or the observation is not finite.
        """
        scaled = self.spec.to_env_units(action)
        total = 0.0
        for repeats_left in self._repeats_left:
            given = scaled.copy() if repeats_left else scaled  # the environment may write into it
            raw, reward, terminated, truncated = self._adapter.step(given)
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
        """Returns a picture `(height, width, 3)`, and the simulated seconds that a step takes."""
        picture, seconds = self._adapter.render()
        return picture, seconds * self._action_repeat

    def try_out(self) -> None:
        """Resets and steps once, so that a broken environment raises before training begins."""
        self.reset(0)
        self.step(np.zeros(self.spec.action_dim, np.float32))

    def close(self) -> None:
        """Releases the simulator and any renderer."""
        self._adapter.close()
