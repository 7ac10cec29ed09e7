"""Each method's scores at one step, their aggregates, and a plain account of what is missing."""

import collections
import dataclasses
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrl.analysis import statistics
from jaxrl.analysis.runs import Method, RunLog, listed
from jaxrl.errors import UserError, name_seeds

TITLES = {"iqm": "IQM", "mean": "Mean", "median": "Median", "optimality_gap": "Optimality gap"}
MOST_METHODS_IN_PAIRS = 8
FEW_RUNS = 4  # up to this many runs, a bootstrap interval is little more than their range


class Estimate(NamedTuple):
    """A statistic's value, and its 95% bootstrap interval unless there are too few runs for one."""

    value: float
    interval: tuple[float, float] | None

    @classmethod
    def of(
        cls,
        statistic: statistics.Statistic,
        scores: statistics.Scores,
        repetitions: int = statistics.REPETITIONS,
    ) -> "Estimate":
        ends = statistics.interval(statistic, scores, repetitions)
        return cls(float(statistic(scores)), None if ends is None else tuple(ends.tolist()))

    @classmethod
    def each_of(
        cls, statistic: statistics.Statistic, scores: statistics.Scores
    ) -> list["Estimate"]:
        """Estimates each entry of a statistic that gives `(entries, ...)`."""
        values = statistic(scores).tolist()
        ends = statistics.interval(statistic, scores, statistics.CURVE_REPETITIONS)
        intervals = [None] * len(values) if ends is None else map(tuple, ends.T.tolist())
        return list(map(cls, values, intervals))


def as_entries(estimates: Mapping[str, Estimate | list[Estimate] | None]) -> dict[str, Any]:
    """Returns each estimate's value under its name, and its interval under `<name>_ci`."""
    entries: dict[str, Any] = {}
    for name, x in estimates.items():
        pair = ([y.value for y in x], [y.interval for y in x]) if isinstance(x, list) else x
        entries[name], entries[f"{name}_ci"] = pair or (None, None)
    return entries


class Aggregates(NamedTuple):
    """The IQM and the mean of one value per run, such as an area. Both are None without values."""

    values: dict[str, np.ndarray]  # (runs,) for each task that has any
    missing: int  # how many runs lack it
    iqm: Estimate | None
    mean: Estimate | None

    @classmethod
    def of(cls, by_task: Mapping[str, Sequence[float]], expected_runs: int) -> "Aggregates":
        values = {task: np.array(x, float) for task, x in by_task.items() if x}
        iqm, mean = (
            Estimate.of(x, list(values.values()), statistics.CURVE_REPETITIONS) if values else None
            for x in (statistics.iqm, statistics.mean)
        )
        return cls(values, expected_runs - sum(map(len, values.values())), iqm, mean)

    @property
    def runs(self) -> int:
        return sum(map(len, self.values.values()))

    def as_json(self) -> dict[str, Any]:
        scores = {task: x.tolist() for task, x in self.values.items()}
        counts = {"runs": self.runs, "missing_runs": self.missing, "scores": scores}
        return as_entries({"iqm": self.iqm, "mean": self.mean}) | counts


@dataclasses.dataclass(frozen=True)
class Summary:
    """One method's scores at one step, with their aggregates and notes on missing runs."""

    method: Method
    step: int
    scores: dict[str, np.ndarray]  # (runs,) for each task that has any at the step
    estimates: dict[str, Estimate]  # by the keys of TITLES; none without scores
    notes: list[str]

    @property
    def name(self) -> str:
        return self.method.name

    @property
    def runs(self) -> int:
        """How many runs have a score at the step, over all tasks."""
        return sum(map(len, self.scores.values()))

    @property
    def missing(self) -> int:
        """How many runs have no score at the step, over all tasks."""
        return sum(map(len, self.method.tasks.values())) - self.runs


def choose_steps(
    methods: Sequence[Method], metric: str, wanted: int | None, ended_trunks: Collection[str] = ()
) -> tuple[list[int], list[str]]:
    """Returns the step at which to score each method, and notes about that choice.

    All methods are scored at `wanted`, if it is given. Otherwise they share one step, with two
    exceptions: a study's methods that differ in `max_steps`, and the `ended_trunks`. A trunk must
    not pull the step back to its own end, where all of its branches still have the same score.
    """
    others = [x for x in methods if x.name not in ended_trunks]
    if wanted is None and ended_trunks and any(x.logs(metric) for x in others):
        chosen, notes = choose_steps(others, metric, None)
        own = {x.name: step for x, step in zip(others, chosen, strict=True)}
        own |= {x.name: _choose_step([x], metric, None)[0] for x in methods if x.name not in own}
        if len(set(own.values())) > 1:
            notes.append(
                f"{listed(sorted(ended_trunks))}: this trunk ends where a branch leaves it, so it "
                "is scored there, and compared with no other method."
            )
        return [own[x.name] for x in methods], notes
    common, notes = _choose_step(methods, metric, wanted)
    lengths = {x.max_steps for x in methods if x.logs(metric)}
    if wanted is not None or None in lengths or len(lengths) == 1:
        return [common] * len(methods), notes
    steps, notes = {}, ["Methods with different max_steps are scored at different steps."]
    for length in sorted(lengths, key=lambda length: length or 0):
        alike = [method for method in methods if method.max_steps == length]
        steps[length], more = _choose_step(alike, metric, None)
        notes += more
    return [steps.get(method.max_steps, common) for method in methods], notes


def _choose_step(
    methods: Sequence[Method], metric: str, wanted: int | None
) -> tuple[int, list[str]]:
    """Returns `wanted`, or the latest of the steps that the most unfailed runs have, and notes."""
    runs = [run for method in methods for _, run in method.runs() if run.series(metric)]
    every_step = {step for run in runs for step in run.series(metric)}
    if wanted is not None:
        if wanted not in every_step:
            nearest = sorted(every_step, key=lambda step: abs(step - wanted))[:2]
            choices = " or ".join(map(str, sorted(nearest)))
            raise UserError(f"No run has a {metric} at step {wanted}. Try --step {choices}.")
        return wanted, []
    healthy = [run for run in runs if not run.failure] or runs
    counts = collections.Counter(step for run in healthy for step in run.series(metric))
    # A table's hundreds of runs must not outvote the few that it is to be compared with.
    sharing = collections.Counter(
        step
        for method in methods
        for step in {x for _, run in method.runs() if not run.failure for x in run.series(metric)}
    )
    # Many programs evaluate before they train, and that may be the only step that all have.
    step = max(counts, key=lambda step: (step > 0, sharing[step], counts[step], step))
    further = sum(max(run.series(metric)) > step for run in runs)
    note = (
        f"Scored at step {step:,}, the last that the most runs have reached. {further} of "
        f"{len(runs)} runs go on past step {step:,}, up to {max(every_step):,}. "
        "--step chooses another step."
    )
    return step, [note] if further else []


def summarize(method: Method, metric: str, step: int, optimum: float | None, sign: int) -> Summary:
    """Collects a method's scores at one step, and computes their aggregates.

    Args:
        method: The method to score.
        metric: The name of the score.
        step: The step at which to take it.
        optimum: The score that the optimality gap is measured from, or None for no gap.
        sign: 1 if a higher score is better, and -1 if a lower one is.
    """
    scores = {task: np.array(x, float) for task, x in method.values_at(metric, step).items()}
    notes = list(_notes_on_runs(method, metric, step))
    chosen: dict[str, statistics.Statistic] = {
        "iqm": statistics.iqm,
        "mean": statistics.mean,
        "median": statistics.median,
    }
    if optimum is not None:
        chosen["optimality_gap"] = functools.partial(
            statistics.optimality_gap, optimum=optimum, sign=sign
        )
    estimates = {k: Estimate.of(x, list(scores.values())) for k, x in chosen.items() if scores}
    if lone := [task for task, values in scores.items() if len(values) == 1]:
        notes.append(
            "there is no interval, because one seed cannot show how seeds vary."
            if len(lone) == len(scores)
            else f"the intervals are too narrow, as there is only one seed on {listed(lone)}."
        )
    if not scores and (steps := {x for _, run in method.runs() for x in run.series(metric)} - {0}):
        nearest = min(steps, key=lambda x: abs(x - step))
        notes.append(f"no run has a score at step {step:,}. Its nearest is at --step {nearest}.")
    notes += [*method.reading_notes(), *_mixed_code(method)]
    return Summary(method, step, scores, estimates, notes)


def _notes_on_runs(method: Method, metric: str, step: int) -> Iterator[str]:
    """Yields notes on the runs that have no score, have failed or have damaged files.

    Seeds and tasks with the same problem share one note.
    """
    tasks_by_note = collections.defaultdict(list)
    for task, runs in method.tasks.items():
        seeds_by_text = collections.defaultdict(list)
        for run in runs:
            if fate := _fate(run, metric, step):
                seeds_by_text[f" {fate}"].append(run.seed)
            for text in run.notes:
                seeds_by_text[f": {text}"].append(run.seed)
        for text, seeds in seeds_by_text.items():
            tasks_by_note[name_seeds(seeds), text].append(task)
    for (seeds_named, text), tasks in tasks_by_note.items():
        where = f" on {listed(tasks)}" if len(method.tasks) > 1 else ""
        yield f"{seeds_named}{where}{text.rstrip('.')}."


def _mixed_code(method: Method) -> Iterator[str]:
    """Yields a note for each task whose runs used different versions of the user's code."""
    for task, source in method.sources.items():
        versions = source.config.get("own_code", [])
        if len(versions) > 1:
            digests = [x["digests"] for x in versions]
            names = sorted({k for x in digests for k in x if x[k] != digests[0].get(k)})
            groups = "; ".join(name_seeds(x["seeds"]) for x in versions)
            where = f" on {task}" if len(method.tasks) > 1 else ""
            yield f"its runs{where} had different versions of {', '.join(names)}: {groups}."


def _fate(run: RunLog, metric: str, step: int) -> str:
    """Says why a run has no score at `step`, or how it failed. Returns "" if all is well."""
    steps = run.series(metric)
    counted = "counted" if step in steps else "not counted"
    if run.failure:
        return f"({counted}) {run.failure}"
    lost = [x["step"] for x in run.rows if x["step"] >= step and x.get(metric, 0) is None]
    if lost:
        return f"({counted}) has no finite {metric} at step {lost[0]:,}"
    if step in steps:
        return ""
    if not steps:
        hint = ", but --metric success scores it" if run.series("success") else ""
        return f"({counted}) logged no {metric}{hint if metric == 'return' else ''}"
    if max(steps) < step:
        return f"({counted}) reached only step {max(steps):,}"
    return f"({counted}) logged no {metric} at this step"


def unequal_tasks(summaries: Sequence[Summary]) -> list[str]:
    """Returns a note for each method that lacks a score on a task where another has one."""
    every = {task for summary in summaries for task in summary.scores}
    notes = []
    for summary in summaries:
        own = summary.scores or summary.method.tasks
        if lacking := [task or "an unnamed task" for task in sorted(every - own.keys())]:
            notes.append(
                f"{summary.name} has no score on {listed(lacking)}, so its aggregates cannot be "
                "compared with those that do."
            )
    owned = [set(x.method.tasks) for x in summaries]
    if notes and set.intersection(*owned) and set.intersection(*owned) != set.union(*owned):
        notes.append("--tasks common compares the methods on the tasks that they all have.")
    return notes


def few_runs(summaries: Sequence[Summary]) -> list[str]:
    """Returns a note if any method has so few runs that its intervals mislead."""
    if not any(1 < x.runs <= FEW_RUNS for x in summaries):
        return []
    return [
        f"A method has {FEW_RUNS} runs or fewer, so its intervals are far too narrow. Add seeds "
        "before a claim."
    ]


def best_first(summaries: Sequence[Summary], sign: int) -> list[Summary]:
    """Sorts by IQM, best first, and with unscored methods last. `sign` is -1 if less is better."""
    return sorted(summaries, key=lambda x: -sign * x.estimates["iqm"].value if x.scores else np.inf)


def improvements(summaries: Sequence[Summary], sign: int) -> dict[tuple[str, str], Estimate]:
    """Returns P(first beats second) on common tasks, by pairs of names with the better IQM first.

    If there are many methods, or all are draws of a search, only the best is compared with the
    others.
    """
    ranked = [x for x in best_first(summaries, sign) if x.scores]
    is_crowd = len(ranked) > MOST_METHODS_IN_PAIRS or all(x.method.search for x in ranked)
    firsts = ranked[:1] if is_crowd else ranked
    found = {}
    for rank, first in enumerate(firsts):
        for second in ranked[rank + 1 :]:
            if tasks := [task for task in first.scores if task in second.scores]:
                both = [sign * x.scores[task] for x in (first, second) for task in tasks]
                estimate = Estimate.of(statistics.improvement, both, statistics.CURVE_REPETITIONS)
                if any(x.estimates["iqm"].interval is None for x in (first, second)):
                    estimate = estimate._replace(interval=None)
                found[first.name, second.name] = estimate
    return found
