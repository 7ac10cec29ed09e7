"""Randomness as a pure function of (seed, stream, counter), so there is no generator to save."""

import enum
import zlib

import numpy as np

from jaxrl.types import Array

MAX_SEED = 2**32 - 1


class Stream(enum.IntEnum):
    """The ids are part of the result format: changing one changes every stored run's future."""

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


def stream_key(seed: Array, stream: Stream, counter: Array) -> Array:
    """The JAX key for draw `counter` of one seed's stream. Both are scalars, and may be traced."""
    import jax

    # Named, because a user's default may be `rbg`, which ignores all keys but the first under vmap.
    root = jax.random.key(seed, impl="threefry2x32")
    return jax.random.fold_in(jax.random.fold_in(root, int(stream)), counter)


def named_key(key: Array, name: str) -> Array:
    """A key for one purpose, which stays the same when other purposes come or go."""
    import jax

    return jax.random.fold_in(key, np.uint32(zlib.crc32(name.encode())))


def stream_seed(seed: int, stream: Stream, *counters: int) -> int:
    """The 32-bit integer with which a host simulator is seeded for one episode."""
    sequence = np.random.SeedSequence(seed, spawn_key=(int(stream), *counters))
    return int(sequence.generate_state(1)[0])
