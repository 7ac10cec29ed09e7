"""TD3 with behaviour cloning (Fujimoto and Gu, 2021, arXiv:2106.06860)."""

from typing import ClassVar

import jax
import jax.numpy as jnp

from jaxrl.agents.shaping import ShapedRewards, own_shaping, rewards_for_loss
from jaxrl.agents.td3 import TD3
from jaxrl.fields import NonNegative
from jaxrl.networks import State
from jaxrl.types import Array, Batch, Metrics


class TD3BC(ShapedRewards, TD3):
    """TD3+BC: `TD3` for offline data, with an actor that also imitates the dataset's actions.

    Attributes:
        alpha: The weight α of the value against imitation. At 0 the actor only clones.
    """

    alpha: NonNegative = 2.5

    needs_dataset: ClassVar[bool] = True

    def caveat(self, updates: int) -> str | None:
        return own_shaping(self, TD3BC)

    def critic_target(self, state: State, batch: Batch, key: Array) -> Array:
        """Computes TD3's target from the shaped rewards, `(batch_size,)`."""
        shaped = batch._replace(rewards=rewards_for_loss(self, TD3BC, batch.rewards))
        return super().critic_target(state, shaped, key)

    def actor_loss(self, state: State, batch: Batch) -> tuple[Array, Metrics]:
        """Maximises the first critic while staying close to the dataset's actions.

        -λ mean Q₁(s, π(s)) + mean (π(s) - a)², with λ = α / mean |Q₁|
        """
        actions = state["actor"](batch.observations)
        q = state["critic"](batch.observations, actions)[0]
        weight = self.alpha / jax.lax.stop_gradient(jnp.abs(q).mean()).clip(min=1e-8)
        bc_loss = ((actions - batch.actions) ** 2).mean()
        return bc_loss - weight * q.mean(), {"bc_loss": bc_loss}
