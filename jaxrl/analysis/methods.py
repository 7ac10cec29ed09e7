"""Loads the runs in result folders, in studies, and in other people's `<seed>.txt` files."""

import dataclasses
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxrl.analysis.returns_file import read_returns
from jaxrl.config.settings import Settings
from jaxrl.errors import UserError, unknown_name
from jaxrl.storage.folder import ResultFolder
from jaxrl.storage.run_files import RunFiles
from jaxrl.storage.study_record import PointRecord, StudyRecord
from jaxrl.system.files import user_path
from jaxrl.types import Row

_RUN = re.compile(r"([0-9]+)\.txt|seed_([0-9]+)")
_OF_A_TASK = ("env_name", "env_kwargs", "dataset", "family")
_MAY_CHANGE = {x.name for x in dataclasses.fields(Settings) if not x.metadata["fixed"]}
# Where the metrics that match each pattern come from, for the error if none was logged.
_SOURCES = {
    r"env/.*": 'an environment gives in the info["metrics"] of an episode\'s last step',
    r".*/(dormant|dead|\w*rank|\w+_norm)": "is measured every --diagnostics_interval steps",
}


@dataclasses.dataclass(frozen=True)
class RunLog:
    """The metrics that one run has logged, and why it failed, if it did."""

    seed: int
    rows: list[Row]
    seconds: dict[int, float] = dataclasses.field(default_factory=dict)  # wall time, by step
    failure: str | None = None

    def series(self, metric: str) -> dict[int, float]:
        """Returns the metric's value at each step where it has a finite one."""
        pairs = ((row["step"], row.get(metric)) for row in self.rows)
        return {step: x for step, x in pairs if isinstance(x, int | float) and math.isfinite(x)}


class Curves(NamedTuple):
    """One metric of one method over training, as `load_results` returns it.

    Attributes:
        values: The metric, `(runs, tasks, steps)`. It is NaN where a run has no value at a step,
            and where a task has fewer runs than the others.
        tasks: The names of the tasks.
        steps: The steps at which any run has a value, `(steps,)`, in rising order.
        seeds: For each task, the seeds of its runs, in their order in `values`.
    """

    values: np.ndarray
    tasks: list[str]
    steps: np.ndarray
    seeds: list[list[int]]


@dataclasses.dataclass(frozen=True)
class Method:
    """One algorithm with one choice of settings, and its runs on each task."""

    name: str
    tasks: dict[str, list[RunLog]]
    search: str | None = None  # the name of the random search, if the method is one of its draws
    values: dict[str, Any] = dataclasses.field(default_factory=dict)  # what a study's sweeps set
    max_steps: int | None = None  # known only for a study's methods
    folders: dict[str, Path] = dataclasses.field(default_factory=dict)  # by task
    left_out: tuple[str, ...] = ()  # files and folders that seem to hold runs, but were not read

    def runs(self) -> Iterator[tuple[str, RunLog]]:
        """Yields every run together with the name of its task."""
        return ((task, run) for task, runs in self.tasks.items() for run in runs)

    def logs(self, metric: str) -> bool:
        """Returns whether any run has a finite value of the metric."""
        return any(run.series(metric) for _, run in self.runs())

    def curves(self, metric: str) -> Curves:
        series = [[run.series(metric) for run in runs] for runs in self.tasks.values()]
        steps = sorted({step for runs in series for points in runs for step in points})
        values = np.full((max(map(len, series)), len(series), len(steps)), np.nan)
        for task, runs in enumerate(series):
            for run, points in enumerate(runs):
                values[run, task] = [points.get(step, np.nan) for step in steps]
        seeds = [[run.seed for run in runs] for runs in self.tasks.values()]
        return Curves(values, list(self.tasks), np.array(steps, int), seeds)


def load_results(
    path: str | os.PathLike[str], metric: str = "return", method: str | None = None
) -> Curves:
    """Loads one metric's learning curves from a folder, which may still be training.

    Args:
        path: A study, a folder of `<seed>.txt` files, or a folder with one such folder per task.
        metric: The name of any logged metric.
        method: Which of a study's methods to load, by its name or its folder's. It is needed only
            if there are several.

    Returns:
        The curves, whose `values` are `(runs, tasks, steps)`.

    Raises:
        UserError: If the folder holds no results, the method is missing or unknown, or no run has
            logged the metric.
    """
    methods = {x.name: x for x in load_methods([path])}
    by_folder = {path.parent.name: x.name for x in methods.values() for path in x.folders.values()}
    if method not in methods:
        method = by_folder.get(method or "", method)
    if method is None and len(methods) > 1:
        raise UserError(f"{path} is a study. Give one of its methods: {', '.join(methods)}.")
    if method is not None and method not in methods:
        raise unknown_name("method", method, methods)
    chosen = methods[method or next(iter(methods))]
    require_metric([chosen], metric)
    return chosen.curves(metric)


def require_metric(methods: Sequence[Method], metric: str) -> None:
    """Raises a `UserError`, which says what was logged, unless some run has logged the metric."""
    if any(method.logs(metric) for method in methods):
        return
    runs = [run for method in methods for _, run in method.runs()]
    logged = {name for run in runs for row in run.rows for name in row} - {"step", metric}
    if not logged:
        raise UserError(f"No run has logged a {metric} yet.")
    for pattern, source in _SOURCES.items():
        if re.fullmatch(pattern, metric) and not any(re.fullmatch(pattern, x) for x in logged):
            raise UserError(f"No run has logged {metric}, which {source}.")
    if metric == "return":
        raise UserError(
            f"No run has logged a return yet. --metric takes {', '.join(sorted(logged))}."
        )
    hint = f"No run has logged it. The logged metrics are {', '.join(sorted(logged))}."
    raise unknown_name("metric", metric, logged, hint)


def load_methods(paths: Sequence[str | os.PathLike[str]]) -> list[Method]:
    """Loads all methods of each study. Any other folder is one method, which gets its name."""
    folders = list(dict.fromkeys(Path(os.path.normpath(user_path(x))) for x in paths))
    found = [(folder, method) for folder in folders for method in _methods_in(folder)]
    methods = []
    for folder, method in found:
        twins = [other for other, x in found if x.name == method.name]
        name = _told_apart(method.name, folder, twins)
        search = method.search
        if search:
            searching = [other for other, x in found if x.search == search]
            search = _told_apart(search, folder, searching)
        methods.append(dataclasses.replace(method, name=name, search=search))
    return _with_one_task_name(methods)


def _told_apart(name: str, folder: Path, namesakes: Sequence[Path]) -> str:
    """Returns `name` with enough of its folder's path to tell it from namesakes elsewhere."""
    if len(set(namesakes)) == 1:
        return name
    path = folder.relative_to(os.path.commonpath([x.parent for x in namesakes]))
    return str(path if folder.name == name else path / name)


def _with_one_task_name(methods: list[Method]) -> list[Method]:
    """Gives unnamed tasks the name of the other methods' task, if those have exactly one.

    Loose `<seed>.txt` files do not say which task they are from.
    """
    named = {task for method in methods for task in method.tasks if task}
    if len(named) != 1:
        return methods
    (name,) = named
    return [
        dataclasses.replace(x, tasks={name: x.tasks[""]}, folders={name: x.folders[""]})
        if "" in x.tasks
        else x
        for x in methods
    ]


def _methods_in(folder: Path) -> list[Method]:
    if not folder.is_dir():
        if folder.exists():
            raise UserError(f"{folder} is a file. Give the folder of results; unpack an archive.")
        nearby = (str(x) for x in folder.parent.glob("*") if x.is_dir())
        raise unknown_name("folder", str(folder), nearby, "There is no such folder.")
    if study := StudyRecord.read(folder):
        methods: dict[str, Method] = {}
        for point in study.points:
            method = Method(point.method, {}, point.search, point.values, point.max_steps)
            method = methods.setdefault(point.method, method)
            _require_its_own_folder(folder, point, study)
            method.folders[point.task] = folder / point.path
            method.tasks[point.task] = [
                _with_job_error(run, point) for run in _runs_in(folder / point.path, point.seeds)
            ]
        return list(methods.values())
    if runs := _runs_in(folder):
        settings = ResultFolder(folder).own_config().get("settings", {})
        task = str(settings.get("env_name") or "")
        return [Method(folder.name, {task: runs}, folders={task: folder}, left_out=_strays(folder))]
    inner = sorted(x for x in folder.iterdir() if x.is_dir())
    if tasks := {x.name: runs for x in inner if (runs := _runs_in(x))}:
        folders = {task: folder / task for task in tasks}
        _require_one_method(folder, folders.values())
        strays = tuple(f"{task}/{x}" for task, path in folders.items() for x in _strays(path))
        return [Method(folder.name, tasks, folders=folders, left_out=strays)]
    is_parent = any(_RUN.fullmatch(path.name) for path in folder.glob("*/*/*"))
    hint = (
        f" It seems to hold several methods; give them all, as in {folder}/*" if is_parent else ""
    )
    raise UserError(f"{folder} has no <seed>.txt files, and no folders of them.{hint}")


def _strays(folder: Path) -> tuple[str, ...]:
    """Returns the names in `folder` that seem to hold runs, but are not named as runs are."""

    def seems_to_hold_runs(path: Path) -> bool:
        if path.is_dir():
            return any(_RUN.fullmatch(x.name) for x in path.glob("*"))
        return bool(re.fullmatch(r".*\d.*\.txt", path.name, re.IGNORECASE))

    others = (x for x in sorted(folder.iterdir()) if not _RUN.fullmatch(x.name))
    return tuple(x.name for x in others if seems_to_hold_runs(x))


def _require_one_method(folder: Path, tasks: Iterable[Path]) -> None:
    """Refuses a folder such as `runs/`, whose subfolders look like tasks but are methods."""
    configs = [config for path in tasks if (config := ResultFolder(path).own_config())]
    names = {repr([x["settings"].get(key) for key in _OF_A_TASK]) for x in configs}
    if len({x["algo"] for x in configs}) > 1 or len(names) < len(configs):
        raise UserError(
            f"{folder} holds several methods, and not one method's tasks. Give them all, as in "
            f"{folder}/*"
        )


def _require_its_own_folder(folder: Path, point: PointRecord, study: StudyRecord) -> None:
    """Refuses a study's point that is listed twice, or whose folder has other values."""
    names = (point.method, point.task)
    if sum(x.path == point.path or (x.method, x.task) == names for x in study.points) > 1:
        raise UserError(f"study.json in {folder} has {point.path} or its name twice. Remove one.")
    config = ResultFolder(folder / point.path).own_config()
    trained = config.get("settings", {}) | config.get("hyperparameters", {})
    for key, value in point.values.items():
        is_number = all(isinstance(x, int | float) for x in (value, trained.get(key)))
        if is_number and value != trained[key] and key not in _MAY_CHANGE:
            raise UserError(
                f"{folder / point.path} was trained with {key} {trained[key]}, but study.json says "
                f"{value}. Move the folders back to their places."
            )


def _with_job_error(run: RunLog, point: PointRecord) -> RunLog:
    """Marks an unfinished run as failed if the study has recorded an error for its job."""
    is_finished = bool(run.rows) and run.rows[-1]["step"] >= point.max_steps
    if not is_finished and not run.failure and run.seed in point.errors:
        return dataclasses.replace(run, failure=f"failed with its job: {point.errors[run.seed]}")
    return run


def _runs_in(folder: Path, expected: Sequence[int] | None = None) -> list[RunLog]:
    """Loads the folder's runs. A seed that is expected but has no files gets an empty log."""
    matches = [match for path in sorted(folder.glob("*")) if (match := _RUN.fullmatch(path.name))]
    texts: dict[int, Path] = {}
    seeds: set[int] = set()
    for match in matches:
        name, text_seed, folder_seed = match.group(0, 1, 2)
        if text_seed:
            seed = int(text_seed)
            if seed in texts:
                raise UserError(f"{texts[seed]} and {name} name the same seed. Rename one of them.")
            texts[seed] = folder / name
        elif (folder / name / "metrics.jsonl").exists():
            seeds.add(int(folder_seed))
    seeds.update(texts, expected or ResultFolder(folder).own_config().get("seeds", ()))
    return [_run_log(RunFiles(folder, seed), seed, texts.get(seed)) for seed in sorted(seeds)]


def _run_log(files: RunFiles, seed: int, text: Path | None) -> RunLog:
    phases = files.logs.phases()
    rows = [row | phases.get(row["step"], {}) for row in files.logs.rows()]
    if not rows and text:
        rows = read_returns(text)
    why = None
    if failure := files.failure():
        why = f"failed at step {failure.step:,}: {failure.reason.splitlines()[0]}"
    return RunLog(seed, rows, files.logs.seconds(), why)
