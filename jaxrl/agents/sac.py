"""Soft Actor-Critic with a learned temperature (Haarnoja et al., 2018, arXiv:1812.05905)."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.agents.base import Agent, static
from jaxrl.fields import Count, Finite, Fraction, NonNegative, Positive
from jaxrl.networks import Critics, GaussianActor, Net, State, Temperature, descend, move_targets
from jaxrl.types import Array, Batch, Metrics, Spec


class SAC(Agent):
    actor_lr: NonNegative = 3e-4
    critic_lr: NonNegative = 3e-4
    hidden_dims: tuple[Count, ...] = static((256, 256))
    discount: Fraction = 0.99
    tau: Fraction = 0.005
    temp_lr: NonNegative = 3e-4
    init_temperature: Positive = 1.0
    target_entropy: Finite | None = None  # None means entropy_per_dimension × action_dim

    entropy_per_dimension: ClassVar[float] = -0.5

    def actor_module(self, spec: Spec) -> nn.Module:
        return GaussianActor(self.hidden_dims, spec.action_dim)

    def init(self, key: Array, spec: Spec) -> State:
        actor_key, critic_key, temp_key = jax.random.split(key, 3)
        observation, action, *_ = spec.blank_transition()
        actor, critic = self.actor_module(spec), Critics(self.hidden_dims)
        return {
            "actor": Net.create(actor, self.optimizer(self.actor_lr), actor_key, observation),
            "critic": Net.create(
                critic,
                self.optimizer(self.critic_lr),
                critic_key,
                observation,
                action,
                with_target=True,
            ),
            "temp": Net.create(
                Temperature(), self.optimizer(self.temp_lr), temp_key, self.init_temperature
            ),
        }

    def act(self, state: State, observations: Array) -> Array:
        return state["actor"](observations).mode()

    def explore(self, state: State, observations: Array, key: Array) -> Array:
        actions, _ = state["actor"](observations).sample(key)
        return actions

    def value(self, state: State, observations: Array, actions: Array) -> Array:
        return state["critic"](observations, actions).min(0)

    def critic_target(self, state: State, batch: Batch, key: Array) -> Array:
        """y = r + γ m (min Q̄(s', a') - α log π(a'|s')) with a' ~ π, shaped `(batch_size,)`."""
        next_actions, log_probs = state["actor"](batch.next_observations).sample(key)
        next_q = state["critic"].apply_target(batch.next_observations, next_actions).min(0)
        return batch.rewards + self.discount * batch.masks * (next_q - state["temp"]() * log_probs)

    def critic_loss(self, state: State, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        """mean Σᵢ (Qᵢ(s, a) - y)²"""
        target = jax.lax.stop_gradient(self.critic_target(state, batch, key))
        q = state["critic"](batch.observations, batch.actions)
        metrics = {"q1": q[0].mean(), "q2": q[1].mean(), "r": batch.rewards.mean()}
        return ((q - target[None]) ** 2).sum(0).mean(), metrics

    def actor_loss(self, state: State, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        """mean[α log π(a|s) - min Q(s, a)] with a ~ π"""
        actions, log_probs = state["actor"](batch.observations).sample(key)
        q = self.value(state, batch.observations, actions)
        metrics = {"entropy": -log_probs.mean(), "actor_action": jnp.abs(actions).mean()}
        return (state["temp"]() * log_probs - q).mean(), metrics

    def entropy_surplus(self, batch: Batch, entropy: Array) -> Array:
        """H - H*"""
        default = self.entropy_per_dimension * batch.actions.shape[-1]
        return entropy - (default if self.target_entropy is None else self.target_entropy)

    def temp_loss(self, state: State, batch: Batch, entropy: Array) -> tuple[Array, Metrics]:
        """α (H - H*)"""
        temperature = state["temp"]()
        return temperature * self.entropy_surplus(batch, entropy), {"temperature": temperature}

    def update_actor(
        self, state: State, batch: Batch, key: Array, step: Array
    ) -> tuple[State, Metrics]:
        return descend(state, "actor", self.optimizer(self.actor_lr), self.actor_loss, batch, key)

    def update(self, state: State, batch: Batch, key: Array, step: Array) -> tuple[State, Metrics]:
        critic_key, actor_key = jax.random.split(key)
        state, critic = descend(
            state, "critic", self.optimizer(self.critic_lr), self.critic_loss, batch, critic_key
        )
        state = move_targets(state, self.tau)
        state, actor = self.update_actor(state, batch, actor_key, step)
        state, temp = descend(
            state, "temp", self.optimizer(self.temp_lr), self.temp_loss, batch, actor["entropy"]
        )
        return state, critic | actor | temp

    def measure(self, state: State, batch: Batch) -> Metrics:
        def mean_q(actions: Array) -> Array:
            return state["critic"](batch.observations, actions).mean()

        slopes = jax.grad(mean_q)(batch.actions)
        return {"critic_agnorm": jnp.linalg.norm(slopes, axis=-1).mean()}
