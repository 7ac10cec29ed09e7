"""Reads methods, tasks and seeds from the names that other programs give their folders."""

import collections
import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jaxrl.config.settings import Settings

# What other programs call the settings that papers vary.
USUAL_SETTINGS = (
    *("lr", "actor_lr", "critic_lr", "learning_rate", "weight_decay", "gamma", "discount", "tau"),
    *("utd", "utd_ratio", "replay_ratio", "batch_size", "buffer_size", "hidden_dim", "num_layers"),
)
_SETTINGS = "|".join([*USUAL_SETTINGS, *(field.name for field in dataclasses.fields(Settings))])
_VALUE = r"(?:-?\d[\d.]*(?:e-?\d+)?|True|False)(?=$|[_,])"
# Tasks have underscores too, so a task's name ends only where another setting clearly begins.
_NEXT_SETTING = (
    rf",|[-_]seed[_=]?\d|_(?:{_SETTINGS})[_=]|_config\.|_[a-z]+=|_[a-z]+(?:_lr)?_{_VALUE}"
)
_TASK = re.compile(rf"(?:^|[_,])(?:env_name[_=]|env_id[_=]|env=)(.+?)(?={_NEXT_SETTING}|$)")
_SEED = re.compile(r"(?:^|[_,-])seed[_=]?\d+(?=$|[_,])")
_NUMBERED = re.compile(r"(.*?)(?:(?:^|[-_ ])(?:seed|run)[-_= ]?|[_ ]|^)(\d+)", re.IGNORECASE)
_SETTING_WITH_VALUE = re.compile(rf"([A-Za-z]+)[_=]{_VALUE}|(seed)\d+")
_NUMBERS_A_TASK = ("task", "level", "env", "game", "map", "maze", "stack")


class Place(NamedTuple):
    """What a folder's path says about its runs."""

    method: str  # "" if the path says nothing but the task
    task: str
    names_a_seed: bool = False


def place_of(parts: Sequence[str]) -> Place | None:
    """Reads a path such as `sweep_env_name_hop_tau_0.1`. Returns None if it has no such task."""
    for index, part in reversed(list(enumerate(parts))):
        if match := _TASK.search(part):
            rest = list(parts)
            rest[index] = part[: match.start()] + part[match.end() :]
            words = (_SEED.sub("", x).strip("_,") for x in rest)
            return Place("/".join(filter(None, words)), match[1], any(map(_SEED.search, rest)))
    return None


def without_number(name: str) -> tuple[str, int | None]:
    """Splits a run's folder name: `Hop-v0_3` and `Hop-v0_seed3` both give `Hop-v0` and 3."""
    match = _NUMBERED.fullmatch(name)
    return (match[1], int(match[2])) if match else (name, None)


def like_settings(names: Iterable[str]) -> list[str]:
    """Returns the names that differ only in a value, as `hop_utd_1` and `hop_utd_8` do."""

    def without_value(match: re.Match[str]) -> str:
        key = match[1] or match[2]
        return match[0] if key.lower() in _NUMBERS_A_TASK else f"{key}="

    alike = collections.defaultdict(list)
    for name in names:
        alike[_SETTING_WITH_VALUE.sub(without_value, name)].append(name)
    return [name for group in alike.values() if len(group) > 1 for name in group]
