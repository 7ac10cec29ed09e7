"""Where one run's frames lie, on the device or on the host, and how compiled code reads them.

In a ring of `size` rows, frame number `n` lives in row `n % size`.
"""

import concurrent.futures
import itertools
import math
import weakref
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxrl.types import Array

# An episode has one frame more than steps. A ring has room for episodes of this average length.
USUAL_EPISODE = 16
_MAPPED = "broadcast_all"  # one call serves all the runs of a stack
_HANDLES = itertools.count(1)
_RINGS: "weakref.WeakValueDictionary[int, HostRing]" = weakref.WeakValueDictionary()


def most_per_step(stack: int, envs: int) -> int:
    """Returns the most frames that one step can add."""
    return 2 * stack * envs


def ring_size(capacity: int, episode: float, stack: int, envs: int) -> int:
    """Returns the frames that `capacity` transitions need, in episodes of `episode` steps."""
    return math.ceil(capacity * (1 + 1 / episode)) + 2 * most_per_step(stack, envs)


def rows_before_growth(count: Array, old: int, new: int) -> Array:
    """Returns, for each row of a larger ring, the row of the old one that has its frame."""
    numpy = np if isinstance(count, int) else jnp
    return (count - 1 - (count - 1 - numpy.arange(new)) % new) % old


class OnDevice(NamedTuple):
    """A ring that is part of a `Learner`."""

    rows: Array  # uint8 (size, frame_bytes)

    def read(self, numbers: Any, upcoming: Any = None) -> Any:
        """Turns each array in a tree of frame numbers into frames, `(*shape, frame_bytes)`."""
        size = len(self.rows)
        return jax.tree.map(lambda x: self.rows.at[x % size].get(mode="promise_in_bounds"), numbers)

    def write(self, numbers: Array, frames: Array) -> "OnDevice":
        """Writes `(..., frame_bytes)` frames, except those whose number is negative."""
        size, numbers, frames = len(self.rows), numbers.ravel(), frames.reshape(numbers.size, -1)
        rows = jnp.where(numbers < 0, size + jnp.arange(len(numbers)), numbers % size)
        return OnDevice(self.rows.at[rows].set(frames, mode="drop", unique_indices=True))


class OnHost(NamedTuple):
    """The part of a `Learner` that stands for a `HostRing`."""

    handle: Array  # that of the ring, or 0 in a slot that holds no run
    blank: Array  # uint8 (frame_bytes,), which tells compiled code the size of a frame

    def read(self, numbers: Any, upcoming: Any = None) -> Any:
        """Does what `OnDevice.read` does, in one call back to the host.

        `upcoming` is a guess at the numbers of the next call, whose frames are then prefetched.
        """
        flat, unflatten = ravel_pytree(numbers)
        guess = None if upcoming is None else ravel_pytree(upcoming)[0]
        shape = jax.ShapeDtypeStruct((len(flat), len(self.blank)), np.uint8)
        frames = jax.pure_callback(_read_from_host, shape, *self, flat, guess, vmap_method=_MAPPED)
        return OnDevice(frames).read(unflatten(jnp.arange(len(flat))))


class _Prefetched(NamedTuple):
    numbers: np.ndarray  # negative where the frame had not been written yet
    frames: concurrent.futures.Future[np.ndarray]


class HostRing:
    """One run's frames in the host's memory. A thread gathers each batch before it is asked for.

    Frames that were guessed wrongly are read again, so a guess can change only the speed.
    """

    def __init__(self, size: int, frame_bytes: int) -> None:
        self.handle = next(_HANDLES)
        _RINGS[self.handle] = self
        self._rows = np.zeros((size, frame_bytes), np.uint8)
        self._count = 0
        self._gatherer = concurrent.futures.ThreadPoolExecutor(1)
        self._prefetched: _Prefetched | None = None

    def write(self, numbers: np.ndarray, frames: np.ndarray) -> None:
        self._rows[numbers % len(self._rows)] = frames
        self._count = max(self._count, int(numbers.max()) + 1)

    def read(self, numbers: np.ndarray) -> np.ndarray:
        rows = self._rows  # `grow` may replace it while the thread is here
        return rows[numbers % len(rows)]

    def read_ahead(self, numbers: np.ndarray, upcoming: np.ndarray) -> np.ndarray:
        """Returns what `read` would, and starts to gather the frames of `upcoming`."""
        earlier, written = self._prefetched, np.where(upcoming < self._count, upcoming, -1)
        self._prefetched = _Prefetched(written, self._gatherer.submit(self.read, upcoming))
        if earlier is None or earlier.numbers.shape != numbers.shape:
            return self.read(numbers)
        frames, missed = earlier.frames.result(), earlier.numbers != numbers
        frames[missed] = self.read(numbers[missed])
        return frames

    def grow(self, size: int) -> None:
        self._rows = self._rows[rows_before_growth(self._count, len(self._rows), size)]


def _read_from_host(handles: Array, blank: Array, numbers: Array, upcoming: Array) -> np.ndarray:
    """Serves `OnHost.read`. Every argument begins with the axes that `vmap` has added."""
    handles, numbers = np.asarray(handles), np.array(numbers)
    frames = np.zeros((*numbers.shape, blank.shape[-1]), np.uint8)
    for place in np.ndindex(handles.shape):
        if (ring := _RINGS.get(int(handles[place]))) is None:
            continue
        if upcoming is None:
            frames[place] = ring.read(numbers[place])
        else:
            frames[place] = ring.read_ahead(numbers[place], np.array(upcoming)[place])
    return frames
