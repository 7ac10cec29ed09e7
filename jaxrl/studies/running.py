"""`jaxrl.run_study`: plans a study, hands its jobs to an executor, and sees them to their end."""

import collections
import contextlib
import os
import re
import sys
import time
import uuid
from collections.abc import Container
from pathlib import Path
from typing import Any

from jaxrl.config import ConfigSource
from jaxrl.errors import UserError, describe, name_seeds
from jaxrl.launch.runtime import sparing_the_gpu
from jaxrl.launch.signals import Interrupted, collected_signals, stopping_note
from jaxrl.launch.workers import Ended
from jaxrl.storage import locks, study_record
from jaxrl.storage.folder import ResultFolder
from jaxrl.storage.study_record import StudyRecord
from jaxrl.studies.executors import Executor, Pending, make_executor
from jaxrl.studies.planning import StudyPlan, make_plan
from jaxrl.studies.progress import ProgressBar
from jaxrl.studies.status import RunStatus, read_status
from jaxrl.studies.study import Study, load_study
from jaxrl.studies.supervision import LAUNCH_FILE, StudyJob
from jaxrl.system import files
from jaxrl.system.console import aligned, note, show

_POLL_SECONDS = 0.2


def run_study(config: ConfigSource, **overrides: Any) -> list[RunStatus]:
    """Runs a study, or what is left of it, as `jaxrl study` does. Returns each run's status.

    `overrides` are flags and config keys by name, and may be sweeps.
    """
    return launch_study(load_study(config, overrides))


def launch_study(study: Study) -> list[RunStatus]:
    folder, first = study.folder, study.points[0].config.settings
    if (folder / "config.json").exists():
        raise UserError(f"{folder} holds one experiment, and no study. Choose another --save_dir.")
    with contextlib.ExitStack() as resources:
        executor = make_executor(study.settings, folder, first.threads or 1)
        resources.callback(executor.close)
        refusal = f"Another process is already running the study in {folder}. --status shows it."
        lock = locks.locked(folder / ".study.lock", refusal)
        is_locked = folder.exists() and not study.settings.dry_run
        if is_locked:  # a new folder is made later, so that a refusal leaves none behind
            resources.enter_context(lock)
        with sparing_the_gpu():
            plan = make_plan(study, executor.site)
        if study.settings.dry_run:
            show(plan_text(plan))
            return []
        if not is_locked:
            resources.enter_context(lock)
        if study.anew:
            _move_aside(folder, plan.configs if study.is_part else None)
        write_plan(plan, folder)
        with collected_signals(impatient=True) as signals:
            _Launch(plan, study, executor, signals).run()
    if signals:
        raise Interrupted(signals[0], read_status(folder))
    return read_status(folder)


def plan_text(plan: StudyPlan) -> str:
    rows = [["Job", "First point", "Points", "Runs", "Stacks", "Width", "Memory, GiB"]]
    for number, job in enumerate(plan.jobs, start=1):
        counts = (len(job.parts), job.runs, job.stacks, job.width)
        rows.append(
            [str(number), next(iter(job.parts)), *map(str, counts), f"{job.memory / 2**30:.2f}"]
        )
    return f"{aligned(rows, 2)}\n{_totals(plan)}" if plan.jobs else _totals(plan)


def _totals(plan: StudyPlan) -> str:
    left, every = sum(job.runs for job in plan.jobs), sum(len(x.seeds) for x in plan.record.points)
    jobs = f"{len(plan.jobs)} job{'s' * (len(plan.jobs) != 1)}"
    return f"{left} of {every} runs are left to train, in {jobs}."


def _move_aside(folder: Path, only: Container[Path] | None) -> None:
    """Result folders are found by their place, since study.json may be what is damaged."""
    places = (path.parent for path in sorted(folder.glob("*/*/config.json")))
    points = [x for x in places if x.parent.name != "previous" and ResultFolder(x).own_config()]
    points = [x for x in points if only is None or x in only]
    aside = files.place_aside(folder)
    with contextlib.ExitStack() as held:
        for point in points:
            held.enter_context(ResultFolder(point).locked())
        for path in [*points, *(folder.glob(study_record.NAME) if only is None else ())]:
            files.move_into(aside / path.parent.relative_to(folder), path)
    for method in {point.parent for point in points if not any(point.parent.iterdir())}:
        method.rmdir()
    if aside.exists():
        note(f"The earlier results are now in {aside}.")


def write_plan(plan: StudyPlan, folder: Path) -> None:
    """Writes study.json and each point's config.json, which the jobs need."""
    plan.record.write(folder)
    for path, config in plan.configs.items():
        with ResultFolder(path).locked(shared=True):
            ResultFolder(path).write_config(config)


class _Launch:
    """Submits jobs as there is room, and again when they fail."""

    def __init__(
        self, plan: StudyPlan, study: Study, executor: Executor, signals: list[int]
    ) -> None:
        self._record: StudyRecord = plan.record
        self._study, self._executor, self._signals = study, executor, signals
        self._limit = study.settings.jobs or sys.maxsize
        self._id = uuid.uuid4().hex
        jobs = [StudyJob(x.parts, study.folder, self._id, os.getcwd(), x.memory) for x in plan.jobs]
        self._progress = ProgressBar(jobs, study.points[0].config.settings.tqdm and bool(jobs))
        self._waiting = collections.deque((job, 0) for job in jobs)
        self._running: list[tuple[Pending, StudyJob, int]] = []
        note(_totals(plan))

    def run(self) -> None:
        launch_file = self._study.folder / LAUNCH_FILE
        files.write_atomically(launch_file, self._id.encode())
        try:
            while (self._waiting or self._running) and not self._signals:
                self._submit()
                self._collect()
                self._progress.draw()
                time.sleep(_POLL_SECONDS)
        finally:
            launch_file.unlink(missing_ok=True)
            self._progress.close()
        if self._running:
            note(stopping_note(self._signals[0]))
            # Those that still wait in a queue hold no lock, and the executor withdraws them.
            while any(_is_training(job) and not x.done() for x, job, _ in self._running):
                time.sleep(_POLL_SECONDS)

    def _submit(self) -> None:
        while self._waiting and len(self._running) < self._limit and not self._signals:
            if not self._executor.has_room(self._waiting[0][0]):
                return
            try:
                self._running.append(
                    (self._executor.submit(self._waiting[0][0]), *self._waiting[0])
                )
            except UserError as error:
                if not self._running:
                    raise
                self._limit = len(self._running)  # clusters limit each user's jobs
                note(f"{error} Going on with {self._limit} jobs at a time.")
            else:
                self._waiting.popleft()

    def _collect(self) -> None:
        for entry in [entry for entry in self._running if entry[0].done()]:
            self._running.remove(entry)
            pending, job, failures = entry
            try:
                ended = pending.result()
            except Exception as loss:  # each executor has its own for a job that was lost
                ended = Ended(describe(loss).strip(), is_users_mistake=False)
            if self._signals or not (ended.error or ended.stop_signal):
                continue
            error = ended.error or f"It was stopped by signal {ended.stop_signal}."
            again = failures < self._study.settings.retries
            verdict = "Trying again." if again else "Giving up."
            note(f"The job of {_name(job)} failed. {error} {verdict}")
            if again:
                self._waiting.append((job, failures + 1))
            else:
                self._give_up(job, re.split(r"\n+", error.strip())[-1])

    def _give_up(self, job: StudyJob, error: str) -> None:
        seeds = {Path(x.settings.save_dir or ""): x.settings.all_seeds for x in job.parts.values()}
        for point in self._record.points:
            point.errors |= dict.fromkeys(seeds.get(self._study.folder / point.path, ()), error)
        self._record.write(self._study.folder)


def _is_training(job: StudyJob) -> bool:
    return any(run.is_locked() for run in job.runs())


def _name(job: StudyJob) -> str:
    (name, config), *others = job.parts.items()
    more = f", and {len(others)} more point{'s' * (len(others) > 1)}" * bool(others)
    return f"{name} ({name_seeds(config.settings.all_seeds)}){more}"
