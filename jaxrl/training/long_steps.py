"""Steps with so many updates, from priming or a long epoch, that a stop cannot wait for them.

Their updates are made in several calls of one program, so the bits do not depend on where the calls
end. A stop between two calls takes the whole step back, and the next launch makes it again.
"""

import functools
from collections.abc import Callable, Generator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.buffers.rows import count_rows
from jaxrl.plasticity.schedules import NEVER
from jaxrl.training import nans, updates
from jaxrl.training.learner import Learner
from jaxrl.training.run_axis import over_runs
from jaxrl.training.stack import Stack
from jaxrl.training.steppers.base import Pace
from jaxrl.types import Array, Metrics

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
        call = functools.partial(self._call, stored, end - 1 if is_logged else -1)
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

    def _call(self, stored: int, logged: int, start: int, stop: int) -> Metrics:
        stack = self._stack
        counts = {"start": start, "stop": stop, "stored": stored, "logged": logged}
        stack.learners, metrics = learn_some(
            stack.learners,
            regime=stack.regime,
            dataset=stack.dataset,
            **{name: np.int32(x) for name, x in counts.items()},
        )
        return dict(metrics)


class Bookmark:
    """A copy, on the device, of all that the next step changes in a stack's learners."""

    def __init__(self, stack: Stack) -> None:
        self._stack, self._step = stack, stack.step
        envs = stack.regime.num_envs
        self._inserted = stack.step * envs + np.arange(envs, dtype=np.int32)
        self._kept = _keep(stack.learners, inserted=self._inserted)

    def restore(self) -> None:
        stack = self._stack
        stack.learners = _restore(stack.learners, self._kept, inserted=self._inserted)
        stack.step = self._step


def _kept(run: Learner, *, inserted: Array) -> Any:
    """Returns a copy of a run, with only the buffer's rows that these transitions overwrite.

    Frames need no copy, since their ring keeps those of the rows that a step overwrites.
    """
    rows = jax.tree.map(lambda x: x[inserted % count_rows(run.buffer)], run.buffer)
    return jax.tree.map(jnp.copy, run._replace(buffer=rows, frames=None))


def _restored(run: Learner, kept: Learner, *, inserted: Array) -> Learner:
    index = inserted % count_rows(run.buffer)
    buffer = jax.tree.map(lambda x, rows: x.at[index].set(rows), run.buffer, kept.buffer)
    return kept._replace(buffer=buffer, frames=run.frames)


_keep, _restore = over_runs(_kept), over_runs(_restored, donate=[0])
