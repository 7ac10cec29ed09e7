"""How fast methods learn: the area under their curves, and what it takes to reach a score.

Both are measured along `--against`, so in steps, in updates or in each run's own seconds.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.stats

from jaxrl.analysis import statistics
from jaxrl.analysis.runs import Method, RunLog, listed
from jaxrl.analysis.summary import Aggregates, Estimate, Summary
from jaxrl.config.commands import ReportSettings
from jaxrl.errors import UserError


class Area(NamedTuple):
    """A method's curves between `start` and `end`, which all methods of a report share."""

    start: float
    end: float
    height: Aggregates  # of each run's area, divided by end - start
    at_end: Aggregates  # of each run's score at `end`, interpolated between evaluations


class Reach(NamedTuple):
    """When a method's runs first reach a score. A run that has not reached it has infinity."""

    score: float
    when: dict[str, np.ndarray]  # (runs,) for each task
    median: Estimate  # the point by which half of all the runs had reached it
    share: Estimate  # of the runs that have reached it, with an exact binomial interval
    followed_to: float | None  # where the shortest run ended that neither reached it nor failed

    @property
    def pooled(self) -> np.ndarray:
        return np.concatenate(list(self.when.values()))

    @property
    def reached(self) -> int:
        return int(np.isfinite(self.pooled).sum())

    def as_json(self) -> dict[str, Any]:
        """Returns plain values, with None for infinity."""

        def plain(values: Any) -> list[float | None]:
            return [float(x) if math.isfinite(x) else None for x in values]

        return {
            "score": self.score,
            "runs": len(self.pooled),
            "reached": self.reached,
            "share": self.share.value,
            "share_ci": self.share.interval,
            "median": plain([self.median.value])[0],
            "median_ci": self.median.interval and plain(self.median.interval),
            "followed_to": self.followed_to,
            "when": {task: plain(x) for task, x in self.when.items()},
        }


def _curve(run: RunLog, settings: ReportSettings, last_step: float = math.inf) -> np.ndarray:
    """Returns the places along the x axis and the scores there, `(2, points)`."""
    places = run.places(settings.against)
    points = sorted(run.series(settings.metric).items())
    pairs = [(places[step], y) for step, y in points if step in places and step <= last_step]
    return np.array(pairs, float).reshape(-1, 2).T


def areas(summaries: Sequence[Summary], settings: ReportSettings) -> dict[str, Area]:
    """Returns each method's area, by name, or nothing if the curves share no stretch.

    All areas cover the same stretch of the x axis. It ends at `--budget`, or else at the smallest
    x at which any run is scored. It begins at the latest first evaluation of the runs that get
    that far. A run counts as missing unless it has an evaluation in the stretch, after step 0.
    Against time, an earlier one will do, since no two runs are evaluated at the same moment.

    Raises:
        UserError: If no run has been evaluated both before `--budget`, and at it or after.
    """
    scored = (
        run.places(settings.against).get(x.step)
        for x in summaries
        for _, run in x.method.runs()
        if x.step in run.series(settings.metric)
    )
    end = settings.budget or min((x for x in scored if x is not None), default=0)
    curves = {
        x.name: {k: [_curve(run, settings) for run in runs] for k, runs in x.method.tasks.items()}
        for x in summaries
    }
    every = [x for tasks in curves.values() for runs in tasks.values() for x in runs if x.size]

    def spans(curve: np.ndarray) -> bool:
        return bool(curve.size and curve[0, 0] < end <= curve[0, -1])

    if not any(map(spans, every)):
        if settings.budget and every:
            first, last = min(x[0, 0] for x in every), max(x[0, -1] for x in every)
            raise UserError(
                f"No curve spans --budget {end:,.10g}. Against {settings.against}, the evaluations "
                f"lie between {first:,.10g} and {last:,.10g}."
            )
        return {}
    start = float(max(x[0, 0] for x in every if spans(x)))
    earliest = 0 if settings.against == "time" else start

    def counts(run: RunLog, curve: np.ndarray) -> bool:
        places = run.places(settings.against)
        xs = (places[step] for step in run.series(settings.metric) if step and step in places)
        return spans(curve) and any(earliest <= x <= end for x in xs)

    found = {}
    for summary in summaries:
        name, tasks, both = summary.name, summary.method.tasks, {}
        for task, runs in tasks.items():
            pairs = zip(runs, curves[name][task], strict=True)
            both[task] = [_within(x, start, end) for run, x in pairs if counts(run, x)]
        expected = sum(map(len, tasks.values()))
        height, at_end = (
            Aggregates.of({k: [x[i] for x in runs] for k, runs in both.items()}, expected)
            for i in range(2)
        )
        found[name] = Area(start, end, height, at_end)
    return found


def _within(curve: np.ndarray, start: float, end: float) -> tuple[float, float]:
    """Returns a curve's mean height between two places, by trapezoids, and its height at `end`."""
    # Evaluations with no update between them share a place. The curve leaves it from the last.
    xs, ys = curve
    inner = (start < xs) & (xs <= end)
    first, last = np.interp([start, end], xs, ys)
    xs, ys = np.r_[start, xs[inner], end], np.r_[first, ys[inner], last]
    return float(np.trapezoid(ys, xs) / (end - start)), float(last)


def reach(method: Method, score: float, settings: ReportSettings, sign: int) -> Reach:
    """Finds each run's first evaluation that is as good as `score`, up to `--step` or `--budget`.

    Every run counts. Leaving out those that never get there would flatter an unreliable method.
    """
    last_step = math.inf if settings.step is None else settings.step
    budget = settings.budget or math.inf
    when: dict[str, list[float]] = {task: [] for task in method.tasks}
    ends = []
    for task, run in method.runs():
        xs, ys = _curve(run, settings, last_step)
        has_reached = (xs <= budget) & (sign * ys >= sign * score)
        when[task].append(xs[has_reached].min(initial=math.inf))
        if math.isinf(when[task][-1]) and not run.failure:
            ends.append(min(float(xs.max(initial=0)), budget))
    arrays = {task: np.array(x) for task, x in when.items()}
    pooled = np.concatenate(list(arrays.values()))
    reached = int(np.isfinite(pooled).sum())
    low, high = scipy.stats.binomtest(reached, len(pooled)).proportion_ci()
    share = Estimate(reached / len(pooled), (float(low), float(high)))
    return Reach(score, arrays, _median(list(arrays.values())), share, min(ends, default=None))


def _median(when: statistics.Scores) -> Estimate:
    """Estimates the lower median. It is resampled in ranks, since infinities cannot be averaged."""
    values = np.unique(np.concatenate(when))
    ranks = [np.searchsorted(values, x) for x in when]
    middle, ends = Estimate.of(statistics.lower_median, ranks, statistics.CURVE_REPETITIONS)
    interval = ends and (float(values[math.floor(ends[0])]), float(values[math.ceil(ends[1])]))
    return Estimate(float(values[int(middle)]), interval or None)


def notes_on(reaches: dict[str, list[Reach]]) -> Iterator[str]:
    """Yields a note for the methods whose runs may only have ended too early to reach a score."""
    latest: dict[float, float] = {}
    for x in itertools.chain(*reaches.values()):
        finite = x.pooled[np.isfinite(x.pooled)]
        latest[x.score] = max(latest.get(x.score, 0), finite.max(initial=0))
    short = [
        name
        for name, own in reaches.items()
        if any(x.followed_to is not None and x.followed_to < latest[x.score] for x in own)
    ]
    if short:
        yield (
            f"{listed(short)}: a run that counts as not reaching a score ended before some other "
            "run reached it, and might yet have. --budget gives all runs the same limit."
        )
