"""The three forms of an observation, and the conversions between them.

A *raw* observation is what the environment returns. It is encoded on the host into the *stored*
form, which simulators, buffers and checkpoints hold. On the device, that becomes the *agent's*
form just before a network sees it.
"""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxrl.types.batches import Array


class ObservationPart(NamedTuple):
    """One array within a raw observation."""

    path: tuple[str | int, ...]  # the keys that lead to it; empty if it is the whole observation
    shape: tuple[int, ...]
    categories: tuple[int, int] | None = None  # (first, count) of an integer that becomes one-hot

    @property
    def size(self) -> int:
        """The number of values that the part takes in a flat vector."""
        return self.categories[1] if self.categories else math.prod(self.shape)

    def pick(self, raw: Any) -> Any:
        """Returns the part from one raw observation or a batch, as `(..., *shape)` or one-hot."""
        for key in self.path:
            raw = raw[key]
        if self.categories:
            first, count = self.categories
            return np.asarray(raw)[..., None] == np.arange(first, first + count)
        return raw

    def features(self, raw: Any) -> np.ndarray:
        """Returns the part from one raw observation or a batch, flattened to `(..., size)`.

        Raises:
            ValueError: If the part has another shape.
        """
        raw = np.asarray(self.pick(raw))
        if self.categories:
            return raw
        batch_rank = raw.ndim - len(self.shape)
        if batch_rank < 0 or raw.shape[batch_rank:] != self.shape:
            where = "/".join(map(str, self.path)) or "the observation"
            raise ValueError(f"{where} has shape {raw.shape}, which does not end in {self.shape}")
        return raw.reshape(*raw.shape[:batch_rank], self.size)


class Normalization(NamedTuple):
    """Statistics by which agents see `(observation - mean) / scale`."""

    mean: tuple[float, ...]  # (observation_dim,)
    scale: tuple[float, ...]  # (observation_dim,)


class ObservationFormat(Protocol):
    """How observations are stored, and how agents see them. `Spec.observation_format` has one."""

    def blank(self) -> np.ndarray:
        """Returns one stored observation of zeros, which gives the stored shape and dtype."""

    def blank_for_agent(self) -> Any:
        """Returns zeros with the shape and dtype that `to_agent` gives for one observation."""

    def encode(self, raw: Any) -> np.ndarray:
        """Converts one raw observation, or a batch, to a new array in the stored form.

        Raises:
            ValueError: If the observation has the wrong shape.
        """

    def encode_one(self, raw: Any, require_finite: bool = False) -> np.ndarray:
        """Converts exactly one raw observation to a new array in the stored form.

        Every step of every host environment calls this method, so it must be quick. With `Frames`,
        the result is one frame, and the caller stacks it.

        Raises:
            ValueError: If the observation has the wrong size.
            FloatingPointError: If `require_finite` is set, and a value is NaN or infinite.
        """

    def to_agent(self, stored: Array) -> Array:
        """Casts and normalises stored observations with any leading axes. Works under `jit`."""


class FloatVector:
    """The `ObservationFormat` that joins all parts into one float32 vector, `(size,)`."""

    def __init__(
        self, parts: tuple[ObservationPart, ...], normalization: Normalization | None = None
    ) -> None:
        self._parts = parts
        self._normalization = normalization
        self._size = sum(part.size for part in parts)

    def blank(self) -> np.ndarray:
        return np.zeros(self._size, np.float32)

    def blank_for_agent(self) -> np.ndarray:
        return self.blank()

    def encode(self, raw: Any) -> np.ndarray:
        features = [part.features(raw) for part in self._parts]
        return np.concatenate(features, axis=-1, dtype=np.float32)

    def encode_one(self, raw: Any, require_finite: bool = False) -> np.ndarray:
        parts = [part.pick(raw) for part in self._parts]
        vector = np.concatenate(parts, axis=None, dtype=np.float32)
        if vector.size != self._size:
            raise ValueError(f"an observation has {vector.size} values, not {self._size}")
        # For a short vector, Python's sum is quicker than np.isfinite.
        if require_finite and not math.isfinite(sum(vector.tolist())):
            raise FloatingPointError("the environment gave an observation that is not finite")
        return vector

    def to_agent(self, stored: Array) -> Array:
        if self._normalization is None:
            return stored
        mean, scale = (np.array(x, np.float32, ndmin=stored.ndim) for x in self._normalization)
        return (stored - mean) / scale
