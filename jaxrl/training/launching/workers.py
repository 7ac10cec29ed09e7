"""Runs jobs in worker processes, and relays what they say."""

import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection, wait
from typing import TYPE_CHECKING, NamedTuple

from jaxrl.envs.mujoco_setup import prepare_mujoco
from jaxrl.errors import UserError, name_seeds
from jaxrl.processes import STOP_SIGNALS, Child
from jaxrl.training.launching.signals import collected_signals, stopping_note
from jaxrl.training.messages import Note, Reporter

if TYPE_CHECKING:
    from jaxrl.training.job import Job


class Ended(NamedTuple):
    """A worker's last message."""

    error: str | None = None
    is_users_mistake: bool = True
    stop_signal: int | None = None


def run_in_workers(
    jobs: Sequence["Job"],
    environments: Sequence[Mapping[str, str]],
    lock: int,
    report: Reporter,
    signals: list[int],
) -> None:
    """Returns when all have ended. If some failed, the rest finish first and then this raises.

    Workers are asked to stop once `signals` has an entry, and a signal sent to one is added there.
    """
    running: dict[Connection, tuple[Child, Job]] = {}
    failures: list[Ended] = []
    try:
        for job, environment in zip(jobs, environments, strict=True):
            # They inherit the folder's lock, so it holds until the last one that writes is gone.
            files = [lock, *(job.data.descriptors if job.data else ())]
            child = Child(_work, environment, inherited_files=files)
            running[child.connection] = child, job
        for child, job in running.values():
            child.send(job)
        asked_to_stop = False
        while running:
            if signals and not asked_to_stop:
                asked_to_stop = True
                report(Note(stopping_note(signals[0])))
                for child, _ in running.values():
                    child.process.terminate()
            for connection in wait(list(running), timeout=0.1):
                assert isinstance(connection, Connection)
                if ended := _relay(*running[connection], report):
                    del running[connection]
                    if ended.stop_signal and not signals:
                        signals.append(ended.stop_signal)
                    if ended.error:
                        failures.append(ended)
                    if ended.error and running:
                        report(Note(f"{ended.error} The other workers go on."))
    finally:
        for child, _ in running.values():
            child.process.kill()
            child.close()
    if failures:
        error_type = UserError if all(x.is_users_mistake for x in failures) else RuntimeError
        raise error_type("\n".join(dict.fromkeys(str(failure.error) for failure in failures)))


def _relay(child: Child, job: "Job", report: Reporter) -> Ended | None:
    """Passes on a worker's next message, or if the worker has ended, says how."""
    try:
        message = child.connection.recv()
    except (EOFError, ConnectionError):
        return Ended(
            f"The worker training {name_seeds(job.seeds)} {child.close()}. Memory may have run "
            "out; the same command goes on from the last checkpoint. If a simulator crashed, it "
            "will again: train the seeds one by one with --seeds, and leave out the one at fault."
        )
    if isinstance(message, Ended):
        child.close()
        return message
    report(message)
    return None


def _work(connection: Connection) -> None:
    def train(should_stop: Callable[[], bool]) -> None:
        from jaxrl.training.job import run_job

        run_job(connection.recv(), connection.send, should_stop)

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
