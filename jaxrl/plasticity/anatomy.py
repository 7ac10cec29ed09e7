"""Which of a network's layers have hidden units, and which weights read each unit.

It is found by experiment, and so for any flax network: each layer's outputs are nudged in turn, and
the inputs of the others show where the nudges arrive.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.networks import State
from jaxrl.plasticity.listening import Acting, listen
from jaxrl.plasticity.weights import Weights, weights_of
from jaxrl.types import Array, Batch

# Any activation has a slope at one of these, and has different slopes at the two.
_OUTPUTS = (1.0, -0.5)


class Link(NamedTuple):
    """Where a layer's units arrive among the inputs of the layer `path`."""

    path: str
    positions: np.ndarray  # (copies, units); there are several after flattening a convolution
    members: tuple[int, ...]  # the leading axes of its weights, within nn.vmap


class HiddenLayer(NamedTuple):
    """A Dense or Conv whose units reach the layers after it one by one, and unmixed with others."""

    path: str
    shape: tuple[int, ...]  # (*members, units)
    readers: tuple[Link, ...]
    norms: tuple[Link, ...]  # the normalisations on the way to the readers
    activated: Link  # the first of all those that comes after the activation

    def activations(self, inputs: Weights) -> Array:
        """`(*members, samples, units)`, from the inputs that `listen` has heard."""
        return self.at(self.activated, inputs[self.activated.path])

    def at(self, link: Link, values: Array) -> Array:
        """`(*link.members, samples, features)` as `(*members, more samples, units)`."""
        own = values[(0,) * (len(link.members) - len(self.shape) + 1)]
        return own[..., link.positions].reshape(*self.shape[:-1], -1, self.shape[-1])


class Anatomy(NamedTuple):
    hidden: tuple[HiddenLayer, ...]
    heads: tuple[str, ...]  # the layers that no other reads


def anatomy_of(agent: Acting, state: State, batch: Batch) -> Anatomy:
    """It depends only on structure and shapes, so all three may be traced."""
    example = (batch.observations[:1], batch.actions[:1])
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

    def arrivals() -> Weights:
        """By receiver: `(outputs, source layers, nudges, members, features)`."""

        def heard(imposed: Weights) -> Weights:
            agent, state, observations, actions = example()
            every = listen(agent, state, observations, actions, imposed)
            return {path: x[..., 0, :].reshape(-1, x.shape[-1]) for path, x in every.items()}

        def arriving(output: Array, source: Array, kind: Array) -> Weights:
            imposed, nudges = {}, {}
            for number, (path, shape) in enumerate(shapes.items()):
                imposed[path] = jnp.full(shape, output)
                nudge = (source == number) * jnp.asarray(_nudges(shape[-1]))[kind]
                nudges[path] = jnp.broadcast_to(nudge, shape)
            return jax.jvp(heard, (imposed,), (nudges,))[1]

        for axis in (2, 1, 0):
            arriving = jax.vmap(arriving, [0 if x == axis else None for x in range(3)])
        return arriving(jnp.array(_OUTPUTS), jnp.arange(len(shapes)), jnp.arange(3))

    # Compiled by hand, since a jitted call would become part of any trace that is under way.
    by_member = jax.device_get(jax.jit(arrivals).lower().compile()())
    # Where a network has no slope at one of the outputs, as x / |x| at 0, the other one tells.
    by_member = {path: np.where(np.isfinite(x), x, 0) for path, x in by_member.items()}
    arrived = {path: x[..., 0, :] for path, x in by_member.items()}
    reached = {path: (x != 0).any((0, 2, 3)) for path, x in by_member.items()}
    hidden, heads = [], []
    for number, (path, shape) in enumerate(shapes.items()):
        receivers = [other for other in arrived if reached[other][number].any()]
        links, activated = [], []
        for other in receivers:
            is_alone = (reached[other].sum(0)[reached[other][number]] == 1).all()
            positions = _positions(arrived[other][:, number], shape[-1])
            is_within = len(shape) - 1 <= len(members[other]) and other != path
            # The layers of an nn.scan are stacked as members are, but do not read the same.
            is_shared = not np.ptp(by_member[other][:, number], axis=-2).any()
            if is_alone and is_within and is_shared and positions is not None:
                links.append(Link(other, positions, members[other]))
                activated += links[-1:] * (not np.allclose(*arrived[other][:, number, 0]))
        readers = tuple(link for link in links if link.path in shapes)
        norms = tuple(link for link in links if link.path not in shapes)
        if not shapes.keys() & receivers:
            heads.append(path)
        elif len(links) == len(receivers):
            first = min(activated or readers, key=lambda link: link.path in shapes)
            hidden.append(HiddenLayer(path, shape, readers, norms, first))
    return Anatomy(tuple(hidden), tuple(heads))


def _nudges(units: int) -> np.ndarray:
    """`(3, units)`: the first shows a slope, the second a unit's number, the third checks both."""
    numbers = np.arange(units)
    return np.array([np.ones(units), numbers, 2 + np.cos(numbers**2.0)], np.float32)


def _positions(arrived: np.ndarray, units: int) -> np.ndarray | None:
    """From `(outputs, nudges, features)`; None unless all units arrive equally often and singly."""
    slopes, numbered, checks = np.where(arrived[0, :1] != 0, arrived[0], arrived[1])
    features = np.flatnonzero(slopes)
    sources = np.rint(numbered[features] / slopes[features]).clip(0, units - 1).astype(int)
    is_single = np.allclose(checks[features] / slopes[features], _nudges(units)[2, sources], 1e-3)
    if not (features.size and is_single) or np.ptp(np.bincount(sources, minlength=units)):
        return None
    return features[np.argsort(sources, kind="stable")].reshape(units, -1).T
