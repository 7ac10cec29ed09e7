"""Runs jobs in worker processes, and relays what they say."""

import functools
import os
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection, wait
from typing import TYPE_CHECKING, NamedTuple

from jaxrl.envs.beacon import Beacon, hang_reason
from jaxrl.envs.mujoco_setup import prepare_mujoco
from jaxrl.errors import UserError, name_seeds
from jaxrl.launch.signals import collected_signals, stopping_note
from jaxrl.system.processes import STOP_SIGNALS, Child
from jaxrl.training.events import Note, Reporter

if TYPE_CHECKING:
    from jaxrl.jobs.job import Job

POLL_SECONDS = 0.1


class Ended(NamedTuple):
    """A worker's last message."""

    error: str | None = None
    is_users_mistake: bool = True
    stop_signal: int | None = None


class Worker(Child):
    """A process that trains. It may run simulators itself, so it is watched for their sake."""

    def __init__(
        self,
        main: Callable[[Beacon, Connection], None],
        environment: Mapping[str, str],
        env_timeout: float,
        inherited_files: Sequence[int] = (),
        may_fork: bool = False,
    ) -> None:
        self._beacon, self._timeout = Beacon(), env_timeout
        self._has_hung, self._last_look = False, time.monotonic()
        files = [*inherited_files, self._beacon.descriptor]
        super().__init__(functools.partial(main, self._beacon), environment, files, may_fork)

    def end_if_hung(self) -> None:
        """Kills the process if a simulator has hung in it. Call this every `POLL_SECONDS`."""
        before, self._last_look = self._last_look, time.monotonic()
        if self._beacon.has_hung(min(self._last_look - before, 2 * POLL_SECONDS), self._timeout):
            self._has_hung = True
            self.kill()

    def simulator_trouble(self, runs: str) -> str | None:
        """Once the process is lost: if a simulator was running, what to say of starting again."""
        if not self._beacon.running():
            return None
        if self._has_hung:
            what = f"A simulator {hang_reason(self._timeout)}"
        else:
            what = f"A worker {self.close()} while a simulator was running"
        return (
            f"{what}. Resuming {runs} from the last checkpoints with --env_workers 1, "
            "so that a simulator can take only its own run down."
        )


def run_in_workers(
    jobs: Sequence["Job"],
    environments: Sequence[Mapping[str, str]],
    lock: int,
    report: Reporter,
    signals: list[int],
    may_fork: bool,
    isolated: Callable[["Job"], "Job | None"],
) -> None:
    """Returns when all have ended. If some failed, the rest finish first and then this raises.

    Args:
        jobs: One for each worker.
        environments: Each worker's environment variables.
        lock: The folder's, which holds until the last worker that writes is gone.
        report: Hears what the workers report.
        signals: Workers are asked to stop once this has an entry. One sent to a worker is added.
        may_fork: Whether the workers may be forked from this process.
        isolated: Returns what is left of a job, with its simulators in a process of their own.
    """
    running: dict[Connection, tuple[Worker, Job, Mapping[str, str]]] = {}
    failures: list[Ended] = []

    def start(job: "Job", environment: Mapping[str, str]) -> Worker:
        timeout, files = job.groups[0].settings.env_timeout, [lock, *job.descriptors]
        worker = Worker(_work, environment, timeout, files, may_fork)
        running[worker.connection] = worker, job, environment
        return worker

    def relay(connection: Connection) -> Ended | None:
        """Passes on a worker's next message, or if the worker has ended, says how."""
        worker, job, environment = running[connection]
        try:
            message = connection.recv()
        except (EOFError, ConnectionError):
            how, seeds = worker.close(), name_seeds(job.seeds)
            if signals or not (trouble := worker.simulator_trouble(seeds)):
                return Ended(
                    f"The worker training {seeds} {how}. Memory may have run out; the same "
                    "command goes on from the last checkpoint."
                )
            report(Note(trouble))
            try:
                rest = isolated(job)
            except UserError as error:
                return Ended(str(error))
            if rest:
                start(rest, environment).send(rest)
            return Ended()
        if isinstance(message, Ended):
            worker.close()
            return message
        report(message)
        return None

    try:
        workers = [start(*x) for x in zip(jobs, environments, strict=True)]
        for worker, job in zip(workers, jobs, strict=True):
            worker.send(job)
        asked_to_stop = False
        while running:
            if signals and not asked_to_stop:
                asked_to_stop = True
                report(Note(stopping_note(signals[0])))
                for worker, *_ in running.values():
                    worker.terminate()
            for worker, *_ in running.values():
                worker.end_if_hung()
            for connection in wait(list(running), timeout=POLL_SECONDS):
                assert isinstance(connection, Connection)
                if ended := relay(connection):
                    del running[connection]
                    if ended.stop_signal and not signals:
                        signals.append(ended.stop_signal)
                    if ended.error:
                        failures.append(ended)
                    if ended.error and running:
                        report(Note(f"{ended.error} The other workers go on."))
    finally:
        for worker, *_ in running.values():
            worker.kill()
            worker.close()
    if failures:
        error_type = UserError if all(x.is_users_mistake for x in failures) else RuntimeError
        raise error_type("\n".join(dict.fromkeys(str(failure.error) for failure in failures)))


def _work(beacon: Beacon, connection: Connection) -> None:
    def train(should_stop: Callable[[], bool]) -> None:
        from jaxrl.jobs.job import run_job

        run_job(connection.recv(), connection.send, should_stop, beacon)

    serve(connection, train)


def serve(connection: Connection, train: Callable[[Callable[[], bool]], None]) -> None:
    """In a worker: calls `train(should_stop)`, sends how that ended, and ends the process."""
    # JAX compiles anew when it finds an entry that another worker is still writing.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    with collected_signals(impatient=False) as signals:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        prepare_mujoco()
        try:
            train(lambda: bool(signals))
            ended = Ended()
        except UserError as error:
            ended = Ended(str(error))
        except Exception:
            ended = Ended(f"A worker failed.\n{traceback.format_exc()}", is_users_mistake=False)
        connection.send(ended._replace(stop_signal=next(iter(signals), None)))
        sys.stdout.flush()
        # All is on the disk, and tearing down JAX and the simulators would only take time.
        os._exit(0)
