"""Converts between pytrees and the flat, named arrays that checkpoints hold."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxrl.errors import UserError


def named_leaves(tree: Any) -> dict[str, Any]:
    """Returns each leaf under its path, as in `critic/params/q1/value/kernel`."""
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def to_named(tree: Any) -> dict[str, np.ndarray]:
    """Returns each leaf as a NumPy array, under the name that `named_leaves` gives it."""
    return {name: np.asarray(leaf) for name, leaf in named_leaves(tree).items()}


def from_named(template: Any, arrays: Mapping[str, np.ndarray], may_resize: bool = False) -> Any:
    """Returns a pytree like `template`, whose leaves need only shapes and types, from `arrays`.

    With `may_resize`, each array's first axis is cut, or padded with zeros, to fit its leaf.
    """

    def fill(path: Any, leaf: Any) -> np.ndarray:
        array = arrays.get(_name(path))
        if may_resize and array is not None and array.ndim == len(leaf.shape) > 0:
            kept = array[: leaf.shape[0]]
            padding = np.zeros((leaf.shape[0] - len(kept), *kept.shape[1:]), kept.dtype)
            array = np.concatenate([kept, padding])
        if array is None or (array.shape, array.dtype) != (leaf.shape, leaf.dtype):
            found = "nothing" if array is None else f"{array.dtype}{list(array.shape)}"
            raise UserError(
                f"The code expects {_name(path)} to be {leaf.dtype}{list(leaf.shape)}, but the "
                f"checkpoint holds {found}. Use the code that wrote it, or another save_dir."
            )
        return array

    return jax.tree.map_with_path(fill, template)


def same_form(first: Any, second: Any) -> bool:
    """Returns whether two pytrees have the same structure, shapes and types."""

    def form(tree: Any) -> Any:
        return jax.tree.structure(tree), [(x.shape, x.dtype) for x in jax.tree.leaves(tree)]

    return bool(form(first) == form(second))


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")
