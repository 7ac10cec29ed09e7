"""Reads `--tasks`, and says which task a step of a sequence belongs to. Imports no JAX.

Position i of a sequence, counted from 0, trains steps i N + 1 to (i + 1) N, where N is
`steps_per_task`. Functions that take `settings` want them by name, as config.json holds them.
"""

import ast
import contextlib
import json
import math
import re
from collections.abc import Mapping
from typing import Any

from jaxrl.config.sequence_flags import SequenceFlags
from jaxrl.config.source_flags import DEFAULT_ENV
from jaxrl.config.switching import Switching
from jaxrl.errors import UserError, is_environment, not_a_maker, plural, unknown_name
from jaxrl.fields import checked_values, dict_in
from jaxrl.system.plugins import reference_to

CLEARABLE = ("buffer", "optimizer", "temperature", "normalizers")
BOUNDS = "task_action_bounds"  # in config.json: each task's lower and upper bounds, by its name
_KEYS = ("name", "env_name", "env_kwargs")
_SPELLINGS = {"optimiser": "optimizer", "normalisers": "normalizers"}
_FORMS = (
    "Write each task as an environment (walker-walk), as arguments (g=4 or Pendulum-v1+g=4), or as "
    "a dict with any of name, env_name and env_kwargs."
)

Task = dict[str, Any]


def task_names(settings: Mapping[str, Any]) -> list[str]:
    """Returns the name at each position, with repeats. It is empty for a run without `--tasks`."""
    return [task["name"] for task in settings.get("tasks") or ()]


def environment_of(settings: Mapping[str, Any], task: Task) -> dict[str, Any]:
    """Returns the `env_name` and `env_kwargs` with which a run would train on `task` alone."""
    kwargs = (settings.get("env_kwargs") or {}) | task["env_kwargs"]
    return {"env_name": task["env_name"], "env_kwargs": kwargs or None}


def config_of_task(config: Mapping[str, Any], step: int, name: str | None = None) -> dict[str, Any]:
    """Returns a config.json in which the environment and the action bounds are one task's.

    Args:
        config: The content of any folder's config.json. Without tasks, it is returned as it is.
        step: Chooses the task that trained this step, unless there is a `name`.
        name: The name of a task.

    Raises:
        UserError: If no task has that name.
    """
    settings = config["settings"]
    if not (names := task_names(settings)):
        if name is not None:
            raise UserError("These runs were trained without --tasks. Leave the task out.")
        return dict(config)
    if name is None:
        name = names[min(Switching(settings["steps_per_task"]).position(step), len(names) - 1)]
    if name not in names:
        raise unknown_name("task", name, names, f"The tasks are {', '.join(dict.fromkeys(names))}.")
    low, high = config[BOUNDS][name]
    return {
        **config,
        "settings": settings | environment_of(settings, settings["tasks"][names.index(name)]),
        "spec": config["spec"] | {"action_low": low, "action_high": high},
    }


def require_same_past(before: Mapping[str, Any], after: Mapping[str, Any], step: int) -> None:
    """Refuses settings under which the tasks or the switches up to `step` would have been others.

    The count of updates and the buffer's start follow from the settings, so a run that goes on
    from `step` under other settings must agree on the past. The switch that follows `step` is
    still to come, but the episode was cut for it.
    """
    lengths = [x.get("steps_per_task") for x in (before, after)]
    first_end = min(filter(None, lengths), default=step + 1)
    if step >= first_end and lengths[0] != lengths[1]:
        raise UserError(
            f"steps_per_task is {lengths[1]} here but was {lengths[0]} up to step {step:,}, which "
            f"would move a switch that lies in the past. Keep it, or go on from before step "
            f"{first_end:,}."
        )
    if all(lengths):
        # A report would give the scores that were logged in such a turn to the task in its place.
        begun = math.ceil(step / first_end)
        if _as_text(after["tasks"][:begun]) != _as_text(before["tasks"][:begun]):
            raise UserError(
                f"tasks must begin with the parent's {', '.join(task_names(before)[:begun])}, "
                f"since training on those had begun by step {step:,}. List them as the parent did, "
                "and then the new ones."
            )
    if step > first_end and Switching.of(before) != Switching.of(after):
        raise UserError(
            "switch_warm_up, and whether switch_clears has buffer, cannot change after the first "
            f"switch. Keep them, or go on from step {first_end:,} or before."
        )


def _as_text(tasks: Any) -> str:
    """Returns tasks in a form that is the same before and after config.json has held them."""
    return json.dumps(tasks, sort_keys=True, default=str)


def with_sequence(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a config's unchecked flags with `tasks` and `switch_clears` in their stored forms."""
    flags = dict(flags)
    if "switch_clears" in flags:
        flags["switch_clears"] = _cleared(flags["switch_clears"])
    if (entries := _listed(flags.get("tasks"))) is None:
        return flags
    if not entries:
        raise UserError("tasks cannot be empty. Give at least one, or leave it out.")
    flags["tasks"] = tasks = [_task(entry, flags.get("env_name")) for entry in entries]
    first_by_name: dict[str, Task] = {}
    for task in tasks:
        if first_by_name.setdefault(task["name"], task) != task:
            raise UserError(f"Two different tasks are named {task['name']!r}. Rename one.")
    return flags


def with_what_follows(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Returns checked flags with the `env_name` and `max_steps` that follow from their tasks."""
    tasks, length = flags.get("tasks"), flags.get("steps_per_task")
    if not tasks:
        for name in ("steps_per_task", "switch_clears", "switch_warm_up"):
            if flags.get(name, default := getattr(SequenceFlags, name)) != default:
                raise UserError(f"{name} has no effect without --tasks.")
        return dict(flags)
    if length is None:
        raise UserError("tasks needs --steps_per_task, which says how long each is trained.")
    total = len(tasks) * length
    if flags.get("max_steps", total) > total:
        raise UserError(
            f"max_steps is {flags['max_steps']:,}, but {plural(len(tasks), 'task')} of {length:,} "
            f"steps end at step {total:,}. Leave max_steps out, or add tasks."
        )
    clears_buffer = "buffer" in flags.get("switch_clears", SequenceFlags.switch_clears)
    if flags.get("switch_warm_up") is not None and not clears_buffer:
        raise UserError("switch_warm_up has no effect unless --switch_clears has buffer.")
    return {"max_steps": total, **flags, "env_name": tasks[0]["env_name"]}


def in_words(tasks: Any) -> str:
    """Describes a config's value of `tasks` for the name of a study's point."""
    return " then ".join(_task(entry, None)["name"] for entry in _listed(tasks) or ()) or "None"


def _listed(given: Any) -> list[Any] | None:
    """Returns the entries of a list, which may be text from the command line. None stays None."""
    if isinstance(given, str):
        text = given.strip()
        if text.lower() in ("none", "null"):
            return None
        if text[:1] not in tuple("[({'\""):
            # A comma within brackets belongs to a value, as in goal=(1,2).
            return [x.strip() for x in re.split(r",(?![^][()]*[])])", text)] if text else []
        if (given := _value(text)) is text:
            raise UserError(f"Cannot read {text}. Write it as Python, with quotes around text.")
    if isinstance(given, set | frozenset):
        raise UserError("tasks and switch_clears cannot be sets. Use a list.")
    if given is None:
        return None
    return list(given) if isinstance(given, list | tuple) else [given]


def _value(text: str) -> Any:
    """Reads text as Python or as JSON. Anything else stays text."""
    for read in (ast.literal_eval, json.loads):
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            return read(text)
    return text


def _cleared(given: Any) -> tuple[str, ...]:
    names = [_SPELLINGS.get(str(x), str(x)) for x in _listed(given) or ()]
    if unknown := set(names) - set(CLEARABLE):
        hint = f"A switch can clear {', '.join(CLEARABLE)}, or none."
        raise unknown_name("entry of switch_clears", min(unknown), CLEARABLE, hint)
    return tuple(x for x in CLEARABLE if x in names)


def _task(entry: Any, usual_env: Any) -> Task:
    """Returns a task with all three keys. `usual_env` is the value of `env_name`."""
    if isinstance(entry, str) and entry:
        entry = _from_text(entry)
    elif callable(entry) or is_environment(entry):
        entry = {"env_name": entry}
    if not hasattr(entry, "keys"):
        raise UserError(f"A task cannot be {entry!r}. {_FORMS}")
    if unknown := set(map(str, entry.keys())) - set(_KEYS):
        hint = f"A task has {', '.join(_KEYS)}; the environment's arguments go in env_kwargs."
        raise unknown_name("key of a task", min(unknown), _KEYS, hint)
    name, env, kwargs = (entry.get(key) for key in _KEYS)
    if is_environment(env):
        raise not_a_maker("A task")
    env = reference_to(env) if callable(env) else env
    if (arguments := {} if kwargs is None else dict_in(kwargs)) is None:
        raise UserError(f"A task's env_kwargs must be a dict, and not {kwargs!r}.")
    env_name = env or usual_env or DEFAULT_ENV
    if name is None:
        name = _name_for(env if env or arguments else env_name, arguments)
    for key, text in (("name", name), ("env_name", env_name)):
        if not (isinstance(text, str) and text.strip() and text.isprintable()):
            raise UserError(f"A task's {key} must be text on one line, and not {text!r}.")
    task = {"name": name, "env_name": env_name, "env_kwargs": arguments}
    checked_values(SequenceFlags, {"tasks": [task]}, "setting")
    return task


def _from_text(text: str) -> Task:
    """Reads `walker-walk`, `g=4` or `Pendulum-v1+g=4+m=2`."""
    pieces = re.split(r"\+(?=\w+=)", text)
    task: Task = {"env_name": None if "=" in pieces[0] else pieces.pop(0), "env_kwargs": {}}
    for piece in pieces:
        key, _, value = piece.partition("=")
        if not (key.isidentifier() and value) or key in task["env_kwargs"]:
            raise UserError(f"Cannot read the task {text!r}. {_FORMS}")
        task["env_kwargs"][key] = _value(value)
    return task


def _name_for(env: Any, arguments: Mapping[str, Any]) -> str:
    """Returns the short form of a task, which `_from_text` reads."""
    pieces = [f"{key}={value}".replace(", ", ",") for key, value in arguments.items()]
    return "+".join([str(env), *pieces] if env else pieces)
