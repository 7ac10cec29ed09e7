"""Scores runs that meet tasks in turn: at each position, and by Continual World's three metrics.

With p_i(t) the score on the task of turn i at step t, T_i the end of that turn and T the end of the
last one, each metric is a mean over the turns (Wołczyk et al., 2021, arXiv:2105.10919):

    average performance   p_i(T)
    forgetting            p_i(T_i) - p_i(T)
    forward transfer      (A_i - B_i) / (optimum - B_i)

A_i is the mean of p_i during turn i, and B_i is that of runs from scratch over as many steps.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from jaxrl.analysis import statistics
from jaxrl.analysis.runs import RunLog, Turns, listed, metric_of_task
from jaxrl.analysis.summary import Estimate, Summary, as_entries
from jaxrl.config.commands import ReportSettings
from jaxrl.errors import name_seeds, plural

_NEAR_THE_OPTIMUM = 0.9  # of a normalised score


class NotComputable(Exception):
    """Raised with the reason why the logs do not give a metric."""


class OverTurns(NamedTuple):
    """A metric at each turn, and its mean over the turns."""

    mean: Estimate
    each: list[Estimate]

    @classmethod
    def of(cls, statistic: statistics.Statistic, scores: statistics.Scores) -> Self:
        """Estimates a statistic that gives `(turns, ...)`."""
        overall = Estimate.of(lambda scores: statistic(scores).mean(0), scores)
        return cls(overall, Estimate.each_of(statistic, scores))


class Trend(NamedTuple):
    """The score on the task that is being trained, from the first turns to the last."""

    scores: np.ndarray  # (turns, runs)
    each: list[Estimate]
    first: Estimate  # the mean over the first few turns
    last: Estimate
    change: Estimate  # last minus first, within each run

    @classmethod
    def of(cls, scores: np.ndarray, few: int) -> Self:
        first, last = scores[:few].mean(0), scores[-few:].mean(0)
        means = (Estimate.of(statistics.mean, [x]) for x in (first, last, last - first))
        return cls(scores, Estimate.each_of(statistics.mean, [scores]), *means)

    def as_json(self) -> dict[str, Any]:
        estimates = {"first": self.first, "last": self.last, "change": self.change}
        return as_entries(estimates | {"by_turn": self.each}) | {"scores": self.scores.T.tolist()}


@dataclasses.dataclass(frozen=True)
class SequenceScores:
    """One method's scores on one sequence. A metric is None if it cannot be computed."""

    method: str
    sequence: str
    names: tuple[str, ...]  # the task of each finished turn
    seeds: list[int]  # of the runs that have finished those turns
    missing: int  # how many runs have not
    few: int  # how many turns count as the first, and as the last
    during: Trend  # by the mean of each turn's evaluations
    at_end: Trend  # by each turn's last evaluations
    performance: OverTurns | None = None
    forgetting: OverTurns | None = None
    transfer: OverTurns | None = None
    from_scratch: list[Estimate] | None = None  # B_i

    @property
    def runs(self) -> int:
        return len(self.seeds)

    def by_turn(self) -> dict[str, list[Estimate] | None]:
        """Returns each measure's estimate for every turn, by the measure's title."""
        return {
            "During": self.during.each,
            "At its end": self.at_end.each,
            "After the last": self.performance and self.performance.each,
            "Forgetting": self.forgetting and self.forgetting.each,
            "From scratch": self.from_scratch,
            "Forward transfer": self.transfer and self.transfer.each,
        }

    def as_json(self) -> dict[str, Any]:
        entry: dict[str, Any] = {"tasks": self.names, "seeds": self.seeds}
        entry |= {"runs": self.runs, "missing_runs": self.missing}
        metrics = {
            "average_performance": self.performance,
            "forgetting": self.forgetting,
            "forward_transfer": self.transfer,
        }
        for name, x in metrics.items():
            mean, each = x or (None, None)
            entry |= as_entries({name: mean, f"{name}_by_turn": each})
        entry |= as_entries({"from_scratch_by_turn": self.from_scratch})
        trends = {"during": self.during.as_json(), "at_end": self.at_end.as_json()}
        return entry | {"first_and_last": self.few} | trends


class SequenceScorer:
    """Scores the sequences of one report.

    Attributes:
        scores: An entry for each method and sequence that can be scored.
        notes: What was left out or cannot be computed, and why.
    """

    def __init__(
        self,
        summaries: Sequence[Summary],
        scratch: Mapping[str, Mapping[str, list[RunLog]]],
        settings: ReportSettings,
        optimum: float | None,
        sign: int,
    ) -> None:
        """Computes the scores.

        Args:
            summaries: The methods, with the steps at which they are scored.
            scratch: The runs from scratch, by sequence and then by task.
            settings: The report's flags.
            optimum: The best possible score, if it is known.
            sign: 1 if a higher score is better, and -1 if a lower one is.
        """
        self._scratch, self._settings, self._optimum, self._sign = scratch, settings, optimum, sign
        self.scores: list[SequenceScores] = []
        methods_by_note: dict[str, list[str]] = {}
        every = [
            (summary, name, source.turns)
            for summary in summaries
            for name, source in summary.method.sources.items()
            if source.turns and not source.turns.task_of(settings.metric)
        ]
        has_several = len({name for _, name, _ in every}) > 1
        for summary, name, turns in every:
            for note in self._score(summary, name, turns):
                text = f"on {name}, {note}" if has_several else note
                methods_by_note.setdefault(text, []).append(summary.name)
        self.notes = [f"{listed(names)}: {text}" for text, names in methods_by_note.items()]

    def _score(self, summary: Summary, sequence: str, turns: Turns) -> Iterator[str]:
        """Adds a method's scores on a sequence, and yields notes on them."""
        metric, window = self._settings.metric, self._settings.last_evaluations
        planned, turns = len(turns.names), turns.finished_by(summary.step)
        every = summary.method.tasks[sequence]
        try:
            runs, steps = _evaluated(every, turns, metric)
        except NotComputable as reason:
            yield f"the sequence is not scored, since {reason}"
            return
        count = len(turns.names)
        if count < planned:
            yield f"only the {count} of {planned} turns that end by step {summary.step:,} count."
        if left_out := {x.seed for x in every} - {x.seed for x in runs}:
            yield f"no turn counts {name_seeds(left_out)}, for want of a score in each of them."
        if any(x[-1] != end for x, end in zip(steps, turns.ends, strict=True)):
            yield "a turn has no evaluation at its end, so its last one stands for the end."
        few = self._settings.first_and_last or max(count // 4, 1)
        if count < 2 * few and self._settings.first_and_last:
            few = max(count // 2, 1)
            yield f"--first_and_last is lowered to {few}, as there are {plural(count, 'turn')}."
        during = np.array([_means(runs, metric, x) for x in steps])
        at_end = np.array([_means(runs, metric, x[-window:]) for x in steps])
        seeds, trends = [x.seed for x in runs], (Trend.of(during, few), Trend.of(at_end, few))
        found = SequenceScores(
            summary.name, sequence, turns.names, seeds, len(left_out), few, *trends
        )
        try:
            keys = (metric_of_task(name, metric) for name in turns.names)
            final = np.array([_means(runs, key, steps[-1][-window:]) for key in keys])
            found = dataclasses.replace(
                found,
                performance=OverTurns.of(statistics.mean, [final]),
                forgetting=OverTurns.of(statistics.mean, [self._sign * (at_end - final)]),
            )
        except NotComputable as reason:
            yield f"average performance and forgetting cannot be computed, since {reason}"
        try:
            references = self._references(sequence, turns, steps)
            found = dataclasses.replace(found, from_scratch=references.estimates())
            yield from references.notes
            transfer = self._transfer(during, references)
            found = dataclasses.replace(found, transfer=transfer)
            yield from self._doubts(transfer, references)
        except NotComputable as reason:
            yield f"forward transfer cannot be computed, since {reason}"
        self.scores.append(found)

    def _references(self, sequence: str, turns: Turns, steps: list[list[int]]) -> "_References":
        """Scores the runs from scratch at each turn's evaluations, counted from its start."""
        if not self._settings.scratch:
            needs = ", and the range of returns, as in --normalize 0,1000"
            raise NotComputable(
                "it needs runs of each task from scratch. Name their folders with --scratch"
                f"{needs if self._optimum is None else ''}."
            )
        given, metric = self._scratch.get(sequence, {}), self._settings.metric
        if lacking := [name for name in turns.names if name not in given]:
            raise NotComputable(
                f"--scratch has no runs on {listed(lacking)} with the same environment settings."
            )
        offsets = [[x - start for x in own] for own, start in zip(steps, turns.starts, strict=True)]
        scores, notes = {}, []
        for name in dict.fromkeys(turns.names):
            own = [x for x, task in zip(offsets, turns.names, strict=True) if task == name]
            needed = set().union(*own)
            runs = [run for run in given[name] if needed <= run.series(metric).keys()]
            if not runs:
                step = min(needed - max((set(x.series(metric)) for x in given[name]), key=len))
                raise NotComputable(
                    f"the runs from scratch on {name} have no {metric} at step {step:,}. Train "
                    "them for a whole turn, and give them and the sequence one --eval_interval "
                    "that divides --steps_per_task."
                )
            if unused := {x.seed for x in given[name]} - {x.seed for x in runs}:
                notes.append(f"from scratch on {name}, {name_seeds(unused)} lacked a score.")
            scores[name] = np.array([_means(runs, metric, x) for x in own])
        return _References(turns.names, scores, notes)

    def _transfer(self, during: np.ndarray, references: "_References") -> OverTurns:
        if (optimum := self._optimum) is None:
            raise NotComputable(
                "returns have no scale. Give their range, as in --normalize 0,1000, or --optimum."
            )
        estimates = zip(references.names, references.estimates(), strict=True)
        reached = [
            name
            for name, x in estimates
            if any(self._sign * (optimum - value) <= 0 for value in x.interval or (x.value,))
        ]
        if reached:
            raise NotComputable(
                "it divides by what the runs from scratch lack of the optimum, and on "
                f"{listed(reached)} that may be nothing. Check --normalize or --optimum."
            )

        def statistic(scores: statistics.Scores) -> np.ndarray:
            # Seeds are averaged before the division, which one lucky seed would otherwise blow up.
            baseline = references.by_turn(scores[1:])
            return np.asarray((scores[0].mean(-1) - baseline) / (optimum - baseline))

        scores = [during, *references.scores.values()]
        transfer = OverTurns.of(statistic, scores)
        if all(x.shape[-1] > 1 for x in scores):
            return transfer
        each = [x._replace(interval=None) for x in transfer.each]
        return OverTurns(transfer.mean._replace(interval=None), each)

    def _doubts(self, transfer: OverTurns, references: "_References") -> Iterator[str]:
        if transfer.mean.interval is None:
            yield "forward transfer has no interval, as a side of it has only one seed."
        if self._settings.normalize and self._optimum is not None:
            gaps = (abs(self._optimum - x.value) for x in references.estimates())
            pairs = zip(references.names, gaps, strict=True)
            if near := [name for name, gap in pairs if gap < 1 - _NEAR_THE_OPTIMUM]:
                yield (
                    f"on {listed(near)}, runs from scratch come so near the optimum that forward "
                    "transfer magnifies any difference over tenfold."
                )


class _References(NamedTuple):
    """The mean scores of runs from scratch."""

    names: tuple[str, ...]  # the task of each turn
    scores: dict[str, np.ndarray]  # (the task's turns, runs), for each different task
    notes: list[str]

    def by_turn(self, scores: statistics.Scores) -> np.ndarray:
        """Returns B_i, `(turns, ...)`. A task's turns share its runs, also in a resample."""
        means = {name: iter(x.mean(-1)) for name, x in zip(self.scores, scores, strict=True)}
        return np.array([next(means[name]) for name in self.names])

    def estimates(self) -> list[Estimate]:
        each = {k: iter(Estimate.each_of(statistics.mean, [x])) for k, x in self.scores.items()}
        return [next(each[name]) for name in self.names]


def _evaluated(
    runs: Sequence[RunLog], turns: Turns, metric: str
) -> tuple[list[RunLog], list[list[int]]]:
    """Returns the runs that have finished the turns, and the steps in each turn that they share."""
    if not turns.names:
        raise NotComputable("its first turn has not ended.")

    def in_turns(steps: set[int]) -> list[list[int]]:
        bounds = itertools.pairwise((0, *turns.ends))
        return [sorted(x for x in steps if start < x <= end) for start, end in bounds]

    logged = [{x for x in run.series(metric) if x <= turns.ends[-1]} for run in runs]
    last = max(set().union(*logged), default=0)
    whole = [i for i, steps in enumerate(logged) if last in steps and all(in_turns(steps))]
    shared = in_turns(set.intersection(*(logged[i] for i in whole)) if whole else set())
    if not all(shared):
        raise NotComputable(
            f"its runs do not have a {metric} in every turn. Train with an --eval_interval that "
            "divides --steps_per_task."
        )
    return [runs[i] for i in whole], shared


def _means(runs: Sequence[RunLog], metric: str, steps: Sequence[int]) -> np.ndarray:
    """Returns each run's mean of a metric over some steps, `(runs,)`."""
    curves = [run.series(metric) for run in runs]
    for run, curve in zip(runs, curves, strict=True):
        if lacking := [step for step in steps if step not in curve]:
            raise NotComputable(f"seed {run.seed} has no {metric} at step {lacking[0]:,}.")
    return np.array([np.mean([curve[step] for step in steps]) for curve in curves])
