"""Gives a config the defaults that its folder began with, where those have changed since."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from jaxrl.agents import agent_class
from jaxrl.config import Config
from jaxrl.config.changed_defaults import Change, NewDefault, changes_of, edition_of
from jaxrl.config.inheritance import BRANCH_KEYS
from jaxrl.config.settings import Settings, stored_settings
from jaxrl.launch.description import as_json
from jaxrl.plasticity import Intervention, Regularizer
from jaxrl.plasticity.plans import INTERVENTIONS
from jaxrl.storage.folder import ResultFolder
from jaxrl.system.plugins import find_class


class _Recorded(NamedTuple):
    edition: int
    values: Mapping[str, Any]  # hyperparameters, settings, or an intervention's options


def with_kept_defaults(
    config: Config, stored: Sequence[Mapping[str, Any]]
) -> tuple[Config, list[str]]:
    """Fills in the earlier value of each changed default that the user has left alone.

    Args:
        config: The config of this launch.
        stored: The config.json of the folder to continue, or those of all a study's folders. A
            study keeps a default for its new points too, since a report pools a method's tasks.
            Without any, the agent keeps the defaults of the folder that `init_from` names, and a
            branch keeps all its parent's.

    Returns:
        The config to train with, and a note for each value that was kept.
    """
    notes: list[str] = []

    def kept(
        what: str, changes: Iterable[Change], chosen: Iterable[str], records: list[_Recorded]
    ) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for change in changes:
            is_open = change.key not in {*chosen, *values}
            if is_open and any(_began_before(change, record) for record in records):
                values[change.key] = change.before
                if change.reason:
                    notes.append(_note(what, change))
        return values

    config = _as_stored_branch(_without_foreign_keys(config), stored, notes)
    algo, settings = config.algo, config.settings
    if settings.branch_from and not stored and (parent := origin_config(settings)):
        stored = [parent]
    origin = {} if stored else origin_config(settings)
    if not (stored or origin):
        return config, notes
    same_agent = [
        _Recorded(edition_of(x), x["hyperparameters"])
        for x in stored
        if (x["algo"], x["settings"].get("algo_label")) == (algo, settings.algo_label)
    ]
    if origin:  # of any algorithm, since a subclass reads the same networks
        same_agent = [_Recorded(edition_of(origin), origin["hyperparameters"])]
    cls = agent_class(algo)
    agent_changes = [*changes_of(cls), *_of_packaged_config(config)]
    hyperparameters = config.hyperparameters | kept(algo, agent_changes, config.chosen, same_agent)
    # Networks that were trained with a mask take it as an input, so they go on with it.
    was_masked = any(record.values.get("action_mask") is True for record in same_agent)
    if settings.init_from and was_masked and "action_mask" in cls.__dataclass_fields__:
        hyperparameters = {"action_mask": True} | hyperparameters

    interventions = dict(settings.interventions or {})
    for name, entry in interventions.items():
        if not isinstance(entry, Mapping):
            continue  # switched off, or a mistake that `Plan` will refuse
        kind = str(entry.get("kind", name))
        if same_kind := _of_kind(kind, stored):
            made = find_class("kind", kind, INTERVENTIONS, Intervention, Regularizer)
            interventions[name] = {**entry, **kept(name, changes_of(made), entry, same_kind)}

    every = [_Recorded(edition_of(x), x["settings"]) for x in stored]
    flags = kept("training", changes_of(Settings), config.chosen, every)
    settings = dataclasses.replace(settings, interventions=interventions or None, **flags)
    return config._replace(hyperparameters=hyperparameters, settings=settings), notes


def origin_config(settings: Settings) -> dict[str, Any]:
    """Returns the config.json of the folder that the networks come from. It may be {}."""
    source = settings.branch_from or settings.init_from
    return ResultFolder(source).own_config() if source else {}


def _without_foreign_keys(config: Config) -> Config:
    """Drops the hyperparameters that a branch has inherited, but that its own agent lacks."""
    if config.settings.branch_from is None:
        return config
    known = {*config.chosen, *(x.name for x in dataclasses.fields(agent_class(config.algo)))}
    values = {key: x for key, x in config.hyperparameters.items() if key in known}
    return config._replace(hyperparameters=values)


def _as_stored_branch(
    config: Config, stored: Sequence[Mapping[str, Any]], notes: list[str]
) -> Config:
    """Lets a command without `branch_from` go on with a branch's folder, as with any other."""
    if config.settings.branch_from or len(stored) != 1 or not stored[0].get("branch"):
        return config
    theirs = stored_settings(stored[0]["settings"])
    notes.append(f"These runs branched from {theirs.branch_from} at step {theirs.branch_step:,}.")
    flags = {name: getattr(theirs, name) for name in BRANCH_KEYS}
    return config._replace(settings=dataclasses.replace(config.settings, **flags))


def _of_packaged_config(config: Config) -> list[Change]:
    return [
        Change(config.algo, key, value.before, value.edition, value.reason)
        for key, value in config.hyperparameters.items()
        if isinstance(value, NewDefault)
    ]


def _of_kind(kind: str, stored: Sequence[Mapping[str, Any]]) -> list[_Recorded]:
    return [
        _Recorded(edition_of(x), options)
        for x in stored
        for options in (x["settings"].get("interventions") or {}).values()
        if isinstance(options, Mapping) and options.get("kind") == kind
    ]


def _began_before(change: Change, record: _Recorded) -> bool:
    """Returns whether a folder is older than the change, and has the default of its time."""
    before = as_json({change.key: change.before})[change.key]
    return record.edition < change.edition and record.values.get(change.key, before) == before


def _note(what: str, change: Change) -> str:
    return (
        f"{what} goes on with {change.key} {change.before!r}, the default when it began training. "
        f"{change.reason} A new experiment gets the new default."
    )
