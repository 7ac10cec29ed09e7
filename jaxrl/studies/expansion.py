"""From a config with sweeps to its points: plain configs, named by method and task."""

import dataclasses
import functools
import itertools
import operator
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxrl.config import Config, merged_values, sequences, task_name, task_of
from jaxrl.config.own_keys import own_keys_in
from jaxrl.config.sweeps import Sweep, sweeps_in
from jaxrl.errors import UserError
from jaxrl.schedules import in_words, is_meant_as_schedule, is_schedule
from jaxrl.studies import trunks

MOST_POINTS = 10_000
TASK_KEYS = ("env_name", "env_kwargs", "dataset", "validation_dataset", "family", "tasks")
_TAKES_A_DICT = re.compile(r"env_kwargs|interventions|callbacks|sampler|optimizer|\w+_network")
_SEED_KEYS = ("seed", "seeds")
_ABOUT_SEEDS = (*_SEED_KEYS, "num_seeds")


@dataclasses.dataclass(frozen=True)
class Point:
    """One choice of all the swept values."""

    config: Config
    method: str
    task: str
    search: str | None  # the method's name without its draw
    values: dict[str, Any]  # the swept values, by key
    trunk: str | None = None  # the name of the point that this one branches from

    @property
    def name(self) -> str:
        return f"{self.method} on {self.task}"


@dataclasses.dataclass(frozen=True)
class _Cell:
    """A config in which some sweeps have been replaced by values, with the labels of those."""

    config: Mapping[str, Any]
    method: tuple[str, ...] = ()
    task: tuple[str, ...] = ()
    values: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    draw: int | None = None


def expand(
    values: Mapping[str, Any],
    overrides: Mapping[str, Any],
    draws: int | None,
    search_seed: int,
    folder: Path | None = None,
    additions: Sequence[str] = (),
) -> list[Point]:
    """Returns a point for each cell of the grids, or `draws` points if it has random sweeps.

    `overrides` were merged into `values` already, and win over the keys of variants too. Points
    with a `branch_from` that have begun in `folder` no longer need their parent. `additions` are
    the dotted overrides that add to such a parent's dicts.
    """
    if "seeds" in overrides:
        values = {key: x for key, x in values.items() if key not in ("seed", "num_seeds")}

    def cells(config: Mapping[str, Any], overrides: Mapping[str, Any]) -> Iterator[_Cell]:
        for cell in _crossed(_Cell(_with_seeds_merged(config)), overrides):
            yield from _drawn(cell, overrides, draws, search_seed)

    def every_point() -> Iterator[Point]:
        shared, of_branches = trunks.split(values)
        branches = (
            list(itertools.islice(cells(of_branches, {}), MOST_POINTS)) if of_branches else []
        )
        load = trunks.loader(folder, additions)
        for cell in cells(shared, overrides):
            point = _point(cell, load)
            yield from _with_branches(point, cell, branches) if branches else [point]

    points = list(itertools.islice(every_point(), MOST_POINTS + 1))
    if len(points) > MOST_POINTS:
        raise UserError(f"The study has more than {MOST_POINTS:,} points. Split it into several.")
    if draws and not any(point.search for point in points):
        raise UserError("draws needs a choice, uniform or log_uniform to draw from.")
    _require_distinct_names(points)
    return points


def _with_seeds_merged(values: Mapping[str, Any]) -> dict[str, Any]:
    """Turns a grid of seeds into a list, since seeds are the runs of one point."""
    merged = dict(values)
    for key in _SEED_KEYS:
        if isinstance(sweep := merged.get(key), Sweep):
            if sweep.kind != "grid" or "num_seeds" in merged:
                raise UserError("Seeds can be swept only as a grid, and without num_seeds.")
            del merged[key]
            groups = (x if isinstance(x, list | tuple) else [x] for x in sweep.values)
            merged["seeds"] = list(itertools.chain(*groups))
    return merged


def _crossed(cell: _Cell, overrides: Mapping[str, Any]) -> Iterator[_Cell]:
    """Yields a cell for each combination of the grids and variants."""
    grids = [(path, sweep) for path, sweep in sweeps_in(cell.config) if not sweep.is_random]
    if not grids:
        yield cell
        return
    # Variants go first, since they may replace other sweeps.
    path, sweep = min(grids, key=lambda found: found[1].kind != "variants")
    if sweep.kind == "grid":
        for value in sweep.values:
            yield from _crossed(_with_value(cell, path, value), overrides)
        return
    if len(path) > 1:
        raise UserError(f"variants set whole keys, so they cannot be inside {path[0]}.")
    is_task = all(
        x.keys() & _task_keys({**cell.config, **x}) and "algo" not in x for x in sweep.values
    )
    overridden = {*overrides, *(_ABOUT_SEEDS if overrides.keys() & _ABOUT_SEEDS else ())}
    for label, group in zip(sweep.labels, sweep.values, strict=True):
        rest = {key: value for key, value in cell.config.items() if key != path[0]}
        own = {key: x for key, x in group.items() if key not in overridden}
        nested = {key: x for key, x in overrides.items() if key.split(".")[0] in own}
        config = _with_seeds_merged(rest | merged_values(own, nested))
        method = cell.method if is_task else (*cell.method, label)
        task = (*cell.task, label) if is_task else cell.task
        yield from _crossed(_Cell(config, method, task, cell.values), overrides)


def _task_keys(config: Mapping[str, Any]) -> set[str]:
    """Returns the keys that choose the task. `tasks` may instead be a field of the user's agent."""
    return set(TASK_KEYS) - (own_keys_in(config) if "tasks" in config else set())


def _with_value(cell: _Cell, path: Sequence[str], value: Any, is_named: bool = True) -> _Cell:
    """Returns the cell with `value` at `path`. If `is_named`, the cell's name shows the value."""

    def put(values: Mapping[str, Any], keys: Sequence[str]) -> dict[str, Any]:
        return {**values, keys[0]: put(values[keys[0]], keys[1:]) if keys[1:] else value}

    key = ".".join(path)
    shown = os.fspath(value) if isinstance(value, os.PathLike) else value
    cell = dataclasses.replace(cell, config=put(cell.config, path))
    is_task = path[0] in _task_keys(cell.config)
    if not is_task or not is_named:
        cell = dataclasses.replace(cell, values={**cell.values, key: shown})
    if not is_named:
        return cell
    text = task_name(shown) if key in ("dataset", "family") and shown else _short(shown)
    # A schedule's `end` would not say whose it is.
    around = functools.reduce(operator.getitem, path[:-1], cell.config)
    name = ".".join(path[-2:]) if is_meant_as_schedule(around) else path[-1]
    label = text if key in ("algo", "env_name", "dataset", "family") else f"{name}={text}"
    label = sequences.in_words(value) if is_task and key == "tasks" else label
    if is_task:
        return dataclasses.replace(cell, task=(*cell.task, label))
    return dataclasses.replace(cell, method=(*cell.method, label))


def _short(value: Any) -> str:
    if is_schedule(value):
        return in_words(value)
    if isinstance(value, list | tuple):
        return "x".join(map(_short, value))
    if isinstance(value, Mapping):
        return "+".join(f"{key}={_short(x)}" for key, x in value.items())
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _drawn(
    cell: _Cell, overrides: Mapping[str, Any], draws: int | None, seed: int
) -> Iterator[_Cell]:
    """Yields a cell for each draw of the random sweeps, or the cell itself if it has none."""
    sweeps = list(sweeps_in(cell.config))
    if not sweeps:
        yield cell
        return
    if draws is None:
        raise UserError(f"{'.'.join(sweeps[0][0])} is drawn at random. Say how often, as draws.")
    for number in range(draws):
        drawn = dataclasses.replace(cell, draw=number)
        for path, sweep in sweeps:
            value = sweep.draw(seed, ".".join(path), number)
            settings = {path: value}
            is_one_value = is_meant_as_schedule(value) or _TAKES_A_DICT.fullmatch(path[0])
            if isinstance(value, Mapping) and not is_one_value:  # several keys
                rest = {key: x for key, x in drawn.config.items() if key != path[0]}
                drawn = dataclasses.replace(drawn, config=rest)
                settings = {(key,): x for key, x in value.items() if key not in overrides}
            for keys, x in settings.items():
                if ".".join(keys) in drawn.values:
                    raise UserError(f"{'.'.join(keys)} is set by two sweeps. Keep one of them.")
                drawn = _with_value(drawn, keys, x, is_named=False)
        yield drawn


def _with_branches(trunk: Point, cell: _Cell, branches: Sequence[_Cell]) -> Iterator[Point]:
    """Yields a trunk and then its branches, which keep its task's name whatever they change."""
    named = [trunk.method] if cell.method or cell.draw is not None else []
    trunk = dataclasses.replace(trunk, method=", ".join([*named, trunks.NAME]))
    points = []
    for branch in branches:
        method = ", ".join([*named, *branch.method, *branch.task]) or "branch"
        method = f"{method}, branch" if [method] == named else method
        search = None if branch.draw is None else method
        method = f"{method}, draw {branch.draw}" if search else method
        try:
            config = trunks.branch_config(trunk.config, trunk.name, branch.config)
        except UserError as error:
            raise UserError(f"In {method}: {error}") from error
        values = trunk.values | dict(branch.values)
        points.append(Point(config, method, trunk.task, search, values, trunk.name))
    yield dataclasses.replace(
        trunk, config=trunks.keeping(trunk.config, [x.config for x in points])
    )
    yield from points


def _point(cell: _Cell, load: Callable[[Mapping[str, Any]], Config]) -> Point:
    try:
        config = load(cell.config)
    except UserError as error:
        where = ", ".join((*cell.method, *cell.task))
        raise UserError(f"In {where}: {error}" if where else str(error)) from error
    is_named = any("=" not in label or " then " in label for label in cell.task)
    task = ", ".join(cell.task if is_named else (task_of(config.settings), *cell.task))
    method = ", ".join(cell.method) or config.algo
    if cell.draw is None:
        return Point(config, method, task, None, dict(cell.values))
    return Point(config, f"{method}, draw {cell.draw}", task, method, dict(cell.values))


def _require_distinct_names(points: Sequence[Point]) -> None:
    names = sorted(point.name for point in points)
    for name, following in itertools.pairwise(names):
        if name == following:
            raise UserError(
                f"Two points would both be {name}. Remove a repeated value, or give them names of "
                "their own with variants."
            )


def folder_name(text: str) -> str:
    """Turns `resets=True, draw 3` into `resets=True,draw_3`, which never starts with . or -."""
    safe = re.sub(r"[^\w.,=+-]+|^[.-]", "_", text.replace(", ", ","))
    return safe.encode()[:120].decode(errors="ignore")
