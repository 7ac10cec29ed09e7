"""Learning curves with bootstrap bands, and with the number of runs at each point."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxrl.analysis import statistics
from jaxrl.analysis.runs import Lineage, Method, Turns

ALL_TASKS = "IQM over all tasks"


class Band(NamedTuple):
    """A learning curve with its 95% bootstrap band. All arrays are `(points,)`."""

    steps: np.ndarray
    seconds: np.ndarray  # the runs' mean time to each step; NaN if they have no clock readings
    updates: np.ndarray  # the runs' mean number of updates by each step; NaN if that is unknown
    values: np.ndarray
    low: np.ndarray  # NaN where there is no interval
    high: np.ndarray
    runs: np.ndarray  # how many runs have a value at each point
    expected_runs: int  # how many runs there are in all
    resets: list[int]  # the steps at which any run logged a reset
    turns: Turns | None  # if all the runs switch tasks at the same steps
    lineage: Lineage


def bands_of(method: Method, metric: str, window: int = 1) -> dict[str, Band]:
    """Returns a metric's curve on each task, as the mean over the runs.

    With several tasks, the key `ALL_TASKS` has the IQM over all runs, at the steps where every task
    has a run. Each run is first smoothed over `window` points.
    """
    curves = method.curves(metric)
    by_task = {
        task: _smoothed(curves.values[:, i], window).T for i, task in enumerate(curves.tasks)
    }
    bands = {
        task: _band(method, [task], [values], curves.steps, statistics.mean)
        for task, values in by_task.items()
    }
    if len(by_task) > 1:
        every = list(by_task.values())
        bands[ALL_TASKS] = _band(method, curves.tasks, every, curves.steps, statistics.iqm)
    return {task: band for task, band in bands.items() if band.steps.size}


def _smoothed(values: np.ndarray, window: int) -> np.ndarray:
    """Averages each finite point of `(runs, steps)` with up to `window - 1` earlier ones."""
    smooth = values.copy()
    if window <= 1:
        return smooth
    for run in smooth:
        has = np.isfinite(run)
        if has.any():
            sums = np.convolve(run[has], np.ones(min(window, has.sum())))[: has.sum()]
            run[has] = sums / np.arange(1, has.sum() + 1).clip(max=window)
    return smooth


def _band(
    method: Method,
    tasks: list[str],
    values: list[np.ndarray],
    steps: np.ndarray,
    statistic: statistics.Statistic,
) -> Band:
    """Computes `statistic` and its interval at each step, from a `(steps, runs)` array per task."""
    present = np.isfinite(values)
    usable = present.any(2).all(0)
    steps, values, present = steps[usable], [x[usable] for x in values], present[:, usable]
    lines = np.full((3, len(steps)), np.nan)
    # Steps that have the same runs are resampled together.
    patterns, kinds = np.unique(present, axis=1, return_inverse=True)
    for kind in range(patterns.shape[1]):
        alike = kinds.ravel() == kind
        scores = [x[alike][:, has] for x, has in zip(values, patterns[:, kind], strict=True)]
        lines[0, alike] = statistic(scores)
        ends = statistics.interval(statistic, scores, statistics.CURVE_REPETITIONS)
        if ends is not None:
            lines[1:, alike] = ends
    runs = [run for task in tasks for run in method.tasks[task]]
    seconds = _mean_at(steps, [run.seconds for run in runs])
    updates = _mean_at(steps, [run.updates for run in runs])
    resets = sorted({row["step"] for run in runs for row in run.rows if row.get("reset")})
    first, *others = (method.sources[task].turns for task in tasks)
    turns = first if all(x and first and x.ends == first.ends for x in others) else None
    lineage = Lineage.joined(method.sources[task].lineage for task in tasks)
    (middle, low, high), counts = lines, present.sum((0, 2))
    return Band(
        steps, seconds, updates, middle, low, high, counts, len(runs), resets, turns, lineage
    )


def _mean_at(steps: np.ndarray, readings: Sequence[Mapping[int, float]]) -> np.ndarray:
    """Returns the mean of the runs' readings at each step, or NaN where none has one."""
    at_steps = ([x[step] for x in readings if step in x] for step in steps.tolist())
    return np.array([sum(x) / len(x) if x else np.nan for x in at_steps])
