"""The distributions that actors return, and helpers for choosing actions."""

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
    """Computes log(1 - tanh(x)²) in a form that stays finite where tanh(x) rounds to 1."""
    size = jnp.abs(unsquashed)
    return 2 * (math.log(2) - size - jnp.log(1 + jnp.exp(-2 * size)))


def _unsquash(actions: Array) -> Array:
    return jnp.arctanh(jnp.clip(actions, -LARGEST_ACTION, LARGEST_ACTION))


class Normal(NamedTuple):
    """A diagonal Gaussian over actions. Its samples are not bounded.

    Attributes:
        mean: `(..., action_dim)`.
        log_std: The log standard deviation, `(..., action_dim)`.
    """

    mean: Array
    log_std: Array

    def mode(self) -> Array:
        """Returns the mean, `(..., action_dim)`."""
        return self.mean

    def sample(self, key: Array) -> tuple[Array, Array]:
        """Draws actions, with gradients that flow to the mean and the standard deviation.

        Args:
            key: A random key.

        Returns:
            The actions, `(..., action_dim)`, and their log-densities, `(...)`.
        """
        actions = self.mean + jnp.exp(self.log_std) * jax.random.normal(key, self.mean.shape)
        return actions, self.log_prob(actions)

    def log_prob(self, actions: Array) -> Array:
        """Computes the log-density of given actions.

        Args:
            actions: `(..., action_dim)`.

        Returns:
            Log-densities, `(...)`.
        """
        noise = (actions - self.mean) * jnp.exp(-self.log_std)
        return _gaussian_log_density(noise, self.log_std).sum(-1)


class TanhNormal(NamedTuple):
    """A diagonal Gaussian whose samples a tanh squashes into [-1, 1].

    Attributes:
        mean: The mean before the tanh, `(..., action_dim)`.
        log_std: The log standard deviation before the tanh, `(..., action_dim)`.
    """

    mean: Array
    log_std: Array

    def mode(self) -> Array:
        """Returns the action without noise, tanh(mean), `(..., action_dim)`."""
        return jnp.tanh(self.mean)

    def sample(self, key: Array) -> tuple[Array, Array]:
        """Draws actions, with gradients that flow to the mean and the standard deviation.

        Args:
            key: A random key.

        Returns:
            The actions, `(..., action_dim)`, and their log-densities, `(...)`.
        """
        # Flattened, because XLA on a CPU does not vectorise along an axis as short as an action.
        shape = self.mean.shape
        mean, log_std = self.mean.ravel(), jnp.broadcast_to(self.log_std, shape).ravel()
        noise = jax.random.normal(key, mean.shape)
        unsquashed = mean + jnp.exp(log_std) * noise
        log_densities = _gaussian_log_density(noise, log_std) - _log_slope(unsquashed)
        return jnp.tanh(unsquashed).reshape(shape), log_densities.reshape(shape).sum(-1)

    def sample_many(self, key: Array, count: int) -> tuple[Array, Array]:
        """Draws several independent actions for each observation.

        Args:
            key: A random key.
            count: How many actions to draw.

        Returns:
            The actions, `(count, ..., action_dim)`, and their log-densities, `(count, ...)`.
        """
        return TanhNormal(*(repeated(x, count) for x in self)).sample(key)

    def log_prob(self, actions: Array) -> Array:
        """Computes the log-density of given actions, such as a dataset's.

        Args:
            actions: `(..., action_dim)`. They are clipped to ±0.999, to keep the result finite.

        Returns:
            Log-densities, `(...)`.
        """
        unsquashed = _unsquash(actions)
        return Normal(*self).log_prob(unsquashed) - _log_slope(unsquashed).sum(-1)


class TanhMixture(NamedTuple):
    """Mixtures of diagonal Gaussians, whose samples a tanh squashes into [-1, 1].

    The action's dimensions are split into equal groups, and each group has an independent mixture.

    Attributes:
        logits: The components' unnormalised log-weights, `(..., groups, modes)`.
        mean: Their means before the tanh, `(..., groups, modes, action_dim / groups)`.
        log_std: Their log standard deviations before the tanh, in the shape of `mean`.
    """

    logits: Array
    mean: Array
    log_std: Array

    def mode(self) -> Array:
        """Returns tanh of the mean of each group's heaviest component, `(..., action_dim)`."""
        return jnp.tanh(self._components(self.logits.argmax(-1)).mean)

    def sample(self, key: Array) -> tuple[Array, Array]:
        """Draws actions. Their gradients flow to the chosen components, but not to the choice.

        Args:
            key: A random key.

        Returns:
            The actions, `(..., action_dim)`, and their log-densities, `(...)`.
        """
        choice_key, noise_key = jax.random.split(key)
        choices = jax.random.categorical(choice_key, self.logits)
        unsquashed, _ = self._components(choices).sample(noise_key)
        return jnp.tanh(unsquashed), self._log_density(unsquashed)

    def log_prob(self, actions: Array) -> Array:
        """Computes the log-density of given actions, such as a dataset's.

        Args:
            actions: `(..., action_dim)`. They are clipped to ±0.999, to keep the result finite.

        Returns:
            Log-densities, `(...)`.
        """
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
    """Repeats an array along a new leading axis.

    Args:
        array: An array of any shape, `(...)`.
        count: How many copies to make.

    Returns:
        The copies, `(count, ...)`.
    """
    return jnp.broadcast_to(array, (count, *array.shape))


def best_action(scores: Array) -> Array:
    """Picks the discrete action with the highest score. The first one wins a tie.

    Args:
        scores: A value or a logit for each action, `(..., action_dim)`.

    Returns:
        One-hot actions, `(..., action_dim)`.
    """
    return jax.nn.one_hot(scores.argmax(-1), scores.shape[-1])


def epsilon_greedy(greedy: Array, epsilon: Array, key: Array, legal: Array = None) -> Array:
    """Replaces each discrete action by a random one, with chance `epsilon`.

    Args:
        greedy: One-hot actions, `(..., action_dim)`.
        epsilon: The scalar ε.
        key: A random key.
        legal: Which actions may be drawn, as bool `(..., action_dim)`. None means all.

    Returns:
        One-hot actions, `(..., action_dim)`.
    """
    chances = (1 - epsilon) * greedy
    if legal is None:
        chances += epsilon / greedy.shape[-1]
    else:
        chances += epsilon * legal / legal.sum(-1, keepdims=True)
    return best_action(jnp.log(chances) + jax.random.gumbel(key, chances.shape))
