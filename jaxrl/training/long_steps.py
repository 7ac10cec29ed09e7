"""Steps with so many updates, from priming or a long epoch, that a stop cannot wait for them.

Their updates are made in several calls of one program, so the bits do not depend on where the calls
end. A stop between two calls takes the whole step back, and the next launch makes it again.
"""

import functools
from collections.abc import Callable, Generator

import jax
import numpy as np

from jaxrl.plasticity.schedules import NEVER
from jaxrl.training import nans, updates
from jaxrl.training.run_axis import over_runs
from jaxrl.training.stack import Stack
from jaxrl.training.steppers.base import Pace
from jaxrl.types import Metrics

# A step with no more updates than this stays one call, as do those of all the packaged recipes.
MOST_UPDATES_AT_ONCE = 128

learn_some = over_runs(updates.learn_some, donate=[0], static=["regime"])


class Unfinished(Exception):
    """A stop came during a long step. The stack is of no use until its `Bookmark` is restored."""


class LongSteps:
    """Says which of a stack's steps are long, and makes their updates."""

    def __init__(self, stack: Stack, cancelled: Callable[[], bool]) -> None:
        self._stack, self._cancelled = stack, cancelled
        self._pace = Pace()

    @property
    def next(self) -> int:
        """The first long step after the stack's present one, or `NEVER`."""
        stack, regime = self._stack, self._stack.regime
        most = 0 if stack.finds_nans else MOST_UPDATES_AT_ONCE
        first = regime.next_update_step(0)
        if stack.step < first:
            return first if regime.priming_updates + regime.updates_per_epoch > most else NEVER
        is_long = regime.updates_per_epoch > most
        return regime.next_update_step(stack.step) if is_long else NEVER

    @property
    def is_next(self) -> bool:
        return self.next == self._stack.step + 1

    def learn(self, stored: int, is_logged: bool, seconds: float) -> Generator[None, None, Metrics]:
        """Makes the updates of the stack's present step, and returns the last one's metrics.

        Args:
            stored: How many steps the buffers hold.
            is_logged: Whether the metrics will be logged.
            seconds: About how long one call may take.

        Raises:
            Unfinished: If the job is cancelled before the last call.
        """
        stack, metrics = self._stack, {}
        start, end = (int(stack.regime.updates_before(x)) for x in (stack.step, stack.step + 1))
        call = functools.partial(update, stack, stored=stored, logged=end - 1 if is_logged else -1)
        while start < end:
            if self._cancelled():
                raise Unfinished
            stop = self._pace.begin(start, end)
            metrics = nans.checked_updates(stack, call, start, stop, stored)
            yield from self._pace.letting_others_go()
            jax.block_until_ready(stack.learners.state)
            self._pace.end(seconds)
            start = stop
        return metrics


def update(stack: Stack, start: int, stop: int, stored: int, logged: int = -1) -> Metrics:
    """Makes a stack's updates `start` to `stop - 1` in one call, with `updates.learn_some`."""
    counts = {"start": start, "stop": stop, "stored": stored, "logged": logged}
    stack.learners, metrics = learn_some(
        stack.learners,
        regime=stack.regime,
        dataset=stack.dataset,
        **{name: np.int32(x) for name, x in counts.items()},
    )
    return dict(metrics)
