"""A state's arrays by path, as in `critic/q1/trunk/hidden_0/kernel`, and ways to edit them."""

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

Weights = dict[str, Array]
Part = Literal["params", "target", "statistics", "constants", "gradients"]


def by_path(name: str, tree: Any) -> Weights:
    """The leaves of a tree that belongs to the net `name`."""
    return {_path(name, keys): leaf for keys, leaf in jax.tree.leaves_with_path(tree)}


def weights_of(state: State, part: Part = "params") -> Weights:
    """The online weights of all nets, or another part of those that have it."""
    return {
        k: x for name, net in state.items() for k, x in by_path(name, getattr(net, part)).items()
    }


def with_weights(state: State, changed: Mapping[str, Array], part: Part = "params") -> State:
    """The state with the `changed` arrays in place of those of their paths."""

    def edited(name: str, tree: Any) -> Any:
        return jax.tree.map_with_path(lambda keys, x: changed.get(_path(name, keys), x), tree)

    return {k: net.replace(**{part: edited(k, getattr(net, part))}) for k, net in state.items()}


def reset_moments(
    state: State, masks: Mapping[str, Array], fresh: State | None = None, step_count: bool = False
) -> State:
    """Resets what the optimisers keep for each weight whose mask is true, to `fresh`'s or to zero.

    A mask is one bool, or has its array's shape. With `step_count`, an array with any true entry
    also loses its count of steps. Optimisers other than Adam have only one count for a whole net.
    """

    def of_net(name: str, params: Any, old: Any, new: Any) -> Any:
        touched = jnp.array([jnp.any(masks.get(path, False)) for path in by_path(name, params)])

        def is_like_params(tree: Any) -> bool:
            return jax.tree.structure(tree) in [jax.tree.structure(params)]

        def of_array(keys: Any, old: Array, new: Array) -> Array:
            mask = masks.get(_path(name, keys))
            # Factored optimisers keep arrays of other shapes, in which no entry is one weight's.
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
    """The paths that lie at or under a match of `layers`, and of no pattern in `exclude`.

    `*` matches slashes too. A `spared` net is selected only by a pattern that begins with its name.
    """

    layers: tuple[str, ...]
    exclude: tuple[str, ...]
    spared: tuple[str, ...]

    def __contains__(self, path: str) -> bool:
        is_excluded = any(_matches(pattern, path) for pattern in self.exclude)
        return not is_excluded and any(self._selects(pattern, path) for pattern in self.layers)

    def require_matches(self, paths: Iterable[str]) -> None:
        paths = list(paths)
        idle = [x for x in self.layers if not any(self._selects(x, path) for path in paths)]
        idle += [x for x in self.exclude if not any(_matches(x, path) for path in paths)]
        layers = sorted({layer_of(path) for path in paths})
        for pattern in idle:
            known = {x for path in paths for x in _ancestors(path)} - {pattern}
            error = unknown_name("layer", pattern, known, hint=" ")
            raise UserError(f"{str(error).strip()} It matches none of: {', '.join(layers)}.")
        if not any(path in self for path in paths):
            raise UserError(f"exclude leaves nothing of {', '.join(self.layers)}.")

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
