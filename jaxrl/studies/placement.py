"""Gives each point its result folder. A point that was trained before keeps its folder."""

import hashlib
import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxrl.errors import UserError
from jaxrl.storage.folder import FOUND_IN_THE_TASK
from jaxrl.storage.run_files import RunFiles
from jaxrl.storage.study_record import PointRecord, StudyRecord
from jaxrl.studies.expansion import TASK_KEYS, Point, folder_name

# Names that the study itself uses in its folder, and so no method may have.
RESERVED = ("previous", "report", "slurm", "study.json")

# Keys that match a point with an earlier one, the strictest first. A point is known by what it
# trains, since making a constant into a grid renames every point. The last key hands a changed
# point the folder of its name, so that the refusal can say what has changed.
_LIKENESS: tuple[Callable[[PointRecord], Hashable], ...] = (
    lambda x: (x.identity, x.method, x.task),
    lambda x: (x.identity, x.max_steps),
    lambda x: x.identity,
    lambda x: (x.method, x.task),
)


def place(
    points: Sequence[Point],
    identities: Sequence[Mapping[str, Any]],
    before: StudyRecord,
    folder: Path,
    by_name: bool,
) -> tuple[list[PointRecord], StudyRecord]:
    """Finds each point's folder.

    Args:
        points: The points of this launch.
        identities: Each point's `Experiment.identity`.
        before: The study's record from earlier launches.
        folder: The study's folder.
        by_name: Whether to match earlier points by name alone. Points that begin anew need this,
            or they might displace the results of an equal point with another name.

    Returns:
        Each point's record, and the study's new record, which also keeps the earlier points that
        have results.
    """
    records = [_unplaced(point, x) for point, x in zip(points, identities, strict=True)]
    unclaimed = {old.path: _with_started_seeds(old, folder) for old in before.points}
    for likeness in _LIKENESS[-1:] if by_name else _LIKENESS:
        candidates: dict[Hashable, list[str]] = {}
        for path, old in unclaimed.items():
            candidates.setdefault(likeness(old), []).append(path)
        for record in records:
            if not record.path and candidates.get(likeness(record)):
                _inherit(record, unclaimed.pop(candidates[likeness(record)].pop(0)))
    taken = {old.path.lower() for old in before.points}  # some file systems ignore the case
    for record in records:
        record.path = record.path or _new_path(record, taken)
    kept = [old for old in unclaimed.values() if old.seeds]
    _require_one_meaning(records, kept)
    # Running a part of a study must not reorder its methods, which --names and colours follow.
    ranks = {old.path: rank for rank, old in enumerate(before.points)} if kept else {}
    every = sorted([*records, *kept], key=lambda x: ranks.get(x.path, len(ranks)))
    return records, StudyRecord(points=every)


def _unplaced(point: Point, identity: Mapping[str, Any]) -> PointRecord:
    settings = point.config.settings
    of_task = (set(TASK_KEYS) - point.config.hyperparameters.keys()) | {"data", "origin"}
    of_method = {k: x for k, x in identity.items() if k not in of_task}
    for name in FOUND_IN_THE_TASK:
        if name in of_method and point.config.hyperparameters.get(name) is None:
            of_method[name] = None
    return PointRecord(
        path="",
        method=point.method,
        task=point.task,
        search=point.search,
        values=json.loads(json.dumps(point.values, default=str)),
        identity=_digest(identity),
        method_identity=_digest(of_method),
        seeds=sorted(settings.all_seeds),
        max_steps=settings.max_steps,
    )


def _digest(content: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def _with_started_seeds(old: PointRecord, folder: Path) -> PointRecord:
    """Returns the record without its errors, and without the seeds that never began."""
    seeds = [seed for seed in old.seeds if RunFiles(folder / old.path, seed).dir.exists()]
    return old.model_copy(update={"seeds": seeds, "errors": {}})


def _inherit(record: PointRecord, old: PointRecord) -> None:
    record.path, record.seeds = old.path, sorted({*record.seeds, *old.seeds})
    # Running a part of a grid must not take from its points what tells them apart.
    if record.identity == old.identity and record.values.keys() < old.values.keys():
        record.method, record.search, record.values = old.method, old.search, old.values


def _new_path(record: PointRecord, taken: set[str]) -> str:
    method = folder_name(record.method)
    if method in RESERVED:
        method += "_"
    path = wanted = f"{method}/{folder_name(record.task)}"
    copies = 1
    while path.lower() in taken:
        copies += 1
        path = f"{wanted}_{copies}"
    taken.add(path.lower())
    return path


def _require_one_meaning(records: Sequence[PointRecord], kept: Sequence[PointRecord]) -> None:
    """Refuses a method whose tasks would differ in their settings, since a report pools them."""
    methods = {record.method for record in records}
    meanings = {(record.method, record.method_identity) for record in records}
    for old in kept:
        if old.method in methods and (old.method, old.method_identity) not in meanings:
            raise UserError(
                f"This study has results of {old.method} on {old.task} with other settings, and a "
                f"report would pool them with the new ones. Use those in {old.path}/config.json, "
                "sweep what differs, or choose another --save_dir."
            )
