"""Action distributions."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.types import Array

# Datasets hold actions of exactly ±1, where a squashed density has no finite value.
LARGEST_ACTION = 0.999


def _gaussian_log_density(noise: Array, log_std: Array) -> Array:
    return -0.5 * (noise**2 + math.log(2 * math.pi)) - log_std


def _log_slope(unsquashed: Array) -> Array:
    """log(1 - tanh(x)²), in a form that stays finite where tanh(x) rounds to 1."""
    size = jnp.abs(unsquashed)
    return 2 * (math.log(2) - size - jnp.log(1 + jnp.exp(-2 * size)))


def _unsquash(actions: Array) -> Array:
    return jnp.arctanh(jnp.clip(actions, -LARGEST_ACTION, LARGEST_ACTION))


class Normal(NamedTuple):
    """A diagonal Gaussian. Both fields are `(..., action_dim)`."""

    mean: Array
    log_std: Array

    def mode(self) -> Array:
        """The noiseless action, `(..., action_dim)`."""
        return self.mean

    def sample(self, key: Array) -> tuple[Array, Array]:
        """Reparameterised actions `(..., action_dim)` and their log-densities `(...)`."""
        actions = self.mean + jnp.exp(self.log_std) * jax.random.normal(key, self.mean.shape)
        return actions, self.log_prob(actions)

    def log_prob(self, actions: Array) -> Array:
        """The log-densities `(...)` of `(..., action_dim)`."""
        noise = (actions - self.mean) * jnp.exp(-self.log_std)
        return _gaussian_log_density(noise, self.log_std).sum(-1)


class TanhNormal(NamedTuple):
    """tanh of a diagonal Gaussian. Both fields are `(..., action_dim)`, before the tanh."""

    mean: Array
    log_std: Array

    def mode(self) -> Array:
        """The noiseless action, `(..., action_dim)`."""
        return jnp.tanh(self.mean)

    def sample(self, key: Array) -> tuple[Array, Array]:
        """Reparameterised actions `(..., action_dim)` and their log-densities `(...)`."""
        # Flat, because on a CPU, XLA does not vectorise along an axis as short as the actions'.
        shape = self.mean.shape
        mean, log_std = self.mean.ravel(), jnp.broadcast_to(self.log_std, shape).ravel()
        noise = jax.random.normal(key, mean.shape)
        unsquashed = mean + jnp.exp(log_std) * noise
        log_densities = _gaussian_log_density(noise, log_std) - _log_slope(unsquashed)
        return jnp.tanh(unsquashed).reshape(shape), log_densities.reshape(shape).sum(-1)

    def sample_many(self, key: Array, count: int) -> tuple[Array, Array]:
        """`count` samples each: actions `(count, ..., action_dim)`, and `(count, ...)`."""
        return TanhNormal(*(repeated(x, count) for x in self)).sample(key)

    def log_prob(self, actions: Array) -> Array:
        """The log-densities `(...)` of `(..., action_dim)`, clipped to ±0.999."""
        unsquashed = _unsquash(actions)
        return Normal(*self).log_prob(unsquashed) - _log_slope(unsquashed).sum(-1)


class TanhMixture(NamedTuple):
    """tanh of mixtures of diagonal Gaussians, an independent one for each group of dimensions."""

    logits: Array  # (..., groups, modes)
    mean: Array  # (..., groups, modes, action_dim / groups), before the tanh
    log_std: Array  # the same

    def mode(self) -> Array:
        """The noiseless action of the heaviest components, `(..., action_dim)`."""
        return jnp.tanh(self._components(self.logits.argmax(-1)).mean)

    def sample(self, key: Array) -> tuple[Array, Array]:
        """Actions `(..., action_dim)`, reparameterised within their components, and `(...)`."""
        choice_key, noise_key = jax.random.split(key)
        choices = jax.random.categorical(choice_key, self.logits)
        unsquashed, _ = self._components(choices).sample(noise_key)
        return jnp.tanh(unsquashed), self._log_density(unsquashed)

    def log_prob(self, actions: Array) -> Array:
        """The log-densities `(...)` of `(..., action_dim)`, clipped to ±0.999."""
        return self._log_density(_unsquash(actions))

    def _log_density(self, unsquashed: Array) -> Array:
        grouped = unsquashed.reshape(*self.logits.shape[:-1], 1, -1)
        joint = jax.nn.log_softmax(self.logits) + Normal(self.mean, self.log_std).log_prob(grouped)
        return jax.nn.logsumexp(joint, -1).sum(-1) - _log_slope(unsquashed).sum(-1)

    def _components(self, choices: Array) -> Normal:
        def pick(values: Array) -> Array:
            chosen = jnp.take_along_axis(values, choices[..., None, None], -2)
            return chosen.reshape(*choices.shape[:-1], -1)

        return Normal(pick(self.mean), pick(self.log_std))


def repeated(array: Array, count: int) -> Array:
    """`(...)` as `(count, ...)`."""
    return jnp.broadcast_to(array, (count, *array.shape))


def best_action(scores: Array) -> Array:
    """The one-hot action `(..., action_dim)` with the highest of `(..., action_dim)` scores."""
    return jax.nn.one_hot(scores.argmax(-1), scores.shape[-1])


def epsilon_greedy(greedy: Array, epsilon: Array, key: Array) -> Array:
    """The one-hot actions `(..., action_dim)`, or with chance `epsilon`, uniformly drawn ones."""
    chances = (1 - epsilon) * greedy + epsilon / greedy.shape[-1]
    return best_action(jnp.log(chances) + jax.random.gumbel(key, chances.shape))
