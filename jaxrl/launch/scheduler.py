"""Sees a plan's jobs to their end: starts them as there is room, and again when they fail."""

import collections
import contextlib
from collections.abc import Callable, Hashable

from jaxrl.callbacks.events import Reporter
from jaxrl.errors import UserError, plural
from jaxrl.launch.executors import Executor
from jaxrl.launch.job_plan import Ended, JobPlan
from jaxrl.launch.monitor import Monitor
from jaxrl.launch.planning import LaunchPlan
from jaxrl.launch.signals import stopping_note
from jaxrl.system.console import note

# A job that is cut short this often in a row, with no new checkpoint, counts as failed after all.
MOST_FRUITLESS_STARTS = 20


def run_plan(
    plan: LaunchPlan,
    executor: Executor,
    signals: list[int],
    give_up: Callable[[JobPlan, Ended], None],
    retries: int = 0,
    observer: Reporter | None = None,
) -> None:
    """Runs the jobs behind one progress bar, and returns when none is running any more.

    Args:
        plan: The jobs, and how many of them may run at once.
        executor: Runs the jobs. It is closed at the end.
        signals: Once this has an entry, no more jobs start, and the running ones save and stop.
        give_up: Is told of each job that ended badly and is not started again.
        retries: How often a job that failed is started again. A preemption is no failure.
        observer: Hears every event.
    """
    if not plan.jobs:
        return
    queue, is_stopping = _Queue(plan, executor), False
    with contextlib.closing(Monitor(plan.jobs, observer)) as monitor, contextlib.closing(executor):
        while queue.running or (queue.waiting and not signals):
            while not signals and queue.has_room():
                queue.start_next()
            if signals and not is_stopping:
                is_stopping = True
                note(stopping_note(signals[0]))
                executor.stop()
            if not queue.running:
                return
            for job, ended in executor.wait(monitor, lambda: bool(signals)).items():
                failures = queue.running.pop(job)
                if not (ended.error or ended.stop_signal):
                    continue
                if ended.simulator_trouble and not signals:
                    note(
                        f"{ended.simulator_trouble}. Resuming {job.name} from the last checkpoints "
                        "with --env_workers 1, so that a simulator can take only its own run down."
                    )
                    isolated = job.restarted(env_workers=1, retry_failed=False)
                    queue.waiting.appendleft((isolated, failures))
                elif ended.next_try == "free" and not signals and queue.may_start_for_free(job):
                    note(f"The job of {job.name} was cut short. {ended.reason} Starting it again.")
                    queue.waiting.appendleft((job.restarted(), failures))
                elif failures < retries and ended.next_try != "never" and not signals:
                    note(f"The job of {job.name} failed. {ended.reason} Trying again.")
                    queue.waiting.append((job.restarted(), failures + 1))
                else:
                    give_up(job, ended)


class _Queue:
    """The waiting and the running jobs, each with how often it has failed."""

    def __init__(self, plan: LaunchPlan, executor: Executor) -> None:
        self.waiting = collections.deque((job, 0) for job in plan.jobs)
        self.running: dict[JobPlan, int] = {}
        self._executor, self._at_once, self._memory = executor, plan.at_once, plan.memory
        self._starts: collections.Counter[Hashable] = collections.Counter()

    def may_start_for_free(self, job: JobPlan) -> bool:
        """Counts a start of the job from its present checkpoints. Returns whether it is allowed."""
        saved = frozenset(
            (run, max(files.checkpoints.paths().values(), default=0))
            for run, files in job.run_files().items()
        )
        self._starts[saved] += 1
        return self._starts[saved] <= MOST_FRUITLESS_STARTS

    def has_room(self) -> bool:
        """Whether a job is waiting and may start. One job may always run."""
        if len(self.running) >= self._at_once or not self._put_a_ready_job_first():
            return False
        needed = self.waiting[0][0].memory + sum(job.memory for job in self.running)
        return needed <= self._memory or not self.running

    def _put_a_ready_job_first(self) -> bool:
        """Returns False if no job is waiting, or each is a branch whose trunk has a job left."""
        if self.waiting and self.waiting[0][0].settings.branch_from is None:
            return True
        left = [*self.running, *(job for job, _ in self.waiting)]
        unfinished = {config.settings.save_dir for job in left for config in job.parts.values()}
        for entry in self.waiting:
            if not unfinished & {config.settings.branch_from for config in entry[0].parts.values()}:
                self.waiting.remove(entry)
                self.waiting.appendleft(entry)
                return True
        return False

    def start_next(self) -> None:
        job, failures = self.waiting[0]
        try:
            self._executor.start(job)
        except UserError as error:
            if not self.running:
                raise
            self._at_once = len(self.running)  # clusters limit each user's jobs
            note(f"{error} Going on with {plural(self._at_once, 'job')} at a time.")
        else:
            self.waiting.popleft()
            self.running[job] = failures
