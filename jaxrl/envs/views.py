"""Decides what an environment's frames show: its own images, or a camera's."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from jaxrl.envs.pixels import DEFAULT_SIZE, Pixels
from jaxrl.envs.protocols import VisibleAdapter
from jaxrl.errors import UserError
from jaxrl.types import ObservationPart, Spec
from jaxrl.types.frames import Frames

_MOST_CHANNELS_FIRST = 4  # a first axis this short, before a longer last one, is not a height
_SMALLEST_PICTURE = 16  # a smaller table of numbers is not taken for one
_TRANSFORM = "with gymnasium.wrappers.TransformObservation, in a module:factory"


class View(NamedTuple):
    """The frames that an environment shows."""

    spec: Spec
    show: Callable[[Any], Any] = lambda raw: raw  # from the environment's own observation


def is_image(shape: tuple[int, ...], dtype: DTypeLike) -> bool:
    """Returns whether an array is one image: uint8 `(height, width)`, or with channels last."""
    if np.dtype(dtype) != np.uint8 or len(shape) not in (2, 3):
        return False
    is_stack = len(shape) == 3 and shape[0] < min(shape[1:])
    return min(shape[:2]) > _MOST_CHANNELS_FIRST and not (is_stack and looks_like_image(shape))


def looks_like_image(shape: tuple[int, ...]) -> bool:
    """Returns whether a shape is that of a picture, or of a stack of them, in any order of axes."""
    smallest = _SMALLEST_PICTURE if len(shape) > 2 else 2 * _SMALLEST_PICTURE
    return len(shape) >= 2 and sorted(shape)[-2] >= smallest


def own_images(adapter: VisibleAdapter) -> tuple[int, ...]:
    """Returns the places of the images among the parts of the environment's own observations."""
    pairs = enumerate(zip(adapter.spec.observation_parts, adapter.dtypes, strict=True))
    return tuple(place for place, (part, dtype) in pairs if is_image(part.shape, dtype))


def view_of(adapter: VisibleAdapter, pixels: Pixels | None) -> View:
    """Returns an environment's view with `--pixels`, or for None, with `--keep_structure` alone.

    Raises:
        UserError: If the environment cannot be seen in that way.
    """
    spec = adapter.spec
    if spec.has_action_mask:
        raise UserError(
            "Action masks do not work with --pixels or --keep_structure. Leave those out, or "
            "give --config.action_mask=False."
        )
    images = own_images(adapter)
    if pixels is None:
        if images:
            raise UserError("The observations hold images. Give --pixels, not --keep_structure.")
        return View(dataclasses.replace(spec, frames=Frames(1, ())))
    for part, dtype in zip(spec.observation_parts, adapter.dtypes, strict=True):
        _refuse_other_images(part, dtype, has_images=bool(images))
    return _own_view(spec, images, pixels) if images else _rendered_view(adapter, pixels)


def lacks_render_mode(env: Any) -> bool:
    """Returns whether a Gymnasium environment would have to be made anew to show images."""
    can_render = "rgb_array" in env.metadata.get("render_modes", ())
    return can_render and env.render_mode is None and not _image_shapes(env)


def caveats(env: Any, spec: Spec, action_repeat: int) -> Iterator[str]:
    """Yields notes on how the images of a library's own environment are used."""
    if not hasattr(env, "observation_space"):
        return
    if not spec.frames and any(map(looks_like_image, _image_shapes(env))):
        yield (
            "The observations hold images, which these runs flatten into float32 vectors and store "
            "twice. With --pixels they keep their shape, in about an eighth of the memory."
        )
    skipped = getattr(getattr(env, "unwrapped", env), "_frameskip", 1)  # as ale-py calls it
    if spec.frames and action_repeat > 1 and skipped != 1:
        yield (
            f"The game already holds each action for {skipped} frames, and --action_repeat "
            f"multiplies that by {action_repeat}. A name like ALE/Pong-v5 gives the usual protocol."
        )


def _image_shapes(env: Any) -> list[tuple[int, ...]]:
    # Here, since loading a policy imports this module, and must not import Gymnasium.
    from jaxrl.spaces import observation_dtypes, observation_parts

    space = env.observation_space
    pairs = zip(observation_parts(space), observation_dtypes(space), strict=True)
    return [part.shape for part, dtype in pairs if is_image(part.shape, dtype)]


def _own_view(spec: Spec, images: tuple[int, ...], pixels: Pixels) -> View:
    has_only_images = len(images) == len(spec.observation_parts)  # other parts are always given
    if pixels.camera is not None or (pixels.proprioception and has_only_images):
        raise UserError(
            f"--{'proprioception' if pixels.camera is None else 'camera'} is for rendered images, "
            "but this environment's observations hold their own. Leave it out."
        )
    parts = list(spec.observation_parts)
    for place in images:
        height, width, *channels = parts[place].shape
        if pixels.grayscale and channels not in ([], [1], [3]):
            raise UserError(
                f"--grayscale needs red, green and blue, but {_name_of(parts[place])} has "
                f"{channels[0]} channels. Leave it out."
            )
        sides = (pixels.image_size or height, pixels.image_size or width)
        shape = (*sides, 1) if pixels.grayscale and channels else (*sides, *channels)
        parts[place] = parts[place]._replace(shape=shape)
    frames = Frames(pixels.frame_stack, images)
    return View(dataclasses.replace(spec, observation_parts=tuple(parts), frames=frames))


def _rendered_view(adapter: VisibleAdapter, pixels: Pixels) -> View:
    own, size = adapter.spec, pixels.image_size or DEFAULT_SIZE
    shape, picture = (size, size, 1 if pixels.grayscale else 3), adapter.camera(size, pixels.camera)
    spec = dataclasses.replace(own, frames=Frames(pixels.frame_stack, (0,)))
    if not pixels.proprioception:
        lone = (ObservationPart((), shape),)
        return View(dataclasses.replace(spec, observation_parts=lone), lambda raw: picture())
    both = ObservationPart(("pixels",), shape), ObservationPart(("state",), (own.observation_dim,))
    return View(
        dataclasses.replace(spec, observation_parts=both),
        lambda raw: {"state": own.flatten_one(raw), "pixels": picture()},
    )


def _refuse_other_images(part: ObservationPart, dtype: np.dtype, has_images: bool) -> None:
    """Refuses a picture in a form that would be taken for plain numbers, or be left unseen."""
    if is_image(part.shape, dtype) or not looks_like_image(part.shape):
        return
    cause = f"{_name_of(part)} is {dtype} of shape {part.shape}"
    if dtype != np.uint8:
        if not has_images:  # beside real images it may be a depth map
            raise UserError(
                f"--pixels takes images as uint8, from 0 to 255, but {cause}. Remove the wrapper "
                f"that scales them, or convert them {_TRANSFORM}."
            )
    elif len(part.shape) == 3 and part.shape[0] in (1, 3):
        raise UserError(
            f"--pixels takes images as (height, width, channels), but {cause}, with the channels "
            f"first or already stacked. Remove the wrapper that does so, or undo it {_TRANSFORM}."
        )
    else:
        raise UserError(
            f"--pixels stacks single images, but {cause}, which looks already stacked. Remove "
            "the wrapper that stacks them, and give --frame_stack."
        )


def _name_of(part: ObservationPart) -> str:
    return f"the observation {'/'.join(map(str, part.path))}".strip()
