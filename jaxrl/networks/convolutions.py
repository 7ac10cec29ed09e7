"""A convolution layer that is as fast as a matmul on a CPU, also in a loop and under `vmap`.

XLA's convolution is quick there on a few images, but its gradients are many times slower than
those of a matmul. So the convolution computes the values, and a matmul the derivatives. See
docs/performance.md.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.networks.pieces import map_in_pieces
from jaxrl.types import Array

Pair = tuple[int, int]  # for the height and the width
_ORTHOGONAL = nn.initializers.orthogonal(math.sqrt(2))
_PATCH_BYTES = 2**23  # at a time, so that patches are multiplied while they are in the cache


def conv(
    features: int,
    kernel_size: int | Sequence[int] = 3,
    strides: int | Sequence[int] = 1,
    padding: str = "SAME",
    kernel_init: Any = _ORTHOGONAL,
    name: str | None = None,
) -> nn.Conv:
    """Makes a layer from `(..., height, width, channels)` to `(..., rows, columns, features)`.

    Args:
        features: The number of output channels.
        kernel_size: The kernel's side, or its height and width.
        strides: The stride, or one for the height and one for the width.
        padding: "SAME" pads with zeros, and "VALID" does not.
        kernel_init: A flax initialiser. By default orthogonal, with a gain of √2.
        name: The layer's name in its module.

    Returns:
        A plain `nn.Conv`, so resets and diagnostics treat it like any other.
    """
    return nn.Conv(
        features,
        _pair(kernel_size),
        _pair(strides),
        padding,
        kernel_init=kernel_init,
        conv_general_dilated=_convolve,
        name=name,
    )


def _pair(size: int | Sequence[int]) -> tuple[int, ...]:
    return (size, size) if isinstance(size, int) else tuple(size)


def _convolve(images: Array, kernel: Array, strides: Pair, padding: str, **options: Any) -> Array:
    """Stands in for `lax.conv_general_dilated`, for the layers that `conv` makes."""
    by_xla: Any = functools.partial(
        jax.lax.conv_general_dilated, window_strides=strides, padding=padding, **options
    )
    by_matmul = functools.partial(_by_matmul, strides=strides, padding=padding)
    outputs = jax.eval_shape(by_xla, images, kernel)
    if not outputs.size:
        return by_xla(images, kernel)

    # Under vmap, XLA's would become a grouped convolution, which is slow.
    convolve: Any = jax.custom_jvp(jax.custom_batching.sequential_vmap(by_xla))
    convolve.defjvp(functools.partial(jax.jvp, by_matmul))
    rows = max(1, _PATCH_BYTES // (math.prod(outputs.shape[1:3]) * 4 * math.prod(kernel.shape[:3])))

    def on_cpu(images: Array, kernel: Array) -> Array:
        if len(images) <= rows:
            return convolve(images, kernel)
        # A gradient gathers the patches again, which is quicker than keeping them all.
        return map_in_pieces(jax.checkpoint(lambda x: convolve(x, kernel)), images, at_most=rows)

    return jax.lax.platform_dependent(images, kernel, cpu=on_cpu, default=by_xla)


def _by_matmul(images: Array, kernel: Array, strides: Pair, padding: str) -> Array:
    """Gathers the patch under the kernel at each position, and multiplies them all by it."""
    height, width, _, features = kernel.shape
    pads = jax.lax.padtype_to_pads(images.shape[1:3], (height, width), strides, padding)
    images = jnp.pad(images, ((0, 0), *pads, (0, 0)))
    down, across = images.shape[1] - height + 1, images.shape[2] - width + 1
    taps = [
        images[:, i : i + down : strides[0], j : j + across : strides[1]]
        for i in range(height)
        for j in range(width)
    ]
    patches = jnp.concatenate(taps, -1)
    products = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, features)
    return products.reshape(*patches.shape[:-1], features)
