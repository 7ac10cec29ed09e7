"""Listens to an agent's own forward passes, so that no network needs a second one for this."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import flax.linen as nn
import jax.numpy as jnp
from flax import traverse_util
from flax.core import tracers

from jaxrl.networks import Net, State
from jaxrl.plasticity.weights import Weights, by_path, layer_of, net_of
from jaxrl.types import Array, Metrics

# They travel among the parameters, since every transform, such as nn.vmap, passes those through.
_INPUT, _OUTPUT = "heard input", "imposed output"


class Acting(Protocol):
    """What is needed of an agent."""

    def act(self, state: State, observations: Array) -> Array: ...

    def value(self, state: State, observations: Array, actions: Array) -> Array | None: ...


class Heard(NamedTuple):
    # Of each Dense, Conv and normalisation, by path: `(*members, samples, features)`. Members are
    # those of an ensemble made with nn.vmap, and a convolution has a sample for each position.
    inputs: Weights
    metrics: Metrics  # the means of what modules have sown into "metrics"


def listen(
    agent: Acting, state: State, observations: Array, actions: Array, imposed: Weights | None = None
) -> Heard:
    """Runs `act` and `value` on `(rows, ...)`, and then any other net that takes those inputs.

    With `imposed`, each layer's output is its `(*members, units)` there, and nothing normalises.
    """
    listeners = {name: _Listener(name, net.module, imposed) for name, net in state.items()}
    tapped = {name: net.replace(module=listeners[name]) for name, net in state.items()}
    agent.act(tapped, observations)
    agent.value(tapped, observations, actions)
    for name, net in tapped.items():
        for inputs in ((observations, actions), (observations,)):
            if listeners[name].heard is None and has_layers(net):
                with contextlib.suppress(Exception):  # a net that takes neither goes unheard
                    net(*inputs)
    heard = [listener.heard for listener in listeners.values() if listener.heard]
    return Heard(*({k: x for one in heard for k, x in one[part].items()} for part in (0, 1)))


def has_layers(net: Net) -> bool:
    """False for a temperature or a multiplier."""
    return any(leaf.ndim for leaf in by_path("", net.params).values())


@dataclasses.dataclass(eq=False)
class _Listener:
    """Stands in for a net's module, and keeps what it heard in the first call."""

    name: str
    module: nn.Module
    imposed: Mapping[str, Array] | None
    heard: Heard | None = None
    trace: Any = dataclasses.field(default_factory=tracers.current_trace)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.module, name)

    def apply(self, variables: Any, *inputs: Array, **options: Any) -> Any:
        # Nothing can be taken out of a transform that the agent has wrapped around the call.
        if "mutable" in options or tracers.current_trace() != self.trace:
            return self.module.apply(variables, *inputs, **options)
        params = traverse_util.flatten_dict(variables["params"], sep="/")
        for layer, output in (self.imposed or {}).items():
            if net_of(layer) == self.name:
                params[f"{layer}/{_OUTPUT}".partition("/")[2]] = output
        variables = {**variables, "params": traverse_util.unflatten_dict(params, sep="/")}
        options["mutable"] = ["params", "metrics"]
        with nn.intercept_methods(self._intercept):
            outputs, kept = self.module.apply(variables, *inputs, **options)
        arrays = by_path(self.name, kept["params"])
        sown = traverse_util.flatten_dict(kept.get("metrics", {}), sep="/")
        self.heard = self.heard or Heard(
            {layer_of(path): x for path, x in arrays.items() if path.endswith(_INPUT)},
            {f"{self.name}/{path}": jnp.mean(jnp.asarray(x)) for path, x in sown.items()},
        )
        return outputs

    def _intercept(self, method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        module = context.module
        if context.method_name != "__call__" or not (
            args and (_is_linear(module) or _is_norm(module))
        ):
            return method(*args, **kwargs)
        module.put_variable("params", _INPUT, args[0].reshape(-1, args[0].shape[-1]))
        if self.imposed is not None and _is_norm(module):
            return args[0]
        outputs = method(*args, **kwargs)
        if module.has_variable("params", _OUTPUT):
            return jnp.broadcast_to(module.get_variable("params", _OUTPUT), outputs.shape)
        return outputs


def _is_linear(module: nn.Module) -> bool:
    # By its method, which a transform of the layer itself replaces before it calls the original.
    is_plain = type(module).__call__ in (nn.Dense.__call__, nn.Conv.__call__)
    return is_plain and getattr(module, "feature_group_count", 1) == 1


def _is_norm(module: nn.Module) -> bool:
    wraps_a_layer = hasattr(module, "layer_instance")
    return type(module).__name__.lower().endswith("norm") and not wraps_a_layer
