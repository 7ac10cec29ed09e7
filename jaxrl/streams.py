"""Derives all randomness from (seed, stream, counter), so there is no generator state to save."""

import enum
import zlib

import numpy as np

from jaxrl.types import Array

MAX_SEED = 2**32 - 1
# A user's default generator may be `rbg`, which under vmap ignores all keys but the first.
_GENERATOR = "threefry2x32"


class Stream(enum.IntEnum):
    """The purposes that have independent random numbers.

    The ids are part of the result format. Changing one would change how stored runs continue.
    """

    WEIGHTS = 0
    EXPLORATION = 1
    REPLAY = 2
    UPDATE = 3
    TRAINING_EPISODES = 4
    EVALUATION_EPISODES = 5
    WARM_UP = 6
    DYNAMICS = 7
    VALIDATION = 8
    RECORDING = 9
    SCORING = 10
    INTERVENTIONS = 11
    REGULARIZERS = 12
    DIAGNOSTICS = 13
    HELD_NOISE = 14


def root_key(seed: Array) -> Array:
    """Returns `jax.random.key(seed)` for jaxrl's generator, whatever the user's default is."""
    import jax

    return jax.random.key(seed, impl=_GENERATOR)


def key_from_data(data: Array) -> Array:
    """Turns the result of `jax.random.key_data` back into keys of jaxrl's generator."""
    import jax

    return jax.random.wrap_key_data(data, impl=_GENERATOR)


def stream_key(seed: Array, stream: Stream, counter: Array) -> Array:
    """Returns the JAX key for draw number `counter` of a seed's stream.

    `seed` and `counter` are integer scalars, and may be traced.
    """
    import jax

    return jax.random.fold_in(jax.random.fold_in(root_key(seed), int(stream)), counter)


def named_key(key: Array, name: str) -> Array:
    """Derives a key for the purpose `name`. Adding other purposes later does not change it."""
    import jax

    return jax.random.fold_in(key, np.uint32(zlib.crc32(name.encode())))


def stream_seed(seed: int, stream: Stream, *counters: int) -> int:
    """Returns the 32-bit integer that seeds one episode of a host simulator."""
    sequence = np.random.SeedSequence(seed, spawn_key=(int(stream), *counters))
    return int(sequence.generate_state(1)[0])
