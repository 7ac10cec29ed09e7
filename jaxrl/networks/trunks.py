"""The hidden layers of actors and critics, which a config chooses.

Each module maps inputs `(..., features)` to features `(..., width)`. Dropout and batch statistics
are active only within a loss.
"""

import dataclasses
import functools
import inspect
import math
from typing import Annotated, Any, Literal, Self

import flax.linen as nn
import jax.numpy as jnp

from jaxrl.errors import UserError
from jaxrl.fields import (
    Choice,
    Count,
    CountOrZero,
    Positive,
    checked_values,
    kind_and_options,
    such_that,
)
from jaxrl.networks.batch_normalized import FlashNet, XQCNet
from jaxrl.networks.encoders import PerLayer, per_layer
from jaxrl.networks.hyperspherical import SimbaV2Net
from jaxrl.networks.layers import Blocks, Layer, dense, fan_in_dense, xavier_dense
from jaxrl.networks.normalization import BatchRenorm, RunningNorm
from jaxrl.networks.tree_inputs import TreeInputs
from jaxrl.networks.trees import Parts
from jaxrl.system.plugins import find_class
from jaxrl.types import Array, Spec

Rate = Annotated[float, such_that(lambda x: 0 <= x < 1, "0 or more, and below 1")]
Grid = Annotated[
    tuple[Count, ...],
    such_that(lambda shape: len(shape) in (2, 3), "a height and a width, with or without channels"),
]


_LAYERS: dict[str, Layer] = {
    "orthogonal": dense,
    "unit_orthogonal": functools.partial(dense, gain=1.0),
    "xavier": xavier_dense,
    "fan_in": fan_in_dense,
}


class MLP(nn.Module):
    """A multilayer perceptron from `(..., features)` to `(..., hidden_dims[-1])`.

    Each layer applies, in order: Dense, any dropout, and the activation with any normalisation.

    Attributes:
        hidden_dims: The width of each layer.
        activation: The name of the activation function.
        dropout: The share of units that are dropped within a loss.
        norm: "layer" or "layer_after" for layer normalisation before or after the activation,
            "batch" for batch renormalisation after it and of the inputs, or None.
        renorm_warmup: For how many of the net's updates "batch" is plain batch normalisation.
        initializer: How kernels start: "orthogonal" with a gain of √2, "unit_orthogonal" with a
            gain of 1, "xavier" uniform, or "fan_in", which is uniform in ±1 / √inputs and starts
            the biases at 0.1, not at 0.
    """

    hidden_dims: tuple[Count, ...]
    activation: Literal["relu", "leaky_relu", "elu", "gelu", "tanh"] = "relu"
    dropout: Rate = 0.0
    norm: Literal["layer", "layer_after", "batch"] | None = None
    renorm_warmup: CountOrZero = BatchRenorm.warmup
    initializer: Literal["orthogonal", "unit_orthogonal", "xavier", "fan_in"] = dataclasses.field(
        default="orthogonal", kw_only=True
    )

    @nn.compact
    def __call__(self, x: Array) -> Array:
        if self.norm == "batch":
            x = BatchRenorm(warmup=self.renorm_warmup, name="input_norm")(x)
        for index, features in enumerate(self.hidden_dims):
            x = _LAYERS[self.initializer](features, f"hidden_{index}")(x)
            if self.dropout:
                x = nn.Dropout(self.dropout, deterministic=not self.has_rng("dropout"))(x)
            if self.norm == "layer":
                x = nn.LayerNorm(name=f"norm_{index}")(x)
            x = getattr(nn, self.activation)(x)
            if self.norm == "layer_after":
                x = nn.LayerNorm(name=f"norm_{index}")(x)
            if self.norm == "batch":
                x = BatchRenorm(warmup=self.renorm_warmup, name=f"norm_{index}")(x)
        return x


class SimBaNet(nn.Module):
    """SimBa's residual network (Lee et al., 2024, arXiv:2410.09754).

    Each block is x + Dense(ReLU(Dense(LayerNorm(x)))), and is four times as wide inside.

    Attributes:
        hidden_dims: The width, repeated once for each block.
    """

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
    """BRO's residual network (Nauman et al., 2024, arXiv:2405.16158).

    Each block has two Dense layers, and a LayerNorm follows every Dense.

    Attributes:
        hidden_dims: The width, repeated once for each block.
    """

    hidden_dims: Blocks

    @nn.compact
    def __call__(self, x: Array) -> Array:
        def normalized(x: Array, name: str) -> Array:
            return nn.LayerNorm(name=f"{name}_norm")(dense(self.hidden_dims[0], name)(x))

        x = nn.relu(normalized(x, "embedding"))
        for index in range(len(self.hidden_dims)):
            x += normalized(nn.relu(normalized(x, f"hidden_{index}")), f"projection_{index}")
        return x


class ConvNet(nn.Module):
    """ReLU convolutions over a grid observation, followed by an MLP.

    The flat input begins with the grid. Whatever follows it, such as an action, goes straight to
    the MLP.

    Attributes:
        hidden_dims: The widths of the MLP.
        grid_shape: The grid's height and width, with or without an axis of channels.
        channels: The number of output channels of each convolution.
        kernel_size: One side for all kernels, or a tuple with an entry for each convolution. An
            entry is a side, or a height and a width.
        strides: The strides, in the same form.
        padding: "SAME" pads the grid with zeros, and "VALID" does not.
        channels_first: Whether the channels are the grid's first axis, and not its last.
        scale: The factor by which the grid's values are multiplied, such as 1/255 for pixels.
    """

    hidden_dims: tuple[Count, ...]
    grid_shape: Grid
    channels: tuple[Count, ...] = (32, 32)
    kernel_size: PerLayer = 3
    strides: PerLayer = 1
    padding: Literal["SAME", "VALID"] = "SAME"
    channels_first: bool = False
    scale: Positive = 1.0

    @nn.compact
    def __call__(self, x: Array) -> Array:
        grid, others = jnp.split(x, [math.prod(self.grid_shape)], axis=-1)
        grid = self.scale * grid.reshape(-1, *(*self.grid_shape, 1)[:3])
        grid = jnp.moveaxis(grid, 1, -1) if self.channels_first else grid
        sizes = per_layer(self.kernel_size, len(self.channels), "kernel_size")
        strides = per_layer(self.strides, len(self.channels), "strides")
        for index, (channels, size) in enumerate(zip(self.channels, sizes, strict=True)):
            kernel = (size, size) if isinstance(size, int) else size
            options: Any = {"kernel_init": nn.initializers.he_normal(), "name": f"conv_{index}"}
            grid = nn.relu(nn.Conv(channels, kernel, strides[index], self.padding, **options)(grid))
        if not grid.size:
            raise UserError(
                f"The convolutions shrink a grid of {self.grid_shape} to nothing. Use fewer of "
                "them, a smaller kernel_size or strides, or the padding SAME."
            )
        features = jnp.concatenate([grid.reshape(*x.shape[:-1], -1), others], -1)
        return MLP(self.hidden_dims, name="mlp")(features)


TRUNKS: dict[str, type[nn.Module]] = {
    "mlp": MLP,
    "simba": SimBaNet,
    "bro": BroNet,
    "xqc": XQCNet,
    "simba_v2": SimbaV2Net,
    "flash": FlashNet,
    "conv": ConvNet,
}


@dataclasses.dataclass(frozen=True)
class _SharedOptions:
    standardize: bool = False  # the observations, by their running mean and variance


@dataclasses.dataclass(frozen=True)
class Trunk:
    """A description of a network's hidden layers, which has no weights of its own.

    Call it inside a flax module's `@nn.compact` method. That module then holds the layers' weights,
    under the name `trunk`.

    Attributes:
        module: The class of a flax module from `(..., features)` to `(..., width)`.
        options: The arguments with which that class is instantiated.
        standardize: Whether observations are first standardised by their running mean and variance.
        tree: How a tree of observations reaches the module, or None if they are vectors.
    """

    module: type[nn.Module]
    options: dict[str, Any] = dataclasses.field(hash=False)
    standardize: bool = False
    tree: TreeInputs | None = None

    @classmethod
    def create(
        cls,
        choice: Choice,
        hidden_dims: tuple[int, ...],
        grid_shape: tuple[int, ...] = (),
        *,
        spec: Spec | None = None,
    ) -> Self:
        """Builds the trunk that a config has chosen, and checks its options.

        Args:
            choice: A name in `TRUNKS`, such as "mlp", or a `module:Class`; or a dict of options,
                with one of those names under "kind".
            hidden_dims: The default for the module's field `hidden_dims`, if it has one.
            grid_shape: The default for the module's field `grid_shape`, if it has one.
            spec: The environment's spec. If it has frames, the trunk takes trees of observations,
                and the option "encoder" chooses the layers for their images.

        Returns:
            The trunk.

        Raises:
            UserError: If the name is unknown, or an option is unknown, missing or out of range.
        """
        kind, options = kind_and_options(choice, "mlp")
        module = find_class("network", kind, TRUNKS, nn.Module)
        shared = {"standardize": options.pop("standardize", False)}
        shared = checked_values(_SharedOptions, shared, "option")
        encoder = None if "encoder" in module.__dataclass_fields__ else options.pop("encoder", None)
        tree = TreeInputs.create(spec, kind, module, encoder)
        if tree and shared["standardize"]:
            raise UserError(
                f"The network {kind} has the option standardize, which is for vectors, and not for "
                "--pixels or --keep_structure. Set it to False, in each of the agent's networks."
            )
        known = {"hidden_dims": hidden_dims, "grid_shape": grid_shape}
        options = {k: x for k, x in known.items() if k in module.__dataclass_fields__} | options
        options = checked_values(module, options, f"option of the network {kind}")
        try:
            module(**options, name="trunk", parent=None)
        except TypeError as error:
            raise UserError(f"The network {kind} cannot be made from {options}: {error}") from error
        return cls(module, options, tree=tree, **shared)

    @property
    def parts(self) -> Parts:
        """The parts of a tree of observations, or none if they are vectors."""
        return self.tree.parts if self.tree else ()

    def __call__(self, observations: Any, *others: Array) -> Array:
        """Concatenates the inputs, and passes them through the hidden layers.

        Args:
            observations: `(..., observation_dim)`, or a tree if the spec has frames. Features
                `(..., n)` from an encoder of the agent's own pass as they are.
            *others: Further inputs, such as actions, each `(..., dim)`. A tree's leading axes are
                broadcast to theirs, after its images are encoded.

        Returns:
            Features, `(..., width)`.
        """
        if self.standardize:
            observations = RunningNorm(name="observations")(observations)
        module = self.module(**self.options, name="trunk")
        if self.tree:
            return module(*self.tree(observations, *others), **_mode_flags(module))
        return module(jnp.concatenate([observations, *others], -1), **_mode_flags(module))


def _mode_flags(module: nn.Module) -> dict[str, bool]:
    """Returns the `train`, `training` or `deterministic` argument, if the module takes one."""
    names = inspect.signature(type(module).__call__).parameters.keys()
    flags = {"train": True, "training": True, "deterministic": False}
    if not names & flags.keys():
        return {}
    has_statistics = bool(module.variables.get("batch_stats"))
    is_on = module.is_mutable_collection("batch_stats") or (
        module.has_rng("dropout") and not has_statistics
    )
    return {name: when_on == is_on for name, when_on in flags.items() if name in names}
