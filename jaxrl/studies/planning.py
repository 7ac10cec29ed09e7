"""Checks a study's points, gives each its folder, and has the launcher plan their jobs."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl.config.changed_defaults import EDITION, edition_of
from jaxrl.errors import UserError
from jaxrl.launch import branching, planning
from jaxrl.launch.experiment import KEPT_BY_THE_FOLDER, Experiment
from jaxrl.launch.inputs import inputs_of
from jaxrl.launch.kept_defaults import with_kept_defaults
from jaxrl.launch.layout import Site
from jaxrl.launch.planning import LaunchPlan, Target
from jaxrl.launch.resumption import is_pending
from jaxrl.launch.sharing import grouped
from jaxrl.storage.folder import ResultFolder
from jaxrl.storage.study_record import StudyRecord
from jaxrl.studies.expansion import Point
from jaxrl.studies.placement import place
from jaxrl.studies.study import Study
from jaxrl.system.console import note

# The launcher holds datasets for local workers up to this count and this share of the free memory.
MOST_HELD_DATASETS, HELD_SHARE = 64, 0.25


class StudyPlan(NamedTuple):
    record: StudyRecord
    launch: LaunchPlan
    anew: frozenset[Path] = frozenset()  # the points' folders that begin anew

    def write(self, folder: Path) -> None:
        """Writes study.json and each point's config.json, which the jobs need."""
        self.record.write(folder)
        self.launch.write_configs()


def make_plan(study: Study, site: Site) -> StudyPlan:
    """Plans what is left of a study, and changes nothing on the disk.

    Results that are to begin anew are treated as if they had been moved aside already.
    """
    folder, anew = study.folder, study.anew
    before = None if anew and not study.is_part else StudyRecord.read(folder)
    points = _with_kept_defaults(study.points, before or StudyRecord(), folder)
    experiments = _checked(points, site)
    identities = _identities(points, experiments)
    records, record = place(points, identities, before or StudyRecord(), folder, by_name=anew)
    paths = {point.name: placed.path for point, placed in zip(points, records, strict=True)}
    targets = []
    for point, experiment, placed in zip(points, experiments, records, strict=True):
        seeds = experiment.settings.all_seeds
        experiment = experiment.with_settings(
            save_dir=str(folder / placed.path), start_from_scratch=False
        )
        if point.trunk:
            placed.trunk, placed.branch_step = paths[point.trunk], experiment.settings.branch_step
            experiment = experiment.with_settings(branch_from=str(folder / placed.trunk))
        if is_anew := study.begins_anew(point):
            placed.seeds = sorted(seeds)
        stored = None if is_anew else experiment.folder.read_config()
        if experiment.settings.branch_from and not any(experiment.folder.path.glob("seed_*")):
            stored = None  # nothing binds it to the parent that it was first planned for
        pending = [seed for seed in seeds if is_anew or is_pending(experiment, seed)]
        targets.append(Target(point.name, experiment, stored, dict.fromkeys(pending)))
    _settle(points, targets, site)
    emptied = frozenset(folder / paths[point.name] for point in points if study.begins_anew(point))
    return StudyPlan(record, planning.make_plan(targets, site), emptied)


def _identities(points: Sequence[Point], experiments: Sequence[Experiment]) -> list[dict[str, Any]]:
    """Returns each point's identity. A branch's includes its trunk's, or else its parent's path."""
    identities: dict[str, dict[str, Any]] = {}
    for point, experiment in zip(points, experiments, strict=True):
        identities[point.name] = experiment.identity()
        if parent := experiment.settings.branch_from:
            identities[point.name]["origin"] = identities[point.trunk] if point.trunk else parent
    return list(identities.values())


def _settle(points: Sequence[Point], targets: Sequence[Target], site: Site) -> None:
    """Settles the trunks and then their branches, which get the trunks' widths, and so bits."""
    by_name = {target.label: target for target in targets}
    planning.settle([by_name[x.name] for x in points if x.trunk is None], site)
    parents: dict[str, branching.Parent] = {}
    branches = [(by_name[x.name], by_name[x.trunk]) for x in points if x.trunk]
    for branch, trunk in branches:
        _require_servable(branch, trunk)
        if branch.stored:
            continue
        if trunk.label not in parents:
            parents[trunk.label] = branching.Parent.planned(trunk.experiment, trunk.record({}))
        branch.parent = parents[trunk.label]
        unset = [name for name in KEPT_BY_THE_FOLDER if getattr(branch.settings, name) is None]
        kept = {name: getattr(trunk.settings, name) for name in unset}
        branch.experiment = branch.experiment.with_settings(**kept)
    if branches:
        planning.settle([branch for branch, _ in branches], site)


def _require_servable(branch: Target, trunk: Target) -> None:
    """Refuses a branch at a step that its trunk has passed without keeping a checkpoint."""
    step = branch.settings.branch_step or 0
    for seed in branch.pending if trunk.stored else ():
        has_begun = branch.stored and branch.experiment.folder.run(seed).checkpoints.paths()
        steps = trunk.experiment.folder.run(seed).checkpoints.paths().values()
        if not has_begun and step not in steps and max(steps, default=0) > step:
            raise UserError(
                f"{trunk.label} has passed step {step:,} without keeping a checkpoint, so "
                f"{branch.label} cannot begin there. Choose a branch_step from "
                f"{', '.join(map(str, sorted(steps)))}, or another --save_dir."
            )


def _with_kept_defaults(points: Sequence[Point], before: StudyRecord, folder: Path) -> list[Point]:
    """Returns the points with the defaults that the study's earlier folders began with."""
    older = []
    for old in before.points:
        with contextlib.suppress(UserError):  # damage is reported if this launch needs the folder
            stored = ResultFolder(folder / old.path).existing_config()
            if edition_of(stored) < EDITION:
                older.append(stored)
    kept, notes = [], []
    for point in points:
        binding = [stored for stored in older if _binds(stored, point)]
        try:
            config, texts = with_kept_defaults(point.config, binding)
        except UserError as error:
            raise UserError(f"In {point.name}: {error}") from error
        kept.append(dataclasses.replace(point, config=config))
        notes += texts
    for text in dict.fromkeys(notes):
        note(text)
    return kept


def _binds(stored: Mapping[str, Any], point: Point) -> bool:
    """Whether a folder's defaults hold for a point. Those of an origin hold only for its own."""
    if stored.get("branch"):
        return bool(stored["settings"]["branch_from"] == point.config.settings.branch_from)
    # A folder of the first release records no edition, so its defaults are its own.
    may_be_inherited = stored.get("origin") and "defaults_edition" in stored
    return (
        not may_be_inherited or stored["settings"]["init_from"] == point.config.settings.init_from
    )


def _checked(points: Sequence[Point], site: Site) -> list[Experiment]:
    """Returns each point's experiment. Points with equal inputs try or read them only once."""
    experiments: dict[str, Experiment] = {}
    held: list[int] = []  # the bytes of each dataset that the launcher keeps
    room = HELD_SHARE * site.machine.free_bytes * (site.lanes or 1)
    for alike in grouped(points, lambda point: inputs_of(point.config.settings)):
        made: list[Experiment] = []
        for point in alike:
            try:
                made.append(Experiment.create(point.config, like=made[-1] if made else None))
            except UserError as error:
                raise UserError(f"In {point.name}: {error}") from error
        if size := made[0].dataset_bytes:
            fits = not held or (len(held) < MOST_HELD_DATASETS and sum(held) + size <= room)
            if site.is_local and fits:
                held.append(size)
            else:  # each job reads it again
                made = [experiment.without_arrays() for experiment in made]
        experiments |= {point.name: x for point, x in zip(alike, made, strict=True)}
    return [experiments[point.name] for point in points]
