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
    """Returns the titles, by metric, of the logged diagnostics that a report shows by default."""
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
    method = summary.method
    steps = [{x for run in runs for x in run.series(metric)} for runs in method.tasks.values()]
    common = set().union(*steps).intersection(*filter(None, steps))
    if (step := max((x for x in common if x <= summary.step), default=None)) is None:
        return None
    runs = summary.runs + summary.missing
    return Reading(step, Aggregates.of(method.values_at(metric, step), runs))
