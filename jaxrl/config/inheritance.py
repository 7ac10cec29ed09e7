"""Fills in what a branch's command leaves out, from its parent's config.json."""

import contextlib
import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxrl.config.branch_flags import PARTS, BranchFlags
from jaxrl.config.own_keys import stored_values
from jaxrl.config.sequences import with_sequence
from jaxrl.config.settings import Settings, fields_for, stored_settings
from jaxrl.errors import UserError, unknown_name
from jaxrl.fields import checked_values, problem_in
from jaxrl.system.files import require_known_format, user_path
from jaxrl.system.plugins import lies_within, references_in

BRANCH_KEYS = ("branch_from", "branch_step", "branch_parts", "branch_pause")
# These concern one folder, one launch or one machine. Nothing is uploaded unless it is asked for.
_NOT_INHERITED = (
    *BRANCH_KEYS,
    *("save_dir", "algo_label", "exp", "start_from_scratch", "retry_failed", "tqdm", "wandb"),
    *("workers", "env_workers", "background_eval", "frames_on", "seed", "num_seeds", "seeds"),
)
_OF_PRIORITIES = ("priority_exponent", "importance_exponent", "importance_updates")
# Giving a key drops these values of the parent's, which would contradict it.
_DISPLACES = {
    "updates_per_step": ("updates_per_epoch",),
    "updates_per_epoch": ("updates_per_step",),
    "validation_dataset": ("validation_fraction",),
    "validation_fraction": ("validation_dataset",),
    "steps_per_task": ("max_steps",),
    "tasks": ("max_steps",),
}
# Switching a key off drops these, which only refine it.
_REFINED_BY = {
    "prioritized": _OF_PRIORITIES,
    "prefill": ("prefill_share", "n_trajectories", "data_seed", "columns"),
    "age_horizon": ("age_floor",),
    "hindsight": ("hindsight_share", "goal_ends_episode", "goal_outcome"),
    "eval_interval": ("eval_env_kwargs",),
    "tasks": ("steps_per_task", "switch_clears", "switch_warm_up"),
}


def branch_flags_in(values: Mapping[str, Any]) -> BranchFlags:
    """Returns the checked flags of branching among a config's values."""
    given = {name: values[name] for name in BRANCH_KEYS if name in values}
    parts = given.get("branch_parts", PARTS)
    if isinstance(parts, str) and re.fullmatch(r"[\w, ]+", parts):
        parts = [part.strip() for part in parts.split(",")]
    if isinstance(parts, list | tuple):
        names = [str(part).replace("optimiser", "optimizer") for part in parts]
        if unknown := set(names) - set(PARTS):
            raise unknown_name("entry of branch_parts", min(unknown), PARTS)
        given["branch_parts"] = tuple(part for part in PARTS if part in names)
    flags = BranchFlags(**checked_values(BranchFlags, given, "setting"))
    if flags.branch_from is None:
        if idle := [x for x in BRANCH_KEYS if getattr(flags, x) != getattr(BranchFlags, x)]:
            raise UserError(f"{idle[0]} has no effect without --branch_from.")
    elif flags.branch_step is None:
        raise UserError("branch_from needs --branch_step, the step of the checkpoints to take.")
    elif not flags.branch_parts:
        raise UserError(f"branch_parts cannot be empty. Give any of {', '.join(PARTS)}.")
    elif "optimizers" in flags.branch_parts and "networks" not in flags.branch_parts:
        raise UserError("branch_parts has optimizers without their networks. Add networks.")
    return flags


def default_folder(flags: BranchFlags, label: str | None) -> str:
    """Returns the `save_dir` of a branch that has none, which does not need the parent to exist."""
    name = label or f"{user_path(flags.branch_from).resolve().name}_from_{flags.branch_step}"
    return "runs/" + re.sub(r"[^\w.-]+", "_", name)


def parent_values(branch_from: str, own_folders: Iterable[Path]) -> dict[str, Any]:
    """Returns the config that a branch starts from, as the keys of a config file.

    Args:
        branch_from: The parent's folder.
        own_folders: Where the branch may have begun already. It has then recorded these values, so
            the parent may have changed or gone.

    Raises:
        UserError: If the parent is needed, and is no result folder or brings code of its own.
    """
    parent = user_path(branch_from)
    for folder in own_folders:
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            if any(folder.glob("seed_*")):
                recorded = json.loads((folder / "config.json").read_bytes())["branch"]["parent"]
                return _values_in(recorded, folder)
    path = parent / "config.json"
    if (parent / "study.json").exists():
        raise UserError(f"{parent} is a study. Branch from one of its <method>/<task> folders.")
    if not path.exists():
        nearby = [str(x.parent) for x in parent.parent.glob("*/config.json")]
        raise unknown_name("branch_from", str(parent), nearby, "It has no config.json.")
    try:
        config = json.loads(path.read_bytes())
        require_known_format(path, config["format_version"])
        return _values_in(config, parent)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged, or is not jaxrl's ({problem_in(error)}).") from error


def beneath(given: Mapping[str, Any], parent: Mapping[str, Any]) -> dict[str, Any]:
    """Returns those of the `parent` config's values that hold beside the `given` ones."""
    dropped = set(given)
    for key in given.keys() & _DISPLACES.keys():
        dropped.update(_DISPLACES[key])
    if "updates_per_step" in given and parent.get("updates_per_epoch"):
        dropped.add("steps_per_epoch")  # together they were the parent's fractional ratio
    for key in given.keys() & _REFINED_BY.keys():
        if not checked_values(Settings, with_sequence({key: given[key]}), "setting")[key]:
            dropped.update(_REFINED_BY[key])
    if given.get("env_name") not in (None, parent.get("env_name")):
        dropped.add("reference_scores")  # they were the other environment's
        if parent.get("tasks") and "tasks" not in given:
            raise UserError(
                "env_name would have no effect, since each of the parent's tasks has its own. Give "
                "the parent's --tasks, with other ones in the turns that are still to come."
            )
    if given.keys() & {"seed", "num_seeds", "seeds"}:
        dropped.update(("seed", "num_seeds", "seeds"))
    kept = {key: value for key, value in parent.items() if key not in dropped}
    return _seeds_beneath(given, sorted(parent["seeds"])) | kept


def _seeds_beneath(given: Mapping[str, Any], seeds: Sequence[int]) -> dict[str, Any]:
    """Returns what completes a `seed` or a `num_seeds` that is given alone."""
    if "seeds" in given or not given.keys() & {"seed", "num_seeds"}:
        return {}
    if "seed" in given:
        return {"num_seeds": 1}
    count = checked_values(Settings, {"num_seeds": given["num_seeds"]}, "setting")["num_seeds"]
    # The parent may have gained seeds since the branch recorded these.
    return {"seeds": tuple(seeds[:count])} if count <= len(seeds) else {"seed": seeds[0]}


def _values_in(config: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    settings = stored_settings(config["settings"])
    names = [x.name for x in fields_for(settings.mode) if x.name not in _NOT_INHERITED]
    flags = {name: getattr(settings, name) for name in names}
    values = stored_values(config, flags)
    for reference in references_in(values):
        package = reference.partition(":")[0].partition(".")[0]
        if package not in sys.modules and lies_within(reference, folder):
            raise UserError(
                f"{reference} comes with {folder}, and opening a folder runs none of its code. If "
                "you trust it, move it out of that folder."
            )
    return values | {"seeds": tuple(config["seeds"])}
