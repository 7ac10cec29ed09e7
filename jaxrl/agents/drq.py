"""DrQ (Kostrikov et al., 2021, arXiv:2004.13649), as in Nikishin et al., 2022 (arXiv:2205.07802).

That version shifts each image once, where the first paper averages over two shifts. In the
equations, f is the encoder, f̄ and Q̄ are targets, α is the temperature, and m is `batch.masks`.
"""

from typing import Any, ClassVar

import flax.linen as nn
import jax

from jaxrl.agents.sac import SAC
from jaxrl.agents.shared_encoder import SharedEncoder
from jaxrl.fields import Choice, Positive
from jaxrl.hyperparameters import static
from jaxrl.networks import Bottleneck, Net, State, TreeEncoder, move_targets
from jaxrl.networks.trees import has_images
from jaxrl.streams import named_key
from jaxrl.types import Array, Batch, Metrics, Spec


def _features(state: State, observations: Any) -> Array:
    """Encodes observations as `(..., n)`. SAC's losses pass in features, which stay as they are."""
    return state["encoder"](observations) if has_images(observations) else observations


class DrQ(SharedEncoder, SAC):
    """Data-regularised Q: `SAC` on the features of randomly shifted images.

    The state has SAC's nets and "encoder", which has a target. Only the critics' loss trains it, at
    `critic_lr`. The losses get batches whose `observations` are features.
    """

    init_temperature: Positive = 0.1
    encoder: Choice = static(
        {"kind": "conv", "channels": (32, 64, 128, 256), "kernel_size": 3, "strides": 2}
    )

    entropy_per_dimension: ClassVar[float] = -1.0

    def actor_module(self, spec: Spec) -> nn.Module:
        return Bottleneck(super().actor_module(spec), self.latent_dim)

    def critic_module(self, spec: Spec) -> nn.Module:
        return Bottleneck(super().critic_module(spec), self.latent_dim)

    def init(self, key: Array, spec: Spec) -> State:
        observation = spec.blank_transition().observations
        encoder = Net.create(
            TreeEncoder.create(self.encoder),
            self.make_optimizer(self.critic_lr),
            named_key(key, "encoder"),
            observation,
            with_target=True,
        )
        return {"encoder": encoder, **self.create_nets(key, spec, encoder(observation))}

    def act(self, state: State, observations: Any) -> Array:
        return super().act(state, _features(state, observations))

    def explore(self, state: State, observations: Any, key: Array) -> Array:
        return super().explore(state, _features(state, observations), key)

    def values_by_critic(self, state: State, observations: Any, actions: Array) -> Array:
        return super().values_by_critic(state, _features(state, observations), actions)

    def critic_target(self, state: State, batch: Batch, key: Array) -> Array:
        """Computes the soft TD target, `(batch_size,)`, from a batch that is not encoded yet.

        y = r + γ m (min Q̄(f̄(s'), a') - α log π(a'|f(s'))), with a' ~ π
        """
        features = self.encode_batch(state["encoder"], batch.next_observations)
        target_features = self.encode_batch(state["encoder"].apply_target, batch.next_observations)
        next_actions, log_probs = state["actor"](features).sample(key)
        next_q = self.target_value(state, target_features, next_actions, key)
        return batch.rewards + self.discount * batch.masks * (next_q - state["temp"]() * log_probs)

    def update_policy(
        self, state: State, batch: Batch, key: Array, step: Array
    ) -> tuple[State, Metrics]:
        """Updates the actor and the temperature, on features from after the critics' step."""
        features = self.encode_batch(lambda rows: _features(state, rows), batch.observations)
        return super().update_policy(state, batch._replace(observations=features), key, step)

    def update(self, state: State, batch: Batch, key: Array, step: Array) -> tuple[State, Metrics]:
        """Updates the encoder, the critics and their targets, and then the policy if it is due."""
        critic_key, actor_key = jax.random.split(key)
        target = self.critic_target(state, batch, critic_key)
        optimizer = self.make_optimizer(self.critic_lr)
        state, _, critic = self.update_encoder_and_critic(state, optimizer, batch, target)
        state = move_targets(state, self.tau)
        state, policy = self.update_policy_if_due(state, batch, actor_key, step)
        return state, critic | policy

    def measure(self, state: State, batch: Batch) -> Metrics:
        features = self.encode_batch(state["encoder"], batch.observations)
        return super().measure(state, batch._replace(observations=features))
