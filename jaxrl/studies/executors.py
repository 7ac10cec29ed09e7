"""What starts a study's jobs: this machine, Slurm or Dask. Each job is the same `Supervisor`."""

import concurrent.futures
import contextlib
import dataclasses
import os
import shutil
import time
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from jaxrl.config.commands import StudySettings
from jaxrl.errors import UserError, describe
from jaxrl.launch.workers import Ended
from jaxrl.studies.supervision import StudyJob, Supervisor
from jaxrl.system.console import note
from jaxrl.system.machine import Machine, this_machine, unused_gpu
from jaxrl.system.plugins import import_extra

SLURM_DEFAULTS: dict[str, Any] = {"time": 24 * 60, "cpus_per_task": 1, "job_name": "jaxrl"}
SLURM_MEMORY_MARGIN = 1.25, 2**30  # a factor on the estimate, and bytes on top
SLURM_GPU_BYTES = 12 * 2**30  # what is planned for, since no GPU can be asked from a login node
_AWAITING_SLURM_SECONDS = 900
_DASK_TIMEOUT_SECONDS = 30


class Site(NamedTuple):
    """Where jobs run."""

    machine: Machine  # the share of one job
    lanes: int | None  # how many jobs run at once; None if a scheduler decides
    most_bytes: int  # that a job may take if it has to; 0 if that is not known


class Pending(Protocol):
    def done(self) -> bool: ...

    def result(self) -> Ended: ...


class Executor(Protocol):
    site: Site

    def has_room(self, job: StudyJob) -> bool:
        """Whether to submit the job now."""

    def submit(self, job: StudyJob) -> Pending: ...

    def close(self) -> None:
        """Withdraws the jobs that have not ended."""


def make_executor(settings: StudySettings, folder: Path, threads: int) -> Executor:
    if settings.executor == "slurm":
        return Slurm(folder / "slurm", settings.slurm or {})
    if settings.executor == "dask":
        return Dask(settings.scheduler)
    return Local(settings.jobs, threads)


def _share(machine: Machine, lanes: int) -> Site:
    one = dataclasses.replace(
        machine,
        cores=max(machine.cores // lanes, 1),
        free_bytes=machine.free_bytes // lanes,
        accelerators=min(machine.accelerators, 1),
        accelerator_bytes=machine.accelerator_bytes // -(-lanes // (machine.accelerators or 1)),
    )
    return Site(one, lanes, machine.device_bytes)


class Local:
    """A job per core, or per GPU, as far as memory allows."""

    def __init__(self, lanes: int | None, threads: int) -> None:
        self._machine = machine = this_machine()
        if warning := unused_gpu(machine):
            note(warning)
        self._lanes = lanes or machine.accelerators or max(machine.cores // threads, 1)
        self.site = _share(machine, self._lanes)
        self._pool = concurrent.futures.ThreadPoolExecutor(self._lanes)
        self._running: dict[int, tuple[Pending, StudyJob]] = {}

    def has_room(self, job: StudyJob) -> bool:
        self._running = {lane: x for lane, x in self._running.items() if not x[0].done()}
        taken = sum(other.memory for _, other in self._running.values())
        fits = self._machine.accelerators or taken + job.memory <= self._machine.free_bytes
        return not self._running or (len(self._running) < self._lanes and bool(fits))

    def submit(self, job: StudyJob) -> Pending:
        lane = min(set(range(self._lanes)) - self._running.keys())
        self._running[lane] = (
            self._pool.submit(Supervisor(job, self._machine, lane, self._lanes)),
            job,
        )
        return self._running[lane][0]

    def close(self) -> None:
        self._pool.shutdown(wait=False)


class Dask:
    """A job per thread of the cluster's workers. The scheduler sends a lost one elsewhere."""

    def __init__(self, address: str | None) -> None:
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
        shares = (
            _share(
                machines[worker], sum(n for x, n in threads.items() if hosts[x] == hosts[worker])
            )
            if not machines[worker].accelerators
            else _share(machines[worker], threads[worker])
            for worker in threads
        )
        smallest = min(shares, key=lambda site: site.machine.free_bytes)
        self.site = smallest._replace(lanes=sum(threads.values()))

    def has_room(self, job: StudyJob) -> bool:
        return True

    def submit(self, job: StudyJob) -> Pending:
        pending: Pending = self._client.submit(Supervisor(job).__call__, pure=False)
        return pending

    def close(self) -> None:
        self._client.close()


class Slurm:
    """A Slurm job for each. `parameters` are those of submitit's SlurmExecutor."""

    def __init__(self, folder: Path, parameters: dict[str, Any]) -> None:
        self._folder, self._parameters = folder, SLURM_DEFAULTS | parameters
        self._submitit = _submitit()
        self._jobs: list[Any] = []
        gres = str(parameters.get("gres", ""))
        has_gpu = "gpu" in gres or any("gpu" in key and x for key, x in parameters.items())
        machine = Machine(int(self._parameters["cpus_per_task"]), free_bytes=0)
        if has_gpu:
            machine = dataclasses.replace(
                machine, platform="gpu", accelerators=1, accelerator_bytes=SLURM_GPU_BYTES
            )
        self.site = Site(machine, lanes=None, most_bytes=0)

    def has_room(self, job: StudyJob) -> bool:
        return True

    def submit(self, job: StudyJob) -> Pending:
        if shutil.which("sbatch") is None:
            raise UserError("There is no sbatch here. Start the study where Slurm's commands are.")
        factor, extra = SLURM_MEMORY_MARGIN
        has_memory = any(key.startswith("mem") for key in self._parameters)
        memory = {} if has_memory else {"mem": f"{int(factor * job.memory + extra) // 2**20}M"}
        try:
            executor = self._submitit.SlurmExecutor(self._folder, max_num_timeout=10**6)
            executor.update_parameters(**self._parameters, **memory)
            self._jobs.append(executor.submit(_Requeued(job)))
        except Exception as error:
            raise UserError(f"Slurm did not take the job: {str(error)[:600]}") from error
        pending: Pending = self._jobs[-1]
        return pending

    def close(self) -> None:
        for job in self._jobs:
            if not job.paths.result_pickle.exists():
                job.cancel(check=False)
        for job in self._jobs:  # a result folder keeps no pickles
            for path in (job.paths.submitted_pickle, job.paths.result_pickle):
                with contextlib.suppress(OSError):
                    os.unlink(path)


class _Requeued:
    """submitit calls `checkpoint` when Slurm warns of the time limit or of preemption."""

    def __init__(self, job: StudyJob) -> None:
        self._job, self._supervisor = job, Supervisor(job)

    def __call__(self) -> Ended:
        ended = self._supervisor()
        # The signal reached the training process too, which has saved. Ending now would tell Slurm
        # that the job is complete, so wait for it to be requeued or killed.
        deadline = time.monotonic() + _AWAITING_SLURM_SECONDS
        while ended.stop_signal and self._job.is_wanted() and time.monotonic() < deadline:
            time.sleep(1)
        return ended

    def checkpoint(self) -> Any:
        self._supervisor.stop()
        return _submitit().helpers.DelayedSubmission(_Requeued(self._job))


def _submitit() -> Any:
    return import_extra("submitit", "The slurm executor", package="submitit")
