"""Checks a study's points against its folder, and deals the runs that are left into jobs."""

import collections
import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl.config import Config
from jaxrl.config.settings import Settings
from jaxrl.errors import UserError
from jaxrl.launch import caveats, layout
from jaxrl.launch.experiment import KEPT_BY_THE_FOLDER, Experiment
from jaxrl.launch.inputs import inputs_of
from jaxrl.storage.provenance import provenance
from jaxrl.storage.study_record import StudyRecord
from jaxrl.studies.executors import Site
from jaxrl.studies.expansion import Point
from jaxrl.studies.placement import place
from jaxrl.studies.sharing import grouped, job_key, stack_key
from jaxrl.studies.study import Study
from jaxrl.system.console import note, printable
from jaxrl.training.fresh import count_weights


class JobPlan(NamedTuple):
    parts: dict[str, Config]  # by the point's name, each with this job's seeds of it
    stacks: int
    width: int  # of the widest
    memory: int  # in bytes, estimated

    @property
    def runs(self) -> int:
        return sum(len(config.settings.all_seeds) for config in self.parts.values())


class StudyPlan(NamedTuple):
    record: StudyRecord
    configs: dict[Path, dict[str, Any]]  # the config.json of each folder that has runs left
    jobs: list[JobPlan]


@dataclasses.dataclass
class _Entry:
    name: str
    experiment: Experiment  # without its dataset, of which a study may have many
    stored: dict[str, Any] | None = None

    @property
    def settings(self) -> Settings:
        return self.experiment.settings


def make_plan(study: Study, site: Site) -> StudyPlan:
    """Changes nothing on the disk. What is to begin anew is taken to have been moved aside."""
    folder, anew, entries = study.folder, study.anew, _checked(study.points)
    before = (None if anew and not study.is_part else StudyRecord.read(folder)) or StudyRecord()
    identities = [x.experiment.identity() for x in entries]
    records, record = place(study.points, identities, before, folder, by_name=anew)
    for entry, placed in zip(entries, records, strict=True):
        placed.seeds = sorted(entry.settings.all_seeds) if anew else placed.seeds
        experiment = entry.experiment.with_settings(
            save_dir=str(folder / placed.path), start_from_scratch=False
        )
        entry.stored = None if anew else experiment.folder.read_config()
        entry.experiment = experiment if entry.stored else experiment.beginning()

    families = grouped(entries, lambda x: stack_key(x.experiment))
    lanes = site.lanes and max(site.lanes // len(families), 1)
    for family in families:
        _choose_layout(family, site, lanes)
    pending = {entry.name: _pending_seeds(entry, anew) for entry in entries}
    unfinished = [entry for entry in entries if pending[entry.name]]
    groups = grouped(unfinished, lambda x: job_key(x.experiment))
    jobs = [job for group in groups for job in _jobs(group, pending, site, len(groups))]
    launch = provenance(site.machine.platform)
    configs = {
        x.experiment.folder.path: x.experiment.record(x.stored, launch, pending[x.name])
        for x in unfinished
    }
    _note_caveats(entries, configs)
    return StudyPlan(record, configs, jobs)


def _note_caveats(entries: Sequence[_Entry], configs: dict[Path, dict[str, Any]]) -> None:
    points_of = collections.defaultdict(list)
    for entry in entries:
        texts = [*caveats.of_own_code(entry.experiment, entry.stored)]
        if record := configs.get(entry.experiment.folder.path):
            texts += caveats.of_resuming(entry.stored, record) if entry.stored else ()
            texts += caveats.of_training(entry.experiment)
        for text in texts:
            points_of[text].append(entry.name)
    for text, (first, *others) in points_of.items():
        note(printable(f"{first}{f', and {len(others)} more' * bool(others)}: {text}"))


def _checked(points: Sequence[Point]) -> list[_Entry]:
    """Each environment is tried, and each dataset read, once for all the points that share it."""
    entries = {}
    for alike in grouped(points, lambda x: inputs_of(x.config.settings)):
        experiment = None
        for point in alike:
            try:
                experiment = Experiment.create(point.config, like=experiment)
            except UserError as error:
                raise UserError(f"In {point.name}: {error}") from error
            entries[point.name] = _Entry(point.name, experiment.without_arrays())
    return [entries[point.name] for point in points]


def _choose_layout(family: Sequence[_Entry], site: Site, lanes: int | None) -> None:
    """A new point takes the layout of those that it could share a stack with."""
    for entry in family:
        if entry.stored:
            entry.experiment = entry.experiment.continuing(entry.stored)
    first = next((entry for entry in family if entry.stored), family[0])
    runs = sum(len(entry.settings.all_seeds) for entry in family)
    per_lane = math.ceil(runs / lanes) if lanes else runs if site.machine.accelerators else 1
    run_bytes, shared_bytes = _bytes(first.experiment, site)
    fitting = max((_room(site) - shared_bytes) // run_bytes, 1)
    per_lane = math.ceil(per_lane / math.ceil(per_lane / fitting))
    weights = functools.partial(_weights, first.experiment)
    width = first.settings.vmap_width or layout.default_width(
        runs, math.ceil(runs / per_lane), first.settings, site.machine, weights
    )
    one_lane = dataclasses.replace(first.settings, vmap_width=width, workers=1)
    chosen = layout.with_choices_made(one_lane, site.machine, weights)
    for entry in family:
        unset = (*KEPT_BY_THE_FOLDER, "background_eval", "env_workers")
        choices = {x: getattr(chosen, x) for x in unset if getattr(entry.settings, x) is None}
        entry.experiment = entry.experiment.with_settings(**choices)


def _weights(experiment: Experiment) -> int:
    return count_weights(experiment.agent, experiment.spec)


def _bytes(experiment: Experiment, site: Site) -> tuple[int, int]:
    """What each run takes, and what a job takes once."""
    row_bytes = experiment.spec.transition_bytes
    own = layout.learning_bytes(_weights(experiment), row_bytes, experiment.settings)
    own += experiment.settings.buffer_capacity * row_bytes
    process = 0 if site.machine.accelerators else layout.WORKER_BYTES
    return own, process + experiment.dataset_bytes


def _room(site: Site) -> int:
    return site.machine.device_bytes or 2**60


def _pending_seeds(entry: _Entry, anew: bool) -> list[int]:
    settings = entry.settings

    def is_pending(seed: int) -> bool:
        files = entry.experiment.folder.run(seed)
        return (
            settings.retry_failed if files.failure() else not files.has_reached(settings.max_steps)
        )

    return [seed for seed in settings.all_seeds if anew or is_pending(seed)]


class _Stack(NamedTuple):
    runs: list[tuple[_Entry, int]]  # each with its seed
    width: int
    memory: int


def _jobs(
    entries: Sequence[_Entry], pending: dict[str, list[int]], site: Site, groups: int
) -> Iterator[JobPlan]:
    """Deals out entries that may share a process. The study has `groups` such sets."""
    alike = grouped(entries, lambda x: (stack_key(x.experiment), x.experiment.regime))
    kinds = [_stacks(kind, pending, site) for kind in alike]
    _, shared_bytes = _bytes(entries[0].experiment, site)
    count = stacks = sum(map(len, kinds))
    if site.lanes:
        # Enough jobs to keep all lanes busy to the end, and no more, since each has to start up.
        is_even = groups >= layout.EVEN_ENOUGH * site.lanes
        even = 1 if is_even else site.lanes // math.gcd(site.lanes, groups)
        room = _room(site) - shared_bytes
        counts = range(even, stacks, even)
        count = next((n for n in counts if max(map(_memory, _dealt(kinds, n))) <= room), stacks)
    for share in _dealt(kinds, count):
        parts = {}
        for runs in grouped([run for x in share for run in x.runs], lambda run: run[0].name):
            entry, seeds = runs[0][0], tuple(seed for _, seed in runs)
            parts[entry.name] = entry.experiment.with_settings(seeds=seeds).config
        widest = max(stack.width for stack in share)
        yield JobPlan(parts, len(share), widest, shared_bytes + _memory(share))


def _stacks(entries: Sequence[_Entry], pending: dict[str, list[int]], site: Site) -> list[_Stack]:
    """Fills stacks with the runs of entries that may share one."""
    settings = entries[0].settings
    width = settings.vmap_width or 1
    run_bytes, shared_bytes = _bytes(entries[0].experiment, site)
    if (least := shared_bytes + width * run_bytes) > site.most_bytes > 0:
        raise UserError(
            f"A stack of {entries[0].name} needs {least:,} bytes ({least / 2**30:,.1f} GiB), but a "
            f"job has only {site.most_bytes / 2**30:,.1f} GiB. Lower replay_buffer_size, "
            "hidden_dims, batch_size or vmap_width."
        )
    runs = [(entry, seed) for entry in entries for seed in pending[entry.name]]
    return [_Stack(x, width, width * run_bytes) for x in layout.stacked(runs, settings)]


def _dealt(kinds: Sequence[Sequence[_Stack]], jobs: int) -> list[list[_Stack]]:
    """Gives each job an even share of every kind of stack, since tasks differ in their cost."""
    shares: list[list[_Stack]] = [[] for _ in range(jobs)]
    dealt = 0
    for stacks in kinds:
        # Sorted, so that neighbouring stacks, which share their folders, stay together.
        takers = sorted((dealt + number) % jobs for number in range(len(stacks)))
        for taker, stack in zip(takers, stacks, strict=True):
            shares[taker].append(stack)
        dealt += len(stacks)
    return shares


def _memory(stacks: Sequence[_Stack]) -> int:
    return sum(stack.memory for stack in stacks)
