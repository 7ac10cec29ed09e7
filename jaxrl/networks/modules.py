"""The actors and critics that the agents share."""

import math

import flax.linen as nn
import jax.numpy as jnp

from jaxrl.networks.distributions import TanhNormal
from jaxrl.types import Array

LOG_STD_MIN, LOG_STD_MAX = -10.0, 2.0


def dense(features: int, name: str, gain: float = math.sqrt(2)) -> nn.Dense:
    """A linear layer with an orthogonal kernel and zero bias."""
    return nn.Dense(features, kernel_init=nn.initializers.orthogonal(gain), name=name)


class MLP(nn.Module):
    """ReLU layers: `(..., features)` to `(..., hidden_dims[-1])`."""

    hidden_dims: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for index, features in enumerate(self.hidden_dims):
            x = nn.relu(dense(features, f"hidden_{index}")(x))
        return x


class GaussianActor(nn.Module):
    """Observations `(..., observation_dim)` to a distribution over `(..., action_dim)`."""

    hidden_dims: tuple[int, ...]
    action_dim: int

    @nn.compact
    def __call__(self, observations: Array) -> TanhNormal:
        features = MLP(self.hidden_dims, name="trunk")(observations)
        mean = dense(self.action_dim, "mean")(features)
        spread = (1 + jnp.tanh(dense(self.action_dim, "log_std", gain=1.0)(features))) / 2
        return TanhNormal(mean, LOG_STD_MIN + (LOG_STD_MAX - LOG_STD_MIN) * spread)


class DeterministicActor(nn.Module):
    """Observations `(..., observation_dim)` to actions `(..., action_dim)` in [-1, 1]."""

    hidden_dims: tuple[int, ...]
    action_dim: int

    @nn.compact
    def __call__(self, observations: Array) -> Array:
        features = MLP(self.hidden_dims, name="trunk")(observations)
        return jnp.tanh(dense(self.action_dim, "action")(features))


class Critic(nn.Module):
    """Joined observations and actions `(..., features)` to values `(...)`."""

    hidden_dims: tuple[int, ...]

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        return dense(1, "value")(MLP(self.hidden_dims, name="trunk")(inputs)).squeeze(-1)


class Critics(nn.Module):
    """Independent Q-functions: observations and actions `(..., dim)` to values `(count, ...)`."""

    hidden_dims: tuple[int, ...]
    count: int = 2

    @nn.compact
    def __call__(self, observations: Array, actions: Array) -> Array:
        inputs = jnp.concatenate([observations, actions], -1)
        members = [Critic(self.hidden_dims, name=f"q{i + 1}") for i in range(self.count)]
        return jnp.stack([member(inputs) for member in members])


class Temperature(nn.Module):
    """A positive scalar, learned as its logarithm."""

    @nn.compact
    def __call__(self, initial: Array = 1.0) -> Array:
        # `initial` is an argument and not a field because it may be traced; only init reads it.
        return jnp.exp(self.param("log_temp", lambda _: jnp.log(jnp.float32(initial))))
