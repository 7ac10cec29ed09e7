"""Random shifts of images (Kostrikov et al., 2021, arXiv:2004.13649)."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.types import Array


def random_shift(
    key: Array, observations: Any, padding: int = 4, offsets: int | None = None
) -> Any:
    """Pads each image by repeating its edge, and crops it to its old size at a random place.

    Each image of each row has a draw of its own, which all of its stacked frames share.

    Args:
        key: The random key.
        observations: An array or a tree. Its uint8 leaves are images
            `(..., height, width, channels)`, and other leaves are returned as they are.
        padding: How many pixels are added on each side.
        offsets: The crop starts at one of this many places on each axis, counted from 0. None
            means all `2 * padding + 1`.

    Returns:
        Observations of the same shapes and types.
    """
    count = 2 * padding + 1 if offsets is None else offsets

    def shifted(place: int, images: Array) -> Array:
        rows = jnp.reshape(images, (-1, *images.shape[-3:]))
        corners = jax.random.randint(jax.random.fold_in(key, place), (len(rows), 2), 0, count)
        return jax.vmap(crop)(rows, corners).reshape(images.shape)

    def crop(image: Array, corner: Array) -> Array:
        padded = jnp.pad(image, ((padding, padding), (padding, padding), (0, 0)), mode="edge")
        return jax.lax.dynamic_slice(padded, (*corner, 0), image.shape)

    leaves, structure = jax.tree.flatten(observations)
    leaves = [shifted(i, x) if x.dtype == jnp.uint8 else x for i, x in enumerate(leaves)]
    return jax.tree.unflatten(structure, leaves)
