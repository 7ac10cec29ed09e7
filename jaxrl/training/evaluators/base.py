"""Scores a stack's deterministic policies, on environments and a random stream of their own."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.agents import Agent
from jaxrl.datasets.dataset import normalized_score
from jaxrl.envs.success import SUCCESS_METRICS
from jaxrl.networks import State
from jaxrl.plasticity.measures import overestimation
from jaxrl.training.normalizers import DIVISOR, Normalizers, normalize, reward_divisor
from jaxrl.training.tally import QUANTITIES, statistics_row
from jaxrl.types import Array, Row, Spec


class Policies(NamedTuple):
    """A stack's agents and states, at one step, and the seeds in the slots to be scored."""

    agents: Agent
    states: State
    seeds: Mapping[int, int]
    step: int
    width: int
    makers: Mapping[int, Any]  # the maker of each slot's environment
    normalizers: Normalizers = Normalizers()

    def rows(self, played: Mapping[int, Sequence["Played"]]) -> dict[int, Row]:
        """Returns what to log for each slot, given its episodes."""
        runs, rows = jax.device_get((self.agents, self.normalizers)), {}
        for slot, episodes in played.items():
            agent, normalizers = jax.tree.map(operator.itemgetter(slot), runs)
            divisor = reward_divisor(normalizers, agent)
            rows[slot] = row_of(agent, episodes, None if divisor is None else float(divisor))
        return rows


class Played(NamedTuple):
    """One whole episode."""

    rewards: np.ndarray  # (steps,)
    actions: np.ndarray  # (steps, action_dim)
    values: np.ndarray  # the critic's: (steps,), or (steps + 1,) if a time limit cut it off
    metrics: Mapping[str, float]  # the environment's own
    new_lives: Sequence[int] = ()  # the steps that follow a termination within the episode


class Evaluator(Protocol):
    def __call__(self, policies: Policies, cancelled: Callable[[], bool]) -> dict[int, Row] | None:
        """Returns each slot's scores, or None if `cancelled()` became true before the end."""


def act_and_value(
    agent: Agent, state: State, normalizers: Normalizers, observations: Array, *, spec: Spec
) -> Array:
    """Returns `(..., action_dim + 1)`: each action, then its value, or NaN without a critic."""
    observations = normalize(normalizers, spec, observations)
    actions = agent.act(state, observations)
    values = agent.value(state, observations, actions)
    values = jnp.full(actions.shape[:-1], jnp.nan) if values is None else values
    return jnp.concatenate([actions, values[..., None]], -1)


def row_of(agent: Agent, episodes: Sequence[Played], divisor: float | None = None) -> Row:
    """Returns everything that is logged about one run's evaluation.

    If the critic learns from rewards over a `divisor`, its values are multiplied by that, so that
    they can be read beside the environment's returns.
    """
    rewards = [episode.rewards.astype(float) for episode in episodes]
    returns, lengths = np.array([[x.sum(), len(x)] for x in rewards]).T
    row = scores(returns, lengths)
    if "return" not in row:
        return row
    actions = np.concatenate([episode.actions for episode in episodes], dtype=float)
    samples = (
        returns,
        lengths,
        np.concatenate(rewards),
        actions.argmax(1) if agent.discrete else actions,
    )
    for name, x in zip(QUANTITIES, samples, strict=True):
        row |= statistics_row(f"evaluation/{name}", x.mean(), x.std(), x.min(), x.max())
    if divisor is not None:
        row[DIVISOR] = divisor
    unit = divisor or 1.0
    values = [unit * episode.values.astype(float) for episode in episodes]
    if hasattr(agent, "discount") and not np.isnan(values[0]).all():
        shaped = [unit * np.asarray(agent.shape_rewards(x / unit)) for x in rewards]
        row["evaluation_value"] = float(np.concatenate(values).mean())
        by_life = _by_life(values, episodes), _by_life(shaped, episodes)
        row["overestimation"] = overestimation(*by_life, float(agent.discount))
    return row | own_metrics([episode.metrics for episode in episodes])


def _by_life(columns: Sequence[np.ndarray], episodes: Sequence[Played]) -> list[np.ndarray]:
    """Cuts each episode's column at its lost lives, since a critic values only the present one."""
    pairs = zip(columns, episodes, strict=True)
    return [life for column, episode in pairs for life in np.split(column, episode.new_lives)]


def own_metrics(by_episode: Sequence[Mapping[str, float]]) -> Row:
    """Averages each of an environment's own metrics over the episodes in which it is not NaN.

    An episode that lacks a flag of success has failed, since some tasks give it only when true.
    """
    row: Row = {}
    for name in sorted({name for metrics in by_episode for name in metrics}):
        values = [x.get(name, 0.0 if name in SUCCESS_METRICS else math.nan) for x in by_episode]
        if given := [x for x in values if not math.isnan(x)]:
            row[f"env/{name}"] = float(np.mean(given))
    return row


def scores(returns: np.ndarray, lengths: np.ndarray) -> Row:
    """Summarises one run's returns and episode lengths, both `(episodes,)`, for the log."""
    if not np.isfinite(returns).all():
        return {"evaluation_error": "an episode's return was not finite"}
    return {
        "return": float(returns.mean()),
        "return_std": float(returns.std()),
        "length": float(lengths.mean()),
    }


def with_normalized_scores(evaluator: Evaluator, references: tuple[float, float]) -> Evaluator:
    """Wraps an evaluator to add `normalized_score`, given a low and a high reference return."""

    def evaluate(policies: Policies, cancelled: Callable[[], bool]) -> dict[int, Row] | None:
        rows = evaluator(policies, cancelled)
        for row in (rows or {}).values():
            if "return" in row:
                row["normalized_score"] = normalized_score(row["return"], references)
        return rows

    return evaluate
