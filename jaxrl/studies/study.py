"""Reads a study's config. It imports no JAX."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrl.config import ConfigSource, merged_values, sweeps
from jaxrl.config.commands import StudySettings
from jaxrl.config.settings import Settings
from jaxrl.errors import UserError, unknown_name
from jaxrl.fields import checked_values
from jaxrl.studies.expansion import Point, expand, folder_name
from jaxrl.system.files import user_path

_ABOUT_THE_FOLDER = ("save_dir", "start_from_scratch")


@dataclasses.dataclass(frozen=True)
class Study:
    points: list[Point]
    settings: StudySettings
    folder: Path
    anew: bool  # move the folder's results aside
    is_part: bool  # only some of the file's variants were asked for, and only those begin anew


def load_study(source: ConfigSource, overrides: Mapping[str, Any]) -> Study:
    overrides = {key: sweeps.parsed(value) for key, value in overrides.items()}
    in_file = merged_values(source, {})
    chosen = {k: _some_variants(k, in_file[k], x) for k, x in overrides.items() if k in in_file}
    is_part = any(x is not overrides[key] for key, x in chosen.items())
    overrides |= chosen
    values = merged_values(in_file, overrides)
    own = {
        x.name: values.pop(x.name) for x in dataclasses.fields(StudySettings) if x.name in values
    }
    about_folder = {name: values.pop(name) for name in _ABOUT_THE_FOLDER if name in values}
    for (key, *_), _sweep in sweeps.sweeps_in(own | about_folder):
        raise UserError(f"{key} belongs to the whole study, and cannot be swept.")
    if values.pop("workers", None) is not None:
        raise UserError("A study has no workers. --jobs says how many jobs run at once.")
    settings = StudySettings(**checked_values(StudySettings, own, "setting"))
    if "executor" not in own:
        settings = _with_implied_executor(settings, overrides)
    folder = Settings(**checked_values(Settings, about_folder, "setting"))
    name = "study" if hasattr(source, "keys") else folder_name(Path(str(source)).stem)
    path = user_path(folder.save_dir or f"runs/{name}")
    points = expand(values, overrides, settings.draws, settings.search_seed)
    if local := [name for point in points for name in point.config.script_classes]:
        raise UserError(f"A study's jobs cannot import {local[0]}. Put it in a module.")
    return Study(points, settings, path, folder.start_from_scratch, is_part)


def _with_implied_executor(settings: StudySettings, overrides: Mapping[str, Any]) -> StudySettings:
    """If a scheduler and Slurm are both given, the one from the command line is meant."""
    prefers_dask = settings.slurm is None or "scheduler" in overrides
    if settings.scheduler is not None and prefers_dask:
        return dataclasses.replace(settings, executor="dask")
    return settings if settings.slurm is None else dataclasses.replace(settings, executor="slurm")


def _some_variants(key: str, in_file: Any, override: Any) -> Any:
    """Where the file has variants, `--config.method=cql,bc` keeps only those."""
    if not (isinstance(in_file, sweeps.Sweep) and in_file.labels and isinstance(override, str)):
        return override
    groups = dict(zip(in_file.labels, in_file.values, strict=True))
    for label in override.split(","):
        if label not in groups:
            raise unknown_name(f"variant of {key}", label, groups)
    return sweeps.variants(**{label: groups[label] for label in override.split(",")})
