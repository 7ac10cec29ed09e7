"""Which layers read which, as found from a traced call."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.networks.wiring import wiring_of


class Cell(nn.Module):
    @nn.compact
    def __call__(self, carry, constant, x):
        first, second = carry
        first = nn.Dense(4, name="first")(first + constant)
        second = nn.Dense(4, name="second")(second)
        return (first, second), nn.Dense(4, name="each")(x)


class Recurrent(nn.Module):
    """A scan with all its kinds of value: a constant, two carries, stacked inputs and outputs."""

    @nn.compact
    def __call__(self, x):
        cells = nn.scan(
            Cell,
            variable_axes={"params": 0},
            split_rngs={"params": True},
            in_axes=(nn.broadcast, 0),
        )
        return cells(name="cell")((x[0], x[0]), nn.Dense(4, name="constant")(x[0]), x)


def test_only_the_carry_of_a_scan_comes_round_again():
    x = jnp.ones((3, 4))
    wiring = wiring_of(Recurrent(), jax.jit(Recurrent().init)(jax.random.key(0), x), [x])
    assert {layer.path: layer.readers for layer in wiring.layers} == {
        "constant": ("cell/first",),
        "cell/first": ("cell/first",),
        "cell/second": ("cell/second",),
        "cell/each": (),
    }
