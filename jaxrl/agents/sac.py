"""Soft Actor-Critic with a learned temperature (Haarnoja et al., 2018, arXiv:1812.05905)."""

from typing import ClassVar, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.agents.base import Agent
from jaxrl.agents.losses import squared_error
from jaxrl.fields import Choice, Count, Finite, Fraction, NonNegative, Positive
from jaxrl.hyperparameters import static
from jaxrl.networks import Critics, GaussianActor, Net, State, Temperature, descend, move_targets
from jaxrl.streams import named_key
from jaxrl.types import Array, Batch, Metrics, Spec


def mean_values(q: Array) -> Metrics:
    """Those of the first two of the critics, from `(count, ...)`."""
    return {f"q{number}": values.mean() for number, values in enumerate(q[:2], start=1)}


class SAC(Agent):
    actor_lr: NonNegative = 3e-4
    critic_lr: NonNegative = 3e-4
    hidden_dims: tuple[Count, ...] = static((256, 256))
    actor_network: Choice = static("mlp")
    critic_network: Choice = static("mlp")
    discount: Fraction = 0.99
    tau: Fraction = 0.005
    temp_lr: NonNegative = 3e-4
    init_temperature: Positive = 1.0
    target_entropy: Finite | None = None  # None means entropy_per_dimension × action_dim

    num_critics: Count = static(2)
    num_target_critics: Count | None = static(None)  # drawn anew for each update; None means all
    value_reduction: Literal["min", "mean"] = static("min")  # of the critics, for the actor
    policy_delay: Count = static(1)  # updates of the critics for each of actor and temperature

    entropy_per_dimension: ClassVar[float] = -0.5

    def actor_module(self, spec: Spec) -> nn.Module:
        return GaussianActor(self.trunk(self.actor_network, spec), spec.action_dim)

    def critic_module(self, spec: Spec) -> nn.Module:
        return Critics(self.trunk(self.critic_network, spec), self.num_critics)

    def init(self, key: Array, spec: Spec) -> State:
        actor_key, critic_key, temp_key = jax.random.split(key, 3)
        observation, action, *_ = spec.blank_transition()
        actor, critic = self.actor_module(spec), self.critic_module(spec)
        return {
            "actor": Net.create(actor, self.make_optimizer(self.actor_lr), actor_key, observation),
            "critic": Net.create(
                critic,
                self.make_optimizer(self.critic_lr),
                critic_key,
                observation,
                action,
                with_target=True,
            ),
            "temp": Net.create(
                Temperature(), self.make_optimizer(self.temp_lr), temp_key, self.init_temperature
            ),
        }

    def act(self, state: State, observations: Array) -> Array:
        return state["actor"](observations).mode()

    def explore(self, state: State, observations: Array, key: Array) -> Array:
        actions, _ = state["actor"](observations).sample(key)
        return actions

    def value(self, state: State, observations: Array, actions: Array) -> Array:
        return self.reduced(state["critic"](observations, actions))

    def reduced(self, q: Array) -> Array:
        """The critics' values `(count, ...)` as the one value `(...)` that the actor climbs."""
        return q.min(0) if self.value_reduction == "min" else q.mean(0)

    def target_value(self, state: State, observations: Array, actions: Array, key: Array) -> Array:
        """min Q̄(s, a), shaped `(...)`, over all critics or over `num_target_critics` of them."""
        q = state["critic"].apply_target(observations, actions)
        if self.num_target_critics is None:
            return q.min(0)
        order = jax.random.permutation(named_key(key, "critics"), self.num_critics)
        return q[order[: self.num_target_critics]].min(0)

    def critic_target(self, state: State, batch: Batch, key: Array) -> Array:
        """y = r + γ m (min Q̄(s', a') - α log π(a'|s')) with a' ~ π, shaped `(batch_size,)`."""
        next_actions, log_probs = state["actor"](batch.next_observations).sample(key)
        next_q = self.target_value(state, batch.next_observations, next_actions, key)
        return batch.rewards + self.discount * batch.masks * (next_q - state["temp"]() * log_probs)

    def critic_loss(self, state: State, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        """mean Σᵢ (Qᵢ(s, a) - y)²"""
        target = jax.lax.stop_gradient(self.critic_target(state, batch, key))
        q = state["critic"](batch.observations, batch.actions)
        loss, metrics = squared_error(q, target, batch)
        return loss, metrics | mean_values(q)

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
        return descend(
            state, "actor", self.make_optimizer(self.actor_lr), self.actor_loss, batch, key
        )

    def update_policy(
        self, state: State, batch: Batch, key: Array, step: Array
    ) -> tuple[State, Metrics]:
        state, actor = self.update_actor(state, batch, key, step)
        optimizer = self.make_optimizer(self.temp_lr)
        state, temp = descend(state, "temp", optimizer, self.temp_loss, batch, actor["entropy"])
        return state, actor | temp

    def update(self, state: State, batch: Batch, key: Array, step: Array) -> tuple[State, Metrics]:
        critic_key, actor_key = jax.random.split(key)
        optimizer = self.make_optimizer(self.critic_lr)
        state, critic = descend(state, "critic", optimizer, self.critic_loss, batch, critic_key)
        state = move_targets(state, self.tau)
        if self.policy_delay == 1:
            state, policy = self.update_policy(state, batch, actor_key, step)
            return state, critic | policy
        is_due = (step + 1) % self.policy_delay == 0
        return jax.lax.cond(
            is_due, lambda: self.update_policy(state, batch, actor_key, step)[0], lambda: state
        ), critic

    def measure(self, state: State, batch: Batch) -> Metrics:
        def mean_q(actions: Array) -> Array:
            return state["critic"](batch.observations, actions).mean()

        slopes = jax.grad(mean_q)(batch.actions)
        metrics = {"critic_agnorm": jnp.linalg.norm(slopes, axis=-1).mean()}
        if self.policy_delay > 1:  # the update that is logged may be one that skips the actor
            key = jax.random.key(0, impl="threefry2x32")
            metrics |= self.update_policy(state, batch, key, jnp.iinfo(jnp.int32).max)[1]
        return metrics

    def mistake(self) -> str | None:
        if (self.num_target_critics or 0) > self.num_critics:
            return f"num_target_critics must be at most num_critics, which is {self.num_critics}."
        return None
