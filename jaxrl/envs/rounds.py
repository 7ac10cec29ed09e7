"""Plays a round: one whole episode in each of several environments, side by side."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from jaxrl.envs.vector import Crash, VectorEnv

LONG_EPISODE = 5_000  # beyond this many steps, an episode with no known time limit may be endless
GIVE_A_LIMIT = "Give --max_episode_steps"


class Finished(NamedTuple):
    """An episode that was played to its end."""

    actions: np.ndarray  # (steps, action_dim)
    rewards: np.ndarray  # (steps,), float64
    terminals: np.ndarray  # (steps,), true at a lost life, and at an end that is no time limit
    metrics: Mapping[str, float]  # the environment's own


class Round(NamedTuple):
    """The results of `play_round`. A cancelled round leaves out the episodes under way."""

    finished: dict[int, Finished]  # by environment
    crashes: dict[int, Crash]  # by environment
    last_observations: np.ndarray  # (envs, ...)


def given_up(steps: int) -> Crash:
    """Returns the crash of an episode that has not ended within `steps` steps."""
    return Crash(f"has an episode that went on for {steps:,} steps. {GIVE_A_LIMIT}")


def play_round(
    envs: VectorEnv,
    seeds: Mapping[int, int],
    choose: Callable[[np.ndarray], np.ndarray],
    most_steps: int | None = None,
    cancelled: Callable[[], bool] = lambda: False,
) -> Round:
    """Plays one episode in each of the environments that `seeds` names.

    Args:
        envs: The environments. One whose episode has ended waits for the others.
        seeds: The seed of each episode, by the index of its environment.
        choose: Maps the observations of all environments, `(envs, ...)`, to actions
            `(envs, action_dim)`. The next step overwrites the observations.
        most_steps: The length at which an episode is given up, and counts as a crash.
        cancelled: Is asked before each step, and ends the round by returning true.
    """
    playing = np.array(list(seeds))
    steps = envs.reset(playing, np.array(list(seeds.values())))
    crashes: dict[int, Crash] = {}
    endings: dict[int, tuple[int, Mapping[str, float]]] = {}
    actions: list[np.ndarray] = []  # for each step, of all environments
    rewards: list[np.ndarray] = []
    terminals: list[np.ndarray] = []
    while True:
        if steps.crashes:
            crashes |= {env: crash for env, crash in steps.crashes.items() if env in playing}
            playing = np.setdiff1d(playing, list(steps.crashes))
        has_ended = steps.done[playing]
        if rewards and has_ended.any():  # a reset leaves `done` as the episode before set it
            for env in playing[has_ended].tolist():
                endings[env] = len(rewards), steps.metrics.get(env, {})
            playing = playing[~has_ended]
        if len(rewards) == most_steps:
            crashes |= dict.fromkeys(playing.tolist(), given_up(len(rewards)))
            break
        if not playing.size or cancelled():
            break
        actions.append(np.array(choose(steps.observations)))
        envs.send(playing, actions[-1])
        steps = envs.receive()
        rewards.append(steps.rewards.copy())
        terminals.append(steps.terminated.astype(bool))
    records, finished = (np.array(actions), np.array(rewards), np.array(terminals)), {}
    for env, (length, metrics) in endings.items():
        # Copies, or each episode would hold on to as many steps as the round's longest has.
        taken, earned, ended = (x[:length, env].copy() for x in records)
        finished[env] = Finished(taken, earned, ended, metrics)
    return Round(finished, crashes, steps.observations.copy())
