"""What is done, running and failed in a study's folder. It works while the study runs."""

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
    point: PointRecord
    seed: int
    state: State
    step: int
    reason: str = ""  # of a failure


def read_status(folder: Path) -> list[RunStatus]:
    record = StudyRecord.read(folder)
    if record is None:
        raise UserError(f"{folder} holds no study: it has no study.json.")
    return [_status(folder, point, seed) for point in record.points for seed in point.seeds]


def _status(folder: Path, point: PointRecord, seed: int) -> RunStatus:
    files = RunFiles(folder / point.path, seed)
    if failure := files.failure():
        return RunStatus(point, seed, "failed", failure.step, failure.reason.splitlines()[0])
    if files.has_reached(point.max_steps):
        return RunStatus(point, seed, "done", point.max_steps)
    if files.is_locked():
        return RunStatus(point, seed, "running", files.latest_step())
    saved = max(files.checkpoints.paths().values(), default=0)
    if seed in point.errors:
        return RunStatus(point, seed, "failed", saved, point.errors[seed])
    return RunStatus(point, seed, "waiting", saved)


def status_text(runs: list[RunStatus]) -> str:
    by_point = collections.defaultdict(list)
    for run in runs:
        by_point[run.point.method, run.point.task].append(run)
    rows = [["Method", "Task", *map(str.capitalize, STATES), "Steps"]]
    for names, seeds in by_point.items():
        counts = (str(sum(run.state == state for run in seeds) or "-") for state in STATES)
        share = sum(run.step for run in seeds) / max(len(seeds) * seeds[0].point.max_steps, 1)
        rows.append([*names, *counts, f"{int(100 * share)}%"])
    totals = collections.Counter(run.state for run in runs)
    total = ", ".join(f"{totals[state]} {state}" for state in STATES if totals[state])
    return "\n".join([aligned(rows, 2), *_failures(runs), f"{len(runs)} runs: {total}."])


def _failures(runs: list[RunStatus]) -> Iterator[str]:
    alike = collections.defaultdict(list)
    for run in (run for run in runs if run.state == "failed"):
        alike[run.point.method, run.point.task, run.reason].append(run.seed)
    for (method, task, reason), seeds in alike.items():
        yield printable(f"{method} on {task}, {name_seeds(seeds)}: {reason}")
