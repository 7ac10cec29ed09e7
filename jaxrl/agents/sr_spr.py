"""SR-SPR (D'Oro et al., 2023): SPR (Schwarzer et al., 2021, arXiv:2007.05929) with resets.

It follows the code that was published with BBF. In the equations, a bar marks the target network,
m is a mask, and k counts the steps of a row's window from 0.
"""

from typing import Annotated, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxrl.agents.base import Agent
from jaxrl.agents.losses import mean_over_rows
from jaxrl.errors import UserError
from jaxrl.fields import Choice, Count, CountOrZero, Fraction, NonNegative, Positive, such_that
from jaxrl.hyperparameters import static
from jaxrl.networks import Categorical, Net, State, best_action, descend, move_targets
from jaxrl.networks.augmentation import random_shift
from jaxrl.networks.distributions import epsilon_greedy
from jaxrl.networks.encoders import make_encoder
from jaxrl.networks.optimizers import make_optimizer
from jaxrl.networks.self_predictive import ENCODERS, SelfPredictiveCritic
from jaxrl.types import Array, Batch, Metrics, Spec, Window, WindowBatch

NATURE_ENCODER = {
    "kind": "conv",
    "channels": (32, 64, 64),
    "kernel_size": (8, 4, 3),
    "strides": (4, 2, 1),
    "initializer": "xavier",
}


class SRSPR(Agent):
    """Double, dueling C51 from images, which also learns to predict its own future features.

    The state has one net, "critic", with a target, and the target acts. The resets are
    interventions, which `sr_spr_default` lists.

    Attributes:
        critic_lr: The learning rate. Weight decay, if any, leaves out the biases.
        encoder: The convolutions: "conv", "impala", a `module:Class` or a dict of options.
        hidden_dim: The width of the projection, the one hidden layer after the encoder.
        num_atoms: The number of atoms of the return's distribution.
        max_value: The atoms are spaced evenly from minus this value to this value.
        max_reward: Each reward is clipped to ± this for learning. None means no bound.
        discount: The discount factor γ.
        horizon: The n of the n-step return, once it is rounded. It is a float, so that it may
            have a schedule.
        max_horizon: The most that `horizon` may be, which sets the length of a batch's windows.
        tau: The fraction by which the target moves after every update.
        prediction_steps: How many steps ahead features are predicted, K.
        prediction_weight: The weight λ of the prediction loss.
        random_shift: By how many pixels, at most, training images are moved at random.
        intensity: The deviation of the random factor by which training images are multiplied.
        epsilon: The final share ε of random actions.
        epsilon_delay: For how many steps ε is 1.
        epsilon_steps: Over how many further steps it falls linearly to `epsilon`.
    """

    optimizer: Choice = static({"kind": "adam", "eps": 1.5e-4})
    critic_lr: NonNegative = 1e-4
    encoder: Choice = static(NATURE_ENCODER)
    hidden_dim: Count = static(512)
    num_atoms: Annotated[int, such_that(lambda n: n >= 2, "2 or more")] = static(51)
    max_value: Positive = static(10.0)

    max_reward: Positive | None = 1.0
    discount: Fraction = 0.99
    horizon: Positive = 10.0
    max_horizon: Count = static(10)
    tau: Fraction = 0.005

    prediction_steps: Count = static(5)
    prediction_weight: NonNegative = 5.0
    random_shift: CountOrZero = static(4)
    intensity: NonNegative = 0.05

    epsilon: Fraction = 0.0
    epsilon_delay: NonNegative = 2000.0
    epsilon_steps: NonNegative = 2001.0

    discrete: ClassVar[bool] = True
    needs_pixels: ClassVar[bool] = True

    def init(self, key: Array, spec: Spec) -> State:
        """Draws the target apart from the online weights, as a reset must."""
        observation, action = spec.blank_transition()[:2]
        _require_only_images(observation, type(self).__name__)
        sizes = (spec.action_dim, self.hidden_dim, self.num_atoms, self.max_value)
        module = SelfPredictiveCritic(make_encoder(self.encoder, ENCODERS, flatten=False), *sizes)
        critic, other = (
            Net.create(module, self.make_optimizer(self.critic_lr), x, observation, action[None])
            for x in jax.random.split(key)
        )
        return {"critic": critic.replace(target=other.params)}

    def make_optimizer(self, learning_rate: Array) -> optax.GradientTransformation:
        return make_optimizer(self.optimizer, learning_rate, self.weight_decay, decays_biases=False)

    def replay_window_steps(self) -> int:
        return max(self.max_horizon, self.prediction_steps)

    def act(self, state: State, observations: Array) -> Array:
        return best_action(state["critic"].apply_target(observations).returns.mean())

    def exploring_at(self, step: Array, env: Array, envs: int) -> Self:
        """Returns a copy whose `epsilon` is the scheduled one for this step."""
        progress = jnp.clip((step - self.epsilon_delay) / jnp.maximum(self.epsilon_steps, 1), 0, 1)
        return self.replace(epsilon=1 - progress + progress * self.epsilon)

    def explore(self, state: State, observations: Array, key: Array) -> Array:
        return epsilon_greedy(self.act(state, observations), self.epsilon, key)

    def value(self, state: State, observations: Array, actions: Array) -> Array:
        return _of_action(state["critic"](observations).returns, actions).mean()

    def run_other_layers(self, state: State, observations: Array, actions: Array) -> None:
        state["critic"](observations, actions[..., None, :])

    def shape_rewards(self, rewards: Array) -> Array:
        if self.max_reward is None:
            return rewards
        return rewards.clip(-self.max_reward, self.max_reward)

    def augment_drawn_batch(self, batch: Batch, key: Array) -> Batch:
        """Returns the batch as it is, since the loss augments only the images that it reads."""
        return batch

    def augmented(self, observations: Any, key: Array) -> Array:
        """Shifts and brightens each row's images, `(..., height, width, channels)`, as floats.

        shift(s) (1 + intensity clip(ξ, ±2)), where ξ is standard normal
        """
        shift_key, gain_key = jax.random.split(key)
        images = jnp.concatenate(jax.tree.leaves(observations), -1)
        offsets = max(2 * self.random_shift, 1)  # the authors never draw the last possible one
        images = random_shift(shift_key, images, self.random_shift, offsets)
        noise = jax.random.normal(gain_key, (*images.shape[:-3], 1, 1, 1))
        return images * (1 + self.intensity * noise.clip(-2, 2))

    def critic_target(self, state: State, window: Window, key: Array) -> Array:
        """Computes the n-step target's probability of each atom, `(batch_size, num_atoms)`.

        y = Π[Σₖ γᵏ clip(rₖ) + γⁿ m Z̄(sₙ, a*)], where k < n, and a* maximises the online Q(sₙ, ·)

        Π projects on the atoms. A window that ends early makes n smaller.
        """
        steps, last = (
            jnp.arange(self.replay_window_steps()),
            jnp.round(self.horizon).astype(int) - 1,
        )
        is_counted = window.is_real * (steps <= last)[None]
        discounts = is_counted * (self.discount**steps)[None]
        rewards = (discounts * self.shape_rewards(window.rewards)).sum(-1)
        discount = self.discount ** is_counted.sum(-1) * window.masks[:, last]

        reached = self.augmented(jax.tree.map(lambda x: x[:, last], window.next_observations), key)
        chosen = best_action(state["critic"](reached).returns.mean())
        returns = _of_action(state["critic"].apply_target(reached).returns, chosen)
        return returns.projected(rewards[:, None] + discount[:, None] * returns.atoms[None])

    def prediction_loss(
        self, state: State, predictions: Array, window: Window, key: Array
    ) -> Array:
        """Compares the predicted features with those that the target sees, `(batch_size,)`.

        1/K Σₖ mₖ ‖ŷₖ / ‖ŷₖ‖ - ȳₖ / ‖ȳₖ‖‖², where ȳₖ is the target's projection of sₖ₊₁
        """
        ahead = jax.tree.map(lambda x: x[:, : self.prediction_steps], window)
        seen = state["critic"].apply_target(self.augmented(ahead.next_observations, key))
        distances = ((_unit(predictions) - _unit(seen.projection)) ** 2).sum(-1)
        # What follows a termination may be the start of the next life.
        return (ahead.is_real * ahead.masks * distances).mean(-1)

    def critic_loss(self, state: State, batch: WindowBatch, key: Array) -> tuple[Array, Metrics]:
        """Adds the cross-entropy to the target and the prediction loss.

        mean -Σ_z y(z) log p(z|s, a) + λ prediction_loss

        With `--prioritized`, a row's cross-entropy takes the place of its TD error.
        """
        keys, window = jax.random.split(key, 3), batch.window
        actions = window.actions[:, : self.prediction_steps]
        outputs = state["critic"](self.augmented(batch.observations, keys[0]), actions)
        returns = _of_action(outputs.returns, batch.actions)
        target = jax.lax.stop_gradient(self.critic_target(state, window, keys[1]))
        errors = returns.cross_entropy(target)
        distances = self.prediction_loss(state, outputs.predictions, window, keys[2])
        loss, metrics = mean_over_rows(errors + self.prediction_weight * distances, errors, batch)
        return loss, metrics | {
            "return_loss": errors.mean(),
            "prediction_loss": distances.mean(),
            "q": returns.mean().mean(),
            "r": batch.rewards.mean(),
        }

    def update(self, state: State, batch: Any, key: Array, step: Array) -> tuple[State, Metrics]:
        optimizer = self.make_optimizer(self.critic_lr)
        state, metrics = descend(state, "critic", optimizer, self.critic_loss, batch, key)
        # Only a reset leaves the target apart: a run begins with a copy.
        return move_targets(state, jnp.where(step == 0, 1, self.tau)), metrics

    def mistake(self) -> str | None:
        if 1 <= round(self.horizon) <= self.max_horizon:
            return None
        return (
            f"horizon must lie between 1 and max_horizon, which is {self.max_horizon}. "
            "Change one of them."
        )


def _of_action(returns: Categorical, actions: Array) -> Categorical:
    """Picks the distribution of each one-hot action `(..., action_dim)`."""
    return returns._replace(logits=(returns.logits * actions[..., None]).sum(-2))


def _unit(features: Array) -> Array:
    # A black image gives new networks features of exactly 0, which have no direction.
    return features * jax.lax.rsqrt((features**2).sum(-1, keepdims=True) + 1e-12)


def _require_only_images(observation: Any, agent: str) -> None:
    parts = jax.tree.leaves(observation)
    if any(x.dtype != np.uint8 for x in parts) or len({x.shape[:2] for x in parts}) > 1:
        given = ", ".join(f"{x.dtype} {x.shape}" for x in parts)
        raise UserError(
            f"{agent} learns only from images of one size, but an observation has {given}. Give "
            "--pixels, without --proprioception, and an environment that shows only images."
        )
