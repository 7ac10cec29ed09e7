"""Follows a NaN or an infinity back to the operation that made it.

A traced function is run one operation at a time, and each array that is not finite carries its
origin along. So a NaN that a `where` discards, or the -inf of a mask, is never blamed.
"""

import os
import traceback
from collections.abc import Sequence
from typing import Any, NamedTuple

import flax
import jax
import numpy as np
import optax
from jax.extend.core import Literal

from jaxrl.training.divergence.findings import culprit_of, fault_in, is_float, output_order
from jaxrl.training.divergence.scenes import Scene
from jaxrl.training.named_arrays import to_named
from jaxrl.training.regime import Regime

_LIBRARIES = tuple(os.path.dirname(x.__file__ or "") + os.sep for x in (jax, flax, optax))
_THIS_PACKAGE = os.path.dirname(__file__) + os.sep
_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint"}
Frame = tuple[str, int, str, None]  # as `traceback.format_list` takes it


class Origin(NamedTuple):
    """The operation that made a value NaN or infinite, or the input that was so already."""

    value: str  # "NaN" or "infinite"
    name: str  # of JAX's primitive, or the path of the input
    frames: tuple[Frame, ...] = ()  # outermost first, and without those of libraries
    operands: tuple[str, ...] = ()  # described in words
    is_backward: bool = False  # whether it is part of a gradient's backward pass
    infinity: "Origin | None" = None  # the origin of the infinity from which this NaN was made


class _Value(NamedTuple):
    array: Any
    origin: Origin | None = None


class _Program(NamedTuple):
    """The parts of a closed jaxpr that `_run` reads."""

    constvars: Sequence[Any]
    invars: Sequence[Any]
    eqns: Sequence[Any]
    outvars: Sequence[Any]
    consts: Sequence[Any]


def explanation(scene: Scene, regime: Regime, outputs: Any) -> str:
    """Says which of a scene's `outputs` was first not finite, and which line made it so."""
    with jax.disable_jit():  # or an operation in an inner function would not know its caller
        traced, shapes = scene.traced(regime)
    order = output_order(traced.jaxpr, shapes)
    if (culprit := culprit_of(scene, outputs, order)) is None:
        return "Made alone, it gives no new NaN or infinity."
    origin = origin_of(traced, to_named(scene.arguments), list(order).index(culprit.array))
    if origin is None:
        return f"It gives {culprit.text}, but only when compiled, so no one line is to blame."
    return f"It gives {culprit.text}.\n{_account(origin)}"


def _account(origin: Origin) -> str:
    """Explains where a NaN or an infinity came from. An infinity that caused it comes first."""
    earlier = f"{_account(origin.infinity)}\n" if origin.infinity else ""
    value = "The NaN" if origin.value == "NaN" else "An infinity"
    if not origin.frames:
        return f"{earlier}{value} was in its input {origin.name.removeprefix('run/')} already."
    part = "the gradient of the last" if origin.is_backward else "the last"
    lines = "".join(traceback.format_list(list(origin.frames)))
    operands = f" of {' and '.join(origin.operands)}" if origin.operands else ""
    return (
        f"{earlier}{value} was made by {part} of these lines:\n{lines}"
        f"  The operation was {origin.name}{operands}."
    )


def origin_of(traced: Any, inputs: dict[str, Any], output: int) -> Origin | None:
    """Runs a closed jaxpr on its named inputs, and returns one output's origin, if it has one."""
    # Each operation is compiled by itself, so leave out those that the output does not need.
    result = traced.jaxpr.outvars[output]
    needed, equations = {id(result)}, []
    for equation in reversed(traced.jaxpr.eqns):
        if not needed.isdisjoint(map(id, equation.outvars)):
            needed.update(map(id, equation.invars))
            equations.append(equation)
    values = [
        _Value(x, Origin(fault, k) if (fault := fault_in(x)) else None) for k, x in inputs.items()
    ]
    jaxpr = traced.jaxpr
    program = _Program(jaxpr.constvars, jaxpr.invars, equations[::-1], [result], traced.consts)
    return _run(program, values, ())[0].origin


def _run(traced: Any, inputs: Sequence[_Value], callers: tuple[Frame, ...]) -> list[_Value]:
    jaxpr = getattr(traced, "jaxpr", traced)
    constants = map(_Value, getattr(traced, "consts", ()))
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

    def read(variable: Any) -> _Value:
        return _Value(variable.val) if isinstance(variable, Literal) else known[variable]

    last_use = {id(x): equation for equation in jaxpr.eqns for x in equation.invars}
    last_use |= {id(x): None for x in jaxpr.outvars}
    for equation in jaxpr.eqns:
        if equation.outvars:  # or it only prints
            results = _apply(equation, list(map(read, equation.invars)), callers)
            known.update(zip(equation.outvars, results, strict=True))
        for variable in equation.invars:  # all activations together might not fit in memory
            if last_use[id(variable)] is equation and not isinstance(variable, Literal):
                known.pop(variable, None)
    return list(map(read, jaxpr.outvars))


def _apply(equation: Any, inputs: list[_Value], callers: tuple[Frame, ...]) -> list[_Value]:
    primitive, options = equation.primitive, equation.params
    if primitive.name == "cond":
        branch = options["branches"][int(inputs[0].array)]
        return _run(branch, inputs[1:], _frames(equation) or callers)
    if primitive.name in _CALLS:
        called = options["jaxpr"] if "jaxpr" in options else options["call_jaxpr"]
        return _run(called, inputs, _frames(equation) or callers)
    results = primitive.bind(*(x.array for x in inputs), **options)
    values = []
    for result in results if primitive.multiple_results else [results]:
        fault = fault_in(result)
        origin = _origin(equation, inputs, fault, callers) if fault else None
        values.append(_Value(result, origin))
    return values


def _origin(equation: Any, inputs: list[_Value], fault: str, callers: tuple[Frame, ...]) -> Origin:
    sources = inputs
    if equation.primitive.name == "select_n":  # only the entries that are chosen count
        choice, *cases = inputs
        chosen = (np.where(np.asarray(choice.array) == n, x.array, 0) for n, x in enumerate(cases))
        sources = [x for x, entries in zip(cases, chosen, strict=True) if fault_in(entries)]
    earlier = [x.origin for x in sources if x.origin]
    if same := [x for x in earlier if x.value == fault]:
        return same[0]
    return Origin(
        fault,
        equation.primitive.name,
        _frames(equation) or callers,
        tuple(summary(x.array) for x in inputs if is_float(x.array)),
        "transpose" in str(equation.source_info.name_stack),
        earlier[0] if earlier else None,
    )


def _frames(equation: Any) -> tuple[Frame, ...]:
    """Returns the lines that led to an operation, from the scene's call on."""
    frames = []
    for frame in getattr(equation.source_info.traceback, "frames", ()):  # innermost first
        if frame.file_name.startswith(_THIS_PACKAGE):
            break
        if not frame.file_name.startswith((*_LIBRARIES, "<")) or "ipython" in frame.file_name:
            frames.append((frame.file_name, frame.line_num, frame.function_name, None))
    return tuple(reversed(frames))


def summary(array: Any) -> str:
    """Describes an array's values, as in "-3.5" or "[256, 4] from -1 to 2.5e+19"."""
    array = np.asarray(array).astype(float)
    numbers = array[~np.isnan(array)]
    if array.size == 1:
        return f"{array.item():.4g}"
    extent = f" from {numbers.min():.4g} to {numbers.max():.4g}" if numbers.size else ""
    nans = f" with {array.size - numbers.size:,} NaN" if numbers.size < array.size else ""
    return f"{list(array.shape)}{extent}{nans}"
