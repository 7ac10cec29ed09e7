"""Writes a stack's log rows in step order, although an evaluation's scores may come late."""

import collections
import concurrent.futures
import dataclasses
from collections.abc import Callable, Mapping, Sequence

from jaxrl.callbacks.events import Logged, Reporter
from jaxrl.envs.rounds import GIVE_A_LIMIT
from jaxrl.storage.tensors import Arrays, under_prefix, with_prefix
from jaxrl.training import run_axis
from jaxrl.training.evaluators.base import Evaluator, Policies
from jaxrl.training.named_arrays import from_named, to_named
from jaxrl.training.run import Run
from jaxrl.training.stack import Stack
from jaxrl.types import Row


@dataclasses.dataclass
class _Entry:
    """One step's rows, by slot. If they await scores, `policies` is a copy of what to score."""

    step: int
    rows: Mapping[int, Row]
    policies: Policies | None
    future: concurrent.futures.Future[dict[int, Row] | None] | None = None


class Journal:
    """A queue of log rows, which wait behind any evaluation that has not ended.

    A signal cancels evaluations, so that saving need not wait for them. The waiting rows and the
    networks to score then go into the checkpoint, and the next launch takes them up.
    """

    def __init__(
        self,
        stack: Stack,
        runs: Sequence[Run],
        evaluator: Evaluator | None,
        background: concurrent.futures.Executor | None,
        report: Reporter,
        cancelled: Callable[[], bool],
    ) -> None:
        self._stack = stack
        self._runs = runs
        self._evaluator = evaluator
        self._background = background
        self._report = report
        self.cancelled = cancelled
        self._queue: collections.deque[_Entry] = collections.deque()
        self._told_of_endless: set[str] = set()  # the names of runs

    def add(self, rows: Mapping[int, Row], evaluate: bool) -> None:
        """Adds the present step's rows; with `evaluate`, they get the present networks' scores."""
        if not rows:
            return
        if evaluate:
            self.settle()  # or a slow evaluator would let copies of the networks pile up
        step = self._stack.step
        self._enqueue(_Entry(step, rows, self._policies(step, rows) if evaluate else None))

    def restore(self, slot: int, rows: Sequence[Row], saved_states: Arrays) -> None:
        """Queues the unwritten rows of a checkpoint, and scores the networks saved with them."""
        for row in rows:
            policies = None
            if saved := under_prefix(str(row["step"]), saved_states):
                policies = self._policies(row["step"], {slot: row})
                states = run_axis.put(policies.states, slot, self._stack.state_from(saved))
                policies = policies._replace(states=states)
            if policies and (saved := under_prefix(f"{row['step']}_normalizers", saved_states)):
                seen = from_named(run_axis.take(policies.normalizers, slot), saved)
                policies = policies._replace(
                    normalizers=run_axis.put(policies.normalizers, slot, seen)
                )
            self._enqueue(_Entry(row["step"], {slot: row}, policies))

    def unfinished(self, slot: int) -> tuple[list[Row], Arrays]:
        """Returns the slot's unwritten rows, and the networks that are still to be scored."""
        entries = [entry for entry in self._queue if slot in entry.rows]
        states: Arrays = {}
        for entry in entries:
            if entry.policies:
                state = to_named(run_axis.take(entry.policies.states, slot))
                states |= with_prefix(str(entry.step), state)
                seen = to_named(run_axis.take(entry.policies.normalizers, slot))
                states |= with_prefix(f"{entry.step}_normalizers", seen)
        return [entry.rows[slot] for entry in entries], states

    def settle(self, wait: bool = True) -> bool:
        """Writes the rows that are ready, or with `wait`, all. Returns whether none is left."""
        while self._queue:
            entry = self._queue[0]
            if entry.future and not (wait or entry.future.done()):
                return False
            scores = entry.future.result() if entry.future else self._scores(entry)
            if scores is None:
                return False
            for slot, row in self._queue.popleft().rows.items():
                self._write(self._runs[slot], row | scores.get(slot, {}))
        return True

    def try_evaluation(self, cancelled: Callable[[], bool]) -> dict[int, Row] | None:
        """Scores the present networks for a dry run, and logs nothing. None if `cancelled`."""
        policies = self._policies(self._stack.step, {slot: {} for slot in self._stack.seeds})
        return self._evaluator(policies, cancelled) if self._evaluator else {}

    def _enqueue(self, entry: _Entry) -> None:
        if entry.policies and self._background:
            entry.future = self._background.submit(self._scores, entry)
        self._queue.append(entry)
        self.settle(wait=False)

    def _policies(self, step: int, rows: Mapping[int, Row]) -> Policies:
        learners = self._stack.learners
        agents, states, seen = run_axis.copy((learners.agent, learners.state, learners.normalizers))
        if learners.schedules is not None:  # a row from a checkpoint may be of an earlier step
            agents, _ = self._stack.hyperparameters_at(step)
        seeds = {slot: self._runs[slot].seed for slot in rows}
        makers = {slot: self._runs[slot].make_env for slot in rows}
        return Policies(agents, states, seeds, step, self._stack.width, makers, seen)

    def _scores(self, entry: _Entry) -> dict[int, Row] | None:
        """Returns the entry's scores by slot, or None if the evaluation was cancelled."""
        if entry.policies is None or self._evaluator is None:
            return {}
        return None if self.cancelled() else self._evaluator(entry.policies, self.cancelled)

    def _write(self, run: Run, row: Row) -> None:
        run.files.logs.append(row)
        self._report(Logged(run.seed, row, run.label, run.folder))
        for key, what in (("evaluation_error", "score"), ("diagnostics_error", "diagnostics")):
            if not (error := row.get(key)):
                continue
            text = f"{run.name} has no {what} at step {row['step']:,}: {error}"
            if error.endswith(GIVE_A_LIMIT):
                if run.name in self._told_of_endless:
                    continue
                self._told_of_endless.add(run.name)
                # It names no seed and no step, so that the launcher prints it once for all runs.
                whose = f"An evaluation of {run.label}" if run.label else "An evaluation"
                text = (
                    f"{whose} has no score: {error}, or --eval_interval 0. Until its episodes "
                    "end, evaluations log only an evaluation_error."
                )
            self._report(run.note(row["step"], text))
