"""Small environments and agents, written in JAX, whose behaviour is known."""

import functools

import jax
import jax.numpy as jnp

from jaxrl import Spec
from jaxrl.agents import SAC
from jaxrl.streams import Stream, stream_key


class JaxDrift:
    """`toys.Drift`, written in JAX."""

    spec = Spec.create(2, [-1, -1], [1, 1])
    time_limit = 60
    __new__ = functools.cache(object.__new__)  # one object, so that all tests share compiled code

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
