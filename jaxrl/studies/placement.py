"""Gives each point its result folder, which is the one that it had before, if it had one."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

from jaxrl.storage.study_record import PointRecord, StudyRecord
from jaxrl.studies.expansion import Point, folder_name

# The study's own entries.
RESERVED = ("previous", "report", "slurm", "study.json")


def place(points: Sequence[Point], identities: Sequence[str], before: StudyRecord) -> StudyRecord:
    """A record of `points`, in their order, followed by the earlier ones that the config has lost.

    A point is known by its name, or else by what it trains: making a constant into a grid
    renames all points, but does not train them again.
    """
    unclaimed = {old.path: old for old in before.points}
    by_name = {(old.method, old.task): old.path for old in before.points}
    found = [unclaimed.pop(by_name.get((x.method, x.task), ""), None) for x in points]
    by_identity: dict[str, list[PointRecord]] = {}
    for other in unclaimed.values():
        by_identity.setdefault(other.identity, []).append(other)
    taken = {old.path.lower() for old in before.points}  # some file systems ignore the case
    records = []
    for point, identity, old in zip(points, identities, found, strict=True):
        if old is None and by_identity.get(identity):
            old = unclaimed.pop(by_identity[identity].pop(0).path)
        settings = point.config.settings
        names = {x.name: getattr(point, x.name) for x in dataclasses.fields(point)}
        records.append(
            PointRecord(
                path=old.path if old else _new_path(point, taken),
                identity=identity,
                seeds=sorted({*settings.all_seeds, *(old.seeds if old else ())}),
                max_steps=settings.max_steps,
                **{name: _as_json(names[name]) for name in ("method", "task", "search", "values")},
            )
        )
    return StudyRecord(points=[*records, *unclaimed.values()])


def _new_path(point: Point, taken: set[str]) -> str:
    method = folder_name(point.method)
    path = wanted = f"{method + '_' * (method in RESERVED)}/{folder_name(point.task)}"
    copies = 1
    while path.lower() in taken:
        copies += 1
        path = f"{wanted}_{copies}"
    taken.add(path.lower())
    return path


def _as_json(value: Any) -> Any:
    return json.loads(json.dumps(value, default=str))
