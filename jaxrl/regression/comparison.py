"""Zero-shot returns on a family's test tasks, beside the experts' own and the nearest experts'."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.config.commands import CompareSettings
from jaxrl.config.settings import stored_settings
from jaxrl.datasets.family import expert_path
from jaxrl.errors import UserError
from jaxrl.policies import playing
from jaxrl.policies.loading import Policy, load_policy, refuse_code_from
from jaxrl.regression.data import FamilyData, transitions_of
from jaxrl.storage.finding import result_folder
from jaxrl.storage.folder import ResultFolder
from jaxrl.storage.tensors import read_tensors
from jaxrl.streams import Stream, stream_seed
from jaxrl.types import TaskBatch


class Comparison(NamedTuple):
    tasks: list[str]
    returns: dict[str, np.ndarray]  # by policy: `(seeds, tasks)`, each a mean over the episodes


def compare(paths: Sequence[str], settings: CompareSettings, family: str | None) -> Comparison:
    """All policies play the same episodes. `family` says where that has moved to."""
    paths = list({result_folder(path).path.resolve(): path for path in paths}.values())
    folders = [result_folder(path) for path in paths]
    every = [_data_of(folder, family) for folder in folders]
    if len({(data.arena.family.model_dump_json(), *data.split.test) for data in every}) > 1:
        raise UserError("These runs have different test tasks. Give them one family and data_seed.")
    if len({tuple(data.split.training) for data in every}) > 1:
        raise UserError(
            "These runs learned from different tasks. Give them one validation_fraction."
        )
    arena, split = every[0].arena, every[0].split
    seeds = [stream_seed(0, Stream.SCORING, n) for n in range(settings.test_episodes)]

    def played(actor_for: Callable[[int], playing.Actor]) -> list[float]:
        by_task = (arena.play(task, actor_for(task), seeds) for task in split.test)
        return [float(np.mean([x.rewards.sum() for x in episodes])) for episodes in by_task]

    def expert(number: int) -> playing.Actor:
        path = expert_path(arena.folder, number)
        refuse_code_from(arena.folder, read_tensors(path).record.get("policy", {}))
        policy = load_policy(path)
        if (policy.description["settings"]["env_kwargs"] or {}) != arena.family.tasks[
            number
        ].env_kwargs:
            raise UserError(f"{path} is the expert of another task. Record the family again.")
        return playing.actor_of(policy, arena.env_spec)

    returns: dict[str, list[list[float]]] = {}
    for path, folder, data in zip(paths, folders, every, strict=True):
        is_unique = [x.path.name for x in folders].count(folder.path.name) == 1
        for seed in folder.sound_seeds():
            policy = load_policy(folder.path, seed, best=settings.best)
            for suffix, actor_for in _actors(policy, data, settings.shots):
                name = (folder.path.name if is_unique else path) + suffix
                returns.setdefault(name, []).append(played(actor_for))
    if all(expert_path(arena.folder, n).exists() for n in (*split.training, *split.test)):
        returns["nearest training task's expert"] = [played(lambda x: expert(nearest(every[0], x)))]
        returns["the task's own expert"] = [played(expert)]
    names = [arena.family.tasks[task].name for task in split.test]
    return Comparison(names, {name: np.array(x) for name, x in returns.items()})


def nearest(data: FamilyData, task: int) -> int:
    """The closest training task, with each parameter in units of its deviation over those."""
    points = np.array([[*x.parameters.values()] for x in data.arena.family.tasks])
    known = points[data.split.training]
    distances = np.linalg.norm((known - points[task]) / np.maximum(known.std(0), 1e-12), axis=1)
    return data.split.training[distances.round(9).argmin()]


def _actors(
    policy: Policy, data: FamilyData, shots: int
) -> Iterator[tuple[str, Callable[[int], playing.Actor]]]:
    agent: Any = policy.agent
    yield "", lambda task: data.arena.actor(agent, policy.state, policy.spec, task)

    def adapted(task: int) -> playing.Actor:
        rows = transitions_of(data.arena, task)
        chosen = np.random.default_rng(task).integers(len(rows.rewards), size=(1, shots))
        support = policy.spec.normalize_batch(TaskBatch(*(column[chosen] for column in rows)))
        return data.arena.actor(agent, _adapted(agent, policy.state, support), policy.spec, task)

    if hasattr(agent, "adapted") and shots:
        yield f", after {shots} of the expert's transitions", adapted


@jax.jit
def _adapted(agent: Any, *inputs: Any) -> Any:
    return agent.adapted(*inputs)


def _data_of(folder: ResultFolder, family: str | None) -> FamilyData:
    config = folder.existing_config()
    settings = stored_settings(config["settings"])
    if settings.mode != "regression":
        raise UserError(f"{folder.path} was not made by `jaxrl regress`.")
    data = FamilyData.read(dataclasses.replace(settings, family=family or settings.family))
    if data.description != config["data"]:
        raise UserError(
            f"{data.arena.folder} is not what {folder.path} learned from. Give --family."
        )
    return data
