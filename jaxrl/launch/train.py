"""`jaxrl.train`: checks the folder, finds what is left to do, and starts the jobs."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping, Sequence, Sized
from typing import Any

from jaxrl.config import Config, ConfigSource, load_config
from jaxrl.config.settings import Settings
from jaxrl.errors import UserError, name_seeds
from jaxrl.jobs.job import Job, run_job
from jaxrl.launch import caveats, layout
from jaxrl.launch.experiment import Experiment, folder_for
from jaxrl.launch.monitor import Monitor
from jaxrl.launch.resumption import unfinished_runs
from jaxrl.launch.runtime import adopt_this_process, sparing_the_gpu, worker_environment
from jaxrl.launch.signals import Interrupted, collected_signals
from jaxrl.launch.workers import run_in_workers
from jaxrl.storage.provenance import provenance
from jaxrl.storage.results import Results, read_results
from jaxrl.storage.wandb_mirror import WandbMirror
from jaxrl.system.console import note
from jaxrl.system.machine import Machine, this_machine, unused_gpu
from jaxrl.system.processes import can_fork
from jaxrl.training.events import Reporter
from jaxrl.training.fresh import count_weights
from jaxrl.training.run import Run


def train(config: ConfigSource | None = None, **overrides: Any) -> Results:
    """Trains many seeds, or goes on training them, as `jaxrl train` does.

    `config` is a path, a packaged name such as "td3_default", or a mapping; by default, SAC.
    `overrides` are flags and hyperparameters by name: `train(env_name="Pendulum-v1", tau=0.01)`.
    With a `dataset` it trains offline, as `jaxrl offline` does, and by default with TD3+BC.

    Raises `UserError` for a mistake in the input, and `Interrupted`, which is a
    `KeyboardInterrupt`, once a stop signal such as SIGTERM has been answered with a checkpoint.
    """
    return launch(load_config(config, overrides))


def launch(config: Config, observer: Reporter | None = None) -> Results:
    """Trains what is left to train. An `observer` hears all that the jobs report."""
    machine = this_machine()
    if warning := unused_gpu(machine):
        note(warning)
    local = config.script_classes
    if local and config.settings.workers:
        raise UserError(
            f"Workers cannot import {local[0]}. Put it in a module, or leave out workers."
        )
    if local:
        note(f"Only this script can load the policies of {local[0]}, unless it moves to a module.")
    if local or config.settings.workers == 0:
        return _launch(Experiment.create(_in_this_process(config, machine)), machine, observer)
    with sparing_the_gpu():  # making an environment may start JAX
        experiment = Experiment.create(config)
    return _launch(experiment, machine, observer)


def _in_this_process(config: Config, machine: Machine) -> Config:
    """Sets JAX up, before the environment can start it."""
    settings = config.settings
    stored = folder_for(config.algo, settings).config_to_continue(settings.start_from_scratch)
    threads = settings.threads or (stored["settings"].get("threads") if stored else None)
    threads = adopt_this_process(machine, threads)
    return config._replace(settings=dataclasses.replace(settings, workers=0, threads=threads))


def _launch(experiment: Experiment, machine: Machine, observer: Reporter | None) -> Results:
    folder = experiment.folder
    # A new folder is planned for before it is made, so that a refusal leaves none behind.
    planned = None if folder.path.exists() else _plan(experiment, None, machine)
    with folder.locked() as lock:
        stored = folder.config_to_continue(experiment.settings.start_from_scratch)
        experiment = planned if planned and not stored else _plan(experiment, stored, machine)
        if stored is None and (aside := folder.move_results_aside()):
            note(f"The earlier results are now in {aside}.")
        runs = unfinished_runs(experiment)
        _note_resumed(runs)
        record = experiment.record(stored, provenance(machine.platform), [x.seed for x in runs])
        notes = [*caveats.of_own_code(experiment, stored)]
        if runs:
            folder.write_config(record)
            notes += caveats.of_resuming(stored, record) if stored else ()
            notes += caveats.of_training(experiment)
        for text in notes:
            note(text)
        with collected_signals(impatient=True) as signals:
            _train(runs, experiment, record, machine, lock, signals, observer)
        results = read_results(folder, experiment.settings.all_seeds)
    if signals:
        raise Interrupted(signals[0], results)
    return results


def _plan(experiment: Experiment, stored: Mapping[str, Any] | None, machine: Machine) -> Experiment:
    """The experiment with every choice made, if it agrees with the folder and fits in memory."""

    @functools.cache
    def weights() -> int:
        with _leaving_the_gpu_to_workers(experiment.settings):
            return count_weights(experiment.agent, experiment.spec)

    settings = layout.with_choices_made(experiment.settings, machine, weights)
    if stored is None:
        experiment = dataclasses.replace(experiment, settings=settings)
        _require_room(layout.deal(settings.all_seeds, settings, machine), experiment, machine)
        needed = layout.learning_bytes(weights(), experiment.spec.transition_bytes, settings)
        layout.require_room_to_learn(needed, settings, machine)
        with _leaving_the_gpu_to_workers(settings):
            return experiment.beginning()
    best_width, experiment = settings.vmap_width or 1, experiment.continuing(stored)
    settings = layout.with_choices_made(experiment.settings, machine, weights)
    if best_width >= 4 * (settings.vmap_width or 1):
        note(
            f"This folder keeps vmap_width {settings.vmap_width}, which its seeds' bits depend on. "
            f"A new folder would get {best_width}, and train these seeds faster."
        )
    return dataclasses.replace(experiment, settings=settings)


def _leaving_the_gpu_to_workers(settings: Settings) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext() if settings.workers == 0 else sparing_the_gpu()


def _require_room(shares: Sequence[Sized], experiment: Experiment, machine: Machine) -> None:
    row_bytes = experiment.spec.transition_bytes
    layout.require_room(shares, row_bytes, experiment.settings, machine, experiment.dataset_bytes)


def _note_resumed(runs: Sequence[Run]) -> None:
    for step in sorted({run.saved_step for run in runs if run.checkpoint}):
        seeds = name_seeds(run.seed for run in runs if run.checkpoint and run.saved_step == step)
        note(f"Resuming {seeds} from step {step:,}.")


def _train(
    runs: list[Run],
    experiment: Experiment,
    record: Mapping[str, Any],
    machine: Machine,
    lock: int,
    signals: list[int],
    observer: Reporter | None,
) -> None:
    settings = experiment.settings
    shares = layout.deal(runs, settings, machine)
    _require_room(shares, experiment, machine)
    jobs = [Job([experiment.group(stacks)]) for stacks in shares]
    with contextlib.ExitStack() as resources:
        mirror = None
        if settings.wandb:
            mirror = WandbMirror(experiment.folder, record, settings.all_seeds)
            resources.callback(mirror.close)
        if not runs:
            note("Nothing is left to train with this --max_steps and these seeds.")
            return
        for run in runs:
            run.files.clear_failure()
        steps = {run.seed: run.saved_step for run in runs}
        monitor = Monitor(steps, settings.max_steps, settings.tqdm, mirror, observer)
        resources.callback(monitor.close)
        if settings.workers == 0:
            run_job(jobs[0], monitor, lambda: bool(signals))
            return
        isolated = functools.partial(_with_isolated_simulators, experiment)
        group = jobs[0].groups[0]
        may_fork = group.may_fork and not machine.accelerators and settings.threads == 1
        if may_fork and can_fork() and group.updates_on_host:
            with contextlib.suppress(Exception):  # the workers will meet it again, and report it
                group.trace_updates()  # once for all, since they inherit it
        environments = [
            worker_environment(machine, settings, i, len(jobs)) for i in range(len(jobs))
        ]
        run_in_workers(jobs, environments, lock, monitor, signals, may_fork, isolated)


def _with_isolated_simulators(experiment: Experiment, lost: Job) -> Job | None:
    """Returns what is left of a job whose worker a simulator has ended, to be started again."""
    experiment = experiment.with_settings(
        seeds=tuple(lost.seeds), env_workers=1, retry_failed=False
    )
    stacks = layout.stacked(unfinished_runs(experiment), experiment.settings)
    return Job([experiment.group(stacks)]) if stacks else None
