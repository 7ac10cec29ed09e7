"""Functions on observations that work alike on one float vector and on a tree of arrays.

A tree's leaves share their leading axes, and a uint8 leaf is an image.
"""

import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.networks.distributions import repeated
from jaxrl.types import Array, ObservationPart

Parts = tuple[ObservationPart, ...]  # a spec's `observation_parts`


def has_images(observations: Any) -> bool:
    """Returns whether any leaf of the observations is a uint8 image."""
    return any(x.dtype == jnp.uint8 for x in jax.tree.leaves(observations))


def rows_of(observations: Any, index: Any) -> Any:
    """Indexes the leading axes of every leaf, as `observations[index]` does for a vector.

    Args:
        observations: An array or a tree of arrays.
        index: Anything that indexes an array, such as `0` or `slice(64)`.
    """
    return jax.tree.map(operator.itemgetter(index), observations)


def joined(*observations: Any) -> Any:
    """Concatenates batches of observations into one.

    Args:
        *observations: Arrays or trees of one structure, with leaves `(rows, ...)`.
    """
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *observations)


def for_each_action(observations: Any, count: int, axis: int = 0) -> Any:
    """Adds an axis along which a critic values `count` actions for each observation.

    With images the axis has length 1. A `Trunk` then encodes each image once, and repeats only its
    features.

    Args:
        observations: An array or a tree, with leaves `(batch_size, ...)`.
        count: The number of actions for each observation.
        axis: Whether the new axis comes before the batch's (0) or after it (1).
    """
    copies = 1 if has_images(observations) else count
    return jax.tree.map(lambda x: repeated(x, copies).swapaxes(0, axis), observations)


def leading_shape(observations: Any, parts: Parts) -> tuple[int, ...]:
    """Returns the shape of the axes `...` that the leaves share. No `parts` means a vector."""
    for leaf in jax.tree.leaves(observations):
        if leaf.dtype == jnp.uint8:
            return leaf.shape[:-3]
    if not parts:
        return observations.shape[:-1]
    first = _leaf(observations, parts[0])
    return first.shape[: first.ndim - (1 if parts[0].categories else len(parts[0].shape))]


def flattened(observations: Any, parts: Parts) -> Array:
    """Joins the leaves in the order of `parts`, as float32 `(..., n)`. Without parts, a no-op."""
    if not parts:
        return observations
    leading = leading_shape(observations, parts)
    leaves = [_leaf(observations, part).reshape(*leading, -1) for part in parts]
    return jnp.concatenate(leaves, -1, dtype=jnp.float32)


def _leaf(observations: Any, part: ObservationPart) -> Array:
    return functools.reduce(operator.getitem, part.path, observations)
