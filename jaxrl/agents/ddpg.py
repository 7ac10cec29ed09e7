"""Deep Deterministic Policy Gradient (Lillicrap et al., 2016, arXiv:1509.02971).

In the equations, Q̄ and π̄ are target networks, and m is `batch.masks`.
"""

from typing import ClassVar

import flax.linen as nn
import jax

from jaxrl.agents.base import Agent
from jaxrl.agents.losses import squared_error
from jaxrl.fields import Choice, Count, Fraction, NonNegative
from jaxrl.hyperparameters import static
from jaxrl.networks import Critics, DeterministicActor, Net, State, descend, move_targets
from jaxrl.types import Array, Batch, Metrics, Spec


class DDPG(Agent):
    """Deep Deterministic Policy Gradient: a deterministic actor that maximises one critic.

    The state has the nets "actor" and "critic", each with a target.

    Attributes:
        actor_lr: The actor's learning rate.
        critic_lr: The critic's learning rate.
        hidden_dims: The widths of the hidden layers, in the actor and in the critic.
        actor_network: The actor's hidden layers: a name, a `module:Class` or a dict of options.
        critic_network: The critic's hidden layers, in the same form.
        discount: The discount factor γ.
        tau: The fraction by which the targets move towards their networks when the actor updates.
        exploration_noise: The standard deviation of the Gaussian noise that `explore` adds.
    """

    actor_lr: NonNegative = 3e-4
    critic_lr: NonNegative = 3e-4
    hidden_dims: tuple[Count, ...] = static((256, 256))
    actor_network: Choice = static("mlp")
    critic_network: Choice = static("mlp")
    discount: Fraction = 0.99
    tau: Fraction = 0.005
    exploration_noise: NonNegative = 0.2

    num_critics: ClassVar[int] = 1

    def actor_module(self, spec: Spec) -> nn.Module:
        """Returns the actor's flax module, which maps observations to actions."""
        return DeterministicActor(self.trunk(self.actor_network, spec), spec.action_dim)

    def critic_module(self, spec: Spec) -> nn.Module:
        """Returns one flax module for all critics, whose output is `(num_critics, ...)`."""
        return Critics(self.trunk(self.critic_network, spec), self.num_critics)

    def init(self, key: Array, spec: Spec) -> State:
        actor_key, critic_key = jax.random.split(key)
        observation, action, *_ = spec.blank_transition()
        actor, critic = self.actor_module(spec), self.critic_module(spec)
        return {
            "actor": Net.create(
                actor, self.make_optimizer(self.actor_lr), actor_key, observation, with_target=True
            ),
            "critic": Net.create(
                critic,
                self.make_optimizer(self.critic_lr),
                critic_key,
                observation,
                action,
                with_target=True,
            ),
        }

    def act(self, state: State, observations: Array) -> Array:
        return state["actor"](observations)

    def explore(self, state: State, observations: Array, key: Array) -> Array:
        actions = self.act(state, observations)
        noise = self.exploration_noise * jax.random.normal(key, actions.shape)
        return (actions + noise).clip(-1, 1)

    def value(self, state: State, observations: Array, actions: Array) -> Array:
        return state["critic"](observations, actions).min(0)

    def next_actions(self, state: State, batch: Batch, key: Array) -> Array:
        """Returns the actions a' = π̄(s') for the TD target, `(batch_size, action_dim)`."""
        return state["actor"].apply_target(batch.next_observations)

    def critic_target(self, state: State, batch: Batch, key: Array) -> Array:
        """Computes the TD target, `(batch_size,)`.

        y = r + γ m min Q̄(s', a')
        """
        next_actions = self.next_actions(state, batch, key)
        next_q = state["critic"].apply_target(batch.next_observations, next_actions).min(0)
        return batch.rewards + self.discount * batch.masks * next_q

    def critic_loss(self, state: State, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        """Regresses every critic on the TD target.

        mean Σᵢ (Qᵢ(s, a) - y)²
        """
        target = jax.lax.stop_gradient(self.critic_target(state, batch, key))
        q = state["critic"](batch.observations, batch.actions)
        loss, metrics = squared_error(q, target, batch)
        return loss, metrics | {"q": q.mean()}

    def actor_loss(self, state: State, batch: Batch) -> tuple[Array, Metrics]:
        """Moves the actor towards the actions that the first critic values most.

        -mean Q₁(s, π(s))
        """
        actions = state["actor"](batch.observations)
        return -state["critic"](batch.observations, actions)[0].mean(), {}

    def update_critic(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        """Takes one gradient step on `critic_loss`."""
        optimizer = self.make_optimizer(self.critic_lr)
        return descend(state, "critic", optimizer, self.critic_loss, batch, key)

    def update_actor_and_targets(self, state: State, batch: Batch) -> tuple[State, Metrics]:
        """Takes one gradient step on `actor_loss`, and then moves both targets by `tau`."""
        optimizer = self.make_optimizer(self.actor_lr)
        state, metrics = descend(state, "actor", optimizer, self.actor_loss, batch)
        return move_targets(state, self.tau), metrics

    def update(self, state: State, batch: Batch, key: Array, step: Array) -> tuple[State, Metrics]:
        """Updates the critic, then the actor, and then both targets."""
        state, critic = self.update_critic(state, batch, key)
        state, actor = self.update_actor_and_targets(state, batch)
        return state, critic | actor
