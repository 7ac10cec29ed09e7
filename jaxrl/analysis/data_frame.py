"""`load_metrics`, which puts the logs of many runs into one pandas DataFrame."""

import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxrl.analysis.readers.run_folders import holds_runs, read_folder
from jaxrl.analysis.runs import RunLog
from jaxrl.config.own_keys import stored_values
from jaxrl.config.settings import fields_for, stored_settings
from jaxrl.errors import UserError, unknown_name
from jaxrl.storage.study_record import StudyRecord
from jaxrl.system.console import note
from jaxrl.system.files import user_path
from jaxrl.types import Row

if TYPE_CHECKING:
    import pandas

# Settings that describe a launch and not a run, and so get no column.
_OF_THE_LAUNCH = {
    *("seed", "seeds", "num_seeds", "save_dir"),
    *("start_from_scratch", "retry_failed", "tqdm", "workers"),
}
_LEADING = ("folder", "method", "seed", "step")


def load_metrics(*dirs: str | os.PathLike[str]) -> "pandas.DataFrame":
    """Loads all that runs have logged into one table. The folders may still be training.

    Args:
        *dirs: Result folders, studies, or folders that hold any of those.

    Returns:
        A row for each run and logged step. The columns are `folder`, `method` (only for studies),
        `seed` and `step`; each setting and hyperparameter that differs between the folders;
        `failed` and `seconds`; and the metrics, which are NaN where they were not logged.

    Raises:
        UserError: If a folder holds no results, or a log is damaged.
    """
    import pandas

    if not dirs:
        raise UserError("Give load_metrics at least one folder.")
    if isinstance(dirs[0], Iterable) and not isinstance(dirs[0], str):
        raise UserError("Give the folders as separate arguments, as in load_metrics(*folders).")
    folders = {path.resolve(): path for given in dirs for path in _result_folders(given)}
    tables, settings = [], []
    for path in folders.values():
        runs, source = read_folder(path)
        if not (runs or source.config):  # a study's point that has not begun
            continue
        labels = {"folder": str(path)} | _method_of(path.absolute())
        tables.append([labels | row for run in runs for row in _rows(run, path)])
        settings.append(_settings(source.config))
    logged = dict.fromkeys(name for rows in tables for row in rows for name in row)
    every = sorted({name for values in settings for name in values})
    differing = [k for k in every if len({values.get(k) for values in settings}) > 1]
    # A schedule's present value is logged under the name of its hyperparameter.
    names = {k: f"config.{k}" if k in (*logged, *_LEADING) else k for k in differing}
    records = []
    for rows, values in zip(tables, settings, strict=True):
        own = {column: values.get(name) for name, column in names.items()}
        records += [row | own for row in rows]
    leading = [x for x in _LEADING if x != "method" or x in logged]
    columns = list(dict.fromkeys([*leading, *names.values(), *logged]))
    frame = pandas.DataFrame(records, columns=columns)
    if "reset" in frame:
        frame["reset"] = frame["reset"].eq(True)
    return frame


def _result_folders(given: Any) -> list[Path]:
    """Returns the result folders at or beneath a path, spelt as the user spelt it."""
    if not user_path(given).is_dir():
        nearby = map(str, Path(given).parent.glob("*/"))
        raise unknown_name("folder", str(given), nearby, "There is no such folder.")
    if found := list(_beneath(Path(os.path.expanduser(given)), set())):
        return found
    raise UserError(f"{given} holds no results: no config.json, study.json or <seed>.txt.")


def _beneath(folder: Path, seen: set[Path]) -> Iterator[Path]:
    seen.add(folder.resolve())  # a link may lead in a circle
    if study := StudyRecord.read(folder):
        yield from (folder / point.path for point in study.points)
    elif holds_runs(folder, names := sorted(os.listdir(folder))):
        yield folder
    else:
        for path in (folder / x for x in names if x != "previous" and not x.startswith(".")):
            if path.is_dir() and path.resolve() not in seen:
                yield from _beneath(path, seen)


def _method_of(folder: Path) -> dict[str, str]:
    """Returns the folder's method under "method", if the folder is a point of a study."""
    home = folder.parent.parent
    study = StudyRecord.read(home)
    methods = [x.method for x in (study.points if study else ()) if home / x.path == folder]
    return {"method": methods[0]} if methods else {}


def _rows(run: RunLog, folder: Path) -> Iterator[Row]:
    for text in run.notes:
        note(f"Seed {run.seed} in {folder}: {text}")
    for row in run.rows:
        own: Row = {"seed": run.seed, "failed": bool(run.failure)}
        own["seconds"] = run.seconds.get(row["step"], math.nan)
        # An agent's metric may have any of the names that this table adds.
        taken = {*own, "folder", "method"}
        yield own | {f"{k}_metric" if k in taken else k: _cell(x, math.nan) for k, x in row.items()}


def _settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a folder's settings and hyperparameters by dotted name, with hashable values."""
    if not config:
        return {}
    stored = stored_settings(config["settings"])  # with the defaults of those added since
    flags = {x.name: getattr(stored, x.name) for x in fields_for(stored.mode)}
    values = stored_values(config, flags)
    return dict(_flattened({k: x for k, x in values.items() if k not in _OF_THE_LAUNCH}))


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", _cell(value, None)


def _cell(value: Any, missing: Any) -> Any:
    """Returns a value that pandas can group by: a list as a tuple, and a dict as text."""
    if isinstance(value, list | tuple):
        return tuple(_cell(x, None) for x in value)
    if isinstance(value, Mapping):
        return json.dumps(value, sort_keys=True)
    return missing if value is None else value
