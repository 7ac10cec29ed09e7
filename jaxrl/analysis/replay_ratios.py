"""Joins the methods that differ in nothing but their replay ratio into series."""

import json
import re
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from jaxrl.analysis import counts
from jaxrl.analysis.readers.layouts import BESIDE_THE_METHOD
from jaxrl.analysis.runs import Method, listed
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
    rated = [
        (ratio, x) for x in summaries if x.scores and (ratio := ratio_of(x.method)) is not None
    ]
    if len({ratio for ratio, _ in rated}) < 2:
        return []
    groups: dict[str, list[tuple[Fraction, Summary]]] = {}
    siblings = [_key(x.method, with_parent=True) for _, x in rated]
    for pair, key in zip(rated, siblings, strict=True):
        # Branches of one trunk form a series. A branch without such siblings joins those whose
        # trunks differ from its own only in their ratio.
        if siblings.count(key) == 1:
            key = _key(pair[1].method, with_parent=False)
        groups.setdefault(key, []).append(pair)
    found: list[Series] = []
    for group in groups.values():
        ratios, members = map(list, zip(*sorted(group, key=lambda pair: pair[0]), strict=True))
        name = _common_name([x.method for x in members])
        if any(x.name == name for x in found):
            name = listed(x.name for x in members)
        found.append(Series(name, ratios, members))
    return found


def _key(method: Method, with_parent: bool) -> str:
    """Returns a text that the methods of one series share."""
    recipes = {
        task: (_recipe(x.config), x.lineage.forks[:1] if with_parent else _trunks(x.config))
        for task, x in method.sources.items()
    }
    return json.dumps(recipes, sort_keys=True)


def _trunks(config: Mapping[str, Any]) -> list[object]:
    """Describes a branch's ancestors. An ancestor's ratio counts only if the branch changed it."""
    if not (branch := config.get("branch")):
        return []
    parent = branch["parent"]
    before, after = (counts.replay_ratio(x["settings"]) for x in (parent, config))
    changed_from = None if before == after else str(before)
    return [_recipe(parent), branch["step"], changed_from, *_trunks(parent)]


def _recipe(config: Mapping[str, Any]) -> dict[str, object]:
    """Returns all that defines a method, without its replay ratio."""
    settings = config["settings"]
    left_out = {*BESIDE_THE_METHOD, *_OF_THE_RATIO} - {"prefill", "init_from"}
    if settings.get("resets"):
        left_out.discard("reset_interval")
    kept = {name: x for name, x in settings.items() if name not in left_out and x is not None}
    return kept | {key: config[key] for key in ("algo", "hyperparameters")}


def _common_name(methods: Sequence[Method]) -> str:
    """Names a series: by the labels that a study's methods share, or as "rr1 to rr8"."""
    names = [x.name for x in methods]
    labels = [name.split(", ") for name in names]
    if shared := [x for x in labels[0] if all(x in others for others in labels)]:
        return ", ".join(shared)
    if all(any(f"{key}=" in name for key in _OF_THE_RATIO) for name in names):
        return str(next(iter(methods[0].sources.values())).config["algo"])
    if len({tuple(re.split(r"\d+(?:[./]\d+)?", name)) for name in names}) > 1:
        return listed(names)
    return f"{names[0]} to {names[-1]}"
