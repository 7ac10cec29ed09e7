"""Optimistic Actor-Critic (Ciosek et al., 2019, arXiv:1910.12807)."""

import jax
import jax.numpy as jnp

from jaxrl.agents.sac import SAC
from jaxrl.fields import NonNegative
from jaxrl.networks import State, TanhNormal
from jaxrl.types import Array


class OAC(SAC):
    """Optimistic Actor-Critic: `SAC` that explores towards an upper bound on its two critics.

    Attributes:
        beta_ub: The weight β of the critics' disagreement in the upper bound.
        delta: The KL divergence δ of the exploring policy from the actor's. At 0 this is SAC.
    """

    beta_ub: NonNegative = 4.66
    delta: NonNegative = 23.53

    def upper_bound(self, state: State, observations: Array, actions: Array) -> Array:
        """Computes an optimistic estimate of each action's value, `(...)`.

        Q_UB = (Q₁ + Q₂) / 2 + β |Q₁ - Q₂| / 2
        """
        q1, q2 = state["critic"](observations, actions)
        return (q1 + q2) / 2 + self.beta_ub * jnp.abs(q1 - q2) / 2

    def optimistic_policy(self, state: State, observations: Array) -> TanhNormal:
        """Returns the actor's Gaussian N(μ, Σ), with its mean moved up the upper bound's slope.

        μ + √(2δ) Σg / √(gᵀΣg), with g = ∂Q_UB(s, tanh μ) / ∂μ
        """
        mean, log_std = state["actor"](observations)
        slope = jax.grad(lambda x: self.upper_bound(state, observations, jnp.tanh(x)).sum())(mean)
        direction = jnp.exp(2 * log_std) * slope
        length = jnp.sqrt((slope * direction).sum(-1, keepdims=True))
        return TanhNormal(mean + jnp.sqrt(2 * self.delta) * direction / (length + 1e-5), log_std)

    def explore(self, state: State, observations: Array, key: Array) -> Array:
        return self.optimistic_policy(state, observations).sample(key)[0]

    def mistake(self) -> str | None:
        return "OAC needs num_critics to be 2." if self.num_critics != 2 else super().mistake()
