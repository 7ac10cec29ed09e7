"""The one training loop. It names no algorithm and no environment.

`Loop.turn` has a `Stepper` train up to the next step at which anything is due. Then it logs,
evaluates and saves. To follow the training itself, read steppers/host.py and then updates.py.
"""

import functools
from collections.abc import Callable, Generator, Iterator, Sequence

from jaxrl.callbacks.audience import Audience
from jaxrl.callbacks.events import Failed, Progress, Saved, Stopped
from jaxrl.config.settings import Settings
from jaxrl.storage.checkpoints import owner_of
from jaxrl.storage.tensors import Arrays, under_prefix, with_prefix
from jaxrl.training import switches
from jaxrl.training.bookmark import Bookmark
from jaxrl.training.diagnosis import diagnose
from jaxrl.training.divergence.watch import Watch
from jaxrl.training.interventions import Interventions
from jaxrl.training.journal import Journal
from jaxrl.training.long_steps import Unfinished
from jaxrl.training.periodics import Every, Periodic, is_due, next_due
from jaxrl.training.run import Run
from jaxrl.training.steppers.base import Stepper
from jaxrl.types import Row

# A turn ends after about this long, so that signals, the progress bar and other stacks get theirs.
TURN_SECONDS = 0.25


class Loop:
    """Trains one stack in short turns.

    Run `i` has slot `i`. A kill can leave runs at different steps, so each joins only when the
    stack reaches its step.

    Args:
        runs: The stack's runs.
        stepper: Trains the stack.
        journal: Evaluates the runs, and writes their rows to the logs.
        settings: Say how often each kind of work is due.
        audience: Passes each event to the launcher and to the user's callbacks.
    """

    def __init__(
        self,
        runs: Sequence[Run],
        stepper: Stepper,
        journal: Journal,
        settings: Settings,
        audience: Audience,
    ) -> None:
        self._runs = runs
        self._stepper = stepper
        self._snapshot_envs: Callable[[int], Arrays] = stepper.snapshot
        self._stack = stack = stepper.stack
        self._journal = journal
        self._settings = settings
        self._audience = audience
        self._watch = Watch(stepper, runs, settings, journal.cancelled)
        self._interventions = Interventions(
            stack, runs, stepper.snapshot, self._watch.after_intervention
        )
        diagnostics = functools.partial(diagnose, stack, settings)
        self._periodics: list[Periodic] = [
            Every(settings.log_interval, "logging", stack, stepper.metric_rows),
            Every(settings.diagnostics_interval, "diagnostics", stack, diagnostics),
            self._interventions,
        ]
        self._not_joined = dict(enumerate(runs))

    @property
    def step(self) -> int:
        return self._stack.step

    @property
    def finished(self) -> bool:
        return not (self._not_joined or self._stack.seeds)

    def turn(self) -> Iterator[None]:
        """Trains towards the next step at which anything is due, then logs, evaluates and saves.

        Yields wherever the stepper would wait, so that other stacks can queue their work.
        """
        stack, settings = self._stack, self._settings
        self._admit_runs()
        may_go_on = self._heed_callbacks() and not self._journal.cancelled()
        if may_go_on and stack.seeds and stack.step < settings.max_steps:
            has_trained = yield from self._train()
            if not has_trained:
                return
            self._retire_failed_runs()
            self._log_and_evaluate()
            self._report_progress()
            self._heed_callbacks()
        at_end = stack.step >= settings.max_steps
        is_kept = self._is_due(settings.keep_interval) or stack.step in settings.keep_steps
        if at_end or is_kept or self._is_due(settings.checkpoint_freq):
            self.save()
            self._heed_callbacks()
        if at_end:
            stack.seeds.clear()

    def save(self) -> None:
        """Writes a checkpoint for every run that is training."""
        with self._stack.stopwatch.phase("evaluation"):
            self._journal.settle()
        with self._stack.stopwatch.phase("saving"):
            for slot in self._stack.seeds:
                self._save(slot)

    def _train(self) -> Generator[None, None, bool]:
        """Applies the interventions that follow the present step, and then trains on.

        Returns:
            False if a stop came in the middle of a long step. The stack is then as it was before
            this call, and so can be saved.
        """
        stack, stepper = self._stack, self._stepper
        earlier_envs = stepper.before_a_long_step()
        before = (Bookmark(stack), earlier_envs) if earlier_envs else None
        with stack.stopwatch.phase("interventions"):
            if changed := self._interventions.apply():
                stepper.networks_changed(changed)
            # A task begins only with its first step, so that checkpoints hold what was scored.
            if stack.regime.ends_task(stack.step):
                switches.clear(stack, self._settings.switch_clears)
                stepper.begin_next_task()
        try:
            until = self._watch.begin_turn(self._next_pause())
            yield from stack.stopwatch.timing("training", stepper.advance(until, TURN_SECONDS))
        except Unfinished:
            assert before  # since only a long step raises it
            bookmark, self._snapshot_envs = before
            bookmark.restore()
            return False
        stack.follow_schedules()
        return True

    def _next_pause(self) -> int:
        """Returns the first step at which anything is due, a run joins, or training ends."""
        settings = self._settings
        intervals = (settings.eval_interval, settings.checkpoint_freq, settings.keep_interval)
        steps = [next_due(self.step, interval) for interval in intervals]
        steps.append(next_due(self.step, settings.steps_per_task or 0))
        steps += [step for step in settings.keep_steps if step > self.step]
        steps += [periodic.next_step() for periodic in self._periodics]
        steps += [run.saved_step for run in self._not_joined.values()]
        return min(*steps, settings.max_steps)

    def _is_due(self, interval: int) -> bool:
        return is_due(self.step, interval)

    def _log_and_evaluate(self) -> None:
        """Does the periodic work that is due, and gives the journal one row for each run."""
        stack = self._stack
        self._journal.settle(wait=False)
        if not stack.seeds:
            return
        interval = self._settings.eval_interval
        evaluating = self._is_due(interval) or bool(interval and stack.regime.ends_task(self.step))
        rows: dict[int, Row] = {slot: {"step": self.step} for slot in stack.seeds if evaluating}
        for periodic in self._periodics:
            with stack.stopwatch.phase(periodic.phase):
                for slot, row in periodic.rows().items():
                    rows.setdefault(slot, {"step": self.step}).update(row)
        seconds = stack.stopwatch.take()
        for slot in stack.seeds:
            self._runs[slot].files.logs.spend(seconds)
        for slot in rows:
            self._runs[slot].files.logs.append_time(self.step)
        with stack.stopwatch.phase("evaluation"):
            self._journal.add(rows, evaluate=evaluating)

    def _report_progress(self) -> None:
        runs = [self._runs[slot] for slot in self._stack.seeds]
        seeds = tuple(run.seed for run in runs)
        labels = tuple(run.label for run in runs)
        folders = tuple(run.folder for run in runs)
        self._audience(Progress(seeds, self.step, labels, folders))

    def _admit_runs(self) -> None:
        """Admits the runs that start at this step. An empty stack skips to the next such step."""
        stack = self._stack
        if not stack.seeds:
            stack.step = min(run.saved_step for run in self._not_joined.values())
        due = [slot for slot, run in self._not_joined.items() if run.saved_step == stack.step]
        for slot in due:
            self._admit(slot, self._not_joined.pop(slot))
        self._retire_failed_runs()
        for slot in due:
            run = self._runs[slot]
            if slot in stack.seeds and run.checkpoint is None:
                if run.start.position().logs_interventions:
                    run.files.logs.amend(self.step, self._interventions.rows().get(slot, {}))
                self._save(slot)

    def _admit(self, slot: int, run: Run) -> None:
        """Puts a run's networks, buffer and episodes into `slot`, and rewinds its logs to match."""
        start = run.start
        position, saved = start.position(), start.arrays()
        run.files.clear_stop()
        lost_rows = run.files.rewind(position.logged_step)
        self._audience.admit(slot)
        for text in lost_rows:
            self._audience(run.note(self.step, f"{run.name}: {text}"))
        self._stack.admit(slot, run.seed, run.agent, saved, run.plan)
        self._interventions.admit(slot, saved)
        self._stack.load_replay(slot, start.replay())
        self._journal.restore(slot, position.unwritten_rows, under_prefix("evaluating", saved))
        if not self._stepper.admit(slot, under_prefix("env", saved) or None):
            text = (
                f"{run.name}: its environment did not repeat the episode that was under way "
                f"at step {self.step:,}, so a new episode starts and this resume is not exact."
            )
            self._audience(run.note(self.step, text))

    def _save(self, slot: int) -> None:
        run = self._runs[slot]
        if run.is_saved_at(self.step):
            return
        unwritten_rows, evaluating = self._journal.unfinished(slot)
        arrays = {
            **self._stack.snapshot(slot),
            **self._stack.scheduled_values(slot),
            **self._interventions.snapshot(slot),
            **with_prefix("env", self._snapshot_envs(slot)),
            **with_prefix("evaluating", evaluating),
        }
        run.files.logs.sync()
        run.checkpoint = run.files.checkpoints.save(
            self.step,
            arrays,
            self._stack.replay(slot),
            previous=run.checkpoint,
            unwritten_rows=self._audience.missed_rows(slot) + unwritten_rows,
            keep=self._is_due(self._settings.keep_interval),
            owner=owner_of(run.seed, run.agent.as_dict()),
            last_row_step=run.files.logs.last_row_step,
            keep_steps=self._settings.keep_steps,
        )
        self._audience(Saved(run.seed, self.step, run.label, run.folder))

    def _heed_callbacks(self) -> bool:
        """Ends the runs that callbacks have asked to stop. Returns whether the others may go on."""
        stack, audience = self._stack, self._audience
        # A run stops at the step of the row that caused it, so it cannot train ahead of its scores.
        is_settled = True
        if audience.may_stop:
            with stack.stopwatch.phase("evaluation"):
                is_settled = self._journal.settle()
        for slot, stop in audience.take_stops(self.step).items():
            if slot in stack.seeds:
                run = self._runs[slot]
                # In this order, a kill between the two leaves a run that reaches its stop again.
                run.files.record_stop(stop)
                self._save(slot)
                del stack.seeds[slot]
                audience(Stopped(run.seed, stop.step, stop.callback, run.label, run.folder))
        return is_settled and not audience.errors

    def _retire_failed_runs(self) -> None:
        """Takes out the runs that have diverged or lost their simulator. The others go on."""
        for slot, failure in self._watch.explained(self._stepper.take_failures()).items():
            if slot not in self._stack.seeds:  # a callback has stopped its run
                continue
            del self._stack.seeds[slot]
            run = self._runs[slot]
            # A stop signal may itself have ended the simulator, so no failure is recorded then.
            # The next launch meets a real one again.
            if not self._journal.settle() or self._journal.cancelled():
                text = (
                    f"{run.name} stays at its checkpoint of step {run.saved_step:,}, since at "
                    f"step {failure.step:,} {failure.reason}"
                )
                self._audience(run.note(failure.step, text))
            else:
                run.files.record_failure(failure)
                failed = Failed(run.seed, failure.step, failure.reason, run.label, run.folder)
                self._audience(failed)
