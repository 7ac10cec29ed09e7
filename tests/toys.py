"""Small environments and agents whose behaviour is known."""

import os
import signal
from typing import ClassVar

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from jaxrl import Spec
from jaxrl.agents import SAC
from jaxrl.streams import Stream, stream_key, stream_seed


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
    os.kill(os.getpid(), signal.SIGKILL)


class Signalling(Drift):
    """Sends its own process a signal when all instances together have made `countdown` steps."""

    countdown: ClassVar[int] = 0

    def step(self, action):
        Signalling.countdown -= 1
        if Signalling.countdown == 0:
            signal.raise_signal(signal.SIGTERM)
        return super().step(action)


class Unrepeatable(Drift):
    """Ignores its seed."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=int.from_bytes(os.urandom(4)))


class JaxDrift:
    """`Drift`, written in JAX."""

    spec = Spec.create(2, [-1, -1], [1, 1])
    time_limit = 60

    def reset(self, key):
        position = jax.random.uniform(key, (2,), minval=-0.5, maxval=0.5)
        return position, position

    def step(self, state, action, key):
        position = state + 0.1 * action + 0.02 * jax.random.normal(key, (2,))
        return position, position, -jnp.abs(position).sum(), jnp.abs(position).max() > 1


class JaxClock:
    """Observes the time and pays the action, in its own units."""

    spec = Spec.create(1, [2], [4])
    time_limit = 5

    def __init__(self, length=99):
        self.length = length

    def reset(self, key):
        return 0, jnp.zeros(1)

    def step(self, state, action, key):
        return state + 1, jnp.full(1, state + 1), action[0], state + 1 == self.length


class Poisoned(SAC):
    """SAC, but seed 1 begins with a NaN in its critic."""

    def init(self, key, spec):
        state = super().init(key, spec)
        words = map(jax.random.key_data, (key, stream_key(1, Stream.WEIGHTS, 0)))
        poison = jnp.where(jnp.array_equal(*words), jnp.nan, 0)
        state["critic"].params["q1"]["trunk"]["hidden_0"]["bias"] += jnp.eye(8)[0] * poison
        return state
