"""ReBRAC (Tarasov et al., 2023, arXiv:2305.09836), after tinkoff-ai/ReBRAC.

In the equations, Q̄ is a target network, sg stops the gradient, and m is `batch.masks`.
"""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.agents.shaping import ShapedRewards
from jaxrl.agents.td3 import TD3
from jaxrl.fields import Choice, Count, NonNegative
from jaxrl.hyperparameters import static
from jaxrl.networks import Critics, DeterministicActor, State, descend, move_targets
from jaxrl.networks.layers import UniformDense
from jaxrl.types import Array, Batch, Metrics, Spec


class ReBRAC(ShapedRewards, TD3):
    """ReBRAC: `TD3` whose actor and TD target both pay for straying from the dataset's actions.

    Attributes:
        actor_bc_weight: The weight β₁ of the actor's distance from the data's action.
        critic_bc_weight: The weight β₂ of the TD target's distance from the data's next action.
    """

    actor_lr: NonNegative = 1e-3
    critic_lr: NonNegative = 1e-3
    hidden_dims: tuple[Count, ...] = static((256, 256, 256))
    actor_network: Choice = static({"initializer": "fan_in"})
    critic_network: Choice = static({"initializer": "fan_in", "norm": "layer_after"})

    actor_bc_weight: NonNegative = 1.0
    critic_bc_weight: NonNegative = 1.0

    needs_dataset: ClassVar[bool] = True
    needs_next_actions: ClassVar[bool] = True

    def actor_module(self, spec: Spec) -> nn.Module:
        trunk = self.trunk(self.actor_network, spec)
        return DeterministicActor(trunk, spec.action_dim, head=UniformDense(1e-3))

    def critic_module(self, spec: Spec) -> nn.Module:
        trunk = self.trunk(self.critic_network, spec)
        return Critics(trunk, self.num_critics, head=UniformDense(3e-3))

    def critic_target(self, state: State, batch: Any, key: Array) -> Array:
        """Computes the TD target from TD3's a' and the data's next action â', `(batch_size,)`.

        y = r + γ m (min Q̄(s', a') - β₂ ‖a' - â'‖²)

        A row that has no â', such as one that a time limit cut off, pays no penalty.
        """
        next_actions = self.next_actions(state, batch, key)
        next_q = state["critic"].apply_target(batch.next_observations, next_actions).min(0)
        distances = ((next_actions - batch.next_actions) ** 2).sum(-1)
        penalty = self.critic_bc_weight * batch.next_action_known * distances
        return self.shape_rewards(batch.rewards) + self.discount * batch.masks * (next_q - penalty)

    def actor_loss(self, state: State, batch: Batch) -> tuple[Array, Metrics]:
        """Maximises the smaller critic while staying close to the dataset's actions.

        mean[β₁ ‖π(s) - a‖² - Q / sg(mean |Q|)], with Q = min Q(s, π(s))
        """
        actions = state["actor"](batch.observations)
        q = self.value(state, batch.observations, actions)
        scale = jax.lax.stop_gradient(jnp.abs(q).mean()).clip(min=1e-8)
        bc_loss = ((actions - batch.actions) ** 2).sum(-1).mean()
        return self.actor_bc_weight * bc_loss - q.mean() / scale, {"bc_loss": bc_loss}

    def update_actor_and_targets(self, state: State, batch: Batch) -> tuple[State, Metrics]:
        """Moves both targets, and only then takes a gradient step on `actor_loss`."""
        state = move_targets(state, self.tau)
        return descend(state, "actor", self.make_optimizer(self.actor_lr), self.actor_loss, batch)

    def update(self, state: State, batch: Batch, key: Array, step: Array) -> tuple[State, Metrics]:
        """Makes TD3's update, with the actor's turn first in each `policy_delay`, and not last."""
        return super().update(state, batch, key, step - 1)
