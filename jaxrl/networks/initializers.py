"""Linear layers that start from the weights which a paper prescribes."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax

from jaxrl.types import Array

Layer = Callable[[int, str], nn.Dense]  # makes a layer from its width and its name


def xavier_dense(features: int, name: str) -> nn.Dense:
    """Returns a layer whose kernel starts uniform in ±√(6 / (inputs + outputs)), its bias at 0."""
    return nn.Dense(features, kernel_init=nn.initializers.xavier_uniform(), name=name)


def fan_in_dense(features: int, name: str) -> nn.Dense:
    """Returns a layer whose kernel starts uniform in ±1 / √inputs, and its bias at 0.1."""

    def kernel(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
        bound = 1 / math.sqrt(shape[0])
        return jax.random.uniform(key, shape, dtype, -bound, bound)

    bias = nn.initializers.constant(0.1)
    return nn.Dense(features, kernel_init=kernel, bias_init=bias, name=name)


@dataclasses.dataclass(frozen=True)
class UniformDense:
    """A `Layer` whose kernel and bias start uniform in ±`bound`."""

    bound: float

    def __call__(self, features: int, name: str) -> nn.Dense:
        def uniform(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
            return jax.random.uniform(key, shape, dtype, -self.bound, self.bound)

        return nn.Dense(features, kernel_init=uniform, bias_init=uniform, name=name)
