"""The hidden layers of actors and critics, which a config chooses.

Each maps `(..., features)` to `(..., width)`. Dropout and batch statistics are on within a loss.
"""

import dataclasses
import math
from typing import Annotated, Any, Literal, Self

import flax.linen as nn
import jax.numpy as jnp

from jaxrl.errors import UserError
from jaxrl.fields import Choice, Count, CountOrZero, checked_values, kind_and_options, such_that
from jaxrl.networks.normalization import BatchRenorm, RunningNorm
from jaxrl.plugins import find_class
from jaxrl.types import Array

Rate = Annotated[float, such_that(lambda x: 0 <= x < 1, "0 or more, and below 1")]
Blocks = Annotated[
    tuple[Count, ...],
    such_that(lambda widths: len(set(widths)) == 1, "one width, repeated for each residual block"),
]


def dense(features: int, name: str, gain: float = math.sqrt(2), bias: float = 0.0) -> nn.Dense:
    """A linear layer with an orthogonal kernel and a constant bias."""
    kernel_init, bias_init = nn.initializers.orthogonal(gain), nn.initializers.constant(bias)
    return nn.Dense(features, kernel_init=kernel_init, bias_init=bias_init, name=name)


class MLP(nn.Module):
    """Each layer is Dense, dropout, layer normalisation, activation, batch renormalisation."""

    hidden_dims: tuple[Count, ...]
    activation: Literal["relu", "leaky_relu", "elu", "gelu", "tanh"] = "relu"
    dropout: Rate = 0.0
    norm: Literal["layer", "batch"] | None = None  # "batch" normalises the inputs too
    renorm_warmup: CountOrZero = BatchRenorm.warmup

    @nn.compact
    def __call__(self, x: Array) -> Array:
        if self.norm == "batch":
            x = BatchRenorm(warmup=self.renorm_warmup, name="input_norm")(x)
        for index, features in enumerate(self.hidden_dims):
            x = dense(features, f"hidden_{index}")(x)
            if self.dropout:
                x = nn.Dropout(self.dropout, deterministic=not self.has_rng("dropout"))(x)
            if self.norm == "layer":
                x = nn.LayerNorm(name=f"norm_{index}")(x)
            x = getattr(nn, self.activation)(x)
            if self.norm == "batch":
                x = BatchRenorm(warmup=self.renorm_warmup, name=f"norm_{index}")(x)
        return x


class SimBaNet(nn.Module):
    """Blocks x + Dense(ReLU(Dense₄ₓ(LayerNorm x))) (Lee et al., 2024, arXiv:2410.09754)."""

    hidden_dims: Blocks

    @nn.compact
    def __call__(self, x: Array) -> Array:
        he_normal = nn.initializers.he_normal()
        x = dense(self.hidden_dims[0], "embedding", gain=1.0)(x)
        for index, width in enumerate(self.hidden_dims):
            y = nn.LayerNorm(name=f"norm_{index}")(x)
            y = nn.relu(nn.Dense(4 * width, kernel_init=he_normal, name=f"hidden_{index}")(y))
            x += nn.Dense(width, kernel_init=he_normal, name=f"projection_{index}")(y)
        return nn.LayerNorm(name="final_norm")(x)


class BroNet(nn.Module):
    """Residual blocks with a LayerNorm after each Dense (Nauman et al., 2024, arXiv:2405.16158)."""

    hidden_dims: Blocks

    @nn.compact
    def __call__(self, x: Array) -> Array:
        def normalized(x: Array, name: str) -> Array:
            return nn.LayerNorm(name=f"{name}_norm")(dense(self.hidden_dims[0], name)(x))

        x = nn.relu(normalized(x, "embedding"))
        for index in range(len(self.hidden_dims)):
            x += normalized(nn.relu(normalized(x, f"hidden_{index}")), f"projection_{index}")
        return x


TRUNKS: dict[str, type[nn.Module]] = {"mlp": MLP, "simba": SimBaNet, "bro": BroNet}


@dataclasses.dataclass(frozen=True)
class _SharedOptions:
    standardize: bool = False  # the observations, by their running mean and variance


@dataclasses.dataclass(frozen=True)
class Trunk:
    """A module's class and options. Call it from a compact module, which then holds its weights."""

    module: type[nn.Module]
    options: dict[str, Any] = dataclasses.field(hash=False)
    standardize: bool = False

    @classmethod
    def create(cls, choice: Choice, hidden_dims: tuple[int, ...]) -> Self:
        """A module that has `hidden_dims` gets these, unless the `choice` has its own."""
        kind, options = kind_and_options(choice, "mlp")
        module = find_class("network", kind, TRUNKS, nn.Module)
        shared = {"standardize": options.pop("standardize", False)}
        if "hidden_dims" in module.__dataclass_fields__:
            options.setdefault("hidden_dims", hidden_dims)
        options = checked_values(module, options, f"option of the network {kind}")
        try:
            module(**options, name="trunk", parent=None)
        except TypeError as error:
            raise UserError(f"The network {kind} cannot be made from {options}: {error}") from error
        return cls(module, options, **checked_values(_SharedOptions, shared, "option"))

    def __call__(self, observations: Array, *others: Array) -> Array:
        """Features `(..., width)` of observations and any other inputs, all `(..., dim)`."""
        if self.standardize:
            observations = RunningNorm(name="observations")(observations)
        inputs = jnp.concatenate([observations, *others], -1)
        return self.module(**self.options, name="trunk")(inputs)
