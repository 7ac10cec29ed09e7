"""Lets a run with plasticity injection start from networks that were saved without it."""

from typing import Any

import numpy as np

from jaxrl.errors import UserError
from jaxrl.networks import Net, State
from jaxrl.networks.frozen_heads import FROZEN, is_frozen, without_frozen
from jaxrl.networks.remodelled import ADDED_NORM, Remodelled, flat, nested
from jaxrl.plasticity.remodelling import with_blank_heads
from jaxrl.storage.tensors import Arrays, under_prefix, with_prefix
from jaxrl.training.named_arrays import named_leaves


def with_spare_heads(shapes: State, saved: Arrays) -> Arrays:
    """Gives saved networks the spare heads that they lack. Their outputs do not change.

    Args:
        shapes: The state that the arrays are meant for. Its leaves need only shapes and types.
        saved: A checkpoint's arrays under "state", with names such as `critic/params/...`.

    Returns:
        The arrays, ready for `from_named`, which reports any other misfit.

    Raises:
        UserError: If the saved networks depend on layers that `shapes` has no place for.
    """
    saved = dict(saved)
    for name, net in shapes.items():
        own = under_prefix(name, saved)
        weights = under_prefix("params", own)
        _require_place(name, net, weights)
        differing = weights.keys() ^ _paths(net.params)
        if differing and all(is_frozen(f"/{path}") for path in differing):  # or it is a misfit
            before, after = _paths(nested(weights)), _paths(net.params)
            saved |= with_prefix(name, _heads(net, own) | own | _optimizer(net, own, before, after))
    return saved


def _paths(tree: Any) -> list[str]:
    """Returns the paths of a tree's leaves, in the order of Adam's step counts."""
    return list(named_leaves(tree))


def _require_place(name: str, net: Net, weights: Arrays) -> None:
    for path in sorted(weights.keys() - _paths(net.params)):
        if f"/{ADDED_NORM}/" in path and not is_frozen(f"/{path}"):
            raise UserError(
                f"The saved networks have {name}/{path}, which normalize_and_project added. Keep "
                "that intervention, with the same layers."
            )
        # Until an injection, each old head equals its anchor, and the two cancel.
        anchor = weights.get(path.replace(f"{FROZEN}/old_", f"{FROZEN}/anchor_"), np.zeros(0))
        if is_frozen(f"/{path}") and not np.array_equal(weights[path], anchor):
            raise UserError(
                f"The saved networks have had an injection, and their outputs depend on "
                f"{name}/{path}. Keep that intervention, with at least its layers, depth and times."
            )


def _heads(net: Net, own: Arrays) -> Arrays:
    """Returns blank frozen heads for the net's weights, its target and its statistics."""
    heads: Arrays = {}
    for part in ("params", "target", "statistics"):
        if isinstance(net.module, Remodelled) and (arrays := under_prefix(part, own)):
            trained = without_frozen(nested(arrays))
            heads |= with_prefix(part, flat(with_blank_heads(net.module, trained)))
    return heads


def _optimizer(net: Net, own: Arrays, before: list[str], after: list[str]) -> Arrays:
    """Returns zero moments for the frozen heads, and step counts for the new list of arrays."""
    arrays: Arrays = {}
    for path, leaf in named_leaves({"opt_state": net.opt_state}).items():
        if is_frozen(path):
            arrays[path] = own.get(path, np.zeros(leaf.shape, leaf.dtype))
        elif path in own and (own[path].shape, leaf.shape) == ((len(before),), (len(after),)):
            counts = dict(zip(before, own[path], strict=True))
            arrays[path] = np.array([counts.get(x, 0) for x in after], leaf.dtype)
    return arrays
