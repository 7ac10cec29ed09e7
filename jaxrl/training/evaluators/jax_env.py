"""Plays evaluation episodes in environments that are written in JAX, all side by side."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.agents import Agent
from jaxrl.envs.jax_task import Episode, JaxTask
from jaxrl.networks import State
from jaxrl.streams import Stream, stream_key
from jaxrl.training.evaluators.base import Played, Policies, act_and_value
from jaxrl.training.normalizers import Normalizers
from jaxrl.training.run_axis import over_runs
from jaxrl.types import Array, Metrics, Row, Spec

# Episodes may end long before their time limit, so they are played in stretches until all have.
LONGEST_STRETCH = 64


class Game(NamedTuple):
    """An episode under way. Once it is done, it stays as it is."""

    episode: Episode
    length: Array
    terminated: Array
    done: Array


def _keys(seed: Array, step: Array, episodes: int) -> Array:
    return jax.random.split(stream_key(seed, Stream.EVALUATION_EPISODES, step), episodes)


def _begin(seed: Array, *, step: Array, task: JaxTask, episodes: int) -> Game:
    def one(key: Array) -> Game:
        first = task.scored(task.reset(jax.random.fold_in(key, 0)))
        return Game(first, jnp.int32(0), jnp.bool_(False), jnp.bool_(False))

    return jax.vmap(one)(_keys(seed, step, episodes))


def _go_on(
    agent: Agent,
    state: State,
    normalizers: Normalizers,
    seed: Array,
    games: Game,
    *,
    step: Array,
    task: JaxTask,
    spec: Spec,
) -> tuple[Game, Metrics, Array]:
    """Plays a stretch of each game. Returns the games, their metrics and a record of each step.

    The record is `(episodes, stretch, action_dim + 2)`: each action, its value and its reward.
    """

    def one(game: Game, key: Array) -> tuple[Game, Metrics, Array]:
        def one_step(game: Game, _: None) -> tuple[Game, Array]:
            chosen = act_and_value(agent, state, normalizers, game.episode.observation, spec=spec)
            step_key = jax.random.fold_in(key, game.length + 1)
            episode, reward, *ends = task.step(game.episode, chosen[:-1], step_key)
            after = Game(episode, game.length + 1, *ends)
            game = jax.tree.map(functools.partial(jnp.where, game.done), game, after)
            return game, jnp.append(chosen, reward)

        stretch = min(task.longest_episode + 1, LONGEST_STRETCH)
        game, record = jax.lax.scan(one_step, game, length=stretch)
        return game, task.metrics(game.episode), record

    return jax.vmap(one)(games, _keys(seed, step, len(games.done)))


begin = over_runs(_begin, static=["task", "episodes"])
go_on = over_runs(_go_on, static=["task", "spec"])


class JaxEvaluator:
    """An `Evaluator` that plays all episodes of all slots at once, in compiled code."""

    def __init__(self, task: JaxTask, spec: Spec, episodes: int) -> None:
        self._task, self._spec, self._episodes = task, spec, episodes

    def __call__(self, policies: Policies, cancelled: Callable[[], bool]) -> dict[int, Row] | None:
        seeds = np.array([policies.seeds.get(slot, 0) for slot in range(policies.width)], np.uint32)
        shared: dict[str, Any] = {"step": np.int32(policies.step), "task": self._task}
        games, records, steps = begin(seeds, episodes=self._episodes, **shared), [], 0
        runs = policies.agents, policies.states, policies.normalizers, seeds
        # Go one step beyond each episode's end, to get the value of its last observation.
        while steps <= np.array(games.length)[list(policies.seeds)].max():
            if cancelled():
                return None
            games, metrics, record = go_on(*runs, games, spec=self._spec, **shared)
            records.append(np.array(record))
            steps += record.shape[2]
        lengths, terminated, metrics = jax.device_get((games.length, games.terminated, metrics))
        every = np.concatenate(records, axis=2)

        def played(slot: int, number: int) -> Played:
            index = slot, number
            record, length = every[index], lengths[index]
            values = record[: length if terminated[index] else length + 1, -2]
            own = {name: float(x[index]) for name, x in metrics.items()}
            return Played(record[:length, -1], record[:length, :-2], values, own)

        numbers = range(self._episodes)
        return policies.rows({slot: [played(slot, n) for n in numbers] for slot in policies.seeds})
