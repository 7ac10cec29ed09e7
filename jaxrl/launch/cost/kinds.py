"""Sorts a plan's runs into kinds whose steps cost the same, and has one stack of each timed."""

import contextlib
import dataclasses
import itertools
import statistics
import tempfile
import time
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl.config.branch_flags import BranchFlags
from jaxrl.errors import UserError
from jaxrl.launch.cost.rehearsal import Memory, Reading, Rehearsal
from jaxrl.launch.executors import Executor
from jaxrl.launch.experiment import Experiment
from jaxrl.launch.inputs import inputs_of
from jaxrl.launch.job_plan import JobPlan
from jaxrl.launch.sharing import stack_key
from jaxrl.launch.signals import collected_signals
from jaxrl.training.timed_loop import Timings, is_ever_evaluated

# A rehearsal must not be seen from outside.
_UNWATCHED: dict[str, Any] = {"callbacks": None, "tensorboard": False, "wandb": False}
_INTERVALS = ("log_interval", "diagnostics_interval")


class Kind(NamedTuple):
    """The stack that is timed for all runs of its kind."""

    label: str
    experiment: Experiment
    runs: int
    job: JobPlan  # which holds such a stack


class Timed(NamedTuple):
    """What the rehearsals of one kind have found."""

    kind: Kind
    timings: Timings
    memory: Memory
    starting: float  # the seconds from a job's start to its first steps, with a warm cache
    compiling: float  # the further seconds that were needed to fill the cache


def from_the_start(experiment: Experiment) -> Experiment:
    """Returns the experiment as it is rehearsed. A branch's parent need not have been trained."""
    plain = {field.name: field.default for field in dataclasses.fields(BranchFlags)}
    return dataclasses.replace(experiment.with_settings(**plain), branch=None)


def kind_key(experiment: Experiment) -> Hashable:
    """Returns a key that is equal for experiments that differ only in how often work is done."""
    experiment = from_the_start(experiment)
    settings = experiment.settings
    is_ever_due = {x: int(0 < getattr(settings, x) <= settings.max_steps) for x in _INTERVALS}
    is_ever_due["eval_interval"] = int(is_ever_evaluated(settings))
    neutral = experiment.with_settings(
        **is_ever_due, **_UNWATCHED, max_steps=0, checkpoint_freq=0, keep_interval=0
    )
    regime = dataclasses.replace(experiment.regime, earlier_updates=0)
    learns = regime.updates_by(settings.max_steps) > 0
    return stack_key(neutral), regime, inputs_of(settings), learns


def time_kinds(
    kinds: Mapping[Hashable, Kind], executor: Executor, at_once: int, memory: int
) -> tuple[dict[Hashable, Timed], float]:
    """Rehearses each kind, and does so again if it had to be compiled.

    Args:
        kinds: What to time, by its `kind_key`.
        executor: Runs the rehearsals on this machine.
        at_once: How many jobs the launch would run together. As many rehearsals compete.
        memory: The bytes that they may take together.

    Returns:
        What was found for each kind, and the seconds that the launcher takes to start its jobs.
    """
    with tempfile.TemporaryDirectory(prefix="jaxrl-dry-run-") as scratch:
        stage = _Stage(executor, at_once, memory, Path(scratch))
        with contextlib.closing(executor):
            timed = stage.rehearse(kinds, is_final=False)
            compiled = {key: kinds[key] for key in stage.compiled}
            for key, warm in stage.rehearse(compiled, is_final=True).items():
                timed[key] = warm._replace(compiling=max(timed[key].starting - warm.starting, 0))
    return timed, stage.launching


class _Stage:
    """Runs rehearsals side by side, as the scheduler would run the jobs."""

    def __init__(self, executor: Executor, at_once: int, memory: int, scratch: Path) -> None:
        self._executor, self._at_once, self._memory = executor, at_once, memory
        self._folders = (scratch / str(number) for number in itertools.count())
        self.compiled: set[Hashable] = set()
        self.launching = 0.0

    def rehearse(self, kinds: Mapping[Hashable, Kind], is_final: bool) -> dict[Hashable, Timed]:
        # Some kinds are repeated, so that the last ones do not have the machine to themselves.
        count = len(kinds) + -len(kinds) % self._at_once
        keys = list(itertools.islice(itertools.cycle(kinds), count))
        jobs = [self._rehearsal(kinds[key], is_final) for key in keys]
        found: dict[Hashable, list[tuple[Reading, float]]] = {key: [] for key in kinds}
        for key, (reading, began) in zip(keys, self._run(jobs), strict=True):
            found[key].append((reading, reading.ended - began - reading.timings.repeatable))
            if reading.has_compiled:
                self.compiled.add(key)
        return {key: _typical(kinds[key], readings) for key, readings in found.items()}

    def _rehearsal(self, kind: Kind, is_final: bool) -> Rehearsal:
        label, job, folder = kind.label, kind.job, next(self._folders)
        first = kind.experiment.settings.all_seeds
        seeds = (*first, *(x for x in range(2 * kind.runs) if x not in first))[: kind.runs]
        experiment = kind.experiment.with_settings(save_dir=str(folder), seeds=seeds, **_UNWATCHED)
        return Rehearsal(
            {label: experiment.config},
            stacks=1,
            width=job.width,
            memory=job.memory,
            experiments={label: experiment} if label in job.experiments else {},
            is_final=is_final,
            sizes_simulators=kind.experiment.settings.mode == "online",
        )

    def _run(self, jobs: Sequence[Rehearsal]) -> list[tuple[Reading, float]]:
        """Returns each job's reading, with the Unix time at which the job was started."""
        waiting, running = list(jobs), set[JobPlan]()
        began: dict[JobPlan, float] = {}
        readings: dict[str, Reading] = {}

        def hear(message: Any) -> None:
            readings[message.folder] = message

        with collected_signals(impatient=True) as signals:
            while (waiting or running) and not signals:
                while waiting and self._has_room(waiting[0], running):
                    asked = time.time()
                    self._executor.start(job := waiting.pop(0))
                    began[job] = time.time()
                    self.launching = max(self.launching, began[job] - asked)
                    running.add(job)
                for ended_job, ended in self._executor.wait(hear, lambda: bool(signals)).items():
                    running.remove(ended_job)
                    if (ended.error or ended.stop_signal) and not signals:
                        error_type = UserError if ended.is_users_mistake else RuntimeError
                        raise error_type(ended.reason)
        if signals:
            raise KeyboardInterrupt
        return [(readings[str(job.settings.save_dir)], began[job]) for job in jobs]

    def _has_room(self, job: JobPlan, running: set[JobPlan]) -> bool:
        fits = job.memory + sum(x.memory for x in running) <= self._memory
        return not running or (fits and len(running) < self._at_once)


def _typical(kind: Kind, readings: Sequence[tuple[Reading, float]]) -> Timed:
    """Averages the readings of one kind, each with its seconds of starting."""
    every = [reading.timings for reading, _ in readings]
    floats = [field.name for field in dataclasses.fields(Timings) if field.type is float]
    means: Any = {name: statistics.fmean(getattr(x, name) for x in every) for name in floats}
    memories = (reading.memory for reading, _ in readings)
    memory = Memory(*(int(statistics.fmean(x)) for x in zip(*memories, strict=True)))
    starting = statistics.fmean(seconds for _, seconds in readings)
    return Timed(kind, dataclasses.replace(every[0], **means), memory, max(starting, 0), 0)
