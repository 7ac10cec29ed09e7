"""After which steps an intervention is due."""

import bisect
import dataclasses
from collections.abc import Callable

from jaxrl.fields import Count, CountOrZero

NEVER = 2**31
UpdatesBy = Callable[[int], int]  # from a step to the updates that a run has made by its end


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The union of three, each of which may be empty. Nothing is due before the first update."""

    every_steps: CountOrZero = 0
    every_updates: CountOrZero = 0  # due at the end of the step that passes a multiple
    at_steps: tuple[Count, ...] = ()

    def next_after(self, step: int, updates_by: UpdatesBy) -> int:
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
    """That of `--resets`: the first evaluation after more than `updates` since the last reset."""

    updates: int
    eval_interval: int  # with 0, there is nothing to wait for

    def next_after(self, step: int, updates_by: UpdatesBy) -> int:
        def following(reset: int) -> int:
            due = bisect.bisect_right(
                range(NEVER), updates_by(reset) + self.updates, key=updates_by
            )
            return due + -due % (self.eval_interval or 1)

        if step < (first := following(0)):
            return first
        return first + next_multiple(step - first, following(first) - first)


def next_multiple(number: int, period: int) -> int:
    """The first multiple of `period` above `number`."""
    return number + period - number % period
