"""Goal environments that pay and end in the ways that real ones do, and in some that are wrong."""

import functools

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from examples.hindsight import Hover
from jaxrl import Spec
from jaxrl.types import ObservationPart


class Silent(gymnasium.Env):
    """Has no `compute_terminated` to ask, as in panda-gym."""

    observation_space, action_space = Hover.observation_space, Hover.action_space

    def __init__(self, **options):
        hover = Hover(**options)
        self.reset, self.step, self.compute_reward = hover.reset, hover.step, hover.compute_reward


class Boasting(Hover):
    """Says that the goal ends an episode, but goes on."""

    def step(self, action):
        observation, reward, _, truncated, info = super().step(action)
        return observation, reward, False, truncated, info


class Paying(Hover):
    """Pays by one of several other formulas of the goals' difference."""

    def __init__(self, formula, **options):
        super().__init__(**options)
        self.formula = formula

    def compute_reward(self, achieved, desired, info):
        gap = achieved - desired
        return {
            "dense": lambda: -np.linalg.norm(gap),
            "maze": lambda: np.exp(-np.linalg.norm(gap)),
            "cube": lambda: float(np.abs(gap).max() < 0.45),
            "flat": lambda: (np.linalg.norm(gap[:2]) <= 0.3) - 1.0,
        }[self.formula]()


class Informed(Silent):
    """Needs a step's info to compute its reward."""

    def __init__(self):
        super().__init__()
        self.compute_reward = lambda achieved, desired, info: info["is_success"] - 1.0


def flat_outcome(achieved, desired):
    return (jnp.linalg.norm(achieved[:2] - desired[:2]) <= 0.3) - 1.0, False


def nearly_flat_outcome(achieved, desired):
    return (jnp.linalg.norm(achieved[:2] - desired[:2]) <= 0.302) - 1.0, False


def numpy_outcome(achieved, desired):
    return -np.linalg.norm(achieved - desired), False


def doubled():
    return gymnasium.wrappers.TransformReward(Hover(), lambda reward: 2 * reward)


class Bits(gymnasium.Env):
    """The bit-flipping task of the hindsight paper."""

    observation_space = spaces.Dict(
        achieved_goal=spaces.MultiBinary(5), desired_goal=spaces.MultiBinary(5)
    )
    action_space = spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, 5))
        return {"achieved_goal": self.bits, "desired_goal": self.goal}, {}

    def step(self, action):
        self.bits = self.bits ^ (np.arange(5) == action)
        reward = self.compute_reward(self.bits, self.goal, {})
        return (
            {"achieved_goal": self.bits, "desired_goal": self.goal},
            reward,
            reward == 0,
            False,
            {},
        )

    def compute_reward(self, achieved, desired, info):
        return np.array_equal(achieved, desired) - 1.0


class JaxReach:
    """A point on a plane, written in JAX, whose episode ends at its goal."""

    parts = (ObservationPart(("desired_goal",), (2,)), ObservationPart(("achieved_goal",), (2,)))
    spec = Spec.create(parts, [-1, -1], [1, 1])
    time_limit = 20
    __new__ = functools.cache(object.__new__)  # one object, so that all tests share compiled code

    def reset(self, key):
        state = jax.random.uniform(key, (2, 2), minval=-0.5, maxval=0.5)
        return state, state

    def step(self, state, action, key):
        state = state.at[1].add(0.1 * action)
        reward = self.compute_reward(state[1], state[0], {})
        return state, state, reward, reward == 0

    def compute_reward(self, achieved, desired, info):
        return (((achieved - desired) ** 2).sum() < 0.2**2) - 1.0
