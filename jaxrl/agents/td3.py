"""Twin Delayed DDPG (Fujimoto et al., 2018, arXiv:1802.09477)."""

from typing import ClassVar

import jax

from jaxrl.agents.ddpg import DDPG
from jaxrl.fields import Count, NonNegative
from jaxrl.hyperparameters import static
from jaxrl.networks import State
from jaxrl.types import Array, Batch, Metrics


class TD3(DDPG):
    """Twin Delayed DDPG: `DDPG` with two critics, a smoothed TD target and a delayed actor.

    Attributes:
        target_noise: The standard deviation of the noise ε on the TD target's action.
        target_noise_clip: The bound c at which that noise is clipped.
        policy_delay: How many updates the critics get for each one of the actor and the targets.
    """

    exploration_noise: NonNegative = 0.1
    target_noise: NonNegative = 0.2
    target_noise_clip: NonNegative = 0.5
    policy_delay: Count = static(2)

    # Clipped double Q-learning: the TD target takes the smaller of the two values.
    num_critics: ClassVar[int] = 2

    def next_actions(self, state: State, batch: Batch, key: Array) -> Array:
        """Adds noise to the target actor π̄'s actions, `(batch_size, action_dim)`.

        a' = clip(π̄(s') + clip(ε, ±c), ±1)
        """
        actions = super().next_actions(state, batch, key)
        noise = self.target_noise * jax.random.normal(key, actions.shape)
        return (actions + noise.clip(-self.target_noise_clip, self.target_noise_clip)).clip(-1, 1)

    def update(self, state: State, batch: Batch, key: Array, step: Array) -> tuple[State, Metrics]:
        """Updates the critics, and on every `policy_delay`-th call the actor and both targets."""
        state, metrics = self.update_critic(state, batch, key)
        state = jax.lax.cond(
            (step + 1) % self.policy_delay == 0,
            lambda: self.update_actor_and_targets(state, batch)[0],
            lambda: state,
        )
        return state, metrics

    def measure(self, state: State, batch: Batch) -> Metrics:
        """Logs the actor's metrics, which `update` leaves out because it may skip the actor."""
        return self.update_actor_and_targets(state, batch)[1]
