"""What is done, running and failed in a study's folder, also while the study runs."""

import collections
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from jaxrl.errors import UserError, name_seeds
from jaxrl.storage.run_files import RunFiles
from jaxrl.storage.study_record import PointRecord, StudyRecord
from jaxrl.system.console import aligned, printable

State = Literal["done", "running", "waiting", "failed"]
STATES: tuple[State, ...] = ("done", "running", "waiting", "failed")


class RunStatus(NamedTuple):
    """How far one run of a study has come.

    Attributes:
        point: The run's point, with its `method`, `task`, swept `values` and folder `path`.
        seed: The run's seed.
        state: "done", "running", "waiting" or "failed".
        step: The step that the run has reached.
        reason: Why the run failed, which callback finished it early, or what a finished run's logs
            have lost. Otherwise empty.
    """

    point: PointRecord
    seed: int
    state: State
    step: int
    reason: str = ""


def read_status(folder: Path) -> list[RunStatus]:
    """Returns the status of every run of the study in `folder`."""
    record = StudyRecord.read(folder)
    if record is None:
        raise UserError(f"{folder} holds no study: it has no study.json.")
    return [_status(folder, point, seed) for point in record.points for seed in point.seeds]


def _status(folder: Path, point: PointRecord, seed: int) -> RunStatus:
    files = RunFiles(folder / point.path, seed)
    if failure := files.failure():
        return RunStatus(point, seed, "failed", failure.step, failure.reason.splitlines()[0])
    if files.has_reached(point.max_steps):
        stop, damage = files.stop(), files.log_damage()
        if stop and stop.step < point.max_steps:
            early = f"finished early, by {stop.callback}"
            return RunStatus(
                point, seed, "done", stop.step, f"{early}; {damage}" if damage else early
            )
        return RunStatus(point, seed, "done", point.max_steps, damage)
    if files.is_locked():
        return RunStatus(point, seed, "running", files.latest_step())
    saved = max(files.checkpoints.paths().values(), default=0)
    if seed in point.errors:
        return RunStatus(point, seed, "failed", saved, point.errors[seed])
    return RunStatus(point, seed, "waiting", saved)


def status_text(runs: list[RunStatus]) -> str:
    """Returns a table of the points, a line for each failure or early finish, and the totals."""
    by_point = collections.defaultdict(list)
    for run in runs:
        by_point[run.point.method, run.point.task].append(run)
    rows = [["Method", "Task", *map(str.capitalize, STATES), "Steps"]]
    for names, seeds in by_point.items():
        counts = (str(sum(run.state == state for run in seeds) or "-") for state in STATES)
        max_steps = seeds[0].point.max_steps
        steps = sum(max_steps if run.state == "done" else run.step for run in seeds)
        share = steps / max(len(seeds) * max_steps, 1)
        rows.append([*names, *counts, f"{int(100 * share)}%"])
    totals = collections.Counter(run.state for run in runs)
    total = ", ".join(f"{totals[state]} {state}" for state in STATES if totals[state])
    return "\n".join([aligned(rows, 2), *_reasons(runs), f"{len(runs)} runs: {total}."])


def _reasons(runs: list[RunStatus]) -> Iterator[str]:
    alike = collections.defaultdict(list)
    for run in runs:
        if run.reason:
            alike[run.point.method, run.point.task, run.reason].append(run.seed)
    for (method, task, reason), seeds in alike.items():
        yield printable(f"{method} on {task}, {name_seeds(seeds)}: {reason}")
