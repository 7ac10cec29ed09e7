"""Replaces single hidden units, for ReDo and continual backprop."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp

from jaxrl.networks import State
from jaxrl.plasticity.anatomy import HiddenLayer, Link
from jaxrl.plasticity.weights import (
    Weights,
    layer_of,
    net_of,
    reset_moments,
    weights_of,
    with_weights,
)
from jaxrl.types import Array


class Spent(NamedTuple):
    """The units of one layer that are to be replaced."""

    layer: HiddenLayer
    units: Array  # bool, `(*members, units)`


def recycle(
    state: State, spent: Sequence[Spent], fresh: Weights, targets: bool, step_count: bool
) -> State:
    """Gives units fresh incoming weights and biases, and sets their outgoing weights to zero.

    The units' entries in any normalisation layer are made fresh too. The optimiser's moments are
    set to zero for every entry that changes.

    Args:
        state: The agent's networks.
        spent: The units to replace.
        fresh: New weights by path, from which the units' entries are taken.
        targets: Whether to make the same changes in the target networks. A target that reads the
            units of a net without a target, such as a shared encoder, has its weights from those
            units set to zero in any case.
        step_count: Whether to reset the optimiser's step count for the arrays that change.

    Returns:
        The new state.
    """
    weights = weights_of(state)
    redrawn, zeroed = (
        {path: jnp.broadcast_to(x, weights[path].shape) for path, x in masks.items()}
        for masks in masks_of(weights, spent)
    )

    def recycled(old: Weights) -> Weights:
        new = {k: jnp.where(x, fresh[k], old[k]) for k, x in redrawn.items() if k in old}
        # Zeroing comes last, since one kernel holds both outgoing and incoming weights.
        return new | {k: jnp.where(x, 0, (old | new)[k]) for k, x in zeroed.items() if k in old}

    state = with_weights(state, recycled(weights))
    if targets:
        state = with_weights(state, recycled(weights_of(state, "target")), "target")
    else:
        shared = [x for x in spent if state[net_of(x.layer.path)].target is None]
        old, cut = weights_of(state, "target"), masks_of(weights, shared)[1]
        without = {path: jnp.where(x, 0, old[path]) for path, x in cut.items() if path in old}
        state = with_weights(state, without, "target")
    masks = {k: redrawn.get(k, False) | zeroed.get(k, False) for k in redrawn | zeroed}
    return reset_moments(state, masks, step_count=step_count)


def as_inputs(link: Link, units: Array, features: int) -> Array:
    """Maps a mask of units `(*members, units)` to one of inputs, `(*link.members, features)`."""
    shape = (*link.members, *link.positions.shape)
    copies = jnp.broadcast_to(units[..., None, :], shape)
    return jnp.zeros((*link.members, features), bool).at[..., link.positions].set(copies)


def masks_of(weights: Weights, spent: Sequence[Spent]) -> tuple[Weights, Weights]:
    """Returns two dicts of masks by path: the entries to redraw, and those to set to zero.

    A mask has length 1 on the axes along which it cannot vary.
    """
    redrawn: Weights = {}
    zeroed: Weights = {}

    def mark(masks: Weights, path: str, entries: Array, axis: int) -> None:
        shape, members = weights[path].shape, entries.ndim - 1
        others = [x for x in range(members, len(shape)) if x != axis % len(shape)]
        masks[path] = masks.get(path, False) | jnp.expand_dims(entries, others)

    for layer, units in spent:
        # Sorted, so that every process traces the same program and finds it in the cache.
        for path in sorted(weights.keys() & {f"{layer.path}/kernel", f"{layer.path}/bias"}):
            mark(redrawn, path, units, axis=-1)
        for link in layer.norms:
            for path, x in weights.items():
                if layer_of(path) == link.path and x.shape[-1:] > (link.positions.max(),):
                    mark(redrawn, path, as_inputs(link, units, x.shape[-1]), axis=-1)
        for link in layer.readers:
            path = f"{link.path}/kernel"
            mark(zeroed, path, as_inputs(link, units, weights[path].shape[-2]), axis=-2)
    return redrawn, zeroed
