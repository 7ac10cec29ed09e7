"""Computes gradient norms only in the updates that are logged.

`descend` reports a norm in every update, and the norms take 3% of an update on a CPU. A second
program without them might round the rest differently, and logging must change no bit. So there is
one program, which computes them under a `cond`.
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
    """Returns the L2 norm of a pytree, and records it so that `with_norms_only_if` can skip it."""
    norm = optax.tree.norm(grads)
    _noted.get([]).append((norm, grads))
    return norm


def with_norms_only_if(wanted: Array, update: Callable[[], tuple[T, Metrics]]) -> tuple[T, Metrics]:
    """Calls `update`, and replaces the gradient norms among its metrics by 0 unless `wanted`.

    Only the metrics are replaced, so an agent that trains on a norm still gets the real one.
    """
    noted: list[tuple[Array, Any]] = []
    token = _noted.set(noted)
    try:
        result, metrics = update()
    finally:
        _noted.reset(token)
    grads_by_id = {id(norm): grads for norm, grads in noted}
    grads_of = {name: grads_by_id[id(x)] for name, x in metrics.items() if id(x) in grads_by_id}
    norms = jax.lax.cond(
        wanted,
        lambda: {name: optax.tree.norm(grads) for name, grads in grads_of.items()},
        lambda: {name: jnp.zeros_like(metrics[name]) for name in grads_of},
    )
    return result, metrics | norms
