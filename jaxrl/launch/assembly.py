"""What every job does in its process: locks its seeds, assembles its stacks, and trains them."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence

from jaxrl.callbacks.events import Event, Logged, Reporter
from jaxrl.envs.beacon import Beacon
from jaxrl.errors import UserError
from jaxrl.jobs.job import Group, Job, run_job
from jaxrl.launch import layout
from jaxrl.launch.branching import explaining_a_pruned_parent
from jaxrl.launch.experiment import Experiment
from jaxrl.launch.job_plan import JobPlan
from jaxrl.launch.resumption import unfinished_runs
from jaxrl.launch.sharing import grouped, program_key
from jaxrl.launch.value_watch import ValueWatch
from jaxrl.storage import locks
from jaxrl.storage.wandb_mirror import WandbMirror
from jaxrl.system.console import quiet
from jaxrl.training.branch_start import BranchFrom
from jaxrl.training.run import Run

# The jobs of an earlier launch stop when they see the new one, but may take this long to save.
HANDOVER_SECONDS = 300
FILES_PER_RUN = 4  # that stay open: its lock, and those of TensorBoard, wandb or a callback


def train_job(
    job: JobPlan, report: Reporter, should_stop: Callable[[], bool], beacon: Beacon | None = None
) -> None:
    """Trains what is left of a job. The other arguments are passed on to `run_job`.

    Raises:
        UserError: If some seeds cannot be continued, once the others have been trained.
    """
    parts: list[tuple[Experiment, list[Run]]] = []
    refusals: list[str] = []
    mirrors: dict[str, WandbMirror] = {}
    watches: dict[str, ValueWatch] = {}

    def mirror_and_report(event: Event) -> None:
        if isinstance(event, Logged) and event.label in mirrors:
            mirrors[event.label].log(event.seed, event.row)
        report(event)
        if isinstance(event, Logged):
            for note in watches[event.label].notes(event):
                report(note)

    with contextlib.ExitStack() as resources:
        locks.make_room_for(FILES_PER_RUN * job.runs + len(job.parts))
        experiment = None
        for label in job.parts:
            experiment = _experiment(job, label, like=experiment)
            folder, seeds, runs = experiment.folder, experiment.settings.all_seeds, []
            resources.enter_context(folder.locked(shared=True))
            for seed in seeds:
                resources.enter_context(folder.run(seed).locked(HANDOVER_SECONDS))
            for seed in seeds:
                try:
                    runs += _unfinished(job, label, seed, experiment)
                except UserError as error:
                    refusals.append(str(error))
            for run in runs:  # before the mirror and the callbacks read the earlier rows
                if isinstance(start := run.start, BranchFrom):
                    resources.enter_context(explaining_a_pruned_parent(start))
                    start.copy_logs(run.files)
            settings, watches[label] = experiment.settings, ValueWatch(experiment)
            if settings.wandb:
                mirrors[label] = WandbMirror(folder, seeds, settings.wandb_project, settings.exp)
                resources.callback(mirrors[label].close)
            for run in runs:
                run.files.clear_failure()
            if runs:
                parts.append((experiment, runs))
        if kinds := grouped(parts, lambda part: program_key(part[0])):
            run_job(Job([_group(kind) for kind in kinds]), mirror_and_report, should_stop, beacon)
    if refusals:
        raise UserError(" ".join(refusals))


def _experiment(job: JobPlan, label: str, like: Experiment | None) -> Experiment:
    """Returns the launcher's experiment if the job brought it, or else makes it from the config."""
    config = job.parts[label]
    if label in job.experiments:
        return dataclasses.replace(job.experiments[label], settings=config.settings)
    with quiet():  # the launcher has already printed the notes about the inputs
        experiment = Experiment.create(config, like)
    return experiment.continuing(experiment.folder.existing_config())


def _unfinished(job: JobPlan, label: str, seed: int, experiment: Experiment) -> list[Run]:
    """Returns the seed's run, or nothing if it has no steps left."""
    run = job.checked_runs.get((label, seed))
    # Another launch may have trained the seed while this job waited.
    if run:
        newest = max(run.files.checkpoints.paths().values(), default=None)
        if newest == (run.checkpoint and run.checkpoint.step):
            return [run]
    return unfinished_runs(experiment.with_settings(seeds=(seed,)), label)


def _group(parts: Sequence[tuple[Experiment, list[Run]]]) -> Group:
    """Stacks up the runs of experiments that may share a stack, whatever their tasks."""
    first = parts[0][0]
    runs = sorted((run for _, runs in parts for run in runs), key=lambda run: run.saved_step)
    longest = max(experiment.time_limit or 0 for experiment, _ in parts)
    group = first.group(layout.stacked(runs, first.settings))
    return dataclasses.replace(group, time_limit=longest or None)
