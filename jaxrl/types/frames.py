"""Observations that keep their structure, their shapes and their images' bytes.

A *frame* is all that an environment shows at one step, as one row of bytes: images as they are,
and other parts as float32. A stored observation is a stack of the latest frames, oldest first. So
simulators and evaluation carry one uint8 array, and a buffer can keep each frame once.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

from jaxrl.types.actions import nested
from jaxrl.types.batches import Array
from jaxrl.types.observations import Normalization, ObservationPart


class Frames(NamedTuple):
    """The part of a `Spec` that says that its observations are stacks of frames."""

    stack: int  # how many frames one observation has
    images: tuple[int, ...]  # the places, in `observation_parts`, of the uint8 images


class FrameTree:
    """The `ObservationFormat` whose agents get the environment's own dicts and tuples of arrays.

    | Part | Raw | For the agent |
    |---|---|---|
    | An image | `(stack, height, width, channels)` | uint8 `(height, width, stack × channels)` |
    | Any other | Its newest value | float32 in its own shape, or one-hot if it is a Discrete |

    A raw image has no axis for the stack if that is 1, and may lack the axis of channels.
    The stored form is uint8 `(stack, frame_bytes)`. A normalisation has statistics for the values
    that `float_values` returns, and leaves the images alone.
    """

    def __init__(
        self,
        parts: tuple[ObservationPart, ...],
        frames: Frames,
        normalization: Normalization | None = None,
    ) -> None:
        self._parts, self._stack = parts, frames.stack
        self._is_image = [place in frames.images for place in range(len(parts))]
        sizes = [x.size * (1 if place in frames.images else 4) for place, x in enumerate(parts)]
        ends = list(itertools.accumulate(sizes))
        self._columns = [slice(end - size, end) for size, end in zip(sizes, ends, strict=True)]
        self.frame_bytes = ends[-1]
        self._statistics: dict[int, list[np.ndarray]] = {}  # a part's mean and scale, by its place
        start = 0
        for place, part in enumerate(parts):
            if normalization and place not in frames.images:
                own = (np.array(x[start : start + part.size], np.float32) for x in normalization)
                self._statistics[place] = list(own)
                start += part.size

    def blank(self) -> np.ndarray:
        return np.zeros((self._stack, self.frame_bytes), np.uint8)

    def blank_for_agent(self) -> Any:
        return self.to_agent(self.blank())

    def encode(self, raw: Any) -> np.ndarray:
        columns = []
        for part, is_image in zip(self._parts, self._is_image, strict=True):
            if is_image and self._stack > 1:
                column = _bytes_of(part._replace(shape=(self._stack, *part.shape)), raw, is_image)
                columns.append(column.reshape(*column.shape[:-1], self._stack, part.size))
            else:  # only the newest frame of such a part is ever read
                columns.append(_bytes_of(part, raw, is_image)[..., None, :].repeat(self._stack, -2))
        return np.concatenate(columns, axis=-1)

    def encode_frames(self, raw: Any) -> np.ndarray:
        """Converts what an environment shows at one step, or at many, to `(..., frame_bytes)`.

        Raises:
            ValueError: If a part has the wrong shape, or an image is not uint8.
        """
        pairs = zip(self._parts, self._is_image, strict=True)
        return np.concatenate([_bytes_of(part, raw, is_image) for part, is_image in pairs], -1)

    def encode_one(self, raw: Any, require_finite: bool = False) -> np.ndarray:
        """Converts what an environment shows at one step to a frame, `(frame_bytes,)`."""
        frame = self.encode_frames(raw)
        if frame.ndim != 1:
            raise ValueError(f"an observation has the extra axes {frame.shape[:-1]}")
        for columns, is_image in zip(self._columns, self._is_image, strict=True):
            if require_finite and not (is_image or np.isfinite(_floats(frame[columns])).all()):
                raise FloatingPointError("the environment gave an observation that is not finite")
        return frame

    def decode_frames(self, frames: Array) -> Any:
        """Returns the tree of parts in `(..., frame_bytes)`, each `(..., *shape)` or one-hot."""
        return self._tree([self._part(place, frames) for place in range(len(self._parts))])

    def float_values(self, frames: np.ndarray) -> np.ndarray:
        """Returns all that is no image in `(..., frame_bytes)`, as float32 `(..., values)`."""
        pairs = zip(self._columns, self._is_image, strict=True)
        others = [frames[..., columns] for columns, is_image in pairs if not is_image]
        return _floats(np.concatenate([frames[..., :0], *others], -1))

    def to_agent(self, stored: Array) -> Any:
        leaves = []
        for place, (part, is_image) in enumerate(zip(self._parts, self._is_image, strict=True)):
            if not is_image:
                leaves.append(self._normalized(place, self._part(place, stored[..., -1, :])))
                continue
            leading, (height, width) = stored.shape[:-2], part.shape[:2]
            channels = part.size // (height * width)
            pixels = stored[..., self._columns[place]]
            pixels = pixels.reshape(*leading, self._stack, height * width, channels)
            shape = (*leading, height, width, self._stack * channels)
            leaves.append(pixels.swapaxes(-3, -2).reshape(shape))
        return self._tree(leaves)

    def _part(self, place: int, frames: Array) -> Array:
        part, values = self._parts[place], frames[..., self._columns[place]]
        values = values if self._is_image[place] else _floats(values)
        return values if part.categories else values.reshape((*frames.shape[:-1], *part.shape))

    def _normalized(self, place: int, values: Array) -> Array:
        if place not in self._statistics:
            return values
        flat = values.reshape(-1, self._parts[place].size)
        mean, scale = self._statistics[place]
        return ((flat - mean[None]) / scale[None]).reshape(values.shape)

    def _tree(self, leaves: list[Array]) -> Any:
        return nested([(part.path, x) for part, x in zip(self._parts, leaves, strict=True)])


def _floats(raw_bytes: Array) -> Array:
    is_on_host = isinstance(raw_bytes, np.ndarray)
    return (np.ascontiguousarray(raw_bytes) if is_on_host else raw_bytes).view(np.float32)


def _bytes_of(part: ObservationPart, raw: Any, is_image: bool) -> np.ndarray:
    values = part.features(raw)
    if not is_image:
        return np.ascontiguousarray(values, np.float32).view(np.uint8)
    if values.dtype != np.uint8:
        where = "/".join(map(str, part.path)) or "the image"
        raise ValueError(f"{where} is {values.dtype}, but must be uint8, from 0 to 255")
    return values
