"""The normalisers' rules in float64, from all the data at once, and an agent that tells all."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.agents import Agent
from jaxrl.networks import Net


def mean_and_variance(values, prior):
    """Of `(rows, ...)`, together with `prior` imagined values of mean 0 and variance 1."""
    values = np.asarray(values, float)
    count = len(values) + prior
    mean = values.sum(0) / count
    return mean, (((values - mean) ** 2).sum(0) + prior * (1 + mean**2)) / count


def standardized(observations, seen):
    mean, variance = mean_and_variance(seen, 1e-4)
    return (observations - mean) / np.sqrt(variance + 1e-8)


def discounted_sums(rows, discount, envs=1):
    """One for each row. The rows of a step's environments lie side by side."""
    sums, latest = [], [0.0] * envs
    for number, (reward, done) in enumerate(zip(rows["rewards"], rows["dones"], strict=True)):
        latest[number % envs] = float(reward) + (0 if done else discount * latest[number % envs])
        sums.append(latest[number % envs])
    return np.array(sums)


def divisor(kind, sums, bound=5):
    if kind == "return_std":
        return sums.std() + 1e-8
    return max(np.sqrt(mean_and_variance(sums, 1e-4)[1] + 1e-8), np.abs(sums).max() / bound)


class Witness(Agent):
    """Knows of no normaliser. Its actions, values and metrics show what it was given."""

    discount: float = 0.9

    def init(self, key, spec):
        example = spec.blank_transition().observations
        return {"actor": Net.create(nn.Dense(1), self.make_optimizer(0.1), key, example)}

    def act(self, state, observations):
        return jnp.tanh(observations / 4)

    def explore(self, state, observations, key):
        return self.act(state, observations)

    def value(self, state, observations, actions):
        return jnp.full(observations.shape[:-1], 2.0)

    def update(self, state, batch, key, step):
        first = jax.tree.map(lambda x: x[0].ravel()[0], batch)
        return state, {f"got_{name}": x for name, x in first._asdict().items()}

    def measure(self, state, batch):
        first = jax.tree.map(lambda x: x[0].ravel()[0], batch)
        return {f"measured_{name}": x for name, x in first._asdict().items()}


class Bounded(Witness):
    max_value: float = 0.5
