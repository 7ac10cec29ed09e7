"""Constraints on a net's weights, to pass to `Net.create` as `projection`.

With its weights held at a fixed norm, a normalised network keeps its effective learning rate.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp

from jaxrl.networks.frozen_heads import with_frozen_of
from jaxrl.types import Array

Projection = Callable[[Any], Any]  # from a net's weights to weights of the same structure

# Weights whose norm is below this are not scaled up to full size, so zeros stay zeros.
SMALLEST_NORM = 1e-8


@dataclasses.dataclass(frozen=True)
class UnitNorm:
    """A projection that scales the incoming weights of each unit to an L2 norm of 1.

    It covers every array named `kernel`, in output layers too, and leaves their biases alone. A
    kernel with four or more axes is taken as a 2D convolution's, and any other as a Dense layer's.
    Further leading axes are those of an ensemble, whose members are treated separately.

    Attributes:
        norm_layers: Whether to also rescale each normalisation layer, which is one with a `scale`
            and no `kernel`. Its n scales and any offsets get a joint norm of √n, as at the start.
    """

    norm_layers: bool = False

    def __call__(self, params: Any) -> Any:
        """Returns the projected weights, in the structure of `params`."""
        if not isinstance(params, Mapping):
            return params
        layer = {name: self(child) for name, child in params.items()}
        if _has_array(layer, "kernel"):
            axes = (-4, -3, -2) if layer["kernel"].ndim >= 4 else (-2,)
            layer["kernel"] = layer["kernel"] / _norm([layer["kernel"]], axes)
        elif self.norm_layers and _has_array(layer, "scale"):
            names = [name for name in ("scale", "bias") if name in layer]
            size = math.sqrt(layer["scale"].shape[-1])
            factor = size / _norm([layer[name] for name in names], (-1,))
            layer |= {name: factor * layer[name] for name in names}
        return layer


def _has_array(layer: Mapping[str, Any], name: str) -> bool:
    return getattr(layer.get(name), "ndim", 0) > 0


def _norm(arrays: list[Array], axes: tuple[int, ...]) -> Array:
    squares = sum(jnp.square(array).sum(axes, keepdims=True) for array in arrays)
    return jnp.maximum(jnp.sqrt(squares), SMALLEST_NORM)


def projected_where_edited(projection: Projection, before: Any, after: Any) -> Any:
    """Projects the layers whose weights differ between two versions of a net's weights.

    Projecting a layer again would change its last bits, or undo the averaging in a target.

    Args:
        projection: The net's projection.
        before: The weights before an edit, or None for a target that does not exist.
        after: The weights after it.

    Returns:
        `after`, with its edited layers projected.
    """
    if after is None:
        return None
    return with_frozen_of(after, _where_edited(before, after, projection(after)))


def _where_edited(before: Any, after: Any, projected: Any) -> Any:
    arrays = [name for name, child in after.items() if not isinstance(child, Mapping)]
    layers = {k: _where_edited(before[k], after[k], projected[k]) for k in after if k not in arrays}
    edits = [(before[k] != after[k]).any() for k in arrays if before[k] is not after[k]]
    if not edits:
        return {**after, **layers}
    is_edited = jnp.stack(edits).any()
    return {**after, **layers} | {k: jnp.where(is_edited, projected[k], after[k]) for k in arrays}
