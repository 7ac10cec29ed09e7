"""Writes a family of tasks from a study of experts, for `jaxrl record`."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.config.commands import RecordSettings
from jaxrl.datasets import family as layout
from jaxrl.datasets.family import Family, Task
from jaxrl.datasets.frame_bank import FrameBank
from jaxrl.errors import UserError
from jaxrl.policies import playing
from jaxrl.policies.loading import Policy, export_policy, load_policy
from jaxrl.policies.recording import with_noise
from jaxrl.policies.saved_run import critic_values
from jaxrl.storage.folder import ResultFolder
from jaxrl.storage.study_record import StudyRecord
from jaxrl.streams import Stream, stream_seed
from jaxrl.system import files
from jaxrl.system.files import user_path
from jaxrl.types import Batch
from jaxrl.types.windows import map_observations

_ROWS_AT_ONCE = 128


def record_family(output: str, study: Path, record: StudyRecord, settings: RecordSettings) -> Path:
    """Lets one expert from each of a study's points play its own task, and writes the family.

    Args:
        output: The new folder, which appears only once it is complete.
        study: The study's folder.
        record: The content of its study.json.
        settings: The flags of `jaxrl record`.

    Returns:
        The absolute path of the new folder.

    Raises:
        UserError: If the study is unfinished, its points differ in more than `env_kwargs`, or a
            flag does not apply to a family.
    """
    path = user_path(output)
    if settings.replay or settings.env_name or settings.env_kwargs:
        raise UserError(
            "Each of a study's experts plays its own task. Leave out --replay and --env_*."
        )
    if len(settings.seeds or ()) > 1 or len(settings.steps or ()) > 1:
        raise UserError(
            "A family has one expert for each task. Give at most one value each to --seeds and "
            "--steps."
        )
    if len({point.method for point in record.points}) != 1:
        raise UserError(f"The points of {study} must differ in nothing but env_kwargs.")
    folders = [ResultFolder(study / point.path) for point in record.points]
    experts = [_expert(folder, settings) for folder in folders]
    choices = [
        playing.env_settings(settings, x.existing_config()["settings"], study) for x in folders
    ]
    if len({(x.name, x.pixels, x.keep_structure) for x in choices}) > 1:
        raise UserError(f"The points of {study} must differ in nothing but env_kwargs.")
    tasks = [_task(x, choice) for x, choice in zip(experts, choices, strict=True)]
    parameters = {name for task in tasks for name in task.parameters}
    for point, task in zip(record.points, tasks, strict=True):
        if missing := parameters - task.parameters.keys():
            raise UserError(
                f"{min(missing)} is not a number in {point.task}, but is one in other tasks. Give "
                "it a number in every task."
            )
    name, _, repeat, limit, pixels, keep_structure = choices[0]
    family = Family(env_name=name, action_repeat=repeat, max_episode_steps=limit, tasks=tasks)
    family.pixels = dataclasses.asdict(pixels) if pixels else None
    family.keep_structure = keep_structure
    save = np.savez_compressed if pixels else np.savez
    with files.new_folder(path) as whole:
        for number, (expert, choice) in enumerate(zip(experts, choices, strict=True)):
            # A loaded policy has the env_kwargs of evaluation, but the task is that of training.
            expert.description["settings"]["env_kwargs"] = choice.kwargs
            export_policy(expert, layout.expert_path(whole, number))
            save(layout.rollouts_path(whole, number), **_rollouts(expert, choice, settings))
            family.tasks[number].sha256 = layout.checksum(layout.rollouts_path(whole, number))
        files.write_json(whole / layout.NAME, family.content())
    return path


def _expert(folder: ResultFolder, settings: RecordSettings) -> Policy:
    seed = (settings.seeds or folder.sound_seeds())[0]
    expert = load_policy(folder.path, seed, settings.steps[0] if settings.steps else None)
    if not settings.steps and expert.step < folder.existing_config()["settings"]["max_steps"]:
        raise UserError(f"{folder.path} is only at step {expert.step:,}. Finish the study first.")
    if "discount" not in expert.agent.as_dict():
        raise UserError(
            f"{expert.description['algo']} has no critic, but a family needs the critic's values. "
            "Train the experts with an agent that has one, such as TD3."
        )
    return expert


def _task(expert: Policy, choice: playing.EnvChoice) -> Task:
    kwargs = dict(choice.kwargs or {})
    numbers = {name: x for name, x in kwargs.items() if type(x) in (int, float)}
    return Task(parameters=numbers, env_kwargs=kwargs, discount=expert.agent.as_dict()["discount"])


def _rollouts(
    expert: Policy, choice: playing.EnvChoice, settings: RecordSettings
) -> dict[str, Any]:
    """Plays the expert's episodes, and returns the columns of its task's npz file."""
    make_env, spec = choice.maker(), expert.spec
    actor = playing.actor_of(expert, spec, settings.explore)
    actor = with_noise(actor, spec, settings.noise, settings.epsilon)
    seeds = (
        stream_seed(settings.episode_seed, Stream.RECORDING, n) for n in range(settings.episodes)
    )
    episodes = playing.play(make_env, ((actor, seed) for seed in seeds))
    if spec.frames:
        bank = FrameBank(spec.observation_parts, spec.frames.images)
        numbered = (map_observations(bank.add, episode) for episode in episodes)
        rows = Batch(*map(np.concatenate, zip(*numbered, strict=True)))
        values = _values_in_pieces(expert, rows, bank.frames)
        name, extra = "frame_numbers", {"frames": bank.frames}
    else:
        rows = Batch(*map(np.concatenate, zip(*episodes, strict=True)))
        observations = spec.normalize(rows.observations)
        values = critic_values(expert.agent, expert.state, observations, rows.actions)
        name, extra = "observations", {}
    return extra | {
        name: rows.observations,
        "actions": spec.to_env_units(rows.actions),
        "rewards": rows.rewards,
        f"next_{name}": rows.next_observations,
        "terminals": ~rows.masks,
        "timeouts": rows.masks & rows.dones,
        "values": expert.reward_divisor * np.asarray(values),
    }


def _values_in_pieces(expert: Policy, rows: Batch, frames: np.ndarray) -> np.ndarray:
    """Returns the critic's values, `(rows,)`. All pieces have one size, so they compile once."""
    count, values = len(rows.rewards), []
    for start in range(0, count, _ROWS_AT_ONCE):
        piece = np.arange(start, start + _ROWS_AT_ONCE) % count
        observations = expert.spec.normalize(frames[rows.observations[piece]])
        values.append(critic_values(expert.agent, expert.state, observations, rows.actions[piece]))
    return np.concatenate(values)[:count]
