"""A small problem that every kind of agent can solve, online or from data."""

import functools
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.types import Array, Spec

SOLVED = -0.25  # the best return is 0, and a policy that ignores the cue averages -1 at most
IMAGE_SHAPE = (16, 16, 3)


class Aim:
    """A two-step JAX environment, in which the first action should be half of a cue of ±1.

    The second observation shows the penalty for missing, and the second step pays it. So an agent
    must carry value back through one step, and must not bootstrap through the termination.
    """

    time_limit = 10

    def __init__(self, discrete: bool = False) -> None:
        self.spec = Spec.discrete(2, count=3) if discrete else Spec.create(2, [-1.0], [1.0])

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = jnp.array([jax.random.rademacher(key, ()), 0.0])
        return state, state

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array, Array]:
        cue, miss = state
        following = jnp.array([0.0, _miss(action, cue, self.spec.is_discrete)])
        return following, following, -miss, cue == 0

    def demonstrations(self, episodes: int) -> dict[str, Any]:
        """Returns a dataset's columns, from the best policy with Gaussian noise on its actions."""
        rng = np.random.default_rng(0)
        first = np.stack([rng.choice([-1.0, 1.0], episodes), np.zeros(episodes)], 1)
        actions = rng.normal([first[:, 0] / 2, np.zeros(episodes)], 0.3).clip(-1, 1)[..., None]
        if self.spec.is_discrete:
            actions = np.rint(2 * actions[..., 0] + 1).clip(0, 2).astype(int)
        step = jax.vmap(lambda state, action: self.step(state, action, None))
        second, _, *first_outcome = step(first, actions[0])
        third, _, *second_outcome = step(second, actions[1])
        names = ("observations", "next_observations", "actions", "rewards", "terminals")
        firsts = (first, second, actions[0], *first_outcome)
        seconds = (second, third, actions[1], *second_outcome)
        return {
            name: np.stack(pair, 1).reshape(2 * episodes, *pair[0].shape[1:])
            for name, *pair in zip(names, firsts, seconds, strict=True)
        }


@functools.cache
def aim(discrete: bool) -> Aim:
    """Returns a cached `Aim`, so that the several launches of one check compile only once."""
    return Aim(discrete)


def picture_of(states: np.ndarray) -> np.ndarray:
    """Shows `Aim`'s observations `(..., 2)` as images of one colour, which a shift cannot change.

    Red and green stand for the two cues, and blue for the size of the miss.
    """
    cue, miss = np.moveaxis(states, -1, 0)
    shares = np.stack([cue > 0, cue < 0, np.sqrt(miss) / 3], -1)
    # Channels that equal each other would make a dataset look like stacks of three grey images.
    colors = np.rint(253 * shares + np.arange(3)).astype(np.uint8)
    return np.tile(colors[..., None, None, :], (*IMAGE_SHAPE[:2], 1))


class SeenAim(gymnasium.Env[np.ndarray, Any]):
    """`Aim` for agents that learn from images. It runs on the host, as those environments must."""

    def __init__(self, discrete: bool = False) -> None:
        spaces = gymnasium.spaces
        self.observation_space = spaces.Box(0, 255, IMAGE_SHAPE, np.uint8)
        self.action_space = spaces.Discrete(3) if discrete else spaces.Box(-1, 1, (1,))
        self._discrete, self._state = discrete, np.zeros(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        super().reset(seed=seed)
        self._state = np.array([self.np_random.choice([-1.0, 1.0]), 0.0])
        return picture_of(self._state), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, Any]:
        cue, miss = self._state
        self._state = np.array([0.0, _miss(action, cue, self._discrete)])
        return picture_of(self._state), -miss, bool(cue == 0), False, {}


def _miss(action: Array, cue: Array, discrete: bool) -> Array:
    aimed = (action - 1) / 2 if discrete else action[0]
    return 4 * (aimed - cue / 2) ** 2
