"""Finds where each of an experiment's runs goes on from."""

import collections
import shlex

from jaxrl.callbacks.makers import callback_makers
from jaxrl.config.settings import Settings
from jaxrl.errors import UserError, name_seeds
from jaxrl.launch import branching
from jaxrl.launch.experiment import Experiment
from jaxrl.storage.checkpoints import Checkpoint, LostTransitions
from jaxrl.storage.run_files import RunFiles
from jaxrl.storage.tensors import DamagedFile
from jaxrl.system.console import note
from jaxrl.system.files import move_into, place_aside
from jaxrl.training.run import Run
from jaxrl.training.starts import NetworksFrom
from jaxrl.types import Row


def unfinished_runs(experiment: Experiment, label: str = "") -> list[Run]:
    """Returns the runs that have steps left, those furthest behind first.

    Runs that have failed, or that a callback has stopped, are left out. Damaged checkpoints are
    moved aside, but only after every seed has been checked.
    """
    agent, settings, folder = experiment.agent, experiment.settings, experiment.folder
    callbacks = callback_makers(settings)
    runs, repairs, failed, last_success = [], [], [], []
    stopped = collections.defaultdict(list)
    for seed in settings.all_seeds:
        files = folder.run(seed)
        if files.failure() and not settings.retry_failed:
            failed.append(seed)
            continue
        checkpoint, damage = _newest_usable(files, seed, settings)
        rows = files.logs.rows()
        # A branch may have been killed after it copied its parent's rows, and before it saved.
        inherited = experiment.branch.step if experiment.branch else -1
        if rows and checkpoint is None and rows[-1]["step"] > inherited:
            raise UserError(
                f"{files.dir} has logs but no checkpoint, so it cannot be continued. Restore its "
                "checkpoints, or move it away to train that seed anew."
            )
        if checkpoint:
            checkpoint.require_owner(seed, agent.as_dict())
        run = Run(seed, agent, files, checkpoint, experiment.make_env, experiment.plan, label)
        run.callbacks = callbacks
        if checkpoint and damage:
            repairs.append((run, checkpoint, damage))
        if checkpoint is None and experiment.branch:
            run.first_start = branching.start_of(experiment, seed)
        elif checkpoint is None and experiment.origin:
            run.first_start = NetworksFrom(experiment.origin.checkpoint(settings, seed))
        if run.saved_step > settings.max_steps or run.is_saved_at(settings.max_steps):
            continue
        stop = files.stop()
        if stop and stop.holds_under(settings) and run.is_saved_at(stop.step):
            stopped[stop.callback].append(seed)
        else:
            runs.append(run)
            if _logs_last_success(rows):
                last_success.append(seed)

    for run, checkpoint, damage in repairs:
        note(f"{run.name}: {damage[0]}. Resuming from the checkpoint at step {checkpoint.step:,}.")
        run.files.checkpoints.set_aside_newer(checkpoint, damage)
    for run in runs:
        returns = run.files.returns_path
        is_copy = experiment.branch and run.files.dir.exists()
        if run.checkpoint is None and not is_copy and returns.exists() and returns.stat().st_size:
            moved = move_into(place_aside(folder.path), returns)
            note(f"{run.name} begins anew, and its earlier returns are now in {moved}.")
    if last_success:
        note(
            f"So far, env/is_success of {name_seeds(last_success)} read an episode's last step. "
            "From now on it counts any step, and env/is_success_at_end has the earlier meaning."
        )
    if failed:
        note(f"Skipping {name_seeds(failed)}, which failed earlier; --retry_failed tries again.")
    for callback, seeds in stopped.items():
        note(
            f"Skipping {name_seeds(seeds)}, which the callback {callback!r} has stopped. To go "
            "on, remove that callback or change one of its options."
        )
    return sorted(runs, key=lambda run: run.saved_step)


def is_pending(experiment: Experiment, seed: int) -> bool:
    """Whether a run has steps left. Its job verifies the checkpoints, which would be slow here."""
    files, settings = experiment.folder.run(seed), experiment.settings
    if files.failure():
        return settings.retry_failed
    return not files.has_reached(settings.max_steps, settings)


def _logs_last_success(rows: list[Row]) -> bool:
    """Returns whether only release 0.1 has logged success, which it read at the last step alone."""
    names = {name for row in rows for name in row}
    return "env/is_success" in names and "env/is_success_at_end" not in names


def _newest_usable(
    files: RunFiles, seed: int, settings: Settings
) -> tuple[Checkpoint | None, list[DamagedFile]]:
    """Returns `newest_intact`, except that a run with no steps left needs no replay buffer."""
    try:
        return files.checkpoints.newest_intact()
    except LostTransitions as loss:
        step = loss.checkpoint.step
        if files.has_reached(settings.max_steps, settings):
            note(
                f"{loss.damage}. The seed's results and networks are whole, but it cannot train "
                f"beyond step {step:,} unless that file is restored."
            )
            return loss.checkpoint, []
        raise UserError(
            f"{loss.damage}, and the replay buffer at step {step:,} needs its transitions. The "
            "networks are whole, and nothing was changed. Restore that file; or go on from the "
            "networks with an empty buffer, in a new --save_dir with --init_from "
            f"{shlex.quote(str(files.save_dir))} --seeds {seed}; or move {files.dir.name} away to "
            "train that seed anew. The other seeds can go on without it."
        ) from loss
