"""The linear layers that networks are built from, each with the initial weights of some paper."""

import dataclasses
import math
from collections.abc import Callable
from typing import Annotated, Any

import flax.linen as nn
import jax

from jaxrl.fields import Count, such_that
from jaxrl.types import Array

Layer = Callable[..., nn.Module]  # makes a layer, when called as `layer(features, name=name)`
Blocks = Annotated[
    tuple[Count, ...],
    such_that(lambda widths: len(set(widths)) == 1, "one width, repeated for each residual block"),
]


def uniform(bound: float) -> Callable[..., Array]:
    """Returns an initialiser that draws evenly from ±`bound`. Flax's own begins at 0."""
    return lambda key, shape, dtype: jax.random.uniform(key, shape, dtype, -bound, bound)


def dense(features: int, name: str, gain: float = math.sqrt(2), bias: float = 0.0) -> nn.Dense:
    """Returns a linear layer that starts with an orthogonal kernel and a constant bias."""
    kernel_init, bias_init = nn.initializers.orthogonal(gain), nn.initializers.constant(bias)
    return nn.Dense(features, kernel_init=kernel_init, bias_init=bias_init, name=name)


def dense_without_bias(features: int, name: str) -> nn.Dense:
    """Returns a linear layer that starts with an orthogonal kernel, and has no bias."""
    return nn.Dense(features, use_bias=False, kernel_init=nn.initializers.orthogonal(), name=name)


def xavier_dense(features: int, name: str) -> nn.Dense:
    """Returns a layer whose kernel starts uniform in ±√(6 / (inputs + outputs)), its bias at 0."""
    return nn.Dense(features, kernel_init=nn.initializers.xavier_uniform(), name=name)


def fan_in_dense(features: int, name: str) -> nn.Dense:
    """Returns a layer whose kernel starts uniform in ±1 / √inputs, and its bias at 0.1."""

    def kernel(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
        return uniform(1 / math.sqrt(shape[0]))(key, shape, dtype)

    bias = nn.initializers.constant(0.1)
    return nn.Dense(features, kernel_init=kernel, bias_init=bias, name=name)


@dataclasses.dataclass(frozen=True)
class UniformDense:
    """A `Layer` whose kernel and bias start uniform in ±`bound`."""

    bound: float

    def __call__(self, features: int, name: str) -> nn.Dense:
        init = uniform(self.bound)
        return nn.Dense(features, kernel_init=init, bias_init=init, name=name)
