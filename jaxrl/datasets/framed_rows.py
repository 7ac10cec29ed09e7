"""Fits a dataset's frames to an agent's spec, and picks those that some of its rows need."""

import dataclasses
from typing import Any

import numpy as np

from jaxrl.datasets.dataset import Dataset
from jaxrl.datasets.frame_bank import FrameBank
from jaxrl.datasets.image_forms import with_channels
from jaxrl.datasets.table import refusal
from jaxrl.types import Batch, ObservationPart, Spec

_ROWS_AT_ONCE = 10_000


@dataclasses.dataclass(frozen=True, eq=False)
class PickedFrames:
    """Some of a dataset's frames, `(frames, frame_bytes)`. They are copied only when sliced."""

    source: np.ndarray
    numbers: np.ndarray
    columns: tuple[slice, ...]  # of each part in a source frame, in the order that is wanted
    dtype = np.dtype(np.uint8)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.numbers), self.source.shape[1]

    def __getitem__(self, rows: Any) -> np.ndarray:
        return np.concatenate([self.source[self.numbers[rows], x] for x in self.columns], -1)


def picked(dataset: Dataset, rows: Batch, spec: Spec) -> tuple[Batch, PickedFrames]:
    """Returns rows with frame numbers that count from 0, and the frames that they stand for.

    Args:
        dataset: The dataset that the rows come from.
        rows: What `transitions_for` has made of it. Vectors become frames without images.
        spec: The spec, which has `frames`.
    """
    both = rows.observations, rows.next_observations
    columns: tuple[slice, ...]
    if dataset.frames is None:
        bank = FrameBank(spec.observation_parts, ())
        as_bytes = (np.ascontiguousarray(x, np.float32).view(np.uint8)[:, None] for x in both)
        numbers = np.stack([bank.add(x) for x in as_bytes])
        source, columns = bank.frames, (slice(None),)
    else:
        numbers, source, columns = np.stack(both), dataset.frames, part_columns(dataset, spec)
    used, places = np.unique(numbers, return_inverse=True)
    before, after = places.reshape(numbers.shape).astype(np.int32)
    frames = PickedFrames(source, used, columns)
    return rows._replace(observations=before, next_observations=after), frames


def float_values(frames: PickedFrames, spec: Spec) -> np.ndarray:
    """Returns the frames without their images, as float32 `(frames, values)`."""
    at_once = max(min(_ROWS_AT_ONCE, 2**22 // frames.shape[1]), 1)
    pieces = (frames[start : start + at_once] for start in range(0, frames.shape[0], at_once))
    return np.concatenate([spec.frame_tree.float_values(piece) for piece in pieces])


def part_columns(dataset: Dataset, spec: Spec) -> tuple[slice, ...]:
    """Returns where each of the spec's parts lies in the dataset's frames.

    Raises:
        UserError: If the two have other parts, images of another size or colour, or other stacks.
    """
    assert spec.frames is not None
    ours = _kinds(dataset.observation_parts, dataset.images)
    theirs = _kinds(spec.observation_parts, spec.frames.images)
    order = list(theirs)
    # A file's names for the parts need not be the environment's, if there is one of each kind.
    if ours.keys() != theirs.keys() and len(ours) == len(theirs) <= 2:
        by_rank = {len(shape): path for path, shape in ours.items()}
        if len(by_rank) == len(ours) and set(by_rank) == set(map(len, theirs.values())):
            order = [by_rank[len(shape)] for shape in theirs.values()]
    if len(ours) != len(theirs) or [ours.get(path) for path in order] != list(theirs.values()):
        raise refusal(
            dataset.name,
            f"its frames hold {_described(ours)}, where {_described(theirs)} is needed. "
            f"{_remedy(ours, theirs)}",
        )
    if (stack := dataset.transitions.observations.shape[1]) != spec.frames.stack:
        problem = f"it was read with stacks of {stack}, where {spec.frames.stack} are needed"
        raise refusal(dataset.name, f"{problem}. Check --frame_stack")
    sizes = [np.prod(shape) * (1 if len(shape) == 3 else 4) for shape in ours.values()]
    ends = dict(zip(ours, np.cumsum(sizes).tolist(), strict=True))
    starts = dict(zip(ours, [0, *ends.values()], strict=False))
    return tuple(slice(starts[path], ends[path]) for path in order)


_Kinds = dict[tuple[Any, ...], tuple[int, ...]]


def _kinds(parts: tuple[ObservationPart, ...], images: tuple[int, ...]) -> _Kinds:
    """Returns each part's shape by its path: `(height, width, channels)`, or else `(values,)`."""
    return {
        part.path: with_channels(part.shape) if place in images else (part.size,)
        for place, part in enumerate(parts)
    }


def _described(kinds: _Kinds) -> str:
    texts = []
    for path, shape in kinds.items():
        text = f"an image of shape {shape}" if len(shape) == 3 else f"a vector of length {shape[0]}"
        texts.append(f"{text} as {'/'.join(map(str, path))!r}" if path else text)
    return " and ".join(texts)


def _remedy(ours: _Kinds, theirs: _Kinds) -> str:
    """Names the flags that would make the environment's frames like the dataset's."""
    own, needed = ({x for x in kinds.values() if len(x) == 3} for kinds in (ours, theirs))
    flags = []
    if len(own) == len(needed) == 1:
        (height, width, channels), other = own.pop(), needed.pop()
        if (height, width) != other[:2] and height == width:
            flags.append(f"--image_size {height}")
        if {channels, other[2]} == {1, 3}:
            flags.append("--grayscale" if channels == 1 else "--nograyscale")
    if flags:
        return f"Give {' and '.join(flags)}"
    return "Check --env_name and --proprioception, or list what is observed in --columns"
