"""SimbaV2 (Lee et al., 2025, arXiv:2502.15280).

In the equations, Z̄ is a target critic's distribution, α is the temperature, and m is `batch.masks`.
"""

from typing import Literal

import flax.linen as nn
import jax

from jaxrl.agents.losses import cross_entropy, soft_categorical_target
from jaxrl.agents.sac import SAC
from jaxrl.fields import Choice, Count, NonNegative, Positive
from jaxrl.hyperparameters import static
from jaxrl.networks import CategoricalCritics, GaussianActor, State, UnitNorm, descend, move_targets
from jaxrl.networks.hyperspherical import SimbaV2Head
from jaxrl.types import Array, Batch, Metrics, Spec


class SimbaV2(SAC):
    """SimbaV2: `SAC` with unit-norm features and weights, and a categorical critic.

    The paper has one critic, or two on tasks that terminate. Its learning rates decay, and the
    config `simba_v2_default` has those schedules.

    Attributes:
        num_atoms: The number of returns over which each critic predicts a distribution.
        max_value: The atoms span minus this value to this value, in normalised rewards.
    """

    actor_lr: NonNegative = 1e-4
    critic_lr: NonNegative = 1e-4
    temp_lr: NonNegative = 1e-4
    hidden_dims: tuple[Count, ...] = static((128,))
    actor_network: Choice = static("simba_v2")
    critic_network: Choice = static({"kind": "simba_v2", "hidden_dims": (512, 512)})
    init_temperature: Positive = 0.01
    num_critics: Count = static(1)
    observation_normalizer: Literal["running"] | None = static("running")
    reward_normalizer: Literal["return_std", "return_bound"] | None = static("return_bound")

    num_atoms: Count = static(101)
    max_value: Positive = static(5.0)

    def actor_module(self, spec: Spec) -> nn.Module:
        trunk = self.trunk(self.actor_network, spec)
        return GaussianActor(trunk, spec.action_dim, head=SimbaV2Head)

    def critic_module(self, spec: Spec) -> nn.Module:
        trunk = self.trunk(self.critic_network, spec)
        return CategoricalCritics(
            trunk, self.num_critics, self.num_atoms, self.max_value, head=SimbaV2Head
        )

    def weight_projection(self) -> UnitNorm:
        return UnitNorm()

    def critic_loss(self, state: State, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        """Sums the critics' cross-entropies to the distribution of the soft TD target.

        y = r + γ m (Z̄(s', a') - α log π(a'|s')), with a' ~ π and the Z̄ of the lowest mean
        """
        next_actions, log_probs = state["actor"](batch.next_observations).sample(key)
        next_returns = state["critic"].apply_target(batch.next_observations, next_actions)
        lowest = next_returns.lowest(self.drawn_critics(key))
        target = soft_categorical_target(lowest, state["temp"]() * log_probs, batch, self.discount)
        return cross_entropy(state["critic"](batch.observations, batch.actions), target, batch)

    def update(self, state: State, batch: Batch, key: Array, step: Array) -> tuple[State, Metrics]:
        """Updates the policy if it is due, and then the critics and their targets."""
        return update_policy_first(self, state, batch, key, step)


def update_policy_first(
    agent: SAC, state: State, batch: Batch, key: Array, step: Array
) -> tuple[State, Metrics]:
    """Does `SAC.update` in the order actor, temperature, critics, targets.

    The policy is due in the first update, and then once every `policy_delay`.
    """
    critic_key, actor_key = jax.random.split(key)

    def update_policy(state: State) -> tuple[State, Metrics]:
        return agent.update_policy(state, batch, actor_key, step)

    if agent.policy_delay == 1:
        state, policy = update_policy(state)
    else:
        is_due, policy = step % agent.policy_delay == 0, {}
        state = jax.lax.cond(is_due, lambda: update_policy(state)[0], lambda: state)
    optimizer = agent.make_optimizer(agent.critic_lr)
    state, critic = descend(state, "critic", optimizer, agent.critic_loss, batch, critic_key)
    return move_targets(state, agent.tau), critic | policy
