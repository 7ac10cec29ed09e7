"""Plays evaluation episodes in environments that run on the host."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxrl.envs.rounds import LONG_EPISODE, given_up, play_round
from jaxrl.envs.vector import Crash, MakeVectorEnv
from jaxrl.streams import Stream, stream_seed
from jaxrl.training.evaluators.base import Played, Policies, act_and_value
from jaxrl.training.run_axis import over_runs
from jaxrl.types import Row, Spec

# A MuJoCo simulator takes about 14 MB, so a wide stack plays its episodes in rounds.
ENVIRONMENTS_PER_PROCESS = 16
# A policy always acts on this many rows, or on one for each episode if that is fewer. So its
# rounding does not depend on how many episodes there are processes for.
MOST_COLUMNS = 16
# An episode with no known time limit is given up after this many steps. If one of random actions
# does not end within them either, episodes of that task are given up at `LONG_EPISODE`.
MOST_STEPS = 100_000


act = over_runs(act_and_value, static=["spec"])


def count_rounds(episodes: int, width: int, processes: int) -> int:
    """Returns in how many rounds each slot of a stack plays its episodes."""
    room = ENVIRONMENTS_PER_PROCESS * max(processes, 1) // width
    return math.ceil(episodes / min(max(room, 1), episodes, MOST_COLUMNS))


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
        """Prepares to score any stack of `width` slots. More `processes` play more at once."""
        self._env_changes = env_changes
        self._most_steps = max(time_limit or 0, MOST_STEPS)
        self._long = max(time_limit or 0, min(LONG_EPISODE, MOST_STEPS))
        self._ends_by_chance: dict[tuple[str, str], bool] = {}  # by task, once it has been tried
        self._keeps_environments = keeps_environments
        self._spec = spec
        self._episodes = episodes
        self._columns = min(episodes, MOST_COLUMNS)
        rounds = count_rounds(episodes, width, processes)
        self._at_once = math.ceil(episodes / rounds)  # episodes of each slot in a round
        self._envs = make_vector_env(spec, width * self._at_once)

    def __call__(self, policies: Policies, cancelled: Callable[[], bool]) -> dict[int, Row] | None:
        at_once = self._at_once
        for slot in policies.seeds:
            make_env = policies.makers[slot].changed(self._env_changes)
            for offset in range(at_once):
                self._envs.assign(slot * at_once + offset, make_env)
        played: dict[int, list[Played]] = {slot: [] for slot in policies.seeds}
        errors: dict[int, Row] = {}
        for first in range(0, self._episodes, at_once):
            seeds = self._episode_seeds(policies, played.keys() - errors.keys(), first)
            if not seeds:
                break
            episodes, crashes = self._play_out(policies, seeds, first, cancelled)
            # A simulator may have crashed only because of the stop, so that is no result either.
            if len(episodes) < len(seeds) and cancelled():
                return None
            for env in sorted(episodes):
                played[env // at_once].append(episodes[env])
            for env in sorted(crashes):
                error = f"its environment {crashes[env].reason}"
                errors.setdefault(env // at_once, {"evaluation_error": error})
        if not self._keeps_environments:
            self._envs.close()
        rows = policies.rows({slot: x for slot, x in played.items() if slot not in errors}) | errors
        return {slot: rows[slot] for slot in played}

    def _episode_seeds(self, policies: Policies, slots: set[int], first: int) -> dict[int, int]:
        """Returns each environment's seed in the round that begins with episode number `first`."""
        seeds = {}
        for slot in sorted(slots):
            for offset in range(min(self._at_once, self._episodes - first)):
                seeds[slot * self._at_once + offset] = stream_seed(
                    policies.seeds[slot], Stream.EVALUATION_EPISODES, policies.step, first + offset
                )
        return seeds

    def _play_out(
        self, policies: Policies, seeds: dict[int, int], first: int, cancelled: Callable[[], bool]
    ) -> tuple[dict[int, Played], dict[int, Crash]]:
        """Plays one round, but long episodes only in tasks whose episodes are known to end."""
        makers = {env: policies.makers[env // self._at_once] for env in seeds}
        tasks = {env: (maker.name, maker.variant) for env, maker in makers.items()}
        if self._long == self._most_steps or all(map(self._ends_by_chance.get, tasks.values())):
            return self._play(policies, seeds, first, self._most_steps, cancelled)
        episodes, crashes = self._play(policies, seeds, first, self._long, cancelled)
        again = {}
        for env in [env for env, crash in crashes.items() if crash == given_up(self._long)]:
            if tasks[env] not in self._ends_by_chance:
                self._ends_by_chance[tasks[env]] = self._try_random_actions(env, cancelled)
            if self._ends_by_chance[tasks[env]]:
                again[env] = seeds[env]
                del crashes[env]
        if not again:
            return episodes, crashes
        long_ones, more_crashes = self._play(policies, again, first, self._most_steps, cancelled)
        return episodes | long_ones, crashes | more_crashes

    def _try_random_actions(self, env: int, cancelled: Callable[[], bool]) -> bool:
        """Returns whether one episode ends without a policy, which is far quicker to find out."""
        generator = np.random.default_rng(0)  # every launch must come to the same answer

        def choose(observations: np.ndarray) -> np.ndarray:
            # One draw for all rows, so that the episode does not depend on which one plays it.
            action = 2 * generator.random(self._spec.action_dim, np.float32) - 1
            return np.tile(action, (len(observations), 1))

        result = play_round(self._envs, {env: 0}, choose, self._most_steps, cancelled)
        return result.crashes.get(env) != given_up(self._most_steps)

    def _play(
        self,
        policies: Policies,
        seeds: dict[int, int],
        first: int,
        most_steps: int,
        cancelled: Callable[[], bool],
    ) -> tuple[dict[int, Played], dict[int, Crash]]:
        """Plays one round, and keeps the critic's value of every observation."""
        values = []

        def choose(observations: np.ndarray) -> np.ndarray:
            chosen = self._choose(policies, observations, first)
            values.append(chosen[:, -1])
            return chosen[:, :-1]

        result = play_round(self._envs, seeds, choose, most_steps, cancelled)
        # An episode that was cut off also needs the value of its last observation. A finished
        # environment keeps showing that one, so only the longest episodes still lack it.
        choose(result.last_observations)
        by_env, episodes = np.stack(values, axis=1), {}
        for env, (actions, rewards, terminals, metrics) in result.finished.items():
            count = len(rewards) if terminals[-1] else len(rewards) + 1
            new_lives = (np.flatnonzero(terminals[:-1]) + 1).tolist()
            episodes[env] = Played(rewards, actions, by_env[env, :count], metrics, new_lives)
        return episodes, result.crashes

    def _choose(self, policies: Policies, observations: np.ndarray, first: int) -> np.ndarray:
        """Returns each environment's action, followed by its value: `(envs, action_dim + 1)`."""
        columns = (first + np.arange(self._at_once)) % self._columns
        shape = observations.shape[1:]
        stacked = np.zeros((policies.width, self._columns, *shape), observations.dtype)
        stacked[:, columns] = observations.reshape(policies.width, self._at_once, *shape)
        chosen = act(
            policies.agents, policies.states, policies.normalizers, stacked, spec=self._spec
        )
        return np.asarray(chosen)[:, columns].reshape(len(observations), -1)
