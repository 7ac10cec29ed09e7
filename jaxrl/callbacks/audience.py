"""Passes a stack's events to the launcher, and each run's events to its own callbacks."""

import contextlib
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from jaxrl.callbacks.events import Event, Failed, Logged, Progress, Reporter, Stopped
from jaxrl.callbacks.makers import Maker
from jaxrl.errors import UserError
from jaxrl.storage.logs import as_read_back
from jaxrl.storage.run_files import RunFiles, Stop
from jaxrl.types import Row


class Watched(Protocol):
    """The parts of a `training.run.Run` that its callbacks depend on."""

    seed: int
    label: str
    files: RunFiles
    callbacks: Mapping[str, Maker]

    @property
    def name(self) -> str: ...

    @property
    def folder(self) -> Path: ...


class Audience:
    """A `Reporter` for one stack. It only collects requests to stop; the loop acts on them.

    A callback that raises is not called again, and its error is appended to `errors`, which the
    stacks of a job share. The job then saves every run and ends.
    """

    def __init__(self, runs: Sequence[Watched], report: Reporter, errors: list[UserError]) -> None:
        self.errors = errors
        self._runs = runs
        self._report = report
        self._slots = {(run.folder, run.seed): slot for slot, run in enumerate(runs)}
        self._callbacks: dict[int, dict[str, Callable[[Event], object]]] = {}
        self._stopping: dict[int, str] = {}  # the first callback that asked to stop each slot
        self._missed: dict[int, list[Row]] = {}  # has the slots in which a callback has raised

    def __call__(self, event: Event) -> None:
        self._report(event)
        for slot, own_event in self._by_slot(event):
            for name in list(self._callbacks[slot]):
                if self._call(slot, name, own_event) and self._runs[slot].callbacks[name].may_stop:
                    self._stopping.setdefault(slot, name)
            if isinstance(event, Logged) and slot in self._missed:
                self._missed[slot].append(event.row)
            if isinstance(event, Stopped | Failed):
                self._dismiss(slot)

    @property
    def may_stop(self) -> bool:
        """Whether any run that is training has a callback that could stop it."""
        runs = (self._runs[slot] for slot in self._callbacks)
        return any(maker.may_stop for run in runs for maker in run.callbacks.values())

    def admit(self, slot: int) -> None:
        """Creates the slot's callbacks. Those with state rebuild it from the run's earlier rows."""
        run = self._runs[slot]
        if not run.callbacks:
            return
        callbacks = self._callbacks[slot] = {}
        for name, make in run.callbacks.items():
            with self._catching(slot, name, "when it was created"):
                callbacks[name] = make()
        with_state = [name for name in callbacks if run.callbacks[name].has_state]
        for row in run.files.logs.rows() if with_state else ():
            for name in with_state:
                self._call(slot, name, Logged(run.seed, row, run.label, run.folder, replayed=True))

    def take_stops(self, step: int) -> dict[int, Stop]:
        """Returns the stops that callbacks have asked for since the last call, by slot."""
        stopping, self._stopping = self._stopping, {}
        return {
            slot: Stop(step, name, self._runs[slot].callbacks[name].entry)
            for slot, name in stopping.items()
        }

    def missed_rows(self, slot: int) -> list[Row]:
        """Returns the rows that a callback missed by raising. The next launch logs them anew."""
        return self._missed.get(slot, [])

    def close(self) -> None:
        for slot in list(self._callbacks):
            self._dismiss(slot)

    def _by_slot(self, event: Event) -> Iterator[tuple[int, Event]]:
        """Yields each slot with callbacks that the event is about, and its part of the event."""
        if isinstance(event, Progress):
            runs = zip(event.seeds, event.labels, event.folders, strict=True)
            parts: list[Event] = [
                Progress((seed,), event.step, (label,), (folder,)) for seed, label, folder in runs
            ]
        else:
            parts = [event]
        for part in parts:
            if part.seed is not None and self._slots[part.folder, part.seed] in self._callbacks:
                yield self._slots[part.folder, part.seed], part

    def _call(self, slot: int, name: str, event: Event) -> bool:
        """Returns whether the callback asks to stop the run."""
        callback = self._callbacks[slot].get(name)
        if callback is None:
            return False
        if isinstance(event, Logged):
            # A copy, which is the same whether the row is new or is replayed from the file.
            event = event._replace(row=as_read_back(event.row))
        with self._catching(slot, name, f"on {type(event).__name__} at step {event.step:,}"):
            return bool(callback(event))
        del self._callbacks[slot][name]
        return False

    def _dismiss(self, slot: int) -> None:
        for name, callback in self._callbacks.pop(slot).items():
            if hasattr(callback, "close"):
                with self._catching(slot, name, "when it was closed"):
                    callback.close()

    @contextlib.contextmanager
    def _catching(self, slot: int, name: str, when: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            self._missed.setdefault(slot, [])
            frames = [
                x for x in traceback.extract_tb(error.__traceback__) if x.filename != __file__
            ]
            lines = traceback.format_list(frames) + traceback.format_exception_only(error)
            self.errors.append(
                UserError(
                    f"{self._runs[slot].name}: the callback {name!r} failed {when}.\n"
                    f"{''.join(lines)}All runs were saved. Mend or remove the callback, and the "
                    "same command goes on from there."
                )
            )
