"""The network of SR-SPR and BBF, which predicts returns and its own future features."""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.errors import UserError
from jaxrl.fields import CountOrZero
from jaxrl.networks.categorical import Categorical
from jaxrl.networks.convolutions import conv
from jaxrl.networks.encoders import Channels, ConvEncoder
from jaxrl.networks.layers import xavier_dense
from jaxrl.types import Array

_XAVIER = nn.initializers.xavier_uniform()
_MAP = (-3, -2, -1)  # the axes of one feature map


def _conv(features: int, name: str) -> nn.Conv:
    return conv(features, kernel_init=_XAVIER, name=name)


def max_pool(x: Array, size: int = 3, stride: int = 2) -> Array:
    """Does what `nn.max_pool` does to `(..., rows, columns, channels)` with the padding SAME.

    Flax's has a scatter in its gradient, which a deterministic GPU may compute one element at a
    time. This one takes slices, whose gradient is only padding.
    """
    for axis in (x.ndim - 3, x.ndim - 2):
        pads = [(0, 0)] * x.ndim
        (pads[axis],) = jax.lax.padtype_to_pads([x.shape[axis]], [size], [stride], "SAME")
        x = jnp.pad(x, pads, constant_values=-jnp.inf)
        starts = x.shape[axis] - size + 1
        taps = [jax.lax.slice_in_dim(x, i, i + starts, stride, axis) for i in range(size)]
        x = functools.reduce(jnp.maximum, taps)
    return x


class ImpalaEncoder(nn.Module):
    """The residual network of IMPALA (Espeholt et al., 2018, arXiv:1802.01561).

    It maps pixels from 0 to 255, `(..., height, width, channels)`, to a feature map. Each stage is
    a convolution, a max-pool that halves each side, and residual blocks of two convolutions.

    Attributes:
        channels: The number of channels in each stage. The default is BBF's, four times IMPALA's.
        blocks: The number of residual blocks in each stage.
    """

    channels: Channels = (64, 128, 128)
    blocks: CountOrZero = 2

    @nn.compact
    def __call__(self, images: Array) -> Array:
        x = jnp.float32(images) / 255
        for stage, channels in enumerate(self.channels):
            x = max_pool(_conv(channels, f"stage_{stage}")(x))
            for block in range(self.blocks):
                inner = _conv(channels, f"stage_{stage}_block_{block}_in")(nn.relu(x))
                x = x + _conv(channels, f"stage_{stage}_block_{block}_out")(nn.relu(inner))
        return nn.relu(x)


ENCODERS: dict[str, type[nn.Module]] = {"conv": ConvEncoder, "impala": ImpalaEncoder}


def rescaled(latent: Array) -> Array:
    """Stretches each feature map `(..., rows, columns, channels)` to span 0 to 1."""
    low, high = latent.min(_MAP, keepdims=True), latent.max(_MAP, keepdims=True)
    return (latent - low) / (high - low + 1e-5)


class TransitionModel(nn.Module):
    """Predicts the next feature map from one `(..., rows, columns, channels)` and an action."""

    @nn.compact
    def __call__(self, latent: Array, action: Array) -> Array:
        *grid, channels = latent.shape
        planes = jnp.broadcast_to(action[..., None, None, :], (*grid, action.shape[-1]))
        x = nn.relu(_conv(channels, "conv_0")(jnp.concatenate([latent, planes], -1)))
        return rescaled(nn.relu(_conv(channels, "conv_1")(x)))


class Outputs(NamedTuple):
    """What a `SelfPredictiveCritic` gives."""

    returns: Categorical  # with logits (..., action_dim, num_atoms)
    projection: Array  # (..., hidden_dim), the observation's features before their ReLU
    predictions: Array  # (..., steps, hidden_dim), of the projection after each action; or None


class SelfPredictiveCritic(nn.Module):
    """A dueling categorical Q-function, with the model of SPR (Schwarzer et al., 2021).

    Call it with images `(..., height, width, channels)` from 0 to 255, or a tree of such images
    of one size. To get predictions, add one-hot actions `(..., steps, action_dim)`. Its weights are
    `encoder`, `transition`, `projection`, `predictor`, `value` and `advantage`.

    Attributes:
        encoder: The module from images to a feature map `(..., rows, columns, channels)`.
        action_dim: The number of actions.
        hidden_dim: The width of the projection, which the Q-function and the predictor share.
        num_atoms: The number of atoms.
        max_value: The atoms are spaced evenly from minus this value to this value.
    """

    encoder: nn.Module
    action_dim: int
    hidden_dim: int
    num_atoms: int
    max_value: float

    @nn.compact
    def __call__(self, observations: Any, actions: Array = None) -> Outputs:
        images = jnp.concatenate(jax.tree.leaves(observations), -1)
        encoded = self.encoder(images)
        if encoded.ndim != images.ndim:
            raise UserError(
                f"The encoder gives the shape {encoded.shape}, but the transition model needs a "
                "feature map (rows, columns, channels). Do not flatten it."
            )
        latents, transition = [rescaled(encoded)], TransitionModel(name="transition")
        for step in range(0 if actions is None else actions.shape[-2]):
            latents.append(transition(latents[-1], actions[..., step, :]))

        # One product for all steps, since this kernel holds most of the weights.
        flat = jnp.stack([x.reshape(*x.shape[:-3], -1) for x in latents], -2)
        projections = xavier_dense(self.hidden_dim, "projection")(flat)
        own, future = projections[..., 0, :], projections[..., 1:, :]
        predictor = xavier_dense(self.hidden_dim, "predictor")
        predictions = None if actions is None else predictor(future)
        return Outputs(self._returns(nn.relu(own)), own, predictions)

    def _returns(self, features: Array) -> Categorical:
        shape = (*features.shape[:-1], -1, self.num_atoms)
        value = xavier_dense(self.num_atoms, "value")(features).reshape(shape)
        size = self.action_dim * self.num_atoms
        advantage = xavier_dense(size, "advantage")(features).reshape(shape)
        atoms = jnp.linspace(-self.max_value, self.max_value, self.num_atoms)
        return Categorical(value + advantage - advantage.mean(-2, keepdims=True), atoms)
