"""`jaxrl.train`: a launch into one result folder."""

import contextlib
from collections.abc import Sequence
from typing import Any

from jaxrl.callbacks.events import Reporter
from jaxrl.config import Config, ConfigSource, load_config
from jaxrl.errors import UserError, name_seeds
from jaxrl.launch.cost.estimate import estimate
from jaxrl.launch.cost.summary import Cost
from jaxrl.launch.executors import Executor, config_for, local_executor, planning_for
from jaxrl.launch.experiment import Experiment, folder_for
from jaxrl.launch.job_plan import Ended, JobPlan
from jaxrl.launch.kept_defaults import with_kept_defaults
from jaxrl.launch.layout import Site
from jaxrl.launch.planning import LaunchPlan, Target, make_plan, settle, width_for
from jaxrl.launch.resumption import is_pending, unfinished_runs
from jaxrl.launch.scheduler import run_plan
from jaxrl.launch.signals import Interrupted, collected_signals
from jaxrl.storage import locks
from jaxrl.storage.results import Results, read_results
from jaxrl.storage.wandb_mirror import WandbMirror
from jaxrl.system.console import note
from jaxrl.system.processes import launch_began
from jaxrl.training.run import Run


def train(config: ConfigSource | None = None, **overrides: Any) -> Results:
    """Trains many seeds, or goes on training them, as `jaxrl train` does.

    With a `dataset` it trains offline, as `jaxrl offline` does.

    Args:
        config: A path, a packaged name such as "td3_default", or a mapping. The default is SAC, or
            TD3+BC with a `dataset`.
        **overrides: Flags and hyperparameters by name: `train(env_name="Pendulum-v1", tau=0.01)`.

    Returns:
        The logged rows and the outcome of each seed.

    Raises:
        UserError: For a mistake in the input, a full disk, or a worker that died.
        Interrupted: After a stop signal such as SIGTERM, once the runs have been saved.
    """
    if "dry_run" in overrides:
        raise UserError("From Python, jaxrl.estimate_cost does what --dry_run does.")
    return launch(load_config(config, overrides))


def estimate_cost(config: ConfigSource | None = None, **overrides: Any) -> Cost:
    """Estimates what `train` would take from a few timed steps, as `jaxrl train --dry_run` does.

    It writes nothing into the result folder, and calls no callback.

    Args:
        config: As for `train`.
        **overrides: As for `train`.

    Returns:
        The time, memory and disk of the steps that are left. Print it for a summary.

    Raises:
        UserError: For a mistake in the input, or a run that fails while it is timed.
    """
    return cost_of(load_config(config, overrides))


def cost_of(config: Config) -> Cost:
    """Does the work of `estimate_cost` for a loaded config."""
    began = launch_began()
    executor, experiment, stored, _ = _prepared(config)
    folder, settings = experiment.folder, experiment.settings
    with planning_for(executor):
        target = _settled(experiment, stored, executor.site)
        seeds = [x for x in settings.all_seeds if not stored or is_pending(experiment, x)]
        target.pending = dict.fromkeys(seeds)
        plan = make_plan([target], executor.site)
    return estimate(plan, executor, executor.site, folder.path, began)


def launch(config: Config, observer: Reporter | None = None) -> Results:
    """Does the work of `train` for a loaded config. An `observer` hears every event."""
    settings, folder = config.settings, folder_for(config.algo, config.settings)
    executor, experiment, _, kept = _prepared(config)
    with planning_for(executor):
        # A new folder is checked for before it is made, so that a refusal leaves none behind.
        target = None if folder.path.exists() else _settled(experiment, None, executor.site)
    with folder.locked() as lock, contextlib.ExitStack() as resources:
        stored = folder.config_to_continue(settings.start_from_scratch)
        with planning_for(executor):
            if stored or target is None:
                target = _settled(experiment, stored, executor.site)
        if stored is None and (aside := folder.move_results_aside()):
            note(f"The earlier results are now in {aside}.")
        # Unlike a study, this launch is refused as a whole if one seed cannot be continued.
        runs = unfinished_runs(target.experiment)
        _note_resumed(runs)
        for text in kept if runs else []:
            note(text)
        target.pending = {run.seed: run for run in runs}
        with planning_for(executor):
            plan = make_plan([target], executor.site)
        resources.enter_context(folder.reserved())
        locks.share(lock)  # admits the jobs, and still keeps another `train` out
        plan.write_configs()
        if settings.wandb and (idle := [x for x in settings.all_seeds if x not in target.pending]):
            WandbMirror(
                folder, idle, settings.wandb_project, settings.exp
            ).close()  # the jobs mirror the other seeds
        if not runs:
            note("Nothing is left to train with this --max_steps and these seeds.")
        with collected_signals(impatient=True) as signals:
            _run(plan, executor, signals, observer)
        results = read_results(folder, settings.all_seeds)
    if signals:
        raise Interrupted(signals[0], results)
    return results


def _prepared(config: Config) -> tuple[Executor, Experiment, dict[str, Any] | None, list[str]]:
    """Returns the executor, the experiment, the folder's config.json and notes on its defaults."""
    settings, folder = config.settings, folder_for(config.algo, config.settings)
    stored = folder.config_to_continue(settings.start_from_scratch)
    threads = settings.threads or (stored["settings"].get("threads") if stored else None)
    executor = local_executor([config], settings.workers, threads)
    config = config_for(executor, config)
    with planning_for(executor):
        config, kept = with_kept_defaults(config, [stored] if stored else [])
        return executor, Experiment.create(config), stored, kept


def _settled(experiment: Experiment, stored: dict[str, Any] | None, site: Site) -> Target:
    """Returns the launch's one target, checked against the folder and with its layout chosen."""
    target = Target("", experiment, stored)
    settle([target], site)
    if stored and experiment.settings.vmap_width is None:
        kept = target.settings.vmap_width or 1
        best = width_for(target, len(target.settings.all_seeds), site.lanes, site)
        if best >= 4 * kept:
            note(
                f"This folder keeps vmap_width {kept}, which its seeds' bits depend on. "
                f"A new folder would get {best}, and train these seeds faster."
            )
    return target


def _note_resumed(runs: Sequence[Run]) -> None:
    for step in sorted({run.saved_step for run in runs if run.checkpoint}):
        seeds = name_seeds(run.seed for run in runs if run.checkpoint and run.saved_step == step)
        note(f"Resuming {seeds} from step {step:,}.")


def _run(
    plan: LaunchPlan, executor: Executor, signals: list[int], observer: Reporter | None
) -> None:
    """Runs each job once. If some fail, lets the others finish and then raises."""
    failures: list[Ended] = []

    def give_up(job: JobPlan, ended: Ended) -> None:
        if ended.stop_signal and not signals:  # a signal to one worker stops all
            signals.append(ended.stop_signal)
        if ended.error:
            failures.append(ended)
            if len(failures) < len(plan.jobs):
                note(f"{ended.error} Any other workers go on.")

    run_plan(plan, executor, signals, give_up, observer=observer)
    if failures:
        error_type = UserError if all(x.is_users_mistake for x in failures) else RuntimeError
        raise error_type("\n".join(dict.fromkeys(failure.reason for failure in failures)))
