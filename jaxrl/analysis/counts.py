"""Counts a run's updates and simulator steps from its config.json, without JAX.

A branch counts by its parent's settings up to its branch step, and by its own from there.
"""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from jaxrl.config.settings import mode_of
from jaxrl.config.switching import Switching

Stored = Mapping[str, Any]


def updates_by(config: Stored, step: int) -> int:
    """Returns the updates made by the end of a logged step, without those of any `init_from`."""
    settings, branch = config["settings"], config.get("branch")
    if mode_of(settings) != "online":
        return step
    if not branch:
        first, priming = max(settings["start_training"], 1), settings.get("priming_updates", 0)
        return _updates(settings, first, priming, step)
    if step <= branch["step"]:
        return updates_by(branch["parent"], step)
    rule = settings, branch["first_update_step"], branch["priming_updates"]
    return int(branch["updates"] + _updates(*rule, step) - _updates(*rule, branch["step"]))


def _updates(settings: Stored, first_update_step: int, priming: int, step: int) -> int:
    """Follows `Regime.updates_by`, which analysis cannot import. A test holds the two together."""
    length, updates = _epoch(settings)
    epochs = step // length - (first_update_step - 1) // length
    if switching := Switching.of(settings):
        epochs -= switching.epochs_paused(step, length)
    return priming + epochs * updates if epochs > 0 else 0


def _epoch(settings: Stored) -> tuple[int, int]:
    """Returns the steps between two rounds of updates, and the updates in each."""
    length = settings.get("steps_per_epoch", 1)
    return length, settings.get("updates_per_epoch") or length * settings["updates_per_step"]


def replay_ratio(settings: Stored) -> Fraction | None:
    """Returns the updates for each transition that is collected, or None if none is."""
    if not settings or mode_of(settings) != "online":
        return None
    length, updates = _epoch(settings)
    return Fraction(updates, length * settings.get("num_envs", 1))


def simulator_steps_in_one(settings: Stored) -> int:
    """Returns how many simulator steps one agent step takes."""
    return int(math.prod(settings.get(name, 1) for name in ("action_repeat", "num_envs")))


def simulator_steps_by(config: Stored, step: int) -> int:
    """Returns the simulator steps taken by the end of an online run's logged step."""
    each = simulator_steps_in_one(config["settings"])
    if not (branch := config.get("branch")):
        return step * each
    shared: int = min(step, branch["step"])
    return simulator_steps_by(branch["parent"], shared) + (step - shared) * each
