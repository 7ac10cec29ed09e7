"""Runs and methods, in the one form that every reader of results gives them."""

import bisect
import collections
import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxrl.types import Row

_MOST_LISTED = 8


@dataclasses.dataclass(frozen=True)
class RunLog:
    """The metrics that one run has logged, and why it failed, if it did."""

    seed: int
    rows: list[Row]
    seconds: dict[int, float] = dataclasses.field(default_factory=dict)  # wall time, by step
    failure: str | None = None
    notes: tuple[str, ...] = ()  # about damage to its files
    # A row for the end of each training episode, until `step_axis.aligned` puts them into `rows`.
    episodes: list[Row] = dataclasses.field(default_factory=list)
    updates: dict[int, int] = dataclasses.field(default_factory=dict)  # made so far, by step

    def places(self, against: str) -> Mapping[int, float]:
        """Returns where each logged step lies on an axis of "steps", "updates" or "time"."""
        if against == "steps":
            return {row["step"]: row["step"] for row in self.rows}
        return self.updates if against == "updates" else self.seconds

    def series(self, metric: str) -> dict[int, float]:
        """Returns the metric's value at each step where it has a finite one."""
        pairs = ((row["step"], row.get(metric)) for row in self.rows)
        return {step: x for step, x in pairs if isinstance(x, int | float) and math.isfinite(x)}


class Curves(NamedTuple):
    """One metric of one method over training, as `load_results` returns it.

    Attributes:
        values: The metric, `(runs, tasks, steps)`. It is NaN where a run has no value at a step,
            and where a task has fewer runs than the others.
        tasks: The names of the tasks.
        steps: The steps at which any run has a value, `(steps,)`, in rising order.
        seeds: For each task, the seeds of its runs, in their order in `values`.
    """

    values: np.ndarray
    tasks: list[str]
    steps: np.ndarray
    seeds: list[list[int]]


class Turns(NamedTuple):
    """The tasks of a sequence in their order, and the last step of each one's turn."""

    names: tuple[str, ...]
    ends: tuple[int, ...]

    @property
    def starts(self) -> tuple[int, ...]:
        """The step before each turn's first."""
        return (0, *self.ends)[:-1]

    def finished_by(self, step: int) -> "Turns":
        count = bisect.bisect_right(self.ends, step)
        return Turns(self.names[:count], self.ends[:count])

    def name_at(self, step: int) -> str:
        """Returns the task that trained `step`."""
        return self.names[min(bisect.bisect_left(self.ends, step), len(self.names) - 1)]

    def task_of(self, metric: str) -> str | None:
        """Returns the task that a key such as `tasks/<name>/return` belongs to, if it is one."""
        own = (name for name in self.names if metric.startswith(metric_of_task(name, "")))
        return max(own, key=len, default=None)


class Fork(NamedTuple):
    """The point at which a branch left one of its ancestors."""

    parent: str  # the id of the ancestor's folder
    step: int  # the last step that they share


class Lineage(NamedTuple):
    """The id of a folder that jaxrl trained, and a branch's ancestors, nearest first."""

    id: str = ""
    forks: tuple[Fork, ...] = ()

    @property
    def branch_step(self) -> int | None:
        return self.forks[0].step if self.forks else None

    @property
    def root(self) -> str:
        """The id of the first trunk."""
        return self.forks[-1].parent if self.forks else self.id

    def shared_with(self, other: "Lineage") -> int | None:
        """Returns the last step of the history that both share, or None if they are unrelated."""
        ours, theirs = dict(self.forks), dict(other.forks)
        steps = [min(ours[x], theirs[x]) for x in ours.keys() & theirs.keys()]
        steps += [forks[x] for x, forks in ((other.id, ours), (self.id, theirs)) if x in forks]
        return max(steps, default=None)

    @classmethod
    def joined(cls, lineages: Iterable["Lineage"]) -> "Lineage":
        """Combines several folders' lineages. The forks are kept only if all are at equal steps."""
        every = sorted(lineages)
        name = "+".join(x.id for x in every)
        if len({tuple(fork.step for fork in x.forks) for x in every}) > 1:
            return cls(name)
        levels = zip(*(x.forks for x in every), strict=True)
        return cls(
            name, tuple(Fork("+".join(sorted(y.parent for y in x)), x[0].step) for x in levels)
        )


def metric_of_task(name: str, metric: str) -> str:
    """Returns the key under which a sequence logs a metric on one of its tasks."""
    return f"tasks/{name}/{metric}"


@dataclasses.dataclass(frozen=True)
class Source:
    """Where one method's runs on one task were read, and what is known of their training."""

    path: Path
    config: dict[str, Any] = dataclasses.field(default_factory=dict)  # if jaxrl trained them
    is_table: bool = False
    remarks: tuple[str, ...] = ()  # on what is repeated or mixed among these runs
    turns: Turns | None = None  # if they were trained on a sequence of tasks
    lineage: Lineage = Lineage()  # noqa: RUF009 (it is immutable)

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.config.get("settings", {}))


@dataclasses.dataclass(frozen=True)
class Method:
    """One algorithm with one choice of settings, and its runs on each task."""

    name: str
    tasks: dict[str, list[RunLog]]
    sources: dict[str, Source]  # by task
    search: str | None = None  # the name of the random search, if the method is one of its draws
    values: dict[str, Any] = dataclasses.field(default_factory=dict)  # what a study's sweeps set
    max_steps: int | None = None  # known only for a study's methods
    notes: tuple[str, ...] = ()  # about how its files were read

    @property
    def folders(self) -> dict[str, Path]:
        """The folder or the file of each task."""
        return {task: source.path for task, source in self.sources.items()}

    @property
    def is_table(self) -> bool:
        """Whether all its runs were read from tables, as published results are."""
        return all(source.is_table for source in self.sources.values())

    def reading_notes(self) -> list[str]:
        """Returns the `notes`, then each remark on its sources, with the tasks that it is on."""
        tasks = collections.defaultdict(list)
        for task, source in self.sources.items():
            for remark in source.remarks:
                tasks[remark].append(task or "its task")
        return [*self.notes, *(f"on {listed(x)}, {remark}" for remark, x in tasks.items())]

    def runs(self) -> Iterator[tuple[str, RunLog]]:
        """Yields every run together with the name of its task."""
        return ((task, run) for task, runs in self.tasks.items() for run in runs)

    def has_begun(self, task: str) -> bool:
        return any(run.rows or run.episodes for run in self.tasks[task])

    def logs(self, metric: str) -> bool:
        """Returns whether any run has a finite value of the metric."""
        return any(run.series(metric) for _, run in self.runs())

    def values_at(self, metric: str, step: int) -> dict[str, list[float]]:
        """Returns the runs' finite values of a metric at one step, for each task that has any."""
        values = collections.defaultdict(list)
        for task, run in self.runs():
            if step in (curve := run.series(metric)):
                values[task].append(curve[step])
        return dict(values)

    def curves(self, metric: str) -> Curves:
        series = [[run.series(metric) for run in runs] for runs in self.tasks.values()]
        steps = sorted({step for runs in series for points in runs for step in points})
        values = np.full((max(map(len, series)), len(series), len(steps)), np.nan)
        for task, runs in enumerate(series):
            for run, points in enumerate(runs):
                values[run, task] = [points.get(step, np.nan) for step in steps]
        seeds = [[run.seed for run in runs] for runs in self.tasks.values()]
        return Curves(values, list(self.tasks), np.array(steps, int), seeds)

    def with_notes(self, *notes: str) -> "Method":
        return dataclasses.replace(self, notes=self.notes + notes)

    def with_tasks(self, names: dict[str, str]) -> "Method":
        """Returns the method with only the tasks in `names`, each under its new name there."""
        tasks = {new: self.tasks[old] for old, new in names.items()}
        sources = {new: self.sources[old] for old, new in names.items()}
        return dataclasses.replace(self, tasks=tasks, sources=sources)


def listed(names: Iterable[str]) -> str:
    """Lists names for a message, without repeats. A long list ends in "and 12 more"."""
    every = list(dict.fromkeys(names))
    separator = "; " if any(", " in name for name in every) else ", "
    if len(every) <= _MOST_LISTED + 1:
        return separator.join(every)
    return f"{separator.join(every[:_MOST_LISTED])} and {len(every) - _MOST_LISTED:,} more"
