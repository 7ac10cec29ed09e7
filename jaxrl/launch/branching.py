"""`--branch_from`: makes an experiment go on from its parent's checkpoints."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from jaxrl.config.flag_types import MAX_COUNTER
from jaxrl.config.sequences import environment_of
from jaxrl.config.settings import Settings, stored_settings
from jaxrl.config.switching import Switching
from jaxrl.errors import UserError, name_seeds
from jaxrl.launch import own_code
from jaxrl.launch.branch_changes import changes_from, in_words, require_possible
from jaxrl.launch.description import as_json
from jaxrl.launch.experiment import Experiment
from jaxrl.launch.inputs import OF_THE_ENVIRONMENT
from jaxrl.launch.origin import Origin
from jaxrl.storage.branch_record import BranchRecord, ParentRecord
from jaxrl.storage.checkpoints import Checkpoint
from jaxrl.storage.folder import ResultFolder
from jaxrl.storage.tensors import Arrays, DamagedFile, under_prefix
from jaxrl.training.branch_start import BranchFrom, Taken, shapes_by_name
from jaxrl.training.fresh import state_shapes
from jaxrl.training.normalizers import asked_in
from jaxrl.training.pasts import regime_of
from jaxrl.types import Spec

# A sampler's memory is of no use after a change to one of these.
_OF_THE_SAMPLER = (
    *("replay_buffer_size", "prioritized", "sampler", "prefill", "n_trajectories", "data_seed"),
    *("columns", "layout", "priority_exponent"),
)
_OF_A_MEMORY = ("kind", "layers", "exclude")  # likewise, among an intervention's options
_MOST_STEPS_LISTED = 12


class Parent(NamedTuple):
    """What a branch is checked against. A study's trunk need not have begun."""

    config: Mapping[str, Any]  # its config.json
    state: Arrays  # one seed's networks and optimisers, or zeros of their shapes

    @classmethod
    def read(cls, settings: Settings) -> Self:
        """Returns the folder that `branch_from` names, if it has every seed's checkpoint."""
        folder = ResultFolder(settings.branch_from or "")
        if folder.path.resolve() == ResultFolder(settings.save_dir or "").path.resolve():
            raise UserError("A branch needs a folder of its own. Choose another --save_dir.")
        config = folder.existing_config()
        _require_checkpoints(folder, settings)
        checkpoint = folder.find_checkpoint(settings.all_seeds[0], settings.branch_step)
        return cls(config, under_prefix("state", checkpoint.arrays()))

    @classmethod
    def planned(cls, trunk: Experiment, config: Mapping[str, Any]) -> Self:
        """Returns a study's trunk, given the config.json that it is to have."""
        shapes = shapes_by_name(state_shapes(trunk.agent, trunk.spec))
        zeros = {
            k: np.broadcast_to(np.zeros((), kind), shape) for k, (shape, kind) in shapes.items()
        }
        return cls(config, zeros)


def branched(experiment: Experiment, parent: Parent) -> Experiment:
    """Returns a new folder's experiment as a branch of `parent`.

    Raises:
        UserError: If it changes something that a branch cannot.
    """
    require_possible(experiment, parent.config, parent.state)
    spec = experiment.spec.normalized_by(Spec.from_json(parent.config["spec"]).normalization)
    origin = Origin.from_json(parent.config.get("origin"))
    record = _record(experiment.settings, spec, parent.config)
    branch = dataclasses.replace(experiment, spec=spec, origin=origin).as_branch(record)
    if (
        record.updates + (origin.updates if origin else 0) + branch.settings.most_updates
        > MAX_COUNTER
    ):
        raise UserError(f"With the parent's, the updates must be at most {MAX_COUNTER}.")
    return branch


def _record(settings: Settings, spec: Spec, config: Mapping[str, Any]) -> BranchRecord:
    parent, step = ParentRecord.of(config), settings.branch_step or 0
    before, theirs = stored_settings(parent.settings), regime_of(parent, spec)
    updates, has_buffer = theirs.updates_by(step), "buffer" in settings.branch_parts
    pause = settings.branch_pause
    if pause is None:
        pause = 0 if has_buffer or settings.mode != "online" else settings.start_training
    first, priming = theirs.first_update_step, theirs.priming_updates
    if settings.start_training != before.start_training:
        first = max(settings.first_update_step, step + 1)
    primes_anew = settings.priming_updates != before.priming_updates
    if pause or primes_anew:
        is_primed = first <= step and updates > theirs.updates_by(first - 1)
        priming = settings.priming_updates if primes_anew else 0 if is_primed else priming
        first = max(first, step + max(pause, 1))
    if settings.steps_per_task and first > max(settings.steps_per_task, settings.first_update_step):
        raise UserError(
            "After its first task, a sequence pauses its updates only at a switch. Keep "
            "priming_updates, and give --branch_pause 0."
        )
    forgotten = theirs.forgotten_steps if has_buffer else step
    if settings.replay_buffer_size > before.replay_buffer_size:  # the ring may have wrapped
        forgotten = max(forgotten, step - before.replay_buffer_size // before.num_envs)
    return BranchRecord(
        id=config["id"],
        step=step,
        updates=updates,
        first_update_step=first,
        priming_updates=priming,
        forgotten_steps=forgotten if settings.mode == "online" else 0,
        parent=parent,
    )


def require_same_parent(settings: Settings, stored: Mapping[str, Any]) -> None:
    """Refuses to go on with a branch as that of another folder. Its own may have moved or gone."""
    record, theirs = BranchRecord.of(stored), stored["settings"].get("branch_from")
    if record is None or settings.branch_from in (None, theirs):
        return
    if ResultFolder(settings.branch_from or "").own_config().get("id", record.id) != record.id:
        raise UserError(
            f"{settings.save_dir} holds a different experiment: branch_from is "
            f"{settings.branch_from!r} here but was {theirs!r} there. Choose another --save_dir, "
            "or move it aside with --start_from_scratch."
        )


def notes_on(experiment: Experiment, parent: Mapping[str, Any]) -> Iterator[str]:
    """Yields what the user should know about a new branch, given its parent's config.json."""
    settings, record = experiment.settings, experiment.branch
    assert record
    changes = changes_from(record.parent, experiment)
    parts = settings.branch_parts
    taking = "" if parts == Settings.branch_parts else f", with only its {' and '.join(parts)}"
    yield (
        f"Branching from {settings.branch_from} at step {record.step:,}{taking}. "
        + (f"Changed: {in_words(changes)}." if changes else "No setting of training has changed.")
    )
    if record.updates and record.first_update_step > record.step + 1:
        yield f"Updates pause until step {record.first_update_step:,}; --branch_pause sets that."
    if names := own_code.changed(parent, own_code.digests_of(experiment.config)):
        yield f"The parent trained with another version of {', '.join(names)}."


def start_of(experiment: Experiment, seed: int) -> BranchFrom:
    """Returns the start of a seed that has no checkpoint of its own, with its files verified.

    Raises:
        UserError: If the parent has gone, or lacks something that the seed needs.
    """
    settings, record = experiment.settings, experiment.branch
    assert record
    folder = ResultFolder(settings.branch_from or "")
    if folder.own_config().get("id") != record.id:
        raise UserError(
            f"Seed {seed} has yet to take its checkpoint from the parent, which is no longer in "
            f"{folder.path}. Give its new place as --branch_from, or leave the seed out of --seeds."
        )
    _require_checkpoints(folder, dataclasses.replace(settings, seeds=(seed,)))
    checkpoint, files = folder.find_checkpoint(seed, record.step), folder.run(seed)
    _require_logged(folder, seed, checkpoint)
    parts = (experiment.agent, experiment.plan, experiment.regime, settings.buffer_capacity)
    theirs = record.parent.settings.get("interventions") or {}
    start = BranchFrom(files, checkpoint, _taken(experiment, record), theirs, seed, *parts)
    try:
        with explaining_a_pruned_parent(start):
            for _ in files.checkpoints.replay_rows(checkpoint, start.oldest_row):
                pass
    except DamagedFile as damage:
        raise UserError(
            f"{damage}, and the buffer at step {record.step:,} needs its transitions. Restore that "
            "file, choose another --branch_step, or go on with an empty buffer, with "
            "--branch_parts networks,optimizers."
        ) from damage
    return start


@contextlib.contextmanager
def explaining_a_pruned_parent(start: BranchFrom) -> Iterator[None]:
    """Tells a checkpoint that the parent has deleted meanwhile from one that is damaged."""
    try:
        yield
    except DamagedFile as damage:
        if start.parent.dir not in damage.path.parents or start.checkpoint.path.exists():
            raise
        raise UserError(
            f"{start.parent.dir} lost its checkpoint at step {start.checkpoint.step:,} before this "
            "branch had copied it. A parent that is training deletes all but its newest two, so "
            "branch from one of its --keep_steps, or stop it first."
        ) from damage


def _taken(experiment: Experiment, record: BranchRecord) -> Taken:
    settings, parent = experiment.settings, record.parent
    before, parts = stored_settings(parent.settings), settings.branch_parts
    changes, has_networks = changes_from(parent, experiment), "networks" in parts
    theirs, ours = (
        {name: [x.get(key) for key in _OF_A_MEMORY] for name, x in (entries or {}).items()}
        for entries in (parent.settings.get("interventions"), as_json(settings.interventions or {}))
    )
    going_on = (name for name in ours if ours[name] == theirs.get(name))
    return Taken(
        networks=has_networks,
        optimizers="optimizers" in parts,
        normalizers=asked_in(parent.hyperparameters) == asked_in(experiment.agent.as_dict()),
        priorities="buffer" in parts and not changes.keys() & _OF_THE_SAMPLER,
        episodes=_environment_at(before, record.step) == _environment_at(settings, record.step),
        next_actions=has_networks and "start_training" not in changes,
        last_row=not changes and parts == Settings.branch_parts,
        memories=frozenset(going_on if has_networks else ()),
    )


def _environment_at(settings: Settings, step: int) -> dict[str, Any]:
    """Returns the settings of the environment whose episodes are under way after `step`."""
    values = {name: getattr(settings, name) for name in OF_THE_ENVIRONMENT if name != "tasks"}
    if settings.tasks and (switching := Switching.of(vars(settings))):
        task = settings.tasks[switching.position(step)]
        values |= environment_of(vars(settings), task)
    return values | {"env_kwargs": values["env_kwargs"] or None}


def _require_checkpoints(folder: ResultFolder, settings: Settings) -> None:
    step, known = settings.branch_step, folder.existing_config()["seeds"]
    if unknown := set(settings.all_seeds) - set(known):
        raise UserError(
            f"{folder.path} has no {name_seeds(unknown)}, only {name_seeds(known)}. Each seed goes "
            "on from the parent's of the same number."
        )
    steps = {x: set(folder.run(x).checkpoints.paths().values()) for x in settings.all_seeds}
    if not (lacking := [seed for seed in steps if step not in steps[seed]]):
        return
    if failed := [seed for seed in lacking if folder.run(seed).failure()]:
        raise UserError(
            f"In {folder.path}, {name_seeds(failed)} failed and left no checkpoint at step "
            f"{step:,}. Give the other seeds as --seeds, or choose an earlier --branch_step."
        )
    shared = sorted(set.intersection(*steps.values()))
    listed = ", ".join(map(str, shared[-_MOST_STEPS_LISTED:]))
    remedies = [f"choose a --branch_step from {listed}"] if shared else []
    if len(lacking) < len(steps):
        remedies.append(f"give --seeds {','.join(str(x) for x in steps if x not in lacking)}")
    remedies.append(f"train a parent with --keep_steps {step}")
    raise UserError(
        f"{folder.path} has no checkpoint at step {step:,} for {name_seeds(lacking)}. You can "
        f"{', or '.join(remedies)}."
    )


def _require_logged(folder: ResultFolder, seed: int, checkpoint: Checkpoint) -> None:
    """Refuses a checkpoint whose last rows still wait for the evaluation that a stop cut short."""
    logged = {row["step"] for row in folder.run(seed).logs.rows()}
    if waiting := [x["step"] for x in checkpoint.unwritten_rows if x["step"] not in logged]:
        raise UserError(
            f"Seed {seed} in {folder.path} was stopped before it had logged step {waiting[0]:,}. "
            "Run the parent's command again first."
        )
