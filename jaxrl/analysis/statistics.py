"""Aggregates and their intervals (Agarwal et al., 2021, arXiv:2108.13264).

Scores come as one array per task, each `(..., runs)`, so tasks may differ in their number of runs.
A statistic reduces the scores to one array `(...)`.
"""

from collections.abc import Callable, Sequence

import numpy as np
import scipy.stats

Scores = Sequence[np.ndarray]
Statistic = Callable[[Scores], np.ndarray]

REPETITIONS = 50_000
CURVE_REPETITIONS = 2000
_VALUES_AT_ONCE = 4_000_000


def iqm(scores: Scores) -> np.ndarray:
    """Returns the mean of all n scores, without the lowest and the highest floor(n / 4)."""
    return scipy.stats.trim_mean(np.concatenate(scores, -1), 0.25, axis=-1)


def mean(scores: Scores) -> np.ndarray:
    """Returns the mean over tasks of each task's mean score."""
    return np.mean([task.mean(-1) for task in scores], 0)


def median(scores: Scores) -> np.ndarray:
    """Returns the median over tasks of each task's mean score."""
    return np.median([task.mean(-1) for task in scores], 0)


def lower_median(scores: Scores) -> np.ndarray:
    """Returns the median of all scores. Of two middle ones, it takes the lower."""
    return np.quantile(np.concatenate(scores, -1), 0.5, axis=-1, method="lower")


def optimality_gap(scores: Scores, optimum: float = 1.0, sign: int = 1) -> np.ndarray:
    """Returns the mean shortfall of the scores from `optimum`. `sign` is -1 if less is better."""
    return np.maximum(sign * (optimum - np.concatenate(scores, -1)), 0).mean(-1)


def profile(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """Returns the share of all scores strictly above each threshold, `(thresholds, ...)`."""
    pooled = np.concatenate(scores, -1)
    return np.array([(pooled > threshold).mean(-1) for threshold in thresholds])


def improvement(both: Scores) -> np.ndarray:
    """Returns the chance that one method's run beats another's on a random task. Ties count half.

    Args:
        both: The first method's tasks, followed by the second's in the same order.
    """
    ours, theirs = both[: len(both) // 2], both[len(both) // 2 :]
    signs = (np.sign(x[..., None] - y[..., None, :]) for x, y in zip(ours, theirs, strict=True))
    return np.mean([(1 + sign.mean((-2, -1))) / 2 for sign in signs], 0)


def interval(
    statistic: Statistic, scores: Scores, repetitions: int = REPETITIONS
) -> np.ndarray | None:
    """Computes a statistic's 95% bootstrap interval, by resampling the runs within each task.

    The random seed is fixed, so the same scores always give the same interval.

    Args:
        statistic: A function from scores to an array `(...)`.
        scores: An array `(..., runs)` for each task.
        repetitions: How many times to resample.

    Returns:
        The lower and the upper end, `(2, ...)`. None if no task has two runs, since the width would
        then be zero.
    """
    if all(task.shape[-1] < 2 for task in scores):
        return None
    # RandomState, because NumPy promises never to change its stream.
    rng = np.random.RandomState(0)
    picks = [
        rng.randint(x.shape[-1], size=(repetitions, x.shape[-1]), dtype=np.int32) for x in scores
    ]
    # The resamples are evaluated in pieces, to bound the memory.
    cost = sum(task.size * max(task.shape[-1] // 8, 1) for task in scores)
    at_once = max(_VALUES_AT_ONCE // cost, 1)
    estimates = []
    for start in range(0, repetitions, at_once):
        piece = slice(start, start + at_once)
        resampled = [task[..., rows[piece]] for task, rows in zip(scores, picks, strict=True)]
        estimates.append(statistic(resampled))
    return np.percentile(np.concatenate(estimates, -1), [2.5, 97.5], axis=-1)


def expected_best(returns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Computes Expected Online Performance (Kurenkov and Kolesnikov, 2022, arXiv:2110.04156).

    Args:
        returns: Each policy's return, `(policies,)`.

    Returns:
        The mean and the standard deviation, both `(policies,)`, of the best return among 1, 2, ...
        policies that are drawn uniformly, with replacement.
    """
    values, count = np.sort(returns), len(returns)
    budgets = np.arange(1, count + 1)[:, None]
    chances = np.diff((np.arange(count + 1) / count) ** budgets)
    means = chances @ values
    return means, np.sqrt((chances * (values - means[:, None]) ** 2).sum(1))


def best_in_order(returns: np.ndarray, preference: np.ndarray) -> np.ndarray:
    """Returns the best return after each policy, `(policies,)`, trying the most preferred first."""
    return np.maximum.accumulate(returns[np.argsort(-preference, kind="stable")])
