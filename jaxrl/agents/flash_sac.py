"""FlashSAC (Kim et al., 2026, arXiv:2604.04539).

In the equations, Z̄ is a target critic's distribution, α is the temperature, and m is `batch.masks`.
"""

import math
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.agents.losses import cross_entropy, on_joint_batch, soft_categorical_target
from jaxrl.agents.sac import SAC
from jaxrl.agents.simba_v2 import update_policy_first
from jaxrl.fields import Choice, Count, Finite, Fraction, Positive
from jaxrl.hyperparameters import static
from jaxrl.networks import CategoricalCritics, State, TanhNormal, UnitNorm
from jaxrl.networks.trees import joined
from jaxrl.types import Array, Batch, Metrics, Spec

# The holds of the exploration noise are drawn for this many steps at a time, so they need no state.
HOLDS_DRAWN_FOR = 1024


class FlashSAC(SAC):
    """FlashSAC: `SAC` with normalised residual networks, categorical critics and held noise.

    The authors' learning rates decay. The config `flash_sac_default` has those schedules.

    Attributes:
        num_atoms: The number of returns over which each critic predicts a distribution.
        max_value: The atoms span minus this value to this value, in normalised rewards.
        target_std: The target entropy is that of a Gaussian with this standard deviation, if
            `target_entropy` is None.
        longest_hold: The most steps for which exploration keeps the same noise. 1 never holds it.
        hold_exponent: The noise is held for n steps with a probability proportional to n to the
            power of minus this.
    """

    hidden_dims: tuple[Count, ...] = static((128, 128))
    actor_network: Choice = static("flash")
    critic_network: Choice = static({"kind": "flash", "hidden_dims": (256, 256)})
    tau: Fraction = 0.01
    init_temperature: Positive = 0.01
    policy_delay: Count = static(2)
    reward_normalizer: Literal["return_std", "return_bound"] | None = static("return_bound")

    num_atoms: Count = static(101)
    max_value: Positive = static(5.0)
    target_std: Positive = 0.15
    longest_hold: Count = static(16)
    hold_exponent: Finite = static(2.0)

    @property
    def entropy_per_dimension(self) -> Array:  # type: ignore[override]
        """The entropy of a Gaussian whose standard deviation is `target_std`."""
        return jnp.log(2 * math.pi * math.e * self.target_std**2) / 2

    def critic_module(self, spec: Spec) -> nn.Module:
        trunk = self.trunk(self.critic_network, spec)
        return CategoricalCritics(trunk, self.num_critics, self.num_atoms, self.max_value)

    def weight_projection(self) -> UnitNorm:
        return UnitNorm(norm_layers=True)

    def step_of_held_noise(self, key: Array, step: Array) -> Array:
        """Returns the step at which the current hold of the exploration noise began."""
        stretch, within = jnp.divmod(step, HOLDS_DRAWN_FOR)
        lengths = jnp.arange(1, self.longest_hold + 1)
        weights = jax.nn.softmax(-self.hold_exponent * jnp.log(lengths))
        key = jax.random.fold_in(key, stretch)
        starts = jax.random.choice(key, lengths, (HOLDS_DRAWN_FOR,), p=weights).cumsum()
        return stretch * HOLDS_DRAWN_FOR + jnp.where(starts <= within, starts, 0).max()

    def critic_loss(self, state: State, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        """Averages the critics' cross-entropies to the distribution of the soft TD target.

        y = r + γ m (Z̄(s', a') - α log π(a'|s')), with a' ~ π and the Z̄ of the lowest mean

        (s, a) and (s', a') pass through critics and targets as one batch, to share its statistics.
        """
        next_actions, log_probs = state["actor"](batch.next_observations).sample(key)
        returns, next_returns = on_joint_batch(state["critic"], batch, next_actions)
        lowest = next_returns.lowest(self.drawn_critics(key))
        target = soft_categorical_target(lowest, state["temp"]() * log_probs, batch, self.discount)
        total, metrics = cross_entropy(returns, target, batch)
        return total / self.num_critics, metrics

    def actor_loss(self, state: State, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        """Computes SAC's loss, with an actor that normalises by the statistics of both s and s'.

        mean[α log π(a|s) - Q(s, a)], with a ~ π and Q from `value`
        """
        both = state["actor"](joined(batch.observations, batch.next_observations))
        size = len(batch.actions)
        actions, log_probs = TanhNormal(both.mean[:size], both.log_std[:size]).sample(key)
        q = self.value(state, batch.observations, actions)
        metrics = {"entropy": -log_probs.mean(), "actor_action": jnp.abs(actions).mean()}
        return (state["temp"]() * log_probs - q).mean(), metrics

    def update(self, state: State, batch: Batch, key: Array, step: Array) -> tuple[State, Metrics]:
        """Updates the policy if it is due, and then the critics and their targets."""
        return update_policy_first(self, state, batch, key, step)
