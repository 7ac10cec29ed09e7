"""Computes a large mean and its gradient a few rows at a time, to stay within the CPU's cache."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.networks.net import Net
from jaxrl.types import Array


def mean_in_pieces(
    function: Callable[..., Array], agent: Any, net: Net, *rows: Array, at_most: int
) -> Array:
    """Computes `function(agent, net, *rows)` as a mean over equal pieces of the batch.

    The batch is taken whole on an accelerator, if it does not divide into pieces of a useful size,
    or if the net has dropout or batch statistics.

    Args:
        function: Returns a scalar, which must be a mean over the rows.
        agent: The hyperparameters that `function` needs.
        net: The net whose online weights receive gradients. Nothing else does.
        *rows: Arrays `(batch_size, ...)`.
        at_most: The largest number of rows in a piece.

    Returns:
        The scalar mean over all rows.
    """
    count = len(rows[0])
    size = max(size for size in range(1, at_most + 1) if count % size == 0)
    agent, rows = jax.lax.stop_gradient((agent, rows))
    if jax.default_backend() != "cpu" or size == count or 4 * size <= at_most or net.has_modes:
        return function(agent, net, *rows)
    module = net.module

    def of_piece(params: Any, agent: Any, piece: Any) -> Array:
        return function(agent, Net(module, params, opt_state=None), *piece) * (size / count)

    @jax.custom_vjp
    def total(params: Any, agent: Any, pieces: Any) -> Array:
        return jax.lax.map(lambda piece: of_piece(params, agent, piece), pieces).sum()

    def forward(params: Any, agent: Any, pieces: Any) -> tuple[Array, Any]:
        def add(sums: Any, piece: Any) -> tuple[Any, None]:
            value_and_grads = jax.value_and_grad(of_piece)(params, agent, piece)
            return jax.tree.map(jnp.add, sums, value_and_grads), None

        zeros = (jnp.float32(0), jax.tree.map(jnp.zeros_like, params))
        return jax.lax.scan(add, zeros, pieces)[0]

    def backward(grads: Any, slope: Array) -> tuple[Any, None, None]:
        return jax.tree.map(lambda grad: slope * grad, grads), None, None

    total.defvjp(forward, backward)
    return total(net.params, agent, [x.reshape(-1, size, *x.shape[1:]) for x in rows])
