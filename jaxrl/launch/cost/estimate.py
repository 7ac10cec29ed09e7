"""Adds up what a launch plan will cost."""

import collections
import json
import shutil
import time
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxrl.errors import plural
from jaxrl.launch import layout
from jaxrl.launch.cost import disk
from jaxrl.launch.cost.kinds import Kind, Timed, from_the_start, kind_key, time_kinds
from jaxrl.launch.cost.rehearsal import peak_resident_bytes
from jaxrl.launch.cost.seconds import (
    Evaluation,
    PendingRun,
    Work,
    play_queue,
    stack_seconds,
    whole_evaluation,
)
from jaxrl.launch.cost.summary import Cost, assumptions
from jaxrl.launch.executors import Executor
from jaxrl.launch.job_plan import JobPlan
from jaxrl.launch.layout import Site
from jaxrl.launch.planning import LaunchPlan, Target
from jaxrl.launch.sharing import grouped, program_key
from jaxrl.system.console import note


class _Slot(NamedTuple):
    """A run's place in a stack."""

    target: Target
    seed: int
    start: int
    key: Hashable  # of its kind


def estimate(plan: LaunchPlan, executor: Executor, site: Site, folder: Path, began: float) -> Cost:
    """Times a few steps of each kind of run in a plan, and works out the cost of all of it.

    Args:
        plan: The jobs, and the targets that they are for.
        executor: Runs the timed steps, on this machine.
        site: Where the plan's jobs are to run.
        folder: Holds the targets' folders. Nothing is written there.
        began: The `time.monotonic()` at which the launch began.
    """
    targets, planning_seconds = plan.targets, time.monotonic() - began
    by_label = {target.label: (target, kind_key(target.experiment)) for target in targets}
    stacks = {job: _stacks_of(job, by_label) for job in plan.jobs}
    kinds = _kinds(stacks)
    here = executor.site
    together = max(min(plan.at_once, len(plan.jobs), here.lanes or 1), 1)
    if kinds:
        counted = plural(len(kinds), "kind")
        note(f"Timing a few steps of {counted} of run. Compiling them first may take minutes.")
    timed, launching = time_kinds(kinds, executor, together, here.total_bytes)
    evaluations = {
        key: whole_evaluation(x.timings.evaluation, x.kind.experiment, x.kind.runs)
        for key, x in timed.items()
        if x.timings.evaluation
    }
    lanes = together if site.is_local else max(len(plan.jobs), 1)
    footprints = {job: _own_memory(stacks[job], timed, site) for job in plan.jobs}

    def play(longest_episodes: bool) -> tuple[list[dict[str, float]], float, int]:
        phases = [_job_seconds(x, timed, evaluations, longest_episodes) for x in stacks.values()]
        work = [
            Work(sum(seconds.values()), job.memory, footprints[job], *_folders_of(job))
            for job, seconds in zip(plan.jobs, phases, strict=True)
        ]
        seconds, peak = play_queue(work, plan.at_once, plan.memory, lanes)
        return phases, planning_seconds + launching + seconds, peak

    phases, seconds, peak = play(longest_episodes=False)
    common = max((x.memory.common for x in timed.values()), default=0)
    slots = [slot for job in stacks.values() for stack in job for slot in stack]
    memory = peak + common + _other_datasets(targets) if site.is_local else None
    return Cost(
        seconds=seconds,
        most_seconds=play(longest_episodes=True)[1],
        phases=_summed(phases),
        memory_bytes=None if memory is None else max(memory, _launchers_peak(targets)),
        job_bytes=max(footprints.values(), default=0) + common,
        device_bytes=max(x.memory for x in plan.jobs) if timed and site.machine.accelerators else 0,
        files=_files(slots, timed, plan, folder),
        free_disk_bytes=_free_disk(folder),
        runs=len(slots),
        jobs=len(plan.jobs),
        at_once=min(plan.at_once, len(plan.jobs)),
        assumptions=assumptions(list(timed.values()), list(evaluations.values()), targets, site),
    )


def _stacks_of(job: JobPlan, by_label: Mapping[str, tuple[Target, Hashable]]) -> list[list[_Slot]]:
    """Returns the stacks that the job will assemble."""
    parts, stacks = [], []
    for label, config in job.parts.items():
        target, key = by_label[label]
        seeds = config.settings.all_seeds
        parts.append([_Slot(target, seed, _start(target, seed), key) for seed in seeds])
    for alike in grouped(parts, lambda slots: program_key(slots[0].target.experiment)):
        slots = sorted((slot for part in alike for slot in part), key=lambda slot: slot.start)
        stacks += layout.stacked(slots, slots[0].target.settings)
    return stacks


def _folders_of(job: JobPlan) -> tuple[frozenset[str | None], frozenset[str | None]]:
    """Returns the folders that a job trains in, and those that it branches from."""
    every = [config.settings for config in job.parts.values()]
    return frozenset(x.save_dir for x in every), frozenset(x.branch_from for x in every)


def _start(target: Target, seed: int) -> int:
    """Returns the step that a run goes on from, if its newest checkpoint is intact."""
    saved = target.experiment.folder.run(seed).checkpoints.paths() if target.stored else {}
    settings = target.settings
    return min(max(saved.values(), default=settings.branch_step or 0), settings.max_steps)


def _kinds(stacks: Mapping[JobPlan, Sequence[Sequence[_Slot]]]) -> dict[Hashable, Kind]:
    """Chooses for each kind the point with the most interventions, and the fullest stack."""
    candidates = collections.defaultdict(list)
    for job, own in stacks.items():
        for stack in own:
            for target, key in {slot.target: slot.key for slot in stack}.items():
                candidates[key].append(
                    Kind(target.label, from_the_start(target.experiment), len(stack), job)
                )
    return {
        key: max(every, key=lambda x: len(x.experiment.plan.scheduled))._replace(
            runs=max(x.runs for x in every)
        )
        for key, every in candidates.items()
    }


def _job_seconds(
    stacks: Sequence[Sequence[_Slot]],
    timed: Mapping[Hashable, Timed],
    evaluations: Mapping[Hashable, Evaluation],
    longest_episodes: bool,
) -> dict[str, float]:
    # Tasks that share their programs share most of the start too.
    starts = {
        program_key(stack[0].target.experiment): timed[stack[0].key].starting for stack in stacks
    }
    phases = [{"starting": sum(starts.values())}]
    for stack in stacks:
        runs = [
            PendingRun(x.target.experiment, x.start, timed[x.key].timings, evaluations.get(x.key))
            for x in stack
        ]
        phases.append(stack_seconds(runs, longest_episodes))
    return _summed(phases)


def _own_memory(
    stacks: Sequence[Sequence[_Slot]], timed: Mapping[Hashable, Timed], site: Site
) -> int:
    """Returns what a job takes on the host: a rehearsal's worker, with these stacks for its one."""

    def stack_bytes(target: Target, key: Hashable, runs: int) -> int:
        size, settings = target.size(site), target.settings
        simulators = runs * settings.num_envs * timed[key].memory.simulator
        if site.machine.accelerators:
            return simulators
        return (settings.vmap_width or 1) * (size.run_bytes - size.simulator_bytes) + simulators

    slots = [slot for stack in stacks for slot in stack]
    largest = max({slot.key for slot in slots}, key=lambda key: timed[key].memory.own)
    kind = timed[largest].kind
    rehearsed = stack_bytes(Target(kind.label, kind.experiment, None), largest, kind.runs)
    planned = sum(stack_bytes(x[0].target, x[0].key, len(x)) for x in stacks)
    # A ring of frames on the host takes its memory only as it fills, which a rehearsal's does not.
    on_host = [x.target.size(site) for x in slots if x.target.settings.frames_on == "host"]
    frames = sum(size.frame_bytes + size.host_frame_bytes for size in on_host)
    if not site.machine.accelerators:  # where `planned` has them already
        frames = kind.runs * on_host[0].frame_bytes if on_host else 0
    return timed[largest].memory.own - rehearsed + planned + frames


def _other_datasets(targets: Sequence[Target]) -> int:
    """Returns the bytes of the datasets that the launcher holds, but for one that was measured."""
    held = (x.experiment.data for x in targets)
    sizes = {id(data): data.training_bytes for data in held if data and data.training}
    return sum(sizes.values()) - max(sizes.values(), default=0)


def _launchers_peak(targets: Sequence[Target]) -> int:
    """Returns the memory that reading the datasets took, before there was any worker."""
    return peak_resident_bytes() if any(x.experiment.data for x in targets) else 0


def _files(
    slots: Sequence[_Slot], timed: Mapping[Hashable, Timed], plan: LaunchPlan, folder: Path
) -> dict[str, float]:
    """Returns the bytes that the folder will hold at the end, by what they are."""
    sizes = [
        disk.run_bytes(
            x.target.settings, timed[x.key].timings, x.target.experiment.regime.forgotten_steps
        )
        for x in slots
    ]
    new = (config for path, config in plan.configs.items() if not (path / "config.json").exists())
    sizes.append({"logs": sum(len(json.dumps(config, indent=2)) for config in new)})
    resumed = (x.target.experiment.folder.run(x.seed).dir for x in slots if x.target.stored)
    sizes.append({"earlier results": disk.bytes_in(folder) - sum(map(disk.bytes_in, resumed))})
    return _summed(sizes)


def _free_disk(folder: Path) -> int:
    """Returns the room for the folder: what is free there, and what it already takes."""
    existing = next(x for x in (folder, *folder.absolute().parents) if x.exists())
    return shutil.disk_usage(existing).free + disk.bytes_in(folder)


def _summed(parts: Sequence[Mapping[str, float]]) -> dict[str, float]:
    total: dict[str, float] = collections.defaultdict(float)
    for part in parts:
        for name, amount in part.items():
            total[name] += amount
    return dict(total)
