"""The executor that sends a study's jobs to Slurm, and the task that each of them runs."""

import contextlib
import dataclasses
import math
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

from jaxrl.errors import UserError
from jaxrl.launch.clusters import Cluster, Supervisor, refresh, result_of
from jaxrl.launch.job_plan import Ended
from jaxrl.launch.layout import Site
from jaxrl.launch.slurm_parameters import SlurmParameters
from jaxrl.system.console import note
from jaxrl.system.plugins import import_extra
from jaxrl.system.processes import STOP_SIGNALS

# How often Slurm is asked for the states of all jobs. Results are found sooner, by their files.
STATE_SECONDS = 20.0
_COMMAND_SECONDS = 60
# A job in any other state is alive, even if it is SUSPENDED or RESIZING.
_FINAL_STATES = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"),
    *("OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
)
_NOT_THE_JOBS_FAULT = ("BOOT_FAIL", "NODE_FAIL", "PREEMPTED")
_REMEDIES = {
    "OUT_OF_MEMORY": " Ask for more, as in --slurm \"{'mem': '16G'}\".",
    "TIMEOUT": " It had not saved in time; raise signal_delay_s in --slurm.",
}


@dataclasses.dataclass(eq=False)
class _Submission:
    """One job in Slurm's queue."""

    job: Any  # submitit's, whose own `done` misreads several states and writes to the disk
    state: str = ""
    times_seen_ended: int = 0  # in a row


class Slurm(Cluster):
    """Submits each job to Slurm. `parameters` are those of submitit's SlurmExecutor."""

    def __init__(self, folder: Path, parameters: dict[str, Any]) -> None:
        super().__init__(folder)
        self._parameters = SlurmParameters.checked(parameters)
        self._submitit = import_extra("submitit", "The slurm executor", package="submitit")
        self._logs = folder / "slurm"
        self._queued: list[_Submission] = []  # those that Slurm may still run
        self._last_asked, self._has_answered = -math.inf, True
        self.site = Site(self._parameters.machine, lanes=None)

    def _submit(self, supervisor: Supervisor) -> _Submission:
        if shutil.which("sbatch") is None:
            raise UserError("There is no sbatch here. Start the study where Slurm's commands are.")
        python = None if self._parameters.uses_srun else f"exec {shlex.quote(sys.executable)}"
        try:
            executor = self._submitit.SlurmExecutor(self._logs, python=python)
            executor.update_parameters(**self._parameters.for_job(supervisor.job.host_memory))
            self._queued.append(_Submission(executor.submit(Task(supervisor))))
        except Exception as error:
            raise UserError(f"Slurm did not take the job: {str(error)[:600]}") from error
        return self._queued[-1]

    def _look(self) -> None:
        refresh(self._logs)
        if time.monotonic() < self._last_asked + STATE_SECONDS or not self._queued:
            return
        states = job_states([x.job.job_id for x in self._queued])
        if states is None and self._has_answered:
            note("Neither sacct nor squeue answers. Until one does, a killed job goes unnoticed.")
        self._last_asked, self._has_answered = time.monotonic(), states is not None
        for submission in self._queued:
            submission.state = (states or {}).get(submission.job.job_id, submission.state)
            has_ended = submission.state in _FINAL_STATES
            submission.times_seen_ended = submission.times_seen_ended + 1 if has_ended else 0

    def _ending(self, handle: _Submission) -> Ended | None:
        job = handle.job
        result = result_of(job) if job.paths.result_pickle.exists() else None
        if result and not result.stop_signal:
            self._queued.remove(handle)
            return result
        # A job that is being requeued looks ended for a moment, and a result may show up late.
        if handle.times_seen_ended >= 2:
            self._queued.remove(handle)
            job.cancel(check=False)  # so that it cannot come back beside its replacement
            return _ending_by_slurm(handle, result)
        if handle.state == "SUSPENDED" and not self._is_current:
            return Ended()  # it cannot save now, and `close` cancels it
        return None

    def close(self) -> None:
        self.stop()
        queued, self._queued = self._queued, []
        for submission in queued:
            submission.job.cancel(check=False)
        if self._has_started:
            self._has_started = False
            for path in self._logs.glob("*.pkl"):  # a result folder keeps no pickles
                with contextlib.suppress(OSError):
                    path.unlink()


class Task:
    """What a job runs on its node. At a stop signal, it saves and has the job requeued.

    Slurm may signal this process alone, and not the worker that it starts. submitit's own handlers
    ignore SIGTERM, which is all that a preemption or `scancel` sends.
    """

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor

    def __call__(self) -> Ended:
        signals: list[int] = []
        for number in STOP_SIGNALS:
            signal.signal(number, lambda received, _: signals.append(received))
        ended = self._supervisor(lambda: bool(signals))
        if signals:
            ended = ended._replace(stop_signal=signals[0])
        if ended.stop_signal and self._supervisor.launch.is_current():
            # "Incomplete" leaves alone a job that has been cancelled or requeued already. If Slurm
            # refuses, the launcher submits the job again.
            _output_of("scontrol", "requeue", "Incomplete", os.environ["SLURM_JOB_ID"])
        return ended


def job_states(ids: Collection[str]) -> dict[str, str] | None:
    """Returns the state of each job that Slurm knows, or None if it does not answer.

    The accounting remembers every job, but shows a requeued one as ended for a while. So the
    controller, which soon forgets ended jobs, has the last word on any that does not seem alive.
    """
    recorded = _states_from("sacct", "-o", "JobID,State", "--parsable2", "-j", ",".join(ids))
    states = recorded or {}
    if doubtful := [x for x in ids if x not in states or states[x] in _FINAL_STATES]:
        current = _states_from("squeue", "-t", "all", "-o", "%i|%T", "-j", ",".join(doubtful))
        return recorded if current is None else states | current
    return states


def _states_from(*command: str) -> dict[str, str] | None:
    """Reads lines such as "12|CANCELLED by 1000". Those of the title and of steps do no harm."""
    if (output := _output_of(*command)) is None:
        return None
    rows = (line.replace("|", " ").split() for line in output.splitlines())
    return {row[0]: row[1] for row in rows if len(row) > 1}


def _output_of(*command: str) -> str | None:
    """Runs one of Slurm's commands. Returns None if that fails."""
    try:
        return subprocess.check_output(
            command, text=True, stderr=subprocess.DEVNULL, timeout=_COMMAND_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return None


def _ending_by_slurm(submission: _Submission, stopped: Ended | None) -> Ended:
    """Explains a job that left the queue unfinished. `stopped` is its result, if it gave one."""
    job, state = submission.job, submission.state
    if state == "CANCELLED":
        return Ended(f"Slurm job {job.job_id} was cancelled.", next_try="never")
    if stopped and stopped.error:
        return stopped
    how = f"Slurm job {job.job_id} ended as {state}."
    if state in _NOT_THE_JOBS_FAULT or (stopped and state in ("COMPLETED", "TIMEOUT")):
        return Ended(how, next_try="free")
    log = job.paths.stderr if job.paths.stderr.exists() else job.paths.stdout
    return Ended(f"{how}{_REMEDIES.get(state, '')} Its log is {log}.")
