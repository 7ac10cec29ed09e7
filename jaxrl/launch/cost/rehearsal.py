"""A rehearsal is a job that times one stack in a scratch folder, and reports a `Reading`."""

import contextlib
import dataclasses
import functools
import resource
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import psutil

from jaxrl.callbacks.events import Reporter
from jaxrl.envs.beacon import Beacon
from jaxrl.jobs.job import Job, run_job
from jaxrl.launch.assembly import train_job
from jaxrl.launch.experiment import Experiment
from jaxrl.launch.job_plan import JobPlan
from jaxrl.launch.memory import simulator_bytes
from jaxrl.system.console import quiet
from jaxrl.training.run import Run
from jaxrl.training.timed_loop import TimedLoop, Timings

_WROTE_TO_THE_CACHE = "/jax/compilation_cache/cache_misses"


@dataclasses.dataclass(frozen=True, eq=False)
class Rehearsal(JobPlan):
    """A job of one part, whose seeds fill one stack."""

    # Compiling spoils the times of a rehearsal that is not final, since a launch finds the cache.
    is_final: bool = True
    sizes_simulators: bool = False


class Memory(NamedTuple):
    """The host's memory during a rehearsal, in bytes."""

    own: int  # the most that the worker and its simulators' processes had to themselves
    common: int  # the launcher's, and the libraries and the dataset that all workers share
    simulator: int = 0  # of one more environment


class Reading(NamedTuple):
    """What a rehearsal has found."""

    folder: str  # which tells the rehearsals apart
    timings: Timings
    memory: Memory
    ended: float  # as a Unix time
    has_compiled: bool


def carry_out(
    job: JobPlan, report: Reporter, should_stop: Callable[[], bool], beacon: Beacon | None = None
) -> None:
    """Rehearses a `Rehearsal`, and trains any other job. The arguments are as for `train_job`."""
    if isinstance(job, Rehearsal):
        _rehearse(job, report, should_stop, beacon)
    else:
        train_job(job, report, should_stop, beacon)


def _rehearse(
    job: Rehearsal,
    report: Callable[[Any], None],
    should_stop: Callable[[], bool],
    beacon: Beacon | None,
) -> None:
    ((label, config),) = job.parts.items()
    with quiet():  # the launcher has already printed the notes about the inputs
        experiment = job.experiments.get(label) or Experiment.create(config)
    agent, folder, make_env = experiment.agent, experiment.folder, experiment.make_env
    runs = [
        Run(seed, agent, folder.run(seed), None, make_env, experiment.plan, label)
        for seed in config.settings.all_seeds
    ]
    events: set[str] = set()
    if beacon and not job.is_final:
        jax.monitoring.register_event_listener(lambda event, **_: events.add(event))

    def has_compiled() -> bool:
        return _WROTE_TO_THE_CACHE in events

    def deliver(timings: Timings) -> None:
        ended, memory = time.time(), _memory(is_worker=beacon is not None)
        if job.sizes_simulators and make_env and experiment.env_is_on_host:
            memory = memory._replace(simulator=simulator_bytes(make_env))
        report(Reading(str(config.settings.save_dir), timings, memory, ended, has_compiled()))

    make_loop = functools.partial(TimedLoop, deliver=deliver, is_wasted=has_compiled)
    run_job(Job([experiment.group([runs])], make_loop), lambda event: None, should_stop, beacon)


def peak_resident_bytes() -> int:
    """Returns the most memory that this process has had."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _memory(is_worker: bool) -> Memory:
    process = psutil.Process()
    resident, own = process.memory_info().rss, _own_bytes(process)
    common = resident - own
    own += sum(map(_own_bytes, process.children(recursive=True)))
    if is_worker and (launcher := process.parent()):
        common += _own_bytes(launcher)
    return Memory(own + max(_high_water_mark() - resident, 0), common)


def _high_water_mark() -> int:
    """Returns `peak_resident_bytes`, but on Linux without the peak that a child inherits."""
    with contextlib.suppress(OSError, StopIteration), open("/proc/self/status") as lines:
        return 1024 * int(next(x for x in lines if x.startswith("VmHWM")).split()[1])
    return peak_resident_bytes()


def _own_bytes(process: psutil.Process) -> int:
    """Returns the memory that a process shares with no other, or if that is hidden, all of it."""
    try:
        return int(process.memory_full_info().uss)
    except psutil.AccessDenied:
        return int(process.memory_info().rss)
    except psutil.NoSuchProcess:
        return 0
