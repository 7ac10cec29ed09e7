"""The loop of a dry run, which does each kind of work briefly and times it.

It has a real stack, with the real programs. The first time that any work is done, its program is
also traced and loaded, so only a later time is measured.
"""

import dataclasses
import itertools
import json
import math
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.config.flag_types import MAX_COUNTER
from jaxrl.config.settings import Settings
from jaxrl.errors import UserError
from jaxrl.plasticity.schedules import Schedule, next_multiple
from jaxrl.storage.checkpoints import Segment
from jaxrl.storage.tensors import write_tensors
from jaxrl.training import long_steps, replay_transfer
from jaxrl.training.diagnosis import diagnose
from jaxrl.training.interventions import Interventions
from jaxrl.training.loop import TURN_SECONDS, Loop
from jaxrl.training.regime import Regime
from jaxrl.training.steppers.base import Pace
from jaxrl.training.steppers.jax_env import JaxStepper
from jaxrl.types import Row

# How long each kind of work is timed for.
COLLECTING_SECONDS, LEARNING_SECONDS, EVALUATING_SECONDS = 1.0, 3.0, 4.0
clock = time.monotonic


class Played(NamedTuple):
    """An evaluation, which is given up after `EVALUATING_SECONDS`."""

    seconds: float
    lead: float  # the seconds before the evaluator first asked whether to go on
    questions: int  # how often it asked
    rows: Mapping[int, Row] | None  # its scores by slot, or None if it was given up


@dataclasses.dataclass
class Timings:
    """What one stack takes. Times are in seconds for all of its runs, and sizes are of one run."""

    runs: int
    repeatable: float = 0  # all that the loop has spent on work other than starting up
    collecting: float = 0  # one step before the first update
    learning: float = 0  # one later step, with its updates unless they make a long step
    simulating: float = 0  # the part of a step that simulators on the host take
    long_update: float = 0  # one update of a long step
    logging: float = 0
    diagnostics: float = 0
    intervening: float = 0
    saving: float = 0  # a checkpoint without its transitions
    evaluation: Played | None = None
    seconds_per_byte: float = 0  # of saving transitions
    checkpoint_bytes: int = 0
    transition_bytes: float = 0  # with any frames
    rows_per_segment: int = 1
    log_row_bytes: int = 0
    diagnostics_row_bytes: int = 0


def first_epoch_step(regime: Regime) -> int:
    """Returns the step that the first updates follow."""
    return next_multiple(regime.first_update_step - 1, regime.steps_per_epoch)


def long_updates(regime: Regime, start: int, stop: int) -> int:
    """Returns how many updates long steps make after step `start` and up to step `stop`."""
    most, first = long_steps.MOST_UPDATES_AT_ONCE, regime.priming_updates + regime.updates_per_epoch
    if regime.updates_per_epoch > most:
        return regime.updates_by(stop) - regime.updates_by(start)
    return first if first > most and start < first_epoch_step(regime) <= stop else 0


def is_ever_evaluated(settings: Settings) -> bool:
    """Returns whether an evaluation is due by `max_steps`. Each task of a sequence ends in one."""
    first = min(settings.eval_interval, settings.steps_per_task or MAX_COUNTER)
    return 0 < first <= settings.max_steps


def row_bytes(rows: Mapping[int, Row]) -> int:
    """Returns the size of the longest row in metrics.jsonl."""
    return max((len(json.dumps(row)) for row in rows.values()), default=0)


class TimedLoop(Loop):
    """A `Loop` whose only turn times its stack, and passes the `Timings` to `deliver`.

    Once `is_wasted()` holds, it hurries on and only compiles what is left.
    """

    def __init__(
        self,
        *parts: Any,
        deliver: Callable[[Timings], None],
        is_wasted: Callable[[], bool],
        **named_parts: Any,
    ) -> None:
        super().__init__(*parts, **named_parts)
        self._deliver, self._is_wasted = deliver, is_wasted
        self._timings = Timings(len(self._runs))

    def turn(self) -> Iterator[None]:
        settings, timings = self._settings, self._timings
        self._admit_runs()
        self._time_collecting()
        if self._stack.regime.updates_by(settings.max_steps):
            self._time_learning()
            self._time_interventions()
        if 0 < settings.log_interval <= settings.max_steps:
            timings.logging, rows = self._second_time(self._stepper.metric_rows)
            timings.log_row_bytes = row_bytes(rows)
        if 0 < settings.diagnostics_interval <= settings.max_steps:
            timings.diagnostics, rows = self._second_time(lambda: diagnose(self._stack, settings))
            timings.diagnostics_row_bytes = row_bytes(rows)
        if is_ever_evaluated(settings):
            has_many_programs = settings.tasks and isinstance(self._stepper, JaxStepper)
            self._evaluate(math.inf if has_many_programs else 0)
            timings.evaluation = self._evaluate(self._allowed(EVALUATING_SECONDS))
            timings.repeatable += timings.evaluation.seconds
        self._time_saving()
        self._deliver(timings)
        self._stack.seeds.clear()
        yield

    def _time_collecting(self) -> None:
        last = first_epoch_step(self._stack.regime) - 1
        if last:
            self._advance(1)
            self._timings.collecting = self._time_steps(last, COLLECTING_SECONDS)
            self._time_replay()

    def _time_learning(self) -> None:
        regime, timings = self._stack.regime, self._timings
        first, length = first_epoch_step(regime), regime.steps_per_epoch
        if self._settings.mode == "regression":  # whose checkpoints grow at the first validation
            self._skip_to(self._settings.validation_interval - 1)
        if long_updates(regime, 0, first):
            self._skip_to(first)
            timings.long_update = self._time_long_updates()
        if long_updates(regime, first, first + length):
            timings.learning = timings.collecting
        else:
            epoch_end = next_multiple(max(self.step, first - 1), length)
            self._skip_to(epoch_end - 1)
            self._advance(epoch_end)
            last = self._settings.steps_per_task or MAX_COUNTER  # a switch may pause the updates
            self._stack.step = min(epoch_end, last - length)
            timings.learning = self._time_steps(last, LEARNING_SECONDS, length)
        if not timings.transition_bytes:
            self._time_replay()

    def _time_steps(self, last: int, seconds: float, multiple: int = 1) -> float:
        """Makes steps for about `seconds`, up to step `last`. Returns the seconds of one."""
        stack, start, began = self._stack, self.step, clock()
        stack.stopwatch.take()
        while self.step < last and clock() - began < self._allowed(seconds):
            self._one_call(last)
        self._advance(min(self.step + -self.step % multiple, last))
        taken, steps = clock() - began, max(self.step - start, 1)
        self._timings.repeatable += taken
        self._timings.simulating = stack.stopwatch.take().get("training/simulating", 0) / steps
        return taken / steps

    def _advance(self, until: int) -> None:
        while self.step < until:
            self._one_call(until)

    def _one_call(self, until: int) -> None:
        if self._journal.cancelled():
            raise UserError("The dry run was stopped.")
        for _ in self._stepper.advance(self._watch.begin_turn(until), TURN_SECONDS):
            pass
        self._stack.follow_schedules()
        if failures := self._stepper.take_failures():
            slot = min(failures)
            raise UserError(
                f"{self._runs[slot].name} failed while it was timed: {failures[slot].reason}. "
                "Train it without --dry_run to find out more."
            )
        self._watch.explained({})

    def _skip_to(self, step: int) -> None:
        """Moves on to `step`. Copies of the transitions so far stand in for those in between."""
        stack, envs = self._stack, self._stack.regime.num_envs
        made, stack.step = self.step * envs, step
        if not made or made == step * envs or stack.learners.buffer is None:
            return
        began = clock()
        for slot in stack.seeds:
            rows = replay_transfer.reader(stack.learners.buffer, slot)
            columns = rows.read(0, size := min(made, rows.rows_per_segment))
            repeats = rows.rows_per_segment // size
            piece = {name: np.concatenate([x] * repeats) for name, x in columns.items()}
            for first in range(made, min(step * envs, rows.capacity), size * repeats):
                buffer = replay_transfer.load(stack.learners.buffer, slot, first, piece)
                stack.learners = stack.learners._replace(buffer=buffer)
        self._timings.repeatable += clock() - began

    def _time_long_updates(self) -> float:
        stack, pace = self._stack, Pace()

        def update(start: int, stop: int) -> None:
            long_steps.update(stack, start, stop, stored=self.step)
            jax.block_until_ready(stack.learners.state)

        first = stack.regime.earlier_updates
        update(first, first + 1)
        made, began = 0, clock()
        while clock() - began < self._allowed(LEARNING_SECONDS):
            stop = pace.begin(made, MAX_COUNTER)
            update(first + made, first + stop)
            pace.end(TURN_SECONDS)
            made = stop
        taken = clock() - began
        self._timings.repeatable += taken
        return taken / max(made, 1)

    def _time_interventions(self) -> None:
        """Times all of the scheduled interventions together. The networks stay as they are."""
        plan = self._runs[0].plan
        if not plan.scheduled:
            return
        now = Schedule(every_steps=1)
        scheduled = {name: x._replace(schedule=now) for name, x in plan.scheduled.items()}
        plan = dataclasses.replace(plan, scheduled=scheduled)
        runs = [dataclasses.replace(run, plan=plan) for run in self._runs]
        twice = [Interventions(self._stack, runs, self._stepper.snapshot) for _ in range(2)]
        for interventions, slot in itertools.product(twice, self._stack.seeds):
            interventions.admit(slot, {})
        self._timings.intervening, _ = self._second_time(lambda: twice.pop().rows())

    def _evaluate(self, seconds: float) -> Played:
        began, asked = clock(), list[float]()

        def is_enough() -> bool:
            return len(asked) > 2 and asked[-1] - asked[0] >= seconds

        def should_give_up() -> bool:
            if not is_enough():  # an evaluator asks again on its way out
                asked.append(clock() - began)
            return is_enough() or self._journal.cancelled()

        rows = self._journal.try_evaluation(should_give_up)
        taken = asked[-1] if rows is None else clock() - began
        return Played(taken, asked[0] if asked else 0, len(asked), rows)

    def _time_replay(self) -> None:
        """Finds the size of a saved transition, and how quickly a piece of them is written."""
        timings, stack = self._timings, self._stack
        replay = stack.replay(0)
        if not replay.capacity:
            return
        inserted = self.step * stack.regime.num_envs
        count = min(inserted, replay.rows_per_segment)
        columns = replay.read(inserted - count, inserted)
        timings.transition_bytes = sum(x.nbytes for x in columns.values()) / count
        timings.rows_per_segment = replay.rows_per_segment
        path, began = self._runs[0].files.dir / "piece", clock()
        repeats = replay.rows_per_segment // count
        write_tensors(path, {k: np.concatenate([x] * repeats) for k, x in columns.items()}, {})
        timings.repeatable += (taken := clock() - began)
        timings.seconds_per_byte = taken / path.stat().st_size

    def _time_saving(self) -> None:
        inserted = self.step * self._stack.regime.num_envs
        for run in self._runs:  # as if the transitions had been saved already
            assert run.checkpoint
            run.checkpoint = dataclasses.replace(
                run.checkpoint, segments=(Segment(0, inserted, ""),)
            )
        began = clock()
        self.save()
        self._timings.saving = clock() - began
        self._timings.repeatable += self._timings.saving
        newest = next(iter(self._runs[0].files.checkpoints.paths()))
        self._timings.checkpoint_bytes = newest.stat().st_size

    def _second_time(self, work: Callable[[], dict[int, Row]]) -> tuple[float, dict[int, Row]]:
        """Does `work` twice, and returns the second time's seconds and the first time's rows."""
        rows = work()  # which have the episodes' statistics, since logging clears those
        began = clock()
        work()
        taken = clock() - began
        self._timings.repeatable += 2 * taken
        return taken, rows

    def _allowed(self, seconds: float) -> float:
        return 0 if self._is_wasted() else seconds
