"""What the loop needs from whatever advances a stack."""

import time
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from jaxrl.storage.run_files import Failure
from jaxrl.storage.tensors import Arrays
from jaxrl.training.stack import Stack
from jaxrl.types import Array, Row

DIVERGED = "its losses or actions are no longer finite (NaN or infinity)"


class Stepper(Protocol):
    stack: Stack

    def admit(self, slot: int, saved: Arrays | None) -> bool:
        """Starts the slot's first episode, or restores a snapshot. False if that was not exact."""

    def networks_changed(self, slots: list[int]) -> None:
        """Tells the stepper that an intervention has changed the networks in these slots."""

    def advance(self, until: int, seconds: float) -> Iterator[None]:
        """Makes one step or more. Stops at step `until`, after about `seconds`, or on failure.

        It yields wherever it would wait, so that other stacks can queue their work meanwhile.
        """

    def take_failures(self) -> dict[int, Failure]:
        """The slots that have failed since the last call."""

    def metric_rows(self) -> dict[int, Row]:
        """Each live slot's training metrics, once `advance` has reached its `until`."""

    def snapshot(self, slot: int) -> Arrays:
        """The state of the slot's environment."""


class Pace:
    """How many steps a compiled loop may make in one call, going by the call before."""

    def __init__(self) -> None:
        self._steps, self._began = 1, 0.0

    def begin(self, step: int, until: int) -> int:
        """The step at which the call that begins now should stop."""
        self._steps, self._began = min(self._steps, until - step), time.monotonic()
        return step + self._steps

    def letting_others_go(self) -> Iterator[None]:
        """Yields once. What other stacks do meanwhile does not count as this call's time."""
        paused = time.monotonic()
        yield
        self._began += time.monotonic() - paused

    def end(self, seconds: float) -> None:
        """The call has ended, and the next should take about `seconds`."""
        self._steps = max(int(self._steps * seconds / (time.monotonic() - self._began)), 1)


def failures_at(steps: Array, stack: Stack) -> dict[int, Failure]:
    """The live slots that diverged, given the `(width,)` steps at which each did, or 0."""
    steps = np.array(steps)
    return {slot: Failure(int(steps[slot]), DIVERGED) for slot in stack.seeds if steps[slot]}


def episode_row(counts: Array, last_returns: Array) -> Row:
    """From the episodes that each of a run's environments has ended, and the last one's return."""
    known = [float(x) for x in last_returns if not np.isnan(x)]
    return {"episodes": int(sum(counts)), "train_return": float(np.mean(known or [np.nan]))}
