"""Bigger, Regularized, Optimistic (Nauman et al., 2024, arXiv:2405.16158).

In the equations, Q̄ is a target network, α is the temperature, and m is `batch.masks`. The index i
runs over the critics, and j and k over their quantiles.
"""

import math
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxrl.agents.losses import mean_over_rows, mean_values
from jaxrl.agents.sac import SAC
from jaxrl.fields import Choice, Count, NonNegative, Positive
from jaxrl.hyperparameters import static
from jaxrl.networks import Critics, Net, State, TanhNormal, Trunk, descend
from jaxrl.networks.layers import dense
from jaxrl.networks.modules import QUIET_GAIN
from jaxrl.networks.optimizers import Decay, with_b1
from jaxrl.types import Array, Batch, Metrics, Spec

LOG_WEIGHT_MIN, LOG_WEIGHT_MAX = -10.0, 7.5


class Shift(nn.Module):
    """The explorer's network: maps observations and the actor's means to a shift of those means."""

    trunk: Trunk

    @nn.compact
    def __call__(self, observations: Array, means: Array) -> Array:
        return dense(means.shape[-1], "shift", QUIET_GAIN)(self.trunk(observations, means))


class BoundedWeight(nn.Module):
    """A learned positive scalar. A tanh keeps its logarithm between -10 and 7.5."""

    @nn.compact
    def __call__(self, initial: Array = 1.0) -> Array:
        middle, reach = (LOG_WEIGHT_MAX + LOG_WEIGHT_MIN) / 2, (LOG_WEIGHT_MAX - LOG_WEIGHT_MIN) / 2
        raw = self.param("raw", lambda _: jnp.arctanh((jnp.log(initial) - middle) / reach))
        return jnp.exp(middle + reach * jnp.tanh(raw))


class BRO(SAC):
    """BRO: `SAC` with residual networks, averaged quantile critics and an optimistic explorer.

    The explorer is a second policy, which collects the data by shifting the actor's mean. It adds
    the nets "explorer", "optimism" and "kl_weight" to the state. The paper's resets and replay
    ratio are in the config `bro_default`.

    Attributes:
        num_quantiles: How many quantiles of the return each critic predicts.
        std_scale: The explorer's standard deviation, as a multiple of the actor's.
        target_kl: The KL divergence between explorer and actor to aim for, per action dimension.
        init_optimism: The initial weight β of the critics' disagreement in the explorer's loss.
        init_kl_weight: The initial weight w of the KL divergence in the explorer's loss.
        adaptation_lr: The learning rate at which β and w are tuned to reach `target_kl`.
        disagreement: "quantiles" measures the critics' disagreement at each quantile, and averages
            that. "means" measures it between their mean values, which never gives more.
        temp_b1: The optimiser's β₁ for the temperature, β and w. None means that of `optimizer`.
    """

    hidden_dims: tuple[Count, ...] = static((256,))
    actor_network: Choice = static("bro")
    critic_network: Choice = static({"kind": "bro", "hidden_dims": (512, 512)})
    weight_decay: NonNegative | None = 1e-4
    value_reduction: Literal["min", "mean"] = static("mean")
    num_quantiles: Count = static(100)

    std_scale: Positive = 0.75
    target_kl: NonNegative = 0.05
    init_optimism: Positive = 1.0
    init_kl_weight: Positive = 0.25
    adaptation_lr: NonNegative = 3e-5
    disagreement: Literal["quantiles", "means"] = static("quantiles")
    temp_b1: Decay | None = static(0.5)

    def critic_module(self, spec: Spec) -> nn.Module:
        return Critics(self.trunk(self.critic_network, spec), self.num_critics, self.num_quantiles)

    def scalar_optimizer(self, learning_rate: Array) -> optax.GradientTransformation:
        agent = self.replace(optimizer=with_b1(self.optimizer, self.temp_b1))
        return agent.make_optimizer(learning_rate)

    def init(self, key: Array, spec: Spec) -> State:
        key, explorer_key = jax.random.split(key)
        observation, action, *_ = spec.blank_transition()
        shift = Shift(self.trunk(self.actor_network, spec))
        optimizer = self.make_optimizer(self.actor_lr)
        adapter = self.scalar_optimizer(self.adaptation_lr)
        return super().init(key, spec) | {
            "explorer": Net.create(shift, optimizer, explorer_key, observation, action),
            "optimism": Net.create(BoundedWeight(), adapter, key, self.init_optimism),
            "kl_weight": Net.create(BoundedWeight(), adapter, key, self.init_kl_weight),
        }

    def value(self, state: State, observations: Array, actions: Array) -> Array:
        return self.reduced(state["critic"](observations, actions).mean(-1))

    def explorer(self, state: State, observations: Array) -> tuple[TanhNormal, Array]:
        """Returns the exploring policy, and its KL divergence `(...)` from the actor's.

        The divergence counts only the shift of the mean, and not `std_scale`.
        """
        mean, log_std = state["actor"](observations)
        shift = state["explorer"](observations, mean)
        kl = ((shift * jnp.exp(-log_std)) ** 2).sum(-1) / 2
        return TanhNormal(mean + shift, log_std + jnp.log(self.std_scale)), kl

    def explore(self, state: State, observations: Array, key: Array) -> Array:
        return self.explorer(state, observations)[0].sample(key)[0]

    def critic_target(self, state: State, batch: Batch, key: Array) -> Array:
        """Computes the TD target's quantiles, `(batch_size, num_quantiles)`.

        yⱼ = r + γ m (meanᵢ Q̄ᵢⱼ(s', a') - α log π(a'|s')), with a' ~ π
        """
        next_actions, log_probs = state["actor"](batch.next_observations).sample(key)
        next_q = state["critic"].apply_target(batch.next_observations, next_actions).mean(0)
        next_value = next_q - state["temp"]() * log_probs[:, None]
        return batch.rewards[:, None] + self.discount * batch.masks[:, None] * next_value

    def critic_loss(self, state: State, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        """Fits each critic's quantiles, at the levels τₖ, to those of the TD target.

        mean Σᵢ Σₖ meanⱼ |τₖ - 1(u < 0)| Huber(u), with u = yⱼ - Qᵢₖ(s, a)
        """
        target = jax.lax.stop_gradient(self.critic_target(state, batch, key))
        q = state["critic"](batch.observations, batch.actions)
        errors = target[None, :, None, :] - q[..., None]
        levels = (jnp.arange(self.num_quantiles).reshape(1, 1, -1, 1) + 0.5) / self.num_quantiles
        losses = jnp.abs(levels - (errors < 0)) * optax.huber_loss(errors)
        loss, metrics = mean_over_rows(losses.sum((0, 2)).mean(-1), errors.mean((2, 3)), batch)
        return loss, metrics | mean_values(q) | {"r": batch.rewards.mean()}

    def explorer_loss(self, state: State, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        """Moves the explorer towards an upper bound on the value, while keeping it near the actor.

        mean[w KL - meanₖ (meanᵢ Qᵢₖ(s, a) + β stdᵢ Qᵢₖ(s, a))], with a drawn from the explorer

        For two critics, the standard deviation is |Q₁ - Q₂| / 2.
        """
        policy, kl = self.explorer(state, batch.observations)
        q = state["critic"](batch.observations, policy.sample(key)[0])
        if self.disagreement == "means":
            q = q.mean(-1, keepdims=True)
        upper_bound = (q.mean(0) + state["optimism"]() * jnp.sqrt(q.var(0) + 1e-12)).mean(-1)
        loss = (state["kl_weight"]() * kl - upper_bound).mean()
        return loss, {"explorer_kl": kl.mean() / batch.actions.shape[-1]}

    def adaptation_loss(self, state: State, name: str, excess: Array) -> tuple[Array, Metrics]:
        """Lowers the weight `state[name]` while `excess` is positive, and raises it otherwise."""
        return state[name]() * excess, {name: state[name]()}

    def update_policy(
        self, state: State, batch: Batch, key: Array, step: Array
    ) -> tuple[State, Metrics]:
        """Updates the actor and the temperature, then the explorer, and then its two weights."""
        actor_key, explorer_key = jax.random.split(key)
        state, metrics = super().update_policy(state, batch, actor_key, step)
        optimizer = self.make_optimizer(self.actor_lr)
        adapter = self.scalar_optimizer(self.adaptation_lr)
        state, more = descend(state, "explorer", optimizer, self.explorer_loss, batch, explorer_key)
        metrics |= more
        surplus = metrics["explorer_kl"] - self.target_kl
        for name, excess in (("optimism", surplus), ("kl_weight", -surplus)):
            state, more = descend(state, name, adapter, self.adaptation_loss, name, excess)
            metrics |= more
        return state, metrics

    def mistake(self) -> str | None:
        logs = (math.log(self.init_optimism), math.log(self.init_kl_weight))
        if not all(LOG_WEIGHT_MIN < x < LOG_WEIGHT_MAX for x in logs):
            return "init_optimism and init_kl_weight must lie between 0.0001 and 1,800."
        if self.num_target_critics is not None:
            return "BRO averages all of its critics. Leave out num_target_critics."
        return None
