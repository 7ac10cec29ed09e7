"""Where a job's host environments run: in its own process, or in pools of others."""

import contextlib
import functools
from typing import NamedTuple

from jaxrl.config.settings import Settings
from jaxrl.envs.beacon import Beacon
from jaxrl.envs.shared_memory import SimulatorPool
from jaxrl.envs.vector import InProcess, MakeVectorEnv, VectorEnv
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
    resources: contextlib.ExitStack,
) -> Simulators:
    """Starts as many processes as `env_workers` allows and the environments can keep busy.

    Args:
        settings: The job's settings.
        trained: How many environments the job trains in.
        evaluated: How many episodes one evaluation plays.
        beacon: Announces the calls to environments that run in this process.
        may_fork: Whether the processes may be forked from this one.
        resources: Closes the environments and ends the processes.
    """

    def in_this_process(beacon: Beacon | None, spec: Spec, envs: int) -> VectorEnv:
        made = InProcess(spec, envs, beacon.announce) if beacon else InProcess(spec, envs)
        return resources.enter_context(contextlib.closing(made))

    def start(envs: int, in_background: bool = False) -> tuple[MakeVectorEnv, int]:
        processes = min(settings.env_workers or 0, envs)
        if not processes:  # a beacon follows only one thread
            return functools.partial(in_this_process, None if in_background else beacon), 0
        niceness = EVALUATION_NICENESS if in_background else 0
        pool = SimulatorPool(processes, settings.env_timeout, niceness, may_fork)
        resources.callback(pool.close)
        return pool.vector_env, processes

    if settings.background_eval:
        return Simulators(start(trained)[0], *start(evaluated, in_background=True))
    shared, processes = start(max(trained, evaluated))
    return Simulators(shared, shared, processes)
