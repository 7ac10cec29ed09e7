"""SimbaV2's layers, whose features have an L2 norm of 1 (Lee et al., 2025, arXiv:2502.15280)."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.networks.layers import Blocks, dense_without_bias
from jaxrl.types import Array

# Appended to the inputs, so that their direction also tells their length.
INPUT_SHIFT = 3.0
EPSILON = 1e-8


def on_sphere(x: Array) -> Array:
    """Scales features `(..., width)` to an L2 norm of 1. Zeros stay zeros."""
    return x * jax.lax.rsqrt(jnp.maximum(jnp.square(x).sum(-1, keepdims=True), EPSILON**2))


class Gain(nn.Module):
    """Multiplies each of the features `(..., width)` by a learned factor.

    Attributes:
        start: The factors' initial value.
        stored_as: The initial value of the weights behind them, which a constant scales to `start`.
            The smaller it is, the faster Adam changes the factors. None means `start`.
    """

    start: float = 1.0
    stored_as: float | None = None

    @nn.compact
    def __call__(self, x: Array) -> Array:
        stored = self.stored_as or self.start
        scale = self.param("scale", nn.initializers.constant(stored), (x.shape[-1],))
        return x * jnp.broadcast_to(scale * (self.start / stored), x.shape)


class SimbaV2Net(nn.Module):
    """SimbaV2's network, in which each block moves the features part of the way to a new direction.

    Attributes:
        hidden_dims: The width, repeated once for each block. A block is four times as wide inside.
    """

    hidden_dims: Blocks

    @nn.compact
    def __call__(self, x: Array) -> Array:
        width, blocks = self.hidden_dims[0], len(self.hidden_dims)

        def scaled_dense(x: Array, features: int, name: str) -> Array:
            gain = Gain(math.sqrt(2 / features), name=f"{name}_gain")
            return gain(dense_without_bias(features, name)(x))

        x = jnp.concatenate([x, jnp.full((*x.shape[:-1], 1), INPUT_SHIFT)], -1)
        x = on_sphere(scaled_dense(on_sphere(x), width, "embedding"))
        for index in range(blocks):
            hidden = nn.relu(scaled_dense(x, 4 * width, f"hidden_{index}")) + EPSILON
            direction = on_sphere(dense_without_bias(width, f"projection_{index}")(hidden))
            share = Gain(1 / (blocks + 1), 1 / math.sqrt(width), name=f"share_{index}")
            x = on_sphere(x + share(direction - x))
        return x


class SimbaV2Head(nn.Module):
    """SimbaV2's output layer: two linear maps with a `Gain` between them, and no nonlinearity.

    The weights of both maps have unit norm, so the gain is what lets the outputs grow.

    Attributes:
        features: The number of outputs.
    """

    features: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = Gain(name="gain")(dense_without_bias(x.shape[-1], "inner")(x))
        return nn.Dense(self.features, kernel_init=nn.initializers.orthogonal(), name="output")(x)
