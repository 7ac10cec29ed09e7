"""A small problem that every kind of agent can solve, online or from data."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.types import Array, Spec

SOLVED = -0.25  # the best return is 0, and a policy that ignores the cue averages -1 at most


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
        aimed = (action - 1) / 2 if self.spec.is_discrete else action[0]
        following = jnp.array([0.0, 4 * (aimed - cue / 2) ** 2])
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
