"""Action distributions."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.types import Array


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
        gaussian = -0.5 * (noise**2 + math.log(2 * math.pi)) - log_std
        # log(1 - tanh(x)²), in a form that stays finite where tanh(x) rounds to 1.
        size = jnp.abs(unsquashed)
        log_slope = 2 * (math.log(2) - size - jnp.log(1 + jnp.exp(-2 * size)))
        return jnp.tanh(unsquashed).reshape(shape), (gaussian - log_slope).reshape(shape).sum(-1)
