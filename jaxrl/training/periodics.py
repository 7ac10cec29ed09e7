"""Work that falls due between steps and adds to the log: metrics, diagnostics and interventions."""

from collections.abc import Callable
from typing import Protocol

from jaxrl.plasticity.schedules import NEVER, next_multiple
from jaxrl.training.stack import Stack
from jaxrl.types import Row


class Periodic(Protocol):
    """Work on one stack, for which the loop pauses training."""

    phase: str  # the name under which timing.jsonl counts its time

    def next_step(self) -> int:
        """Returns the first step after the stack's present one at which the work is due."""

    def rows(self) -> dict[int, Row]:
        """Does the work that is due at the present step, if any. Returns what to log, by slot."""


class Every:
    """A `Periodic` that calls `work` at each multiple of `interval` steps, or never if it is 0."""

    def __init__(
        self, interval: int, phase: str, stack: Stack, work: Callable[[], dict[int, Row]]
    ) -> None:
        self.phase = phase
        self._interval = interval
        self._stack = stack
        self._work = work

    def next_step(self) -> int:
        return next_due(self._stack.step, self._interval)

    def rows(self) -> dict[int, Row]:
        return self._work() if is_due(self._stack.step, self._interval) else {}


def is_due(step: int, interval: int) -> bool:
    """Returns whether `step` ends an interval. An interval of 0 never ends."""
    return interval > 0 and step > 0 and step % interval == 0


def next_due(step: int, interval: int) -> int:
    """Returns the first step after `step` that ends an interval, or `NEVER`."""
    return next_multiple(step, interval) if interval else NEVER
