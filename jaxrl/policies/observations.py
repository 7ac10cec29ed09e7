"""Reads the observations that a user gives to a policy, in any form that cannot be mistaken."""

import functools
import operator
from typing import Any

import jax
import numpy as np

from jaxrl.errors import UserError
from jaxrl.types import ObservationPart, Spec
from jaxrl.types.actions import nested

Shape = tuple[int, ...]


def stored_form(observations: Any, spec: Spec) -> np.ndarray:
    """Converts one observation, or a batch, to the form that `spec.normalize` takes.

    Raises:
        UserError: If the observations have other keys, shapes or types than `spec` describes.
    """
    return _stacks(observations, spec) if spec.frames else _vectors(observations, spec)


def given_form(stored: np.ndarray, spec: Spec) -> Any:
    """Converts `(rows, ...)` stored observations to a form that `stored_form` takes back.

    That is the environment's own form, except that vectors of several parts stay flat.
    """
    parts = spec.observation_parts
    if not spec.frames:
        return stored if parts[0].path else _unflattened(stored, parts[0])
    stack, images = spec.frames
    decoded, leaves = spec.frame_tree.decode_frames(stored), []
    for place, part in enumerate(parts):
        stacks = part_of(decoded, part)
        if place not in images:
            leaves.append(_unflattened(stacks[:, -1], part))
        else:
            leaves.append(stacks if stack > 1 else stacks[:, 0])
    return nested([(part.path, x) for part, x in zip(parts, leaves, strict=True)])


def _unflattened(rows: np.ndarray, part: ObservationPart) -> np.ndarray:
    if part.categories:
        return rows.argmax(-1) + part.categories[0]
    return rows.reshape(len(rows), *part.shape)


def part_of(observations: Any, part: ObservationPart) -> np.ndarray:
    """Returns the array at the part's path, or raises `UserError` if there is none."""
    try:
        return np.asarray(functools.reduce(operator.getitem, part.path, observations))
    except (LookupError, TypeError, ValueError) as error:
        raise UserError(
            f"This policy needs an array as {name_of(part)}, but cannot find one in the "
            f"{type(observations).__name__} that it was given."
        ) from error


def name_of(part: ObservationPart) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in part.path)


def _vectors(observations: Any, spec: Spec) -> np.ndarray:
    is_array = isinstance(observations, np.ndarray | jax.Array)
    is_flat = is_array and observations.shape[-1:] == (spec.observation_dim,)
    try:
        if is_flat and spec.observation_parts[0].path:
            return np.asarray(observations, np.float32)
        return spec.flatten(observations)
    except (ValueError, LookupError, TypeError) as error:
        if is_flat:
            return np.asarray(observations, np.float32)
        layout = {"/".join(map(str, x.path)) or "array": x.shape for x in spec.observation_parts}
        raise UserError(f"This policy takes observations of {layout}: {error}.") from error


def _stacks(observations: Any, spec: Spec) -> np.ndarray:
    assert spec.frames is not None
    stack, images = spec.frames
    is_bytes = isinstance(observations, np.ndarray | jax.Array) and observations.dtype == np.uint8
    if is_bytes and observations.shape[-2:] == (stack, spec.frame_tree.frame_bytes):
        return np.asarray(observations)
    parts = spec.observation_parts
    arrays = [part_of(observations, part) for part in parts]
    # The images say which axes are the batch's, since other parts may or may not be stacked.
    for place in images:
        arrays[place] = _image_stack(arrays[place], parts[place], stack)
    first = images[0] if images else 0
    own_axes = len(parts[first].shape) + bool(images)
    batch = arrays[first].shape[: max(arrays[first].ndim - own_axes, 0)]
    for place, part in enumerate(parts):
        if place not in images:
            arrays[place] = _newest(arrays[place], part, batch, stack)
        elif arrays[place].shape != (*batch, stack, *part.shape):
            raise UserError(f"{name_of(part)} has other batch axes than {name_of(parts[first])}.")
        elif stack == 1:
            arrays[place] = arrays[place].reshape(*batch, *part.shape)
    return spec.flatten(nested([(x.path, array) for x, array in zip(parts, arrays, strict=True)]))


def _image_stack(given: np.ndarray, part: ObservationPart, stack: int) -> np.ndarray:
    """Returns images as `(..., stack, *part.shape)`."""
    height, width = part.shape[:2]
    channels = part.size // (height * width)
    time = (stack,) if stack > 1 else ()
    wanted = f"This policy takes {name_of(part)} as uint8 images of shape {(*time, *part.shape)}"
    if given.dtype != np.uint8:
        raise UserError(f"{wanted}, but got {given.dtype}. Give bytes from 0 to 255, not scaled.")
    forms = [(*time, height, width, channels)] + [(*time, height, width)] * (channels == 1)
    for form in forms:
        if given.shape[-len(form) :] == form:
            return given.reshape(*given.shape[: -len(form)], stack, *part.shape)
    # Three grey frames that are joined along the channels could be one frame in colour.
    if given.shape[-3:] == (height, width, stack * channels) and stack * channels != 3:
        apart = given.reshape(*given.shape[:-1], stack, channels)
        return np.moveaxis(apart, -2, -4).reshape(*given.shape[:-3], stack, *part.shape)
    order = f", which are the last {stack} frames with the oldest first" if time else ""
    raise UserError(
        f"{wanted}{order}, or a batch of those, but got {given.shape}. `policy.player()` takes "
        "single frames of any size, and prepares them as in training."
    )


def _newest(given: np.ndarray, part: ObservationPart, batch: Shape, stack: int) -> np.ndarray:
    """Returns a part that is no image as `(*batch, *part.shape)`."""
    if given.dtype.kind not in "biuf":
        raise UserError(f"This policy takes numbers as {name_of(part)}, but got {given.dtype}.")
    if given.shape == (*batch, *part.shape):
        return given
    if stack > 1 and given.shape == (*batch, stack, *part.shape):
        return given.take(-1, axis=len(batch))
    raise UserError(
        f"This policy takes {name_of(part)} of shape {part.shape}, but got {given.shape}. The rest "
        f"of the observation {f'has the batch axes {batch}' if batch else 'is no batch'}."
    )
