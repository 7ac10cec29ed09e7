"""A job is some stacks of runs, trained in turns by one process."""

import concurrent.futures
import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from jaxrl.envs import EnvMaker
from jaxrl.envs.jax_task import JaxTask
from jaxrl.envs.simulators import Simulators
from jaxrl.settings import Settings
from jaxrl.training.data import Data
from jaxrl.training.evaluators.base import Evaluator, with_normalized_scores
from jaxrl.training.evaluators.host import HostEvaluator, episodes_at_once
from jaxrl.training.evaluators.jax_env import JaxEvaluator
from jaxrl.training.journal import Journal
from jaxrl.training.loop import Loop
from jaxrl.training.messages import Reporter
from jaxrl.training.regime import Regime
from jaxrl.training.run import Run
from jaxrl.training.stack import Stack
from jaxrl.training.steppers.base import Stepper
from jaxrl.training.steppers.host import HostStepper
from jaxrl.training.steppers.jax_env import JaxStepper

MakeStepper = Callable[[Stack, Sequence[Run]], Stepper]


@dataclasses.dataclass(frozen=True)
class Job:
    stacks: list[list[Run]]
    settings: Settings  # with nothing left to choose
    regime: Regime
    make_env: EnvMaker | None
    data: Data | None

    @property
    def seeds(self) -> list[int]:
        return [run.seed for stack in self.stacks for run in stack]


def run_job(job: Job, report: Reporter, should_stop: Callable[[], bool]) -> None:
    """Trains until every run has finished or failed, or until `should_stop`, and then saves."""
    settings = job.settings
    dataset = job.data.training.on_device() if job.data and job.data.training else None
    closing = False

    def cancelled() -> bool:
        return closing or should_stop()

    with contextlib.ExitStack() as resources:
        make_stepper, evaluator = _steppers_and_evaluator(job, resources)
        background = None
        if settings.background_eval:
            background = resources.enter_context(concurrent.futures.ThreadPoolExecutor(1))
        try:
            loops = []
            for runs in job.stacks:
                width = settings.vmap_width or len(runs)
                agent, capacity = runs[0].agent, settings.buffer_capacity
                stack = Stack(
                    agent, job.regime, width, capacity, dataset, runs[0].plan.regularizers
                )
                journal = Journal(stack, runs, evaluator, background, report, cancelled)
                loops.append(Loop(runs, make_stepper(stack, runs), journal, settings, report))
            _take_turns(loops, should_stop)
        finally:
            closing = True


def _take_turns(loops: list[Loop], should_stop: Callable[[], bool]) -> None:
    while loops and not should_stop():
        loop = min(loops, key=lambda loop: loop.step)
        loop.turn()
        if loop.finished:
            loops.remove(loop)
    for loop in loops:
        loop.save()


def _steppers_and_evaluator(
    job: Job, resources: contextlib.ExitStack
) -> tuple[MakeStepper, Evaluator | None]:
    settings, data = job.settings, job.data
    make_stepper, evaluator = None, None
    if job.make_env:
        make_stepper, evaluator = _environments(job, job.make_env, resources)
    references = settings.reference_scores or (data.reference_scores if data else None)
    if evaluator and references:
        evaluator = with_normalized_scores(evaluator, references)
    if make_stepper and settings.mode == "online":
        return make_stepper, evaluator
    assert data is not None  # since training is not online
    return lambda stack, runs: data.stepper(stack, settings), evaluator or data.evaluator(settings)


def _environments(
    job: Job, make_env: EnvMaker, resources: contextlib.ExitStack
) -> tuple[MakeStepper, Evaluator]:
    settings, spec, changes = job.settings, job.regime.spec, job.settings.eval_env_kwargs
    env = make_env()
    env.close()
    if isinstance(env, JaxTask):
        scored: Any = make_env.changed(changes)() if changes else env
        evaluator = JaxEvaluator(scored, spec, settings.eval_episodes)
        return lambda stack, runs: JaxStepper(stack, env), evaluator

    def simulators(at_most: int) -> Simulators:
        processes = min(settings.env_workers or 0, at_most)
        return resources.enter_context(contextlib.closing(Simulators(processes)))

    width = max(map(len, job.stacks))
    training = simulators(at_most=width * settings.num_envs if settings.mode == "online" else 0)
    at_once = episodes_at_once(settings.vmap_width or width, settings.eval_episodes)
    evaluation = simulators(at_most=width * at_once if settings.eval_interval else 0)

    def make_stepper(stack: Stack, runs: Sequence[Run]) -> Stepper:
        makers = [run.make_env or make_env for run in runs]
        return HostStepper(stack, training, makers, bool(settings.overlap))

    return make_stepper, HostEvaluator(
        evaluation, spec, settings.eval_episodes, changes, env.longest_episode
    )
