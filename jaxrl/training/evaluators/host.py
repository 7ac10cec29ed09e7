"""Plays evaluation episodes in environments that run on the host."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxrl.envs.vector import Crash, MakeVectorEnv
from jaxrl.streams import Stream, stream_seed
from jaxrl.training.evaluators.base import Played, Policies, act_and_value, row_of
from jaxrl.training.run_axis import over_runs
from jaxrl.types import Row, Spec

# A MuJoCo simulator takes about 14 MB, so a wide stack plays its episodes in rounds.
ENVIRONMENTS_PER_PROCESS = 16
# A policy always acts on this many rows, or on one for each episode if that is fewer. So its
# rounding does not depend on how many episodes there are processes for.
MOST_COLUMNS = 16
MOST_STEPS = 100_000  # of an episode that has no known time limit


act = over_runs(act_and_value, static=["spec"])


class HostEvaluator:
    """An `Evaluator` that plays several episodes of every slot side by side, in one call a step."""

    def __init__(
        self,
        make_vector_env: MakeVectorEnv,
        processes: int,
        spec: Spec,
        width: int,
        episodes: int,
        env_changes: Mapping[str, Any] | None = None,
        time_limit: int | None = None,
        keeps_environments: bool = True,
    ) -> None:
        """Serves any stack of `width` slots. The more `processes` step, the more play at once."""
        self._env_changes = env_changes
        self._most_steps = max(time_limit or 0, MOST_STEPS)
        self._keeps_environments = keeps_environments
        self._spec = spec
        self._episodes = episodes
        self._columns = min(episodes, MOST_COLUMNS)
        room = ENVIRONMENTS_PER_PROCESS * max(processes, 1) // width
        rounds = -(-episodes // min(max(room, 1), self._columns))
        self._at_once = -(-episodes // rounds)  # of each slot's episodes
        self._envs = make_vector_env(spec, width * self._at_once)

    def __call__(self, policies: Policies, cancelled: Callable[[], bool]) -> dict[int, Row] | None:
        at_once = self._at_once
        for slot in policies.seeds:
            make_env = policies.makers[slot].changed(self._env_changes)
            for offset in range(at_once):
                self._envs.assign(slot * at_once + offset, make_env)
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
            if not episode_seeds:
                break
            outcomes = self._play(policies, episode_seeds, first, cancelled)
            if outcomes is None:
                return None
            for index, outcome in sorted(outcomes.items()):
                if isinstance(outcome, Crash):
                    errors.setdefault(index // at_once, f"its environment {outcome.reason}")
                else:
                    played[index // at_once].append(outcome)
        if not self._keeps_environments:
            self._envs.close()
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
        first_episode: int,
        cancelled: Callable[[], bool],
    ) -> dict[int, Played | Crash] | None:
        """Plays one episode in each of the environments named. Returns None if cancelled."""
        playing = np.array(list(episode_seeds))
        steps = self._envs.reset(playing, np.array(list(episode_seeds.values())))
        outcomes: dict[int, Played | Crash] = {}
        endings: dict[int, tuple[int, bool, Mapping[str, float]]] = {}
        choices: list[np.ndarray] = []  # for each step, of all environments
        rewards: list[np.ndarray] = []
        while True:
            # The last turn only gives the values of the last observations.
            choices.append(self._choose(policies, steps.observations, first_episode))
            if steps.crashes:
                outcomes |= {k: x for k, x in steps.crashes.items() if k in playing}
                playing = np.setdiff1d(playing, list(steps.crashes))
            if rewards and (has_ended := steps.done[playing]).any():
                for env in playing[has_ended].tolist():
                    endings[env] = (len(rewards), steps.terminated[env], steps.metrics.get(env, {}))
                playing = playing[~has_ended]
            if len(rewards) == self._most_steps:
                endless = (
                    f"has an episode that went on for {len(rewards):,} steps. "
                    "Give --max_episode_steps"
                )
                outcomes |= dict.fromkeys(playing.tolist(), Crash(endless))
                break
            if not playing.size:
                break
            if cancelled():
                return None
            self._envs.send(playing, choices[-1][:, :-1])
            steps = self._envs.receive()
            rewards.append(steps.rewards.copy())
        chosen, earned = np.stack(choices, axis=1), np.array(rewards).T
        for env, (length, terminated, metrics) in endings.items():
            values = chosen[env, : length + (not terminated), -1]
            outcomes[env] = Played(earned[env, :length], chosen[env, :length, :-1], values, metrics)
        return outcomes

    def _choose(self, policies: Policies, observations: np.ndarray, first: int) -> np.ndarray:
        """Returns each environment's action, with its value behind it: `(envs, action_dim + 1)`."""
        columns = (first + np.arange(self._at_once)) % self._columns
        shape = observations.shape[1:]
        stacked = np.zeros((policies.width, self._columns, *shape), observations.dtype)
        stacked[:, columns] = observations.reshape(policies.width, self._at_once, *shape)
        chosen = act(policies.agents, policies.states, stacked, spec=self._spec)
        return np.asarray(chosen)[:, columns].reshape(len(observations), -1)
