"""Tells how a file lays out its images: where the channels are, and whether they are stacked.

A shape is seldom enough, since `(84, 84, 3)` is one colour image or three grey ones. But in a
stack, each observation repeats all but one frame of the observation before it.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

_SMALLEST_SIDE = 5  # as for an environment's own images
_GREY_OR_COLOUR = (1, 3)
_MOST_PAIRS, _ENOUGH_CHANGES = 2000, 50  # how far a file is searched for signs of a stack
# Not all pairs of rows overlap in a file of stacks, since episodes end.
_LEAST_OVERLAP = 1 / 3
_OVERLAP_DESPITE_THE_ENV = 3 / 4  # a green picture followed by a red one overlaps too


class Form(NamedTuple):
    """One way to read an observation's bytes as a stack of images."""

    axes: str  # the order of the stack, height, width and channels, as in "schw"
    sizes: tuple[int, ...]  # in that order
    newest_first: bool = False
    overlaps: bool = False  # whether neighbouring rows were seen to share frames

    @property
    def stack(self) -> int:
        return self.sizes[self.axes.index("s")]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one image, `(height, width, channels)`."""
        return tuple(self.sizes[self.axes.index(axis)] for axis in "hwc")

    def stacks(self, rows: np.ndarray) -> np.ndarray:
        """Returns observations as `(rows, stack, height, width, channels)`, oldest frame first."""
        order = (1 + self.axes.index(axis) for axis in "shwc")
        stacks = rows.reshape(len(rows), *self.sizes).transpose(0, *order)
        return stacks[:, ::-1] if self.newest_first else stacks

    def __str__(self) -> str:
        height, width, channels = self.shape
        kind = {1: "grey", 3: "colour"}.get(channels, f"{channels}-channel")
        what = f"one {kind} image" if self.stack == 1 else f"a stack of {self.stack} {kind} images"
        place = ", channels first" if self.axes == "schw" and channels > 1 else ""
        order = ", newest first" if self.newest_first else ""
        return f"{what} of {height} × {width}{place}{order}"


def holds_images(shape: tuple[int, ...], dtype: DTypeLike) -> bool:
    """Returns whether one observation's array is an image or a stack of them, in any form."""
    return np.dtype(dtype) == np.uint8 and has_sides(shape, _SMALLEST_SIDE)


def has_sides(shape: tuple[int, ...], least: int) -> bool:
    """Returns whether a shape could be that of images whose sides are at least `least` long."""
    return 2 <= len(shape) <= 4 and min(shape) > 0 and sorted(shape)[-2] >= least


def with_channels(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Returns an image's shape as `(height, width, channels)`, even if it has no third axis."""
    return (*shape, 1)[:3]


def as_it_is(shape: tuple[int, ...]) -> Form:
    """Returns the form that takes an array for one image with channels last."""
    return Form("shwc", (1, *shape[:2], math.prod(shape[2:])))


def form_of(
    shape: tuple[int, ...],
    pairs: Iterable[tuple[np.ndarray, np.ndarray]],
    expected: Iterable[tuple[int, ...]] = (),
) -> Form | None:
    """Returns the form of a file's images, or None if it cannot be told.

    Args:
        shape: The shape of one observation in the file.
        pairs: Observations, each with the one that followed it. Only the first few are read.
        expected: The shapes of the environment's images, if there is an environment.
    """
    forms = dict(_possible_forms(shape))
    shapes = set(map(with_channels, expected))
    is_as_expected = with_channels(shape) in shapes and len(shape) < 4
    least = _OVERLAP_DESPITE_THE_ENV if is_as_expected else _LEAST_OVERLAP
    if stacked := _overlapping([form for form in forms if form.stack > 1], pairs, least):
        return stacked
    if is_as_expected:
        return as_it_is(shape)
    chosen = [x for x in forms if x.shape in shapes] or [x for x in forms if forms[x]]
    return chosen[0] if len(chosen) == 1 else None


def _possible_forms(shape: tuple[int, ...]) -> Iterator[tuple[Form, bool]]:
    """Yields each form that fits a shape, and whether it is likely without further evidence."""
    if len(shape) == 2:
        yield as_it_is(shape), True
    elif len(shape) == 3:
        for is_first in _channel_places(shape):
            count, sides = (shape[0], shape[1:]) if is_first else (shape[2], shape[:2])
            for channels in sorted(x for x in {1, 3, 4, count} if count % x == 0):
                both = count // channels, channels
                form = Form("schw", both + sides) if is_first else Form("hwsc", sides + both)
                yield form, channels == count and count in _GREY_OR_COLOUR
    elif min(shape[:2]) > max(shape[2:]):
        yield Form("hwcs", shape), shape[2] in _GREY_OR_COLOUR and shape[3] not in _GREY_OR_COLOUR
        yield Form("hwsc", shape), shape[3] in _GREY_OR_COLOUR and shape[2] not in _GREY_OR_COLOUR
    else:
        for is_first in _channel_places(shape[1:]):
            yield Form("schw" if is_first else "shwc", shape), True


def _channel_places(shape: tuple[int, ...]) -> tuple[bool, ...]:
    """Returns whether the channels of a shape with three axes come first, or both if in doubt."""
    first, middle, last = shape
    if (first == middle) != (middle == last):  # the image is square
        return (middle == last,)
    if min(first, last) < middle and first != last:
        return (first < last,)
    return True, False


def _overlapping(
    forms: list[Form], pairs: Iterable[tuple[np.ndarray, np.ndarray]], least: float
) -> Form | None:
    """Returns the form, if any, in which over `least` of the observations repeat earlier frames."""
    if not forms:
        return None
    counts = dict.fromkeys([*forms, *(form._replace(newest_first=True) for form in forms)], 0)
    changing = (x for x in itertools.islice(pairs, _MOST_PAIRS) if not np.array_equal(*x))
    changes = 0
    for pair in map(np.stack, itertools.islice(changing, _ENOUGH_CHANGES)):
        changes += 1
        for form in counts:
            before, after = form.stacks(pair)
            # Blank channels of a colour image are equal too, so frames must show something.
            shared = before[1:]
            if np.array_equal(shared, after[:-1]) and np.ptp(shared, (1, 2)).any():
                counts[form] += 1
    best = max(counts, key=counts.__getitem__)
    return best._replace(overlaps=True) if counts[best] > least * changes else None
