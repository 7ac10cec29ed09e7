"""Copies a run's logged rows to an event file for TensorBoard."""

import math
import time
from pathlib import Path
from typing import Any, ClassVar

from jaxrl.callbacks.base import Callback
from jaxrl.callbacks.events import Event, Logged, Progress
from jaxrl.storage.run_files import RunFiles


class TensorBoard(Callback):
    """Writes every number that a run logs to `seed_<seed>/tensorboard/`, as `--tensorboard` does.

    metrics.jsonl stays the record. Each launch replaces the run's event file with one that begins
    with the rows so far, so a resume neither doubles a step nor leaves one out.
    """

    may_stop: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self._file: _EventFile | None = None
        self._unix_times: dict[int, float] = {}

    def __call__(self, event: Event) -> None:
        if self._file is None and event.seed is not None:
            files = RunFiles(event.folder, event.seed)
            self._unix_times = files.logs.unix_times()
            self._file = _EventFile(files.dir / "tensorboard")
        if self._file and isinstance(event, Logged):
            scalars = {
                name: value
                for name, value in event.row.items()
                if name != "step" and isinstance(value, int | float) and math.isfinite(value)
            }
            self._file.add(event.step, self._unix_times.get(event.step, time.time()), scalars)
        if self._file and isinstance(event, Progress):
            self._file.flush()

    def close(self) -> None:
        if self._file:
            self._file.close()


class _EventFile:
    """A new event file, which replaces those in its folder.

    It uses tensorboardX's `RecordWriter`, since a `SummaryWriter` would take a thread and a
    multiprocessing queue for each of a job's runs.
    """

    def __init__(self, folder: Path) -> None:
        from tensorboardX import RecordWriter
        from tensorboardX.proto import event_pb2

        folder.mkdir(exist_ok=True)
        # Emptied and not deleted, since a running TensorBoard never gets past a file that is gone.
        for earlier in folder.glob("events.out.tfevents.*.jaxrl"):
            earlier.write_bytes(b"")
        self._proto: Any = event_pb2
        self._has_news = False
        # TensorBoard reads a folder's files in the order of their names.
        self._writer = RecordWriter(str(folder / f"events.out.tfevents.{time.time_ns()}.jaxrl"))
        self._write(self._proto.Event(wall_time=time.time(), file_version="brain.Event:2"))
        # Makes a TensorBoard that is already running forget what the earlier files held.
        restart = self._proto.SessionLog(status=self._proto.SessionLog.START)
        self._write(self._proto.Event(wall_time=time.time(), step=0, session_log=restart))

    def add(self, step: int, unix_time: float, scalars: dict[str, float]) -> None:
        event = self._proto.Event(wall_time=unix_time, step=step)
        for name, value in scalars.items():
            event.summary.value.add(tag=name, simple_value=float(value))
        self._write(event)

    def flush(self) -> None:
        if self._has_news:
            self._writer.flush()
            self._has_news = False

    def close(self) -> None:
        self._writer.close()

    def _write(self, event: Any) -> None:
        self._writer.write(event.SerializeToString())
        self._has_news = True
