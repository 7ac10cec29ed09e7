"""Scores a stack's deterministic policies, on environments and a random stream of their own."""

import warnings
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from jaxrl.agents import Agent
from jaxrl.datasets.dataset import normalized_score
from jaxrl.envs.simulators import Crash, Simulators
from jaxrl.networks import State
from jaxrl.streams import Stream, stream_seed
from jaxrl.training.run_axis import over_runs
from jaxrl.types import Array, Row, Spec

# A MuJoCo simulator takes about 14 MB, so a wide stack plays its episodes in rounds.
MOST_ENVIRONMENTS = 16
SUSPICIOUSLY_LONG = 100_000
_MAY_NEVER_END = "An evaluation episode may never end. --max_episode_steps gives it a time limit."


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


def with_normalized_scores(evaluator: Evaluator, references: tuple[float, float]) -> Evaluator:
    """An evaluator that also places each return between a low and a high reference."""

    def evaluate(policies: Policies, cancelled: Callable[[], bool]) -> dict[int, Row] | None:
        rows = evaluator(policies, cancelled)
        for row in (rows or {}).values():
            if "return" in row:
                row["normalized_score"] = normalized_score(row["return"], references)
        return rows

    return evaluate


def _act(agent: Agent, state: State, observations: Array, *, spec: Spec) -> Array:
    return agent.act(state, spec.normalize(observations))


act = over_runs(_act, static=["spec"])


def episodes_at_once(width: int, episodes: int) -> int:
    """How many of a run's episodes are played side by side."""
    return min(episodes, max(MOST_ENVIRONMENTS // width, 1))


class HostEvaluator:
    """An `Evaluator` that plays several episodes of every slot side by side, in one call a step."""

    def __init__(self, simulators: Simulators, spec: Spec, episodes: int) -> None:
        self._simulators = simulators
        self._spec = spec
        self._episodes = episodes

    def __call__(self, policies: Policies, cancelled: Callable[[], bool]) -> dict[int, Row] | None:
        at_once = episodes_at_once(policies.width, self._episodes)
        self._simulators.seed_of = lambda index: policies.seeds[index // at_once]
        rounds: list[np.ndarray] = []
        errors: dict[int, str] = {}
        for first in range(0, self._episodes, at_once):
            episode_seeds = {
                slot * at_once + offset: stream_seed(
                    seed, Stream.EVALUATION_EPISODES, policies.step, first + offset
                )
                for slot, seed in policies.seeds.items()
                for offset in range(min(at_once, self._episodes - first))
            }
            played = self._play(policies, episode_seeds, at_once, cancelled)
            if played is None:
                return None
            totals, crashes = played
            rounds.append(totals.reshape(2, policies.width, at_once))
            for index in sorted(crashes):
                errors.setdefault(index // at_once, crashes[index].reason)
        totals = np.concatenate(rounds, axis=-1)[..., : self._episodes]
        return {
            slot: {"evaluation_error": errors[slot]} if slot in errors else scores(*totals[:, slot])
            for slot in policies.seeds
        }

    def _play(
        self,
        policies: Policies,
        episode_seeds: Mapping[int, int],
        at_once: int,
        cancelled: Callable[[], bool],
    ) -> tuple[np.ndarray, dict[int, Crash]] | None:
        """The returns and lengths `(2, width * at_once)` of one episode each, and any crashes."""
        count = policies.width * at_once
        observations = np.zeros((count, self._spec.observation_dim), np.float32)
        returns, lengths = totals = np.zeros((2, count))
        playing, crashes = [], {}
        for index, first in self._simulators.reset(episode_seeds).items():
            if isinstance(first, Crash):
                crashes[index] = first
            else:
                observations[index] = first
                playing.append(index)

        while playing:
            if cancelled():
                return None
            if lengths[playing[0]] == SUSPICIOUSLY_LONG:
                warnings.warn(_MAY_NEVER_END, stacklevel=1)
            stacked = observations.reshape(policies.width, at_once, -1)
            actions = act(policies.agents, policies.states, stacked, spec=self._spec)
            actions = np.array(actions).reshape(count, -1)
            results = self._simulators.step({index: actions[index] for index in playing})
            playing = []
            for index, result in results.items():
                if isinstance(result, Crash):
                    crashes[index] = result
                    continue
                observations[index] = result.observation
                returns[index] += result.reward
                lengths[index] += 1
                if not result.done:
                    playing.append(index)
        return totals, crashes
