"""Critic Regularized Regression (Wang et al., 2020, arXiv:2006.15134), with a scalar critic.

In the equations, Q̄ and π̄ are target networks, and m is `batch.masks`.
"""

from typing import ClassVar, Literal

import jax
import jax.numpy as jnp

from jaxrl.agents.shaping import ShapedRewards, own_shaping, rewards_for_loss
from jaxrl.fields import Choice, Count, Fraction, Negative, NonNegative, Positive
from jaxrl.hyperparameters import static
from jaxrl.networks import Critics, GaussianActor, Net, State, copy_targets, descend
from jaxrl.networks.trees import for_each_action
from jaxrl.types import Array, Batch, Metrics, Spec


class CRR(ShapedRewards):
    """Critic Regularized Regression: behaviour cloning, weighted by each action's advantage.

    The state has the nets "actor" and "critic", each with a target.

    Attributes:
        actor_lr: The actor's learning rate.
        critic_lr: The critic's learning rate.
        hidden_dims: The widths of the hidden layers, in the actor and in the critic.
        actor_network: The actor's hidden layers: a name, a `module:Class` or a dict of options.
        critic_network: The critic's hidden layers, in the same form.
        discount: The discount factor γ.
        target_period: How many updates pass between copies of the networks to their targets.
        weighting: How an advantage A becomes a weight: "exponential" is exp(A / β), and "binary"
            is 1 if A > 0 and otherwise 0.
        baseline: Whether A is measured against the "mean" or the "max" of the sampled values.
        num_samples: How many of the policy's actions are sampled for that baseline.
        beta: The temperature β of the exponential weights.
        max_weight: The cap on the exponential weights.
        min_log_std: The floor on the policy's log standard deviation, before the tanh. Without a
            floor, the likelihood of the best-fitted states drowns out all the others.
    """

    actor_lr: NonNegative = 1e-4
    critic_lr: NonNegative = 1e-4
    hidden_dims: tuple[Count, ...] = static((256, 256))
    actor_network: Choice = static("mlp")
    critic_network: Choice = static("mlp")
    discount: Fraction = 0.99
    target_period: Count = static(100)
    weighting: Literal["exponential", "binary"] = static("exponential")
    baseline: Literal["mean", "max"] = static("mean")
    num_samples: Count = static(4)
    beta: Positive = 1.0
    max_weight: Positive = 20.0
    min_log_std: Negative = static(-2.0)

    needs_dataset: ClassVar[bool] = True
    narrow_config: ClassVar[str | None] = "crr_narrow"

    def caveat(self, updates: int) -> str | None:
        return own_shaping(self, CRR)

    def init(self, key: Array, spec: Spec) -> State:
        actor_key, critic_key = jax.random.split(key)
        observation, action, *_ = spec.blank_transition()
        actor = GaussianActor(
            self.trunk(self.actor_network, spec),
            spec.action_dim,
            starts_wide=True,
            min_log_std=self.min_log_std,
        )
        critic = Critics(self.trunk(self.critic_network, spec), count=1)
        actor_optimizer = self.make_optimizer(self.actor_lr)
        critic_optimizer = self.make_optimizer(self.critic_lr)
        return {
            "actor": Net.create(actor, actor_optimizer, actor_key, observation, with_target=True),
            "critic": Net.create(
                critic, critic_optimizer, critic_key, observation, action, with_target=True
            ),
        }

    def act(self, state: State, observations: Array) -> Array:
        return state["actor"](observations).mode()

    def explore(self, state: State, observations: Array, key: Array) -> Array:
        return state["actor"](observations).sample(key)[0]

    def value(self, state: State, observations: Array, actions: Array) -> Array:
        return state["critic"](observations, actions)[0]

    def weights(self, state: State, batch: Batch, key: Array) -> Array:
        """Computes the weight f(A) of each of the dataset's actions, `(batch_size,)`.

        A = Q(s, a) - the mean or max of Q(s, ã), with ã ~ π
        """
        actions, _ = state["actor"](batch.observations).sample_many(key, self.num_samples)
        values = self.value(state, for_each_action(batch.observations, self.num_samples), actions)
        baseline = values.mean(0) if self.baseline == "mean" else values.max(0)
        advantages = self.value(state, batch.observations, batch.actions) - baseline
        if self.weighting == "binary":
            return jnp.float32(advantages > 0)
        return jnp.exp(advantages / self.beta).clip(max=self.max_weight)

    def actor_loss(self, state: State, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        """Maximises the weighted likelihood of the dataset's actions.

        -mean[f(A) log π(a|s)]
        """
        weights = jax.lax.stop_gradient(self.weights(state, batch, key))
        log_probs = state["actor"](batch.observations).log_prob(batch.actions)
        return -(weights * log_probs).mean(), {"weight": weights.mean()}

    def critic_loss(self, state: State, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        """Regresses the critic on a TD target that follows the target actor.

        mean (Q(s, a) - r - γ m Q̄(s', a'))², with a' ~ π̄
        """
        next_actions, _ = state["actor"].apply_target(batch.next_observations).sample(key)
        next_q = state["critic"].apply_target(batch.next_observations, next_actions)[0]
        q = self.value(state, batch.observations, batch.actions)
        rewards = rewards_for_loss(self, CRR, batch.rewards)
        errors = q - rewards - self.discount * batch.masks * next_q
        return (errors**2).mean(), {"q": q.mean(), "r": batch.rewards.mean()}

    def update(self, state: State, batch: Batch, key: Array, step: Array) -> tuple[State, Metrics]:
        actor_key, critic_key = jax.random.split(key)
        optimizer = self.make_optimizer(self.actor_lr)
        state, actor = descend(state, "actor", optimizer, self.actor_loss, batch, actor_key)
        optimizer = self.make_optimizer(self.critic_lr)
        state, critic = descend(state, "critic", optimizer, self.critic_loss, batch, critic_key)
        return copy_targets(state, step, self.target_period), actor | critic
