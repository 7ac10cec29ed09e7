"""The measures of plasticity that a report shows beside the score."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from jaxrl.analysis.runs import Method
from jaxrl.analysis.summary import Aggregates, Summary

_OF_A_NET = r"[^/]+/weight_norm"
_TITLES = {
    "dormant": "dormant share",
    "effective_rank": "effective rank",
    "weight_norm": "weight norm",
    "gradient_norm": "gradient norm",
    "update_norm": "update norm",
}


class Reading(NamedTuple):
    """A metric over a method's runs, at one step."""

    step: int
    aggregates: Aggregates


def usual_diagnostics(methods: Sequence[Method]) -> dict[str, str]:
    """Returns the title of each metric that is shown unasked, if it was logged."""
    runs = (run for method in methods for _, run in method.runs())
    logged = {k for run in runs for row in run.rows for k, x in row.items() if x is not None}
    nets = [x.removesuffix("/weight_norm") for x in logged if re.fullmatch(_OF_A_NET, x)]
    # At most two nets are shown, by preference the critic and the actor.
    nets = sorted({"critic", "actor"}.intersection(nets) or nets, reverse=True)[:2]
    titles = {"overestimation": "Value overestimation"} if nets else {}
    for net in nets:
        titles |= {f"{net}/{k}": f"{net.capitalize()}: {x}" for k, x in _TITLES.items()}
    return {metric: title for metric, title in titles.items() if metric in logged}


def latest_reading(summary: Summary, metric: str) -> Reading | None:
    """Returns a metric at the last step, up to the scored one, at which every task has it."""
    tasks = {k: [run.series(metric) for run in runs] for k, runs in summary.method.tasks.items()}
    steps = [set().union(*curves) for curves in tasks.values() if any(curves)]
    shared = [step for step in set.intersection(*steps or [set()]) if step <= summary.step]
    if not shared:
        return None
    step = max(shared)
    values = {task: [x[step] for x in curves if step in x] for task, curves in tasks.items()}
    return Reading(step, Aggregates.of(values, sum(map(len, tasks.values()))))
