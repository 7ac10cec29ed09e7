"""`jaxrl record` for a study of experts: writes a family."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.config.commands import RecordSettings
from jaxrl.datasets import family as layout
from jaxrl.datasets.family import Family, Task
from jaxrl.envs import env_maker
from jaxrl.errors import UserError
from jaxrl.policies import playing
from jaxrl.policies.loading import Policy, export_policy, load_policy
from jaxrl.policies.recording import with_noise
from jaxrl.storage.folder import ResultFolder
from jaxrl.storage.study_record import StudyRecord
from jaxrl.streams import Stream, stream_seed
from jaxrl.system import files
from jaxrl.system.files import user_path
from jaxrl.types import Batch


def record_family(output: str, study: Path, record: StudyRecord, settings: RecordSettings) -> Path:
    """One expert of each point plays its own task. The folder appears only once it is whole."""
    path = user_path(output)
    if settings.replay or settings.env_name or settings.env_kwargs:
        raise UserError(
            "Each of a study's experts plays its own task. Leave out --replay and --env_*."
        )
    if len(settings.seeds or ()) > 1 or len(settings.steps or ()) > 1:
        raise UserError("A family has one expert a task. Give one of --seeds, and of --steps.")
    if len({point.method for point in record.points}) != 1:
        raise UserError(f"The points of {study} must differ in nothing but env_kwargs.")
    folders = [ResultFolder(study / point.path) for point in record.points]
    experts = [_expert(folder, settings) for folder in folders]
    choices = [
        playing.env_settings(settings, x.existing_config()["settings"], study) for x in folders
    ]
    if len({choice.name for choice in choices}) > 1:
        raise UserError(f"The points of {study} must differ in nothing but env_kwargs.")
    tasks = [_task(x, choice) for x, choice in zip(experts, choices, strict=True)]
    for point, task in zip(record.points, tasks, strict=True):
        for name in {name for other in tasks for name in other.parameters} - task.parameters.keys():
            raise UserError(f"{name} is no number in {point.task}. Give it one in every task.")
    name, _, repeat, limit = choices[0]
    family = Family(env_name=name, action_repeat=repeat, max_episode_steps=limit, tasks=tasks)
    with files.new_folder(path) as whole:
        for number, (expert, choice) in enumerate(zip(experts, choices, strict=True)):
            expert.description["settings"]["env_kwargs"] = choice.kwargs  # not those of evaluation
            export_policy(expert, layout.expert_path(whole, number))
            np.savez(layout.rollouts_path(whole, number), **_rollouts(expert, choice, settings))
            family.tasks[number].sha256 = layout.checksum(layout.rollouts_path(whole, number))
        files.write_json(whole / layout.NAME, family.model_dump())
    return path


def _expert(folder: ResultFolder, settings: RecordSettings) -> Policy:
    seed = (settings.seeds or folder.sound_seeds())[0]
    expert = load_policy(folder.path, seed, (settings.steps or [None])[0])
    if not settings.steps and expert.step < folder.existing_config()["settings"]["max_steps"]:
        raise UserError(f"{folder.path} is only at step {expert.step:,}. Finish the study first.")
    if "discount" not in expert.agent.as_dict():
        raise UserError(f"{expert.description['algo']} has no critic, whose values a family holds.")
    return expert


def _task(expert: Policy, choice: playing.EnvChoice) -> Task:
    kwargs = dict(choice.kwargs or {})
    numbers = {name: x for name, x in kwargs.items() if type(x) in (int, float)}
    return Task(parameters=numbers, env_kwargs=kwargs, discount=expert.agent.as_dict()["discount"])


def _rollouts(
    expert: Policy, choice: playing.EnvChoice, settings: RecordSettings
) -> dict[str, Any]:
    make_env, spec = env_maker(*choice), expert.spec
    actor = playing.actor_of(expert, spec, settings.explore)
    actor = with_noise(actor, spec, settings.noise, settings.epsilon)
    seeds = (
        stream_seed(settings.episode_seed, Stream.RECORDING, n) for n in range(settings.episodes)
    )
    episodes = playing.play(make_env, ((actor, seed) for seed in seeds))
    rows = Batch(*map(np.concatenate, zip(*episodes, strict=True)))
    values = _value(expert.agent, expert.state, spec.normalize(rows.observations), rows.actions)
    return {
        "observations": rows.observations,
        "actions": spec.to_env_units(rows.actions),
        "rewards": rows.rewards,
        "next_observations": rows.next_observations,
        "terminals": ~rows.masks,
        "timeouts": rows.masks & rows.dones,
        "values": np.asarray(values),
    }


@jax.jit
def _value(agent: Any, *inputs: Any) -> Any:
    return agent.value(*inputs)
