"""Compares methods that are branches of one trunk, and so share its seeds and its first rows."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrl.analysis import statistics
from jaxrl.analysis.runs import Method, listed
from jaxrl.analysis.summary import MOST_METHODS_IN_PAIRS, Estimate, Summary, as_entries


class Difference(NamedTuple):
    """One method's score minus another's, taken within each seed that both have."""

    method: str
    other: str
    shared_until: int  # the last step that they have in common
    pairs: int  # the seeds that both have a score for, summed over tasks
    mean: Estimate

    def as_json(self) -> dict[str, Any]:
        counts = {"pairs": self.pairs, "shared_until": self.shared_until}
        return as_entries({"mean": self.mean}) | counts

    def mirrored(self) -> "Difference":
        value, ends = self.mean
        mean = Estimate(-value, (-ends[1], -ends[0]) if ends else None)
        return self._replace(method=self.other, other=self.method, mean=mean)


def ended_trunks(methods: Sequence[Method], metric: str) -> set[str]:
    """Returns the names of the methods that have no score after their last branch has left."""
    left_at: dict[str, int] = {}
    for source in (x for method in methods for x in method.sources.values()):
        for parent, step in source.lineage.forks:
            left_at[parent] = max(step, left_at.get(parent, 0))

    def has_ended(method: Method, task: str) -> bool:
        last = max((step for run in method.tasks[task] for step in run.series(metric)), default=0)
        return 0 < last <= left_at.get(method.sources[task].lineage.id, 0)

    return {x.name for x in methods if all(has_ended(x, task) for task in x.tasks)}


def trunk_of(method: Method, methods: Sequence[Method]) -> dict[str, dict[str, Any]]:
    """Returns, for each task on which a method is a branch, its step and its parent's name."""
    names = {x.lineage.id: other.name for other in methods for x in other.sources.values()}
    return {
        task: {"trunk": names.get(fork.parent), "step": fork.step}
        for task, source in method.sources.items()
        for fork in source.lineage.forks[:1]
    }


def differences(summaries: Sequence[Summary], metric: str) -> list[Difference]:
    """Returns the paired differences between relatives that are scored at the same step.

    Among many methods, each is compared only with one relative: the trunk, if that is there.
    """
    oldest_first = sorted(summaries, key=_generation)
    found: list[Difference] = []
    for index, summary in enumerate(oldest_first):
        each = filter(None, (_difference(summary, x, metric) for x in oldest_first[:index]))
        found += itertools.islice(each, 1 if len(summaries) > MOST_METHODS_IN_PAIRS else None)
    return found


def _generation(summary: Summary) -> int:
    return max(len(x.lineage.forks) for x in summary.method.sources.values())


def _difference(ours: Summary, theirs: Summary, metric: str) -> Difference | None:
    if ours.step != theirs.step:
        return None
    gaps, shared = [], []
    for task in (task for task in ours.scores if task in theirs.scores):
        first, second = (x.method.sources[task].lineage for x in (ours, theirs))
        if (until := first.shared_with(second)) is None:
            return None
        mine, other = (_by_seed(x, task, metric) for x in (ours, theirs))
        if seeds := sorted(mine.keys() & other.keys()):
            gaps.append(np.array([mine[seed] - other[seed] for seed in seeds]))
            shared.append(until)
    if not gaps:
        return None
    mean = Estimate.of(statistics.mean, gaps)
    return Difference(ours.name, theirs.name, min(shared), sum(map(len, gaps)), mean)


def _by_seed(summary: Summary, task: str, metric: str) -> dict[int, float]:
    curves = {run.seed: run.series(metric) for run in summary.method.tasks[task]}
    return {seed: curve[summary.step] for seed, curve in curves.items() if summary.step in curve}


def notes_on(summaries: Sequence[Summary], paired: Sequence[Difference]) -> Iterator[str]:
    """Yields notes on the scores that are not independent, because they share a trunk."""
    early, pooled = [], []
    for x in summaries:
        lineages = [source.lineage for source in x.method.sources.values()]
        if x.scores and any(x.step <= fork.step for own in lineages for fork in own.forks[:1]):
            early.append(x.name)
        if any(a.shared_with(b) is not None for a, b in itertools.combinations(lineages, 2)):
            pooled.append(x.name)
    if early:
        yield f"{listed(early)}: the score is the trunk's, as the branch leaves it no earlier."
    if pooled:
        yield (
            f"{listed(pooled)}: its tasks are branches of one trunk, but count as independent, so "
            "its intervals may be too narrow."
        )
    if paired:
        names = [name for x in paired for name in (x.other, x.method)]
        related = [x.method.sources.values() for x in summaries if x.name in names]
        who = f"{listed(names)} share seeds and a trunk"
        if len({frozenset(x.lineage.root for x in sources) for sources in related}) > 1:
            who = "Each trunk and its branches share seeds and early steps"
        yield (
            f"{who}, so their runs are not independent. Compare them by the differences within "
            "seeds, and not by whether their intervals overlap."
        )
