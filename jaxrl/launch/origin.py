"""`--init_from`: the earlier runs, usually offline ones, whose networks new runs start from."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from jaxrl.agents import Agent
from jaxrl.agents.shaping import shaping_changes
from jaxrl.config.flag_types import MAX_COUNTER
from jaxrl.config.sequences import config_of_task
from jaxrl.config.settings import Settings
from jaxrl.errors import UserError
from jaxrl.hyperparameters import at_clock
from jaxrl.launch.observations import form_of
from jaxrl.schedules import Clock, with_saved_values
from jaxrl.storage.branch_record import ParentRecord
from jaxrl.storage.checkpoints import Checkpoint
from jaxrl.storage.folder import ResultFolder
from jaxrl.storage.tensors import under_prefix
from jaxrl.system.console import note
from jaxrl.training.fresh import state_shapes
from jaxrl.training.named_arrays import from_named
from jaxrl.training.normalizers import asked_in
from jaxrl.training.pasts import regime_of
from jaxrl.training.spare_heads import with_spare_heads
from jaxrl.types import Spec

_SAME_BOUND = 1e-3  # of an action's range; bounds that were taken from data are a little narrow


class Origin(NamedTuple):
    """The checkpoints that a folder's runs start from. Each seed uses the one of its own number."""

    id: str  # of the folder
    step: int
    updates: int  # up to that step. Counting goes on from here, so no warm-up is repeated

    @classmethod
    def find(cls, settings: Settings, algo: str, agent: Agent, spec: Spec) -> tuple[Self, Spec]:
        """Returns the newest checkpoints in `init_from`, and `spec` with their normalisation."""
        folder = ResultFolder(settings.init_from or "")
        config = folder.existing_config()
        if settings.start_from_scratch and settings.save_dir is not None:
            _require_apart(folder, ResultFolder(settings.save_dir))
        checkpoints = [_usable(folder, seed, None) for seed in settings.all_seeds]
        steps = sorted({checkpoint.step for checkpoint in checkpoints})
        if len(steps) > 1 and any(folder.run(seed).stop() for seed in settings.all_seeds):
            raise UserError(
                f"A callback has stopped the seeds in {folder.path} at different steps, {steps}. "
                "Start each from a --save_dir of its own with --seeds, or finish that run without "
                "the callback."
            )
        if len(steps) > 1:
            raise UserError(f"The seeds in {folder.path} are at steps {steps}. Finish that run.")
        theirs = Spec.from_json(config_of_task(config, steps[0])["spec"])
        _require_same_spaces(folder, theirs, spec)
        arrays = checkpoints[0].arrays()
        shapes = state_shapes(agent, spec)
        networks = with_spare_heads(shapes, under_prefix("state", arrays))
        try:
            from_named(shapes, networks)
        except UserError as error:
            layers = config["hyperparameters"].get("hidden_dims")
            raise UserError(
                f"The networks in {folder.path} do not fit this agent. They are those of "
                f"{config['algo']} with hidden_dims {layers}; give the same --config."
            ) from error
        _require_same_normalizers(folder, config["hyperparameters"], agent)
        if algo != config["algo"]:
            note(f"{algo} starts from networks that {config['algo']} trained, with other losses.")
        last = with_saved_values(config["hyperparameters"], arrays)
        if changes := shaping_changes(last, at_clock(agent, Clock()).as_dict()):
            note(
                f"The critics in {folder.path} learned from other rewards, so their values are "
                f"wrong at first: {', '.join(changes)}. To avoid that, go on with its --config."
            )
        origin = cls(config["id"], steps[0], _updates_until(steps[0], config))
        if origin.updates + settings.most_updates > MAX_COUNTER:
            raise UserError(f"With those of init_from, the updates must be at most {MAX_COUNTER}.")
        return origin, spec.normalized_by(theirs.normalization)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any] | None) -> Self | None:
        return None if stored is None else cls(**stored)

    @staticmethod
    def is_named(origin: "Origin | None", init_from: str | None) -> bool:
        """Returns whether `init_from` may be that origin, which need not exist any more."""
        if origin is None or init_from is None:
            return origin is init_from
        folder = ResultFolder(init_from)
        return not folder.path.exists() or folder.existing_config()["id"] == origin.id

    def checkpoint(self, settings: Settings, seed: int) -> Checkpoint:
        return _usable(ResultFolder(settings.init_from or ""), seed, self.step)


def same_bounds(theirs: Spec, ours: Spec) -> bool:
    """Returns whether two action spaces of one shape have the same bounds, or very nearly."""
    their_bounds, bounds = map(_bounds, (theirs, ours))
    return not (np.abs(their_bounds - bounds) > _SAME_BOUND * (bounds[1] - bounds[0])).any()


def _bounds(spec: Spec) -> np.ndarray:
    return np.array([spec.action_low, spec.action_high])


def _usable(folder: ResultFolder, seed: int, step: int | None) -> Checkpoint:
    if folder.run(seed).failure():
        raise UserError(f"Seed {seed} failed in {folder.path}. Leave it out, with --seeds.")
    return folder.find_checkpoint(seed, step)


def _require_apart(source: ResultFolder, target: ResultFolder) -> None:
    if source.path.resolve() == target.path.resolve():
        raise UserError("init_from is the folder that would be emptied. Choose another --save_dir.")


def _updates_until(step: int, config: Mapping[str, Any]) -> int:
    regime = regime_of(ParentRecord.of(config), Spec.from_json(config["spec"]))
    return int((config.get("origin") or {}).get("updates", 0) + regime.updates_by(step))


def _require_same_normalizers(
    folder: ResultFolder, theirs: Mapping[str, Any], agent: Agent
) -> None:
    before, now = asked_in(theirs), asked_in(agent.as_dict())
    for name in before | now:
        if (kind := before.get(name)) != now.get(name):
            raise UserError(
                f"The networks in {folder.path} were trained with {name} {kind}, and would get "
                f"values of another scale with {now.get(name)}. Give --config.{name}={kind}."
            )


def _require_same_spaces(folder: ResultFolder, theirs: Spec, ours: Spec) -> None:
    if ours.has_action_mask != theirs.has_action_mask:
        raise UserError(
            f"The networks in {folder.path} were trained "
            f"{'with' if theirs.has_action_mask else 'without'} the environment's action mask. "
            f"Give --config.action_mask={theirs.has_action_mask}."
        )
    forms = [form_of(x) for x in (theirs, ours)]
    if (theirs.frames or ours.frames) and forms[0] != forms[1]:
        raise UserError(
            f"The networks in {folder.path} take observations of the form {forms[0]}, but these "
            f"are {forms[1]}. Give the same --pixels, --frame_stack, --image_size, --grayscale, "
            "--proprioception and --keep_structure."
        )
    sizes = [(x.observation_dim, x.action_dim, x.action_choices) for x in (theirs, ours)]
    if sizes[0] != sizes[1]:
        raise UserError(
            f"The networks in {folder.path} take {theirs.observation_dim} observed values and give "
            f"{theirs.action_dim} actions, but this environment has {ours.observation_dim} and "
            f"{ours.action_dim}. Check --env_name."
        )
    if not same_bounds(theirs, ours):
        their_bounds, bounds = map(_bounds, (theirs, ours))
        raise UserError(
            f"The networks in {folder.path} act within {their_bounds.tolist()}, but this "
            f"environment within {bounds.tolist()}. Train them with this --env_name."
        )
