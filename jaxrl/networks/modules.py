"""The actors and critics that the agents share."""

import math

import flax.linen as nn
import jax.numpy as jnp

from jaxrl.networks.distributions import Normal, TanhMixture, TanhNormal
from jaxrl.types import Array

LOG_STD_MIN, LOG_STD_MAX = -10.0, 2.0
# Likelihoods under a policy that starts narrow and off-centre are so small that their gradients
# stall Adam for thousands of updates. So actors that fit data start with heads near zero.
QUIET_GAIN = 0.01


def dense(features: int, name: str, gain: float = math.sqrt(2), bias: float = 0.0) -> nn.Dense:
    """A linear layer with an orthogonal kernel and a constant bias."""
    kernel_init, bias_init = nn.initializers.orthogonal(gain), nn.initializers.constant(bias)
    return nn.Dense(features, kernel_init=kernel_init, bias_init=bias_init, name=name)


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
    starts_wide: bool = False  # as N(0, 1) everywhere. It changes only the initial weights
    min_log_std: float = LOG_STD_MIN

    @nn.compact
    def __call__(self, observations: Array) -> TanhNormal:
        features = MLP(self.hidden_dims, name="trunk")(observations)
        if self.starts_wide:
            mean = dense(self.action_dim, "mean", QUIET_GAIN)(features)
            bias = math.log(-self.min_log_std / LOG_STD_MAX) / 2
            unbounded = dense(self.action_dim, "log_std", QUIET_GAIN, bias)(features)
        else:
            mean = dense(self.action_dim, "mean")(features)
            unbounded = dense(self.action_dim, "log_std", gain=1.0)(features)
        spread = (1 + jnp.tanh(unbounded)) / 2
        return TanhNormal(mean, self.min_log_std + (LOG_STD_MAX - self.min_log_std) * spread)


class MixtureActor(nn.Module):
    """The same with `modes` components: one mixture for the whole action, or one per dimension."""

    hidden_dims: tuple[int, ...]
    action_dim: int
    modes: int
    min_log_std: float
    per_dimension: bool = False

    @nn.compact
    def __call__(self, observations: Array) -> TanhMixture:
        features = MLP(self.hidden_dims, name="trunk")(observations)
        groups = self.action_dim if self.per_dimension else 1
        shape = (*features.shape[:-1], groups, self.modes)
        size = self.modes * self.action_dim
        logits = dense(groups * self.modes, "logits", QUIET_GAIN)(features).reshape(shape)
        # Not quiet: components that start at one place are slow to part.
        mean = dense(size, "mean", gain=1.0)(features).reshape(*shape, -1)
        log_std = dense(size, "log_std", QUIET_GAIN)(features).reshape(*shape, -1)
        return TanhMixture(logits, mean, log_std.clip(self.min_log_std, LOG_STD_MAX))


class SharedStdActor(nn.Module):
    """A Gaussian around a tanh, whose learned deviation is the same for every observation."""

    hidden_dims: tuple[int, ...]
    action_dim: int

    @nn.compact
    def __call__(self, observations: Array) -> Normal:
        features = MLP(self.hidden_dims, name="trunk")(observations)
        mean = jnp.tanh(dense(self.action_dim, "mean", QUIET_GAIN)(features))
        log_std = self.param("log_std", nn.initializers.zeros, (self.action_dim,))
        return Normal(mean, jnp.broadcast_to(log_std.clip(LOG_STD_MIN, LOG_STD_MAX), mean.shape))


class ActionScores(nn.Module):
    """Observations `(..., observation_dim)` to a value or logit per action, `(..., action_dim)`."""

    hidden_dims: tuple[int, ...]
    action_dim: int

    @nn.compact
    def __call__(self, observations: Array) -> Array:
        features = MLP(self.hidden_dims, name="trunk")(observations)
        return dense(self.action_dim, "scores", QUIET_GAIN)(features)


class DeterministicActor(nn.Module):
    """Observations `(..., observation_dim)` to actions `(..., action_dim)` in [-1, 1]."""

    hidden_dims: tuple[int, ...]
    action_dim: int

    @nn.compact
    def __call__(self, observations: Array) -> Array:
        features = MLP(self.hidden_dims, name="trunk")(observations)
        return jnp.tanh(dense(self.action_dim, "action")(features))


class Critic(nn.Module):
    """Observations, alone or joined with actions, `(..., features)`, to values `(...)`."""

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
