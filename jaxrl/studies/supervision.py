"""Runs one of a study's jobs in a process of its own, wherever an executor has sent it.

This side imports no JAX, and holds no state but the study's folder. So a job can be run again, at
any time and on any node, and goes on from its checkpoints.
"""

import contextlib
import dataclasses
import functools
import os
import socket
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

from jaxrl.config import Config
from jaxrl.envs.beacon import Beacon
from jaxrl.launch.runtime import worker_environment
from jaxrl.launch.workers import POLL_SECONDS, Ended, Worker, serve
from jaxrl.storage import study_record
from jaxrl.storage.run_files import RunFiles
from jaxrl.system.console import note
from jaxrl.system.machine import Machine, this_machine

LAUNCH_FILE = ".launch"


@dataclasses.dataclass(frozen=True)
class StudyJob:
    parts: dict[str, Config]  # by the point's name
    folder: Path  # the study's
    launch: str  # the job runs while the folder's launch file says this
    working_directory: str
    memory: int

    def runs(self) -> list[RunFiles]:
        every = (config.settings for config in self.parts.values())
        return [RunFiles(Path(x.save_dir or ""), seed) for x in every for seed in x.all_seeds]

    def with_isolated_simulators(self) -> "StudyJob":
        """Returns this job, to go on with its simulators in a process of their own."""
        parts = {
            name: config._replace(settings=dataclasses.replace(config.settings, env_workers=1))
            for name, config in self.parts.items()
        }
        return dataclasses.replace(self, parts=parts)

    def is_wanted(self) -> bool:
        """A file, because that reaches every node, and outlives the process that started it."""
        try:
            return (self.folder / LAUNCH_FILE).read_text() == self.launch
        except FileNotFoundError:
            return False
        except OSError:  # a network file system may hiccup
            return True


class Supervisor:
    """Call it to run the job. It returns once the job has ended, and never raises for it."""

    def __init__(
        self, job: StudyJob, machine: Machine | None = None, lane: int = 0, lanes: int = 1
    ) -> None:
        self._job, self._machine, self._lane, self._lanes = job, machine, lane, lanes
        self._child: Worker | None = None
        self._is_stopping = False

    def __call__(self) -> Ended:
        job = self._job
        for path in (job.folder / study_record.NAME, job.working_directory):
            if not os.path.exists(path):
                return Ended(
                    f"{socket.gethostname()} cannot see {path}. Every node needs the study's "
                    "folder and the working directory at the same paths, on a shared file system."
                )
        if not job.is_wanted():
            return Ended()
        return self._run(job)

    def _run(self, job: StudyJob) -> Ended:
        settings = next(iter(job.parts.values())).settings
        machine = self._machine or this_machine()
        environment = worker_environment(machine, settings, self._lane, self._lanes)
        main = functools.partial(_work, job)
        child = self._child = Worker(main, environment, settings.env_timeout)
        try:
            while not child.connection.poll(POLL_SECONDS):
                child.end_if_hung()
                if not job.is_wanted():
                    child.terminate()
            ended: Ended = child.connection.recv()
        except (EOFError, ConnectionError):
            how = child.close()
            trouble = child.simulator_trouble(f"the job of {next(iter(job.parts))}")
            if self._is_stopping or not (trouble and job.is_wanted()):
                return Ended(f"Its process {how}.")
            note(trouble)
            return self._run(job.with_isolated_simulators())
        except BaseException:
            child.kill()
            raise
        child.close()
        return ended

    def stop(self) -> None:
        """Returns once the job has saved. It may be called from a signal handler."""
        self._is_stopping = True
        if self._child:
            self._child.terminate()
            with contextlib.suppress(OSError):
                self._child.connection.poll(None)


def _work(job: StudyJob, beacon: Beacon, connection: Connection) -> None:
    os.chdir(job.working_directory)

    def train(should_stop: Callable[[], bool]) -> None:
        from jaxrl.studies.training import train_parts

        train_parts(job.parts, should_stop, beacon)

    serve(connection, train)
