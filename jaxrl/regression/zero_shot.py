"""Plays policies on the tasks of a family."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

import jax
import numpy as np

from jaxrl.agents import Agent
from jaxrl.datasets.family import Family
from jaxrl.envs import EnvMaker
from jaxrl.envs.pixels import Pixels
from jaxrl.errors import UserError
from jaxrl.fields import checked
from jaxrl.networks import State
from jaxrl.policies import playing
from jaxrl.policies.loading import is_foreign_env
from jaxrl.streams import Stream, stream_seed
from jaxrl.training import run_axis
from jaxrl.training.evaluators.base import Policies, scores
from jaxrl.types import Array, Batch, Row, Spec


@dataclasses.dataclass(frozen=True)
class Arena:
    """A family's environments, and the task parameters that a regressor gets as inputs.

    The methods take a task by its `number`, which is its position in `family.tasks`.
    """

    folder: Path
    family: Family
    inputs: tuple[str, ...]
    env_spec: Spec

    @classmethod
    def create(cls, folder: Path, family: Family, inputs: tuple[str, ...]) -> Self:
        """Makes the first task's environment to learn its spaces.

        Raises:
            UserError: If the family names code that is not the user's own, or has discrete actions.
        """
        if is_foreign_env(family.env_name, folder):
            raise UserError(
                f"{folder} names {family.env_name!r} as its environment. If you trust that, work "
                "in the directory of its module, and keep the module outside that folder."
            )
        spec = _maker(family, 0).try_out().spec
        if spec.is_discrete:
            raise UserError(
                f"The regressors need continuous actions, but {family.env_name} has discrete ones."
            )
        return cls(folder, family, inputs, spec)

    def parameters(self, number: int) -> np.ndarray:
        """Returns the values of a task's input parameters, `(inputs,)`."""
        return np.array([self.family.tasks[number].parameters[x] for x in self.inputs], np.float32)

    def observed(self, number: int, observations: np.ndarray) -> np.ndarray:
        """Prepends a task's parameters to the last axis of stored observations, or of frames."""
        values = self.parameters(number).view(np.uint8 if self.env_spec.frames else np.float32)
        task = np.broadcast_to(values, (*observations.shape[:-1], len(values)))
        return np.concatenate([task, observations], -1)

    def actor(self, agent: Agent, state: State, spec: Spec, number: int) -> playing.Actor:
        """Returns a regressor's deterministic policy for one task."""
        state = jax.device_put(state)
        return lambda observation, *_: _act(agent, state, self.observed(number, observation), spec)

    def play(self, number: int, actor: playing.Actor, seeds: Iterable[int]) -> Iterator[Batch]:
        """Plays one episode of a task for each seed, and yields each without observations."""
        episodes = ((actor, seed) for seed in seeds)
        return playing.play(_maker(self.family, number), episodes, keep_observations=False)


def _maker(family: Family, number: int) -> EnvMaker:
    kwargs = family.tasks[number].env_kwargs
    pixels = checked(Pixels, family.pixels, "pixel setting") if family.pixels else None
    timing = family.action_repeat, family.max_episode_steps
    return playing.EnvChoice(
        family.env_name, kwargs, *timing, pixels, family.keep_structure
    ).maker()


@functools.partial(jax.jit, static_argnames="spec")
def _act(agent: Agent, state: State, observation: Array, spec: Spec) -> Array:
    return agent.act(state, spec.normalize(observation))


class ZeroShotEvaluator:
    """An `Evaluator` that plays `episodes` episodes of each of the tasks."""

    def __init__(self, arena: Arena, tasks: Sequence[int], spec: Spec, episodes: int) -> None:
        self._arena, self._tasks, self._spec, self._episodes = arena, tasks, spec, episodes

    def __call__(self, policies: Policies, cancelled: Callable[[], bool]) -> dict[int, Row] | None:
        rows = {}
        for slot, seed in policies.seeds.items():
            agent, state = run_axis.take((policies.agents, policies.states), slot)
            totals = []
            try:
                for task in self._tasks:
                    counters = ((policies.step, task, n) for n in range(self._episodes))
                    seeds = (stream_seed(seed, Stream.EVALUATION_EPISODES, *x) for x in counters)
                    actor = self._arena.actor(agent, state, self._spec, task)
                    for episode in self._arena.play(task, actor, seeds):
                        if cancelled():
                            return None
                        totals.append((episode.rewards.sum(), len(episode.rewards)))
                rows[slot] = scores(*np.array(totals).T)
            except UserError as error:
                rows[slot] = {"evaluation_error": str(error)}
        return rows
