"""Twin Delayed DDPG (Fujimoto et al., 2018, arXiv:1802.09477): DDPG with three changes."""

from typing import ClassVar

import jax

from jaxrl.agents.ddpg import DDPG
from jaxrl.fields import Count, NonNegative
from jaxrl.hyperparameters import static
from jaxrl.networks import State
from jaxrl.types import Array, Batch, Metrics


class TD3(DDPG):
    exploration_noise: NonNegative = 0.1
    target_noise: NonNegative = 0.2
    target_noise_clip: NonNegative = 0.5
    policy_delay: Count = static(2)

    # 1. Clipped double Q-learning: the target takes the smaller of two critics.
    num_critics: ClassVar[int] = 2

    def next_actions(self, state: State, batch: Batch, key: Array) -> Array:
        """2. Target smoothing: a' = clip(π̄(s') + clip(ε, ±c), ±1), `(batch_size, action_dim)`."""
        actions = super().next_actions(state, batch, key)
        noise = self.target_noise * jax.random.normal(key, actions.shape)
        return (actions + noise.clip(-self.target_noise_clip, self.target_noise_clip)).clip(-1, 1)

    def update(self, state: State, batch: Batch, key: Array, step: Array) -> tuple[State, Metrics]:
        """3. The actor and both targets move on every `policy_delay`-th update only."""
        state, metrics = self.update_critic(state, batch, key)
        state = jax.lax.cond(
            (step + 1) % self.policy_delay == 0,
            lambda: self.update_actor_and_targets(state, batch)[0],
            lambda: state,
        )
        return state, metrics

    def measure(self, state: State, batch: Batch) -> Metrics:
        # The update that is logged may be one that skips the actor.
        return self.update_actor_and_targets(state, batch)[1]
