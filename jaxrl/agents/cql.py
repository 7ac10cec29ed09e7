"""Conservative Q-Learning (Kumar et al., 2020, arXiv:2006.04779).

In the equations, Q̄ is a target network, α is SAC's temperature, and m is `batch.masks`.
"""

import math
from typing import ClassVar, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.agents.sac import SAC
from jaxrl.agents.shaping import ShapedRewards
from jaxrl.fields import Count, CountOrZero, Finite, NonNegative, Positive
from jaxrl.hyperparameters import static
from jaxrl.networks import GaussianActor, Net, State, Temperature, descend
from jaxrl.networks.pieces import mean_in_pieces
from jaxrl.networks.trees import for_each_action
from jaxrl.types import Array, Batch, Metrics, Spec

LARGEST_MULTIPLIER = 1e6
STATES_IN_CACHE = 16  # a CPU computes the gap for at most this many states at a time


class CQL(ShapedRewards, SAC):
    """Conservative Q-Learning: `SAC` for offline data, with critics that distrust unseen actions.

    The critics' loss penalises the gap between a soft maximum of Q over sampled actions and the
    Q-value of the dataset's action.

    Attributes:
        conservative_weight: The weight w of the penalty.
        variant: "entropy" subtracts each sampled action's log-density from its value, as in
            CQL(H). "kl" takes the values as they are, and includes the dataset's action.
        num_samples: How many actions are sampled for each state from each of the three
            `proposals`, and for `max_backup`.
        softmax_temperature: The temperature T of the soft maximum.
        lagrange_threshold: The gap to aim for, by learning a multiplier α' on the penalty in the
            net "lagrange". None keeps the penalty's weight fixed.
        max_backup: Whether the TD target takes the best of `num_samples` next actions.
        backup_entropy: Whether the TD target has SAC's entropy bonus. `max_backup` turns it off.
        tune_temperature: Whether α is learned. If not, it stays at `init_temperature`.
        bc_warmup_steps: For how many updates, at the start, the actor only clones the data.
    """

    conservative_weight: NonNegative = 5.0
    variant: Literal["entropy", "kl"] = static("entropy")
    num_samples: Count = static(10)
    softmax_temperature: Positive = 1.0
    lagrange_threshold: Finite | None = None
    max_backup: bool = static(False)
    backup_entropy: bool = static(False)
    tune_temperature: bool = static(True)
    bc_warmup_steps: CountOrZero = static(0)

    entropy_per_dimension: ClassVar[float] = -1.0
    needs_dataset: ClassVar[bool] = True
    narrow_config: ClassVar[str | None] = "cql_narrow"

    def actor_module(self, spec: Spec) -> nn.Module:
        return GaussianActor(
            self.trunk(self.actor_network, spec), spec.action_dim, starts_wide=True
        )

    def init(self, key: Array, spec: Spec) -> State:
        state = super().init(key, spec)
        if self.lagrange_threshold is None:
            return state
        multiplier = Net.create(Temperature(), self.make_optimizer(self.critic_lr), key, math.e)
        return state | {"lagrange": multiplier}

    def critic_target(self, state: State, batch: Batch, key: Array) -> Array:
        """Computes the TD target from the shaped rewards, `(batch_size,)`.

        y = r + γ m min Q̄(s', a'), with a' ~ π

        `max_backup` takes the best of several a', and `backup_entropy` adds SAC's entropy bonus.
        """
        count = self.num_samples if self.max_backup else 1
        actions, log_probs = state["actor"](batch.next_observations).sample_many(key, count)
        next_observations = for_each_action(batch.next_observations, count)
        next_q = self.target_value(state, next_observations, actions, key).max(0)
        if self.backup_entropy and not self.max_backup:
            next_q -= state["temp"]() * log_probs[0]
        rewards = self.shape_rewards(batch.rewards)
        return rewards + self.discount * batch.masks * next_q

    def proposals(self, state: State, batch: Batch, key: Array) -> tuple[Array, Array]:
        """Samples `num_samples` actions from each of the uniform distribution, π(·|s) and π(·|s').

        Returns:
            The actions, `(batch_size, 3 * num_samples, action_dim)`, and their log-densities,
            `(batch_size, 3 * num_samples)`.
        """
        uniform_key, here_key, next_key = jax.random.split(key, 3)
        shape = (self.num_samples, *batch.actions.shape)
        uniform = jax.random.uniform(uniform_key, shape, minval=-1, maxval=1)
        actions, log_probs = zip(
            (uniform, jnp.full(shape[:2], -shape[2] * math.log(2))),
            state["actor"](batch.observations).sample_many(here_key, self.num_samples),
            state["actor"](batch.next_observations).sample_many(next_key, self.num_samples),
            strict=True,
        )
        return jnp.concatenate(actions).swapaxes(0, 1), jnp.concatenate(log_probs).T

    def gap(
        self, critic: Net, observations: Array, actions: Array, proposals: Array, log_probs: Array
    ) -> Array:
        """Measures how far the proposals' values exceed the dataset action's, as one scalar.

        mean[T logsumexp(values / T) - Qᵢ(s, a)], over rows and critics

        `variant` decides what the values are.
        """
        candidates = jnp.concatenate([actions[:, None], proposals], 1)
        values = critic(for_each_action(observations, candidates.shape[1], axis=1), candidates)
        q = values[..., 0]
        if self.variant == "entropy":
            values = values[..., 1:] - log_probs[None]
        soft_max = self.softmax_temperature * jax.nn.logsumexp(values / self.softmax_temperature, 2)
        return (soft_max - q).mean()

    def penalty(self, state: State, gap: Array) -> Array:
        """Weighs the gap for the critics' loss.

        w gap, or with a `lagrange_threshold`, α' w (gap - threshold)
        """
        if self.lagrange_threshold is None:
            return self.conservative_weight * gap
        multiplier = state["lagrange"]().clip(max=LARGEST_MULTIPLIER)
        return multiplier * self.conservative_weight * (gap - self.lagrange_threshold)

    def critic_loss(self, state: State, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        """Adds each critic's conservative penalty to its TD loss.

        Σᵢ [mean (Qᵢ(s, a) - y)² + penalty(gapᵢ)]
        """
        target_key, proposal_key = jax.random.split(key)
        td_loss, metrics = super().critic_loss(state, batch, target_key)
        rows = (batch.observations, batch.actions, *self.proposals(state, batch, proposal_key))
        gap = mean_in_pieces(type(self).gap, self, state["critic"], *rows, at_most=STATES_IN_CACHE)
        penalty = self.num_critics * self.penalty(state, gap)
        return td_loss + penalty, metrics | {"td_loss": td_loss, "gap": gap}

    def warmup_loss(self, state: State, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        """Clones the dataset's actions with an entropy bonus, for the first `bc_warmup_steps`.

        mean[α log π(ã|s) - log π(a|s)], with ã ~ π
        """
        policy = state["actor"](batch.observations)
        actions, log_probs = policy.sample(key)
        metrics = {"entropy": -log_probs.mean(), "actor_action": jnp.abs(actions).mean()}
        return (state["temp"]() * log_probs - policy.log_prob(batch.actions)).mean(), metrics

    def temp_loss(self, state: State, batch: Batch, entropy: Array) -> tuple[Array, Metrics]:
        loss, metrics = super().temp_loss(state, batch, entropy)
        return loss if self.tune_temperature else jax.lax.stop_gradient(loss), metrics

    def lagrange_loss(self, state: State, gap: Array) -> tuple[Array, Metrics]:
        """Raises the multiplier α' while the gap is above its threshold, and lowers it below."""
        return -self.penalty(state, gap), {"lagrange": state["lagrange"]()}

    def update_actor(
        self, state: State, batch: Batch, key: Array, step: Array
    ) -> tuple[State, Metrics]:
        improve = super().update_actor
        if not self.bc_warmup_steps:
            return improve(state, batch, key, step)
        optimizer = self.make_optimizer(self.actor_lr)
        return jax.lax.cond(
            step < self.bc_warmup_steps,
            lambda: descend(state, "actor", optimizer, self.warmup_loss, batch, key),
            lambda: improve(state, batch, key, step),
        )

    def update(self, state: State, batch: Batch, key: Array, step: Array) -> tuple[State, Metrics]:
        state, metrics = super().update(state, batch, key, step)
        if self.lagrange_threshold is None:
            return state, metrics
        optimizer = self.make_optimizer(self.critic_lr)
        state, lagrange = descend(state, "lagrange", optimizer, self.lagrange_loss, metrics["gap"])
        return state, metrics | lagrange

    def caveat(self, updates: int) -> str | None:
        if updates > self.bc_warmup_steps or not self.bc_warmup_steps:
            return None
        return f"All {updates:,} updates lie within bc_warmup_steps, so the actor will only clone."
