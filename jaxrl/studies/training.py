"""What a study's job does in its process: trains runs of several folders in shared stacks."""

import contextlib
from collections.abc import Callable, Mapping

from jaxrl.config import Config
from jaxrl.console import note, quiet
from jaxrl.errors import UserError
from jaxrl.storage.wandb_mirror import WandbMirror
from jaxrl.training.job import run_job
from jaxrl.training.launching import layout
from jaxrl.training.launching.experiment import Experiment
from jaxrl.training.launching.resumption import unfinished_runs
from jaxrl.training.messages import Failed, Logged, Message, Note
from jaxrl.training.run import Run

# The jobs of an earlier launch stop when they see the new one, but may take this long to save.
HANDOVER_SECONDS = 300


def train_parts(parts: Mapping[str, Config], should_stop: Callable[[], bool]) -> None:
    """The configs may differ only in seeds, folders, traced hyperparameters and interventions."""
    runs: list[Run] = []
    refusals: list[str] = []
    mirrors: dict[str, WandbMirror] = {}

    def report(message: Message) -> None:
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
                    runs += unfinished_runs(experiment.with_settings(seeds=(seed,)), label)
                except UserError as error:  # one seed's damage must not hold up the others
                    refusals.append(str(error))
            if settings.wandb:
                mirrors[label] = WandbMirror(folder, stored, settings.all_seeds)
                resources.callback(mirrors[label].close)
        for run in runs:
            run.files.clear_failure()
        if stacks := layout.stacked(sorted(runs, key=lambda run: run.saved_step), settings):
            run_job(experiment.job(stacks), report, should_stop)
    if refusals:
        raise UserError(" ".join(refusals))
