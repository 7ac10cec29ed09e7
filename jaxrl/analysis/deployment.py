"""Expected Online Performance: the best score to expect from deploying some of the draws."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxrl.analysis import statistics
from jaxrl.analysis.methods import RunLog
from jaxrl.analysis.summary import Summary

# Each ranking's held-out measure, under any of its names, and +1 if more of it is better.
RANKINGS = {
    "action error": (("validation_action_error",), -1),
    "TD error": (("validation_td_loss", "validation_critic_loss"), -1),
    "initial value": (("validation_initial_value",), +1),
}


class Deployment(NamedTuple):
    """Each array is `(policies,)`: entry `i` is for deploying `i + 1` of them."""

    search: str
    task: str
    draws: list[str]  # the methods' names
    expected: np.ndarray  # when they are chosen uniformly
    deviation: np.ndarray
    ranked: dict[str, np.ndarray]  # when they are chosen by each of RANKINGS that all have logged
    picks: dict[str, str]  # the draw that each of those puts first
    extremes: tuple[float, float]  # of the draws' scores


def deployments(summaries: Sequence[Summary], of_all: bool, sign: int) -> list[Deployment]:
    """A policy is one draw's mean over seeds. With `of_all`, other methods make a search too."""
    candidates = collections.defaultdict(list)
    for summary in summaries:
        search = summary.method.search or ("all methods" if of_all else None)
        for task in summary.scores if search else ():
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
            Deployment(
                str(search), task, methods, sign * best, deviation, ranked, picks, (low, high)
            )
        )
    return found


def _measure(runs: Sequence[RunLog], names: Sequence[str], step: int) -> float:
    """The mean, over the runs that reached `step`, of the last value logged until then."""
    runs = [run for run in runs if run.rows and run.rows[-1]["step"] >= step]
    for name in names:
        logged = ([x for at, x in run.series(name).items() if at <= step] for run in runs)
        if latest := [values[-1] for values in logged if values]:
            return float(np.mean(latest))
    return np.nan
