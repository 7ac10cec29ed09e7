"""Nothing but square float32 matmuls of the size given. Its work is counted in operations."""

import itertools
import sys

import jax
import jax.numpy as jnp

from benchmarks.work import Reporter

CHAIN = 8


@jax.jit
def multiply(x: jax.Array, by: jax.Array) -> jax.Array:
    for _ in range(CHAIN):
        x = x @ by
    return x


def main() -> None:
    size, report = int(sys.argv[1]), Reporter()
    x, average = jnp.ones((size, size)), jnp.full((size, size), 1 / size)
    for calls in itertools.count(1):
        x = multiply(x, average).block_until_ready()
        report(calls * CHAIN * 2 * size**3)


if __name__ == "__main__":
    main()
