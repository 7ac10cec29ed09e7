"""Implicit Q-Learning (Kostrikov et al., 2021, arXiv:2110.06169).

In the equations, Q̄ is a target network, and m is `batch.masks`.
"""

from typing import ClassVar

import jax
import jax.numpy as jnp
import optax

from jaxrl.agents.losses import squared_error
from jaxrl.agents.shaping import ShapedRewards
from jaxrl.fields import Choice, Count, CountOrZero, Fraction, Negative, NonNegative, Positive
from jaxrl.hyperparameters import static
from jaxrl.networks import Critic, Critics, Net, SharedStdActor, State, descend, move_targets
from jaxrl.types import Array, Batch, Metrics, Spec


class IQL(ShapedRewards):
    """Implicit Q-Learning: an offline agent whose losses value only the dataset's own actions.

    V learns an upper expectile of Q, and the actor clones the data, weighted by advantage. The
    state has the nets "actor", "critic" (two critics, with their targets) and "value".

    Attributes:
        actor_lr: The actor's initial learning rate.
        critic_lr: The critics' learning rate.
        value_lr: V's learning rate.
        hidden_dims: The widths of the hidden layers, in every network.
        actor_network: The actor's hidden layers: a name, a `module:Class` or a dict of options.
        critic_network: The hidden layers of each critic and of V, in the same form.
        discount: The discount factor γ.
        tau: The fraction by which the targets move towards the critics in each update.
        expectile: The expectile of Q that V learns. 0.5 is the mean, and near 1 is the maximum.
        beta: The inverse temperature β of the advantage weights. At 0 the actor only clones.
        max_weight: The cap on those weights.
        deterministic_actor: Whether the actor is fitted by least squares, and not by likelihood.
        actor_decay_steps: Over how many updates the actor's learning rate falls to 0 along a
            cosine. 0 keeps the rate constant.
        min_log_std: The floor on the policy's log standard deviation.
    """

    actor_lr: NonNegative = 3e-4
    critic_lr: NonNegative = 3e-4
    value_lr: NonNegative = 3e-4
    hidden_dims: tuple[Count, ...] = static((256, 256))
    actor_network: Choice = static("mlp")
    critic_network: Choice = static("mlp")
    discount: Fraction = 0.99
    tau: Fraction = 0.005
    expectile: Fraction = 0.7
    beta: NonNegative = 3.0
    max_weight: Positive = 100.0
    deterministic_actor: bool = static(False)
    actor_decay_steps: CountOrZero = static(1_000_000)
    min_log_std: Negative = static(-5.0)

    needs_dataset: ClassVar[bool] = True

    def init(self, key: Array, spec: Spec) -> State:
        actor_key, critic_key, value_key = jax.random.split(key, 3)
        observation, action, *_ = spec.blank_transition()
        actor = SharedStdActor(
            self.trunk(self.actor_network, spec), spec.action_dim, min_log_std=self.min_log_std
        )
        trunk = self.trunk(self.critic_network, spec)
        critic, value = Critics(trunk), Critic(trunk)
        critic_optimizer = self.make_optimizer(self.critic_lr)
        return {
            "actor": Net.create(actor, self.make_optimizer(self.actor_lr), actor_key, observation),
            "critic": Net.create(
                critic, critic_optimizer, critic_key, observation, action, with_target=True
            ),
            "value": Net.create(value, self.make_optimizer(self.value_lr), value_key, observation),
        }

    def act(self, state: State, observations: Array) -> Array:
        return state["actor"](observations).mode()

    def explore(self, state: State, observations: Array, key: Array) -> Array:
        return state["actor"](observations).sample(key)[0].clip(-1, 1)

    def value(self, state: State, observations: Array, actions: Array) -> Array:
        return state["critic"](observations, actions).min(0)

    def advantages(self, state: State, batch: Batch) -> Array:
        """Computes the advantage of each of the dataset's actions, `(batch_size,)`.

        u = min Q̄(s, a) - V(s)
        """
        q = state["critic"].apply_target(batch.observations, batch.actions).min(0)
        return q - state["value"](batch.observations)

    def actor_loss(self, state: State, batch: Batch) -> tuple[Array, Metrics]:
        """Fits the policy to the dataset's actions, weighted by their advantages u.

        -mean[min(exp(β u), max_weight) log π(a|s)]

        With `deterministic_actor`, ‖π(s) - a‖² takes the place of -log π(a|s).
        """
        weights = jnp.exp(self.beta * self.advantages(state, batch)).clip(max=self.max_weight)
        policy = state["actor"](batch.observations)
        if self.deterministic_actor:
            misfits = ((policy.mode() - batch.actions) ** 2).sum(-1)
        else:
            misfits = -policy.log_prob(batch.actions)
        return (jax.lax.stop_gradient(weights) * misfits).mean(), {"weight": weights.mean()}

    def critic_loss(self, state: State, batch: Batch) -> tuple[Array, Metrics]:
        """Regresses both critics on a TD target that takes the next state's value from V.

        mean Σᵢ (Qᵢ(s, a) - r - γ m V(s'))²
        """
        rewards = self.shape_rewards(batch.rewards)
        target = rewards + self.discount * batch.masks * state["value"](batch.next_observations)
        q = state["critic"](batch.observations, batch.actions)
        loss, metrics = squared_error(q, target, batch)
        return loss, metrics | {"q": q.mean()}

    def value_loss(self, state: State, batch: Batch) -> tuple[Array, Metrics]:
        """Fits V to an expectile of the target critics' values.

        mean[|expectile - 1(u < 0)| u²], with u = min Q̄(s, a) - V(s)
        """
        advantages = self.advantages(state, batch)
        sides = jnp.where(advantages < 0, 1 - self.expectile, self.expectile)
        return (sides * advantages**2).mean(), {"advantage": advantages.mean()}

    def update(self, state: State, batch: Batch, key: Array, step: Array) -> tuple[State, Metrics]:
        """Updates the actor, the critics, V and the targets.

        In this order, all three losses see V and Q̄ as they were before the update.
        """
        actor_lr = self.actor_lr
        if self.actor_decay_steps:
            actor_lr = optax.cosine_decay_schedule(actor_lr, self.actor_decay_steps)(step)
        state, actor = descend(
            state, "actor", self.make_optimizer(actor_lr), self.actor_loss, batch
        )
        state, critic = descend(
            state, "critic", self.make_optimizer(self.critic_lr), self.critic_loss, batch
        )
        state, value = descend(
            state, "value", self.make_optimizer(self.value_lr), self.value_loss, batch
        )
        return move_targets(state, self.tau), actor | critic | value

    def caveat(self, updates: int) -> str | None:
        if not 0 < self.actor_decay_steps < updates:
            return None
        return (
            f"The actor stops learning after actor_decay_steps, {self.actor_decay_steps:,} of "
            f"these {updates:,} updates. Raise that, or set it to 0."
        )
