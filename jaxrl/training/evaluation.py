"""Scores a stack's deterministic policies, on environments and a random stream of their own."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from jaxrl.agents import Agent
from jaxrl.envs.simulators import Crash, Simulators
from jaxrl.networks import State
from jaxrl.streams import Stream, stream_seed
from jaxrl.training.run_axis import over_runs
from jaxrl.types import Array, Row, Spec


class Policies(NamedTuple):
    """A stack's agents and states, at one step, and the seeds in the slots to be scored."""

    agents: Agent
    states: State
    seeds: Mapping[int, int]
    step: int
    width: int


class Evaluator(Protocol):
    def __call__(self, policies: Policies, cancelled: Callable[[], bool]) -> dict[int, Row] | None:
        """Each slot's scores, or None if `cancelled` became true first."""


def scores(returns: np.ndarray, lengths: np.ndarray) -> Row:
    """The log's entries for one run's episodes, both `(episodes,)`."""
    if not np.isfinite(returns).all():
        return {"evaluation_error": "an episode's return was not finite"}
    return {
        "return": float(returns.mean()),
        "return_std": float(returns.std()),
        "length": float(lengths.mean()),
    }


def _act(agent: Agent, state: State, observations: Array) -> Array:
    return agent.act(state, observations)


act = over_runs(_act)


class HostEvaluator:
    """An `Evaluator` that plays all episodes of all slots side by side, one policy call a step."""

    def __init__(self, simulators: Simulators, spec: Spec, episodes: int) -> None:
        self._simulators = simulators
        self._spec = spec
        self._episodes = episodes

    def __call__(self, policies: Policies, cancelled: Callable[[], bool]) -> dict[int, Row] | None:
        count = policies.width * self._episodes
        observations = np.zeros((count, self._spec.observation_dim), np.float32)
        returns, lengths = np.zeros(count), np.zeros(count)
        errors: dict[int, str] = {}

        self._simulators.seed_of = lambda index: policies.seeds[index // self._episodes]
        playing = []
        episode_seeds = {
            slot * self._episodes + episode: stream_seed(
                seed, Stream.EVALUATION_EPISODES, policies.step, episode
            )
            for slot, seed in policies.seeds.items()
            for episode in range(self._episodes)
        }
        for index, first in self._simulators.reset(episode_seeds).items():
            if isinstance(first, Crash):
                errors[index] = first.reason
            else:
                observations[index] = first
                playing.append(index)

        while playing:
            if cancelled():
                return None
            stacked = observations.reshape(policies.width, self._episodes, -1)
            actions = np.array(act(policies.agents, policies.states, stacked)).reshape(count, -1)
            results = self._simulators.step({index: actions[index] for index in playing})
            playing = []
            for index, result in results.items():
                if isinstance(result, Crash):
                    errors[index] = result.reason
                    continue
                observations[index] = result.observation
                returns[index] += result.reward
                lengths[index] += 1
                if not result.done:
                    playing.append(index)

        by_slot = np.stack([returns, lengths]).reshape(2, policies.width, self._episodes)
        rows = {slot: scores(*by_slot[:, slot]) for slot in policies.seeds}
        for index in sorted(errors, reverse=True):
            rows[index // self._episodes] = {"evaluation_error": errors[index]}
        return rows
