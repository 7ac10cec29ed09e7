"""From experiments to jobs. Nothing here changes the disk, except `LaunchPlan.write_configs`."""

import collections
import dataclasses
import functools
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl.config.settings import Settings
from jaxrl.datasets.table import COPIES_WHILE_LOADING
from jaxrl.errors import UserError
from jaxrl.launch import branching, caveats, layout
from jaxrl.launch.experiment import KEPT_BY_THE_FOLDER, Experiment
from jaxrl.launch.job_plan import JobPlan, RunId
from jaxrl.launch.layout import Footprint, PlannedStack, Site
from jaxrl.launch.memory import replay_bytes, sampler_bytes, simulator_bytes
from jaxrl.launch.sharing import grouped, job_key, program_key, stack_key
from jaxrl.storage.folder import ResultFolder
from jaxrl.storage.provenance import provenance
from jaxrl.system.console import note, printable
from jaxrl.training.fresh import count_weights
from jaxrl.training.run import Run


@dataclasses.dataclass(eq=False)
class Target:
    """One result folder that a launch trains in: a study's point, or all of `jaxrl train`."""

    label: str  # the point's name, or ""
    experiment: Experiment
    stored: dict[str, Any] | None  # the folder's config.json, unless the folder begins anew
    # The seeds that are left, each with its run if the launcher has verified its checkpoints.
    pending: dict[int, Run | None] = dataclasses.field(default_factory=dict)
    # Of a branch that begins anew. `settle` reads it, unless it is a trunk of the same study.
    parent: branching.Parent | None = None
    new_id: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex[:8])

    def record(self, launch: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the folder's new config.json. Its id is known beforehand, for its branches."""
        record = self.experiment.record(self.stored, launch, list(self.pending))
        return record if self.stored else record | {"id": self.new_id}

    @property
    def settings(self) -> Settings:
        return self.experiment.settings

    def size(self, site: Site) -> Footprint:
        """Returns what the target's runs take of the site's memory."""
        is_beside = self.experiment.env_is_on_host and site.machine.accelerators > 0
        size = self._size_without_simulators.with_simulators(self._simulator_bytes, is_beside)
        has_frames_beside = is_beside and self.settings.frames_on == "host"
        return size.with_frames_beside_accelerator() if has_frames_beside else size

    @functools.cached_property
    def _simulator_bytes(self) -> int:
        settings, make_env = self.settings, self.experiment.make_env
        # Measuring takes a moment, and the allowance for a worker covers one for each run.
        if make_env is None or settings.mode != "online" or settings.num_envs == 1:
            return 0
        evaluated = settings.eval_episodes if settings.eval_interval else 0
        return (settings.num_envs + evaluated) * simulator_bytes(make_env)

    @functools.cached_property
    def _size_without_simulators(self) -> Footprint:
        agent, spec = self.experiment.agent, self.experiment.spec
        weights, dataset_bytes = count_weights(agent, spec), self.experiment.dataset_bytes
        rows, frames = replay_bytes(self.experiment.regime, self.settings.buffer_capacity)
        size = Footprint.of(self.settings, spec, weights, dataset_bytes, rows, frames)
        # The copy that explains a NaN has the sampler's memory too.
        copied = sampler_bytes(self.experiment.regime, self.settings.buffer_capacity)
        return size._replace(run_bytes=size.run_bytes + copied)

    def is_shared_with_workers(self, site: Site) -> bool:
        """Whether workers get the experiment as it is, with its dataset, and not only a config."""
        data = self.experiment.data
        return site.is_local and (data is None or data.training is not None)


class LaunchPlan(NamedTuple):
    configs: dict[Path, dict[str, Any]]  # the config.json of each folder that has runs left
    jobs: list[JobPlan]
    at_once: int  # how many jobs may be running
    memory: int  # what the running jobs may take together, in bytes
    targets: Sequence[Target] = ()  # for a dry run

    def write_configs(self) -> None:
        for path, config in self.configs.items():
            with ResultFolder(path).locked(shared=True):
                ResultFolder(path).write_config(config)


def settle(targets: Sequence[Target], site: Site) -> None:
    """Checks each target against its folder, and fills in the settings that were left open.

    A new target takes the layout of the stored ones that it could share a stack with.

    Raises:
        UserError: If a folder holds another experiment, or a new one cannot be trained here.
    """
    families = grouped(targets, lambda target: stack_key(target.experiment))
    lanes = max(site.lanes // len(families), 1) if site.lanes else None
    for family in families:
        for target in family:
            if target.stored:
                branching.require_same_parent(target.settings, target.stored)
                target.experiment = target.experiment.continuing(target.stored)
        first = next((target for target in family if target.stored), family[0])
        runs = sum(len(target.settings.all_seeds) for target in family)
        is_open = first.settings.frames_on is None
        if is_open and layout.needs_frames_on_host(runs, lanes, site, first.size(site)):
            for target in family:
                target.experiment = target.experiment.with_settings(frames_on="host")
        width = first.settings.vmap_width or width_for(first, runs, lanes, site)
        chosen = layout.with_choices_made(first.settings, site, width)
        for target in family:
            names = (*KEPT_BY_THE_FOLDER, "background_eval", "env_workers")
            unset = {x: getattr(chosen, x) for x in names if getattr(target.settings, x) is None}
            target.experiment = target.experiment.with_settings(**unset)
            if not target.stored:  # `beginning` makes a batch, which must fit
                layout.require_room(target.label, width, site, first.size(site))
                target.experiment = _as_any_branch(target).beginning()


def _as_any_branch(target: Target) -> Experiment:
    """Returns the experiment of a new folder, as a branch if it has a `branch_from`."""
    if target.settings.branch_from is None:
        return target.experiment
    try:
        target.parent = target.parent or branching.Parent.read(target.settings)
        return branching.branched(target.experiment, target.parent)
    except UserError as error:
        raise UserError(f"In {target.label}: {error}" if target.label else str(error)) from error


def width_for(target: Target, runs: int, lanes: int | None, site: Site) -> int:
    """Returns the width that a new folder gets, if `runs` like the target's share `lanes`."""
    settings, size = target.settings, target.size(site)
    if lanes and not target.label:
        # Bits depend on the width. So while `jaxrl train` can hold all its buffers at once, its
        # width does not follow the free memory.
        width = layout.default_width(runs, lanes, settings, site, size)
        buffers_fit = runs * size.buffer_bytes <= site.total_bytes
        buffers_fit &= runs * size.host_frame_bytes <= site.host_bytes
        if buffers_fit and size.stack_bytes(width) <= site.most_bytes:
            return width
    return layout.fitting_width(runs, lanes, settings, site, size)


def make_plan(targets: Sequence[Target], site: Site) -> LaunchPlan:
    """Deals the pending runs of settled targets into jobs, and prints the caveats.

    Raises:
        UserError: If a stack does not fit in memory even by itself.
    """
    unfinished = [target for target in targets if target.pending]
    datasets = {id(x.experiment.data): x.experiment.dataset_bytes for x in _sharing(targets, site)}
    site = site._replace(total_bytes=site.total_bytes - sum(datasets.values()))
    families = grouped(unfinished, lambda target: job_key(target.experiment))
    # Branches wait for their trunks, so the two do not have to share the lanes.
    stages = grouped(families, lambda family: family[0].settings.branch_from is None)
    jobs = [job for stage in stages for family in stage for job in _jobs(family, site, len(stage))]
    launch = provenance(site.machine.platform)
    configs = {x.experiment.folder.path: x.record(launch) for x in unfinished}
    _note_caveats(targets, configs)
    # A cluster has its own queue, and leftover stacks run beside the other jobs.
    has_no_limit = not site.is_local or (site.is_elastic and len(families) == 1)
    at_once = len(jobs) if has_no_limit else site.lanes or 1
    if jobs and site.is_local and site.machine.accelerators:
        # Lanes go round the GPUs, and the jobs on each GPU must fit in its own memory.
        on_each = max(site.most_bytes // max(job.memory for job in jobs), 1)
        at_once = min(at_once, site.devices * on_each)
    return LaunchPlan(configs, jobs, at_once, site.total_bytes, targets)


def _sharing(targets: Sequence[Target], site: Site) -> list[Target]:
    """Returns the targets whose workers read the launcher's dataset in place."""
    return [x for x in targets if x.is_shared_with_workers(site) and not site.machine.accelerators]


def _jobs(family: Sequence[Target], site: Site, families: int) -> list[JobPlan]:
    """Returns the jobs of targets that may share a process."""
    alike = grouped(family, lambda target: program_key(target.experiment))
    kinds = [_stacks(targets, site) for targets in alike]
    first = family[0]
    own_dataset = 0 if _sharing(family, site) else first.experiment.dataset_bytes
    data = None if first.is_shared_with_workers(site) else first.experiment.data
    loading = max(data.loading_bytes, COPIES_WHILE_LOADING * own_dataset) if data else 0
    return [
        _job(stacks, site, *layout.peak_bytes(stacks, site, own_dataset, loading))
        for stacks in layout.deal(kinds, site, families, site.process_bytes + own_dataset)
    ]


def _stacks(targets: Sequence[Target], site: Site) -> list[PlannedStack]:
    """Fills stacks with the runs of targets that may share one."""
    first = targets[0]
    width, size = first.settings.vmap_width or 1, first.size(site)
    layout.require_room(first.label, width, site, size)
    runs = [(target, seed) for target in targets for seed in target.pending]
    return [
        PlannedStack(stack, width, width * size.run_bytes, len(stack) * size.host_bytes)
        for stack in layout.stacked(runs, first.settings)
    ]


def _job(stacks: Sequence[PlannedStack], site: Site, memory: int, host_memory: int) -> JobPlan:
    seeds_of = collections.defaultdict(list)
    for stack in stacks:
        for target, seed in stack.runs:
            seeds_of[target].append(seed)
    parts, experiments = {}, {}
    checked_runs: dict[RunId, Run] = {}
    for target, seeds in seeds_of.items():
        label, experiment = target.label, target.experiment
        folder = str(experiment.folder.path)
        parts[label] = experiment.with_settings(seeds=tuple(seeds), save_dir=folder).config
        if target.is_shared_with_workers(site):
            experiments[label] = experiment
            checked_runs |= {(label, x): run for x in seeds if (run := target.pending[x])}
    width = max(stack.width for stack in stacks)
    return JobPlan(parts, len(stacks), width, memory, host_memory, experiments, checked_runs)


def _note_caveats(targets: Sequence[Target], configs: Mapping[Path, dict[str, Any]]) -> None:
    """Prints each caveat once, with the first of the points that it concerns."""
    labels_of = collections.defaultdict(list)
    for target in targets:
        texts = [*caveats.of_own_code(target.experiment, target.stored)]
        if record := configs.get(target.experiment.folder.path):
            texts += caveats.of_resuming(target.stored, record) if target.stored else ()
            if target.parent and not target.label:
                texts += branching.notes_on(target.experiment, target.parent.config)
                texts += caveats.of_resuming(target.parent.config, record)
            texts += caveats.of_training(target.experiment)
        for text in texts:
            labels_of[text].append(target.label)
    for text, (first, *others) in labels_of.items():
        points = f"{first}, and {len(others)} more" if others else first
        note(printable(f"{points}: {text}") if points else text)
