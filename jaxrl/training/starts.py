"""The ways in which a run can start: fresh, from its checkpoint, or from another run's networks.

branch_start.py has the fourth, which goes on from another run's checkpoint.
"""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from jaxrl.storage.checkpoints import Checkpoint, Checkpoints
from jaxrl.storage.tensors import Arrays, under_prefix, with_prefix
from jaxrl.training import normalizers
from jaxrl.types import Row

# In place of the episodes under way: the number of the one that each environment begins, `(envs,)`.
NEXT_EPISODES = "next_episodes"


class Position(NamedTuple):
    """How far a run has come when it starts."""

    step: int = 0
    logged_step: int = 0  # rows after this step are dropped from its logs
    unwritten_rows: tuple[Row, ...] = ()  # to be logged before it trains on
    logs_interventions: bool = False  # whether its last row still lacks those that follow `step`


class Start(Protocol):
    """Everything that a run brings when it joins a stack. What is left out is made fresh."""

    def position(self) -> Position:
        """Returns the step at which the run joins, and the state of its logs."""

    def arrays(self) -> Arrays:
        """Returns networks, memories and episodes, under the names that checkpoints use."""

    def replay(self) -> Iterable[tuple[int, Arrays]]:
        """Returns the buffer in pieces, oldest first: (first transition's number, columns)."""


class Fresh:
    """A `Start` at step 0, with new networks and an empty buffer."""

    def position(self) -> Position:
        return Position()

    def arrays(self) -> Arrays:
        return {}

    def replay(self) -> Iterable[tuple[int, Arrays]]:
        return ()


class NetworksFrom(Fresh):
    """The `Start` of `--init_from`: step 0, with another run's networks and statistics."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint

    def arrays(self) -> Arrays:
        arrays = self._checkpoint.arrays()
        networks = with_prefix("state", under_prefix("state", arrays))
        return networks | normalizers.carried_over(arrays)


class Resume(NamedTuple):
    """A `Start` exactly where one of the run's own checkpoints left off."""

    checkpoint: Checkpoint
    checkpoints: Checkpoints

    def position(self) -> Position:
        checkpoint = self.checkpoint
        return Position(checkpoint.step, checkpoint.logged_step, checkpoint.unwritten_rows)

    def arrays(self) -> Arrays:
        return self.checkpoint.arrays()

    def replay(self) -> Iterable[tuple[int, Arrays]]:
        return self.checkpoints.replay_rows(self.checkpoint)
