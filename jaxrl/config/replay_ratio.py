"""Turns a replay ratio that is no whole number, such as 0.25, into epochs."""

import math
from fractions import Fraction
from typing import Any

from jaxrl.config.settings import Settings
from jaxrl.errors import UserError
from jaxrl.fields import checked_values

# 0.333 is exactly 333 updates after every 1,000 steps, which nobody means by it.
_MOST_UPDATES_AT_ONCE = 100


def with_whole_ratio(flags: dict[str, Any]) -> dict[str, Any]:
    """Replaces a fractional `updates_per_step` by `steps_per_epoch` and `updates_per_epoch`.

    Args:
        flags: Settings as the user gave them. The ratio may be text, such as "0.25" or "1/3".

    Returns:
        The settings, with the shortest epoch that has the ratio, unless they set its length.

    Raises:
        UserError: If no short epoch has that ratio, or the given one does not.
    """
    given = flags.get("updates_per_step")
    ratio = _as_fraction(given)
    if ratio is None or ratio <= 0 or (ratio.denominator == 1 and "/" not in str(given)):
        return flags  # a whole number, or a mistake that the setting's type will refuse
    others = {name: x for name, x in flags.items() if name != "updates_per_step"}
    if ratio.denominator == 1:
        return others | {"updates_per_step": ratio.numerator}
    epoch = {name: x for name, x in flags.items() if name.endswith("_per_epoch")}
    epoch = checked_values(Settings, epoch, "setting")
    if epoch.get("updates_per_epoch"):
        raise UserError("Give either updates_per_step or updates_per_epoch, but not both.")
    steps = epoch.get("steps_per_epoch", 1)
    if steps == 1:
        steps = ratio.denominator
        if ratio.numerator > _MOST_UPDATES_AT_ONCE:
            raise UserError(
                f"updates_per_step {given} would mean {ratio.numerator:,} updates after every "
                f"{steps:,} steps. Give a simple fraction such as 1/3, or give --steps_per_epoch "
                "and --updates_per_epoch."
            )
    if (steps * ratio).denominator != 1:
        raise UserError(
            f"updates_per_step {given} gives no whole number of updates in an epoch of {steps} "
            f"steps. Make steps_per_epoch a multiple of {ratio.denominator}, or leave it out."
        )
    return others | {"steps_per_epoch": steps, "updates_per_epoch": int(steps * ratio)}


def _as_fraction(given: Any) -> Fraction | None:
    """Returns the fraction that a number or its text stands for, or None if it is no number."""
    above, _, below = str(given).partition("/")
    try:
        value = float(above) / float(below or 1)
    except (ValueError, ZeroDivisionError):
        return None
    # Python's 1 / 3 is not quite a third.
    return Fraction(value).limit_denominator(10**6) if math.isfinite(value) else None
