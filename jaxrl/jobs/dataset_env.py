"""Evaluates in the environment that a Minari dataset asks for, or else says why not.

Only the stored arguments and time limit are ever used, and only for an environment that the user
has named. Entry points and wrappers are code that only the file names, so they are never run.
"""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxrl.config.settings import Settings
from jaxrl.datasets import Dataset
from jaxrl.datasets.dataset import StoredEnv
from jaxrl.datasets.reading import read_evaluation_env
from jaxrl.envs.atari import is_game
from jaxrl.system.console import note
from jaxrl.system.plugins import import_user_module

_LIMIT = "max_episode_steps"  # as an argument of gymnasium.make, where -1 stands for no limit


def with_dataset_env(settings: Settings) -> Settings:
    """Returns the settings with the dataset's stored arguments beneath the user's `env_kwargs`.

    The folder then records them, so that `evaluate` and `record` play in the same environment.
    """
    if not (settings.dataset_env and settings.dataset and settings.env_name):
        return settings
    stored = read_evaluation_env(settings.dataset)
    registered = stored and _registered(settings.env_name, stored)
    if not (stored and registered and (arguments := _missing(stored, registered, {}))):
        return settings
    return dataclasses.replace(settings, env_kwargs=arguments | (settings.env_kwargs or {}))


def fitting_scores(dataset: Dataset, settings: Settings) -> tuple[float, float] | None:
    """Returns the dataset's reference scores if they hold for the evaluation, and notes why not."""
    stored, scores = dataset.evaluation_env, dataset.reference_scores
    if stored is None or settings.env_name is None:
        return scores
    registered = _registered(settings.env_name, stored)
    if registered is None and not stored.is_for_evaluation:
        return scores  # the note that the data are from another environment covers this
    problem = _difference(stored, registered, settings)
    if problem is None:
        if arguments := _missing(stored, registered, {}):
            note(f"{stored.id} is evaluated with {arguments}, as {dataset.name} stores it.")
        return scores
    if settings.mode == "offline" or scores:
        effect = " So no normalised score is logged, unless you give --reference_scores."
        note(
            f"{dataset.name} has an evaluation environment of its own, {stored.id!r}, but "
            f"{problem}.{effect if scores and not settings.reference_scores else ''}"
        )
    return None


def mismatches(dataset: Dataset, settings: Settings) -> Iterator[str]:
    """Yields a note for each way in which the environment is stepped or seen unlike the data."""
    if settings.env_name is None:
        return
    for flag in ("action_repeat", "camera") if settings.pixels else ("action_repeat",):
        given = getattr(settings, flag)
        if (recorded := dataset.env_flags.get(flag, given)) != given:
            theirs, ours = (
                f"no --{flag}" if x is None else f"--{flag} {x}" for x in (recorded, given)
            )
            yield f"The data were recorded with {theirs}, but these runs have {ours}."
    if dataset.frames is not None and is_game(settings.env_name) and settings.frame_stack > 1:
        firsts = dataset.transitions.observations[np.r_[True, dataset.transitions.dones[:-1] == 1]]
        if (firsts == firsts[:, :1]).all():
            yield (
                "The data's episodes begin with their first frame repeated, where the game shows "
                f"black frames. So the first {settings.frame_stack - 1} stacks of each differ."
            )


def _registered(env_name: str, stored: StoredEnv) -> Any:
    """Returns Gymnasium's `EnvSpec` if `env_name` is the stored environment's id, and else None."""
    import gymnasium

    module, _, env_id = env_name.rpartition(":")
    if env_id != stored.id:
        return None
    if module:
        import_user_module(module)
    return gymnasium.registry.get(env_id)


def _missing(stored: StoredEnv, registered: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the stored arguments that differ from those of `gymnasium.make(id, **given)`."""
    wanted = {**stored.kwargs, _LIMIT: stored.time_limit or -1}
    made = {**registered.kwargs, _LIMIT: registered.max_episode_steps or -1, **given}
    made = json.loads(json.dumps(made, default=repr))  # as the file would hold them
    return {key: x for key, x in wanted.items() if key not in made or made[key] != x}


def _difference(stored: StoredEnv, registered: Any, settings: Settings) -> str | None:
    """Returns a phrase on how the evaluation differs from the stored environment, if it does."""
    if registered is None:
        return "--env_name is not that id"
    given = (settings.env_kwargs or {}) | (settings.eval_env_kwargs or {})
    if missing := _missing(stored, registered, given):
        if settings.mode == "offline" and not settings.dataset_env:
            return (
                f"its arguments {missing} are not applied, as --dataset_env is off. Folders of "
                "earlier versions go on so, and the normalised scores in them are now known to be "
                "wrong"
            )
        return f"this run does not have its arguments {missing}"
    limit = settings.max_episode_steps
    if limit and limit < (stored.time_limit or limit + 1):
        return "--max_episode_steps may cut its episodes short"
    ours = {wrapper.name for wrapper in registered.additional_wrappers}
    if stored.is_for_evaluation and (wrappers := [x for x in stored.wrappers if x not in ours]):
        return f"its wrappers {wrappers} are code that only the file names, and are not run"
    return None
