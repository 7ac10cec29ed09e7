"""The executors that send a study's jobs to Slurm or Dask.

A job and its launcher talk only through the study's folder. So the job outlives the launcher, and
no executor needs a channel of its own. A node that only supervises a worker imports no JAX.
"""

import abc
import contextlib
import dataclasses
import os
import shutil
import socket
import sys
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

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
from jaxrl.system.machine import Machine, this_machine
from jaxrl.system.plugins import import_extra

LAUNCH_FILE = ".launch"
SLURM_DEFAULTS: dict[str, Any] = {"time": 24 * 60, "cpus_per_task": 1, "job_name": "jaxrl"}
SLURM_MEMORY_MARGIN = 1.25, 2**30  # a factor on the estimate, and bytes on top
SLURM_GPU_BYTES = 12 * 2**30  # what is planned for, since no GPU can be asked from a login node
_AWAITING_SLURM_SECONDS = 900
_DASK_TIMEOUT_SECONDS = 30
_WAIT_SECONDS, _TERMINAL_SECONDS = 0.2, 2


class Launch(NamedTuple):
    """What a job on a cluster knows of the launch that sent it."""

    folder: Path  # the study's
    id: str
    working_directory: str

    def is_current(self) -> bool:
        """Whether the launch still wants its jobs, which it does while its id is in the folder."""
        try:
            return (self.folder / LAUNCH_FILE).read_text() == self.id
        except FileNotFoundError:
            return False
        except OSError:  # a network file system may hiccup
            return True


class Supervisor:
    """Runs on a cluster's node. A call runs the job in a worker, and returns how that ended."""

    def __init__(self, job: JobPlan, launch: Launch) -> None:
        self.job, self.launch = job, launch
        self._worker: Worker | None = None

    def __call__(self) -> Ended:
        folder, _, directory = self.launch
        for path in (folder / study_record.NAME, directory):
            if not os.path.exists(path):
                return Ended(
                    f"{socket.gethostname()} cannot see {path}. Every node needs the study's "
                    "folder and the working directory at the same paths, on a shared file system."
                )
        if not self.launch.is_current():
            return Ended()
        environment = worker_environment(this_machine(), self.job.settings, index=0, workers=1)
        worker = self._worker = Worker(self.job, environment, remote_directory=directory)
        try:
            while not (ended := worker.poll(print_event)):
                if not self.launch.is_current():
                    worker.terminate()
                worker.connection.poll(POLL_SECONDS)
        except BaseException:
            worker.kill()
            raise
        return ended

    def stop(self) -> None:
        """Returns once the job has saved. It may be called from a signal handler."""
        if self._worker and self._worker.has_job:
            self._worker.terminate()
            with contextlib.suppress(OSError):
                self._worker.connection.poll(None)


class _Cluster(abc.ABC):
    """An `Executor` that learns its jobs' progress from their files."""

    site: Site

    def __init__(self, folder: Path) -> None:
        self._launch = Launch(folder, uuid.uuid4().hex, os.getcwd())
        self._running: dict[JobPlan, Any] = {}  # each with a future
        self._is_current = False
        self._last_read = time.monotonic()

    @abc.abstractmethod
    def _submit(self, supervisor: Supervisor) -> Any:
        """Has a node call `supervisor`. Returns an object with `done()` and `result()`."""

    def start(self, job: JobPlan) -> None:
        if not self._is_current:
            files.write_atomically(self._launch.folder / LAUNCH_FILE, self._launch.id.encode())
            self._is_current = True
        self._running[job] = self._submit(Supervisor(job, self._launch))

    def wait(self, report: Reporter, should_stop: Callable[[], bool]) -> dict[JobPlan, Ended]:
        time.sleep(_WAIT_SECONDS)
        interval = _TERMINAL_SECONDS if sys.stderr.isatty() else LOG_FILE_SECONDS
        is_due = time.monotonic() - self._last_read > interval
        endings = {}
        for job, future in list(self._running.items()):
            if ended := self._ending(job, future):
                endings[job] = ended
                del self._running[job]
            if job.settings.tqdm and (ended or is_due):
                _report_progress(job, report)
        if is_due:
            self._last_read = time.monotonic()
        return endings

    def stop(self) -> None:
        if self._is_current:
            self._is_current = False
            (self._launch.folder / LAUNCH_FILE).unlink(missing_ok=True)

    def _ending(self, job: JobPlan, future: Any) -> Ended | None:
        if future.done():
            try:
                ended: Ended = future.result()
            except Exception as loss:  # each library has its own for a job that was lost
                ended = Ended(describe(loss).strip(), is_users_mistake=False)
            return ended
        if self._is_current or any(run.is_locked() for run in job.run_files().values()):
            return None
        return Ended()  # it has saved, or it waits in the cluster's queue until `close`


class Dask(_Cluster):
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

    def close(self) -> None:
        self.stop()
        self._client.close()


class Slurm(_Cluster):
    """Submits each job to Slurm. `parameters` are those of submitit's SlurmExecutor."""

    def __init__(self, folder: Path, parameters: dict[str, Any]) -> None:
        super().__init__(folder)
        self._parameters = SLURM_DEFAULTS | parameters
        self._submitit = _submitit()
        self._submitted: list[Any] = []
        gres = str(parameters.get("gres", ""))
        has_gpu = "gpu" in gres or any("gpu" in key and x for key, x in parameters.items())
        machine = Machine(int(self._parameters["cpus_per_task"]), free_bytes=0)
        if has_gpu:
            machine = dataclasses.replace(
                machine, platform="gpu", accelerators=1, accelerator_bytes=SLURM_GPU_BYTES
            )
        self.site = Site(machine, lanes=None)

    def _submit(self, supervisor: Supervisor) -> Any:
        if shutil.which("sbatch") is None:
            raise UserError("There is no sbatch here. Start the study where Slurm's commands are.")
        parameters, (factor, extra) = dict(self._parameters), SLURM_MEMORY_MARGIN
        if not any(key.startswith("mem") for key in parameters):
            parameters["mem"] = f"{int(factor * supervisor.job.memory + extra) // 2**20}M"
        try:
            logs = self._launch.folder / "slurm"
            executor = self._submitit.SlurmExecutor(logs, max_num_timeout=10**6)
            executor.update_parameters(**parameters)
            self._submitted.append(executor.submit(_Requeued(supervisor)))
        except Exception as error:
            raise UserError(f"Slurm did not take the job: {str(error)[:600]}") from error
        return self._submitted[-1]

    def close(self) -> None:
        self.stop()
        submitted, self._submitted = self._submitted, []
        for job in submitted:
            if not job.paths.result_pickle.exists():
                job.cancel(check=False)
        for job in submitted:  # a result folder keeps no pickles
            for path in (job.paths.submitted_pickle, job.paths.result_pickle):
                with contextlib.suppress(OSError):
                    os.unlink(path)


class _Requeued:
    """A job for submitit, which calls `checkpoint` when Slurm warns of a time limit or preempts."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor

    def __call__(self) -> Ended:
        ended, launch = self._supervisor(), self._supervisor.launch
        # The signal reached the training process too, which has saved. Ending now would tell Slurm
        # that the job is complete, so wait for it to be requeued or killed.
        deadline = time.monotonic() + _AWAITING_SLURM_SECONDS
        while ended.stop_signal and launch.is_current() and time.monotonic() < deadline:
            time.sleep(1)
        return ended

    def checkpoint(self) -> Any:
        self._supervisor.stop()
        fresh = Supervisor(self._supervisor.job, self._supervisor.launch)
        return _submitit().helpers.DelayedSubmission(_Requeued(fresh))


def _report_progress(job: JobPlan, report: Reporter) -> None:
    for (label, seed), run in job.run_files().items():
        report(Progress((seed,), run.latest_step(), (label,)))
        if stop := run.stop():
            report(Stopped(seed, stop.step, stop.callback, label))


def _submitit() -> Any:
    return import_extra("submitit", "The slurm executor", package="submitit")
