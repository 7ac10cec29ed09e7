"""Small environments whose behaviour is known. Without JAX, their processes start quickly."""

import os
import signal
import time
import traceback
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

from jaxrl.streams import Stream, stream_seed


class Clock(gymnasium.Env):
    """Observes the time and pays 1. `lengths` maps a run's seed to where its episodes terminate."""

    observation_space = spaces.Box(0, np.inf, (1,), np.float64)
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, limit=None, lengths=None):
        self.limit = limit
        self.length_by_episode_seed = {
            stream_seed(int(seed), Stream.TRAINING_EPISODES, episode): length
            for seed, length in (lengths or {}).items()
            for episode in range(20)
        }

    def reset(self, *, seed=None, options=None):
        self.time, self.length = 0, self.length_by_episode_seed.get(seed)
        return np.zeros(1), {}

    def step(self, action):
        self.time += 1
        observation = np.array([self.time], float)
        return observation, 1.0, self.time == self.length, self.time == self.limit, {}


class Drift(gymnasium.Env):
    """A noisy point to be steered to the origin. Episodes end in both ways, at uneven lengths.

    `trouble` is (what, seed, step), and strikes in that seed's first training episode.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(-1, 1, (2,))
    time_limit = 60

    def __init__(self, trouble=None):
        self.trouble = trouble

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.position = 0, self.np_random.uniform(-0.5, 0.5, 2)
        self.doomed = self.trouble and seed == stream_seed(
            self.trouble[1], Stream.TRAINING_EPISODES, 0
        )
        return self.position, {}

    def step(self, action):
        self.time += 1
        if self.doomed and self.time == self.trouble[2]:
            cause(self.trouble[0])
        self.position = self.position + 0.1 * action + self.np_random.normal(0, 0.02, 2)
        lost = bool(np.abs(self.position).max() > 1) and not self.doomed
        return self.position, -np.abs(self.position).sum(), lost, self.time >= self.time_limit, {}


def cause(trouble):
    if trouble == "raise":
        from dm_control.rl.control import PhysicsError

        raise PhysicsError("the state is invalid")
    if trouble == "hang":
        time.sleep(10**6)
    is_isolated = any("simulator_process" in x.filename for x in traceback.extract_stack())
    os.kill(
        os.getppid() if trouble == "kill the worker" and is_isolated else os.getpid(),
        signal.SIGKILL,
    )


class Signalling(Drift):
    """Sends its own process a signal when all instances together have made `countdown` steps."""

    countdown: ClassVar[int] = 0

    def step(self, action):
        Signalling.countdown -= 1
        if Signalling.countdown == 0:
            signal.raise_signal(signal.SIGTERM)
        return super().step(action)


class Windy(Drift):
    """Another task with the same spaces."""

    def step(self, action):
        self.position = self.position + 0.03
        return super().step(action)


class Unrepeatable(Drift):
    """Ignores its seed."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=int.from_bytes(os.urandom(4)))
