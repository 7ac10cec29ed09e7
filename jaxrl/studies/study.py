"""Reads a study's config, without importing JAX."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrl.config import ConfigSource, merged_values, sweeps
from jaxrl.config.commands import StudySettings
from jaxrl.config.own_keys import own_keys_in
from jaxrl.config.settings import Settings
from jaxrl.errors import UserError, unknown_name
from jaxrl.fields import checked_values
from jaxrl.studies import trunks
from jaxrl.studies.expansion import Point, expand, folder_name
from jaxrl.system.files import user_path

# Training flags that a study takes once, and not for each point.
_OF_THE_WHOLE = ("save_dir", "start_from_scratch", "workers")


@dataclasses.dataclass(frozen=True)
class Study:
    """A study's points, and how and where to run them."""

    points: list[Point]
    settings: StudySettings
    folder: Path
    anew: bool  # move the folder's results aside
    is_part: bool  # only some of the file's variants were asked for, and only those begin anew
    workers: int | None  # 0 trains in the calling process
    keeps_trunks: bool = False  # only some branches were asked for, so no trunk begins anew

    def begins_anew(self, point: Point) -> bool:
        return self.anew and not (self.keeps_trunks and point.trunk is None)


def load_study(source: ConfigSource, overrides: Mapping[str, Any]) -> Study:
    """Merges a path, packaged name or mapping with `overrides`, and expands it into points."""
    overrides = {key: sweeps.parsed(value) for key, value in overrides.items()}
    in_file = merged_values(source, {})
    chosen = {k: _some_variants(k, in_file[k], x) for k, x in overrides.items() if k in in_file}
    is_part = any(x is not overrides[key] for key, x in chosen.items())
    keeps_trunks = [key for key, x in chosen.items() if x is not overrides[key]] == [trunks.KEY]
    overrides |= chosen
    values = merged_values(in_file, overrides)
    of_the_agent = own_keys_in(values)
    names = [x.name for x in dataclasses.fields(StudySettings) if x.name not in of_the_agent]
    own = {name: values.pop(name) for name in names if name in values}
    flags = {name: values.pop(name) for name in _OF_THE_WHOLE if name in values}
    if swept := [path[0] for path, _ in sweeps.sweeps_in(own | flags)]:
        raise UserError(f"{swept[0]} belongs to the whole study, and cannot be swept.")
    settings = StudySettings(**checked_values(StudySettings, own, "setting"))
    whole = Settings(**checked_values(Settings, flags, "setting"))
    if whole.workers == 0:  # for a debugger, even if the config names a cluster
        settings = dataclasses.replace(settings, executor="local")
    elif "executor" not in own:
        settings = _with_implied_executor(settings, overrides)
    name = "study" if hasattr(source, "keys") else folder_name(Path(str(source)).stem)
    path = user_path(whole.save_dir or f"runs/{name}")
    begun_in = None if whole.start_from_scratch else path
    additions = [key for key in overrides if key.partition(".")[0] not in {*in_file, *overrides}]
    points = expand(values, overrides, settings.draws, settings.search_seed, begun_in, additions)
    if settings.executor != "local":
        if whole.workers:
            raise UserError("A cluster has no --workers. --jobs says how many jobs run at once.")
        if local := [name for point in points for name in point.config.script_classes]:
            raise UserError(f"A cluster's jobs cannot import {local[0]}. Put it in a module.")
    anew = whole.start_from_scratch
    return Study(points, settings, path, anew, is_part, whole.workers, keeps_trunks)


def _with_implied_executor(settings: StudySettings, overrides: Mapping[str, Any]) -> StudySettings:
    """Chooses the executor from `scheduler` or `slurm`. Given both, the command line decides."""
    prefers_dask = settings.slurm is None or "scheduler" in overrides
    if settings.scheduler is not None and prefers_dask:
        return dataclasses.replace(settings, executor="dask")
    return settings if settings.slurm is None else dataclasses.replace(settings, executor="slurm")


def _some_variants(key: str, in_file: Any, override: Any) -> Any:
    """Returns the variants that an override such as "cql,bc" names, or else the override itself."""
    if not (isinstance(in_file, sweeps.Sweep) and in_file.labels and isinstance(override, str)):
        return override
    groups = dict(zip(in_file.labels, in_file.values, strict=True))
    for label in override.split(","):
        if label not in groups:
            raise unknown_name(f"variant of {key}", label, groups)
    return sweeps.variants(**{label: groups[label] for label in override.split(",")})
