"""Computes everything that a report says, before it is put into tables, figures or a page."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from jaxrl.analysis import branches, replay_ratios, speed, step_axis, summary, task_names
from jaxrl.analysis.bands import Band, bands_of
from jaxrl.analysis.deployment import Deployment, deployments
from jaxrl.analysis.diagnostics import Reading, latest_reading, usual_diagnostics
from jaxrl.analysis.methods import load_methods, require_metric
from jaxrl.analysis.normalization import normalized, unequal_references
from jaxrl.analysis.runs import Method, metric_of_task
from jaxrl.analysis.scratch import scratch_for
from jaxrl.analysis.sequences import SequenceScorer, SequenceScores
from jaxrl.config.commands import ReportSettings
from jaxrl.errors import UserError

MOST_CURVES = 8  # as many as there are colours that everyone can tell apart
_WITHOUT_RETURNS = ("success", "validation_action_error")


class Report:
    """The scores, comparisons and notes for the methods in some folders.

    Attributes:
        settings: The flags, with `metric` set to the one that is really scored.
        own_names: The methods' names before `--names` replaced them.
        axis: What the steps count.
        is_minimized: Whether a lower score is better.
        summaries: Each method's scores and aggregates, in the order of the folders.
        best_first: The summaries, from the best IQM to the worst.
        steps: The different steps at which methods are scored, in rising order.
        notes: What the reader must know about missing runs and weak evidence.
        improvements: The probability of improvement, by pair of method names.
        deployments: The Expected Online Performance of each search on each task.
        differences: The differences within seeds between branches of one trunk.
        areas: The area under each method's curves, by its name.
        reaches: When each method reaches each score of `--reach`, by its name.
        ratios: The series of methods that differ only in their replay ratio.
        sequences: For each sequence of tasks, the scores of each method that was trained on it.
    """

    def __init__(self, paths: Sequence[str], settings: ReportSettings) -> None:
        if settings.against == "simulator":
            if settings.axis == "agent":
                raise UserError("--against simulator counts simulator steps. Leave --axis out.")
            settings = dataclasses.replace(settings, against="steps", axis="simulator")
        methods, remarks = load_methods(paths)
        self.own_names = [method.name for method in methods]
        methods, on_matching = task_names.matched(_named(methods, settings.names), settings.ignore)
        methods, on_choosing = task_names.chosen(methods, settings.tasks)
        methods, self.axis, on_steps = step_axis.on_one_axis(methods, settings.axis)
        methods = step_axis.aligned(methods, settings.step)
        remarks += on_matching + on_choosing + on_steps
        if settings.metric == "return" and (other := _in_place_of_returns(methods)):
            settings = dataclasses.replace(settings, metric=other)
            remarks.append(f"No return was logged, so this scores {other} instead.")
        self.settings = settings
        is_cost = settings.metric.endswith(("loss", "error"))
        self.is_minimized = is_cost if settings.minimize is None else settings.minimize
        sign = -1 if self.is_minimized else 1
        for metric in (settings.metric, *settings.curves, *settings.diagnostics):
            require_metric(methods, metric)
        _require_places(methods, settings.against)
        if settings.normalize == "reference" or settings.metric == "normalized_score":
            remarks += unequal_references(methods)
        scratch, on_scratch = scratch_for(methods, settings, self.axis)
        optimum = settings.optimum
        if settings.normalize:
            both = normalized([*methods, *scratch], settings.metric, settings.normalize)
            methods, scratch = both[: len(methods)], both[len(methods) :]
            if optimum is None:
                optimum = 0.0 if self.is_minimized else 1.0
        ended = branches.ended_trunks(methods, settings.metric)
        steps, notes = summary.choose_steps(methods, settings.metric, settings.step, ended)
        self.summaries = [
            summary.summarize(method, settings.metric, step, optimum, sign)
            for method, step in zip(methods, steps, strict=True)
        ]
        self.steps = sorted(set(steps))
        rivals = [x for x in self.summaries if x.name not in ended or len(self.steps) == 1]
        self.best_first = summary.best_first(self.summaries, sign)
        self._compare(rivals, sign)
        references = {x.name: x.tasks for x in scratch}
        scorer = SequenceScorer(self.summaries, references, settings, optimum, sign)
        self.sequences: dict[str, list[SequenceScores]] = {}
        for scores in scorer.scores:
            self.sequences.setdefault(scores.sequence, []).append(scores)
        self._general_notes = [
            *remarks,
            *notes,
            *summary.unequal_tasks(rivals),
            *summary.few_runs(self.summaries),
            *branches.notes_on(self.summaries, self.differences),
            *speed.notes_on(self.reaches),
            *on_scratch,
            *scorer.notes,
        ]
        self.notes = self._general_notes + [
            f"{x.name}: {y}" for x in self.summaries for y in x.notes
        ]

    def _compare(self, rivals: Sequence[summary.Summary], sign: int) -> None:
        settings = self.settings
        self.improvements = summary.improvements(rivals, sign)
        self.deployments: list[Deployment] = deployments(rivals, settings.eop, sign)
        self.differences = branches.differences(rivals, settings.metric)
        self.areas = speed.areas(rivals, settings)
        self.reaches = {
            x.name: [speed.reach(x.method, score, settings, sign) for score in settings.reach]
            for x in rivals
        }
        self.ratios = replay_ratios.series_of(rivals)

    @property
    def heading(self) -> str:
        noun = self.axis.noun
        when = f"{noun} {self.steps[0]:,}" if len(self.steps) == 1 else f"each method's own {noun}"
        direction = " (less is better)" if self.is_minimized else ""
        return f"{self.label(self.settings.metric)} at {when}{direction}"

    @property
    def unit(self) -> str:
        """What curves, areas and `--reach` are measured in, such as "simulator steps"."""
        units = {"updates": "updates", "time": "seconds"}
        return units.get(self.settings.against, f"{self.axis.noun}s")

    def label(self, metric: str) -> str:
        """Returns a metric's name as a title: `critic/weight_norm` gives "Critic: weight norm"."""
        words = metric.replace("_", " ").replace("/", ": ")
        if metric == self.settings.metric and self.settings.normalize:
            words = f"{'human-' if self.settings.normalize == 'human' else ''}normalised {words}"
        return words[:1].upper() + words[1:]

    @property
    def aggregates(self) -> list[str]:
        """The names of the aggregates to show. With one task, the median only repeats the mean."""
        several = any(len(x.scores) > 1 for x in self.summaries)
        estimated = {name for x in self.summaries for name in x.estimates}
        known = [name for name in summary.TITLES if name in estimated]
        return [name for name in known if several or name != "median"]

    @functools.cached_property
    def plotted(self) -> list[summary.Summary]:
        """The methods that get curves: the `MOST_CURVES` best of the tables, and of the others."""
        # Tables are ranked separately, so that published results never crowd out the user's runs.
        tables = [x.name for x in self.best_first if x.method.is_table]
        others = [x.name for x in self.best_first if not x.method.is_table]
        chosen = {*tables[:MOST_CURVES], *others[:MOST_CURVES]}
        return [x for x in self.summaries if x.name in chosen]

    @functools.cached_property
    def diagnostics(self) -> dict[str, str]:
        """The titles of the metrics to show beside the score, by their keys."""
        asked = {metric: self.label(metric) for metric in self.settings.diagnostics}
        return asked or usual_diagnostics([x.method for x in self.summaries])

    @functools.cached_property
    def readings(self) -> dict[str, dict[str, Reading]]:
        """The diagnostics at the scored step, by method and then metric."""
        return {
            x.name: {k: reading for k in self.diagnostics if (reading := latest_reading(x, k))}
            for x in self.summaries
        }

    @functools.cached_property
    def bands(self) -> dict[str, dict[str, dict[str, Band]]]:
        """The learning curves, by metric, then method, then task."""
        score = self.settings.metric
        sources = (source for x in self.summaries for source in x.method.sources.values())
        of_tasks = (metric_of_task(k, score) for x in sources if x.turns for k in x.turns.names)
        metrics = dict.fromkeys((score, *self.settings.curves, *self.diagnostics, *of_tasks))
        return {
            k: {x.name: bands_of(x.method, k, self.settings.smooth) for x in self.summaries}
            for k in metrics
        }

    def as_json(self) -> dict[str, dict[str, Any]]:
        """Returns what `--json` prints: an entry of plain values for each method."""
        return {x.name: self._entry(x) for x in self.summaries}

    def _entry(self, method: summary.Summary) -> dict[str, Any]:
        entry = summary.as_entries({name: method.estimates.get(name) for name in summary.TITLES})
        entry |= {"runs": method.runs, "missing_runs": method.missing, "step": method.step}
        entry |= {"axis": self.axis.name, "metric": self.settings.metric}
        sources = method.method.sources
        entry["action_repeat"] = {k: x.settings.get("action_repeat") for k, x in sources.items()}
        entry["folders"] = {task: str(path) for task, path in method.method.folders.items()}
        entry["scores"] = {task: scores.tolist() for task, scores in method.scores.items()}
        entry["task_means"] = {task: float(x.mean()) for task, x in method.scores.items()}
        entry["improvement"] = {}
        for (first, second), (chance, ends) in self.improvements.items():
            if method.name == first:
                entry["improvement"][second] = {"probability": chance, "ci": ends}
            elif method.name == second:
                mirrored = (1 - ends[1], 1 - ends[0]) if ends else None
                entry["improvement"][first] = {"probability": 1 - chance, "ci": mirrored}
        searches = [x for x in self.deployments if method.name in x.draws]
        entry["expected_best"] = {x.task: x.expected.tolist() for x in searches}
        entry |= self._on_learning(method) | self._on_relatives(method)
        return entry | {"values": method.method.values, "notes": self._general_notes + method.notes}

    def _on_learning(self, method: summary.Summary) -> dict[str, Any]:
        name, ratio = method.name, replay_ratios.ratio_of(method.method)
        entry: dict[str, Any] = {"against": self.unit, "area_under_curve": None, "at_budget": None}
        if area := self.areas.get(name):
            entry["area_under_curve"] = area.height.as_json() | {"from": area.start, "to": area.end}
            entry["at_budget"] = area.at_end.as_json() | {"budget": area.end}
        entry["reach"] = [x.as_json() for x in self.reaches.get(name, ())]
        entry["replay_ratio"] = None if ratio is None else float(ratio)
        series = (x.name for x in self.ratios if any(y is method for y in x.summaries))
        entry["replay_ratio_series"] = next(series, None)
        entry["diagnostics"] = {
            metric: x.aggregates.as_json() | {"step": x.step}
            for metric, x in self.readings[name].items()
        }
        own = (x for scores in self.sequences.values() for x in scores if x.method == name)
        return entry | {"sequences": {x.sequence: x.as_json() for x in own}}

    def _on_relatives(self, method: summary.Summary) -> dict[str, Any]:
        both_ways = [*self.differences, *(x.mirrored() for x in self.differences)]
        return {
            "branch": branches.trunk_of(method.method, [x.method for x in self.summaries]),
            "difference": {x.other: x.as_json() for x in both_ways if x.method == method.name},
        }


def _named(methods: list[Method], names: Sequence[str]) -> list[Method]:
    """Returns the methods under the names of `--names`, if that was given."""
    if not names:
        return methods
    if len(names) != len(methods) or len(set(names)) != len(names):
        found = "; ".join(method.name for method in methods)
        raise UserError(f"--names has {len(set(names))} names for these methods: {found}.")
    return [dataclasses.replace(x, name=name) for x, name in zip(methods, names, strict=True)]


def _require_places(methods: Sequence[Method], against: str) -> None:
    """Refuses an x axis on which some run cannot be placed."""
    lack = "no clock readings" if against == "time" else "no config.json to count updates from"
    for method in methods:
        if any(run.rows and not run.places(against) for _, run in method.runs()):
            raise UserError(f"{method.name} has {lack}. Plot against steps.")


def _in_place_of_returns(methods: Sequence[Method]) -> str | None:
    """Returns the metric to score instead if no run has logged a return, or else None."""
    logged = (k for k in ("return", *_WITHOUT_RETURNS) if any(x.logs(k) for x in methods))
    first = next(logged, "return")
    return None if first == "return" else first
