"""Records layers' inputs during an agent's own forward passes, so networks need no extra code."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

import flax.linen as nn
import jax.numpy as jnp
from flax import traverse_util
from flax.core import tracers

from jaxrl.networks import Net, State
from jaxrl.networks.hyperspherical import Gain
from jaxrl.networks.remodelled import apply_listening
from jaxrl.networks.wiring import NORMS, is_linear_layer
from jaxrl.plasticity.weights import Weights, by_path, layer_of, net_of
from jaxrl.types import Array, Metrics

# Recorded inputs and imposed outputs are stored among the parameters, because every flax transform,
# such as nn.vmap, passes those through.
_INPUT, _OUTPUT = "heard input", "imposed output"
_NORMS = (*NORMS, Gain)


class Acting(Protocol):
    """The methods of an agent that diagnostics call."""

    def act(self, state: State, observations: Array) -> Array: ...

    def value(self, state: State, observations: Array, actions: Array) -> Array | None: ...


def listen(
    agent: Acting,
    state: State,
    observations: Array,
    actions: Array,
    imposed: Weights | None = None,
    *,
    with_other_layers: bool = True,
) -> Weights:
    """Runs the agent's networks, and records the input of each Dense, Conv and normalisation.

    Args:
        agent: The run's agent.
        state: The agent's networks.
        observations: `(rows, observation_dim)`, or a tree.
        actions: `(rows, action_dim)`.
        imposed: Outputs `(*members, units)` by layer path, which replace those that the layers
            compute. If given, normalisation layers are skipped.
        with_other_layers: Whether to also record those of the agent's `run_other_layers`.

    Returns:
        Inputs by layer path, `(*members, samples, features)`. `members` are the leading axes of an
        ensemble that was made with `nn.vmap`. A convolution has a sample for each position.
    """

    def tapped(name: str, module: nn.Module, variables: Any, *inputs: Array, **options: Any) -> Any:
        params = traverse_util.flatten_dict(variables["params"])
        for layer, output in (imposed or {}).items():
            if net_of(layer) == name:
                params[*layer.split("/")[1:], _OUTPUT] = output
        variables = {**variables, "params": traverse_util.unflatten_dict(params)}
        tap, options = _Tap(skips_norms=imposed is not None), options | {"mutable": ["params"]}
        outputs, kept = apply_listening(module, tap, variables, *inputs, **options)
        arrays = by_path(name, kept["params"])
        return outputs, {layer_of(path): x for path, x in arrays.items() if path.endswith(_INPUT)}

    return _first_calls(agent, state, observations, actions, tapped, with_other_layers)


def sown_metrics(agent: Acting, state: State, observations: Array, actions: Array) -> Metrics:
    """Returns the mean of each value that a module sows into the collection "metrics", by path."""

    def sowing(name: str, module: nn.Module, variables: Any, *inputs: Array, **options: Any) -> Any:
        outputs, kept = module.apply(variables, *inputs, mutable=["metrics"], **options)
        sown = traverse_util.flatten_dict(kept.get("metrics", {}), sep="/")
        return outputs, {f"{name}/{path}": jnp.mean(jnp.asarray(x)) for path, x in sown.items()}

    return _first_calls(agent, state, observations, actions, sowing)


def has_layers(net: Net) -> bool:
    """Returns whether the net has any weights but scalars. A temperature has none."""
    return any(leaf.ndim for leaf in by_path("", net.params).values())


def _first_calls(
    agent: Acting,
    state: State,
    observations: Array,
    actions: Array,
    apply: Callable[..., Any],
    with_other_layers: bool = False,
) -> Weights:
    """Runs every net through `apply`, and returns what that recorded in each layer's first call.

    The agent's `act` and `value` go first. Nets that they leave out are called directly.
    """
    listeners = {name: _Listener(name, net, apply) for name, net in state.items()}
    tapped = {name: net.replace(module=listeners[name]) for name, net in state.items()}
    agent.act(tapped, observations)
    agent.value(tapped, observations, actions)
    if with_other_layers and hasattr(agent, "run_other_layers"):
        agent.run_other_layers(tapped, observations, actions)
    for name, net in tapped.items():
        for inputs in ((observations, actions), (observations,)):
            if listeners[name].heard is None and has_layers(net):
                with contextlib.suppress(Exception):  # skip a net that takes other inputs
                    net(*inputs)
    return {k: x for listener in listeners.values() for k, x in (listener.heard or {}).items()}


@dataclasses.dataclass(eq=False)
class _Listener:
    """Replaces a net's module, and keeps what `listening_apply` recorded first for each layer."""

    name: str
    net: Net
    listening_apply: Callable[..., tuple[Any, Weights]]
    heard: Weights | None = None
    trace: Any = dataclasses.field(default_factory=tracers.current_trace)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.net.module, name)

    def apply(self, variables: Any, *inputs: Array, **options: Any) -> Any:
        module, params = self.net.module, variables["params"]
        is_target = params is self.net.target and params is not self.net.params
        # Values cannot leave a transform, such as jax.grad, that the agent has put around the call.
        if is_target or "mutable" in options or tracers.current_trace() != self.trace:
            return module.apply(variables, *inputs, **options)
        outputs, heard = self.listening_apply(self.name, module, variables, *inputs, **options)
        self.heard = heard | (self.heard or {})
        return outputs


@dataclasses.dataclass
class _Tap:
    """A flax interceptor that records each layer's input, and substitutes any imposed output."""

    skips_norms: bool
    is_deaf: bool = False

    def __call__(self, method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        module = context.module
        is_call = context.method_name == "__call__" and args and not self.is_deaf
        if is_call and isinstance(module, nn.WeightNorm):  # it rewrites all parameters beneath it
            self.is_deaf = True
            outputs = method(*args, **kwargs)
            self.is_deaf = False
            return outputs
        if not (is_call and (_is_linear(module) or isinstance(module, _NORMS))):
            return method(*args, **kwargs)
        if not module.has_variable("params", _INPUT):
            module.put_variable("params", _INPUT, args[0].reshape(-1, args[0].shape[-1]))
        if self.skips_norms and isinstance(module, _NORMS):
            return args[0]
        outputs = method(*args, **kwargs)
        if module.has_variable("params", _OUTPUT):
            return jnp.broadcast_to(module.get_variable("params", _OUTPUT), outputs.shape)
        return outputs


def _is_linear(module: nn.Module) -> bool:
    return is_linear_layer(module) and getattr(module, "feature_group_count", 1) == 1
