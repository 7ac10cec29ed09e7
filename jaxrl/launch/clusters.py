"""What the executors for clusters have in common, and the one for Dask. `slurm` has the other.

A job and its launcher talk only through the study's folder. So the job outlives the launcher, and
no executor needs a channel of its own. A node that only supervises a worker imports no JAX.
"""

import abc
import contextlib
import math
import os
import socket
import sys
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl import _moved
from jaxrl.callbacks.events import Progress, Reporter, Stopped
from jaxrl.errors import UserError, describe
from jaxrl.launch.job_plan import Ended, JobPlan
from jaxrl.launch.layout import Site, divided
from jaxrl.launch.monitor import print_event
from jaxrl.launch.runtime import worker_environment
from jaxrl.launch.workers import POLL_SECONDS, Worker
from jaxrl.storage import study_record
from jaxrl.system import files
from jaxrl.system.console import LOG_FILE_SECONDS
from jaxrl.system.machine import this_machine
from jaxrl.system.plugins import import_extra

LAUNCH_FILE = ".launch"
# How often the launcher and each job look at the study's folder, whose server many others share.
LOOK_SECONDS = 5.0
_DASK_TIMEOUT_SECONDS = 30

__getattr__ = _moved.moved_names(__name__)


class Launch(NamedTuple):
    """What a job on a cluster knows of the launch that sent it."""

    folder: Path  # the study's
    id: str
    working_directory: str

    def is_current(self) -> bool:
        """Whether the launch still wants its jobs, which it does while its id is in the folder."""
        if self._is_in_folder():
            return True
        refresh(self.folder)
        return self._is_in_folder()

    def _is_in_folder(self) -> bool:
        try:
            return (self.folder / LAUNCH_FILE).read_text() == self.id
        except FileNotFoundError:
            return False
        except OSError:  # a network file system may hiccup
            return True


class Supervisor(NamedTuple):
    """Runs on a cluster's node. A call runs the job in a worker, and returns how that ended."""

    job: JobPlan
    launch: Launch

    def __call__(self, should_stop: Callable[[], bool] = lambda: False) -> Ended:
        folder, _, directory = self.launch
        for path in (folder / study_record.NAME, directory):
            if not os.path.exists(path):
                return Ended(
                    f"{socket.gethostname()} cannot see {path}. Every node needs the study's "
                    "folder and the working directory at the same paths, on a shared file system."
                )
        # Only a launch that is alive reads this, and to that one it means that the node is behind.
        not_wanted = Ended(
            f"{socket.gethostname()} did not find this launch's id in {folder / LAUNCH_FILE}.",
            next_try="free",
        )
        if not self.launch.is_current():
            return not_wanted
        environment = worker_environment(this_machine(), self.job.settings, index=0, workers=1)
        worker = Worker(self.job, environment, remote_directory=directory)
        is_wanted, is_stopping, last_look = True, False, time.monotonic()
        try:
            while not (ended := worker.poll(print_event)):
                if is_wanted and time.monotonic() > last_look + LOOK_SECONDS:
                    is_wanted, last_look = self.launch.is_current(), time.monotonic()
                if not is_stopping and (should_stop() or not is_wanted):
                    is_stopping = True
                    worker.terminate()
                worker.connection.poll(POLL_SECONDS)
        except BaseException:
            worker.kill()
            raise
        return ended if is_wanted or ended.error else not_wanted


class Cluster(abc.ABC):
    """An `Executor` that learns its jobs' progress from their files."""

    site: Site

    def __init__(self, folder: Path) -> None:
        self._launch = Launch(folder, uuid.uuid4().hex, os.getcwd())
        self._running: dict[JobPlan, Any] = {}  # each with its handle
        self._has_started, self._is_current = False, False
        self._last_look, self._last_progress = -math.inf, time.monotonic()

    @abc.abstractmethod
    def _submit(self, supervisor: Supervisor) -> Any:
        """Has a node call `supervisor`, and returns a handle for `_ending`."""

    @abc.abstractmethod
    def _look(self) -> None:
        """Finds out, for all jobs at once, what `_ending` needs to know."""

    @abc.abstractmethod
    def _ending(self, handle: Any) -> Ended | None:
        """Returns how a job ended, or None if it is waiting or running."""

    def start(self, job: JobPlan) -> None:
        if not self._is_current:
            files.write_atomically(self._launch.folder / LAUNCH_FILE, self._launch.id.encode())
            self._has_started = self._is_current = True
        self._running[job] = self._submit(Supervisor(job, self._launch))

    def wait(self, report: Reporter, should_stop: Callable[[], bool]) -> dict[JobPlan, Ended]:
        time.sleep(POLL_SECONDS)
        now = time.monotonic()
        if now < self._last_look + LOOK_SECONDS:
            return {}
        self._look()
        is_progress_due = sys.stderr.isatty() or now > self._last_progress + LOG_FILE_SECONDS
        endings = {}
        for job, handle in list(self._running.items()):
            if ended := self._ending(handle) or self._stopped(job):
                endings[job] = ended
                del self._running[job]
            if job.settings.tqdm and (ended or is_progress_due):
                _report_progress(job, report)
        self._last_look = time.monotonic()
        if is_progress_due:
            self._last_progress = now
        return endings

    def stop(self) -> None:
        if self._is_current:
            self._is_current, self._last_look = False, -math.inf
            (self._launch.folder / LAUNCH_FILE).unlink(missing_ok=True)

    def _stopped(self, job: JobPlan) -> Ended | None:
        if self._is_current or any(run.is_locked() for run in job.run_files().values()):
            return None
        return Ended()  # it has saved, or it waits in the cluster's queue until `close`


class Dask(Cluster):
    """Runs a job on each thread of the cluster's workers. Dask sends a lost one elsewhere."""

    def __init__(self, folder: Path, address: str | None) -> None:
        super().__init__(folder)
        distributed = import_extra("distributed", "The dask executor", package="distributed")
        if address is None:
            raise UserError("The dask executor needs --scheduler, as in tcp://head-node:8786.")
        try:
            self._client = distributed.Client(address, timeout=_DASK_TIMEOUT_SECONDS)
            self._client.wait_for_workers(1, timeout=_DASK_TIMEOUT_SECONDS)
            threads = self._client.nthreads()
            machines = self._client.run(this_machine)
        except Exception as error:
            raise UserError(
                f"Cannot use the Dask cluster at {address} ({describe(error).splitlines()[0]}). It "
                "needs a worker that has jaxrl installed."
            ) from error
        hosts = {worker: worker.rpartition(":")[0] for worker in threads}
        sites = []
        for worker, lanes in threads.items():
            if not machines[worker].accelerators:  # a host's workers share its cores and memory
                lanes = sum(n for other, n in threads.items() if hosts[other] == hosts[worker])
            sites.append(divided(machines[worker], lanes))
        smallest = min(sites, key=lambda site: site.machine.free_bytes)
        self.site = smallest._replace(lanes=sum(threads.values()))

    def _submit(self, supervisor: Supervisor) -> Any:
        return self._client.submit(supervisor.__call__, pure=False)

    def _look(self) -> None:
        """Does nothing, since Dask's client keeps its futures up to date."""

    def _ending(self, handle: Any) -> Ended | None:
        return result_of(handle) if handle.done() else None

    def close(self) -> None:
        self.stop()
        self._client.close()


def result_of(future: Any) -> Ended:
    """Returns what a job that is done has returned, or else the error that took its place."""
    try:
        ended: Ended = future.result()
    except Exception as loss:  # each library has its own for a job that was lost
        ended = Ended(describe(loss).strip(), is_users_mistake=False)
    return ended


def refresh(folder: Path) -> None:
    """Lists a folder, which makes an NFS client check what it remembers of the files there."""
    with contextlib.suppress(OSError):
        os.listdir(folder)


def _report_progress(job: JobPlan, report: Reporter) -> None:
    for (label, seed), run in job.run_files().items():
        report(Progress((seed,), run.latest_step(), (label,)))
        if stop := run.stop():
            report(Stopped(seed, stop.step, stop.callback, label))
