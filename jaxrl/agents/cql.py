"""Conservative Q-Learning (Kumar et al., 2020, arXiv:2006.04779): SAC with a pessimistic critic."""

import math
from typing import ClassVar, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.agents.sac import SAC
from jaxrl.fields import Count, CountOrZero, Finite, NonNegative, Positive
from jaxrl.hyperparameters import static
from jaxrl.networks import GaussianActor, Net, State, Temperature, descend, repeated
from jaxrl.networks.pieces import mean_in_pieces
from jaxrl.types import Array, Batch, Metrics, Spec

LARGEST_MULTIPLIER = 1e6
STATES_IN_CACHE = 16


class CQL(SAC):
    conservative_weight: NonNegative = 5.0
    variant: Literal["entropy", "kl"] = static("entropy")
    num_samples: Count = static(10)
    softmax_temperature: Positive = 1.0
    lagrange_threshold: Finite | None = None  # None keeps the penalty's weight fixed
    max_backup: bool = static(False)
    backup_entropy: bool = static(False)  # has no effect with max_backup
    tune_temperature: bool = static(True)
    bc_warmup_steps: CountOrZero = static(0)
    reward_scale: Finite = 1.0
    reward_bias: Finite = 0.0

    entropy_per_dimension: ClassVar[float] = -1.0
    needs_dataset: ClassVar[bool] = True

    def actor_module(self, spec: Spec) -> nn.Module:
        return GaussianActor(
            self.trunk(self.actor_network, spec), spec.action_dim, starts_wide=True
        )

    def init(self, key: Array, spec: Spec) -> State:
        state = super().init(key, spec)
        if self.lagrange_threshold is None:
            return state
        multiplier = Net.create(Temperature(), self.make_optimizer(self.critic_lr), key, math.e)
        return state | {"lagrange": multiplier}

    def shape_rewards(self, rewards: Array) -> Array:
        return self.reward_scale * rewards + self.reward_bias

    def critic_target(self, state: State, batch: Batch, key: Array) -> Array:
        """y = r + γ m min Q̄(s', a') with a' ~ π, or the best of several; `(batch_size,)`."""
        count = self.num_samples if self.max_backup else 1
        actions, log_probs = state["actor"](batch.next_observations).sample_many(key, count)
        next_observations = repeated(batch.next_observations, count)
        next_q = self.target_value(state, next_observations, actions, key).max(0)
        if self.backup_entropy and not self.max_backup:
            next_q -= state["temp"]() * log_probs[0]
        rewards = self.shape_rewards(batch.rewards)
        return rewards + self.discount * batch.masks * next_q

    def proposals(self, state: State, batch: Batch, key: Array) -> tuple[Array, Array]:
        """Actions from Uniform, π(·|s) and π(·|s'), and their log-densities.

        They are `(batch_size, 3 num_samples, action_dim)` and `(batch_size, 3 num_samples)`.
        """
        uniform_key, here_key, next_key = jax.random.split(key, 3)
        shape = (self.num_samples, *batch.actions.shape)
        uniform = jax.random.uniform(uniform_key, shape, minval=-1, maxval=1)
        actions, log_probs = zip(
            (uniform, jnp.full(shape[:2], -shape[2] * math.log(2))),
            state["actor"](batch.observations).sample_many(here_key, self.num_samples),
            state["actor"](batch.next_observations).sample_many(next_key, self.num_samples),
            strict=True,
        )
        return jnp.concatenate(actions).swapaxes(0, 1), jnp.concatenate(log_probs).T

    def gap(
        self, critic: Net, observations: Array, actions: Array, proposals: Array, log_probs: Array
    ) -> Array:
        """T logsumexp(values / T) - Qᵢ(s, a), averaged over the rows and the critics."""
        candidates = jnp.concatenate([actions[:, None], proposals], 1)
        values = critic(repeated(observations, candidates.shape[1]).swapaxes(0, 1), candidates)
        q = values[..., 0]
        if self.variant == "entropy":
            values = values[..., 1:] - log_probs[None]
        soft_max = self.softmax_temperature * jax.nn.logsumexp(values / self.softmax_temperature, 2)
        return (soft_max - q).mean()

    def penalty(self, state: State, gap: Array) -> Array:
        """w gap, or with a threshold, α' w (gap - threshold)"""
        if self.lagrange_threshold is None:
            return self.conservative_weight * gap
        multiplier = state["lagrange"]().clip(max=LARGEST_MULTIPLIER)
        return multiplier * self.conservative_weight * (gap - self.lagrange_threshold)

    def critic_loss(self, state: State, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        """Σᵢ mean (Qᵢ(s, a) - y)² + penalty(gapᵢ)"""
        target_key, proposal_key = jax.random.split(key)
        td_loss, metrics = super().critic_loss(state, batch, target_key)
        rows = (batch.observations, batch.actions, *self.proposals(state, batch, proposal_key))
        gap = mean_in_pieces(type(self).gap, self, state["critic"], *rows, at_most=STATES_IN_CACHE)
        penalty = self.num_critics * self.penalty(state, gap)
        return td_loss + penalty, metrics | {"td_loss": td_loss, "gap": gap}

    def warmup_loss(self, state: State, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        """mean[α log π(ã|s) - log π(a|s)] with ã ~ π"""
        policy = state["actor"](batch.observations)
        actions, log_probs = policy.sample(key)
        metrics = {"entropy": -log_probs.mean(), "actor_action": jnp.abs(actions).mean()}
        return (state["temp"]() * log_probs - policy.log_prob(batch.actions)).mean(), metrics

    def temp_loss(self, state: State, batch: Batch, entropy: Array) -> tuple[Array, Metrics]:
        loss, metrics = super().temp_loss(state, batch, entropy)
        return loss if self.tune_temperature else jax.lax.stop_gradient(loss), metrics

    def lagrange_loss(self, state: State, gap: Array) -> tuple[Array, Metrics]:
        """α' ascends the penalty."""
        return -self.penalty(state, gap), {"lagrange": state["lagrange"]()}

    def update_actor(
        self, state: State, batch: Batch, key: Array, step: Array
    ) -> tuple[State, Metrics]:
        improve = super().update_actor
        if not self.bc_warmup_steps:
            return improve(state, batch, key, step)
        optimizer = self.make_optimizer(self.actor_lr)
        return jax.lax.cond(
            step < self.bc_warmup_steps,
            lambda: descend(state, "actor", optimizer, self.warmup_loss, batch, key),
            lambda: improve(state, batch, key, step),
        )

    def update(self, state: State, batch: Batch, key: Array, step: Array) -> tuple[State, Metrics]:
        state, metrics = super().update(state, batch, key, step)
        if self.lagrange_threshold is None:
            return state, metrics
        optimizer = self.make_optimizer(self.critic_lr)
        state, lagrange = descend(state, "lagrange", optimizer, self.lagrange_loss, metrics["gap"])
        return state, metrics | lagrange

    def caveat(self, updates: int) -> str | None:
        if updates > self.bc_warmup_steps or not self.bc_warmup_steps:
            return None
        return f"All {updates:,} updates lie within bc_warmup_steps, so the actor will only clone."
