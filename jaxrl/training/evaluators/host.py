"""Plays evaluation episodes in environments that run on the host."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxrl.envs.simulators import Crash, Simulators
from jaxrl.streams import Stream, stream_seed
from jaxrl.training.evaluators.base import Played, Policies, act_and_value, row_of
from jaxrl.training.run_axis import over_runs
from jaxrl.types import Row, Spec

# A MuJoCo simulator takes about 14 MB, so a wide stack plays its episodes in rounds.
MOST_ENVIRONMENTS = 16
MOST_STEPS = 100_000  # of an episode that has no known time limit


act = over_runs(act_and_value, static=["spec"])


def episodes_at_once(width: int, episodes: int) -> int:
    """How many of a run's episodes are played side by side."""
    return min(episodes, max(MOST_ENVIRONMENTS // width, 1))


class HostEvaluator:
    """An `Evaluator` that plays several episodes of every slot side by side, in one call a step."""

    def __init__(
        self,
        simulators: Simulators,
        spec: Spec,
        episodes: int,
        env_changes: Mapping[str, Any] | None = None,
        time_limit: int | None = None,
    ) -> None:
        self._env_changes = env_changes
        self._most_steps = max(time_limit or 0, MOST_STEPS)
        self._simulators = simulators
        self._spec = spec
        self._episodes = episodes

    def __call__(self, policies: Policies, cancelled: Callable[[], bool]) -> dict[int, Row] | None:
        at_once = episodes_at_once(policies.width, self._episodes)
        for slot, seed in policies.seeds.items():
            make_env = policies.makers[slot].changed(self._env_changes)
            for offset in range(at_once):
                self._simulators.assign(slot * at_once + offset, seed, make_env)
        played: dict[int, list[Played]] = {slot: [] for slot in policies.seeds}
        errors: dict[int, str] = {}
        for first in range(0, self._episodes, at_once):
            episode_seeds = {
                slot * at_once + offset: stream_seed(
                    seed, Stream.EVALUATION_EPISODES, policies.step, first + offset
                )
                for slot, seed in policies.seeds.items()
                if slot not in errors
                for offset in range(min(at_once, self._episodes - first))
            }
            outcomes = self._play(policies, episode_seeds, at_once, cancelled)
            if outcomes is None:
                return None
            for index, outcome in sorted(outcomes.items()):
                if isinstance(outcome, Crash):
                    errors.setdefault(index // at_once, outcome.reason)
                else:
                    played[index // at_once].append(outcome)
        return {
            slot: {"evaluation_error": errors[slot]}
            if slot in errors
            else row_of(agent, played[slot])
            for slot, agent in policies.on_host().items()
        }

    def _play(
        self,
        policies: Policies,
        episode_seeds: Mapping[int, int],
        at_once: int,
        cancelled: Callable[[], bool],
    ) -> dict[int, Played | Crash] | None:
        """One episode in each of the environments named."""
        observations = np.zeros((policies.width * at_once, self._spec.observation_dim), np.float32)
        rewards: dict[int, list[float]] = {index: [] for index in episode_seeds}
        outcomes: dict[int, Played | Crash] = {}
        playing, endings, choices = [], {}, []

        def choose() -> np.ndarray:
            stacked = observations.reshape(policies.width, at_once, -1)
            chosen = act(policies.agents, policies.states, stacked, spec=self._spec)
            choices.append(np.array(chosen).reshape(len(observations), -1))
            return choices[-1][:, :-1]

        for index, first in self._simulators.reset(episode_seeds).items():
            if isinstance(first, Crash):
                outcomes[index] = first
            else:
                observations[index] = first
                playing.append(index)
        while playing:
            if cancelled():
                return None
            if len(choices) == self._most_steps:
                endless = f"an episode went on for {len(choices):,} steps. Give --max_episode_steps"
                outcomes |= dict.fromkeys(playing, Crash(endless, traceback=""))
                break
            actions = choose()
            results = self._simulators.step({index: actions[index] for index in playing})
            playing = []
            for index, result in results.items():
                if isinstance(result, Crash):
                    outcomes[index] = result
                    continue
                observations[index] = result.observation
                rewards[index].append(result.reward)
                if result.done:
                    endings[index] = result
                else:
                    playing.append(index)
        choose()  # for the values of the last observations
        every = np.stack(choices, axis=1)
        for index, ending in endings.items():
            steps = len(rewards[index])
            values = every[index, : steps + (not ending.terminated), -1]
            actions = every[index, :steps, :-1]
            outcomes[index] = Played(np.array(rewards[index]), actions, values, ending.metrics)
        return outcomes
