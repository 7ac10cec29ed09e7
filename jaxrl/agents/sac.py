"""Soft Actor-Critic with a learned temperature (Haarnoja et al., 2018, arXiv:1812.05905).

In the equations, Q̄ is a target network, α is the temperature, and m is `batch.masks`.
"""

from typing import ClassVar, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxrl.agents.base import Agent
from jaxrl.agents.losses import mean_values, squared_error
from jaxrl.fields import Choice, Count, Finite, Fraction, NonNegative, Positive
from jaxrl.hyperparameters import static
from jaxrl.networks import Critics, GaussianActor, Net, State, Temperature, descend, move_targets
from jaxrl.networks.categorical import Categorical
from jaxrl.networks.projection import Projection
from jaxrl.streams import named_key, root_key
from jaxrl.types import Array, Batch, Metrics, Spec


class SAC(Agent):
    """Soft Actor-Critic: a stochastic actor that maximises both value and entropy.

    The state has the nets "actor", "critic" (all critics, with their targets) and "temp". Each has
    a method for its loss, which returns a scalar and a dict of metrics. To change a loss, override
    that method in a subclass.

    Attributes:
        actor_lr: The actor's learning rate.
        critic_lr: The critics' learning rate.
        hidden_dims: The widths of the hidden layers, in the actor and in each critic.
        actor_network: The actor's hidden layers: a name, a `module:Class` or a dict of options.
        critic_network: Each critic's hidden layers, in the same form.
        discount: The discount factor γ.
        tau: The fraction by which the targets move towards the critics in each update.
        temp_lr: The temperature's learning rate.
        init_temperature: The initial temperature α, which weighs entropy against value.
        target_entropy: The entropy H* that α is tuned to reach. None means
            `entropy_per_dimension` times the number of action dimensions.
        num_critics: How many critics there are.
        num_target_critics: How many critics the TD target takes the minimum of. They are drawn
            anew for each update, as in REDQ. None means all.
        value_reduction: Whether the actor maximises the critics' "min" or their "mean".
        policy_delay: How many updates the critics get for each one of the actor and temperature.
        entropy_per_dimension: Class constant. The default target entropy per action dimension.
    """

    actor_lr: NonNegative = 3e-4
    critic_lr: NonNegative = 3e-4
    hidden_dims: tuple[Count, ...] = static((256, 256))
    actor_network: Choice = static("mlp")
    critic_network: Choice = static("mlp")
    discount: Fraction = 0.99
    tau: Fraction = 0.005
    temp_lr: NonNegative = 3e-4
    init_temperature: Positive = 1.0
    target_entropy: Finite | None = None

    num_critics: Count = static(2)
    num_target_critics: Count | None = static(None)
    value_reduction: Literal["min", "mean"] = static("min")
    policy_delay: Count = static(1)

    entropy_per_dimension: ClassVar[float] = -0.5

    def actor_module(self, spec: Spec) -> nn.Module:
        """Returns the actor's flax module, which maps observations to a distribution."""
        return GaussianActor(self.trunk(self.actor_network, spec), spec.action_dim)

    def critic_module(self, spec: Spec) -> nn.Module:
        """Returns one flax module for all critics, whose output is `(num_critics, ...)`."""
        return Critics(self.trunk(self.critic_network, spec), self.num_critics)

    def scalar_optimizer(self, learning_rate: Array) -> optax.GradientTransformation:
        """Builds the temperature's optimiser, which by default is like that of the networks."""
        return self.make_optimizer(learning_rate)

    def weight_projection(self) -> Projection | None:
        """Returns the constraint on the actor's and the critics' weights. SAC has none."""
        return None

    def init(self, key: Array, spec: Spec) -> State:
        return self.create_nets(key, spec, spec.blank_transition().observations)

    def create_nets(self, key: Array, spec: Spec, observation: Array) -> State:
        """Creates the actor, the critics and the temperature, for inputs like `observation`."""
        actor_key, critic_key, temp_key = jax.random.split(key, 3)
        action = spec.blank_transition().actions
        actor, critic = self.actor_module(spec), self.critic_module(spec)
        return {
            "actor": Net.create(
                actor,
                self.make_optimizer(self.actor_lr),
                actor_key,
                observation,
                projection=self.weight_projection(),
            ),
            "critic": Net.create(
                critic,
                self.make_optimizer(self.critic_lr),
                critic_key,
                observation,
                action,
                with_target=True,
                projection=self.weight_projection(),
            ),
            "temp": Net.create(
                Temperature(), self.scalar_optimizer(self.temp_lr), temp_key, self.init_temperature
            ),
        }

    def act(self, state: State, observations: Array) -> Array:
        return state["actor"](observations).mode()

    def explore(self, state: State, observations: Array, key: Array) -> Array:
        actions, _ = state["actor"](observations).sample(key)
        return actions

    def value(self, state: State, observations: Array, actions: Array) -> Array:
        return self.reduced(self.values_by_critic(state, observations, actions))

    def values_by_critic(self, state: State, observations: Array, actions: Array) -> Array:
        """Returns each critic's Q(s, a), `(num_critics, ...)`. A distribution gives its mean."""
        q = state["critic"](observations, actions)
        return q.mean() if isinstance(q, Categorical) else q

    def reduced(self, q: Array) -> Array:
        """Combines the critics' values `(num_critics, ...)` into `(...)`, by `value_reduction`."""
        return q.min(0) if self.value_reduction == "min" else q.mean(0)

    def drawn_critics(self, key: Array) -> Array | slice:
        """Returns an index of the critics that the TD target uses: all, or a random few."""
        if self.num_target_critics is None:
            return slice(None)
        order = jax.random.permutation(named_key(key, "critics"), self.num_critics)
        return order[: self.num_target_critics]

    def target_value(self, state: State, observations: Array, actions: Array, key: Array) -> Array:
        """Returns min Q̄(s, a), `(...)`, over all critics or over a random `num_target_critics`."""
        return state["critic"].apply_target(observations, actions)[self.drawn_critics(key)].min(0)

    def critic_target(self, state: State, batch: Batch, key: Array) -> Array:
        """Computes the soft TD target, `(batch_size,)`.

        y = r + γ m (min Q̄(s', a') - α log π(a'|s')), with a' ~ π
        """
        next_actions, log_probs = state["actor"](batch.next_observations).sample(key)
        next_q = self.target_value(state, batch.next_observations, next_actions, key)
        return batch.rewards + self.discount * batch.masks * (next_q - state["temp"]() * log_probs)

    def critic_loss(self, state: State, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        """Regresses every critic on the TD target.

        mean Σᵢ (Qᵢ(s, a) - y)²
        """
        target = jax.lax.stop_gradient(self.critic_target(state, batch, key))
        q = state["critic"](batch.observations, batch.actions)
        loss, metrics = squared_error(q, target, batch)
        return loss, metrics | mean_values(q)

    def actor_loss(self, state: State, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        """Moves the policy towards high value and high entropy.

        mean[α log π(a|s) - Q(s, a)], with a ~ π and Q from `value`
        """
        actions, log_probs = state["actor"](batch.observations).sample(key)
        q = self.value(state, batch.observations, actions)
        metrics = {"entropy": -log_probs.mean(), "actor_action": jnp.abs(actions).mean()}
        return (state["temp"]() * log_probs - q).mean(), metrics

    def entropy_surplus(self, batch: Batch, entropy: Array) -> Array:
        """Returns H - H*, the amount by which `entropy` exceeds the target entropy."""
        default = self.entropy_per_dimension * batch.actions.shape[-1]
        return entropy - (default if self.target_entropy is None else self.target_entropy)

    def temp_loss(self, state: State, batch: Batch, entropy: Array) -> tuple[Array, Metrics]:
        """Lowers the temperature while the entropy is above its target, and raises it while below.

        α (H - H*)
        """
        temperature = state["temp"]()
        return temperature * self.entropy_surplus(batch, entropy), {"temperature": temperature}

    def update_actor(
        self, state: State, batch: Batch, key: Array, step: Array
    ) -> tuple[State, Metrics]:
        """Takes one gradient step on `actor_loss`."""
        return descend(
            state, "actor", self.make_optimizer(self.actor_lr), self.actor_loss, batch, key
        )

    def update_policy(
        self, state: State, batch: Batch, key: Array, step: Array
    ) -> tuple[State, Metrics]:
        """Updates the actor and then the temperature, once every `policy_delay` updates."""
        state, actor = self.update_actor(state, batch, key, step)
        optimizer = self.scalar_optimizer(self.temp_lr)
        state, temp = descend(state, "temp", optimizer, self.temp_loss, batch, actor["entropy"])
        return state, actor | temp

    def update_policy_if_due(
        self, state: State, batch: Batch, key: Array, step: Array
    ) -> tuple[State, Metrics]:
        """Calls `update_policy` in every `policy_delay`-th update. A delay drops its metrics."""
        if self.policy_delay == 1:
            return self.update_policy(state, batch, key, step)
        is_due = (step + 1) % self.policy_delay == 0
        return jax.lax.cond(
            is_due, lambda: self.update_policy(state, batch, key, step)[0], lambda: state
        ), {}

    def update(self, state: State, batch: Batch, key: Array, step: Array) -> tuple[State, Metrics]:
        """Updates the critics and moves their targets, and then updates the policy if it is due."""
        critic_key, actor_key = jax.random.split(key)
        optimizer = self.make_optimizer(self.critic_lr)
        state, critic = descend(state, "critic", optimizer, self.critic_loss, batch, critic_key)
        state = move_targets(state, self.tau)
        state, policy = self.update_policy_if_due(state, batch, actor_key, step)
        return state, critic | policy

    def measure(self, state: State, batch: Batch) -> Metrics:
        """Logs `critic_agnorm`, the mean norm of the mean Q-value's gradient for each action."""

        def mean_q(actions: Array) -> Array:
            return self.values_by_critic(state, batch.observations, actions).mean()

        slopes = jax.grad(mean_q)(batch.actions)
        metrics = {"critic_agnorm": jnp.linalg.norm(slopes, axis=-1).mean()}
        if self.policy_delay > 1:  # the logged update may have skipped the actor and its metrics
            key = root_key(0)
            metrics |= self.update_policy(state, batch, key, jnp.iinfo(jnp.int32).max)[1]
        return metrics

    def mistake(self) -> str | None:
        if (self.num_target_critics or 0) > self.num_critics:
            return f"num_target_critics must be at most num_critics, which is {self.num_critics}."
        return None
