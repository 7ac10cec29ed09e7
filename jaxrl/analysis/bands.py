"""Learning curves with bootstrap bands, and with the number of runs at each point."""

from typing import NamedTuple

import numpy as np

from jaxrl.analysis import statistics
from jaxrl.analysis.methods import Method

ALL_TASKS = "IQM over all tasks"


class Band(NamedTuple):
    """All arrays are `(points,)`."""

    steps: np.ndarray
    seconds: np.ndarray  # the runs' mean time to each step; NaN if they have no clock readings
    values: np.ndarray
    low: np.ndarray  # NaN where there is no interval
    high: np.ndarray
    runs: np.ndarray
    expected_runs: int
    resets: list[int]


def bands_of(method: Method, metric: str, window: int = 1) -> dict[str, Band]:
    """The mean on each task, and with several, the IQM at the steps where each has a run."""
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
    """Each point of `(runs, steps)` as the mean of itself and up to `window - 1` before it."""
    smooth = values.copy()
    for run in smooth if window > 1 else ():
        if (has := np.isfinite(run)).any():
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
    """`values` has a `(steps, runs)` array for each task."""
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
    clocks = ([run.seconds[step] for run in runs if step in run.seconds] for step in steps.tolist())
    seconds = np.array([np.mean(readings) if readings else np.nan for readings in clocks])
    resets = sorted({row["step"] for run in runs for row in run.rows if row.get("reset")})
    return Band(
        steps, seconds, lines[0], lines[1], lines[2], present.sum((0, 2)), len(runs), resets
    )
