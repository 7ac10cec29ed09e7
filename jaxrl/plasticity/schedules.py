"""Schedules, which say after which steps an intervention is due."""

import bisect
import dataclasses
from collections.abc import Callable

from jaxrl.fields import Count, CountOrZero

NEVER = 2**31
UpdatesBy = Callable[[int], int]  # maps a step to the number of updates made by its end


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The steps after which an intervention is due. It is due whenever any field says so.

    Nothing is due before the first update.

    Attributes:
        every_steps: Due after each multiple of this many steps. 0 means never.
        every_updates: Due after each step in which the number of updates reaches or passes a
            multiple of this. 0 means never.
        at_steps: Due after each of these steps.
    """

    every_steps: CountOrZero = 0
    every_updates: CountOrZero = 0
    at_steps: tuple[Count, ...] = ()

    def next_after(self, step: int, updates_by: UpdatesBy) -> int:
        """Finds the next step after which the intervention is due.

        Args:
            step: Only later steps count.
            updates_by: Maps a step to the number of updates that the run has made by its end.

        Returns:
            The step, or 2**31 if there is none.
        """

        def first_step_with(updates: int) -> int:
            return bisect.bisect_left(range(NEVER), updates, key=updates_by)

        step = max(step, first_step_with(1) - 1)
        due = [listed for listed in self.at_steps if listed > step]
        if self.every_steps:
            due.append(next_multiple(step, self.every_steps))
        if self.every_updates:
            due.append(first_step_with(next_multiple(updates_by(step), self.every_updates)))
        return min(due, default=NEVER)


@dataclasses.dataclass(frozen=True)
class AtEvaluations:
    """The schedule of `--resets`.

    A reset is due at the first evaluation that comes more than `updates` updates after the last
    reset. With an `eval_interval` of 0, it does not wait for an evaluation.
    """

    updates: int
    eval_interval: int

    def next_after(self, step: int, updates_by: UpdatesBy) -> int:
        """Returns the first step after `step` at which a reset is due."""

        def following(reset: int) -> int:
            due = bisect.bisect_right(
                range(NEVER), updates_by(reset) + self.updates, key=updates_by
            )
            return due + -due % (self.eval_interval or 1)  # rounded up to an evaluation

        if step < (first := following(0)):
            return first
        return first + next_multiple(step - first, following(first) - first)


def next_multiple(number: int, period: int) -> int:
    """Returns the first multiple of `period` above `number`."""
    return number + period - number % period
