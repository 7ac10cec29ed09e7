"""FlashSAC (Kim et al., 2026, arXiv:2604.04539). In the equations, α is the temperature."""

import math
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.agents.simba_v2 import update_policy_first
from jaxrl.agents.xqc import XQC
from jaxrl.fields import Choice, Count, Finite, Fraction, Positive
from jaxrl.hyperparameters import static
from jaxrl.networks import GaussianActor, State, TanhNormal, UnitNorm, joined
from jaxrl.types import Array, Batch, Metrics, Spec

# The holds of the exploration noise are drawn for this many steps at a time, so they need no state.
HOLDS_DRAWN_FOR = 1024


class FlashSAC(XQC):
    """FlashSAC: `XQC`'s categorical critics, with residual networks and held exploration noise.

    The authors' learning rates decay. The config `flash_sac_default` has those schedules.

    Attributes:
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
    policy_delay: Count = static(2)
    reward_normalizer: Literal["return_std", "return_bound"] | None = static("return_bound")

    target_std: Positive = 0.15
    longest_hold: Count = static(16)
    hold_exponent: Finite = static(2.0)

    @property
    def entropy_per_dimension(self) -> Array:  # type: ignore[override]
        """The entropy of a Gaussian whose standard deviation is `target_std`."""
        return jnp.log(2 * math.pi * math.e * self.target_std**2) / 2

    def actor_module(self, spec: Spec) -> nn.Module:
        return GaussianActor(self.trunk(self.actor_network, spec), spec.action_dim)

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
        """Averages the critics' cross-entropies, which XQC sums."""
        total, metrics = super().critic_loss(state, batch, key)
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
