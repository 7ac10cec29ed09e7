"""Joins the methods that differ in nothing but their replay ratio into series."""

import json
import re
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from jaxrl.analysis import counts
from jaxrl.analysis.readers.layouts import BESIDE_THE_METHOD
from jaxrl.analysis.runs import Method, Source, listed
from jaxrl.analysis.summary import Summary

_OF_THE_RATIO = ("updates_per_step", "steps_per_epoch", "updates_per_epoch")


class Series(NamedTuple):
    """One algorithm's scores at rising replay ratios."""

    name: str
    ratios: list[Fraction]
    summaries: list[Summary]


def ratio_of(method: Method) -> Fraction | None:
    """Returns the updates per transition, if they are known and the same on all tasks."""
    ratios = {counts.replay_ratio(source.settings) for source in method.sources.values()}
    return ratios.pop() if len(ratios) == 1 else None


def series_of(summaries: Sequence[Summary]) -> list[Series]:
    """Returns the series, or none if the scored methods all have the same ratio."""
    groups: dict[str, list[tuple[Fraction, Summary]]] = {}
    for x in summaries:
        if x.scores and (ratio := ratio_of(x.method)) is not None:
            recipes = {task: _recipe(source) for task, source in x.method.sources.items()}
            groups.setdefault(json.dumps(recipes, sort_keys=True), []).append((ratio, x))
    if len({ratio for group in groups.values() for ratio, _ in group}) < 2:
        return []
    found: list[Series] = []
    for group in groups.values():
        ratios, members = map(list, zip(*sorted(group, key=lambda pair: pair[0]), strict=True))
        name = _common_name([x.method for x in members])
        if any(x.name == name for x in found):
            name = listed(x.name for x in members)
        found.append(Series(name, ratios, members))
    return found


def _recipe(source: Source) -> dict[str, object]:
    """Returns all that defines a method, without its replay ratio."""
    settings = source.settings
    left_out = {*BESIDE_THE_METHOD, *_OF_THE_RATIO} - {"prefill", "init_from"}
    if settings.get("resets"):
        left_out.discard("reset_interval")
    kept = {name: x for name, x in settings.items() if name not in left_out and x is not None}
    learner = {key: source.config[key] for key in ("algo", "hyperparameters")}
    return kept | learner | {"branch_from": source.lineage.forks[:1]}


def _common_name(methods: Sequence[Method]) -> str:
    """Names a series: by the labels that a study's methods share, or with * for their numbers."""
    names = [x.name for x in methods]
    labels = [name.split(", ") for name in names]
    if shared := [x for x in labels[0] if all(x in others for others in labels)]:
        return ", ".join(shared)
    if all(any(f"{key}=" in name for key in _OF_THE_RATIO) for name in names):
        return str(next(iter(methods[0].sources.values())).config["algo"])
    pieces = [re.split(r"(\d+(?:[./]\d+)?)", name) for name in names]
    if len({tuple(x[::2]) for x in pieces}) > 1:
        return listed(names)
    return "".join(x[0] if len(set(x)) == 1 else "*" for x in zip(*pieces, strict=True))
