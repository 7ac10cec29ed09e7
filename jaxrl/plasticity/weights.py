"""Reads and edits a state's arrays by path, as in `critic/q1/trunk/hidden_0/kernel`."""

import dataclasses
import fnmatch
import itertools
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import jax
import jax.numpy as jnp

from jaxrl.errors import UserError, unknown_name
from jaxrl.networks import State
from jaxrl.types import Array

Weights = dict[str, Array]  # by path
Part = Literal["params", "target", "statistics", "constants", "gradients"]


def by_path(name: str, tree: Any) -> Weights:
    """Returns the leaves of `tree` by path, with the net's `name` at the start of each path."""
    return {_path(name, keys): leaf for keys, leaf in jax.tree.leaves_with_path(tree)}


def weights_of(state: State, part: Part = "params") -> Weights:
    """Collects the arrays of all nets into one flat dict.

    Args:
        state: The agent's networks.
        part: The field of each `Net` to read: "params" for the online weights, or "target",
            "statistics", "constants" or "gradients". Nets that lack it are left out.

    Returns:
        Arrays by path, as in `critic/q1/trunk/hidden_0/kernel`.
    """
    weights: Weights = {}
    for name, net in state.items():
        weights |= by_path(name, getattr(net, part))
    return weights


def with_weights(state: State, changed: Mapping[str, Array], part: Part = "params") -> State:
    """Replaces some of a state's arrays.

    Args:
        state: The agent's networks.
        changed: New arrays by path, each in the shape of the old one. Paths that the state lacks
            are ignored.
        part: The field of each `Net` to edit, such as "params" or "target".

    Returns:
        The new state.
    """

    def edited(name: str, tree: Any) -> Any:
        return jax.tree.map_with_path(lambda keys, x: changed.get(_path(name, keys), x), tree)

    return {k: net.replace(**{part: edited(k, getattr(net, part))}) for k, net in state.items()}


def reset_moments(
    state: State, masks: Mapping[str, Array], fresh: State | None = None, step_count: bool = False
) -> State:
    """Resets what the optimisers keep for chosen weights, such as Adam's moments.

    Args:
        state: The agent's networks.
        masks: By path, which weights to reset: one bool for a whole array, or a mask in its shape.
        fresh: A state whose optimisers supply the new values. None means zeros.
        step_count: Whether to also reset the step count of each array that has a chosen weight.
            Optimisers other than Adam have one count for the whole net.

    Returns:
        The new state. Its weights are unchanged.
    """

    def of_net(name: str, params: Any, old: Any, new: Any) -> Any:
        touched = jnp.array([jnp.any(masks.get(path, False)) for path in by_path(name, params)])

        def is_like_params(tree: Any) -> bool:
            return jax.tree.structure(tree) in [jax.tree.structure(params)]

        def of_array(keys: Any, old: Array, new: Array) -> Array:
            mask = masks.get(_path(name, keys))
            # A factored optimiser's arrays have other shapes, with no entry for a single weight.
            if mask is None or jnp.shape(mask) not in ((), old.shape):
                return old
            return jnp.where(mask, new, old)

        def of_part(old: Any, new: Any) -> Any:
            if is_like_params(old):
                return jax.tree.map_with_path(of_array, old, new)
            is_reset = step_count & (touched if old.shape == touched.shape else touched.any())
            return jnp.where(is_reset, new, old)

        return jax.tree.map(of_part, old, new, is_leaf=is_like_params)

    result = {}
    for name, net in state.items():
        new = fresh[name].opt_state if fresh else jax.tree.map(jnp.zeros_like, net.opt_state)
        result[name] = net.replace(opt_state=of_net(name, net.params, net.opt_state, new))
    return result


@dataclasses.dataclass(frozen=True)
class Selection:
    """A set of weight paths, given by patterns. Test a path with `path in selection`.

    A pattern selects everything at or under a match, and `*` matches slashes too.

    Attributes:
        layers: Patterns for the paths to include.
        exclude: Patterns for the paths to leave out.
        spared: Nets that are included only by a pattern that begins with their name.
    """

    layers: tuple[str, ...]
    exclude: tuple[str, ...]
    spared: tuple[str, ...]

    def __contains__(self, path: str) -> bool:
        is_excluded = any(_matches(pattern, path) for pattern in self.exclude)
        return not is_excluded and any(self._selects(pattern, path) for pattern in self.layers)

    def require_matches(self, paths: Iterable[str]) -> None:
        """Raises a `UserError` if a pattern matches none of `paths`, or if nothing is selected."""
        paths = list(paths)
        idle = [x for x in self.layers if not any(self._selects(x, path) for path in paths)]
        idle += [x for x in self.exclude if not any(_matches(x, path) for path in paths)]
        layers = sorted({layer_of(path) for path in paths})
        if idle:
            pattern = idle[0]
            known = {x for path in paths for x in _ancestors(path)} - {pattern}
            error = unknown_name("layer", pattern, known, hint=" ")
            raise UserError(f"{str(error).strip()} It matches none of: {', '.join(layers)}.")
        if not any(path in self for path in paths):
            raise UserError(
                f"exclude leaves nothing of the layers {', '.join(self.layers)}. Exclude less."
            )

    def _selects(self, pattern: str, path: str) -> bool:
        is_reachable = net_of(path) not in self.spared or net_of(pattern) == net_of(path)
        return is_reachable and _matches(pattern, path)


def net_of(path: str) -> str:
    return path.partition("/")[0]


def layer_of(path: str) -> str:
    return path.rpartition("/")[0]


def _ancestors(path: str) -> Iterable[str]:
    return itertools.accumulate(path.split("/"), "{}/{}".format)


def _matches(pattern: str, path: str) -> bool:
    return any(fnmatch.fnmatchcase(ancestor, pattern) for ancestor in _ancestors(path))


def _path(name: str, keys: Any) -> str:
    return f"{name}/{jax.tree_util.keystr(keys, simple=True, separator='/')}"
