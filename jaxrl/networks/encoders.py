"""Modules that turn images, and trees of observations with images, into vectors of features."""

import math
from typing import Annotated, Any, Literal, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.errors import UserError
from jaxrl.fields import (
    Choice,
    Count,
    Finite,
    Positive,
    checked_values,
    kind_and_options,
    such_that,
)
from jaxrl.networks.convolutions import conv
from jaxrl.networks.layers import Layer
from jaxrl.system.plugins import find_class
from jaxrl.types import Array

Channels = Annotated[tuple[Count, ...], such_that(bool, "one number or more")]
# One number for all layers, or an entry for each: a number, or a height and a width.
PerLayer = Count | tuple[Count | tuple[Count, Count], ...]


class ConvEncoder(nn.Module):
    """Convolutions with ReLUs, from uint8 images `(..., height, width, channels)` to `(..., n)`.

    The defaults are those of DrQ with resets.

    Attributes:
        channels: The number of output channels of each layer.
        kernel_size: One side for all layers, or a tuple with an entry for each layer. An entry is
            a side, or a height and a width. A tuple of one entry serves all layers: `((3, 5),)`.
        strides: The strides, in the same form.
        padding: "SAME" pads with zeros, and "VALID" does not.
        scale: The factor by which pixels are multiplied.
        center: What is then subtracted from them.
        initializer: How kernels start: "orthogonal" with a gain of √2, or "xavier" uniform.
        flatten: Whether to return a vector. If not, the result is `(..., rows, columns, channels)`.
    """

    channels: Channels = (32, 64, 128, 256)
    kernel_size: PerLayer = 3
    strides: PerLayer = 2
    padding: Literal["SAME", "VALID"] = "SAME"
    scale: Positive = 1 / 255
    center: Finite = 0.0
    initializer: Literal["orthogonal", "xavier"] = "orthogonal"
    flatten: bool = True

    @nn.compact
    def __call__(self, images: Array) -> Array:
        initializers = {
            "orthogonal": nn.initializers.orthogonal(math.sqrt(2)),
            "xavier": nn.initializers.xavier_uniform(),
        }
        sizes = per_layer(self.kernel_size, len(self.channels), "kernel_size")
        strides = per_layer(self.strides, len(self.channels), "strides")
        x = self.scale * jnp.float32(images) - self.center
        for index, layer in enumerate(zip(self.channels, sizes, strides, strict=True)):
            x = nn.relu(
                conv(*layer, self.padding, initializers[self.initializer], f"conv_{index}")(x)
            )
            if 0 in x.shape[-3:]:
                raise UserError(
                    f"The convolutions shrink an image of {images.shape[-3]}×{images.shape[-2]} to "
                    "nothing. Use a larger --image_size, fewer layers, a smaller kernel_size or "
                    "strides, or the padding SAME."
                )
        return x.reshape(*x.shape[:-3], math.prod(x.shape[-3:])) if self.flatten else x


def per_layer(sizes: Any, layers: int, name: str) -> tuple[Any, ...]:
    """Spells out a kernel size or a stride for each layer.

    Args:
        sizes: A number, or a tuple of one entry or of one for each layer.
        layers: The number of layers.
        name: What an error message calls `sizes`.

    Returns:
        An entry for each layer: a number, or a height and a width.

    Raises:
        UserError: If the tuple has another length.
    """
    entries = (sizes,) if isinstance(sizes, int) else tuple(sizes)
    if len(entries) not in (1, layers):
        raise UserError(
            f"{name} is {sizes}, but channels gives {layers} layers. Give one number, or an entry "
            "for each layer. For one height and width in all layers, write ((3, 5),)."
        )
    return entries * (layers // len(entries))


def make_encoder(choice: Choice, kinds: dict[str, type[nn.Module]], **defaults: Any) -> nn.Module:
    """Builds the module for one image that a config has chosen, and checks its options.

    Args:
        choice: A name in `kinds` or a `module:Class`; or a dict of options, with one of those
            names under "kind".
        kinds: The built-in classes by name. "conv" is the default.
        **defaults: Options that a `ConvEncoder` gets, unless `choice` has them.

    Raises:
        UserError: If the name is unknown, or an option is unknown, missing or out of range.
    """
    kind, options = kind_and_options(choice, "conv")
    module = find_class("encoder", kind, kinds, nn.Module)
    options = (defaults if issubclass(module, ConvEncoder) else {}) | options
    options = checked_values(module, options, f"option of the encoder {kind}")
    try:
        encoder: nn.Module = module(**options, parent=None)
    except TypeError as error:
        raise UserError(f"The encoder {kind} cannot be made from {options}: {error}") from error
    return encoder


class TreeEncoder(nn.Module):
    """Encodes observations that have one image or more, as features `(..., n)`.

    Each image, which is a uint8 leaf, has weights of its own. They are named after its key, or
    `image` if it is the whole observation. The other leaves are flattened and appended.

    Attributes:
        per_image: An image's module, from `(..., height, width, channels)` to `(..., n)`.
    """

    per_image: nn.Module

    @nn.compact
    def __call__(self, observations: Any) -> Array:
        leaves = jax.tree.leaves_with_path(observations)
        images = [(_name(path), x) for path, x in leaves if x.dtype == jnp.uint8]
        if not images:
            raise UserError("The observations have no uint8 image to encode. Add --pixels.")
        parts = [self.per_image.copy(name=name)(x) for name, x in images]
        parts += [x for _, x in leaves if x.dtype != jnp.uint8]
        leading = images[0][1].shape[:-3]
        return jnp.concatenate([x.reshape(*leading, -1) for x in parts], -1)

    @classmethod
    def create(cls, choice: Choice, default: type[nn.Module] = ConvEncoder) -> Self:
        """Builds the encoder that a config has chosen, and checks its options.

        Args:
            choice: "conv", or a `module:Class` that takes uint8 images; or a dict of options, with
                one of those names under "kind".
            default: The class that "conv" stands for.

        Returns:
            The encoder.

        Raises:
            UserError: If the name is unknown, or an option is unknown, missing or out of range.
        """
        return cls(make_encoder(choice, {"conv": default}), parent=None)


def _name(path: tuple[Any, ...]) -> str:
    # In the paths of weights, a slash separates modules.
    return jax.tree_util.keystr(path, simple=True, separator=".").replace("/", "_") or "image"


class Bottleneck(nn.Module):
    """Narrows an encoder's features by a Dense layer, layer normalisation and tanh, for a head.

    Call it with features `(..., n)` and any further inputs of the head, such as actions.

    Attributes:
        head: The actor or the critics.
        width: How many features the head gets.
        layer: Makes the Dense layer.
        epsilon: What the normalisation adds to the variance.
    """

    head: nn.Module
    width: int
    layer: Layer = nn.Dense
    epsilon: float = 1e-6

    @nn.compact
    def __call__(self, features: Array, *others: Array) -> Any:
        latent = self.layer(self.width, name="latent")(features)
        return self.head(jnp.tanh(nn.LayerNorm(self.epsilon, name="norm")(latent)), *others)
