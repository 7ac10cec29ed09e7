"""Actions that are neither one array of floats nor one integer, such as dicts or several choices.

Within jaxrl, the values of such an action lie side by side in one array. Only an environment and
the caller of a policy get them in the form of the action space.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

Choices = tuple[tuple[int, int], ...]  # the first option, and the count, of each whole number


class ActionPart(NamedTuple):
    """One array within an action."""

    path: tuple[str | int, ...]  # a dict's keys and a tuple's indices; empty for the whole action
    shape: tuple[int, ...]
    space: str  # the name of Gymnasium's class, such as "MultiDiscrete"
    dtype: str
    choices: Choices = ()  # empty if the values are continuous

    @classmethod
    def from_json(cls, stored: Sequence[Any]) -> Self:
        path, shape, space, dtype, choices = stored
        pairs = tuple((first, count) for first, count in choices)
        return cls(tuple(path), tuple(shape), space, np.dtype(dtype).name, pairs)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def combinations(choices: Choices) -> np.ndarray:
    """Returns every way to choose, `(combinations, values)`. The last value changes fastest."""
    ranges = (range(first, first + count) for first, count in choices)
    return np.array(list(itertools.product(*ranges)))


def combination_numbers(values: np.ndarray, choices: Choices) -> np.ndarray:
    """Returns the row of `combinations` for each of `(rows, values)`, or -1 where there is none."""
    firsts, counts = np.array(choices).T
    places = values - firsts
    fits = ((places == places.round()) & (places >= 0) & (places < counts)).all(1)
    numbers = np.ravel_multi_index(tuple(places.astype(int).T), counts, mode="clip")
    return np.where(fits, numbers, -1)


def split(flat: np.ndarray, parts: Sequence[ActionPart]) -> list[np.ndarray]:
    """Cuts `(..., values)` into a new array `(..., *shape)` for each part, in the part's dtype."""
    pieces = np.split(flat, np.cumsum([part.size for part in parts[:-1]], dtype=int), axis=-1)
    return [
        piece.reshape(flat.shape[:-1] + part.shape).astype(part.dtype)
        for piece, part in zip(pieces, parts, strict=True)
    ]


def nested(
    leaves: Sequence[tuple[tuple[str | int, ...], Any]], as_dict: Any = dict, as_tuple: Any = tuple
) -> Any:
    """Builds dicts and tuples from (path, value) pairs, in which equal beginnings are adjacent."""
    first_path, first_value = leaves[0]
    if not first_path:
        return first_value
    members = {
        key: nested([(path[1:], value) for path, value in group], as_dict, as_tuple)
        for key, group in itertools.groupby(leaves, lambda leaf: leaf[0][0])
    }
    return as_dict(members) if isinstance(first_path[0], str) else as_tuple(members.values())
