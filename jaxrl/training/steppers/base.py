"""The interface between the loop and the code that trains, and what all steppers share."""

import time
from collections.abc import Callable, Iterator
from typing import Protocol, runtime_checkable

import numpy as np

from jaxrl.storage.run_files import Failure
from jaxrl.storage.tensors import Arrays
from jaxrl.training.stack import Stack
from jaxrl.types import Array, Metrics, Row

DIVERGED = "its losses or actions are no longer finite (NaN or infinity)"
# A quick call may have held no update, so the next one is at most this many times as long.
MOST_GROWTH = 8


class Stepper(Protocol):
    """Advances one stack, and owns the training environments of its runs."""

    stack: Stack

    def admit(self, slot: int, saved: Arrays | None) -> bool:
        """Starts the slot's first episode, or restores a snapshot. Returns False if inexactly."""

    def networks_changed(self, slots: list[int]) -> None:
        """Tells the stepper that an intervention has changed the networks in these slots."""

    def advance(self, until: int, seconds: float) -> Iterator[None]:
        """Makes one step or more. Stops at step `until`, after about `seconds`, or on failure.

        It yields wherever it would wait, so that other stacks can queue their work meanwhile.

        Raises:
            Unfinished: If the job is cancelled during a long step, which is a call's only step.
        """

    def before_a_long_step(self) -> Callable[[int], Arrays] | None:
        """Returns a `snapshot` function that stays at the present step, if the next one is long."""

    def take_failures(self) -> dict[int, Failure]:
        """Returns the slots that have failed since the last call."""

    def latest_metrics(self) -> Metrics:
        """Returns the metrics `(width,)` of the last update, if the present step had one."""

    def metric_rows(self) -> dict[int, Row]:
        """Returns each live slot's training metrics, once `advance` has reached its `until`."""

    def snapshot(self, slot: int) -> Arrays:
        """Returns the state of the slot's environments, for a checkpoint."""


@runtime_checkable
class OnlineStepper(Stepper, Protocol):
    """A `Stepper` whose environments can change their task."""

    def begin_next_task(self) -> None:
        """Starts each live slot's episodes anew, in the task of the step that comes next."""


class Pace:
    """Chooses how many steps a compiled loop makes in one call, from the last call's duration."""

    def __init__(self) -> None:
        self._steps, self._taken, self._began = 1, 1, 0.0

    def begin(self, step: int, until: int) -> int:
        """Starts timing a call at `step`, and returns the step at which it should stop."""
        self._taken, self._began = min(self._steps, until - step), time.monotonic()
        return step + self._taken

    def letting_others_go(self) -> Iterator[None]:
        """Yields once. What other stacks do meanwhile does not count as this call's time."""
        paused = time.monotonic()
        yield
        self._began += time.monotonic() - paused

    def end(self, seconds: float) -> None:
        """Stops timing the call, and sizes the next one to take about `seconds`."""
        fitting = max(int(self._taken * seconds / (time.monotonic() - self._began)), 1)
        self._steps = min(fitting, max(MOST_GROWTH * self._taken, self._steps))


def failures_at(steps: Array, stack: Stack) -> dict[int, Failure]:
    """Returns the live slots that diverged, given the step `(width,)` at which each did, or 0."""
    steps = np.array(steps)
    return {slot: Failure(int(steps[slot]), DIVERGED) for slot in stack.seeds if steps[slot]}


def episode_row(counts: Array, last_returns: Array) -> Row:
    """Returns log entries from each environment's count of episodes and last return, `(envs,)`."""
    known = [float(x) for x in last_returns if not np.isnan(x)]
    return {"episodes": int(sum(counts)), "train_return": float(np.mean(known or [np.nan]))}
