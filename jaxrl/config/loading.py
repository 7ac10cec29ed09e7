"""Merges a config with the caller's overrides, and checks the result."""

import ast
import difflib
import re
from collections.abc import Container, Mapping
from dataclasses import fields, replace
from typing import Any, NamedTuple

from jaxrl.config import inheritance
from jaxrl.config.changed_defaults import NewDefault
from jaxrl.config.flag_types import MAX_COUNTER
from jaxrl.config.own_keys import own_keys_in, without_own_keys
from jaxrl.config.replay_ratio import with_whole_ratio
from jaxrl.config.sequences import with_sequence, with_what_follows
from jaxrl.config.settings import DEFAULT_ENV, Settings, fields_for, mode_of
from jaxrl.config.sources import ConfigSource, read_source
from jaxrl.config.sweeps import Sweep, parsed, sweeps_in
from jaxrl.errors import UserError, is_environment, not_a_maker, unknown_name
from jaxrl.fields import checked_values, require_shallow
from jaxrl.schedules import EXAMPLE, UNITS
from jaxrl.streams import MAX_SEED
from jaxrl.system.files import user_path
from jaxrl.system.plugins import reference_to, references_in

DEFAULT_CONFIGS = {
    "online": "configs/sac_default.py",
    "offline": "configs/td3_bc_default.py",
    "regression": "configs/hyperzero_default.py",
}
SETTING_NAMES = tuple(field.name for field in fields(Settings))
_NEEDS = {
    "online": "is for online training",
    "offline": "needs a --dataset",
    "regression": "needs a --family",
}
_ABOUT_PRIORITIES = {"priority_exponent", "importance_exponent", "importance_updates"}
_ABOUT_DATA = {"n_trajectories", "data_seed", "columns"}
_EXCLUSIVE = (
    ("validation_fraction", "validation_dataset"),
    ("updates_per_step", "updates_per_epoch"),
    ("prioritized", "sampler"),
)

# The keys whose value may be a class or a function, in place of its `module:name`.
_NAMES_CODE = re.compile(r"algo|env_name|kind|sampler|goal_outcome|\w+_network")


class Config(NamedTuple):
    """A loaded config: the algorithm's name, its hyperparameters, and the checked settings."""

    algo: str
    hyperparameters: dict[str, Any]  # not checked yet: only the agent's class knows them
    settings: Settings
    chosen: frozenset[str] = frozenset()  # the keys whose values were given, and are no defaults

    @property
    def script_classes(self) -> list[str]:
        """The config's code from the running script or notebook. No other process can import it."""
        parts = [self.settings.interventions, self.settings.sampler, self.settings.callbacks]
        every = references_in([self.algo, self.hyperparameters, *parts, self.settings.goal_outcome])
        return [reference for reference in every if "__main__:" in reference]


def load_config(source: ConfigSource | None, overrides: Mapping[str, Any]) -> Config:
    """Merges a path, packaged name or mapping with `overrides`, which win. Imports no JAX.

    With `branch_from`, both lie over the config of that folder.
    """
    if source is None:
        # An algorithm that is named alone gets its own defaults, not those of SAC's file.
        is_named = "algo" in overrides or overrides.get("branch_from") is not None
        source = {} if is_named else DEFAULT_CONFIGS[mode_of(overrides)]
    given = merged_values(source, {key: x for key, x in overrides.items() if "." not in key})
    _refuse_sweeps(given, overrides)
    branch = inheritance.branch_flags_in(without_own_keys(given))
    if branch.branch_from is None:
        return config_over({}, given, overrides)
    names = ("save_dir", "algo_label", "start_from_scratch")
    place = Settings(**checked_values(Settings, {x: given[x] for x in names if x in given}, "flag"))
    given["save_dir"] = place.save_dir or inheritance.default_folder(branch, place.algo_label)
    own_folders = [] if place.start_from_scratch else [user_path(given["save_dir"])]
    return config_over(inheritance.parent_values(branch.branch_from, own_folders), given, overrides)


def config_over(
    parent: Mapping[str, Any], given: Mapping[str, Any], overrides: Mapping[str, Any] = {}
) -> Config:
    """Returns the checked config of the `given` values, with the `parent`'s for what they lack.

    Only the keys of `overrides` that have a dot are applied.
    """
    _refuse_sweeps(given, overrides)
    inherited = inheritance.beneath(given, parent) if parent else {}
    values = _with_dotted(inherited | dict(given), overrides)
    own = own_keys_in(values)
    if parent and (hidden := own.intersection(inheritance.BRANCH_KEYS)):
        raise UserError(
            f"{values['algo']} has a hyperparameter {min(hidden)}, which hides the flag of that "
            "name. Rename it to branch this agent's runs."
        )
    flags = {key: value for key, value in values.items() if key not in own}
    branch = inheritance.branch_flags_in(flags)
    values |= {key: getattr(branch, key) for key in inheritance.BRANCH_KEYS if key in flags}
    return _checked(values, own, inherited.keys() - {key.partition(".")[0] for key in overrides})


def _refuse_sweeps(values: Mapping[str, Any], overrides: Mapping[str, Any] = {}) -> None:
    """Refuses a sweep, except under a key where dotted `overrides` may yet replace it."""
    open_keys = {key.partition(".")[0] for key in overrides if "." in key}
    sweeps = sweeps_in({key: parsed(x) for key, x in values.items() if key not in open_keys})
    if swept := [".".join(path) for path, _ in sweeps]:
        raise UserError(f"{swept[0]} is a sweep. Run this config with `jaxrl study`.")


def _checked(values: dict[str, Any], own: frozenset[str], inherited: Container[str]) -> Config:
    _refuse_sweeps(values)
    algo = values.pop("algo", None)
    if not isinstance(algo, str):
        raise UserError("The config must set algo to a name such as 'sac', or to 'module:Class'.")
    given = (key for key in values if key not in inherited)
    chosen = frozenset(key for key in given if not isinstance(values[key], NewDefault))
    flags = {name: values.pop(name) for name in SETTING_NAMES if name in values.keys() - own}
    if "callbacks" in flags:  # an override may have added one by its kind alone
        flags["callbacks"] = _callbacks_by_name(flags["callbacks"])
    flags = with_sequence(with_whole_ratio(flags))
    settings = _settings(checked_values(Settings, flags, "setting"))
    if settings.seed + settings.num_seeds - 1 > MAX_SEED:
        raise UserError(f"seed + num_seeds goes past the largest seed, {MAX_SEED}.")
    if max(settings.most_updates, settings.max_steps * settings.num_envs) > MAX_COUNTER:
        raise UserError(
            f"max_steps × updates_per_step and max_steps × num_envs must be at most {MAX_COUNTER}."
        )
    if settings.replay_buffer_size < settings.num_envs:
        raise UserError("replay_buffer_size must be at least num_envs.")
    return Config(algo, values, settings, chosen)


def read_config(source: ConfigSource, **overrides: Any) -> dict[str, Any]:
    """Reads a config into a dict, for another config to build on. Its values are not checked.

    Args:
        source: A path, a packaged name such as "sac_default", or a mapping.
        **overrides: Keys to add or to replace.

    Returns:
        The config's keys and values. A class or a function is given as its `module:name`.

    Raises:
        UserError: If the config cannot be found or run.
    """
    return merged_values(source, overrides)


def merged_values(source: ConfigSource, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the config's keys with the overrides applied, and checks no value."""
    values = read_source(source)
    for key, value in (*values.items(), *overrides.items()):
        require_shallow(key, value)
    values, overrides = _with_one_seed_form(values), _with_one_seed_form(dict(overrides))
    if "seed" in overrides or "num_seeds" in overrides:
        values.pop("seeds", None)
    of_a_sequence = {key for key in ("tasks", "steps_per_task") if _literal(overrides.get(key))}
    if of_a_sequence and of_a_sequence - own_keys_in(values | overrides):
        values.pop("max_steps", None)  # it follows from them
    values |= {key: value for key, value in overrides.items() if "." not in key}
    if "callbacks" in values and "callbacks" not in own_keys_in(values):
        values["callbacks"] = _callbacks_by_name(values["callbacks"])
    values = {key: _with_code_by_name(key, value) for key, value in values.items()}
    return _with_dotted(values, overrides)


def _with_dotted(values: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Applies the overrides of inner keys, such as `interventions.redo.threshold`."""
    for key in sorted(key for key in overrides if "." in key):
        require_shallow(key, overrides[key])
        _refuse_mistyped_switch(values, key, overrides[key])
        values = _with_nested(values, key.split("."), _literal(overrides[key]))
    return {key: _with_code_by_name(key, value) for key, value in values.items()}


def _refuse_mistyped_switch(values: Mapping[str, Any], key: str, value: Any) -> None:
    """Refuses `interventions.rest=None`, which would leave the entry `reset` switched on.

    A name that is like none of the entries passes, so that one command can serve several configs.
    """
    group, _, name = key.partition(".")
    if group not in ("interventions", "callbacks") or "." in name or _literal(value) is not None:
        return
    entries = _literal(values.get(group))
    names = list(map(str, entries)) if isinstance(entries, Mapping) else []
    if name not in names and difflib.get_close_matches(name.lower(), map(str.lower, names)):
        raise unknown_name(f"entry of {group}", name, names)


def _callbacks_by_name(given: Any) -> Any:
    """Returns callbacks as `{name: {"kind": ..., option: ...}}`, from any of the shorter forms.

    A callback without options may be its kind alone. One in a list, or by itself, is named after
    its class or function.
    """
    given = _literal(given)
    if isinstance(given, str):
        given = given if given.lstrip().startswith("{") else given.split(",")
    elif callable(given) or (isinstance(given, Mapping) and "kind" in given):
        given = [given]
    if isinstance(given, Mapping):
        return {name: _callback_entry(entry) for name, entry in given.items()}
    if not isinstance(given, list | tuple):
        return given  # None, a sweep, or a mistake that the setting's type will refuse
    named = {}
    for entry in map(_callback_entry, given):
        if not (isinstance(entry, Mapping) and "kind" in entry):
            raise UserError(f"Each callback in a list needs a kind, but one is {entry!r}.")
        name = str(entry["kind"]).rpartition(":")[2]
        if name in named:
            raise UserError(f"callbacks lists {name} twice. Use a dict, with a name for each.")
        named[name] = entry
    return named


def _callback_entry(given: Any) -> Any:
    entry = {"kind": given} if callable(given) or isinstance(given, str) else given
    return _with_code_by_name("callback", entry)


def _with_code_by_name(key: str, value: Any) -> Any:
    """Replaces each class or function within a config's value by its `module:name`."""
    if isinstance(value, Sweep):
        return replace(value, values=tuple(_with_code_by_name(key, x) for x in value.values))
    if isinstance(value, Mapping) and not key.endswith(("env_kwargs", "tasks")):
        return {inner: _with_code_by_name(str(inner), x) for inner, x in value.items()}
    if key == "env_name" and is_environment(value):
        raise not_a_maker("env_name")
    return reference_to(value) if callable(value) and _NAMES_CODE.fullmatch(key) else value


def _with_nested(values: Any, keys: list[str], value: Any) -> dict[str, Any]:
    """Sets an inner key, as in `--config.interventions.redo.threshold=0.1`."""
    values = _literal(values)
    if isinstance(values, str):  # a part that was given by its name alone
        values = {"kind": values}
    if isinstance(values, float) and keys[0] in ("kind", "start", "end", *UNITS):
        raise UserError(
            f"{keys[0]} cannot be set within {values!r}, which is a number. To give it a schedule, "
            f'write all of it, as in --config.actor_lr="{EXAMPLE}".'
        )
    values = values or {}
    if not isinstance(values, Mapping):
        raise UserError(f"{keys[0]} cannot be set within {values!r}, which is not a dict.")
    key, *inner = keys
    return {**values, key: _with_nested(values.get(key), inner, value) if inner else value}


def _literal(value: Any) -> Any:
    """Reads command-line text as a sweep or a Python value. Anything else stays as it is."""
    value = parsed(value)
    try:
        return ast.literal_eval(value) if isinstance(value, str) else value
    except (ValueError, SyntaxError, TypeError):
        return {"true": True, "false": False}.get(value, value)


def task_of(settings: Settings) -> str:
    """Returns a short name for the environment, dataset or family that is learned from."""
    if settings.tasks:  # by the first alone, so that adding tasks goes on in the same folder
        return f"sequence from {settings.tasks[0]['name']}"
    source = settings.dataset or settings.family
    return task_name(source) if source else str(settings.env_name)


def task_name(dataset: str) -> str:
    """Returns a dataset's short name: that of its file or folder, or else its whole id."""
    path = user_path(dataset)
    if path.is_file():
        return path.stem
    return path.resolve().name if path.is_dir() else dataset


def _settings(flags: dict[str, Any]) -> Settings:
    """Refuses flags that would have no effect, and fills in what depends on the others."""
    mode = mode_of(flags)
    if mode == "online":  # where no dataset standardises them, so an offline config may say False
        flags = {name: x for name, x in flags.items() if name != "normalize_observations"}
    given = {name for name, value in flags.items() if value != getattr(Settings, name)}
    fitting = {field.name for field in fields_for(mode)}
    # In the order of declaration, in which a flag comes before those that refine it.
    if misplaced := [name for name in SETTING_NAMES if name in given - fitting]:
        home = Settings.__dataclass_fields__[misplaced[0]].metadata["only"][0]
        reason = "has no part in a regression" if mode == "regression" else _NEEDS[home]
        where = "offline, with a --dataset" if (mode, home) == ("offline", "online") else "here"
        raise UserError(f"{misplaced[0]} {reason}, and would have no effect {where}.")
    if "prioritized" not in given and (idle := given & _ABOUT_PRIORITIES):
        raise UserError(f"{min(idle)} has no effect without --prioritized.")
    for first, second in _EXCLUSIVE:
        if given >= {first, second} and flags[first] and flags[second]:
            raise UserError(f"Give either {first} or {second}, but not both.")
    if mode == "online" and "prefill" not in given and given & _ABOUT_DATA:
        raise UserError("n_trajectories, data_seed and columns need a --dataset, or --prefill.")
    flags = with_what_follows(flags)
    if flags.get("env_name") is None and mode != "regression":
        flags |= {"env_name": DEFAULT_ENV} if mode == "online" else {"eval_interval": 0}
    settings = Settings(**flags)
    if settings.eval_env_kwargs and not settings.eval_interval:
        raise UserError("eval_env_kwargs has no effect with an eval_interval of 0.")
    # Losses exist only at an epoch's end, so round the interval up to whole epochs.
    log_interval = settings.log_interval + -settings.log_interval % settings.steps_per_epoch
    return replace(settings, log_interval=log_interval)


def _with_one_seed_form(values: dict[str, Any]) -> dict[str, Any]:
    if values.get("seeds") is not None and ("seed" in values or "num_seeds" in values):
        raise UserError("Give either seeds, or seed and num_seeds, but not both.")
    return values
