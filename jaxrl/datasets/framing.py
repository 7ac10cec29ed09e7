"""Turns a file's observations into frame numbers, a few at a time, so that images stay bytes."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jaxrl.datasets import image_forms
from jaxrl.datasets.frame_bank import FrameBank
from jaxrl.datasets.image_forms import Form
from jaxrl.datasets.table import Table, refusal, require_room
from jaxrl.errors import UserError
from jaxrl.types import ObservationPart, Spec
from jaxrl.types.actions import nested

BYTES_AT_ONCE = 2**20
Pairs = Iterable[tuple[np.ndarray, np.ndarray]]  # observations, each with the one that followed


class Framing(NamedTuple):
    """A request to read a dataset's images as frames."""

    is_required: bool = True  # otherwise a dataset without images is read as vectors
    env_spec: Spec | None = None  # decides where the channels are, if the file does not show it

    def images_among(
        self, name: str, parts: Sequence[ObservationPart], dtypes: Sequence[np.dtype]
    ) -> tuple[int, ...]:
        """Returns the indices of the image parts. Raises `UserError` if `--pixels` finds none."""
        pairs = list(zip(parts, dtypes, strict=True))
        images = [
            n for n, (x, dtype) in enumerate(pairs) if image_forms.holds_images(x.shape, dtype)
        ]
        if self.is_required and not images:
            raise no_images(name, ", ".join(f"{_title(x)}{dtype} {x.shape}" for x, dtype in pairs))
        return tuple(images)


def no_images(name: str, found: str) -> UserError:
    """Returns the error for `--pixels` with a dataset whose observations are `found`."""
    return refusal(
        name,
        f"--pixels needs images of uint8, with a height and a width, but its observations are "
        f"{found}. Leave out --pixels, or save such images, as `jaxrl record --pixels` does",
    )


class Framer:
    """Numbers the frames of one dataset.

    Attributes:
        bank: The frames so far.
        stack: How many frames each of the file's observations holds.
    """

    def __init__(
        self,
        name: str,
        framing: Framing,
        parts: tuple[ObservationPart, ...],
        images: tuple[int, ...],
        pairs_of: Callable[[int], Pairs] | None,
    ) -> None:
        """Finds out how the images are laid out.

        Args:
            name: The dataset's name.
            framing: What is asked for.
            parts: The arrays of an observation, as the file has them.
            images: The places of the images among them.
            pairs_of: Gives the observations of the part at some place. None if the file says that
                it holds single images with channels last.
        """
        self._name, self._parts = name, parts
        self._notes: list[str] = []
        self._forms = {place: self._form(framing, place, pairs_of) for place in images}
        if len(stacks := {form.stack for form in self._forms.values()}) > 1:
            counts = " and ".join(map(str, sorted(stacks)))
            self._doubt(framing, f"its images come in stacks of {counts}. Save single images")
            self._forms = {place: image_forms.as_it_is(parts[place].shape) for place in images}
        self.stack = self._forms[images[0]].stack
        single = list(parts)
        for place, form in self._forms.items():
            if len(parts[place].shape) > 2:
                single[place] = parts[place]._replace(shape=form.shape)
        self.bank = FrameBank(tuple(single), images)

    def require_room(self, rows: int, others: dict[str, tuple[int, ...]]) -> None:
        """Refuses `rows` observations, and other columns of these shapes, if they will not fit."""
        new_frames = 1 if all(form.overlaps for form in self._forms.values()) else self.stack
        frames = rows * new_frames, self.bank.tree.frame_bytes
        require_room(self._name, others | {"observations": (rows, self.stack)}, frames)

    def require_single_beside_others(self) -> None:
        """Refuses stacked images beside unstacked parts. Only Minari's reader can align those."""
        if self.stack > 1 and len(self._forms) < len(self._parts):
            raise refusal(
                self._name,
                "its images are stacked, and its other observations are not. Save single images, "
                "or list only the images in --columns",
            )

    def number(self, arrays: Sequence[np.ndarray], where: str, first_row: int = 0) -> np.ndarray:
        """Takes in consecutive observations, and returns their frame numbers `(rows, stack)`.

        Args:
            arrays: Each part's values, `(rows, *shape)`.
            where: What holds them, for a message.
            first_row: The number of their first row there.
        """
        self._check(arrays, where, first_row)
        count = len(arrays[0])
        numbers = np.empty((count, self.stack), np.int32)
        at_once = max(BYTES_AT_ONCE // (self.stack * self.bank.tree.frame_bytes), 1)
        for start in range(0, count, at_once):
            rows = np.arange(start, min(start + at_once, count))
            # Agents see only the newest value of a non-image part. Older frames take theirs from
            # the rows above, so that they equal those rows' frames and are stored only once.
            above = np.maximum(rows[:, None] + np.arange(1 - self.stack, 1), 0)
            leaves = []
            for place, (part, values) in enumerate(zip(self.bank.parts, arrays, strict=True)):
                if form := self._forms.get(place):
                    leaf = form.stacks(values[rows]).reshape(*above.shape, *part.shape)
                else:
                    leaf = values[above]
                leaves.append((part.path, leaf))
            numbers[rows] = self.bank.add(self.bank.tree.encode_frames(nested(leaves)))
        return numbers

    def finished(self, table: Table) -> Table:
        """Returns a table whose observations are these frame numbers, with their frames."""
        notes = [*table.notes, *self._notes]
        return dataclasses.replace(
            table, bank=self.bank, observation_parts=self._parts, notes=notes
        )

    def _form(self, framing: Framing, place: int, pairs_of: Callable[[int], Pairs] | None) -> Form:
        part, spec = self._parts[place], framing.env_spec
        if pairs_of is None:
            return image_forms.as_it_is(part.shape)
        require_room(self._name, {"observations": (1,)}, (1, math.prod(part.shape)))
        expected = (
            [spec.observation_parts[n].shape for n in spec.frames.images]
            if spec and spec.frames
            else []
        )
        form = image_forms.form_of(part.shape, pairs_of(place), expected)
        subject = f"observation {_title(part)}of shape {part.shape}"
        if form is None:
            self._doubt(
                framing,
                f"it cannot be told which axis of an {subject} holds channels, or a stack of "
                "frames, since no row repeats the frames of the row above. Give an --env_name "
                "with such images, or save them as (rows, stack, height, width, channels)",
            )
            return image_forms.as_it_is(part.shape)
        if form.stack > 1 or form.shape != image_forms.with_channels(part.shape):
            self._notes.append(f"Each {subject} is read as {form}.")
        return form

    def _doubt(self, framing: Framing, problem: str) -> None:
        """Refuses images whose layout is unclear. Without `--pixels`, it only adds a note."""
        if framing.is_required:
            raise refusal(self._name, problem)
        self._notes.append(f"With --pixels it would be refused: {problem}.")

    def _check(self, arrays: Sequence[np.ndarray], where: str, first_row: int) -> None:
        for place, (part, values) in enumerate(zip(self._parts, arrays, strict=True)):
            subject, needed = f"{_title(part)}in {where}", (len(arrays[0]), *part.shape)
            if values.shape != needed:
                problem = f"has shape {values.shape}, where {needed} is needed"
                raise refusal(self._name, f"the observation {subject} {problem}")
            if place in self._forms:
                if values.dtype != np.uint8:
                    raise refusal(self._name, f"the image {subject} is {values.dtype}, not uint8")
                continue
            with np.errstate(over="ignore"):
                wrong = np.argwhere(~np.isfinite(values.astype(np.float32)))
            if len(wrong):
                raise refusal(
                    self._name,
                    f"the observation {subject} is {values[tuple(wrong[0])]} in row "
                    f"{first_row + wrong[0, 0]}, but must be finite as a float32",
                )


def _title(part: ObservationPart) -> str:
    """Returns a part's quoted name and a space, or nothing if it is the whole observation."""
    return f"{'/'.join(map(str, part.path))!r} " if part.path else ""
