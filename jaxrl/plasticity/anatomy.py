"""Finds which layers of a network have hidden units, and which weights read each unit.

The wiring is found by experiment, so any flax network works: each layer's outputs are nudged in
turn, and the inputs of the other layers show where the nudges arrive.

In shapes, `members` stands for the leading axes of an ensemble that was made with `nn.vmap`.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np

from jaxrl.networks import State
from jaxrl.networks.trees import rows_of
from jaxrl.plasticity.listening import Acting, listen
from jaxrl.plasticity.weights import Weights, weights_of
from jaxrl.types import Array, Batch

# The layer outputs to probe at. An activation has a slope at one or both, and the slopes differ.
_OUTPUTS = (1.0, -0.5)


class Link(NamedTuple):
    """The places where one layer's units arrive among the inputs of a later layer."""

    path: str  # the later layer
    positions: np.ndarray  # (copies, units); flattening a convolution makes several copies
    members: tuple[int, ...]  # the ensemble axes of the later layer's weights


class HiddenLayer(NamedTuple):
    """A Dense or Conv layer whose units each reach the later layers without being mixed."""

    path: str
    shape: tuple[int, ...]  # (*members, units)
    readers: tuple[Link, ...]  # the Dense and Conv layers that read the units
    norms: tuple[Link, ...]  # the normalisations on the way to the readers
    activated: Link  # the first norm or reader that comes after the activation function

    def activations(self, inputs: Weights) -> Array:
        """Picks the units' activations `(*members, samples, units)` from the result of `listen`."""
        return self.at(self.activated, inputs[self.activated.path])

    def at(self, link: Link, values: Array) -> Array:
        """Picks this layer's units from `(*link.members, samples, features)` values at `link`.

        The result is `(*members, samples * copies, units)`.
        """
        own = values[(0,) * (len(link.members) - len(self.shape) + 1)]
        return own[..., link.positions].reshape(*self.shape[:-1], -1, self.shape[-1])


class Anatomy(NamedTuple):
    """The hidden layers and the output layers of all of an agent's nets."""

    hidden: tuple[HiddenLayer, ...]
    heads: tuple[str, ...]  # the paths of the layers that no other layer reads
    mixed: tuple[str, ...] = ()  # those of the rest, whose units cannot be followed one by one


def anatomy_of(agent: Acting, state: State, batch: Batch) -> Anatomy:
    """Finds the agent's hidden layers and heads. Only shapes matter, so inputs may be traced."""
    example = rows_of((batch.observations, batch.actions), slice(1))
    leaves, structure = jax.tree.flatten((agent, state, *example))
    return _dissected(structure, tuple((jnp.shape(x), jnp.result_type(x)) for x in leaves))


@functools.lru_cache(maxsize=32)
def _dissected(structure: Any, layout: tuple[Any, ...]) -> Anatomy:
    def example() -> Any:
        return jax.tree.unflatten(structure, [jnp.ones(*leaf) for leaf in layout])

    weights, inputs = jax.eval_shape(lambda: (weights_of(example()[1]), listen(*example())))
    members = {path: x.shape[:-2] for path, x in inputs.items()}
    shapes = {
        path: (*members[path], weights[f"{path}/kernel"].shape[-1])
        for path in inputs
        if f"{path}/kernel" in weights
    }
    if not shapes:
        return Anatomy((), ())

    def arrivals(outputs: Array) -> Weights:
        """Returns each receiver's response: `(outputs, sources, nudges, members, features)`."""

        def heard(imposed: Weights) -> Weights:
            agent, state, observations, actions = example()
            every = listen(agent, state, observations, actions, imposed)
            return {path: x[..., 0, :].reshape(-1, x.shape[-1]) for path, x in every.items()}

        blanks = {path: jnp.zeros(shape) for path, shape in shapes.items()}
        passing = _without_stopped_gradients(heard, blanks)

        def arriving(output: Array, source: Array, kind: Array) -> Weights:
            imposed, nudges = {}, {}
            for number, (path, shape) in enumerate(shapes.items()):
                imposed[path] = jnp.full(shape, output)
                nudge = (source == number) * jnp.asarray(_nudges(shape[-1]))[kind]
                nudges[path] = jnp.broadcast_to(nudge, shape)
            return jax.jvp(passing, (imposed,), (nudges,))[1]

        def from_source(source: Array) -> Weights:
            by_kind = jax.vmap(arriving, (None, None, 0))
            return jax.vmap(by_kind, (0, None, None))(outputs, source, jnp.arange(3))

        # One source at a time, since a convolution's outputs are large.
        by_source = jax.lax.map(from_source, jnp.arange(len(shapes)))
        return {path: x.swapaxes(0, 1) for path, x in by_source.items()}

    # Compiled explicitly, since a jitted call would become part of any trace that is under way.
    # The outputs are an argument, or XLA would work out whole feature maps while it compiles.
    outputs = np.array(_OUTPUTS, np.float32)
    by_member = jax.device_get(jax.jit(arrivals).lower(outputs).compile()(outputs))
    # A slope may be undefined at one probe, as that of x / |x| is at 0. The other one decides.
    by_member = {path: np.where(np.isfinite(x), x, 0) for path, x in by_member.items()}
    arrived = {path: x[..., 0, :] for path, x in by_member.items()}
    reached = {path: (x != 0).any((0, 2, 3)) for path, x in by_member.items()}
    hidden, heads, mixed = [], [], []
    in_use = jax.eval_shape(lambda: listen(*example(), with_other_layers=False))
    for number, (path, shape) in enumerate(shapes.items()):
        receivers = [other for other in arrived if reached[other][number].any()]
        links, activated = [], []
        for other in receivers:
            is_alone = (reached[other].sum(0)[reached[other][number]] == 1).all()
            positions = _positions(arrived[other][:, number], shape[-1])
            is_within = len(shape) - 1 <= len(members[other]) and other != path
            # The layers of an nn.scan are stacked like an ensemble, but their inputs differ.
            is_shared = not np.ptp(by_member[other][:, number], axis=-2).any()
            if is_alone and is_within and is_shared and positions is not None:
                links.append(Link(other, positions, members[other]))
                if not np.allclose(*arrived[other][:, number, 0]):  # a nonlinearity lies between
                    activated.append(links[-1])
        readers = tuple(link for link in links if link.path in shapes)
        norms = tuple(link for link in links if link.path not in shapes)
        if not shapes.keys() & receivers:
            heads += [path] if path in in_use else []
        elif len(links) == len(receivers):
            first = min(activated or readers, key=lambda link: link.path in shapes)
            hidden.append(HiddenLayer(path, shape, readers, norms, first))
        else:
            mixed.append(path)
    return Anatomy(tuple(hidden), tuple(heads), tuple(mixed))


def _without_stopped_gradients(
    function: Callable[[Weights], Weights], example: Weights
) -> Callable[[Weights], Weights]:
    """Lets nudges through `stop_gradient`, behind which an actor may well read a shared encoder."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(example)
    equations = [
        x.replace(primitive=jax.lax.copy_p) if x.primitive is jax.lax.stop_gradient_p else x
        for x in traced.jaxpr.eqns
    ]
    run = jax.extend.core.jaxpr_as_fun(traced.replace(jaxpr=traced.jaxpr.replace(eqns=equations)))
    return lambda x: jax.tree.unflatten(jax.tree.structure(shapes), run(*jax.tree.leaves(x)))


def _nudges(units: int) -> np.ndarray:
    """Returns three nudges, `(3, units)`: to find the slope, to identify the unit, and to check."""
    numbers = np.arange(units)
    return np.array([np.ones(units), numbers, 2 + np.cos(numbers**2.0)], np.float32)


def _positions(arrived: np.ndarray, units: int) -> np.ndarray | None:
    """Works out `Link.positions` from a response `(outputs, nudges, features)`.

    Returns None if units are mixed on the way, or do not all arrive equally often.
    """
    slopes, numbered, checks = np.where(arrived[0, :1] != 0, arrived[0], arrived[1])
    features = np.flatnonzero(slopes)
    sources = np.rint(numbered[features] / slopes[features]).clip(0, units - 1).astype(int)
    is_single = np.allclose(checks[features] / slopes[features], _nudges(units)[2, sources], 1e-3)
    if not (features.size and is_single) or np.ptp(np.bincount(sources, minlength=units)):
        return None
    return features[np.argsort(sources, kind="stable")].reshape(units, -1).T
