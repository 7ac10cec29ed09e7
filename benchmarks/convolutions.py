"""Times ways to compute an encoder's convolutions on one CPU thread, as a worker runs them."""

import argparse
import functools
import itertools
import os
import time

from jaxrl.config.settings import Settings
from jaxrl.launch.runtime import worker_environment
from jaxrl.system.machine import this_machine

os.environ.update(worker_environment(this_machine(), Settings(), index=0, workers=1))
os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.networks import convolutions
from jaxrl.types import Array

# The side of an image, the channels from its own on, the strides and the padding.
ENCODERS = {
    "drq": (64, (3, 32, 64, 128, 256), (2, 2, 2, 2), "SAME"),
    "drq_v2": (84, (9, 32, 32, 32, 32), (2, 1, 1, 1), "VALID"),
}
LAYOUT = {"dimension_numbers": ("NHWC", "HWIO", "NHWC")}
BY_XLA = functools.partial(jax.lax.conv_general_dilated, **LAYOUT)
OURS = functools.partial(convolutions._convolve, **LAYOUT)
# The convolution, and how many rows pass through all layers together.
WAYS = {
    "XLA's": (BY_XLA, None),
    "XLA's, 16 rows at a time": (BY_XLA, 16),
    "Patches and a matmul": (convolutions._by_matmul, None),
    "Patches and a matmul, 16 rows at a time": (convolutions._by_matmul, 16),
    "`conv`": (OURS, None),
    "`conv`, 16 rows at a time": (OURS, 16),
}


def seconds(encoder: str, way: str, batch_size: int, width: int, with_gradient: bool) -> float:
    """The least CPU time for one run's batch, in two calls of a loop like that of training."""
    (side, channels, strides, padding), (convolve, rows) = ENCODERS[encoder], WAYS[way]
    rng = np.random.default_rng(0)
    shapes = [(width, 3, 3, *pair) for pair in itertools.pairwise(channels)]
    kernels = [jnp.float32(rng.normal(0, 0.05, shape)) for shape in shapes]
    shape = (width, batch_size // (rows or batch_size), rows or batch_size, side, side, channels[0])
    pieces = jnp.array(rng.integers(256, size=shape, dtype=np.uint8))

    def loss(kernels: list[Array], images: Array) -> Array:
        x = images / 255
        for kernel, stride in zip(kernels, strides, strict=True):
            x = jax.nn.relu(convolve(x, kernel, (stride, stride), padding))
        return (x**2).mean()

    def step(kernels: list[Array], images: Array) -> list[Array]:
        changes = jax.grad(loss)(kernels, images) if with_gradient else [loss(kernels, images)] * 4
        return [x - 1e-9 * change for x, change in zip(kernels, changes, strict=True)]

    def loop(kernels: list[Array], pieces: Array, count: Array) -> list[Array]:
        return jax.lax.fori_loop(0, count, lambda i, x: step(x, pieces[i]), kernels)

    inputs = kernels, pieces, shape[1]
    compiled, times = jax.jit(jax.vmap(loop, (0, 0, None))).lower(*inputs).compile(), []
    for _ in range(2):
        began = time.process_time()
        jax.block_until_ready(compiled(*inputs))
        times.append(time.process_time() - began)
    return min(times) / width


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.convolutions", description=__doc__)
    parser.add_argument("--batch_size", type=int, default=64, help="a multiple of 16")
    batch_size = parser.parse_args().batch_size
    if batch_size < 16 or batch_size % 16:
        parser.error("--batch_size must be a multiple of 16.")
    columns = [("drq", 1), ("drq", 2), ("drq_v2", 1)]
    print("CPU milliseconds for an image: forward / forward and backward.\n")
    print("| Way |", *(f"{name}, width {width} |" for name, width in columns))
    print("|---" * 4 + "|")
    for way in WAYS:
        print(f"| {way} |", end="", flush=True)
        for name, width in columns:
            both = (seconds(name, way, batch_size, width, x) / batch_size for x in (False, True))
            print(" {:.2f} / {:.2f} |".format(*(1000 * x for x in both)), end="", flush=True)
        print()


if __name__ == "__main__":
    main()
