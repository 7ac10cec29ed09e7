"""`Stepper`, the base class of the code that trains a stack, and what its subclasses share."""

import time
from collections.abc import Callable, Iterator

import numpy as np

from jaxrl.storage.run_files import Failure
from jaxrl.storage.tensors import Arrays
from jaxrl.training.stack import Stack
from jaxrl.types import Array, Metrics, Row

DIVERGED = "its losses or actions are no longer finite (NaN or infinity)"
# A quick call may have held no update, so the next one is at most this many times as long.
MOST_GROWTH = 8


class Stepper:
    """Advances one stack, and owns the training environments of its runs.

    A subclass implements `advance`. The other methods suit a stepper that has no environments.

    Attributes:
        stack: The runs that it trains.
        metrics: The last update's metrics, each `(width,)`. Empty if the present step had none.
    """

    def __init__(self, stack: Stack) -> None:
        self.stack = stack
        self.metrics: Metrics = {}
        self._failures: dict[int, Failure] = {}

    def advance(self, until: int, seconds: float) -> Iterator[None]:
        """Makes one step or more. Stops at step `until`, after about `seconds`, or on failure.

        It yields wherever it would wait, so that other stacks can queue their work meanwhile.

        Raises:
            Unfinished: If the job is cancelled during a long step, which is a call's only step.
        """
        raise NotImplementedError

    def admit(self, slot: int, saved: Arrays | None) -> bool:
        """Starts the slot's first episodes, or restores the ones in a `snapshot`.

        Returns:
            False if an environment did not repeat its saved episode, and so begins a new one.
        """
        return True

    def snapshot(self, slot: int) -> Arrays:
        """Returns the state of the slot's environments, for a checkpoint."""
        return {}

    def before_a_long_step(self) -> Callable[[int], Arrays] | None:
        """Returns a `snapshot` function that stays at the present step, if the next one is long."""
        return None

    def networks_changed(self, slots: list[int]) -> None:
        """Tells the stepper that an intervention has changed the networks in these slots."""

    def begin_next_task(self) -> None:
        """Starts each live slot's episodes anew, in the task of the step that comes next."""

    def take_failures(self) -> dict[int, Failure]:
        """Returns the slots that have failed since the last call."""
        failures, self._failures = self._failures, {}
        return failures

    def metric_rows(self) -> dict[int, Row]:
        """Returns each live slot's training metrics, once `advance` has reached its `until`."""
        return self.stack.metric_rows(self.metrics)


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
