"""The actors and critics that the agents share: a `Trunk`, and heads on its features."""

import math

import flax.linen as nn
import jax.numpy as jnp

from jaxrl.networks.distributions import Normal, TanhMixture, TanhNormal
from jaxrl.networks.trunks import Trunk, dense
from jaxrl.types import Array

LOG_STD_MIN, LOG_STD_MAX = -10.0, 2.0
# Likelihoods under a policy that starts narrow and off-centre are so small that their gradients
# stall Adam for thousands of updates. So actors that fit data start with heads near zero.
QUIET_GAIN = 0.01


class GaussianActor(nn.Module):
    """Observations `(..., observation_dim)` to a distribution over `(..., action_dim)`."""

    trunk: Trunk
    action_dim: int
    starts_wide: bool = False  # as N(0, 1) everywhere. It changes only the initial weights
    min_log_std: float = LOG_STD_MIN

    @nn.compact
    def __call__(self, observations: Array) -> TanhNormal:
        features = self.trunk(observations)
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

    trunk: Trunk
    action_dim: int
    modes: int
    min_log_std: float
    per_dimension: bool = False

    @nn.compact
    def __call__(self, observations: Array) -> TanhMixture:
        features = self.trunk(observations)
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

    trunk: Trunk
    action_dim: int

    @nn.compact
    def __call__(self, observations: Array) -> Normal:
        features = self.trunk(observations)
        mean = jnp.tanh(dense(self.action_dim, "mean", QUIET_GAIN)(features))
        log_std = self.param("log_std", nn.initializers.zeros, (self.action_dim,))
        return Normal(mean, jnp.broadcast_to(log_std.clip(LOG_STD_MIN, LOG_STD_MAX), mean.shape))


class ActionScores(nn.Module):
    """Observations `(..., observation_dim)` to a value or logit per action, `(..., action_dim)`."""

    trunk: Trunk
    action_dim: int
    dueling: bool = False  # as a value of the state, plus advantages whose mean is zero

    @nn.compact
    def __call__(self, observations: Array) -> Array:
        features = self.trunk(observations)
        scores = dense(self.action_dim, "scores", QUIET_GAIN)(features)
        if not self.dueling:
            return scores
        return dense(1, "value", QUIET_GAIN)(features) + scores - scores.mean(-1, keepdims=True)


class DeterministicActor(nn.Module):
    """Observations `(..., observation_dim)` to actions `(..., action_dim)` in [-1, 1]."""

    trunk: Trunk
    action_dim: int

    @nn.compact
    def __call__(self, observations: Array) -> Array:
        features = self.trunk(observations)
        return jnp.tanh(dense(self.action_dim, "action")(features))


class Critic(nn.Module):
    """Observations, alone or with actions, `(..., dim)`, to values `(...)`."""

    trunk: Trunk
    quantiles: int | None = None  # with these, to `(..., quantiles)`

    @nn.compact
    def __call__(self, *inputs: Array) -> Array:
        values = dense(self.quantiles or 1, "value")(self.trunk(*inputs))
        return values if self.quantiles else values.squeeze(-1)


class Critics(nn.Module):
    """Independent Q-functions: observations and actions `(..., dim)` to values `(count, ...)`."""

    trunk: Trunk
    count: int = 2
    quantiles: int | None = None

    @nn.compact
    def __call__(self, observations: Array, actions: Array) -> Array:
        members = [Critic(self.trunk, self.quantiles, name=f"q{i + 1}") for i in range(self.count)]
        return jnp.stack([member(observations, actions) for member in members])


class Temperature(nn.Module):
    """A positive scalar, learned as its logarithm."""

    @nn.compact
    def __call__(self, initial: Array = 1.0) -> Array:
        # `initial` is an argument and not a field because it may be traced; only init reads it.
        return jnp.exp(self.param("log_temp", lambda _: jnp.log(jnp.float32(initial))))
