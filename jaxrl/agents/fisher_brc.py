"""Fisher-BRC (Kostrikov et al., 2021, arXiv:2103.08050).

In the equations, μ is the behaviour policy, O is a critic's output, Ō is its target network, and m
is `batch.masks`.
"""

import functools
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.agents.sac import SAC
from jaxrl.agents.shaping import ShapedRewards
from jaxrl.fields import Count, Finite, Negative, NonNegative, kind_and_options
from jaxrl.hyperparameters import static
from jaxrl.networks import GaussianActor, MixtureActor, Net, State, Temperature, descend
from jaxrl.streams import root_key
from jaxrl.types import Array, Batch, Metrics, Spec


class FisherBRC(ShapedRewards, SAC):
    """Fisher-BRC: `SAC` for offline data, whose critics learn an offset: Q = O + log μ.

    The first `pretrain_steps` updates fit the behaviour policy μ to the data, and μ then stays
    fixed. It adds the nets "behavior" and "behavior_temp" to the state.

    Attributes:
        fisher_weight: The weight λ of the penalty on the offsets' gradients.
        reward_bonus: The constant that is added to every reward, on top of `reward_bias`.
        pretrain_steps: How many updates fit μ. They count towards `--max_steps`.
        behavior_lr: The initial learning rate of μ and of its temperature.
        behavior_hidden_dims: The widths of μ's hidden layers. Its image encoder is like the
            actor's.
        behavior_min_log_std: The floor on μ's log standard deviations, before the tanh.
        num_modes: How many Gaussians μ mixes in each action dimension.
    """

    hidden_dims: tuple[Count, ...] = static((256, 256, 256))
    fisher_weight: NonNegative = 0.1
    reward_bonus: Finite = 5.0
    pretrain_steps: Count = static(1_000_000)
    behavior_lr: NonNegative = 1e-3
    behavior_hidden_dims: tuple[Count, ...] = static((256, 256))
    behavior_min_log_std: Negative = static(-20.0)
    num_modes: Count = static(5)

    entropy_per_dimension: ClassVar[float] = -1.0
    needs_dataset: ClassVar[bool] = True
    narrow_config: ClassVar[str | None] = "fisher_brc_narrow"
    pretrained: ClassVar[tuple[str, ...]] = ("behavior", "behavior_temp")

    def actor_module(self, spec: Spec) -> nn.Module:
        return GaussianActor(
            self.trunk(self.actor_network, spec), spec.action_dim, starts_wide=True
        )

    def init(self, key: Array, spec: Spec) -> State:
        key, behavior_key = jax.random.split(key)
        options = kind_and_options(self.actor_network, "mlp")[1]
        encoder = {"encoder": options["encoder"]} if spec.frames and "encoder" in options else {}
        behavior = MixtureActor(
            self.trunk({"hidden_dims": self.behavior_hidden_dims, **encoder}, spec),
            spec.action_dim,
            self.num_modes,
            self.behavior_min_log_std,
            per_dimension=True,
        )
        optimizer, observation = self.make_optimizer(self.behavior_lr), spec.blank_transition()[0]
        return super().init(key, spec) | {
            "behavior": Net.create(behavior, optimizer, behavior_key, observation),
            "behavior_temp": Net.create(Temperature(), optimizer, behavior_key),
        }

    def behavior_loss(self, state: State, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        """Fits μ to the dataset's actions, with an entropy bonus at its own temperature β.

        -mean log μ(a|s) - β H(μ)
        """
        behavior = state["behavior"](batch.observations)
        likelihood = behavior.log_prob(batch.actions).mean()
        entropy = -behavior.sample(key)[1].mean()
        metrics = {"behavior_log_prob": likelihood, "behavior_entropy": entropy}
        return -likelihood - state["behavior_temp"]() * entropy, metrics

    def behavior_temp_loss(
        self, state: State, batch: Batch, entropy: Array
    ) -> tuple[Array, Metrics]:
        """Tunes the temperature β so that μ's entropy approaches the target entropy.

        β (H(μ) - H*)
        """
        return state["behavior_temp"]() * self.entropy_surplus(batch, entropy), {}

    def pretrain(
        self, state: State, batch: Batch, key: Array, step: Array
    ) -> tuple[State, Metrics]:
        """Takes one gradient step on μ, and one on its temperature.

        The learning rate falls tenfold at 80% of `pretrain_steps`, and again at 90%.
        """
        drops = sum(step >= self.pretrain_steps * tenths // 10 for tenths in (8, 9))
        optimizer = self.make_optimizer(self.behavior_lr * jnp.float32(0.1) ** drops)
        state, fit = descend(state, "behavior", optimizer, self.behavior_loss, batch, key)
        entropy = fit["behavior_entropy"]
        state, temp = descend(
            state, "behavior_temp", optimizer, self.behavior_temp_loss, batch, entropy
        )
        return state, fit | temp

    def value(self, state: State, observations: Array, actions: Array) -> Array:
        """Adds log μ to the critics' offset. The actor's gradient passes through both terms.

        Q(s, a) = min Oᵢ(s, a) + log μ(a|s)
        """
        offsets = super().value(state, observations, actions)
        return offsets + state["behavior"](observations).log_prob(actions)

    def shape_rewards(self, rewards: Array) -> Array:
        return super().shape_rewards(rewards) + self.reward_bonus

    def critic_target(self, state: State, batch: Batch, key: Array) -> Array:
        """Computes the TD target, `(batch_size,)`.

        y = r + bonus + γ m (min Ō(s', a') + log μ(a'|s')), with a' ~ π
        """
        next_actions, _ = state["actor"](batch.next_observations).sample(key)
        offsets = self.target_value(state, batch.next_observations, next_actions, key)
        next_q = offsets + state["behavior"](batch.next_observations).log_prob(next_actions)
        return self.shape_rewards(batch.rewards) + self.discount * batch.masks * next_q

    def gradient_penalty(self, state: State, batch: Batch, key: Array) -> Array:
        """Measures how steeply the offsets change with the action, as one scalar.

        mean Σᵢ ‖∇ₐOᵢ(s, ã)‖², with ã ~ π
        """
        actions, _ = state["actor"](batch.observations).sample(key)

        def total_offset(member: int, actions: Array) -> Array:
            return state["critic"](batch.observations, actions)[member].sum()

        slopes = (
            jax.grad(functools.partial(total_offset, i))(actions) for i in range(self.num_critics)
        )
        return sum((slope**2).sum(-1).mean() for slope in slopes)

    def critic_loss(self, state: State, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        """Adds the gradient penalty to the TD loss.

        mean Σᵢ (Oᵢ(s, a) + log μ(a|s) - y)² + λ gradient_penalty
        """
        target_key, penalty_key = jax.random.split(key)
        target = jax.lax.stop_gradient(self.critic_target(state, batch, target_key))
        log_probs = state["behavior"](batch.observations).log_prob(batch.actions)
        q = state["critic"](batch.observations, batch.actions) + log_probs[None]
        td_loss = ((q - target[None]) ** 2).sum(0).mean()
        penalty = self.gradient_penalty(state, batch, penalty_key)
        metrics = {"td_loss": td_loss, "gradient_penalty": penalty, "q": q.mean()}
        return td_loss + self.fisher_weight * penalty, metrics

    def update(self, state: State, batch: Batch, key: Array, step: Array) -> tuple[State, Metrics]:
        """Fits μ for the first `pretrain_steps` updates, and trains as SAC does afterwards.

        Both branches of a `cond` must return the same metrics, so the only one is `loss`, the sum
        of the phase's losses. `measure` logs the terms.
        """

        def summed(state: State, metrics: Metrics) -> tuple[State, Metrics]:
            return state, {"loss": sum(metrics.get(f"{name}_loss", 0) for name in state)}

        improve = super().update
        return jax.lax.cond(
            step < self.pretrain_steps,
            lambda: summed(*self.pretrain(state, batch, key, step)),
            lambda: summed(*improve(state, batch, key, step)),
        )

    def measure(self, state: State, batch: Batch) -> Metrics:
        """Logs the losses of μ, the critics and the actor with their terms, from a fixed key."""
        key = root_key(0)
        metrics = {"temperature": state["temp"]()}
        for name in ("behavior", "critic", "actor"):
            loss, terms = getattr(self, f"{name}_loss")(state, batch, key)
            metrics |= {f"{name}_loss": loss, **terms}
        return metrics

    def caveat(self, updates: int) -> str | None:
        if updates > self.pretrain_steps:
            return None
        return (
            f"All {updates:,} updates lie within pretrain_steps, so the actor will learn nothing. "
            "Lower that, or raise --max_steps."
        )
