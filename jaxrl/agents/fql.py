"""Flow Q-Learning (Park et al., 2025, arXiv:2502.02538), after seohongpark/fql.

In the equations, Q̄ is a target network, sg stops the gradient, and m is `batch.masks`. The noise z
and x₀ are standard normal. Squared errors are averaged over action dimensions.
"""

from typing import ClassVar, Literal

import jax
import jax.numpy as jnp

from jaxrl.agents.losses import squared_error
from jaxrl.agents.shaping import ShapedRewards
from jaxrl.fields import Choice, Count, Fraction, NonNegative
from jaxrl.hyperparameters import static
from jaxrl.networks import Critics, Net, State, descend, move_targets
from jaxrl.networks.flows import OneStepActor, VelocityField, follow_flow, noise_for
from jaxrl.networks.layers import xavier_dense
from jaxrl.networks.trees import flattened, leading_shape
from jaxrl.types import Array, Batch, Metrics, Spec

_MLP = {"initializer": "xavier", "activation": "gelu"}


class FQL(ShapedRewards):
    """Flow Q-Learning: a one-step policy that maximises Q near a flow which clones the data.

    The state has the nets "actor" (the policy μ), "flow" (the velocity field v) and "critic" (two
    critics, with their targets).

    Attributes:
        learning_rate: The learning rate of every network.
        hidden_dims: The widths of the hidden layers, in every network.
        actor_network: The hidden layers of μ and v: a name, a `module:Class` or a dict of options.
        critic_network: Each critic's hidden layers, in the same form.
        discount: The discount factor γ.
        tau: The fraction by which the targets move towards the critics in each update.
        alpha: The weight α of imitating the flow, against the value. Tune it for each task.
        normalize_q: Whether the actor's loss divides Q by its mean size, so that α does not depend
            on the scale of the rewards.
        target_reduction: Whether the TD target takes the critics' "mean" or their "min".
        flow_steps: How many Euler steps carry noise along the flow to an action.
        eval_noise: The standard deviation of the noise in `act`. At 0 the policy is μ(s, 0).
    """

    learning_rate: NonNegative = 3e-4
    hidden_dims: tuple[Count, ...] = static((512, 512, 512, 512))
    actor_network: Choice = static(_MLP)
    critic_network: Choice = static(_MLP | {"norm": "layer_after"})
    discount: Fraction = 0.99
    tau: Fraction = 0.005
    alpha: NonNegative = 1.0
    normalize_q: bool = static(True)
    target_reduction: Literal["mean", "min"] = static("mean")
    flow_steps: Count = static(10)
    eval_noise: NonNegative = 1.0

    needs_dataset: ClassVar[bool] = True

    def init(self, key: Array, spec: Spec) -> State:
        actor_key, flow_key, critic_key = jax.random.split(key, 3)
        inputs = spec.blank_transition()[:2]  # an observation and an action
        trunk = self.trunk(self.actor_network, spec)
        actor, flow = OneStepActor(trunk, spec.action_dim), VelocityField(trunk)
        critic = Critics(self.trunk(self.critic_network, spec), head=xavier_dense)
        optimizer = self.make_optimizer(self.learning_rate)
        return {
            "actor": Net.create(actor, optimizer, actor_key, *inputs),
            "flow": Net.create(flow, optimizer, flow_key, *inputs),
            "critic": Net.create(critic, optimizer, critic_key, *inputs, with_target=True),
        }

    def act(self, state: State, observations: Array) -> Array:
        """Samples the policy, as the paper does in evaluation. Each observation seeds its noise."""
        actor = state["actor"].module
        seeds = flattened(observations, actor.trunk.parts)
        noise = self.eval_noise * noise_for(seeds, actor.action_dim)
        return state["actor"](observations, noise).clip(-1, 1)

    def explore(self, state: State, observations: Array, key: Array) -> Array:
        actor = state["actor"].module
        leading = leading_shape(observations, actor.trunk.parts)
        noise = jax.random.normal(key, (*leading, actor.action_dim))
        return state["actor"](observations, noise).clip(-1, 1)

    def value(self, state: State, observations: Array, actions: Array) -> Array:
        return state["critic"](observations, actions).mean(0)

    def critic_loss(self, state: State, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        """Regresses both critics on the TD target.

        mean (Qᵢ(s, a) - y)², with y = r + γ m mean Q̄(s', clip μ(s', z))
        """
        next_actions = self.explore(state, batch.next_observations, key)
        next_q = state["critic"].apply_target(batch.next_observations, next_actions)
        next_value = next_q.mean(0) if self.target_reduction == "mean" else next_q.min(0)
        target = self.shape_rewards(batch.rewards) + self.discount * batch.masks * next_value
        q = state["critic"](batch.observations, batch.actions)
        loss, metrics = squared_error(q, target, batch)
        return loss / len(q), metrics | {"q": q.mean()}

    def flow_loss(self, state: State, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        """Fits the velocity field to straight lines from noise to the dataset's actions.

        mean (v(s, (1 - t) x₀ + t a, t) - (a - x₀))², with t uniform in [0, 1]
        """
        noise_key, time_key = jax.random.split(key)
        noise = jax.random.normal(noise_key, batch.actions.shape)
        times = jax.random.uniform(time_key, (len(noise), 1))
        points = (1 - times) * noise + times * batch.actions
        velocities = state["flow"](batch.observations, points, times)
        return ((velocities - (batch.actions - noise)) ** 2).mean(), {}

    def actor_loss(self, state: State, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        """Maximises the value, near the action F(s, z) to which the flow carries the same noise.

        α mean (μ(s, z) - clip F(s, z))² - mean Q(s, clip μ(s, z))
        """
        noise = jax.random.normal(key, batch.actions.shape)
        actions = state["actor"](batch.observations, noise)
        cloned = follow_flow(state["flow"], batch.observations, noise, self.flow_steps)
        distill_loss = ((actions - cloned.clip(-1, 1)) ** 2).mean()
        q = self.value(state, batch.observations, actions.clip(-1, 1))
        if self.normalize_q:
            q /= jax.lax.stop_gradient(jnp.abs(q).mean()).clip(min=1e-8)
        return self.alpha * distill_loss - q.mean(), {"distill_loss": distill_loss}

    def update(self, state: State, batch: Batch, key: Array, step: Array) -> tuple[State, Metrics]:
        """Takes one step on the sum of the three losses, so each sees the nets from before it.

        The targets too move towards the critics from before the step.
        """
        optimizer = self.make_optimizer(self.learning_rate)
        losses = {"critic": self.critic_loss, "flow": self.flow_loss, "actor": self.actor_loss}
        nets: State = {}
        metrics: Metrics = {}
        for (name, loss), own_key in zip(losses.items(), jax.random.split(key, 3), strict=True):
            stepped, own_metrics = descend(state, name, optimizer, loss, batch, own_key)
            nets[name], metrics = stepped[name], metrics | own_metrics
        target = move_targets(state, self.tau)["critic"].target
        return state | nets | {"critic": nets["critic"].replace(target=target)}, metrics
