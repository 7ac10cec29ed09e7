"""Compares regressors with experts, by their zero-shot returns on a family's test tasks."""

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


class Comparison(NamedTuple):
    """The returns of several policies on the test tasks."""

    tasks: list[str]  # the test tasks' names
    returns: dict[str, np.ndarray]  # by policy: `(seeds, tasks)`, each a mean over the episodes


def compare(paths: Sequence[str], settings: CompareSettings, family: str | None) -> Comparison:
    """Plays every regressor's seeds on the same episodes of the test tasks.

    If the family has its experts, two baselines also play: each task's own expert, and the expert
    of the nearest training task.

    Args:
        paths: Result folders of `jaxrl regress`.
        settings: The flags of `--compare`.
        family: The family's folder, if it has moved since training.

    Raises:
        UserError: If a folder is not a regressor's, or the folders differ in their tasks.
    """
    paths = list({result_folder(path).path.resolve(): path for path in paths}.values())
    folders = [result_folder(path) for path in paths]
    every = [_data_of(folder, family) for folder in folders]
    if len({(data.arena.family.model_dump_json(), *data.split.test) for data in every}) > 1:
        raise UserError(
            "These runs have different test tasks. Compare runs that were trained with the same "
            "--family, --data_seed and --test_fraction."
        )
    if len({tuple(data.split.training) for data in every}) > 1:
        raise UserError(
            "These runs learned from different tasks. Compare runs that were trained with the same "
            "--validation_fraction."
        )
    arena, split = every[0].arena, every[0].split
    seeds = [stream_seed(0, Stream.SCORING, n) for n in range(settings.test_episodes)]

    def played(actor_for: Callable[[int], playing.Actor]) -> list[float]:
        means = []
        for task in split.test:
            episodes = arena.play(task, actor_for(task), seeds)
            means.append(float(np.mean([episode.rewards.sum() for episode in episodes])))
        return means

    def expert(number: int) -> playing.Actor:
        path = expert_path(arena.folder, number)
        refuse_code_from(arena.folder, read_tensors(path).record.get("policy", {}))
        policy = load_policy(path)
        trained_with = policy.description["settings"]["env_kwargs"] or {}
        if trained_with != arena.family.tasks[number].env_kwargs:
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
    """Returns the number of the training task that is closest to `task`.

    Each parameter is measured in units of its standard deviation over the training tasks.
    """
    points = np.array([[*x.parameters.values()] for x in data.arena.family.tasks])
    known = points[data.split.training]
    distances = np.linalg.norm((known - points[task]) / np.maximum(known.std(0), 1e-12), axis=1)
    return data.split.training[distances.round(9).argmin()]


def _actors(
    policy: Policy, data: FamilyData, shots: int
) -> Iterator[tuple[str, Callable[[int], playing.Actor]]]:
    """Yields each way to play a policy: a suffix for its name, and a map from task to actor."""
    agent: Any = policy.agent
    yield "", lambda task: data.arena.actor(agent, policy.state, policy.spec, task)

    def adapted(task: int) -> playing.Actor:
        recorded = transitions_of(data.arena, task)
        chosen = np.random.default_rng(task).integers(len(recorded.rows.rewards), size=(1, shots))
        support = policy.spec.normalize_batch(recorded.at(chosen))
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
            f"{data.arena.folder} is not what {folder.path} learned from. Give that family's "
            "folder as --family."
        )
    return data
