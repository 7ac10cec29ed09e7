"""Behaviour cloning: supervised learning of the dataset's actions."""

from typing import ClassVar, Literal

import flax.linen as nn
import jax
import optax

from jaxrl.agents.base import Agent
from jaxrl.fields import Choice, Count, Negative, NonNegative
from jaxrl.hyperparameters import static
from jaxrl.networks import (
    ActionScores,
    DeterministicActor,
    GaussianActor,
    MixtureActor,
    Net,
    State,
    best_action,
    descend,
)
from jaxrl.types import Array, Batch, Metrics, Spec


class BC(Agent):
    """Behaviour cloning for continuous actions. The state has one net, "actor".

    Attributes:
        actor_lr: The learning rate.
        hidden_dims: The widths of the hidden layers.
        actor_network: The hidden layers: a name, a `module:Class` or a dict of options.
        loss: "mse" fits a deterministic policy by least squares. "gaussian" and "mixture" fit a
            squashed Gaussian, or a mixture of them, by maximum likelihood.
        num_modes: How many Gaussians the mixture has.
        min_log_std: The floor on each Gaussian's log standard deviation, before the tanh. Without
            a floor, the likelihood of the best-fitted states drowns out all the others.
    """

    actor_lr: NonNegative = 3e-4
    hidden_dims: tuple[Count, ...] = static((256, 256))
    actor_network: Choice = static("mlp")
    loss: Literal["mse", "gaussian", "mixture"] = static("mse")
    num_modes: Count = static(5)
    min_log_std: Negative = static(-2.0)

    needs_dataset: ClassVar[bool] = True
    needs_rewards: ClassVar[bool] = False

    def actor_module(self, spec: Spec) -> nn.Module:
        """Returns the flax module of the kind of policy that `loss` fits."""
        if self.loss == "mse":
            return DeterministicActor(self.trunk(self.actor_network, spec), spec.action_dim)
        if self.loss == "gaussian":
            return GaussianActor(
                self.trunk(self.actor_network, spec),
                spec.action_dim,
                starts_wide=True,
                min_log_std=self.min_log_std,
            )
        return MixtureActor(
            self.trunk(self.actor_network, spec), spec.action_dim, self.num_modes, self.min_log_std
        )

    def init(self, key: Array, spec: Spec) -> State:
        optimizer, observation = self.make_optimizer(self.actor_lr), spec.blank_transition()[0]
        return {"actor": Net.create(self.actor_module(spec), optimizer, key, observation)}

    def act(self, state: State, observations: Array) -> Array:
        policy = state["actor"](observations)
        return policy if self.loss == "mse" else policy.mode()

    def explore(self, state: State, observations: Array, key: Array) -> Array:
        policy = state["actor"](observations)
        return policy if self.loss == "mse" else policy.sample(key)[0]

    def actor_loss(self, state: State, batch: Batch) -> tuple[Array, Metrics]:
        """Fits the policy to the dataset's actions.

        mean (π(s) - a)² if `loss` is "mse", and otherwise -mean log π(a|s)
        """
        policy = state["actor"](batch.observations)
        if self.loss == "mse":
            return ((policy - batch.actions) ** 2).mean(), {}
        return -policy.log_prob(batch.actions).mean(), {}

    def update(self, state: State, batch: Batch, key: Array, step: Array) -> tuple[State, Metrics]:
        return descend(state, "actor", self.make_optimizer(self.actor_lr), self.actor_loss, batch)


class DiscreteBC(Agent):
    """Behaviour cloning for discrete actions, with a softmax policy in the one net "actor".

    Attributes:
        actor_lr: The learning rate.
        hidden_dims: The widths of the hidden layers.
        actor_network: The hidden layers: a name, a `module:Class` or a dict of options.
    """

    actor_lr: NonNegative = 3e-4
    hidden_dims: tuple[Count, ...] = static((256, 256))
    actor_network: Choice = static("mlp")

    discrete: ClassVar[bool] = True
    needs_dataset: ClassVar[bool] = True
    needs_rewards: ClassVar[bool] = False

    def init(self, key: Array, spec: Spec) -> State:
        actor = ActionScores(self.trunk(self.actor_network, spec), spec.action_dim)
        optimizer, observation = self.make_optimizer(self.actor_lr), spec.blank_transition()[0]
        return {"actor": Net.create(actor, optimizer, key, observation)}

    def act(self, state: State, observations: Array) -> Array:
        return best_action(state["actor"](observations))

    def explore(self, state: State, observations: Array, key: Array) -> Array:
        logits = state["actor"](observations)
        return best_action(logits + jax.random.gumbel(key, logits.shape))

    def actor_loss(self, state: State, batch: Batch) -> tuple[Array, Metrics]:
        """Maximises the likelihood of the dataset's actions.

        -mean log π(a|s)
        """
        logits = state["actor"](batch.observations)
        return optax.softmax_cross_entropy(logits, batch.actions).mean(), {}

    def update(self, state: State, batch: Batch, key: Array, step: Array) -> tuple[State, Metrics]:
        return descend(state, "actor", self.make_optimizer(self.actor_lr), self.actor_loss, batch)
