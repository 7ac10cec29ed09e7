"""Normalize-and-Project (Lyle et al., 2024, arXiv:2407.01800)."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import jax.numpy as jnp

from jaxrl.errors import UserError
from jaxrl.fields import Fraction
from jaxrl.hyperparameters import static
from jaxrl.networks import State
from jaxrl.networks.remodelled import ADDED_NORM, Remodelled
from jaxrl.plasticity.base import Memory, Regularizer
from jaxrl.plasticity.context import Context
from jaxrl.plasticity.remodelling import Change
from jaxrl.plasticity.weights import Selection, Weights, layer_of, weights_of, with_weights
from jaxrl.types import Array


class _Held(NamedTuple):
    """Arrays that are rescaled together, with one factor for each member of an ensemble."""

    measured: tuple[str, ...]  # whose joint norm is held
    members: int  # how many leading axes are those of an ensemble
    following: tuple[str, ...] = ()  # which only take the same factor


class NormalizeAndProject(Regularizer):
    """Normalize-and-Project: normalises before each nonlinearity, and holds the weights' norms.

    After each update, W ← W ‖W₀‖ / ‖W‖ for each hidden layer's kernel, in the Frobenius norm.
    Output layers are left alone. Growing weights then no longer lower the effective learning rate.

    Attributes:
        normalize: Whether a LayerNorm is added wherever a nonlinearity follows a hidden layer with
            no normalisation between. That layer loses its bias.
        first_bias: "keep" spares the bias of a layer that reads the net's inputs, without which the
            net could not tell x from 2x. "drop" does not.
        scale_offset: "project" holds each normalisation's scales and offsets at their initial joint
            norm, which suits ReLUs. "decay" moves them towards 1 and 0. "free" does neither.
        decay: The share of that way which "decay" covers in each update.
    """

    normalize: bool = static(True)
    first_bias: Literal["keep", "drop"] = static("keep")
    scale_offset: Literal["project", "decay", "free"] = static("project")
    decay: Fraction = 1e-4

    def _change(self) -> Change:
        return Change(self.layers, self.exclude, self.normalize, self.first_bias)

    def _require_fit(self, state: State, selection: Selection) -> str | None:
        everything = Selection(("*",), (), ())
        kernels = [x.measured[0] for x in _kernels(state, everything)]
        norms = [x.measured[0] for x in _norms(state, everything)]
        idle = selection.idle_patterns(kernels + norms)
        if idle or not any(path in selection for path in kernels):
            raise UserError(
                f"{(idle or self.layers)[0]!r} selects no hidden Dense or Conv layer, and output "
                "layers are never projected. Choose other layers."
            )
        return _unknown_matrices(state, selection)

    def init(self, state: State, context: Context) -> Memory:
        weights = weights_of(state)
        return {x.measured[0]: _norm(weights, x) for x in self._held(state, context.selection)}

    def after_update(self, state: State, memory: Memory, context: Context) -> tuple[State, Memory]:
        weights, changed = weights_of(state), {}
        for held in self._held(state, context.selection):
            initial, present = memory[held.measured[0]], _norm(weights, held)
            # A kernel that starts at zero, as a residual block's may, must be free to grow.
            factor = jnp.where((initial > 0) & (present > 0), initial / present, 1)
            for path in (*held.measured, *held.following):
                axes = tuple(range(held.members, weights[path].ndim))
                changed[path] = weights[path] * jnp.expand_dims(factor, axes)
        if self.scale_offset == "decay":
            for held in _norms(state, context.selection):
                for path, rest in zip(held.measured, (1, 0), strict=False):
                    changed[path] = weights[path] + self.decay * (rest - weights[path])
        return with_weights(state, changed), memory

    def _held(self, state: State, selection: Selection) -> list[_Held]:
        norms = _norms(state, selection) if self.scale_offset == "project" else ()
        return [*_kernels(state, selection), *norms]


def _norm(weights: Weights, held: _Held) -> Array:
    """Returns the joint L2 norm of each member's arrays, `(*members)`."""
    arrays = [weights[path] for path in held.measured]
    return jnp.sqrt(sum(jnp.square(x).sum(tuple(range(held.members, x.ndim))) for x in arrays))


def _modules(state: State) -> dict[str, Remodelled]:
    return {k: net.module for k, net in sorted(state.items()) if isinstance(net.module, Remodelled)}


def _kernels(state: State, selection: Selection) -> Iterator[_Held]:
    weights = weights_of(state)
    for name, module in _modules(state).items():
        for layer in module.wiring.layers:
            kernel, bias = (f"{name}/{layer.path}/{x}" for x in ("kernel", "bias"))
            if kernel in selection and not layer.is_output:
                # Before a normalisation, rescaling both leaves the net's outputs as they were.
                is_normalized = layer.is_normalized or layer.path in module.normalized
                following = (bias,) if is_normalized and bias in weights else ()
                yield _Held((kernel,), weights[kernel].ndim - layer.axes, following)


def _norms(state: State, selection: Selection) -> Iterator[_Held]:
    weights = weights_of(state)
    for name, module in _modules(state).items():
        own = [(path, axes, f"{path}/scale") for path, axes in module.wiring.norms]
        added = [(f"{path}/{ADDED_NORM}", 1, f"{path}/kernel") for path in module.normalized]
        for path, axes, selected_with in own + added:
            scale, offset = (f"{name}/{path}/{x}" for x in ("scale", "bias"))
            if f"{name}/{selected_with}" in selection:
                measured = (scale, offset) if offset in weights else (scale,)
                yield _Held(measured, weights[scale].ndim - axes)


def _unknown_matrices(state: State, selection: Selection) -> str | None:
    """Names the selected matrices that belong to no layer which can be normalised."""
    known = {
        f"{name}/{path}"
        for name, module in _modules(state).items()
        for path in (
            *(layer.path for layer in module.wiring.layers),
            *(path for path, _ in module.wiring.norms),
            *(f"{path}/{ADDED_NORM}" for path in module.normalized),
        )
    }
    matrices = (k for k, x in weights_of(state).items() if x.ndim >= 2)
    if others := [path for path in matrices if path in selection and layer_of(path) not in known]:
        return (
            "neither normalises nor projects these arrays, which belong to no plain nn.Dense or "
            f"nn.Conv: {', '.join(others)}."
        )
    return None
