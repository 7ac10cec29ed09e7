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
        noise = jax.random.normal(key, self.mean.shape)
        unsquashed = self.mean + jnp.exp(self.log_std) * noise
        gaussian = -0.5 * (noise**2 + math.log(2 * math.pi)) - self.log_std
        # log(1 - tanh(x)^2), in a form that stays finite where tanh(x) rounds to 1.
        log_slope = 2 * (math.log(2) - unsquashed - jax.nn.softplus(-2 * unsquashed))
        return jnp.tanh(unsquashed), (gaussian - log_slope).sum(-1)
