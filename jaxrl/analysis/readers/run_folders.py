"""Reads folders of `<seed>.txt` files and studies, and checks that each run is in its place."""

import collections
import contextlib
import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

from jaxrl.analysis import counts
from jaxrl.analysis.readers.returns_file import read_returns
from jaxrl.analysis.runs import Fork, Lineage, Method, RunLog, Source, Turns
from jaxrl.config.sequences import task_names
from jaxrl.config.settings import Settings
from jaxrl.errors import UserError
from jaxrl.fields import problem_in
from jaxrl.storage.checkpoints import read_checkpoint
from jaxrl.storage.folder import ResultFolder
from jaxrl.storage.run_files import RunFiles
from jaxrl.storage.study_record import PointRecord, StudyRecord
from jaxrl.storage.tensors import DamagedFile
from jaxrl.types import Row

RUN = re.compile(r"([0-9]+)\.txt|seed_([0-9]+)")
MAY_CHANGE = {x.name for x in dataclasses.fields(Settings) if not x.metadata["fixed"]}
_ROUNDING = 0.051  # a <seed>.txt has one decimal


def holds_runs(folder: Path, names: Sequence[str]) -> bool:
    """Returns whether `read_folder` finds runs in a folder whose entries have these names."""
    for match in filter(None, map(RUN.fullmatch, names)):
        if match[1] or (folder / match[0] / "metrics.jsonl").exists():
            return True
    return "config.json" in names and bool(ResultFolder(folder).own_config())


def read_folder(folder: Path) -> tuple[list[RunLog], Source]:
    """Loads the runs of one folder.

    Raises:
        UserError: If a file is damaged, or a seed's folder belongs to another run.
    """
    source = _source(folder)
    return _runs_of(source, source.config.get("seeds", ())), source


def read_study(folder: Path, study: StudyRecord) -> list[Method]:
    """Loads a study's methods.

    Raises:
        UserError: If a file is damaged, or a point or a seed is not in its own folder.
    """
    paths = collections.Counter(x.path for x in study.points)
    names = collections.Counter((x.method, x.task) for x in study.points)
    methods: dict[str, Method] = {}
    for point in study.points:
        if paths[point.path] > 1 or names[point.method, point.task] > 1:
            raise UserError(
                f"study.json in {folder} has {point.path} or its name twice. Remove one."
            )
        source = _source(folder / point.path)
        _require_its_own_folder(point, source, paths)
        method = Method(point.method, {}, {}, point.search, point.values, point.max_steps)
        method = methods.setdefault(point.method, method)
        method.sources[point.task] = source
        runs = _runs_of(source, point.seeds or source.config.get("seeds", ()))
        method.tasks[point.task] = [_with_job_error(run, point) for run in runs]
    return list(methods.values())


def _source(path: Path) -> Source:
    folder = ResultFolder(path)
    checked = folder.own_config()  # has the defaults of newer keys, but no "data"
    config = checked and folder.existing_config() | checked
    if not config:
        return Source(path)
    try:
        source = Source(path, config, turns=_turns(config["settings"]), lineage=_lineage(config))
        # Counting now finds damage while the file can still be named.
        for step in (1, *(fork.step + 1 for fork in source.lineage.forks)):
            counts.updates_by(config, step)
        counts.replay_ratio(source.settings)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise UserError(
            f"{path / 'config.json'} is damaged ({problem_in(error)}). Restore it, or move it away "
            "to report the returns alone."
        ) from error
    return source


def _lineage(config: Mapping[str, Any]) -> Lineage:
    forks: list[Fork] = []
    branch = config.get("branch")
    while branch:
        # A branch may leave its parent before the parent has left the grandparent.
        forks.append(Fork(branch["id"], min([branch["step"], *(x.step for x in forks)])))
        branch = branch["parent"].get("branch")
    return Lineage(config.get("id", ""), tuple(forks))


def _turns(settings: Mapping[str, Any]) -> Turns | None:
    names = tuple(task_names(settings))
    ends = tuple(settings["steps_per_task"] * (turn + 1) for turn in range(len(names)))
    return Turns(names, ends) if names else None


def _require_its_own_folder(point: PointRecord, source: Source, paths: Mapping[str, int]) -> None:
    """Refuses a point whose folder was trained with other values, or as another point."""
    remedy = "Move the folders back to their places."
    trained = source.settings | source.config.get("hyperparameters", {})
    for key, value in point.values.items():
        is_number = all(isinstance(x, int | float) for x in (value, trained.get(key)))
        if is_number and value != trained[key] and key not in MAY_CHANGE:
            raise UserError(
                f"{source.path} was trained with {key} {trained[key]}, but study.json says "
                f"{value}. {remedy}"
            )
    # A study may move as a whole, but a point keeps its <method>/<task> within it.
    first_place = "/".join(PurePath(source.settings.get("save_dir") or "").parts[-2:])
    if first_place != point.path and first_place in paths:
        raise UserError(f"{source.path} was trained as the study's {first_place}. {remedy}")


def _with_job_error(run: RunLog, point: PointRecord) -> RunLog:
    """Marks an unfinished run as failed if the study has recorded an error for its job."""
    is_finished = bool(run.rows) and run.rows[-1]["step"] >= point.max_steps
    if not is_finished and not run.failure and run.seed in point.errors:
        return dataclasses.replace(run, failure=f"failed with its job: {point.errors[run.seed]}")
    return run


def _runs_of(source: Source, expected: Sequence[int]) -> list[RunLog]:
    """Loads a folder's runs. A seed that is expected but has no files gets an empty log."""
    folder = source.path
    matches = [match for path in sorted(folder.glob("*")) if (match := RUN.fullmatch(path.name))]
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
    seeds.update(texts, expected)
    return [_run_log(source, seed, texts.get(seed)) for seed in sorted(seeds)]


def _run_log(source: Source, seed: int, text: Path | None) -> RunLog:
    files = RunFiles(source.path, seed)
    _require_owner(files, seed, source.config.get("hyperparameters", {}))
    phases, history = files.logs.phases(), files.history()
    rows = [row | phases.get(row["step"], {}) for row in history.rows]
    notes = list(history.notes)
    if not rows and text:
        rows = read_returns(text, notes.append)
    else:
        notes += _disagreement(files, rows)
    why = None
    if failure := files.failure():
        why = f"failed at step {failure.step:,}: {failure.reason.splitlines()[0]}"
    steps = [row["step"] for row in rows] if source.config else []
    updates = {step: counts.updates_by(source.config, step) for step in steps}
    return RunLog(seed, rows, files.logs.seconds(), why, tuple(notes), updates=updates)


def _require_owner(files: RunFiles, seed: int, hyperparameters: Mapping[str, Any]) -> None:
    """Refuses a seed's folder if its checkpoint is that of another seed or experiment."""
    if saved := files.checkpoints.peek():
        try:
            saved.require_owner(seed, hyperparameters)
        except UserError:
            # `peek` verifies nothing, so read the whole file before refusing. Damage is no proof.
            with contextlib.suppress(DamagedFile):
                read_checkpoint(saved.path).require_owner(seed, hyperparameters)


def _disagreement(files: RunFiles, rows: list[Row]) -> list[str]:
    """Returns a note if `<seed>.txt` does not match these rows, as after seed folders are swapped.

    Unlike `_require_owner`, this finds swaps between tasks or settings, and needs no checkpoint.
    """
    logged = {row["step"]: row["return"] for row in rows if row.get("return") is not None}
    for row in files.logs.returns():
        step, value = row["step"], row["return"]
        if abs(logged.get(step, value) - value) > _ROUNDING:
            return [
                f"its metrics.jsonl, which is scored, has a return of {logged[step]:.1f} at "
                f"logged step {step:,}, but {files.returns_path.name} has {value}. One of them is "
                "another run's; move it back."
            ]
    return []
