"""Gradient norms, which `descend` gives in every update but which only a logged update needs.

They take 3% of an update on a CPU. Leaving them out of a second program could change how XLA
rounds the rest, and logging must change no bit. So one program holds them under a `cond`.
"""

import contextvars
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax

from jaxrl.types import Array, Metrics

T = TypeVar("T")

_noted: contextvars.ContextVar[list[tuple[Array, Any]]] = contextvars.ContextVar("gradient norms")


def gradient_norm(grads: Any) -> Array:
    """Returns the L2 norm of a pytree, and notes it for `with_norms_only_if`."""
    norm = optax.tree.norm(grads)
    _noted.get([]).append((norm, grads))
    return norm


def with_norms_only_if(wanted: Array, update: Callable[[], tuple[T, Metrics]]) -> tuple[T, Metrics]:
    """Calls `update`. Its metrics that are gradient norms become 0 unless `wanted` is true.

    Only the metrics are replaced, so an agent that trains on a norm still gets the real one.
    """
    noted: list[tuple[Array, Any]] = []
    token = _noted.set(noted)
    try:
        result, metrics = update()
    finally:
        _noted.reset(token)
    grads_of = {name: grads for name, x in metrics.items() for norm, grads in noted if x is norm}
    norms = jax.lax.cond(
        wanted,
        lambda: {name: optax.tree.norm(grads) for name, grads in grads_of.items()},
        lambda: {name: jnp.zeros_like(metrics[name]) for name in grads_of},
    )
    return result, metrics | norms
