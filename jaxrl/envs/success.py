"""Whether an episode succeeded at any of its steps, which is how such tasks are usually scored."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

SUCCESS_KEYS = ("success", "is_success")
AT_END = "_at_end"  # follows a key, in the name of the last step's value
SUCCESS_METRICS = (*SUCCESS_KEYS, *(key + AT_END for key in SUCCESS_KEYS))


def note_successes(highest: dict[str, float], info: Mapping[str, Any]) -> None:
    """Raises each entry of `highest` to the flag in one step's `info`, or in `info["metrics"]`."""
    for key, flag in _flags(info).items():
        if flag > highest.get(key, -math.inf):
            highest[key] = flag


def success_metrics(highest: Mapping[str, float], last_info: Mapping[str, Any]) -> dict[str, float]:
    """Returns each flag's highest value in an episode, and beside it the last step's value."""
    last = _flags(last_info)
    return {**last, **highest, **{key + AT_END: flag for key, flag in last.items()}}


def _flags(info: Mapping[str, Any]) -> dict[str, float]:
    own = info.get("metrics")
    sources = (info, own) if isinstance(own, Mapping) else (info,)
    given = {key: np.asarray(x[key]) for x in sources for key in SUCCESS_KEYS if key in x}
    return {k: float(x.item()) for k, x in given.items() if x.size == 1 and x.dtype.kind in "biuf"}
