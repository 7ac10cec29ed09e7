"""Adds normalisations and frozen heads to any flax module, from outside.

Paths are those within the module, as in `q1/trunk/hidden_0`.
"""

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import flax.core
import flax.linen as nn
import jax
from flax import traverse_util

from jaxrl.networks.frozen_heads import FROZEN, copy_names, without_frozen
from jaxrl.networks.wiring import Wiring, is_linear_layer
from jaxrl.types import Array

ADDED_NORM = "added_norm"  # the name of a normalisation, under the layer that it follows
Interceptor = Callable[..., Any]
_OF_EACH_HEAD = ("params", "batch_stats")
# Outputs pass between the heads among the parameters, which every flax transform lets through.
_OUTPUT = "head output"


@dataclasses.dataclass(frozen=True)
class Remodelled:
    """Takes the place of a net's module, and applies it with the added parts.

    With frozen heads, each output layer gives trained - anchor + old, before any nonlinearity. The
    module runs once for each head, and XLA computes the layers before the head only once.

    Attributes:
        original: The agent's own module.
        wiring: Its layers.
        normalized: The layers that get a LayerNorm after them.
        unbiased: Those of them that have lost their bias.
        head: The layers and normalisations that have frozen copies.
        injections: How many pairs of frozen heads there are.
    """

    original: nn.Module
    wiring: Wiring
    normalized: tuple[str, ...] = ()
    unbiased: tuple[str, ...] = ()
    head: tuple[str, ...] = ()
    injections: int = 0

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.original, name)

    @property
    def head_outputs(self) -> tuple[str, ...]:
        """The output layers at which the heads are summed."""
        return tuple(x.path for x in self.wiring.layers if x.is_output and x.path in self.head)

    def is_in_head(self, path: str) -> bool:
        """Returns whether the array at `path` belongs to the trained head."""
        return any(path.startswith(f"{layer}/") for layer in self.head)

    def apply(
        self, variables: Any, *inputs: Any, listener: Interceptor | None = None, **options: Any
    ) -> Any:
        """Does what flax's `apply` does.

        Args:
            variables: The net's variable collections.
            *inputs: The module's inputs.
            listener: An interceptor that sees the trained head alone, and sees each layer's
                outputs before they are normalised.
            **options: Those of flax's `apply`.
        """
        outputs: dict[str, Array] = {}
        statistics = {}
        for name in copy_names(self.injections):
            recorded, statistics[name] = self._apply_frozen(name, variables, inputs, options)
            outputs |= {f"{path} {name}": x for path, x in recorded.items()}
        if outputs:
            variables = {**variables, "params": nested(flat(variables["params"]) | outputs)}
        listening = nn.intercept_methods(listener) if listener else contextlib.nullcontext()
        with nn.intercept_methods(self._interceptor(self._summed)), listening:
            result: Any = self.original.apply(variables, *inputs, **options)
        if self.injections:
            is_pair = options.get("mutable", False) is not False
            result = (_computed_once(result[0]), result[1]) if is_pair else _computed_once(result)
        if any(statistics.values()):
            changed = result[1]["batch_stats"] | {FROZEN: statistics}
            return result[0], result[1] | {"batch_stats": changed}
        return result

    def _apply_frozen(
        self, name: str, variables: Any, inputs: tuple[Any, ...], options: Mapping[str, Any]
    ) -> tuple[dict[str, Array], Any]:
        """Returns a frozen head's outputs by path, and its new batch statistics if they change."""
        heads = {"params": jax.lax.stop_gradient(variables["params"][FROZEN][name])}
        if FROZEN in variables.get("batch_stats", ()):
            heads["batch_stats"] = variables["batch_stats"][FROZEN][name]
        swapped = {
            kind: nested(flat(without_frozen(variables[kind])) | flat(head))
            for kind, head in heads.items()
        }
        is_training = flax.core.scope.in_filter(options.get("mutable", False), "batch_stats")
        options = {**options, "mutable": _OF_EACH_HEAD if is_training else ["params"]}
        with nn.intercept_methods(self._interceptor(_recorded)):
            _, changed = self.original.apply({**variables, **swapped}, *inputs, **options)
        outputs = {path: x for path, x in flat(changed["params"]).items() if _OUTPUT in path}
        statistics = flat(changed.get("batch_stats", {}))
        return outputs, nested({k: x for k, x in statistics.items() if self.is_in_head(k)})

    def _summed(self, layer: nn.Module, key: str, outputs: Array) -> Array:
        # In this order the sum is exact, both with blank heads and just after an injection.
        for number in range(self.injections):
            outputs = outputs - layer.get_variable("params", f"{key} anchor_{number}")
            outputs = outputs + layer.get_variable("params", f"{key} old_{number}")
        return outputs

    def _interceptor(self, at_output: Callable[[nn.Module, str, Array], Array]) -> Interceptor:
        calls: collections.Counter[str] = collections.Counter()
        head_outputs = self.head_outputs

        def intercept(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            layer = context.module
            if context.method_name != "__call__" or not is_linear_layer(layer):
                return method(*args, **kwargs)
            path = "/".join(layer.path)
            if path in self.unbiased:
                object.__setattr__(layer, "use_bias", False)  # flax copies modules for each apply
            outputs = method(*args, **kwargs)
            if path in self.normalized:
                return nn.LayerNorm(parent=layer.scope.push(ADDED_NORM, reuse=True))(outputs)
            if path in head_outputs:
                calls[path] += 1
                return at_output(layer, f"{_OUTPUT} {calls[path]}", outputs)
            return outputs

        return intercept


def _computed_once(outputs: Any) -> Any:
    """Keeps XLA from summing the heads a second time, for a minimum over critics.

    The two sums may round differently. The gradient of the minimum divides by the number of values
    that equal it, and would then be NaN.
    """
    return jax.lax.optimization_barrier(outputs) if isinstance(outputs, jax.Array) else outputs


def _recorded(layer: nn.Module, key: str, outputs: Array) -> Array:
    layer.put_variable("params", key, outputs)
    return outputs


def apply_listening(
    module: Any, listener: Interceptor, variables: Any, *inputs: Any, **options: Any
) -> Any:
    """Applies a net's module, remodelled or not, with `listener` as a flax interceptor."""
    if isinstance(module, Remodelled):
        return module.apply(variables, *inputs, listener=listener, **options)
    with nn.intercept_methods(listener):
        return module.apply(variables, *inputs, **options)


def flat(tree: Any) -> dict[str, Array]:
    """Returns the arrays of nested dicts by path."""
    return dict(traverse_util.flatten_dict(tree, sep="/"))


def nested(arrays: Mapping[str, Array]) -> Any:
    """Returns nested dicts, from arrays by path."""
    return traverse_util.unflatten_dict(dict(arrays), sep="/")
