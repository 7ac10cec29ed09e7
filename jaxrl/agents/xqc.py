"""XQC (Palenicek et al., 2026, arXiv:2509.25174).

In the equations, Z̄ is a target critic's distribution, α is the temperature, and m is `batch.masks`.
"""

from typing import Literal

import flax.linen as nn
import jax

from jaxrl.agents.losses import cross_entropy, on_joint_batch, soft_categorical_target
from jaxrl.agents.sac import SAC
from jaxrl.fields import Choice, Count, Positive
from jaxrl.hyperparameters import static
from jaxrl.networks import CategoricalCritics, State, UnitNorm, descend, move_targets
from jaxrl.networks.modules import LOG_STD_MIN, ClippedGaussianActor
from jaxrl.types import Array, Batch, Metrics, Spec


class XQC(SAC):
    """XQC: `SAC` with batch normalisation, unit-norm weights and categorical critics.

    The paper's learning rates decay. The config `xqc_default` has those schedules.

    Attributes:
        num_atoms: The number of returns over which each critic predicts a distribution.
        max_value: The atoms span minus this value to this value, in normalised rewards.
    """

    hidden_dims: tuple[Count, ...] = static((256,) * 4)
    actor_network: Choice = static("xqc")
    critic_network: Choice = static({"kind": "xqc", "hidden_dims": (512,) * 4})
    init_temperature: Positive = 0.01
    policy_delay: Count = static(3)
    reward_normalizer: Literal["return_std", "return_bound"] | None = static("return_std")

    num_atoms: Count = static(101)
    max_value: Positive = static(5.0)

    def actor_module(self, spec: Spec) -> nn.Module:
        trunk = self.trunk(self.actor_network, spec)
        return ClippedGaussianActor(trunk, spec.action_dim, min_log_std=LOG_STD_MIN)

    def critic_module(self, spec: Spec) -> nn.Module:
        trunk = self.trunk(self.critic_network, spec)
        return CategoricalCritics(trunk, self.num_critics, self.num_atoms, self.max_value)

    def weight_projection(self) -> UnitNorm:
        return UnitNorm()

    def critic_loss(self, state: State, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        """Sums the critics' cross-entropies to the distribution of the soft TD target.

        y = r + γ m (Z̄(s', a') - α log π(a'|s')), with a' ~ π and the Z̄ of the lowest mean

        (s, a) and (s', a') pass through critics and targets as one batch, to share its statistics.
        """
        next_actions, log_probs = state["actor"](batch.next_observations).sample(key)
        returns, next_returns = on_joint_batch(state["critic"], batch, next_actions)
        lowest = next_returns.lowest(self.drawn_critics(key))
        target = soft_categorical_target(lowest, state["temp"]() * log_probs, batch, self.discount)
        return cross_entropy(returns, target, batch)

    def update(self, state: State, batch: Batch, key: Array, step: Array) -> tuple[State, Metrics]:
        """Updates the critics and moves their targets, and then updates the policy if it is due.

        The actor's running statistics follow every batch, whether or not the policy is due.
        """
        critic_key, actor_key = jax.random.split(key)
        optimizer = self.make_optimizer(self.critic_lr)
        state, critic = descend(state, "critic", optimizer, self.critic_loss, batch, critic_key)
        state = move_targets(state, self.tau)
        if self.policy_delay == 1:
            state, policy = self.update_policy(state, batch, actor_key, step)
            return state, critic | policy
        return jax.lax.cond(
            step % self.policy_delay == 0,
            lambda: self.update_policy(state, batch, actor_key, step)[0],
            lambda: state | {"actor": state["actor"].after_seeing(batch.observations)},
        ), critic
