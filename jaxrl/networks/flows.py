"""Policies that turn Gaussian noise into actions: along a flow, or in one step."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.networks.layers import xavier_dense
from jaxrl.networks.net import Net
from jaxrl.networks.trunks import Trunk
from jaxrl.streams import key_from_data, root_key
from jaxrl.types import Array


class OneStepActor(nn.Module):
    """A policy μ(s, z) that turns noise `(..., action_dim)` into unbounded actions of that shape.

    Attributes:
        trunk: The hidden layers.
        action_dim: The number of action dimensions.
    """

    trunk: Trunk
    action_dim: int

    @nn.compact
    def __call__(self, observations: Array, noise: Array) -> Array:
        return xavier_dense(self.action_dim, "action")(self.trunk(observations, noise))


class VelocityField(nn.Module):
    """The velocity v(s, x, t) of a flow that carries noise at time 0 to actions at time 1.

    Call it with observations `(..., observation_dim)`, points `(..., action_dim)`, and a scalar
    time or times `(..., 1)`. Diagnostics give it the data's actions and no time, so that is 1.

    Attributes:
        trunk: The hidden layers.
    """

    trunk: Trunk

    @nn.compact
    def __call__(self, observations: Array, points: Array, times: Array = 1.0) -> Array:
        times = jnp.broadcast_to(times, (*points.shape[:-1], 1))
        return xavier_dense(points.shape[-1], "velocity")(self.trunk(observations, points, times))


def follow_flow(field: Net, observations: Array, noise: Array, steps: int) -> Array:
    """Carries noise from time 0 to time 1 by Euler's method.

    Args:
        field: The net of a `VelocityField`.
        observations: `(..., observation_dim)`.
        noise: The points at time 0, `(..., action_dim)`.
        steps: The number of equal steps.

    Returns:
        The points at time 1, `(..., action_dim)`. They are not clipped.
    """
    points = noise
    for step in range(steps):
        points = points + field(observations, points, step / steps) / steps
    return points


def noise_for(observations: Array, size: int) -> Array:
    """Draws standard normal noise that each observation seeds with its own bits.

    An observation always gets the same noise, in any batch. Observations that differ, even in one
    bit, get independent noise. So a policy can be a plain function, and still play like a sampler.

    Args:
        observations: `(..., observation_dim)`.
        size: How many numbers to draw for each observation.

    Returns:
        Noise, `(..., size)`.
    """
    bits = jax.lax.bitcast_convert_type(jnp.asarray(observations, jnp.float32), jnp.uint32)
    keys = jax.random.split(root_key(0), bits.shape[-1])

    def draw(row: Array) -> Array:
        hashes = jax.random.key_data(jax.vmap(jax.random.fold_in)(keys, row))
        key = key_from_data(hashes.sum(0, dtype=jnp.uint32))
        return jax.random.normal(key, (size,))

    return jax.vmap(draw)(bits.reshape(-1, bits.shape[-1])).reshape(*bits.shape[:-1], size)
