"""Computes everything that a report says, before it is put into tables, figures or a page."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import Any

from jaxrl.analysis import step_axis, summary, task_names
from jaxrl.analysis.bands import Band, bands_of
from jaxrl.analysis.deployment import Deployment, deployments
from jaxrl.analysis.methods import load_methods, require_metric
from jaxrl.analysis.normalization import normalized, unequal_references
from jaxrl.analysis.runs import Method
from jaxrl.config.commands import ReportSettings
from jaxrl.errors import UserError

MOST_CURVES = 8  # as many as there are colours that everyone can tell apart
_WITHOUT_RETURNS = ("success", "validation_action_error")
_OF_A_NET = r"[^/]+/weight_norm"
_DIAGNOSTICS = {
    "dormant": "dormant share",
    "effective_rank": "effective rank",
    "weight_norm": "weight norm",
    "gradient_norm": "gradient norm",
    "update_norm": "update norm",
}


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
    """

    def __init__(self, paths: Sequence[str], settings: ReportSettings) -> None:
        methods, remarks = load_methods(paths)
        self.own_names = [method.name for method in methods]
        if names := settings.names:
            if len(names) != len(methods) or len(set(names)) != len(names):
                found = "; ".join(method.name for method in methods)
                raise UserError(f"--names has {len(set(names))} names for these methods: {found}.")
            methods = [dataclasses.replace(x, name=k) for x, k in zip(methods, names, strict=True)]
        methods, on_matching = task_names.matched(methods, settings.ignore)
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
        for metric in (settings.metric, *settings.curves):
            require_metric(methods, metric)
        if settings.against == "time":
            for method in methods:
                if any(run.rows and not run.seconds for _, run in method.runs()):
                    raise UserError(f"{method.name} has no clock readings. Plot against steps.")
        if settings.normalize == "reference" or settings.metric == "normalized_score":
            remarks += unequal_references(methods)
        optimum = settings.optimum
        if settings.normalize:
            methods = normalized(methods, settings.metric, settings.normalize)
            if optimum is None:
                optimum = 0.0 if self.is_minimized else 1.0
        steps, notes = summary.choose_steps(methods, settings.metric, settings.step)
        self.summaries = [
            summary.summarize(method, settings.metric, step, optimum, sign)
            for method, step in zip(methods, steps, strict=True)
        ]
        self.steps = sorted(set(steps))
        self._general_notes = (
            remarks
            + notes
            + summary.unequal_tasks(self.summaries)
            + summary.few_runs(self.summaries)
        )
        self.notes = self._general_notes + [
            f"{x.name}: {y}" for x in self.summaries for y in x.notes
        ]
        self.improvements = summary.improvements(self.summaries, sign)
        self.best_first = summary.best_first(self.summaries, sign)
        self.deployments: list[Deployment] = deployments(self.summaries, settings.eop, sign)

    @property
    def heading(self) -> str:
        noun = self.axis.noun
        when = f"{noun} {self.steps[0]:,}" if len(self.steps) == 1 else f"each method's own {noun}"
        direction = " (less is better)" if self.is_minimized else ""
        return f"{self.label(self.settings.metric)} at {when}{direction}"

    @property
    def steps_label(self) -> str:
        """The label for an axis of steps, such as "Simulator steps"."""
        return f"{self.axis.noun.capitalize()}s"

    def label(self, metric: str) -> str:
        """Returns a metric's name as a title: `critic/weight_norm` gives "Critic: weight norm"."""
        words = metric.replace("_", " ").replace("/", ": ")
        if metric == self.settings.metric and self.settings.normalize:
            words = f"normalised {words}"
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
        # Apart, so that published results never crowd out the runs that they are to be seen beside.
        tables = [x.name for x in self.best_first if x.method.is_table]
        others = [x.name for x in self.best_first if not x.method.is_table]
        chosen = {*tables[:MOST_CURVES], *others[:MOST_CURVES]}
        return [x for x in self.summaries if x.name in chosen]

    @functools.cached_property
    def diagnostics(self) -> dict[str, str]:
        """The titles of the plasticity metrics to plot beside the score, if any were logged."""
        runs = (run for x in self.summaries for _, run in x.method.runs())
        logged = {k for run in runs for row in run.rows for k, x in row.items() if x is not None}
        nets = [x.removesuffix("/weight_norm") for x in logged if re.fullmatch(_OF_A_NET, x)]
        # At most two nets are shown, by preference the critic and the actor. --curves plots others.
        nets = sorted({"critic", "actor"}.intersection(nets) or nets, reverse=True)[:2]
        titles = {"overestimation": "Value overestimation"} if nets else {}
        for net in nets:
            titles |= {f"{net}/{k}": f"{net.capitalize()}: {x}" for k, x in _DIAGNOSTICS.items()}
        return {metric: title for metric, title in titles.items() if metric in logged}

    @functools.cached_property
    def bands(self) -> dict[str, dict[str, dict[str, Band]]]:
        """The learning curves, by metric, then method, then task."""
        metrics = dict.fromkeys((self.settings.metric, *self.settings.curves, *self.diagnostics))
        return {
            k: {x.name: bands_of(x.method, k, self.settings.smooth) for x in self.summaries}
            for k in metrics
        }

    def as_json(self) -> dict[str, dict[str, Any]]:
        """Returns what `--json` prints: an entry of plain values for each method."""
        return {x.name: self._entry(x) for x in self.summaries}

    def _entry(self, method: summary.Summary) -> dict[str, Any]:
        entry: dict[str, Any] = {}
        for name in summary.TITLES:
            entry[name], entry[f"{name}_ci"] = method.estimates.get(name, (None, None))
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
        return entry | {"values": method.method.values, "notes": self._general_notes + method.notes}


def _in_place_of_returns(methods: Sequence[Method]) -> str | None:
    """Returns the metric to score by default, if no run has a return and some have that."""
    logged = (k for k in ("return", *_WITHOUT_RETURNS) if any(x.logs(k) for x in methods))
    first = next(logged, "return")
    return None if first == "return" else first
