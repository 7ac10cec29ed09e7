"""Makes unmodified networks multiply matrices with bfloat16 operands and float32 sums."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.types import Array


@contextlib.contextmanager
def bfloat16_matmuls() -> Iterator[None]:
    """Rounds the operands of each plain `nn.Dense` that is traced inside, and of its gradients.

    Other matmuls only get a precision hint, which XLA ignores on a CPU.
    """
    with nn.intercept_methods(_round_dense), jax.default_matmul_precision("bfloat16"):
        yield


def _round_dense(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    layer = context.module
    is_plain_dense = type(layer) is nn.Dense and layer.dtype is None and layer.dot_general is None
    if is_plain_dense and args and layer.has_variable("params", "kernel"):
        # The layer itself is still called, since other interceptors may wait for that.
        object.__setattr__(layer, "dot_general", _dot_general)
    return method(*args, **kwargs)


def _dot_general(inputs: Array, kernel: Array, *_: Any, **__: Any) -> Array:
    return _matmul(jnp.float32(inputs), kernel)


def _product(subscripts: str, *operands: Array) -> Array:
    rounded = (operand.astype(jnp.bfloat16) for operand in operands)
    return jnp.einsum(subscripts, *rounded, preferred_element_type=jnp.float32)


# JAX's own backward pass would multiply in float32, and then round the resulting gradients.
@jax.custom_vjp
def _matmul(inputs: Array, kernel: Array) -> Array:
    return _product("...i,io->...o", inputs, kernel)


def _forward(inputs: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    return _matmul(inputs, kernel), (inputs, kernel)


def _backward(saved: tuple[Array, Array], slopes: Array) -> tuple[Array, Array]:
    inputs, kernel = saved
    return _product("...o,io->...i", slopes, kernel), _product("...i,...o->io", inputs, slopes)


_matmul.defvjp(_forward, _backward)
