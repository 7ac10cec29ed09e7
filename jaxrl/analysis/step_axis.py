"""Puts runs from different sources on one axis of steps, and says where they do not fit it.

jaxrl logs agent steps online and updates offline. Published tables count simulator steps. The
other programs' files do not say what they count.
"""

import bisect
import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from jaxrl.analysis import counts
from jaxrl.analysis.runs import Method, RunLog, Source, listed
from jaxrl.config.settings import mode_of

_FEWEST_GRID_POINTS = 100


class Axis(NamedTuple):
    """What a report's steps count."""

    name: Literal["agent", "simulator", "updates"]
    noun: str  # for headings and labels; it is just "step" where the kinds of steps cannot differ


def on_one_axis(
    methods: Sequence[Method], wanted: Literal["agent", "simulator"] | None
) -> tuple[list[Method], Axis, list[str]]:
    """Returns the methods with their steps on one axis, that axis, and notes about it.

    Args:
        methods: The methods, with their steps as they were logged.
        wanted: The axis. By default it is the simulator's if there is a table, or else the agent's.
    """
    sources = [source for method in methods for source in method.sources.values()]
    has_table = any(x.is_table for x in sources)
    ours = [x for x in sources if x.config]
    if ours and all(map(_counts_updates, ours)):
        notes = []
        if has_table or wanted == "simulator":
            notes = ["Steps are updates, since the runs learnt from datasets. None is converted."]
        return list(methods), Axis("updates", "update" if notes else "step"), notes
    notes = []
    if offline := [x.name for x in methods if any(map(_counts_updates, x.sources.values()))]:
        notes.append(f"The steps of {listed(offline)} are updates on a dataset, unlike the others.")
    if wanted == "simulator" or (wanted is None and has_table):
        notes += _conversions(methods, is_asked_for=wanted is not None)
        converted = list(map(in_simulator_steps, methods))
        if len({x.max_steps for x in methods}) == 1:
            # Methods that differ only in action repeat must still be scored at one step.
            length = converted[0].max_steps
            converted = [dataclasses.replace(x, max_steps=length) for x in converted]
        return converted, Axis("simulator", "simulator step"), notes
    notes += _unequal_experience(methods)
    may_differ = has_table or any(simulator_steps(x) not in (1, None) for x in sources)
    return list(methods), Axis("agent", "agent step" if may_differ else "step"), notes


def simulator_steps(source: Source) -> int | None:
    """Returns the simulator steps in each logged step, if jaxrl trained the runs online."""
    if not source.config or _counts_updates(source):
        return None
    return counts.simulator_steps_in_one(source.settings)


def _counts_updates(source: Source) -> bool:
    return bool(source.config) and mode_of(source.settings) != "online"


def _repeats(source: Source) -> str:
    """Names the settings that make an agent step longer than a simulator step."""
    text = f"action_repeat {source.settings.get('action_repeat', 1)}"
    count = source.settings.get("num_envs", 1)
    return text if count == 1 else f"{text} and num_envs {count}"


def in_simulator_steps(method: Method) -> Method:
    """Returns the method with simulator steps in place of the logged ones."""
    tasks, sources, lengths = dict(method.tasks), dict(method.sources), []
    for task, source in method.sources.items():
        if simulator_steps(source) is None:
            continue
        convert = functools.partial(counts.simulator_steps_by, source.config)
        tasks[task] = [_run_on(run, convert) for run in tasks[task]]
        sources[task] = _source_on(source, convert)
        lengths.append(method.max_steps and convert(method.max_steps))
    max_steps = max(filter(None, lengths), default=method.max_steps)
    return dataclasses.replace(method, tasks=tasks, sources=sources, max_steps=max_steps)


def _run_on(run: RunLog, convert: Callable[[int], int]) -> RunLog:
    is_changed = convert(1) != 1 or any(convert(x["step"]) != x["step"] for x in run.rows[-1:])
    if not is_changed:
        return run
    return dataclasses.replace(
        run,
        rows=[row | {"step": convert(row["step"])} for row in run.rows],
        seconds={convert(step): x for step, x in run.seconds.items()},
        updates={convert(step): x for step, x in run.updates.items()},
        failure=run.failure and run.failure.replace("failed at step", "failed at agent step", 1),
    )


def _source_on(source: Source, convert: Callable[[int], int]) -> Source:
    turns = source.turns and source.turns._replace(ends=tuple(map(convert, source.turns.ends)))
    forks = tuple(x._replace(step=convert(x.step)) for x in source.lineage.forks)
    return dataclasses.replace(source, turns=turns, lineage=source.lineage._replace(forks=forks))


def _conversions(methods: Sequence[Method], is_asked_for: bool) -> Iterator[str]:
    """Yields notes on the steps that the simulator's axis changes, and on those it cannot."""
    converted, unknown = collections.defaultdict(list), []
    for method in methods:
        for source in method.sources.values():
            if simulator_steps(source) not in (1, None):
                converted[_repeats(source)].append(method.name)
            elif not (source.config or source.is_table):
                unknown.append(method.name)
    if converted and not is_asked_for:
        how = "; ".join(f"those of {listed(x)} by {repeats}" for repeats, x in converted.items())
        yield f"Steps are simulator steps, as in tables. Logged steps are multiplied: {how}."
    if unknown:
        yield (
            f"No action repeat is recorded for {listed(unknown)}, so the logged steps are taken "
            "as simulator steps."
        )


def _unequal_experience(methods: Sequence[Method]) -> Iterator[str]:
    """Yields a note for methods that are compared after different numbers of simulator steps."""
    by_task: dict[str, list[tuple[str, Source]]] = collections.defaultdict(list)
    for method in methods:
        for task, source in method.sources.items():
            if method.has_begun(task) and not _counts_updates(source):
                by_task[task].append((method.name, source))
    kinds = collections.defaultdict(list)
    for entries in by_task.values():
        if len({simulator_steps(source) or 1 for _, source in entries}) > 1:
            for name, source in entries:
                kinds[_repeats(source) if source.config else "no recorded repeat"].append(name)
    if kinds:
        which = "; ".join(f"{repeats} for {listed(names)}" for repeats, names in kinds.items())
        yield (
            f"At the same agent step, the methods have had different numbers of simulator steps: "
            f"{which}. --axis simulator compares them after equally many."
        )


def aligned(methods: Sequence[Method], wanted: int | None = None) -> list[Method]:
    """Resamples the runs that log training episodes onto steps that all runs share.

    A run's value at a step is that of its last episode that had ended by then.

    Args:
        methods: The methods. Those without such runs stay as they are.
        wanted: A step that is to be scored.
    """
    runs = [run for method in methods for _, run in method.runs()]
    ends = [run.episodes[-1]["step"] for run in runs if run.episodes]
    if not ends:
        return list(methods)
    spacing = _round_number_below(max(ends) / _FEWEST_GRID_POINTS)
    grid = {*range(spacing, max(ends) + 1, spacing), min(ends)}
    asked = {step for run in runs for step in run.series("return")}
    asked |= set() if wanted is None else {wanted}

    def resampled(run: RunLog) -> RunLog:
        if not run.episodes:
            return run
        steps = [row["step"] for row in run.episodes]
        # Training stops within an episode, so it went on for a while after the last one's end.
        reach = steps[-1] + max(b - a for a, b in itertools.pairwise([0, *steps]))
        shared = {x for x in grid if x <= steps[-1]} | {x for x in asked if x < reach}
        rows = {
            step: run.episodes[bisect.bisect_right(steps, step) - 1] | {"step": step}
            for step in shared
            if step >= steps[0]
        }
        rows |= {row["step"]: rows.get(row["step"], {}) | row for row in run.rows}
        return dataclasses.replace(run, rows=[rows[step] for step in sorted(rows)], episodes=[])

    return [
        dataclasses.replace(x, tasks={k: list(map(resampled, runs)) for k, runs in x.tasks.items()})
        for x in methods
    ]


def _round_number_below(limit: float) -> int:
    """Returns the largest of 1, 2, 5, 10, 20 and so on that is at most `limit`, or else 1."""
    power = 10 ** math.floor(math.log10(max(limit, 1)))
    return int(max(x * power for x in (1, 2, 5) if x == 1 or x * power <= limit))
