"""What the loop needs from whatever advances a stack."""

from typing import Protocol

from jaxrl.storage.folder import Failure
from jaxrl.storage.tensors import Arrays
from jaxrl.training.stack import Stack
from jaxrl.types import Row

DIVERGED = "its losses or actions are no longer finite (NaN or infinity)"


class Stepper(Protocol):
    stack: Stack

    def admit(self, slot: int, saved: Arrays | None) -> bool:
        """Starts the slot's first episode, or restores a snapshot. False if that was not exact."""

    def networks_changed(self) -> None:
        """Tells the stepper that an intervention has changed the stack's networks."""

    def advance(self, until: int, seconds: float) -> None:
        """Makes one step or more. Stops at step `until`, after about `seconds`, or on failure."""

    def take_failures(self) -> dict[int, Failure]:
        """The slots that have failed since the last call."""

    def metric_rows(self) -> dict[int, Row]:
        """Each live slot's training metrics at this step."""

    def snapshot(self, slot: int) -> Arrays:
        """The state of the slot's environment."""
