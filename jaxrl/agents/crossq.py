"""CrossQ (Bhatt et al., 2024, arXiv:1902.05605).

In the equations, sg stops the gradient, α is the temperature, and m is `batch.masks`.
"""

from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxrl.agents.losses import mean_values, squared_error
from jaxrl.agents.sac import SAC
from jaxrl.fields import Choice, Count, Finite, NonNegative
from jaxrl.hyperparameters import static
from jaxrl.networks import State
from jaxrl.networks.modules import ClippedGaussianActor
from jaxrl.networks.optimizers import Decay, with_b1
from jaxrl.networks.trees import joined
from jaxrl.types import Array, Batch, Metrics, Spec


class CrossQ(SAC):
    """CrossQ: `SAC` with batch renormalisation, wider critics and no target networks.

    It refuses `tau` and `num_target_critics`, which only apply to target networks.

    Attributes:
        target_entropy_per_dimension: The target entropy per action dimension, if `target_entropy`
            is None.
        log_std_bounds: "clip" clips the actor's log standard deviation to [-20, 2], so that it
            starts around 0. "squash" is SAC's tanh into [-10, 2], which starts around -4.
        temp_b1: The β₁ of the temperature's optimiser. None means that of `optimizer`.
    """

    actor_lr: NonNegative = 1e-3
    critic_lr: NonNegative = 1e-3
    temp_lr: NonNegative = 1e-3
    optimizer: Choice = static({"kind": "adam", "b1": 0.5})
    actor_network: Choice = static({"norm": "batch"})
    critic_network: Choice = static({"norm": "batch", "hidden_dims": (1024, 1024)})
    policy_delay: Count = static(3)

    target_entropy_per_dimension: Finite = -1.0
    log_std_bounds: Literal["clip", "squash"] = static("clip")
    temp_b1: Decay | None = static(0.9)

    @property
    def entropy_per_dimension(self) -> float:  # type: ignore[override]
        """SAC's class constant, which in CrossQ follows `target_entropy_per_dimension`."""
        return self.target_entropy_per_dimension

    def actor_module(self, spec: Spec) -> nn.Module:
        if self.log_std_bounds == "squash":
            return super().actor_module(spec)
        return ClippedGaussianActor(self.trunk(self.actor_network, spec), spec.action_dim)

    def scalar_optimizer(self, learning_rate: Array) -> optax.GradientTransformation:
        agent = self.replace(optimizer=with_b1(self.optimizer, self.temp_b1))
        return agent.make_optimizer(learning_rate)

    def init(self, key: Array, spec: Spec) -> State:
        state = super().init(key, spec)
        return state | {"critic": state["critic"].replace(target=None)}

    def critic_loss(self, state: State, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        """Regresses every critic on a TD target that comes from the critics themselves.

        mean Σᵢ (Qᵢ(s, a) - y)², with y = r + γ m sg(min Q(s', a') - α log π(a'|s')) and a' ~ π

        (s, a) and (s', a') pass through the critics as one batch, so that they share statistics.
        """
        next_actions, log_probs = state["actor"](batch.next_observations).sample(key)
        observations = joined(batch.observations, batch.next_observations)
        actions = jnp.concatenate([batch.actions, next_actions])
        q, next_q = jnp.split(state["critic"](observations, actions), 2, axis=1)
        next_value = jax.lax.stop_gradient(next_q.min(0) - state["temp"]() * log_probs)
        target = batch.rewards + self.discount * batch.masks * next_value
        loss, metrics = squared_error(q, target, batch)
        return loss, metrics | mean_values(q)

    def mistake(self) -> str | None:
        if self.num_target_critics is not None or self.tau != SAC.tau:
            return "CrossQ has no target networks. Leave out tau and num_target_critics."
        return None
