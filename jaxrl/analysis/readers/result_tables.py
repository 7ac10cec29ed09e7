"""Reads tables of learning curves, as the authors of TD-MPC2, DrQ-v2 and SimbaV2 publish them.

A row has a step, a seed, and either a column for each metric or the columns `metric` and `value`.
"""

import collections
import dataclasses
import itertools
import math
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxrl.analysis.readers.folder_names import USUAL_SETTINGS
from jaxrl.analysis.readers.table_file import TableFile, has_header, plain, read_table_file, refusal
from jaxrl.analysis.runs import Method, RunLog, Source
from jaxrl.analysis.task_names import spelling
from jaxrl.errors import plural
from jaxrl.types import Row

SUFFIXES = (".csv", ".tsv")
# The titles that each column may have, best first. Where a table has both `frame` and `step`, it
# is the first that counts simulator steps.
_STEPS = (
    *("env_step", "env_steps", "environment_step", "environment_steps", "frame", "frames"),
    *("step", "steps", "timestep", "timesteps", "total_timesteps", "global_step"),
)
_SEEDS = ("seed", "run")
_TASKS = ("env_name", "task", "env", "env_id", "environment", "game")
_METHODS = ("exp_name", "agent", "method", "algo", "algorithm")
_SCORES = {
    "return": (
        *("return", "eval_return", "avg_return", "mean_return", "episode_return", "eval_reward"),
        *("episode_reward", "avg_reward", "mean_reward", "reward", "score", "value"),
    ),
    "success": ("success", "avg_success", "success_rate", "episode_success", "is_success"),
}
_EVERY_SCORE = frozenset(itertools.chain(*_SCORES.values()))
_OF_AN_EVALUATION = re.compile(r"^(eval|evaluation|test)[/_]")
_NAMED_AFTER_A_SEED = re.compile(r"(seed|run)?[-_ ]?\d+", re.IGNORECASE)


class _Key(NamedTuple):
    """What the rows of one method on one task have in common."""

    method: str  # "" if the table does not say
    task: str
    setting: str = ""  # as in "utd=8", where another column tells methods apart


def is_table(path: Path) -> bool:
    """Returns whether the file has the name and the header of a table of results."""
    return path.suffix.lower() in SUFFIXES and has_header(path, _lacking)


def read_tables(paths: Sequence[Path], folder: Path | None = None) -> list[Method]:
    """Returns the methods in some tables.

    Args:
        paths: The files.
        folder: The folder that the user gave, if they did not name a file. It gives its name to
            the only method.

    Raises:
        UserError: If a file is not such a table, or is damaged.
    """
    parts = [(path, method) for path in paths for method in _methods_in(path)]
    owners = collections.Counter(
        key
        for _, method in parts
        for key in {(method.name, task, run.seed) for task, run in method.runs()}
    )
    # Two files with the same seed of the same task are two experiments, whatever they are called.
    clashing = {name for (name, *_), count in owners.items() if count > 1}
    per_file = collections.Counter(path for path, _ in parts)
    methods: dict[str, Method] = {}
    for path, part in parts:
        name = part.name
        if name in clashing:
            name = path.name if per_file[path] == 1 else f"{path.name}/{name}"
        whole = methods.get(name) or Method(name, {}, {})
        for task, runs in part.tasks.items():
            whole.tasks.setdefault(task, []).extend(runs)
            remarks = whole.sources[task].remarks if task in whole.sources else ()
            source = part.sources[task]
            whole.sources[task] = dataclasses.replace(source, remarks=remarks + source.remarks)
        methods[name] = whole.with_notes(*part.notes)
    if folder and len(methods) == 1:
        return [dataclasses.replace(x, name=folder.name) for x in methods.values()]
    return list(methods.values())


def _lacking(titles: Sequence[str]) -> list[str]:
    needs = {"a step (step, env_step or frame)": _STEPS, "a seed": _SEEDS}
    missing = [phrase for phrase, known in needs.items() if not set(known) & set(titles)]
    if not missing and not set(titles) - {"", *_STEPS, *_SEEDS, *_TASKS, *_METHODS}:
        return ["a score (return, reward or success)"]
    return missing


def _first(known: Sequence[str], titles: Sequence[str]) -> str | None:
    return next((x for x in known if x in titles), None)


def _scores_among(titles: Iterable[str], name: str) -> list[str]:
    """Returns the titles that may mean the score `name`, best first.

    That is the name itself, then the scores of evaluations, then the others.
    """
    known, ranks = _SCORES[name], {}
    for title in sorted(titles):
        bare, prefixes = _OF_AN_EVALUATION.subn("", plain(title))
        if bare in known and not (prefixes and bare == "value"):  # which may be a critic's
            ranks[title] = (title != name, not prefixes, known.index(bare))
    return sorted(ranks, key=ranks.__getitem__)


def _methods_in(path: Path) -> list[Method]:
    table = read_table_file(path, _lacking)
    if not table.lines:
        raise refusal(path, "it has no rows below its header")
    rows = _Rows(table)
    tasks = {key.task for key in rows.groups}
    # A file for each task lies in its method's folder. Any other file is named after its method.
    is_of_a_task = len(tasks) == 1 and spelling(path.stem).endswith(spelling(min(tasks)))
    is_of_a_seed = _NAMED_AFTER_A_SEED.fullmatch(path.stem)
    unnamed = path.parent.name if is_of_a_task or is_of_a_seed else path.stem
    methods: dict[str, Method] = {}
    for key in rows.groups:
        name = ", ".join(filter(None, (key.method or unnamed, key.setting)))
        method = methods.setdefault(name, Method(name, {}, {}, notes=tuple(table.notes)))
        method.tasks[key.task], remarks = rows.runs(key)
        method.sources[key.task] = Source(path, is_table=True, remarks=tuple(remarks))
    return list(methods.values())


class _Rows:
    """A table's rows, grouped by method and task, and made into runs.

    Attributes:
        groups: The numbers of the rows of each method on each task.
    """

    def __init__(self, table: TableFile) -> None:
        self._table, titles, count = table, list(table.columns), len(table.lines)
        step, seed, task = (_first(x, titles) for x in (_STEPS, _SEEDS, _TASKS))
        assert step is not None
        assert seed is not None
        self._steps, self._seeds = table.integers(step), table.integers(seed)
        naming = [x for x in titles if x in _METHODS]
        is_long = {"metric", "value"} <= set(titles)
        # A long table has a row for each metric, so a step repeats only within one metric.
        self._metrics = table.names("metric") if is_long else [""] * count
        used = {step, seed, task, *naming, *(("metric",) if is_long else ())}
        others = [x for x in titles if x not in used and not re.fullmatch(r"unnamed_\d+", x)]
        self._possible_settings = [x for x in others if x not in _EVERY_SCORE]
        self._values: dict[str, list[float]] = {}
        for title in others:
            read = table.floats if title in _EVERY_SCORE else table.floats_if_any
            if title != "step" and (values := read(title)) is not None:
                self._values[title] = values.tolist()
        table.require_one_meaning()
        self._also_called = self._usual_names()

        stem = "" if _NAMED_AFTER_A_SEED.fullmatch(table.path.stem) else table.path.stem
        tasks = table.names(task) if task else [stem] * count
        names = [table.names(x) for x in naming] or [[""] * count]
        groups: dict[tuple[str, ...], list[int]] = collections.defaultdict(list)
        for row, cells in enumerate(zip(tasks, *names, strict=True)):
            groups[cells].append(row)
        settings = [x for x in self._possible_settings if self._is_setting(x, groups.values())]
        self.groups: dict[_Key, list[int]] = collections.defaultdict(list)
        for (name, *words), rows in groups.items():
            method = ", ".join(dict.fromkeys(words))
            for row in rows:
                setting = ", ".join(f"{x}={table.columns[x][row]}" for x in settings)
                self.groups[_Key(method, name, setting)].append(row)

    def _usual_names(self) -> dict[str, str]:
        """Returns jaxrl's names for the table's scores, such as `return` for `avg_return`."""
        own = set(self._values)
        if self._metrics[0]:
            own = own - {"value"} | set(self._metrics)
        usual = {}
        for name in _SCORES:
            if found := _scores_among(own, name):
                usual[found[0]] = name
            if len(found) > 1:
                self._table.notes.append(
                    f"the {name} in {self._table.path.name} is taken to be {found[0]}, and not "
                    f"{' or '.join(found[1:])}. --metric chooses another."
                )
        return usual

    def _is_setting(self, title: str, groups: Iterable[list[int]]) -> bool:
        """Returns whether the column tells apart curves that begin with the same seed and step."""
        cells, is_telling = self._table.columns[title], False
        for rows in groups:
            first = min(self._steps[row] for row in rows)
            starts = (row for row in rows if self._steps[row] == first)
            copies = collections.Counter((self._seeds[row], self._metrics[row]) for row in starts)
            values = len({cells[row] for row in rows})
            if values > max(copies.values()):  # so it is a measurement, or names single runs
                return False
            is_telling |= values > 1
        return is_telling

    def runs(self, key: _Key) -> tuple[list[RunLog], list[str]]:
        """Returns a group's runs, and remarks on whatever in it is repeated or mixed."""
        by_seed: dict[int, dict[str, list[int]]] = {}
        for row in self.groups[key]:
            by_seed.setdefault(self._seeds[row], {}).setdefault(self._metrics[row], []).append(row)
        runs, remarks = [], dict[str, None]()
        for seed, by_metric in sorted(by_seed.items()):
            curves = [self._curves(rows) for rows in by_metric.values()]
            if any(len({self._steps[x] for x in c}) < len(c) for c in itertools.chain(*curves)):
                remarks["a run has a step twice, and the later row counts."] = None
            every = [self._run(seed, x) for x in itertools.zip_longest(*curves, fillvalue=())]
            different = list({_scores_of(run, self._also_called): run for run in every}.values())
            if len(different) < len(every):
                remarks["the table has exact copies of runs, and each counts once."] = None
            if len(different) > 1:
                remarks["different runs have the same seed, and each of them counts."] = None
            runs += different
        return runs, [*remarks, *self._mixed(self.groups[key])]

    def _curves(self, rows: list[int]) -> list[list[int]]:
        """Splits one seed's rows of one metric into curves, one for each copy of its first step."""
        steps = [self._steps[row] for row in rows]
        first = min(steps)
        count = steps.count(first)
        if count == 1:
            return [rows]
        curves: list[list[int]] = [[] for _ in range(count)]
        if steps[0] == first and steps != sorted(steps):  # one curve after the other
            numbers = itertools.accumulate(step == first for step in steps)
            for row, number in zip(rows, numbers, strict=True):
                curves[number - 1].append(row)
            return curves
        seen: collections.Counter[int] = collections.Counter()
        for row, step in zip(rows, steps, strict=True):
            curves[min(seen[step], count - 1)].append(row)
            seen[step] += 1
        return curves

    def _run(self, seed: int, curves: Sequence[Sequence[int]]) -> RunLog:
        by_step: dict[int, Row] = {}
        for row in itertools.chain(*curves):
            logged = by_step.setdefault(self._steps[row], {})
            for title, values in self._values.items():
                name = (self._metrics[row] or title) if title == "value" else title
                if self._table.columns[title][row]:
                    value = values[row] if math.isfinite(values[row]) else None
                    logged[name] = logged[self._also_called.get(name, name)] = value
        rows: list[Row] = [logged | {"step": step} for step, logged in sorted(by_step.items())]
        seconds = {k: 3600.0 * x["hour"] for k, x in by_step.items() if x.get("hour") is not None}
        return RunLog(seed, rows, seconds)

    def _mixed(self, rows: list[int]) -> Iterator[str]:
        """Yields a remark for each column that looks like a setting in which the seeds differ."""
        seeds = {self._seeds[row] for row in rows}
        has_curves = len({self._steps[row] for row in rows}) > 1
        for title in self._possible_settings:
            pairs = {(self._seeds[row], self._table.columns[title][row]) for row in rows}
            values = len({value for _, value in pairs})
            # A column that is constant along each curve, and that seeds share, is no measurement.
            is_setting = title in USUAL_SETTINGS or (has_curves and values < len(seeds))
            if is_setting and len(pairs) == len(seeds) and values > 1:
                yield f"runs with {plural(values, 'value')} of the column {title} are pooled."


def _scores_of(run: RunLog, scores: dict[str, str]) -> Hashable:
    """Returns a run's steps and scores, by which exact copies of it are recognised."""
    return tuple(
        tuple(x for x in row.items() if not scores or x[0] == "step" or x[0] in scores)
        for row in run.rows
    )
