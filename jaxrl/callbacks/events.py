"""The events that a job reports to its launcher, and to the callbacks of its runs.

Every event that a callback gets has `seed`, `step`, `label` and `folder`. The label names the
run's point in a study, and may be empty outside one. The folder is the run's result folder.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from jaxrl.types import Row


class Progress(NamedTuple):
    """Runs have reached `step`. Sent several times a second, at steps that depend on the clock.

    A launcher gets one event for all the runs of a stack. A callback gets one for its own run.
    """

    seeds: tuple[int, ...]
    step: int
    labels: tuple[str, ...]
    folders: tuple[Path, ...] = ()

    @property
    def seed(self) -> int:
        return self.seeds[0]

    @property
    def label(self) -> str:
        return self.labels[0]

    @property
    def folder(self) -> Path:
        return self.folders[0]


class Logged(NamedTuple):
    """A row was written to the run's metrics.jsonl. Only rows of evaluations have a "return"."""

    seed: int
    row: Row
    label: str
    folder: Path = Path()
    replayed: bool = False  # True for a row of an earlier launch, which a resume shows again

    @property
    def step(self) -> int:
        return int(self.row["step"])


class Saved(NamedTuple):
    """The run's checkpoint at `step` is on the disk."""

    seed: int
    step: int
    label: str
    folder: Path = Path()


class Stopped(NamedTuple):
    """A callback has ended the run early. The run has a checkpoint at `step`."""

    seed: int
    step: int
    callback: str  # its name in the config
    label: str
    folder: Path = Path()


class Failed(NamedTuple):
    """The run has diverged or lost its simulator, and trains no further."""

    seed: int
    step: int
    reason: str
    label: str
    folder: Path = Path()


class Note(NamedTuple):
    """A message for the user. A note that is about no single run has only its text."""

    text: str
    seed: int | None = None
    step: int = 0
    label: str = ""
    folder: Path = Path()


Event = Progress | Logged | Saved | Stopped | Failed | Note
Reporter = Callable[[Event], None]
