"""Computes a function of a batch, or its gradient, a few rows at a time, within the CPU's cache."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.networks.net import Net
from jaxrl.types import Array


def map_in_pieces(function: Callable[[Any], Array], rows: Any, *, at_most: int) -> Array:
    """Computes `function(rows)` in equal pieces of the batch, or whole on an accelerator.

    Args:
        function: Returns an array `(batch_size, ...)`, and treats each row by itself.
        rows: An array `(batch_size, ...)`, or a tree of them.
        at_most: The largest number of rows in a piece.
    """
    size = _piece_size(rows, at_most)
    if size == _count(rows):
        return function(rows)
    return _joined(jax.lax.map(function, _split(rows, size)))


def mean_in_pieces(
    function: Callable[..., Any],
    agent: Any,
    net: Net,
    *rows: Any,
    at_most: int,
    has_aux: bool = False,
) -> Any:
    """Computes `function(agent, net, *rows)` as a mean over equal pieces of the batch.

    The batch is taken whole on an accelerator, if it does not divide into pieces of a useful size,
    or if the net has dropout, batch statistics or constants.

    Args:
        function: Returns a scalar, which must be a mean over the rows.
        agent: The hyperparameters that `function` needs, or any other tree of its constants.
        net: The net whose online weights receive gradients. Nothing else does.
        *rows: Arrays `(batch_size, ...)`, or trees of them.
        at_most: The largest number of rows in a piece.
        has_aux: Whether `function` also returns an array `(batch_size, ...)`, for use without a
            gradient.

    Returns:
        The scalar mean over all rows. With `has_aux`, that and the array.
    """
    count, size = _count(rows), _piece_size(rows, at_most)
    agent, rows = jax.lax.stop_gradient((agent, rows))
    if size == count or 4 * size <= at_most or net.has_modes or net.constants:
        return function(agent, net, *rows)
    module = net.module

    def of_piece(params: Any, agent: Any, piece: Any) -> tuple[Array, Any]:
        result = function(agent, Net(module, params, opt_state=None), *piece)
        mean, aux = result if has_aux else (result, None)
        return mean * (size / count), aux

    @jax.custom_vjp
    def total(params: Any, agent: Any, pieces: Any) -> tuple[Array, Any]:
        shares, aux = jax.lax.map(lambda piece: of_piece(params, agent, piece), pieces)
        return shares.sum(), aux

    def forward(params: Any, agent: Any, pieces: Any) -> tuple[Any, Any]:
        def add(sums: Any, piece: Any) -> tuple[Any, Any]:
            (value, aux), grads = jax.value_and_grad(of_piece, has_aux=True)(params, agent, piece)
            return jax.tree.map(jnp.add, sums, (value, grads)), aux

        zeros = (jnp.float32(0), jax.tree.map(jnp.zeros_like, params))
        (value, grads), aux = jax.lax.scan(add, zeros, pieces)
        return (value, aux), grads

    def backward(grads: Any, slopes: tuple[Array, Any]) -> tuple[Any, None, None]:
        return jax.tree.map(lambda grad: slopes[0] * grad, grads), None, None

    total.defvjp(forward, backward)
    mean, aux = total(net.params, agent, _split(rows, size))
    return (mean, _joined(aux)) if has_aux else mean


def _count(rows: Any) -> int:
    return len(jax.tree.leaves(rows)[0])


def _piece_size(rows: Any, at_most: int) -> int:
    count = _count(rows)
    # Without jit, as in the search for a NaN, a loop over pieces would be unrolled.
    if jax.default_backend() != "cpu" or jax.config.values["jax_disable_jit"]:
        return count
    return max(size for size in range(1, at_most + 1) if count % size == 0)


def _split(rows: Any, size: int) -> Any:
    return jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), rows)


def _joined(pieces: Array) -> Array:
    return pieces.reshape(-1, *pieces.shape[2:])
