"""What a job tells whoever launched it."""

from collections.abc import Callable
from typing import NamedTuple

from jaxrl.types import Row


class Progress(NamedTuple):
    seeds: tuple[int, ...]
    step: int
    labels: tuple[str, ...]  # of those runs


class Logged(NamedTuple):
    seed: int
    row: Row
    label: str  # the run's


class Failed(NamedTuple):
    seed: int
    step: int
    reason: str
    label: str


class Note(NamedTuple):
    text: str


Message = Progress | Logged | Failed | Note
Reporter = Callable[[Message], None]
