"""Environments, data and observers in which each feature leaves a sign.

Every real step pays -1, so a return tells the length of its episode, and thereby its task.
"""

import functools

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from jaxrl import Spec
from jaxrl.callbacks import Callback, Logged
from jaxrl.plasticity import Regularizer, with_weights
from jaxrl.types import ObservationPart

BATCH_SIZE = 16
FAR = 20.0  # where real goals lie. The point stays near 0


def pay(achieved, desired, info=None):
    return (((achieved - desired) ** 2).sum() < 0.05**2) - 1.0


class Point(gymnasium.Env):
    """A point on a plane, whose goal is out of reach."""

    plane = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    observation_space = spaces.Dict(achieved_goal=plane, desired_goal=plane)
    action_space = spaces.Box(-1, 1, (2,))
    compute_reward = staticmethod(pay)

    def __init__(self, length=7):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.position, self.goal = self.np_random.uniform(-0.5, 0.5, (2, 2)) + np.c_[[0, FAR]]
        return {"achieved_goal": self.position, "desired_goal": self.goal}, {}

    def step(self, action):
        self.time, self.position = self.time + 1, self.position + 0.1 * action
        observation = {"achieved_goal": self.position, "desired_goal": self.goal}
        return observation, pay(self.position, self.goal), False, self.time == self.length, {}


class JaxPoint:
    """`Point`, written in JAX."""

    parts = (ObservationPart(("achieved_goal",), (2,)), ObservationPart(("desired_goal",), (2,)))
    spec = Spec.create(parts, [-1, -1], [1, 1])
    compute_reward = staticmethod(pay)

    def __init__(self, length):
        self.time_limit = length

    def reset(self, key):
        state = jax.random.uniform(key, (2, 2), minval=-0.5, maxval=0.5).at[1].add(FAR)
        return state, state

    def step(self, state, action, key):
        state = state.at[0].add(0.1 * action)
        return state, state, pay(*state), jnp.bool_(False)


@functools.cache  # one object for each task, so that all launches share compiled code
def jax_point(length=7):
    return JaxPoint(length)


class Snow(gymnasium.Env):
    """Shows random images, of which no two are alike."""

    observation_space = spaces.Box(0, 255, (8, 8, 1), np.uint8)

    def __init__(self, length=7, discrete=False):
        self.length = length
        self.action_space = spaces.Discrete(2) if discrete else Point.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._image(), {}

    def step(self, action):
        self.time += 1
        return self._image(), -1.0, False, self.time == self.length, {}

    def _image(self):
        return self.np_random.integers(256, size=(8, 8, 1), dtype=np.uint8)


def random_episodes(env, count=6):
    """Returns a dataset's columns."""

    def plain(observation):
        is_dict = isinstance(observation, dict)
        return np.concatenate(list(observation.values())) if is_dict else observation

    rows = []
    env.action_space.seed(0)
    for episode in range(count):
        observation, is_over = env.reset(seed=episode)[0], False
        while not is_over:
            action = env.action_space.sample()
            following, reward, _, is_over, _ = env.step(action)
            rows.append((plain(observation), action, reward, plain(following), False, is_over))
            observation = following
    names = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


class Witness(Regularizer):
    """Keeps the last update's batch in the checkpoint. From `doomed_step` on, it makes a NaN."""

    doomed_step: float = 1e9

    def init(self, state, context):
        fields = self._fields(context.batch)
        return {name: jnp.zeros((BATCH_SIZE, *x.shape[1:])) for name, x in fields.items()}

    def after_update(self, state, memory, context):
        path, weights = min(context.weights(state).items())
        one_or_nan = 1 + 0 * jnp.sqrt(self.doomed_step - 0.5 - context.step)
        return with_weights(state, {path: weights * one_or_nan}), self._fields(context.batch)

    def _fields(self, batch):
        names = ("observations", "actions", "rewards", "masks")
        return {name: jnp.float32(getattr(batch, name)) for name in names}


class StopSeedOne(Callback):
    """Counts the rows of every tenth step, and stops seed 1 when it has seen so many `rows`."""

    rows: int
    seen = 0

    def __call__(self, event):
        self.seen += isinstance(event, Logged) and event.step % 10 == 0
        return event.seed == 1 and self.seen == self.rows
