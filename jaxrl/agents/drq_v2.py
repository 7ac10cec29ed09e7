"""DrQ-v2 (Yarats et al., 2022, arXiv:2107.09645).

In the equations, f is the encoder, Q̄ is a target network, and m is `batch.masks`.
"""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.agents.shared_encoder import SharedEncoder
from jaxrl.fields import Choice, Count, Fraction, NonNegative
from jaxrl.hyperparameters import static
from jaxrl.networks import Critics, DeterministicActor, Net, State, descend, move_targets
from jaxrl.networks.encoders import Bottleneck, TreeEncoder
from jaxrl.networks.layers import dense
from jaxrl.types import Array, Batch, Metrics, Spec

_DENSE = functools.partial(dense, gain=1.0)
_NORM_EPSILON = 1e-5  # PyTorch's
_BOUND = 1 - 1e-6  # of noisy actions


class DrQV2(SharedEncoder):
    """DrQ-v2: a deterministic actor and two critics, on the features of randomly shifted images.

    The state has the nets "encoder", "actor" and "critic". Only the critics have targets, and only
    their loss trains the encoder. The losses get batches whose `observations` are features. The
    paper's n-step returns and decaying noise are set by `drq_v2_default`.

    Attributes:
        actor_lr: The actor's learning rate.
        critic_lr: The learning rate of the critics and the encoder.
        hidden_dims: The widths of the hidden layers, in the actor and in each critic.
        actor_network: The actor's hidden layers: a name, a `module:Class` or a dict of options.
        critic_network: Each critic's hidden layers, in the same form.
        discount: The discount factor γ.
        tau: The fraction by which the targets move towards the critics in each update.
        exploration_noise: The standard deviation σ of the noise on actions, also in both losses.
        noise_clip: The bound c at which the losses clip that noise.
    """

    actor_lr: NonNegative = 1e-4
    critic_lr: NonNegative = 1e-4
    encoder: Choice = static(
        {
            "kind": "conv",
            "channels": (32, 32, 32, 32),
            "kernel_size": 3,
            "strides": (2, 1, 1, 1),
            "padding": "VALID",
            "center": 0.5,
        }
    )
    hidden_dims: tuple[Count, ...] = static((1024, 1024))
    actor_network: Choice = static({"kind": "mlp", "initializer": "unit_orthogonal"})
    critic_network: Choice = static({"kind": "mlp", "initializer": "unit_orthogonal"})
    discount: Fraction = 0.99
    tau: Fraction = 0.01
    exploration_noise: NonNegative = 1.0
    noise_clip: NonNegative = 0.3

    def actor_module(self, spec: Spec) -> nn.Module:
        """Returns the actor's flax module, which maps features to actions."""
        head = DeterministicActor(
            self.trunk(self.actor_network, spec), spec.action_dim, head=_DENSE
        )
        return Bottleneck(head, self.latent_dim, _DENSE, _NORM_EPSILON)

    def critic_module(self, spec: Spec) -> nn.Module:
        """Returns one flax module for both critics, whose output is `(2, ...)`."""
        head = Critics(self.trunk(self.critic_network, spec), head=_DENSE)
        return Bottleneck(head, self.latent_dim, _DENSE, _NORM_EPSILON)

    def init(self, key: Array, spec: Spec) -> State:
        encoder_key, actor_key, critic_key = jax.random.split(key, 3)
        observation, action, *_ = spec.blank_transition()
        optimizer = self.make_optimizer(self.critic_lr)
        module = TreeEncoder.create(self.encoder)
        encoder = Net.create(module, optimizer, encoder_key, observation)
        features = encoder(observation)
        return {
            "encoder": encoder,
            "actor": Net.create(
                self.actor_module(spec), self.make_optimizer(self.actor_lr), actor_key, features
            ),
            "critic": Net.create(
                self.critic_module(spec), optimizer, critic_key, features, action, with_target=True
            ),
        }

    def act(self, state: State, observations: Any) -> Array:
        return state["actor"](state["encoder"](observations))

    def explore(self, state: State, observations: Any, key: Array) -> Array:
        return self.with_noise(self.act(state, observations), key, jnp.inf)

    def value(self, state: State, observations: Any, actions: Array) -> Array:
        return state["critic"](state["encoder"](observations), actions).min(0)

    def with_noise(self, actions: Array, key: Array, clip: Array) -> Array:
        """Returns clip(a + clip(σε, ±clip), ±1). Gradients pass straight through the outer clip."""
        noise = self.exploration_noise * jax.random.normal(key, actions.shape)
        noisy = actions + noise.clip(-clip, clip)
        frozen = jax.lax.stop_gradient(noisy)
        return noisy - frozen + frozen.clip(-_BOUND, _BOUND)

    def critic_target(self, state: State, batch: Batch, key: Array) -> Array:
        """Computes the TD target, `(batch_size,)`, from a batch that is not encoded yet.

        y = r + γ m min Q̄(f(s'), a'), with a' = π(f(s')) + clip(σε, ±c)
        """
        features = self.encode_batch(state["encoder"], batch.next_observations)
        next_actions = self.with_noise(state["actor"](features), key, self.noise_clip)
        next_q = state["critic"].apply_target(features, next_actions).min(0)
        return batch.rewards + self.discount * batch.masks * next_q

    def actor_loss(self, state: State, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        """Moves the actor towards the actions that the critics value most.

        -mean min Q(f(s), a), with a = π(f(s)) + clip(σε, ±c)
        """
        actions = self.with_noise(state["actor"](batch.observations), key, self.noise_clip)
        return -state["critic"](batch.observations, actions).min(0).mean(), {}

    def update(self, state: State, batch: Batch, key: Array, step: Array) -> tuple[State, Metrics]:
        """Updates the encoder and the critics, then the actor on the old features, then targets."""
        critic_key, actor_key = jax.random.split(key)
        target = self.critic_target(state, batch, critic_key)
        optimizer = self.make_optimizer(self.critic_lr)
        state, features, critic = self.update_encoder_and_critic(state, optimizer, batch, target)
        optimizer = self.make_optimizer(self.actor_lr)
        encoded = batch._replace(observations=features)
        state, actor = descend(state, "actor", optimizer, self.actor_loss, encoded, actor_key)
        return move_targets(state, self.tau), critic | actor
