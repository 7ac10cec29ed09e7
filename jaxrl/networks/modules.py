"""The actors and critics that the agents share. Each puts linear heads on a `Trunk`'s features."""

import dataclasses
import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.networks.distributions import Normal, TanhMixture, TanhNormal
from jaxrl.networks.layers import Layer, dense
from jaxrl.networks.trunks import Trunk
from jaxrl.types import Array

LOG_STD_MIN, LOG_STD_MAX = -10.0, 2.0
CLIPPED_LOG_STD_MIN = -20.0
# Actors that fit data start with heads near zero. Under a policy that starts narrow and off-centre,
# the data are so unlikely that the first gradients stall Adam for thousands of updates.
QUIET_GAIN = 0.01


def _gaussian_heads(features: Array, action_dim: int, head: Layer | None) -> tuple[Array, Array]:
    """Returns the mean and the unbounded log standard deviation, each `(..., action_dim)`."""
    mean = (head or dense)(action_dim, name="mean")
    log_std = head(action_dim, name="log_std") if head else dense(action_dim, "log_std", gain=1.0)
    return mean(features), log_std(features)


class GaussianActor(nn.Module):
    """A policy from observations `(..., observation_dim)` to a `TanhNormal` over actions.

    Attributes:
        trunk: The hidden layers.
        action_dim: The number of action dimensions.
        starts_wide: Whether the initial weights give about N(0, 1), before the tanh, for every
            observation. That suits a policy that is fitted to data.
        min_log_std: The lower bound on the log standard deviation. The upper bound is 2.
        head: Makes both output layers, unless `starts_wide`. None gives orthogonal linear ones.
    """

    trunk: Trunk
    action_dim: int
    starts_wide: bool = False
    min_log_std: float = LOG_STD_MIN
    head: Layer | None = dataclasses.field(default=None, kw_only=True)

    @nn.compact
    def __call__(self, observations: Array) -> TanhNormal:
        features = self.trunk(observations)
        if self.starts_wide:
            mean = dense(self.action_dim, "mean", QUIET_GAIN)(features)
            bias = math.log(-self.min_log_std / LOG_STD_MAX) / 2
            unbounded = dense(self.action_dim, "log_std", QUIET_GAIN, bias)(features)
        else:
            mean, unbounded = _gaussian_heads(features, self.action_dim, self.head)
        spread = (1 + jnp.tanh(unbounded)) / 2
        return TanhNormal(mean, self.min_log_std + (LOG_STD_MAX - self.min_log_std) * spread)


class ClippedGaussianActor(nn.Module):
    """A `GaussianActor` whose log standard deviation is clipped, and starts around 0.

    Attributes:
        trunk: The hidden layers.
        action_dim: The number of action dimensions.
        min_log_std: The lower bound on the log standard deviation. The upper bound is 2.
        head: Makes both output layers. None gives orthogonal linear ones.
    """

    trunk: Trunk
    action_dim: int
    min_log_std: float = dataclasses.field(default=CLIPPED_LOG_STD_MIN, kw_only=True)
    head: Layer | None = dataclasses.field(default=None, kw_only=True)

    @nn.compact
    def __call__(self, observations: Array) -> TanhNormal:
        mean, log_std = _gaussian_heads(self.trunk(observations), self.action_dim, self.head)
        return TanhNormal(mean, log_std.clip(self.min_log_std, LOG_STD_MAX))


class MixtureActor(nn.Module):
    """A policy from observations `(..., observation_dim)` to a `TanhMixture` over actions.

    Attributes:
        trunk: The hidden layers.
        action_dim: The number of action dimensions.
        modes: The number of Gaussians in a mixture.
        min_log_std: The lower bound on the log standard deviations. The upper bound is 2.
        per_dimension: Whether each action dimension has a mixture of its own. If not, one mixture
            covers the whole action.
    """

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
        # A full gain, because components that start at the same place are slow to separate.
        mean = dense(size, "mean", gain=1.0)(features).reshape(*shape, -1)
        log_std = dense(size, "log_std", QUIET_GAIN)(features).reshape(*shape, -1)
        return TanhMixture(logits, mean, log_std.clip(self.min_log_std, LOG_STD_MAX))


class SharedStdActor(nn.Module):
    """A policy from observations `(..., observation_dim)` to a `Normal` over actions.

    A tanh bounds the mean, but samples may leave [-1, 1]. The standard deviation is learned, and
    does not depend on the observation.

    Attributes:
        trunk: The hidden layers.
        action_dim: The number of action dimensions.
        min_log_std: The lower bound on the log standard deviation. The upper bound is 2.
    """

    trunk: Trunk
    action_dim: int
    # Keyword-only, because flax takes the next positional arguments as `parent` and `name`.
    min_log_std: float = dataclasses.field(default=LOG_STD_MIN, kw_only=True)

    @nn.compact
    def __call__(self, observations: Array) -> Normal:
        features = self.trunk(observations)
        mean = jnp.tanh(dense(self.action_dim, "mean", QUIET_GAIN)(features))
        log_std = self.param("log_std", nn.initializers.zeros, (self.action_dim,))
        log_std = log_std.clip(self.min_log_std, LOG_STD_MAX)
        return Normal(mean, jnp.broadcast_to(log_std, mean.shape))


class ActionScores(nn.Module):
    """Maps observations `(..., observation_dim)` to one score per action, `(..., action_dim)`.

    The scores serve as Q-values or as logits.

    Attributes:
        trunk: The hidden layers.
        action_dim: The number of discrete actions.
        dueling: Whether the scores are the sum of a state value and advantages whose mean is zero.
    """

    trunk: Trunk
    action_dim: int
    dueling: bool = False

    @nn.compact
    def __call__(self, observations: Array) -> Array:
        features = self.trunk(observations)
        scores = dense(self.action_dim, "scores", QUIET_GAIN)(features)
        if not self.dueling:
            return scores
        return dense(1, "value", QUIET_GAIN)(features) + scores - scores.mean(-1, keepdims=True)


class DeterministicActor(nn.Module):
    """A policy from observations `(..., observation_dim)` to actions `(..., action_dim)`.

    A tanh keeps the actions in [-1, 1].

    Attributes:
        trunk: The hidden layers.
        action_dim: The number of action dimensions.
        head: Makes the output layer.
    """

    trunk: Trunk
    action_dim: int
    head: Layer = dataclasses.field(default=dense, kw_only=True)

    @nn.compact
    def __call__(self, observations: Array) -> Array:
        features = self.trunk(observations)
        return jnp.tanh(self.head(self.action_dim, name="action")(features))


class Critic(nn.Module):
    """One value function, V(s) or Q(s, a).

    Call it with observations `(..., observation_dim)`, and for Q also with actions
    `(..., action_dim)`. It returns values `(...)`.

    Attributes:
        trunk: The hidden layers.
        quantiles: If given, the critic predicts this many quantiles, `(..., quantiles)`.
        head: Makes the output layer.
    """

    trunk: Trunk
    quantiles: int | None = None
    head: Layer = dataclasses.field(default=dense, kw_only=True)

    @nn.compact
    def __call__(self, *inputs: Array) -> Array:
        values = self.head(self.quantiles or 1, name="value")(self.trunk(*inputs))
        return values if self.quantiles else values.squeeze(-1)


class Critics(nn.Module):
    """Independent Q-functions, whose weights are named `q1`, `q2` and so on.

    Call it with observations `(..., observation_dim)` and actions `(..., action_dim)`. It returns
    values `(count, ...)`.

    Attributes:
        trunk: The hidden layers. Each Q-function has its own weights for them.
        count: The number of Q-functions.
        quantiles: If given, each predicts this many quantiles, `(count, ..., quantiles)`.
        head: Makes each one's output layer.
    """

    trunk: Trunk
    count: int = 2
    quantiles: int | None = None
    head: Layer = dataclasses.field(default=dense, kw_only=True)

    @nn.compact
    def __call__(self, observations: Array, actions: Array) -> Array:
        members = [
            Critic(self.trunk, self.quantiles, head=self.head, name=f"q{i + 1}")
            for i in range(self.count)
        ]
        values = jnp.stack([member(observations, actions) for member in members])
        if len(members[0].variables["params"]["value"]["kernel"]) > 1:
            return values
        # After a trunk of one feature a value is x w + b. XLA would compute that again for the
        # minimum over critics, and may round it another way. The gradient of the minimum divides
        # by the number of values that equal it, and would find none.
        return jax.lax.optimization_barrier(values)


class Temperature(nn.Module):
    """A positive scalar, which is learned as its logarithm.

    Give `Net.create` the initial value as the example input. After that, call it with no arguments.
    """

    @nn.compact
    def __call__(self, initial: Array = 1.0) -> Array:
        # `initial` is an argument and not a field because it may be traced; only init reads it.
        return jnp.exp(self.param("log_temp", lambda _: jnp.log(jnp.float32(initial))))
