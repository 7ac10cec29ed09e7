"""Puts the scores of different tasks on one scale, from 0 to 1."""

import collections
import dataclasses
from collections.abc import Sequence

from jaxrl.analysis.runs import Method, RunLog, listed
from jaxrl.errors import UserError


def normalized(
    methods: Sequence[Method], metric: str, how: str | tuple[float, float]
) -> list[Method]:
    """Returns the methods with `metric` rescaled, so that a low score is 0 and a high one is 1.

    Args:
        methods: The methods to rescale.
        metric: The name of the score.
        how: The low and the high score; or "observed", for each task's lowest and highest over all
            methods and steps; or "reference", for the dataset's reference scores.

    Raises:
        UserError: If `how` is "reference", and `metric` is not the return or a run has no reference
            scores.
    """
    source = metric
    if how == "reference":
        _require_references(methods, metric)
        source = "normalized_score"
        ranges = dict.fromkeys(_tasks(methods), (0.0, 100.0))
    elif isinstance(how, str):
        ranges = {task: _observed(methods, task, metric) for task in _tasks(methods)}
    else:
        ranges = dict.fromkeys(_tasks(methods), how)

    def rescaled(run: RunLog, low: float, high: float) -> RunLog:
        scores = {step: (x - low) / (high - low) for step, x in run.series(source).items()}
        rows = [x | {metric: scores.get(x["step"])} if metric in x else x for x in run.rows]
        return dataclasses.replace(run, rows=rows)

    def tasks_of(method: Method) -> dict[str, list[RunLog]]:
        return {k: [rescaled(run, *ranges[k]) for run in runs] for k, runs in method.tasks.items()}

    return [dataclasses.replace(method, tasks=tasks_of(method)) for method in methods]


def unequal_references(methods: Sequence[Method]) -> list[str]:
    """Returns a note if runs on one task logged `normalized_score` with different references."""
    references = collections.defaultdict(set)
    for method in methods:
        for task, source in method.sources.items():
            if source.config:
                references[task].add(tuple(source.settings.get("reference_scores") or ()))
    mixed = listed(task or "the task" for task, x in references.items() if len(x) > 1)
    note = (
        f"The runs on {mixed} differ in reference_scores, so their normalised scores may have "
        "different scales. --normalize LOW,HIGH puts their returns on one."
    )
    return [note] if mixed else []


def _tasks(methods: Sequence[Method]) -> set[str]:
    return {task for method in methods for task in method.tasks}


def _observed(methods: Sequence[Method], task: str, metric: str) -> tuple[float, float]:
    runs = (run for method in methods for run in method.tasks.get(task, ()))
    scores = [score for run in runs for score in run.series(metric).values()]
    low, high = min(scores, default=0), max(scores, default=0)
    return low, high if high > low else low + 1


def _require_references(methods: Sequence[Method], metric: str) -> None:
    if metric != "return":
        raise UserError(
            f"Reference scores are for returns, and not for {metric}. Give --normalize a low and a "
            "high score, or observed."
        )
    for method in methods:
        for task, run in method.runs():
            if run.series("return") and not run.series("normalized_score"):
                raise UserError(
                    f"{method.name} has no reference scores for {task or 'its task'}. Give a low "
                    "and a high return, as in --normalize 0,1000."
                )
