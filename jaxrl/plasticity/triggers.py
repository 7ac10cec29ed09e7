"""Triggers, which let an intervention act only when a metric has passed a threshold."""

import dataclasses
from typing import Any, NamedTuple, Self

from jaxrl.config.settings import DORMANT_THRESHOLD
from jaxrl.errors import UserError
from jaxrl.fields import Count, CountOrZero, Finite, NonNegative, checked, dict_in

OPTION = "when"  # of an intervention's entry


class History(NamedTuple):
    """What one run's trigger has seen."""

    fired: tuple[int, ...] = ()  # the steps after which it has fired
    streak: int = 0  # how many of the latest checks have passed the threshold, without its firing


@dataclasses.dataclass(frozen=True)
class Trigger:
    """A condition that is checked whenever an intervention's schedule is due.

    Attributes:
        metric: A diagnostic such as "critic/dormant", a metric of the update such as "critic_loss",
            or "train_return".
        above: It fires if the metric is above this.
        below: It fires if the metric is below this.
        patience: How many checks in a row must pass the threshold.
        cooldown_steps: For how many steps after firing it makes no checks.
        at_most: How often it may fire. None sets no limit.
        samples: On how many transitions a diagnostic is measured.
        dormant_threshold: The share of its layer's mean |activation| up to which a unit is dormant.
    """

    metric: str
    above: Finite | None = None
    below: Finite | None = None
    patience: Count = 1
    cooldown_steps: CountOrZero = 0
    at_most: Count | None = None
    # Not the flags of the same meaning, since those may change from launch to launch.
    samples: Count = 512
    dormant_threshold: NonNegative = DORMANT_THRESHOLD

    @classmethod
    def create(cls, given: Any) -> Self:
        """Reads the option `when`. A mistake in it raises `UserError`."""
        options = dict_in(given)
        example = "{'metric': 'critic/dormant', 'above': 0.2}"
        if options is None:
            raise UserError(f"{OPTION} must be a dict, as in {example}, but it is {given!r}.")
        trigger = checked(cls, {"metric": ""} | options, f"option of {OPTION}")
        if not trigger.metric or (trigger.above is None) == (trigger.below is None):
            raise UserError(f"{OPTION} needs a metric, and either above or below, as in {example}.")
        return trigger

    @property
    def condition(self) -> str:
        """The condition in words, as in "critic/dormant is above 0.2"."""
        side, threshold = ("below", self.below) if self.above is None else ("above", self.above)
        return f"{self.metric} is {side} {threshold:g}"

    def is_resting(self, history: History, step: int) -> bool:
        """Returns whether it makes no check after `step`, since it is cooling down or used up."""
        is_cooling = bool(history.fired) and step < history.fired[-1] + self.cooldown_steps
        return is_cooling or (self.at_most is not None and len(history.fired) >= self.at_most)

    def after(self, history: History, step: int, reading: float) -> History:
        """Returns the history after a check, which ends in `step` if it fires. NaN never passes."""
        is_above = self.above is not None and reading > self.above
        is_below = self.below is not None and reading < self.below
        streak = history.streak + 1 if is_above or is_below else 0
        if streak >= self.patience:
            return History((*history.fired, step))
        return History(history.fired, streak)
