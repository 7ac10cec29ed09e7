"""One run's logs: metrics.jsonl, the `<seed>.txt` derived from it, and timing.jsonl.

Clock readings have a file of their own, so that the other two are the same, byte for byte, however
a run was interrupted.

A row goes into timing.jsonl, then metrics.jsonl, then `<seed>.txt`, and a checkpoint says how far
the logs had come. So rows that one file has lost can be detected from the others.
"""

import contextlib
import json
import math
import operator
import os
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from jaxrl.errors import plural
from jaxrl.storage.checkpoints import Checkpoint
from jaxrl.system.files import bad_line, read_text, sync, write_atomically, writing
from jaxrl.types import Row

_FIRST_SCORES = ("return", "evaluation_error")


class History(NamedTuple):
    """What a run has logged, as far as it can still be read."""

    rows: list[Row]  # those of metrics.jsonl, and for a lost one its return, if `<seed>.txt` has it
    lost_steps: list[int]  # of the rows that metrics.jsonl has lost
    notes: list[str]  # what the user must know about lost rows and clock readings


class Logs:
    def __init__(self, run_dir: Path, returns_path: Path) -> None:
        self.metrics_path = run_dir / "metrics.jsonl"
        self._timing_path = run_dir / "timing.jsonl"
        self._returns_path = returns_path
        self.last_row_step = 0  # kept up to date from `rewind` on
        self._clock_start = time.monotonic()
        self._phases: dict[str, float] = {}

    def rows(self) -> list[Row]:
        """Returns the rows of metrics.jsonl, without a last line that is still being written."""
        return _read_rows(self.metrics_path)

    def returns(self) -> list[Row]:
        """Returns the whole lines of `<seed>.txt`, as rows with a step and a return."""
        text = read_text(self._returns_path) if self._returns_path.exists() else ""
        # A line that is cut short lacks its decimal, and so does not match.
        lines = re.findall(r"^(\d+) (-?\d+\.\d)$", text, re.MULTILINE)
        return [{"step": int(step), "return": float(value)} for step, value in lines]

    def history(self, saved: Checkpoint | None, until: float = math.inf) -> History:
        """Reads the rows up to step `until`, and finds out which are lost.

        Args:
            saved: The newest checkpoint, which must have been read before this call.
            until: The last step of interest.
        """
        if not (saved or self.metrics_path.exists()):  # a lone `<seed>.txt` is another script's
            return History([], [], [])
        # Files are read against the order of writing, so a run that is training shows no loss.
        returns = _up_to(until, self.returns())
        rows = _up_to(until, self.rows())
        timings = _up_to(until, self._timings())
        logged = {row["step"] for row in rows}
        witnessed = {row["step"] for row in returns}
        if saved:  # later rows may have waited for their evaluation when the run was killed
            steps = (saved.last_row_step, *(row["step"] for row in timings))
            witnessed |= {step for step in steps if 0 < step <= min(saved.logged_step, until)}
        lost = sorted(witnessed - logged)
        recovered = [row for row in returns if row["step"] not in logged]
        notes = [self._loss_note(lost, recovered)] if lost else []
        if self._timing_path.exists() and (untimed := _untimed(logged | witnessed, timings)):
            notes.append(
                f"timing.jsonl has lost clock readings from step {untimed[0]:,} on, so later "
                "times are missing or too low."
            )
        if recovered:
            rows = sorted(rows + recovered, key=operator.itemgetter("step"))
        return History(rows, lost, notes)

    def seem_whole(self, saved: Checkpoint | None) -> bool:
        """Returns whether the logs' lengths fit each other. Far quicker than `history`."""
        with contextlib.suppress(OSError):
            rows, timings = self.metrics_path.read_bytes(), self._timing_path.read_bytes()
            if saved and timings.endswith(b"\n") and rows.count(b"\n") == timings.count(b"\n"):
                return self.latest_step() == saved.last_row_step
        return False

    def seconds(self) -> dict[int, float]:
        """Returns the seconds that the run had taken when it reached each logged step."""
        return {row["step"]: row["seconds"] for row in self._timings() if "seconds" in row}

    def phases(self) -> dict[int, Row]:
        """Returns the seconds spent in each phase by each logged step, as `time/<phase>`."""
        return {row["step"]: _phases_in(row) for row in self._timings()}

    def unix_times(self) -> dict[int, float]:
        """Returns the Unix time at which each logged step was reached."""
        rows = self._timings()
        return {x["step"]: x["unix_time"] for x in rows if isinstance(x.get("unix_time"), float)}

    def latest_step(self) -> int:
        """Returns the last logged step. Reads only the end of timing.jsonl."""
        with contextlib.suppress(OSError), self._timing_path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 1024, 0))
            return max(map(int, re.findall(rb'"step": (\d+)[,}]', file.read())), default=0)
        return 0

    def rewind(self, step: int, saved: Checkpoint | None = None) -> list[str]:
        """Drops what was logged after `step`, which is about to be logged again.

        Args:
            step: The last step whose rows stay.
            saved: The checkpoint that the run goes on from. Its unwritten rows keep their times.

        Returns:
            Notes on what is lost of the rows that should have stayed.
        """
        history, rows = self.history(saved, step), _up_to(step, self.rows())
        timings = _up_to(saved.step if saved else step, self._timings())
        timed = [row for row in timings if "seconds" in row]
        # A step that has lost its time gets a bare row, or later rows would hide the loss.
        steps = {*history.lost_steps, *(row["step"] for row in rows)}
        last_step = timings[-1]["step"] if timings else 0
        timings += [{"step": x} for x in sorted(steps) if x > last_step]
        write_atomically(self._returns_path, "".join(map(_return_line, history.rows)).encode())
        write_atomically(self.metrics_path, "".join(map(_json_line, rows)).encode())
        write_atomically(self._timing_path, "".join(map(_json_line, timings)).encode())
        self.last_row_step = max(steps, default=0)
        self._clock_start = time.monotonic() - (timed[-1]["seconds"] if timed else 0)
        self._phases = _phases_in(timed[-1]) if timed else {}
        return history.notes

    def copy_from(self, other: "Logs", step: int, edit: Callable[[Row], Row]) -> None:
        """Replaces these logs by another run's up to `step`, and applies `edit` to that row."""
        self._write_up_to(step, other.rows(), other._timings(), edit)
        returns = _up_to(step, other.returns())
        write_atomically(self._returns_path, "".join(map(_return_line, returns)).encode())

    def amend(self, step: int, entries: Row) -> None:
        """Adds entries to the last row, which is that of `step`. Creates it if there is none."""

        def with_entries(row: Row) -> Row:
            # Where the loop would have put them: before the scores, which come last.
            names = list(row)
            place = next((i for i, name in enumerate(names) if name in _FIRST_SCORES), len(names))
            return {name: row[name] for name in names[:place]} | entries | row

        if entries:
            self._write_up_to(step, self.rows(), self._timings(), with_entries)
            self.last_row_step = step

    def _write_up_to(
        self, step: int, rows: list[Row], timings: list[Row], edit: Callable[[Row], Row]
    ) -> None:
        """Writes metrics.jsonl and timing.jsonl up to `step`, with `edit` applied to that row.

        If `edit` creates the row or empties it, its clock reading is added or dropped too.
        """
        found = next((row for row in rows if row["step"] == step), None)
        last = edit(found or {"step": step})
        rows, timings = _up_to(step - 1, rows), _up_to(step, timings)
        if len(last) > 1:
            rows.append(last)
            if not (timings and timings[-1]["step"] == step):
                timings.append((timings[-1] if timings else {"seconds": 0}) | {"step": step})
        elif found:
            timings = _up_to(step - 1, timings)
        write_atomically(self._timing_path, "".join(map(_json_line, timings)).encode())
        write_atomically(self.metrics_path, "".join(map(_json_line, rows)).encode())

    def append(self, row: Row) -> None:
        _append(self.metrics_path, _json_line(row))
        _append(self._returns_path, _return_line(row))
        self.last_row_step = row["step"]

    def spend(self, seconds: Mapping[str, float]) -> None:
        """Adds seconds to each of the phases named."""
        for phase, spent in seconds.items():
            self._phases[f"time/{phase}"] = self._phases.get(f"time/{phase}", 0) + spent

    def append_time(self, step: int) -> None:
        """Records when `step` was reached: seconds spent on this run, and the Unix time."""
        seconds = round(time.monotonic() - self._clock_start, 4)
        timing = {"step": step, "seconds": seconds, "unix_time": round(time.time(), 4)}
        timing |= {name: round(x, 4) for name, x in self._phases.items()}
        _append(self._timing_path, _json_line(timing))

    def sync(self) -> None:
        """Waits until the rows are on the disk. A checkpoint must never be ahead of them."""
        with writing(self.metrics_path):
            sync(self.metrics_path)
        with contextlib.suppress(OSError):  # lost times are no reason to lose a checkpoint
            sync(self._timing_path)

    def _timings(self) -> list[Row]:
        return _read_rows(self._timing_path, strict=False)

    def _loss_note(self, lost: list[int], recovered: list[Row]) -> str:
        name = self._returns_path.name
        rescue = f"{name} has no return for those steps."
        if recovered:
            rescue = f"Their returns up to step {recovered[-1]['step']:,} are taken from {name}."
        return (
            f"metrics.jsonl has lost at least {plural(len(lost), 'row')}, from step {lost[0]:,} "
            f"on. {rescue} Restore the file, or move {self.metrics_path.parent.name} away to "
            "train that seed anew."
        )


def as_read_back(row: Row) -> Row:
    """Returns a copy of a row as metrics.jsonl holds it, but with NaN where that has null."""
    stored = json.loads(_json_line(row))
    return {name: math.nan if value is None else value for name, value in stored.items()}


def _up_to(step: float, rows: list[Row]) -> list[Row]:
    return [row for row in rows if row["step"] <= step]


def _untimed(steps: set[int], timings: list[Row]) -> list[int]:
    """Returns those of the logged `steps` whose clock readings are lost, in order."""
    # Other gaps are no loss: an earlier release left them when a signal cut an evaluation short.
    last_step = timings[-1]["step"] if timings else 0
    bare = {row["step"] for row in timings if "seconds" not in row}
    return sorted(step for step in steps if step > last_step or step in bare)


def _phases_in(timing: Row) -> Row:
    return {k: x for k, x in timing.items() if k.startswith("time/") and isinstance(x, int | float)}


def _json_line(row: Row) -> str:
    # JSON has no NaN or infinity, and strict readers refuse Python's spelling of them.
    strict = {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in row.items()
    }
    return json.dumps(strict) + "\n"


def _return_line(row: Row) -> str:
    return "" if row.get("return") is None else f"{row['step']:d} {row['return']:.1f}\n"


def _append(path: Path, text: str) -> None:
    if text:
        with writing(path), path.open("a") as file:
            file.write(text)


def _read_rows(path: Path, strict: bool = True) -> list[Row]:
    if not path.exists():
        return []
    text = read_text(path)
    lines = text.removesuffix("\n").split("\n")
    # The last line may be half-written, unless it has both its braces and its newline.
    is_complete = text.endswith("\n") and re.fullmatch(r"\{[^\0]*\}.*", lines[-1])
    rows = []
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
            # These raise unless the step is an integer, and the return and the time are numbers.
            operator.index(row["step"])
            math.fsum(row[name] for name in ("return", "seconds") if row.get(name) is not None)
        except (ValueError, KeyError, TypeError):
            if not strict or (number == len(lines) and not is_complete):
                continue
            problem = "is damaged: it is no JSON object with an integer step and a numeric return"
            raise bad_line(path, number, line, problem) from None
        rows.append(row)
    return rows
