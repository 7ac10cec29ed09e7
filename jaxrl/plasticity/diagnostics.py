"""Measures dormant units, ranks and norms for each of a run's nets and layers."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.networks import State
from jaxrl.networks.frozen_heads import is_frozen
from jaxrl.networks.trees import has_images
from jaxrl.plasticity import measures
from jaxrl.plasticity.anatomy import Anatomy, anatomy_of
from jaxrl.plasticity.listening import Acting, has_layers, listen
from jaxrl.plasticity.weights import Weights, layer_of, net_of, weights_of
from jaxrl.types import Array, Batch, Row

# A gradient may take several trial updates to appear, since a delayed actor skips most of them.
MOST_TRIAL_UPDATES = 64
# With images, this many rows at most pass through the networks together. A convolution has a sample
# for each position, and its ranks come from this many of them for each row.
ROWS_AT_ONCE, POSITIONS_PER_ROW = 16, 32


class Examination(NamedTuple):
    """The raw arrays from which diagnostics are computed. Each field is a dict by path."""

    activations: Weights  # of hidden layers, `(*members, samples, units)`
    features: Weights  # the inputs of output layers, `(*members, samples, features)`
    squares: Weights  # `(3,)`: the sums of an array's squared weights, gradients and updates
    # Each unit's mean |activation|, `(*members, pieces, units)`, if `activations` lacks some.
    sizes: Weights | None = None


def examine(
    agent: Acting, state: State, batch: Batch, update: Callable[[State, Array], State]
) -> Examination:
    """Collects the arrays for `summarize`, on the device.

    Args:
        agent: The run's agent.
        state: The agent's networks.
        batch: The transitions to measure on.
        update: `update(state, n)` returns the state after a trial of the n-th update from now.
    """
    anatomy = anatomy_of(agent, state, batch)
    if has_images(batch.observations):
        activations, features, sizes = _in_pieces(agent, state, batch, anatomy)
        return Examination(activations, features, _squares(state, update), sizes)
    inputs = listen(agent, state, batch.observations, batch.actions)
    return Examination(
        {layer.path: layer.activations(inputs) for layer in anatomy.hidden},
        {path: inputs[path] for path in anatomy.heads},
        _squares(state, update),
    )


def _in_pieces(
    agent: Acting, state: State, batch: Batch, anatomy: Anatomy
) -> tuple[Weights, Weights, Weights]:
    """Returns an `Examination`'s activations, features and sizes, a few rows at a time."""
    count = len(batch.actions)
    rows = max(x for x in range(1, ROWS_AT_ONCE + 1) if count % x == 0)
    # A shared encoder has no head. Its features are what it passes on to another net.
    with_heads = {net_of(path) for path in anatomy.heads}
    receivers = {path: path for path in anatomy.heads} | {
        layer.path: link.path
        for layer in anatomy.hidden
        for link in layer.readers
        if net_of(layer.path) not in {*with_heads, net_of(link.path)}
    }

    def thinned(samples: Array) -> Array:
        # Not evenly spaced, which could keep to one column of the image.
        order = np.random.default_rng(0).permutation(samples.shape[-2])
        return samples[..., np.sort(order[: rows * POSITIONS_PER_ROW]), :]

    def of_piece(piece: Any) -> tuple[Weights, Weights, Weights]:
        inputs = listen(agent, state, *piece)
        activations = {layer.path: layer.activations(inputs) for layer in anatomy.hidden}
        return (
            {path: thinned(x) for path, x in activations.items()},
            {path: thinned(inputs[receiver]) for path, receiver in receivers.items()},
            {path: jnp.abs(x).mean(-2, keepdims=True) for path, x in activations.items()},
        )

    def joined(pieces: Array) -> Array:
        return jnp.moveaxis(pieces, 0, -3).reshape(*pieces.shape[1:-2], -1, pieces.shape[-1])

    given = (batch.observations, batch.actions)
    pieces = jax.tree.map(lambda x: x.reshape(-1, rows, *x.shape[1:]), given)
    activations, features, sizes = jax.tree.map(joined, jax.lax.map(of_piece, pieces))
    return activations, features, sizes


def _squares(state: State, update: Callable[[State, Array], State]) -> Weights:
    """Returns `Examination.squares`, from the first trial update that trains each net.

    The gradients and updates of a net that no trial trains are NaN.
    """
    names = [name for name, net in state.items() if has_layers(net)]
    weights = weights_of({name: state[name] for name in names})
    weights = {path: x for path, x in weights.items() if not is_frozen(path)}
    asking = {
        name: net.replace(gradients=jax.tree.map(lambda x: x * jnp.nan, net.params))
        for name, net in state.items()
    }

    def trial(carry: Any) -> Any:
        number, found, squares = carry
        after = update(asking, number)
        gradients, moved = weights_of(after, "gradients"), weights_of(after)
        new = {k: jnp.stack([gradients[k], moved[k] - x]) for k, x in weights.items()}
        new = {path: (x**2).reshape(2, -1).sum(1) for path, x in new.items()}
        found, squares = dict(found), dict(squares)
        for name in names:
            own = {path: x for path, x in new.items() if net_of(path) == name}
            gradient, change = jnp.stack(list(own.values())).sum(0)
            is_first = ~found[name] & (~jnp.isnan(gradient) | (change > 0))
            squares |= {path: jnp.where(is_first, x, squares[path]) for path, x in own.items()}
            found[name] |= is_first
        return number + 1, found, squares

    def is_incomplete(carry: Any) -> Array:
        return (carry[0] < MOST_TRIAL_UPDATES) & ~jnp.array(list(carry[1].values())).all()

    start = (0, dict.fromkeys(names, False), dict.fromkeys(weights, jnp.full(2, jnp.nan)))
    squares = jax.lax.while_loop(is_incomplete, trial, start)[2]
    return {path: jnp.append((x**2).sum(), squares[path]) for path, x in weights.items()}


def summarize(examination: Examination, threshold: float) -> Row:
    """Computes the metrics `<net>/<measure>` and `<layer>/<measure>`, on the host.

    Args:
        examination: The result of `examine`.
        threshold: The share of its layer's mean |activation| at or below which a unit is dormant.
    """
    activations, features, squares, sizes = jax.device_get(examination)
    sizes = activations if sizes is None else sizes
    row: Row = {}
    for name, limit in (("dormant", threshold), ("dead", 0.0)):
        flags = {path: measures.is_dormant(x, limit).ravel() for path, x in sizes.items()}
        for group, members in _grouped(flags, net_of, str):
            row[f"{group}/{name}"] = float(np.concatenate(members).mean())

    known: dict[bytes, np.ndarray] = {}  # a cache: a head's inputs are often a hidden layer's units

    def ranks(matrix: np.ndarray) -> np.ndarray:
        if (key := matrix.tobytes()) not in known:
            known[key] = np.array([x.mean() for x in measures.ranks(matrix)])
        return known[key]

    by_layer = _grouped({path: ranks(x) for path, x in activations.items()}, str)
    by_net = _grouped({path: ranks(x) for path, x in features.items()}, net_of)
    for group, members in (*by_net, *by_layer):
        row[f"{group}/effective_rank"], row[f"{group}/srank"] = np.mean(members, 0).tolist()

    for group, members in _grouped(squares, net_of, layer_of):
        for name, total in zip(("weight", "gradient", "update"), np.sum(members, 0), strict=True):
            row[f"{group}/{name}_norm"] = float(np.sqrt(total))
    return dict(sorted(row.items()))


def _grouped(
    by_path: Weights, *groups_of: Callable[[str], str]
) -> Iterable[tuple[str, list[Array]]]:
    groups = defaultdict(list)
    for path, value in by_path.items():
        for group in {group_of(path) for group_of in groups_of}:
            groups[group].append(value)
    return groups.items()
