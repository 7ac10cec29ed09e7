"""Keeps each distinct frame of a dataset once. Its rows hold frame numbers as observations."""

import hashlib

import numpy as np

from jaxrl.types import Batch, ObservationPart
from jaxrl.types.frames import Frames, FrameTree

INDEX_BYTES = 200  # what the index takes for each frame


class FrameBank:
    """Numbers frames by their content, in the order in which they first appear.

    Attributes:
        parts: The arrays within one frame.
        images: The places of the images among `parts`.
        tree: Encodes and decodes one frame.
    """

    def __init__(self, parts: tuple[ObservationPart, ...], images: tuple[int, ...]) -> None:
        self.parts, self.images = parts, images
        self.tree = FrameTree(parts, Frames(1, images))
        self._numbers: dict[bytes, int] = {}  # by checksum
        self._bytes = bytearray()  # unlike an array, it grows without a second copy

    def add(self, frames: np.ndarray) -> np.ndarray:
        """Takes in uint8 `(..., frame_bytes)`, and returns their int32 numbers `(...)`."""
        rows = np.ascontiguousarray(frames).reshape(-1, self.tree.frame_bytes)
        numbers = np.empty(len(rows), np.int32)
        for row, frame in enumerate(rows):
            count = len(self._numbers)
            numbers[row] = self._numbers.setdefault(hashlib.sha256(frame.data).digest(), count)
            if len(self._numbers) > count:
                self._bytes += frame.data
        return numbers.reshape(frames.shape[:-1])

    @property
    def frames(self) -> np.ndarray:
        """A view of all frames, `(frames, frame_bytes)`. None can be added while it is held."""
        return np.frombuffer(self._bytes, np.uint8).reshape(-1, self.tree.frame_bytes)

    def values(self, numbers: np.ndarray) -> np.ndarray:
        """Returns a few rows' stacks, `(rows, stack)`, as float32 `(rows, values)`."""
        stacks = self.frames[numbers]
        tree = self.tree.decode_frames(stacks)
        leaves = (part._replace(categories=None).pick(tree) for part in self.parts)
        flat = [x.reshape(len(x), np.prod(x.shape[1:])) for x in leaves]
        return np.concatenate(flat, axis=1, dtype=np.float32)


def restacked(rows: Batch, stack: int) -> Batch:
    """Returns transitions whose stacks of frame numbers are shorter or longer.

    A stack is lengthened with the frames of the rows above it. Where there are none, since an
    episode began or the stack was cleared, its oldest frame is repeated.
    """
    before, after = rows.observations, rows.next_observations
    if (missing := stack - before.shape[1]) > 0:
        goes_on = (before[:, 1:] == after[:, :-1]).all(1)
        is_first = np.r_[True, (rows.dones[:-1] == 1) | ~goes_on[:-1]]
        numbers = np.arange(len(before))
        firsts = np.maximum.accumulate(np.where(is_first, numbers, 0))
        earlier = np.maximum(numbers[:, None] + np.arange(-missing, 0), firsts[:, None])
        before = np.hstack([before[earlier, 0], before])
        older = np.where(goes_on[:, None], before[:, 1 : missing + 1], after[:, :1])
        after = np.hstack([older, after])
    before, after = (np.ascontiguousarray(x[:, -stack:]) for x in (before, after))
    return rows._replace(observations=before, next_observations=after)
