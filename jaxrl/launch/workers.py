"""A worker is the process that trains one job. The side that watches it imports no JAX."""

import functools
import os
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Mapping
from multiprocessing.connection import Connection

from jaxrl.callbacks.events import Reporter
from jaxrl.envs.beacon import Beacon
from jaxrl.envs.mujoco_setup import prepare_mujoco
from jaxrl.envs.watchdog import PARENTS_MARGIN, Watch
from jaxrl.errors import UserError
from jaxrl.launch.job_plan import Ended, JobPlan
from jaxrl.launch.memory import explaining_lack_of_memory, limit_remark
from jaxrl.launch.monitor import print_event
from jaxrl.launch.signals import collected_signals
from jaxrl.system.processes import STOP_SIGNALS, Child

POLL_SECONDS = 0.1


class Worker(Child):
    """Starts a process for a job, and watches it in case a simulator crashes or hangs there."""

    def __init__(
        self,
        job: JobPlan,
        environment: Mapping[str, str],
        may_fork: bool = False,
        remote_directory: str | None = None,
    ) -> None:
        """Starts the process. It begins to train at the first `poll`.

        Args:
            job: What to train.
            environment: Variables to set in the process.
            may_fork: Whether the process may be forked from this one.
            remote_directory: On a cluster's node, the launcher's working directory. Such a worker
                prints its events, and sends nothing but its `Ended`.
        """
        self.job, self.has_job = job, False
        self._beacon, self._last_look = Beacon(), time.monotonic()
        timeout = job.settings.env_timeout
        self._watch = Watch(self._beacon, timeout, lambda: self.is_stopping, PARENTS_MARGIN)
        self._hang: str | None = None
        files = [self._beacon.descriptor]
        for experiment in job.experiments.values():
            files += experiment.data.descriptors if experiment.data else ()
        main = functools.partial(_work, self._beacon, remote_directory)
        super().__init__(main, environment, files, may_fork)

    def poll(self, report: Reporter) -> Ended | None:
        """Passes on the worker's next event, if it has one. Call this every `POLL_SECONDS`.

        Returns:
            How the job ended, or None if it is still running.
        """
        if not self.has_job:  # sending can block, so all workers are started before any is sent
            self.has_job = True
            self.send(self.job)
        before, self._last_look = self._last_look, time.monotonic()
        waited = min(self._last_look - before, 2 * POLL_SECONDS)
        if hang := self._watch.verdict(waited):
            self._hang = hang
            self.kill()
        try:
            if not self.connection.poll():
                return None
            message = self.connection.recv()
        except (EOFError, ConnectionError):
            return self._lost()
        if isinstance(message, Ended):
            self.close()
            return message
        report(message)
        return None

    def _lost(self) -> Ended:
        how, trouble = self.close(), None
        if self._hang:
            trouble = f"A simulator {self._hang}"
            error = f"{trouble}. The same command resumes {self.job.name} from the last checkpoint."
            return Ended(error, simulator_trouble=trouble)
        if self._beacon.running():
            trouble = f"A worker {how} while a simulator was running"
        error = f"Its process {how}."  # a study says whose
        if "" in self.job.parts:
            error = (
                f"The worker training {self.job.name} {how}. Memory may have run out; the same "
                "command goes on from the last checkpoint."
            )
        return Ended(error + limit_remark(), simulator_trouble=trouble)


def _work(beacon: Beacon, remote_directory: str | None, connection: Connection) -> None:
    """The worker's main function: trains the job that it is sent, and says how that ended."""
    # JAX compiles anew where its cache fails, as on a full disk.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    with collected_signals(impatient=False) as signals:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        if remote_directory:
            os.chdir(remote_directory)
        prepare_mujoco()
        try:
            job = connection.recv()
            from jaxrl.launch.cost.rehearsal import carry_out

            report = print_event if remote_directory else connection.send
            with explaining_lack_of_memory():
                carry_out(job, report, lambda: bool(signals), beacon)
            ended = Ended()
        except UserError as error:
            ended = Ended(str(error))
        except Exception as error:
            ended = Ended(f"A worker failed.\n{traceback_of(error)}", is_users_mistake=False)
        connection.send(ended._replace(stop_signal=signals[0] if signals else None))
        sys.stdout.flush()
        # All is on the disk, and tearing down JAX and the simulators would only take time.
        os._exit(0)


def traceback_of(error: Exception) -> str:
    """Formats a traceback whose last line names the error, since a study's status shows that line.

    Python puts the rest of a long message after it, and notes such as those that JAX adds.
    """
    text = "".join(traceback.format_exception(error))
    headline = f"{type(error).__name__}: {error}".splitlines()[0].removesuffix(": ")
    return text if text.rstrip().endswith(headline) else f"{text}{headline}\n"
