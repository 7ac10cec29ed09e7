"""The frames of a stack's runs: how they get into their rings, and to and from checkpoints.

The host numbers each step's frames, and so knows when short episodes would overfill a ring. The
rings then grow. No transition is ever dropped, and no draw depends on a ring's size.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.buffers import frame_rings
from jaxrl.buffers.frame_numbers import FrameNumbers
from jaxrl.buffers.frame_rings import HostRing, OnDevice, OnHost
from jaxrl.storage.checkpoints import Replay
from jaxrl.storage.tensors import Arrays
from jaxrl.training import run_axis
from jaxrl.training.regime import Regime
from jaxrl.training.replay_transfer import PIECE_BYTES
from jaxrl.types import Array, Batch

COLUMN = "frames"  # in a replay file, from the lowest number in its rows to the highest
# Each growth compiles the step again, so it leaves this much room to spare.
GROWTH = 1.25


class NumberedStep(NamedTuple):
    """A step's transitions, with the frames that a ring on the device must take in."""

    rows: Batch  # (envs, ...), whose observations are frame numbers
    new_numbers: Array  # (envs, 2, stack); negative for a frame that the ring has already
    frames: Array  # (envs, 2, stack, frame_bytes)


def first_size(regime: Regime, capacity: int) -> int:
    """Returns how many frames a new run's ring holds."""
    stack, _ = regime.spec.observation_format.blank().shape
    return frame_rings.ring_size(capacity, regime.expected_episode, stack, regime.num_envs)


def empty_ring(regime: Regime, capacity: int) -> OnDevice | OnHost | None:
    """Returns a new run's `Learner.frames`."""
    if regime.spec.frames is None:
        return None
    frame_bytes = regime.spec.frame_tree.frame_bytes
    if regime.frames_on_host:
        return OnHost(jnp.int32(0), jnp.zeros(frame_bytes, jnp.uint8))
    return OnDevice(jnp.zeros((first_size(regime, capacity), frame_bytes), jnp.uint8))


def _grown(ring: OnDevice, count: Array, *, size: int) -> OnDevice:
    return OnDevice(ring.rows[frame_rings.rows_before_growth(count, len(ring.rows), size)])


_grow = run_axis.over_runs(_grown, static=["size"])


class FrameStore:
    """The host's side of a stack's frames. `rings` is always the stacked `Learner.frames`."""

    def __init__(self, regime: Regime, width: int, capacity: int) -> None:
        self._regime, self._width, self._capacity = regime, width, capacity
        self._stack, self._frame_bytes = regime.spec.observation_format.blank().shape
        self._size = first_size(regime, capacity)
        self._piece = max(min(PIECE_BYTES // self._frame_bytes, capacity), 1)
        self._numbers: dict[int, FrameNumbers] = {}
        self._on_host: dict[int, HostRing] = {}

    def admit(self, rings: Any, slot: int) -> Any:
        """Gives `slot` an empty store, and returns the rings."""
        self._numbers[slot] = FrameNumbers(self._capacity, self._regime.num_envs)
        if not self._regime.frames_on_host:
            return rings
        self._on_host[slot] = ring = HostRing(self._size, self._frame_bytes)
        return rings._replace(handle=run_axis.put(rings.handle, slot, np.int32(ring.handle)))

    def number(self, transitions: Batch, slots: list[int]) -> Batch | NumberedStep:
        """Numbers the frames in a step's `(width × envs, ...)` transitions, for the live `slots`.

        Rings on the host take the new frames at once, and only the rows are returned.
        """
        frames = np.stack([transitions.observations, transitions.next_observations], axis=1)
        numbers, is_new = np.zeros(frames.shape[:3], np.int32), np.zeros(frames.shape[:3], bool)
        envs = self._regime.num_envs
        for slot in slots:
            for env in range(slot * envs, (slot + 1) * envs):
                numbers[env], is_new[env] = self._numbers[slot].add(*frames[env])
                if slot in self._on_host:
                    self._on_host[slot].write(numbers[env, is_new[env]], frames[env, is_new[env]])
        floats = (x.astype(np.float32) for x in transitions[1:-1])
        rows = Batch._make([numbers[:, 0], *floats, numbers[:, 1]])
        if self._regime.frames_on_host:
            return rows
        return NumberedStep(rows, np.where(is_new, numbers, -1), frames)

    @property
    def is_cramped(self) -> bool:
        """Whether the next step could overwrite a frame that is still needed."""
        return self._needed() > self._size

    def with_room(self, rings: Any) -> Any:
        """Returns rings that have room for the next step."""
        return self._at_least(rings, self._needed())

    def reader(self, rings: Any, slot: int, rows: Replay) -> Replay:
        """Extends a reader of the slot's rows, so that each piece has the frames that it needs."""

        def read(start: int, stop: int) -> Arrays:
            columns = rows.read(start, stop)
            numbers = _numbers_in(columns)
            wanted = np.arange(numbers.min(), numbers.max() + 1)
            return columns | {COLUMN: np.concatenate([take(x) for x in self._pieces(wanted)])}

        def take(numbers: np.ndarray) -> np.ndarray:
            if slot in self._on_host:
                return self._on_host[slot].read(numbers)
            return run_axis.take_rows(rings, slot, numbers % self._size, self._piece).rows

        return rows._replace(read=read, rows_per_segment=min(rows.rows_per_segment, self._piece))

    def load(self, rings: Any, slot: int, first: int, columns: Arrays, inserted: int) -> Any:
        """Takes in a saved piece that begins at transition `first` of `inserted`."""
        saved = _numbers_in(columns)
        overwritten = max(inserted - self._capacity - first, 0)
        numbers = saved[overwritten:]
        frames = columns[COLUMN][numbers.min() - saved.min() :]
        span = self._numbers[slot].restore(first + overwritten, numbers, frames)
        rings = self._at_least(rings, span)
        for piece in self._pieces(np.arange(len(frames))):
            written, values = numbers.min() + piece, frames[piece]
            if slot in self._on_host:
                self._on_host[slot].write(written, values)
            else:
                rows = written % self._size
                rings = run_axis.put_rows(rings, slot, rows, OnDevice(values), self._piece)
                jax.block_until_ready(rings)  # otherwise pieces would pile up ahead of the device
        return rings

    def _needed(self) -> int:
        longest = max((numbers.span for numbers in self._numbers.values()), default=0)
        return longest + frame_rings.most_per_step(self._stack, self._regime.num_envs)

    def _at_least(self, rings: Any, size: int) -> Any:
        if size <= self._size:
            return rings
        self._size = math.ceil(GROWTH * size)
        for ring in self._on_host.values():
            ring.grow(self._size)
        if self._regime.frames_on_host:
            return rings
        counts = [x.count if (x := self._numbers.get(slot)) else 0 for slot in range(self._width)]
        return _grow(rings, np.array(counts, np.int32), size=self._size)

    def _pieces(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, range(self._piece, len(values), self._piece))


def _numbers_in(columns: Arrays) -> np.ndarray:
    """Returns the frame numbers in saved rows, `(rows, 2, stack)`."""
    return np.stack([columns["observations"], columns["next_observations"]], axis=1)
