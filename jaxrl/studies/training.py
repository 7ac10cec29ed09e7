"""What a study's job does in its process: trains runs of several folders in shared stacks."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence

from jaxrl.config import Config
from jaxrl.envs.beacon import Beacon
from jaxrl.errors import UserError
from jaxrl.jobs.job import Group, Job, run_job
from jaxrl.launch import layout
from jaxrl.launch.experiment import Experiment
from jaxrl.launch.resumption import unfinished_runs
from jaxrl.storage.wandb_mirror import WandbMirror
from jaxrl.studies.sharing import grouped, stack_key
from jaxrl.system.console import note, quiet
from jaxrl.training.events import Failed, Logged, Message, Note, Reporter
from jaxrl.training.run import Run

# The jobs of an earlier launch stop when they see the new one, but may take this long to save.
HANDOVER_SECONDS = 300


def train_parts(
    parts: Mapping[str, Config],
    should_stop: Callable[[], bool],
    beacon: Beacon | None = None,
    observer: Reporter | None = None,
) -> None:
    """Trains configs, by their points' names, whose `job_key` is the same.

    `should_stop` and `beacon` are as for `run_job`. An `observer` hears all that the job reports.
    """
    runs: list[tuple[Experiment, Run]] = []
    refusals: list[str] = []
    mirrors: dict[str, WandbMirror] = {}

    def report(message: Message) -> None:
        if observer:
            observer(message)
        match message:
            case Logged(seed, row, label) if label in mirrors:
                mirrors[label].log(seed, row)
            case Failed(seed, step, reason, label):
                note(f"Seed {seed} of {label} failed at step {step:,} and was stopped: {reason}")
            case Note(text):
                note(text)

    with contextlib.ExitStack() as resources:
        first = None
        for label, config in parts.items():
            with quiet():  # the launch has said all there is to say about the inputs
                experiment = first = Experiment.create(config, like=first)
            folder, settings = experiment.folder, experiment.settings
            resources.enter_context(folder.locked(shared=True))
            for seed in settings.all_seeds:
                resources.enter_context(folder.run(seed).locked(HANDOVER_SECONDS))
            stored = folder.existing_config()
            experiment = experiment.continuing(stored)
            for seed in settings.all_seeds:
                try:
                    left = unfinished_runs(experiment.with_settings(seeds=(seed,)), label)
                    runs += [(experiment, run) for run in left]
                except UserError as error:  # one seed's damage must not hold up the others
                    refusals.append(str(error))
            if settings.wandb:
                mirrors[label] = WandbMirror(folder, stored, settings.all_seeds)
                resources.callback(mirrors[label].close)
        for _, run in runs:
            run.files.clear_failure()
        if kinds := grouped(runs, lambda x: (stack_key(x[0]), x[0].regime)):
            run_job(Job([_group(kind) for kind in kinds]), report, should_stop, beacon)
    if refusals:
        raise UserError(" ".join(refusals))


def _group(alike: Sequence[tuple[Experiment, Run]]) -> Group:
    """Stacks up runs that may share a stack, whatever their tasks."""
    experiments, runs = zip(*alike, strict=True)
    stacks = layout.stacked(sorted(runs, key=lambda run: run.saved_step), experiments[0].settings)
    longest = max(experiment.time_limit or 0 for experiment in experiments)
    return dataclasses.replace(experiments[0].group(stacks), time_limit=longest)
