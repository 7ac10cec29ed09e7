"""The configs of a study that trains trunks, and sweeps the branches that leave them."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from operator import getitem
from pathlib import Path
from typing import Any

from jaxrl.config import Config, inheritance, merged_values
from jaxrl.config.loading import config_over
from jaxrl.config.own_keys import own_keys_in, without_own_keys
from jaxrl.config.settings import fields_for
from jaxrl.config.sweeps import Sweep, parsed
from jaxrl.errors import UserError, name_seeds
from jaxrl.fields import dict_in
from jaxrl.storage.folder import ResultFolder

KEY = "branches"
NAME = "trunk"
_OF_BRANCHES = ("branch_step", "branch_parts", "branch_pause")


def split(values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns a study's values for its trunks, and those for their branches, which may be none."""
    if KEY in values and KEY in own_keys_in(values):
        return dict(values), {}
    shared = {key: value for key, value in values.items() if key != KEY}
    if (branches := values.get(KEY)) is None:
        return shared, {}
    if isinstance(branches, Sweep) and branches.kind == "variants":
        own: dict[str, Any] | None = {KEY: branches}
    else:
        own = dict_in(branches)
    if own is None:
        raise UserError(
            "branches must say what each branch changes, as in variants(fast={'updates_per_step': "
            "8}) or {'updates_per_step': grid(2, 8)}."
        )
    if shared.get("branch_from") is not None:
        raise UserError(
            "branches leave a trunk that the study trains, so it can have no branch_from. To "
            "branch from that folder, sweep the changes as in any study, under another key."
        )
    common = {key: shared.pop(key) for key in _OF_BRANCHES if key in shared}
    return shared, common | own or {"branch_step": None}


def branch_config(trunk: Config, trunk_name: str, changes: Mapping[str, Any]) -> Config:
    """Returns a branch's config. Until the trunk has a folder, `branch_from` is its name."""
    if changes.get("branch_step") is None:
        raise UserError("branches need a branch_step, at which they leave their trunk.")
    settings = trunk.settings
    flags = {x.name: getattr(settings, x.name) for x in fields_for(settings.mode)}
    for name in ("seed", "num_seeds", *own_keys_in({"algo": trunk.algo, **flags})):
        flags.pop(name, None)
    parent = {"algo": trunk.algo, **trunk.hyperparameters, **flags, "seeds": settings.all_seeds}
    given = merged_values({}, {key: x for key, x in changes.items() if "." not in key})
    config = config_over(parent, given | {"branch_from": trunk_name}, changes)
    if (step := config.settings.branch_step or 0) > settings.max_steps:
        raise UserError(
            f"branch_step is {step:,}, but the trunk ends at step {settings.max_steps:,}. Raise "
            "max_steps."
        )
    if others := set(config.settings.all_seeds) - set(settings.all_seeds):
        raise UserError(f"The trunk has no {name_seeds(others)}. Add seeds outside branches.")
    is_same_agent = config.algo == trunk.algo
    return config._replace(chosen=config.chosen | trunk.chosen) if is_same_agent else config


def keeping(trunk: Config, branches: Sequence[Config]) -> Config:
    """Returns the trunk's config, with checkpoints kept at the steps of its branches."""
    steps = {*trunk.settings.keep_steps, *(x.settings.branch_step or 0 for x in branches)}
    return trunk._replace(
        settings=dataclasses.replace(trunk.settings, keep_steps=(*sorted(steps),))
    )


def loader(folder: Path | None, additions: Sequence[str]) -> Callable[[Mapping[str, Any]], Config]:
    """Returns a function that loads a point's config, over that of any `branch_from`.

    The branches that have begun in the study's `folder` have recorded their parents' configs.
    `additions` are the command's dotted keys into dicts that the study's config does not set.
    """
    begun: dict[str, list[Path]] = collections.defaultdict(list)
    parents: dict[str, dict[str, Any]] = {}

    def parent_of(source: str) -> dict[str, Any]:
        if folder and not parents:
            for path in folder.glob("*/*/config.json"):
                settings = ResultFolder(path.parent).own_config().get("settings", {})
                if path.parent.parent.name != "previous":
                    begun[settings.get("branch_from")].append(path.parent)
        if source not in parents:
            parents[source] = inheritance.parent_values(source, begun[source])
        return parents[source]

    def load(values: Mapping[str, Any]) -> Config:
        given = merged_values({key: parsed(x) for key, x in values.items()}, {})
        source = inheritance.branch_flags_in(without_own_keys(given)).branch_from
        if not source:
            return config_over({}, given)
        # A dict that only dotted keys have made goes on top of the parent's, as in `jaxrl train`.
        dotted = {key: functools.reduce(getitem, key.split("."), given) for key in additions}
        made = merged_values({}, dotted)
        whole = {key: x for key, x in given.items() if key not in made or made[key] != x}
        return config_over(parent_of(source), whole, dotted)

    return load
