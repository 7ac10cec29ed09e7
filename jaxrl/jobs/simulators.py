"""Where a job's host environments run: in its own process, or in pools of others."""

import contextlib
import functools
from collections.abc import Callable
from typing import NamedTuple

from jaxrl.config.settings import Settings
from jaxrl.envs.beacon import Beacon
from jaxrl.envs.shared_memory import SimulatorPool
from jaxrl.envs.vector import InProcess, MakeVectorEnv, VectorEnv
from jaxrl.envs.watchdog import Watch, watchdog
from jaxrl.system.console import note
from jaxrl.types import Spec

# Background evaluation takes the cores only while the training simulators leave them.
EVALUATION_NICENESS = 10


class Simulators(NamedTuple):
    for_training: MakeVectorEnv
    for_evaluation: MakeVectorEnv
    evaluation_processes: int


def start_simulators(
    settings: Settings,
    trained: int,
    evaluated: int,
    beacon: Beacon | None,
    may_fork: bool,
    should_stop: Callable[[], bool],
    resources: contextlib.ExitStack,
) -> Simulators:
    """Starts as many processes as `env_workers` allows and the environments can keep busy.

    Args:
        settings: The job's settings.
        trained: How many environments the job trains in.
        evaluated: How many episodes one evaluation plays.
        beacon: Shows a worker's parent the calls to environments in the worker's main thread.
        may_fork: Whether the processes may be forked from this one.
        should_stop: Whether the job has been asked to stop. A call then counts as hung sooner.
        resources: Closes the environments and ends the processes.
    """

    # Not before it is needed, since a process with a further thread cannot fork.
    @functools.cache
    def watched_beacon(in_background: bool) -> Beacon:
        own = beacon if beacon and not in_background else Beacon()  # each follows one thread
        # A worker's parent writes the note, which it can do even if the simulator holds the GIL.
        tell = (lambda text: None) if own is beacon else note
        watch = Watch(own, settings.env_timeout, should_stop, tell=tell)
        resources.enter_context(watchdog(watch, in_this_thread=not in_background))
        return own

    def in_this_process(in_background: bool, spec: Spec, envs: int) -> VectorEnv:
        made = InProcess(spec, envs, watched_beacon(in_background).announce)
        return resources.enter_context(contextlib.closing(made))

    def start(envs: int, in_background: bool = False) -> tuple[MakeVectorEnv, int]:
        processes = min(settings.env_workers or 0, envs)
        if not processes:
            return functools.partial(in_this_process, in_background), 0
        niceness = EVALUATION_NICENESS if in_background else 0
        pool = SimulatorPool(processes, settings.env_timeout, niceness, may_fork, should_stop)
        resources.callback(pool.close)
        return pool.vector_env, processes

    if settings.background_eval:
        return Simulators(start(trained)[0], *start(evaluated, in_background=True))
    shared, processes = start(max(trained, evaluated))
    return Simulators(shared, shared, processes)
