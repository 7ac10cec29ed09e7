"""Resizes, greys and stacks an environment's images, in training and in deployment alike."""

from typing import Any

import numpy as np

from jaxrl.types import Spec
from jaxrl.types.actions import nested
from jaxrl.types.frames import FrameTree

_LUMINANCE = np.array([0.299, 0.587, 0.114])


class FrameStack:
    """The latest frames of one episode, in the stored form that `Policy.act` takes.

    It needs no simulator. Images may have any size, and may be in colour if the spec's are grey.

    Args:
        spec: The spec of an environment or a policy that has `frames`.
        pads_with_zeros: Whether the frames before an episode's first are black, as on Atari.
            Otherwise they repeat it.
    """

    def __init__(self, spec: Spec, pads_with_zeros: bool = False) -> None:
        if spec.frames is None:
            raise ValueError("these observations are flat vectors, which are not stacked")
        self._parts, self._images = spec.observation_parts, spec.frames.images
        self._tree = FrameTree(self._parts, spec.frames)
        self._pads_with_zeros = pads_with_zeros
        self._stack: np.ndarray | None = None

    def clear(self) -> None:
        """Forgets all frames, so that the next one begins an episode."""
        self._stack = None

    def add(self, raw: Any, require_finite: bool = False) -> np.ndarray:
        """Adds what the environment shows at one step.

        Args:
            raw: A uint8 image `(height, width, channels)`, or the dict or tuple that holds it.
            require_finite: Whether to raise `FloatingPointError` for a NaN or an infinity.

        Returns:
            A new uint8 array `(stack, frame_bytes)`, with the oldest frame first.

        Raises:
            ValueError: If a part has the wrong shape, or an image is not uint8.
        """
        frame = self._tree.encode_one(self._fitted(raw), require_finite)
        if self._stack is None:
            self._stack = self._tree.blank()
            self._stack[:] = 0 if self._pads_with_zeros else frame
        self._stack[:-1], self._stack[-1] = self._stack[1:], frame
        return self._stack.copy()

    def _fitted(self, raw: Any) -> Any:
        leaves = []
        for place, part in enumerate(self._parts):
            value = part._replace(categories=None).pick(raw)  # `encode_one` makes it one-hot
            leaves.append(
                (part.path, fitted(value, part.shape) if place in self._images else value)
            )
        return nested(leaves)


def fitted(image: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Resizes a uint8 image, and makes it grey if `shape` has one channel or none.

    Args:
        image: `(height, width, channels)`, or `(height, width)`.
        shape: The shape to return.

    Raises:
        ValueError: If the image is not uint8, or its channels cannot become those of `shape`.
    """
    image = np.asarray(image)
    if image.dtype != np.uint8:
        raise ValueError(f"an image is {image.dtype}, but must be uint8, from 0 to 255")
    if image.shape == shape:
        return image
    given, wanted = (x[2] if len(x) == 3 else 1 for x in (image.shape, shape))
    if image.ndim not in (2, 3) or (given != wanted and (given, wanted) != (3, 1)):
        raise ValueError(f"an image of shape {image.shape} cannot be made into one of {shape}")
    image = np.atleast_3d(image)
    if image.shape[:2] != shape[:2]:
        image = _resized(image, *shape[:2])
    if given != wanted:
        # Not a matrix product, whose rounding depends on the processor.
        image = (image * _LUMINANCE[None, None]).sum(-1).astype(np.uint8)
    return image.reshape(shape)


def _resized(image: np.ndarray, height: int, width: int) -> np.ndarray:
    from PIL import Image

    # Pillow would take a fourth channel for transparency.
    planes = [image] if image.shape[2] == 3 else np.moveaxis(image, 2, 0)
    box = Image.Resampling.BOX  # the mean of the pixels that each new one covers
    return np.dstack([np.asarray(Image.fromarray(x).resize((width, height), box)) for x in planes])
