"""Finds where each layer's outputs go within one flax module, by reading its traced program.

Nothing is compiled or computed, so this can be part of an agent's `init`. Paths are those within
the module, as in `q1/trunk/hidden_0`.
"""

import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.extend
from jax.ad_checkpoint import checkpoint_name

from jaxrl.networks.normalization import BatchNorm, BatchRenorm
from jaxrl.types import Array

_FLAX_NORMS = (nn.LayerNorm, nn.RMSNorm, nn.BatchNorm, nn.GroupNorm, nn.InstanceNorm)
NORMS = (*_FLAX_NORMS, BatchNorm, BatchRenorm)

_LINEAR = {
    *("add", "add_any", "sub", "neg", "reduce_sum", "reduce_window_sum", "cumsum", "select_n"),
    *("reshape", "transpose", "broadcast_in_dim", "squeeze", "rev", "pad", "gather", "tile"),
    *("concatenate", "stack", "unstack", "slice", "dynamic_slice", "split"),
    *("convert_element_type", "copy", "name", "stop_gradient", "optimization_barrier"),
}
_MATRIX_PRODUCTS = {"dot_general", "conv_general_dilated"}
_INTO, _OUT_OF, _INTO_NORM = "into layer", "out of layer", "into norm"


class Layer(NamedTuple):
    """A Dense or Conv layer, and what follows it."""

    path: str
    axes: int  # of one kernel. Any axes before these are those of an ensemble
    readers: tuple[str, ...]  # the next Dense and Conv layers
    norms: tuple[str, ...]  # the normalisations on the way to them
    is_first: bool  # whether it reads the module's inputs alone
    is_output: bool
    is_normalized: bool  # whether a normalisation comes before any nonlinearity
    is_activated: bool  # whether a nonlinearity comes before any normalisation
    leaves_module: bool  # whether anything other than `readers` uses its outputs


class Wiring(NamedTuple):
    """The layers of one module."""

    layers: tuple[Layer, ...]
    norms: tuple[tuple[str, int], ...]  # each one's path, and the axes of one member's scale


def is_linear_layer(module: nn.Module) -> bool:
    """Returns whether the module is a plain Dense or Conv."""
    # Not isinstance: a transform makes a subclass whose own __call__ wraps the original layer's.
    return type(module).__call__ in (nn.Dense.__call__, nn.Conv.__call__)


def wiring_of(module: nn.Module, variables: Any, inputs: Sequence[Any]) -> Wiring:
    """Traces one call of a module, and describes its layers.

    Args:
        module: The flax module.
        variables: Its variable collections, which may be traced.
        inputs: Example inputs.
    """
    marker, flow = _Marker(), _Flow()
    with nn.intercept_methods(marker):
        program = jax.make_jaxpr(lambda: module.apply(variables, *inputs))().jaxpr
    leaving = {path for sources in flow.through(program, []) for path, _ in sources}
    read = {path for readers in flow.readers.values() for path in readers}

    def described(path: str, axes: int) -> Layer:
        is_activated = path in flow.activated
        # A net that is only an encoder ends in features, and not in an output layer.
        gives_features = flow.norms[path] or path in flow.multiplied or (axes > 2 and is_activated)
        return Layer(
            path,
            axes,
            readers=tuple(sorted(flow.readers[path])),
            norms=tuple(sorted(flow.norms[path])),
            is_first=path not in read,
            is_output=not (flow.readers[path] or gives_features),
            is_normalized=path in flow.normalized,
            is_activated=is_activated,
            leaves_module=path in leaving or path in flow.multiplied,
        )

    layers = tuple(described(path, axes) for path, axes in marker.layers.items())
    return Wiring(layers, tuple(marker.norms.items()))


class _Marker:
    """A flax interceptor that names the values which enter and leave each layer."""

    def __init__(self) -> None:
        self.layers: dict[str, int] = {}
        self.norms: dict[str, int] = {}
        self._is_off = False

    def __call__(self, method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        module = context.module
        if context.method_name != "__call__" or not args or self._is_off:
            return method(*args, **kwargs)
        path = "/".join(module.path)

        def marked(x: Array, kind: str) -> Array:
            return checkpoint_name(x, f"{kind}:{path}")

        if isinstance(module, nn.WeightNorm):  # it rewrites all parameters beneath it
            self._is_off = True
            outputs = method(*args, **kwargs)
            self._is_off = False
            return outputs
        if is_linear_layer(module) and path:
            self.layers[path] = module.get_variable("params", "kernel").ndim
            return marked(method(marked(args[0], _INTO), *args[1:], **kwargs), _OUT_OF)
        if isinstance(module, NORMS):
            if module.has_variable("params", "scale"):
                self.norms[path] = module.get_variable("params", "scale").ndim
            return method(marked(args[0], _INTO_NORM), *args[1:], **kwargs)
        return method(*args, **kwargs)


# The layers that a value comes from, each with whether only linear operations lie between.
_Sources = frozenset[tuple[str, bool]]


class _Flow:
    """Follows each layer's outputs through a marked program, and notes what they meet."""

    def __init__(self) -> None:
        self.readers: dict[str, set[str]] = collections.defaultdict(set)
        self.norms: dict[str, set[str]] = collections.defaultdict(set)
        self.normalized: set[str] = set()
        self.activated: set[str] = set()
        self.multiplied: set[str] = set()  # by a matrix that is no Dense's or Conv's

    def through(self, program: Any, inputs: Sequence[_Sources]) -> list[_Sources]:
        """Returns the sources of each of a program's results, given those of its arguments."""
        known = dict(zip(program.invars, inputs, strict=True))

        def sources(value: Any) -> _Sources:
            is_literal = isinstance(value, jax.extend.core.Literal)
            return frozenset() if is_literal else known.get(value, frozenset())

        for equation in program.eqns:
            results = self._results(equation, [sources(x) for x in equation.invars])
            known |= zip(equation.outvars, results, strict=True)
        return [sources(x) for x in program.outvars]

    def _results(self, equation: Any, given: list[_Sources]) -> list[_Sources]:
        inner = list(jax.extend.core.jaxprs_in_params(equation.params))
        counts = [(len(x.invars), len(x.outvars)) for x in inner]
        if counts != [(len(given), len(equation.outvars))]:
            return [self._result(equation, given)] * len(equation.outvars)
        results = self.through(inner[0], given)
        if equation.primitive.name == "scan":  # whose carry comes round again
            for result, argument in enumerate(_carried_arguments(equation, inner[0])):
                given[argument] |= results[result]
            results = self.through(inner[0], given)
        return results

    def _result(self, equation: Any, given: list[_Sources]) -> _Sources:
        name, every = equation.primitive.name, frozenset[tuple[str, bool]]().union(*given)
        direct = {path for path, is_direct in every if is_direct}
        indirect = frozenset((path, False) for path, _ in every)
        kind, _, marked = (equation.params["name"] if name == "name" else "").partition(":")
        if kind == _OUT_OF:
            return frozenset({(marked, True)})
        if kind == _INTO:
            for path, _ in every:
                self.readers[path].add(marked)
            return frozenset()
        if kind == _INTO_NORM:
            self.normalized |= direct
            for path, _ in every:
                self.norms[path].add(marked)
            return indirect
        factors = [x for x, sources in zip(equation.invars, given, strict=True) if not sources]
        if name in _MATRIX_PRODUCTS and factors and factors[0].aval.ndim >= 2:
            self.multiplied |= {path for path, is_direct in every if not is_direct}
        is_scaling = name in ("mul", *_MATRIX_PRODUCTS) and factors
        if name in _LINEAR or is_scaling or (name == "div" and not given[1]):
            return every
        self.activated |= direct
        return indirect


def _carried_arguments(scan: Any, body: Any) -> range:
    """Returns the positions of a scan's carry among its arguments. Its results begin with it.

    JAX's versions record these differently, so they are found from the shapes: the arguments are
    constants, carry and stacked values, and only the last have one more axis than in the body.
    """

    def count_unstacked(outside: Sequence[Any], inside: Sequence[Any]) -> int:
        return sum(x.aval.ndim == y.aval.ndim for x, y in zip(outside, inside, strict=True))

    end = count_unstacked(scan.invars, body.invars)
    return range(end - count_unstacked(scan.outvars, body.outvars), end)
