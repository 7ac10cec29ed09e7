"""The one training loop. It names no algorithm and no environment."""

from collections.abc import Iterator, Sequence

from jaxrl.config.settings import Settings
from jaxrl.plasticity.schedules import next_multiple
from jaxrl.storage.checkpoints import owner_of
from jaxrl.storage.tensors import under_prefix, with_prefix
from jaxrl.training.diagnosis import diagnose
from jaxrl.training.events import Failed, Note, Progress, Reporter
from jaxrl.training.interventions import Interventions
from jaxrl.training.journal import Journal
from jaxrl.training.run import Run
from jaxrl.training.steppers.base import Stepper

# How long a stack trains before a signal is heeded, progress is shown, or another stack goes on.
TURN_SECONDS = 0.25


class Loop:
    """Trains one stack, in turns. Run `i` joins in slot `i` when the stack reaches its step."""

    def __init__(
        self,
        runs: Sequence[Run],
        stepper: Stepper,
        journal: Journal,
        settings: Settings,
        report: Reporter,
    ) -> None:
        self._runs = runs
        self._stepper = stepper
        self._stack = stepper.stack
        self._journal = journal
        self._settings = settings
        self._report = report
        self._interventions = Interventions(stepper.stack, runs)
        self._not_joined = dict(enumerate(runs))

    @property
    def step(self) -> int:
        return self._stack.step

    @property
    def finished(self) -> bool:
        return not (self._not_joined or self._stack.seeds)

    def turn(self) -> Iterator[None]:
        """Advances towards the next event, and runs those then due. Yields as its stepper does."""
        stack, settings = self._stack, self._settings
        self._admit_runs()
        if stack.seeds and stack.step < settings.max_steps:
            with stack.stopwatch.phase("interventions"):
                if changed := self._interventions.apply():
                    self._stepper.networks_changed(changed)
            steps = self._stepper.advance(self._next_event(), TURN_SECONDS)
            yield from stack.stopwatch.timing("training", steps)
            self._retire_failed_runs()
            self._log_and_evaluate()
            labels = tuple(self._runs[slot].label for slot in stack.seeds)
            self._report(Progress(tuple(stack.seeds.values()), stack.step, labels))
        at_end = stack.step >= settings.max_steps
        if at_end or self._is_due(settings.checkpoint_freq) or self._is_due(settings.keep_interval):
            self.save()
        if at_end:
            stack.seeds.clear()

    def save(self) -> None:
        """Writes a checkpoint for every run that is training."""
        with self._stack.stopwatch.phase("evaluation"):
            self._journal.settle()
        with self._stack.stopwatch.phase("saving"):
            for slot in self._stack.seeds:
                self._save(slot)

    def _next_event(self) -> int:
        settings = self._settings
        intervals = (
            settings.log_interval,
            settings.diagnostics_interval,
            settings.eval_interval,
            settings.checkpoint_freq,
            settings.keep_interval,
        )
        steps = [next_multiple(self.step, every) for every in intervals if every]
        steps += [run.saved_step for run in self._not_joined.values()]
        return min([*steps, self._interventions.next_step(), settings.max_steps])

    def _is_due(self, interval: int) -> bool:
        return interval > 0 and self.step > 0 and self.step % interval == 0

    def _log_and_evaluate(self) -> None:
        stack, settings = self._stack, self._settings
        self._journal.settle(wait=False)
        if not stack.seeds:
            return
        with stack.stopwatch.phase("logging"):
            parts = [self._stepper.metric_rows()] if self._is_due(settings.log_interval) else []
        with stack.stopwatch.phase("diagnostics"):
            if self._is_due(settings.diagnostics_interval) and stack.regime.updates_by(self.step):
                parts.append(diagnose(stack, settings))
        with stack.stopwatch.phase("interventions"):
            parts.append(self._interventions.rows())
        evaluating = self._is_due(settings.eval_interval)
        rows = {slot: {"step": self.step} for slot in stack.seeds if evaluating}
        for slot, row in (entry for part in parts for entry in part.items()):
            rows.setdefault(slot, {"step": self.step}).update(row)
        seconds = stack.stopwatch.take()
        for slot in stack.seeds:
            self._runs[slot].files.logs.spend(seconds)
        for slot in rows:
            self._runs[slot].files.logs.append_time(self.step)
        with stack.stopwatch.phase("evaluation"):
            self._journal.add(rows, evaluate=evaluating)

    def _admit_runs(self) -> None:
        stack = self._stack
        if not stack.seeds:
            stack.step = min(run.saved_step for run in self._not_joined.values())
        due = [slot for slot, run in self._not_joined.items() if run.saved_step == stack.step]
        for slot in due:
            self._admit(slot, self._not_joined.pop(slot))
        self._retire_failed_runs()
        for slot in due:
            if slot in stack.seeds and self._runs[slot].checkpoint is None:
                self._save(slot)

    def _admit(self, slot: int, run: Run) -> None:
        checkpoint = run.checkpoint
        if lost := run.files.logs.rewind(checkpoint.logged_step if checkpoint else 0):
            text = (
                f"{run.name}: metrics.jsonl has lost {len(lost)} rows, from step {lost[0]:,} "
                f"on. Their returns stay in {run.seed}.txt."
            )
            self._report(Note(text))
        if checkpoint is None:
            networks = under_prefix("state", run.origin.arrays()) if run.origin else {}
            saved = with_prefix("state", networks)
            self._stack.admit(slot, run.seed, run.agent, saved, run.plan.regularizers)
            self._stepper.admit(slot, None)
            return
        saved = checkpoint.arrays()
        self._stack.admit(slot, run.seed, run.agent, saved, run.plan.regularizers)
        self._stack.load_replay(slot, run.files.checkpoints.replay_rows(checkpoint))
        self._journal.restore(slot, checkpoint.unwritten_rows, under_prefix("evaluating", saved))
        if not self._stepper.admit(slot, under_prefix("env", saved)):
            text = (
                f"{run.name}: its environment did not repeat the episode that was under way "
                f"at step {self.step:,}, so a new episode starts and this resume is not exact."
            )
            self._report(Note(text))

    def _save(self, slot: int) -> None:
        run = self._runs[slot]
        if run.is_saved_at(self.step):
            return
        unwritten_rows, evaluating = self._journal.unfinished(slot)
        arrays = {
            **self._stack.snapshot(slot),
            **with_prefix("env", self._stepper.snapshot(slot)),
            **with_prefix("evaluating", evaluating),
        }
        run.files.logs.sync()
        run.checkpoint = run.files.checkpoints.save(
            self.step,
            arrays,
            self._stack.replay(slot),
            previous=run.checkpoint,
            unwritten_rows=unwritten_rows,
            keep=self._is_due(self._settings.keep_interval),
            owner=owner_of(run.seed, run.agent.as_dict()),
        )

    def _retire_failed_runs(self) -> None:
        for slot, failure in self._stepper.take_failures().items():
            del self._stack.seeds[slot]
            # If a signal leaves rows unwritten, the next launch meets this failure again instead.
            if self._journal.settle():
                run = self._runs[slot]
                run.files.record_failure(failure)
                self._report(Failed(run.seed, failure.step, failure.reason, run.label))
