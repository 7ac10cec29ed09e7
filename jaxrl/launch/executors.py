"""What starts jobs on the launcher's own machine. `clusters` and `slurm` reach other ones."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from typing import Protocol

from jaxrl import _moved
from jaxrl.callbacks.events import Reporter
from jaxrl.callbacks.makers import callback_makers
from jaxrl.config import Config
from jaxrl.errors import UserError
from jaxrl.jobs.compiling import replace_damaged_cache_entries
from jaxrl.launch.cost.rehearsal import carry_out
from jaxrl.launch.job_plan import Ended, JobPlan
from jaxrl.launch.layout import Site, local_site
from jaxrl.launch.memory import explaining_lack_of_memory
from jaxrl.launch.runtime import adopt_this_process, sparing_the_gpu, worker_environment
from jaxrl.launch.workers import POLL_SECONDS, Worker
from jaxrl.system.console import note
from jaxrl.system.machine import Machine, this_machine, unused_gpu
from jaxrl.system.processes import can_fork
from jaxrl.training.run import Run

__getattr__ = _moved.moved_names(__name__)


class Executor(Protocol):
    """Runs jobs somewhere. The scheduler decides when."""

    site: Site

    def start(self, job: JobPlan) -> None:
        """Starts or queues a job. Raises `UserError` if the job is not accepted."""

    def wait(self, report: Reporter, should_stop: Callable[[], bool]) -> dict[JobPlan, Ended]:
        """Lets the jobs run for a moment, reports their events, and returns those that ended."""

    def stop(self) -> None:
        """Asks all jobs to save and end."""

    def close(self) -> None:
        """Gives up the jobs that have not ended. It may be called twice."""


def local_executor(configs: Sequence[Config], workers: int | None, threads: int | None) -> Executor:
    """Returns `Local`, or `Inline` if `workers` is 0 or the configs use the script's classes."""
    machine = this_machine()
    if warning := unused_gpu(machine):
        note(warning)
    own = [name for config in configs for name in config.script_classes]
    if own and workers:
        raise UserError(
            f"Workers cannot import {own[0]}. Put it in a module, or leave out workers."
        )
    if own:
        note(
            f"{own[0]} is defined in this script, so training runs in this process. Other programs "
            "can use it, or load policies that need it, only if it moves to a module."
        )
    if own or workers == 0:
        return Inline(machine, threads)
    return Local(machine, workers, threads or 1)


def config_for(executor: Executor, config: Config) -> Config:
    """Returns the config as the executor will run it. Call this before anything can start JAX."""
    if not isinstance(executor, Inline):
        return config
    threads = adopt_this_process(executor.machine, config.settings.threads or executor.threads)
    settings = dataclasses.replace(config.settings, workers=0, threads=threads)
    return config._replace(settings=settings)


def planning_for(executor: Executor) -> contextlib.AbstractContextManager[None]:
    """Returns a context for checks that may start JAX. It leaves the GPU to any workers."""
    return contextlib.nullcontext() if isinstance(executor, Inline) else sparing_the_gpu()


class Inline:
    """Trains one job at a time in the calling process, where a debugger sees its exceptions."""

    def __init__(self, machine: Machine, threads: int | None) -> None:
        self.machine, self.threads = machine, threads
        self.site = local_site(machine, workers=1, threads=1)
        self._jobs: list[JobPlan] = []

    def start(self, job: JobPlan) -> None:
        self._jobs.append(job)

    def wait(self, report: Reporter, should_stop: Callable[[], bool]) -> dict[JobPlan, Ended]:
        job = self._jobs.pop()
        replace_damaged_cache_entries()
        try:
            with explaining_lack_of_memory():
                carry_out(job, report, should_stop)
        except UserError as error:
            return {job: Ended(str(error))}
        return {job: Ended()}

    def stop(self) -> None:
        """Does nothing, since a job asks `should_stop` itself."""

    def close(self) -> None:
        """Does nothing, since no job outlasts `wait`."""


class Local:
    """Trains each job in a worker process. It starts no thread, so that it can fork them."""

    def __init__(self, machine: Machine, workers: int | None, threads: int) -> None:
        self.site = local_site(machine, workers, threads)
        self._machine = machine
        self._workers: dict[int, Worker] = {}  # by lane
        self._has_traced = False

    def start(self, job: JobPlan) -> None:
        lane = next(number for number in itertools.count() if number not in self._workers)
        environment = worker_environment(self._machine, job.settings, lane, self.site.lanes or 1)
        self._workers[lane] = Worker(job, environment, self._prepare_fork(job))

    def wait(self, report: Reporter, should_stop: Callable[[], bool]) -> dict[JobPlan, Ended]:
        endings = {}
        for lane, worker in list(self._workers.items()):
            if ended := worker.poll(report):
                endings[self._workers.pop(lane).job] = ended
        if not endings:
            wait([worker.connection for worker in self._workers.values()], POLL_SECONDS)
        return endings

    def stop(self) -> None:
        for worker in self._workers.values():
            worker.terminate()

    def close(self) -> None:
        while self._workers:
            _, worker = self._workers.popitem()
            worker.kill()
            worker.close()

    def _prepare_fork(self, job: JobPlan) -> bool:
        """Returns whether the job's worker may be forked. Before the first fork, traces updates."""
        if self._machine.accelerators or job.settings.threads != 1 or not job.experiments:
            return False
        groups = []
        for x in job.experiments.values():  # any seed gives the same shapes
            run = Run(0, x.agent, x.folder.run(0), None, x.make_env, x.plan)
            run.callbacks = callback_makers(x.settings)
            groups.append(x.group([[run]]))
        if not (can_fork() and all(group.may_fork for group in groups)):
            return False
        # Only once, since a study's jobs may all differ, and would each wait for the others' turn.
        if groups[0].updates_on_host and not self._has_traced:
            self._has_traced = True
            with contextlib.suppress(Exception):  # the worker will meet it again, and report it
                groups[0].trace_updates()  # every forked worker inherits the result
        return True
