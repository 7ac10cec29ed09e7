"""The linear layers that networks are built from, and the widths of a residual network."""

import math
from typing import Annotated

import flax.linen as nn

from jaxrl.fields import Count, such_that

Blocks = Annotated[
    tuple[Count, ...],
    such_that(lambda widths: len(set(widths)) == 1, "one width, repeated for each residual block"),
]


def dense(features: int, name: str, gain: float = math.sqrt(2), bias: float = 0.0) -> nn.Dense:
    """Returns a linear layer that starts with an orthogonal kernel and a constant bias."""
    kernel_init, bias_init = nn.initializers.orthogonal(gain), nn.initializers.constant(bias)
    return nn.Dense(features, kernel_init=kernel_init, bias_init=bias_init, name=name)


def dense_without_bias(features: int, name: str) -> nn.Dense:
    """Returns a linear layer that starts with an orthogonal kernel, and has no bias."""
    return nn.Dense(features, use_bias=False, kernel_init=nn.initializers.orthogonal(), name=name)
