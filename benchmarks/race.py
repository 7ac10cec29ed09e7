"""Times programs against one another in interleaved rounds.

A shared machine's speed drifts within minutes. So each program is started once and compiles once;
then all but one are paused, and they take turns of a few seconds. Once a program is in its steady
state it keeps printing `done <amount of work so far>`.
"""

import contextlib
import dataclasses
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

ROOT = Path(__file__).parent.parent
_COMPILED = re.compile(r"Finished (?:XLA compilation|jaxpr to MLIR) .* in ([\d.e-]+) sec")


class Contender(NamedTuple):
    name: str
    commands: Sequence[Sequence[str]]  # run side by side
    environment: Mapping[str, str] = {}


class Result(NamedTuple):
    name: str
    speeds: list[float]  # per round
    peak_bytes: list[int]  # of host memory, per process


@dataclasses.dataclass
class _Program:
    process: subprocess.Popen[str]
    reports: list[tuple[float, float]] = dataclasses.field(default_factory=list)  # (time, work)
    other_lines: list[str] = dataclasses.field(default_factory=list)


class _Runner:
    """A contender's processes, and a clock that runs only while they do."""

    def __init__(self, contender: Contender, cache: Path) -> None:
        self._name = contender.name
        self._origin, self._paused_at = time.monotonic(), float("inf")
        self._turns: list[tuple[float, float]] = []
        environment = {
            **os.environ,
            "JAX_COMPILATION_CACHE_DIR": str(cache),
            "JAX_LOG_COMPILES": "1",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # a paused program keeps its GPU memory
            **contender.environment,
        }
        self._programs = [self._start(command, environment) for command in contender.commands]

    def warm_up(self) -> float:
        """Waits for the steady state, and returns the seconds from the launch to that."""
        self._wait_for_reports()
        self._pause()
        return max(program.reports[0][0] for program in self._programs)

    def take_turn(self, seconds: float) -> None:
        """A turn in which something was compiled is no steady state, and is taken again."""
        self._resume()
        while True:
            began, compiled = self._clock(), self._compile_seconds()
            time.sleep(seconds)
            ended = self._clock()
            self._wait_for_reports()  # so that the turn's end lies between two of them
            if self._compile_seconds() == compiled:
                break
        self._turns.append((began, ended))
        self._pause()

    def result(self) -> Result:
        turns = np.array(self._turns)
        work = sum(np.interp(turns, *zip(*x.reports, strict=True)) for x in self._programs)
        speeds = (np.diff(work) / np.diff(turns)).ravel().tolist()
        peaks = [peak for x in self._programs for peak in peak_bytes(x.process.pid)]
        return Result(self._name, speeds, peaks)

    def close(self) -> None:
        self._signal(signal.SIGKILL)
        for program in self._programs:
            program.process.wait()

    def _start(self, command: Sequence[str], environment: Mapping[str, str]) -> _Program:
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            env=environment,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
        program = _Program(process)
        threading.Thread(target=self._listen, args=[program], daemon=True).start()
        return program

    def _listen(self, program: _Program) -> None:
        for line in program.process.stdout or ():
            if report := re.fullmatch(r"done (\d+)\n", line):
                program.reports.append((self._clock(), float(report[1])))
            else:
                program.other_lines.append(line)

    def _wait_for_reports(self) -> None:
        for program, count in [(program, len(program.reports)) for program in self._programs]:
            while len(program.reports) == count:
                time.sleep(0.05)
                if program.process.poll() is not None:
                    raise SystemExit(f"{self._name} ended:\n{''.join(program.other_lines[-30:])}")

    def _compile_seconds(self) -> float:
        log = "".join(line for program in self._programs for line in program.other_lines)
        return sum(map(float, _COMPILED.findall(log)))

    def _clock(self) -> float:
        return min(time.monotonic(), self._paused_at) - self._origin

    def _pause(self) -> None:
        self._signal(signal.SIGSTOP)
        self._paused_at = time.monotonic()

    def _resume(self) -> None:
        self._origin += time.monotonic() - self._paused_at
        self._paused_at = float("inf")
        self._signal(signal.SIGCONT)

    def _signal(self, number: int) -> None:
        for program in self._programs:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(program.process.pid, number)


def race(
    contenders: Sequence[Contender],
    rounds: int,
    seconds: float,
    scratch: Path,
    start_together: bool = False,
) -> list[Result]:
    """With `start_together`, all compile side by side, which saves time if there are many cores."""
    with contextlib.ExitStack() as resources:
        runners = []
        for index, contender in enumerate(contenders):
            runners.append(_Runner(contender, scratch / f"cache_{index}"))
            resources.callback(runners[-1].close)
            if not start_together:
                runners[-1].warm_up()
        for runner in runners if start_together else ():
            runner.warm_up()
        for number in range(rounds):
            for runner in runners[:: -1 if number % 2 else 1]:
                runner.take_turn(seconds)
        return [runner.result() for runner in runners]


def seconds_to_start(contender: Contender, cache: Path) -> float:
    """Returns the seconds from the launch to the steady state."""
    with contextlib.closing(_Runner(contender, cache)) as runner:
        return runner.warm_up()


def peak_bytes(pid: int) -> Iterator[int]:
    """The most resident memory that the process, and each of its descendants, has had."""
    parent = psutil.Process(pid)
    for process in (parent, *parent.children(recursive=True)):
        status = Path(f"/proc/{process.pid}/status").read_text()
        yield from (1024 * int(size) for size in re.findall(r"VmHWM:\s+(\d+)", status))
