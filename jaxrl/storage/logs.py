"""One run's logs: metrics.jsonl, the `<seed>.txt` derived from it, and timing.jsonl.

Clock readings have a file of their own, so that the other two are the same, byte for byte, however
a run was interrupted.
"""

import contextlib
import json
import math
import operator
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path

from jaxrl.errors import UserError
from jaxrl.system.files import sync, write_atomically, writing
from jaxrl.types import Row


class Logs:
    def __init__(self, run_dir: Path, returns_path: Path) -> None:
        self.metrics_path = run_dir / "metrics.jsonl"
        self._timing_path = run_dir / "timing.jsonl"
        self._returns_path = returns_path
        self._clock_start = time.monotonic()
        self._phases: dict[str, float] = {}

    def rows(self) -> list[Row]:
        """Returns the rows of metrics.jsonl, without a last line that is still being written."""
        return _read_rows(self.metrics_path)

    def seconds(self) -> dict[int, float]:
        """Returns the seconds that the run had taken when it reached each logged step."""
        rows = _read_rows(self._timing_path, strict=False)
        return {row["step"]: row["seconds"] for row in rows if "seconds" in row}

    def phases(self) -> dict[int, Row]:
        """Returns the seconds spent in each phase by each logged step, as `time/<phase>`."""
        return {row["step"]: _phases_in(row) for row in _read_rows(self._timing_path, strict=False)}

    def unix_times(self) -> dict[int, float]:
        """Returns the Unix time at which each logged step was reached."""
        rows = _read_rows(self._timing_path, strict=False)
        return {x["step"]: x["unix_time"] for x in rows if isinstance(x.get("unix_time"), float)}

    def latest_step(self) -> int:
        """Returns the last logged step. Reads only the end of timing.jsonl."""
        with contextlib.suppress(OSError), self._timing_path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 1024, 0))
            return max(map(int, re.findall(rb'"step": (\d+),', file.read())), default=0)
        return 0

    def rewind(self, step: int) -> list[int]:
        """Drops what was logged after `step`, which is about to be trained again.

        Returns the steps that metrics.jsonl has lost, by the evidence of the other two files.
        """
        rows = _up_to(step, self.rows())
        returns = _up_to(step, self._returns())
        timings = _up_to(step, _read_rows(self._timing_path, strict=False))
        lost = {row["step"] for row in returns + timings} - {row["step"] for row in rows}
        returns = [row for row in returns if row["step"] in lost] + rows
        returns.sort(key=operator.itemgetter("step"))
        write_atomically(self.metrics_path, "".join(map(_json_line, rows)).encode())
        write_atomically(self._returns_path, "".join(map(_return_line, returns)).encode())
        write_atomically(self._timing_path, "".join(map(_json_line, timings)).encode())
        self._clock_start = time.monotonic() - (timings[-1].get("seconds", 0) if timings else 0)
        self._phases = _phases_in(timings[-1]) if timings else {}
        return sorted(lost)

    def append(self, row: Row) -> None:
        _append(self.metrics_path, _json_line(row))
        _append(self._returns_path, _return_line(row))

    def spend(self, seconds: Mapping[str, float]) -> None:
        """Adds seconds to each of the phases named."""
        for phase, spent in seconds.items():
            self._phases[f"time/{phase}"] = self._phases.get(f"time/{phase}", 0) + spent

    def append_time(self, step: int) -> None:
        """Records when `step` was reached: seconds spent on this run, and the Unix time."""
        seconds = round(time.monotonic() - self._clock_start, 4)
        timing = {"step": step, "seconds": seconds, "unix_time": round(time.time(), 4)}
        _append(
            self._timing_path,
            _json_line(timing | {name: round(x, 4) for name, x in self._phases.items()}),
        )

    def sync(self) -> None:
        """Waits until metrics.jsonl is on the disk. A checkpoint must never be ahead of it."""
        with writing(self.metrics_path):
            sync(self.metrics_path)

    def _returns(self) -> list[Row]:
        content = self._returns_path.read_bytes() if self._returns_path.exists() else b""
        lines = re.findall(rb"^(\d+) (-?\d+\.\d)\r?\n", content, re.MULTILINE)
        return [{"step": int(step), "return": float(value)} for step, value in lines]


def as_read_back(row: Row) -> Row:
    """Returns a copy of a row as metrics.jsonl holds it, but with NaN where that has null."""
    stored = json.loads(_json_line(row))
    return {name: math.nan if value is None else value for name, value in stored.items()}


def _up_to(step: int, rows: list[Row]) -> list[Row]:
    return [row for row in rows if row["step"] <= step]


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
    lines = path.read_bytes().splitlines()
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
            if number == len(lines) or not strict:  # the last may be half-written
                continue
            raise UserError(
                f"Line {number} of {path} is damaged. Repair or delete that line, then try again."
            ) from None
        rows.append(row)
    return rows
