"""Expected Online Performance: the best score to expect from deploying some of the draws."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxrl.analysis import statistics
from jaxrl.analysis.runs import RunLog
from jaxrl.analysis.summary import Summary

# The held-out measures that can rank draws. Each has the names under which agents log it, and
# +1 if a higher value is better or -1 if a lower one is.
RANKINGS = {
    "action error": (("validation_action_error",), -1),
    "TD error": (("validation_td_loss", "validation_critic_loss"), -1),
    "initial value": (("validation_initial_value",), +1),
}


class Deployment(NamedTuple):
    """The best scores of one search on one task, by the number of policies that are deployed.

    Each array is `(policies,)`, and its entry `i` is for deploying `i + 1` of them.
    """

    search: str
    task: str
    draws: list[str]  # the methods' names
    expected: np.ndarray  # the expected best score if policies are chosen uniformly
    deviation: np.ndarray  # the standard deviation of that best score
    ranked: dict[str, np.ndarray]  # the best score by each of RANKINGS that all draws have logged
    picks: dict[str, str]  # the draw that each ranking puts first
    extremes: tuple[float, float]  # the lowest and the highest of the draws' scores


def deployments(summaries: Sequence[Summary], of_all: bool, sign: int) -> list[Deployment]:
    """Computes a `Deployment` for each search and task. A draw's score is its mean over seeds.

    Args:
        summaries: Every method's summary.
        of_all: Whether the methods that belong to no search count as one more search.
        sign: 1 if a higher score is better, and -1 if a lower one is.
    """
    candidates = collections.defaultdict(list)
    for summary in summaries:
        search = summary.method.search or ("all methods" if of_all else None)
        if search:
            for task in summary.scores:
                candidates[search, task].append(summary)
    found = []
    for (search, task), draws in candidates.items():
        gains = sign * np.array([draw.scores[task].mean() for draw in draws])
        ranked, picks = {}, {}
        for title, (names, direction) in RANKINGS.items():
            measures = np.array([_measure(x.method.tasks[task], names, x.step) for x in draws])
            if np.isfinite(measures).all():
                ranked[title] = sign * statistics.best_in_order(gains, direction * measures)
                picks[title] = draws[(direction * measures).argmax()].name
        best, deviation = statistics.expected_best(gains)
        low, high = sorted(sign * x for x in (gains.min(), gains.max()))
        methods = [x.name for x in draws]
        found.append(
            Deployment(search, task, methods, sign * best, deviation, ranked, picks, (low, high))
        )
    return found


def _measure(runs: Sequence[RunLog], names: Sequence[str], step: int) -> float:
    """Averages a measure's last value up to `step` over the runs that got there, or gives NaN."""
    runs = [run for run in runs if run.rows and run.rows[-1]["step"] >= step]
    for name in names:
        latest = []
        for run in runs:
            if values := [value for at, value in run.series(name).items() if at <= step]:
                latest.append(values[-1])
        if latest:
            return float(np.mean(latest))
    return np.nan
