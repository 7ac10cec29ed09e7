"""One run's checkpoints.

    checkpoints/step_<step>[_kept].safetensors   everything but the replay buffer
    replay/<start>-<stop>.safetensors            transitions start to stop - 1, written once

A checkpoint lists the replay segments that it needs, with their checksums. It is written after
them, so it exists only when it is whole.
"""

import contextlib
import dataclasses
import json
import operator
import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl.errors import UserError
from jaxrl.storage.tensors import Arrays, DamagedFile, peek_record, read_tensors, write_tensors
from jaxrl.system.files import move_into, writing
from jaxrl.types import Row

NEWEST_KEPT = 2
_NAME = re.compile(r"step_(\d+)(_kept)?\.safetensors")


class Segment(NamedTuple):
    start: int
    stop: int
    checksum: str


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A checkpoint's record. Its arrays are read when they are needed."""

    path: Path
    step: int
    segments: tuple[Segment, ...]
    # Rows for the next launch to log, oldest first: those that waited for an evaluation when a
    # signal stopped the run, and those that a callback missed by raising.
    unwritten_rows: tuple[Row, ...]
    owner: Mapping[str, Any]  # the seed and the hyperparameters of the run that wrote it
    last_row_step: int = 0  # of metrics.jsonl at the time, which shows if that is cut short later

    @property
    def logged_step(self) -> int:
        """The step up to which the log was complete."""
        return self.unwritten_rows[0]["step"] - 1 if self.unwritten_rows else self.step

    def arrays(self) -> Arrays:
        return read_tensors(self.path).arrays

    def require_owner(self, seed: int, hyperparameters: Mapping[str, Any]) -> None:
        """Refuses a checkpoint that was copied here from another seed or another experiment."""
        for name, ours in json.loads(json.dumps(owner_of(seed, hyperparameters))).items():
            if (theirs := self.owner.get(name, ours)) != ours:
                raise UserError(
                    f"{self.path} is from a run with {name} {theirs!r}, and not {ours!r}. Move "
                    f"{self.path.parent.parent.name} back to where it belongs."
                )


class LostTransitions(UserError):
    """No checkpoint has all its replay files, although `checkpoint` itself is whole."""

    def __init__(self, message: str, checkpoint: Checkpoint, damage: DamagedFile) -> None:
        super().__init__(message)
        self.checkpoint = checkpoint
        self.damage = damage


def owner_of(seed: int, hyperparameters: Mapping[str, Any]) -> dict[str, Any]:
    return {**hyperparameters, "seed": int(seed)}


class Replay(NamedTuple):
    """A reader of a buffer's rows, which gives a bounded number at a time."""

    read: Callable[[int, int], Arrays]  # the columns of transitions start to stop - 1
    capacity: int
    rows_per_segment: int
    rows_per_step: int = 1
    first_row: int = 0  # a branch's buffer may never have held the transitions before it


class Checkpoints:
    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir
        self._dir = run_dir / "checkpoints"
        self._replay_dir = run_dir / "replay"
        self._segments_of: dict[Path, Sequence[Segment]] = {}

    def paths(self) -> dict[Path, int]:
        """Returns each checkpoint's step by its path, newest first."""
        matches = ((path, _NAME.fullmatch(path.name)) for path in self._dir.glob("*"))
        steps = sorted((int(match[1]), path) for path, match in matches if match)
        return {path: step for step, path in reversed(steps)}

    def peek(self) -> Checkpoint | None:
        """Returns the newest checkpoint's record, if that is legible. Quick, but unverified."""
        path = next(iter(self.paths()), None)
        with contextlib.suppress(DamagedFile, KeyError, TypeError):
            return _from_record(path, peek_record(path)) if path else None
        return None

    def newest_intact(
        self, with_replay: bool = True
    ) -> tuple[Checkpoint | None, list[DamagedFile]]:
        """Returns the checkpoint to go on from, and the damage in newer ones. Changes nothing.

        Only the replay files with rows that a checkpoint's buffer still held count against it.

        Raises:
            LostTransitions: If the newest checkpoint is whole, but none has all its replay files.
            UserError: If every checkpoint is unusable in another way.
        """
        damage: list[DamagedFile] = []
        newest = None
        for path in self.paths():
            try:
                checkpoint = read_checkpoint(path)
                newest = newest if damage else checkpoint
                for segment in checkpoint.segments if with_replay else ():
                    self._read_segment(segment)
            except DamagedFile as error:
                damage.append(error)
            else:
                return checkpoint, damage
        if damage:
            problems = "; ".join(dict.fromkeys(map(str, damage)))
            message = (
                f"Every checkpoint in {self._dir} is unusable: {problems}. Nothing was changed. "
                f"Restore the files, or move {self._run_dir} away to train that seed anew."
            )
            raise LostTransitions(message, newest, damage[0]) if newest else UserError(message)
        return None, damage

    def set_aside_newer(self, checkpoint: Checkpoint, damage: Sequence[DamagedFile]) -> None:
        """Moves the files that are damaged, or newer than `checkpoint`, to `damaged/`."""
        paths = list(self.paths())
        for path in {*paths[: paths.index(checkpoint.path)], *(error.path for error in damage)}:
            if path.exists():
                move_into(self._run_dir / "damaged", path)

    def replay_rows(self, checkpoint: Checkpoint, oldest: int = 0) -> Iterator[tuple[int, Arrays]]:
        """Yields (number of the first transition, columns) for each segment, oldest first.

        Segments that end before transition `oldest` are not read.
        """
        for segment in checkpoint.segments:
            if segment.stop > oldest:
                yield segment.start, self._read_segment(segment)

    def save(
        self,
        step: int,
        arrays: Arrays,
        replay: Replay,
        previous: Checkpoint | None,
        unwritten_rows: Sequence[Row] = (),
        keep: bool = False,
        owner: Mapping[str, Any] = {},
        last_row_step: int = 0,
        keep_steps: Container[int] = (),
    ) -> Checkpoint:
        """Writes the transitions since `previous`, then the checkpoint; then prunes old ones.

        Those at `keep_steps` stay for good, even if they were written before that was asked.
        """
        inserted = step * replay.rows_per_step
        oldest = max(inserted - replay.capacity, replay.first_row)
        segments = [s for s in (previous.segments if previous else ()) if s.stop > oldest]
        first_unsaved = segments[-1].stop if segments else oldest
        for start in range(first_unsaved, inserted, replay.rows_per_segment):
            stop = min(start + replay.rows_per_segment, inserted)
            checksum = write_tensors(self._segment_path(start, stop), replay.read(start, stop), {})
            segments.append(Segment(start, stop, checksum))
        path = self._path(step, keep or step in keep_steps)
        if previous and previous.step == step:
            path = previous.path
        record = {
            "step": step,
            "segments": segments,
            "unwritten_rows": unwritten_rows,
            "owner": owner,
            "last_row_step": last_row_step,
        }
        write_tensors(path, arrays, record)
        self._segments_of[path] = segments
        with writing(self._dir):
            for older, saved in self.paths().items():
                if saved < step and saved in keep_steps:
                    older.rename(self._path(saved, is_kept=True))
            self.prune()
        return Checkpoint(path, step, tuple(segments), tuple(unwritten_rows), owner, last_row_step)

    def prune(self) -> None:
        """Deletes all but the newest and the kept checkpoints, and segments that none needs."""
        needed = set()
        for age, path in enumerate(self.paths()):
            if age >= NEWEST_KEPT and not path.stem.endswith("_kept"):
                path.unlink()
                continue
            if path not in self._segments_of:
                with contextlib.suppress(DamagedFile):
                    self._segments_of[path] = read_checkpoint(path).segments
            needed |= {self._segment_path(*s[:2]) for s in self._segments_of.get(path, ())}
        unneeded = set(self._replay_dir.glob("*.safetensors")) - needed
        for path in [*unneeded, *self._run_dir.glob("*/.*.tmp")]:
            path.unlink()

    def _path(self, step: int, is_kept: bool) -> Path:
        return self._dir / f"step_{step:09d}{'_kept' if is_kept else ''}.safetensors"

    def _segment_path(self, start: int, stop: int) -> Path:
        return self._replay_dir / f"{start:09d}-{stop:09d}.safetensors"

    def _read_segment(self, segment: Segment) -> Arrays:
        path = self._segment_path(segment.start, segment.stop)
        file = read_tensors(path)
        if file.checksum != segment.checksum:
            raise DamagedFile(path, "it belongs to another checkpoint")
        return file.arrays


def read_checkpoint(path: Path) -> Checkpoint:
    """Verifies the file at `path`, though not its replay segments, and returns its record."""
    return _from_record(path, read_tensors(path).record)


def _from_record(path: Path, record: Mapping[str, Any]) -> Checkpoint:
    return Checkpoint(
        path,
        operator.index(record["step"]),
        tuple(Segment(*segment) for segment in record["segments"]),
        tuple(row | {"step": operator.index(row["step"])} for row in record["unwritten_rows"]),
        dict(record["owner"]),
        operator.index(record.get("last_row_step", 0)),
    )
