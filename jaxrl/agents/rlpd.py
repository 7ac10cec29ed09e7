"""RL with Prior Data (Ball et al., 2023, arXiv:2302.02948), after ikostrikov/rlpd.

In the equations, Q̄ is a target network, α is the temperature, and m is `batch.masks`.
"""

from typing import Any, ClassVar, Literal

import flax.linen as nn

from jaxrl.agents.sac import SAC
from jaxrl.agents.shaping import ShapedRewards
from jaxrl.fields import Choice, Count
from jaxrl.hyperparameters import static
from jaxrl.networks import Critics, State
from jaxrl.networks.layers import xavier_dense
from jaxrl.networks.modules import ClippedGaussianActor
from jaxrl.types import Array, Batch, Metrics, Spec


class RLPD(ShapedRewards, SAC):
    """RLPD: `SAC` with ten layer-normalised critics, which learns online beside a dataset.

    The rest of the method is in two flags, which `rlpd_default` sets: a `prefill_share` of 0.5,
    and 20 `updates_per_step`.

    Attributes:
        backup_entropy: Whether the TD target includes the entropy bonus.
    """

    actor_network: Choice = static({"initializer": "xavier"})
    critic_network: Choice = static({"initializer": "xavier", "norm": "layer"})
    num_critics: Count = static(10)
    num_target_critics: Count | None = static(2)
    value_reduction: Literal["min", "mean"] = static("mean")
    policy_delay: Count = static(20)

    backup_entropy: bool = static(True)

    needs_dataset: ClassVar[bool] = True

    def actor_module(self, spec: Spec) -> nn.Module:
        trunk = self.trunk(self.actor_network, spec)
        return ClippedGaussianActor(trunk, spec.action_dim, head=xavier_dense)

    def critic_module(self, spec: Spec) -> nn.Module:
        return Critics(self.trunk(self.critic_network, spec), self.num_critics, head=xavier_dense)

    def critic_target(self, state: State, batch: Batch, key: Array) -> Array:
        """Computes the TD target from a random `num_target_critics`, `(batch_size,)`.

        y = r + γ m (min Q̄(s', a') - α log π(a'|s')), with a' ~ π
        """
        next_actions, log_probs = state["actor"](batch.next_observations).sample(key)
        next_value = self.target_value(state, batch.next_observations, next_actions, key)
        if self.backup_entropy:
            next_value -= state["temp"]() * log_probs
        return self.shape_rewards(batch.rewards) + self.discount * batch.masks * next_value

    def critic_loss(self, state: State, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        """Averages the critics' squared TD errors, which SAC sums."""
        loss, metrics = super().critic_loss(state, batch, key)
        return loss / self.num_critics, metrics

    def caveat_on_flags(self, flags: Any) -> str | None:
        if flags.prefill_share is not None or flags.sampler is not None:
            return None
        return (
            "RLPD takes half of each batch from its dataset, but these runs have no fixed share. "
            "Give --prefill with --config rlpd_default, or with --prefill_share 0.5."
        )
