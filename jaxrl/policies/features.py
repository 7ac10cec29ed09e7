"""Collects the activations of any agent's layers, under the paths that diagnostics use."""

import functools
from typing import Any

import jax

from jaxrl.agents import Agent
from jaxrl.networks import State
from jaxrl.plasticity.anatomy import anatomy_of
from jaxrl.plasticity.listening import listen
from jaxrl.plasticity.weights import Weights, net_of
from jaxrl.types import Array, Batch


def of_one_row(agent: Agent, state: State, observation: Any, action: Array) -> Weights:
    """Returns the arrays `(*members, units)` that `SavedRun.features` describes, for one row."""
    observations, actions = jax.tree.map(lambda x: x[None], (observation, action))
    anatomy = anatomy_of(agent, state, Batch(observations, actions, *[None] * 4))
    inputs = listen(agent, state, observations, actions)
    found = {layer.path: layer.activations(inputs) for layer in anatomy.hidden}
    found |= {path: inputs[path] for path in anatomy.heads}
    for path in sorted(anatomy.heads):
        found.setdefault(net_of(path), inputs[path])
    # A shared encoder has no head. Its features are what it passes on to another net.
    for layer in anatomy.hidden:
        for link in layer.readers:
            if net_of(link.path) != net_of(layer.path):
                found.setdefault(net_of(layer.path), layer.at(link, inputs[link.path]))
    return {path: x.reshape(*x.shape[:-2], -1) for path, x in found.items()}


@functools.partial(jax.jit, static_argnames="layer")
def of_each_row(
    agent: Agent, state: State, observations: Any, actions: Array, layer: str | None
) -> Weights:
    """Returns `(rows, *members, units)` for every layer, or only for `layer`."""
    # Row by row, since `listen` merges the rows with a convolution's positions and any copies.
    found = jax.vmap(functools.partial(of_one_row, agent, state))(observations, actions)
    return dict(found) if layer is None else {layer: found[layer]}
