"""Reads and edits a state's arrays by path, as in `critic/q1/trunk/hidden_0/kernel`."""

import dataclasses
import difflib
import fnmatch
import itertools
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp

from jaxrl.errors import UserError, unknown_name
from jaxrl.networks import Net, State
from jaxrl.networks.frozen_heads import is_frozen
from jaxrl.networks.optimizers import step_counts
from jaxrl.types import Array

Weights = dict[str, Array]  # by path
Part = Literal["params", "target", "statistics", "constants", "gradients", "births"]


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

    Raises:
        UserError: If a `Net` has no such part.
    """
    if part not in Net.__dataclass_fields__:
        raise unknown_name("part of a net", part, get_args(Part))
    weights: Weights = {}
    for name, net in state.items():
        weights |= by_path(name, getattr(net, part))
    return weights


def with_weights(state: State, changed: Mapping[str, Array], part: Part = "params") -> State:
    """Replaces some of a state's arrays.

    Args:
        state: The agent's networks.
        changed: New arrays by path, each in the shape of the old one.
        part: The field of each `Net` to edit, such as "params" or "target". When weights are copied
            to "target", those of the nets that have no target are passed over.

    Returns:
        The new state.

    Raises:
        UserError: If a path names no array, or if none of the nets has the target to edit.
    """
    present = weights_of(state, part)
    passed_over = weights_of(state) if part == "target" else {}
    _require_paths(changed, present | passed_over, part)
    if changed and present.keys().isdisjoint(changed):
        nets = ", ".join(sorted({net_of(path) for path in present})) or "none"
        raise UserError(
            f"{min(changed)!r} has no target, so nothing would change. The nets with one: {nets}."
        )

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

    Raises:
        UserError: If a path names no array of weights, or its mask has another shape.
    """
    weights = weights_of(state)
    _require_paths(masks, weights, "params")
    for path, mask in masks.items():
        if jnp.shape(mask) not in ((), jnp.shape(weights[path])):
            raise UserError(
                f"The mask for {path!r} has the shape {jnp.shape(mask)}. Give one bool, or a mask "
                f"in the array's shape, {jnp.shape(weights[path])}."
            )

    def of_net(name: str, params: Any, old: Any, new: Any) -> Any:
        touched = jnp.array([jnp.any(masks.get(path, False)) for path in by_path(name, params)])

        def is_like_params(tree: Any) -> bool:
            structure: Any = jax.tree.structure(tree)
            return bool(structure == jax.tree.structure(params))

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


def step_counts_of(state: State) -> Weights:
    """Returns Adam's step count for each array by path. Nets with other optimisers are left out."""
    counts: Weights = {}
    for name, net in state.items():
        if (of_net := step_counts(net.opt_state)) is not None:
            counts |= dict(zip(by_path(name, net.params), of_net, strict=True))
    return counts


@dataclasses.dataclass(frozen=True)
class Selection:
    """A set of weight paths, given by patterns. Test a path with `path in selection`.

    A pattern selects everything at or under a match, and `*` matches slashes too. The frozen heads
    of plasticity injection are never selected.

    Attributes:
        layers: Patterns for the paths to include.
        exclude: Patterns for the paths to leave out.
        spared: Nets that are included only by a pattern that begins with their name.
    """

    layers: tuple[str, ...]
    exclude: tuple[str, ...]
    spared: tuple[str, ...]

    def __contains__(self, path: Any) -> bool:
        is_excluded = is_frozen(path) or any(_matches(x, path) for x in self.exclude)
        return not is_excluded and any(self._selects(pattern, path) for pattern in self.layers)

    def require_matches(self, paths: Iterable[str]) -> None:
        """Raises a `UserError` if a pattern matches none of `paths`, or if nothing is selected."""
        paths = [path for path in paths if not is_frozen(path)]
        idle = self.idle_patterns(paths)
        idle += [x for x in self.exclude if not any(_matches(x, path) for path in paths)]
        if idle:
            layers = ", ".join(sorted({layer_of(path) for path in paths}))
            raise UserError(
                f"Unknown layer {idle[0]!r}. Did you mean {self.nearest(idle[0], paths)!r}? "
                f"It matches none of: {layers}."
            )
        if not any(path in self for path in paths):
            raise UserError(
                f"exclude leaves nothing of the layers {', '.join(self.layers)}. Exclude less."
            )

    def idle_patterns(self, paths: Collection[str]) -> list[str]:
        """Returns those patterns of `layers` that match none of `paths`."""
        return [x for x in self.layers if not any(self._selects(x, path) for path in paths)]

    def nearest(self, pattern: str, paths: Collection[str]) -> str:
        """Returns the pattern that is most like `pattern`, and does match one of `paths`."""
        names = {name for path in paths for name in path.split("/")}
        parts = (x if set(x) & set("*?[") else _nearest(x, names) for x in pattern.split("/"))
        respelt = "/".join(parts)
        for candidate in (respelt, f"*/{respelt}"):
            if any(self._selects(candidate, path) for path in paths):
                return candidate
        return _nearest(pattern, {x for path in paths for x in _ancestors(path)})

    def _selects(self, pattern: str, path: str) -> bool:
        is_reachable = net_of(path) not in self.spared or net_of(pattern) == net_of(path)
        return is_reachable and _matches(pattern, path)


def as_tuple(names: str | tuple[str, ...]) -> tuple[str, ...]:
    """Wraps a single name in a tuple, so that it is not iterated letter by letter."""
    return (names,) if isinstance(names, str) else names


def net_of(path: str) -> str:
    return path.partition("/")[0]


def layer_of(path: str) -> str:
    return path.rpartition("/")[0]


def _require_paths(given: Iterable[str], known: Collection[str], part: str) -> None:
    if unknown := [path for path in given if path not in known]:
        remedy = f"Did you mean {_nearest(str(unknown[0]), known)!r}? " if known else ""
        raise UserError(
            f"No net has the array {unknown[0]!r} among its {part}. {remedy}Give whole paths, as "
            f"weights_of(state, {part!r}) lists them."
        )


def _nearest(name: str, known: Iterable[str]) -> str:
    return difflib.get_close_matches(name, known, n=1, cutoff=0)[0]


def _ancestors(path: str) -> Iterable[str]:
    return itertools.accumulate(path.split("/"), "{}/{}".format)


def _matches(pattern: str, path: str) -> bool:
    return any(fnmatch.fnmatchcase(ancestor, pattern) for ancestor in _ancestors(path))


def _path(name: str, keys: Any) -> str:
    return f"{name}/{jax.tree_util.keystr(keys, simple=True, separator='/')}"
