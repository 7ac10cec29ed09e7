"""A job is some stacks of runs, trained in turns by one process."""

import concurrent.futures
import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax

from jaxrl.callbacks.audience import Audience
from jaxrl.callbacks.events import Reporter
from jaxrl.config.sequences import task_names
from jaxrl.config.settings import Settings
from jaxrl.envs import EnvMaker
from jaxrl.envs.beacon import Beacon
from jaxrl.envs.registry import is_built_in
from jaxrl.errors import UserError
from jaxrl.jobs import compiling
from jaxrl.jobs.data import Data
from jaxrl.jobs.simulators import Simulators, start_simulators
from jaxrl.system.plugins import references_in
from jaxrl.training import nans, run_axis
from jaxrl.training.evaluators.base import Evaluator, with_normalized_scores
from jaxrl.training.evaluators.host import HostEvaluator
from jaxrl.training.evaluators.jax_env import JaxEvaluator
from jaxrl.training.evaluators.sequence import SequenceEvaluator
from jaxrl.training.fresh import stored_shapes
from jaxrl.training.journal import Journal
from jaxrl.training.loop import Loop
from jaxrl.training.regime import Regime
from jaxrl.training.run import Run
from jaxrl.training.stack import Stack
from jaxrl.training.steppers import host as host_stepper
from jaxrl.training.steppers.base import Stepper
from jaxrl.training.steppers.jax_env import JaxStepper

# A core runs the updates of this many stacks back to back, and then all of their simulators.
# More would push each other's weights out of the cache.
STACKS_TOGETHER_ON_A_CPU = 4


@dataclasses.dataclass(frozen=True)
class Group:
    """Stacks that share their settings and their compiled code."""

    stacks: list[list[Run]]
    settings: Settings  # with every default that depends on the machine filled in
    regime: Regime
    make_env: EnvMaker | None
    env_is_on_host: bool
    time_limit: int | None  # the longest of its tasks' episodes, if that is known
    data: Data | None
    tasks: Mapping[str, EnvMaker] = dataclasses.field(default_factory=dict)  # of a sequence

    @property
    def width(self) -> int:
        return self.settings.vmap_width or max(map(len, self.stacks))

    @property
    def trains_on_host(self) -> bool:
        return self.env_is_on_host and self.settings.mode == "online"

    @property
    def updates_on_host(self) -> bool:
        """Whether the runs train in host environments, and get as far as their first update."""
        return self.trains_on_host and self.regime.updates_by(self.settings.max_steps) > 0

    @property
    def description(self) -> str:
        """Text that is equal in any process for groups that compile the same programs."""
        run = self.stacks[0][0]
        parts = jax.tree.map(lambda _: 0.0, (run.agent, run.plan.regularizers))
        return repr((parts, self.regime, self.width, self.settings.buffer_capacity))

    @property
    def may_fork(self) -> bool:
        """Whether processes may be forked. A user's module could hold an open connection."""
        runs = [run for stack in self.stacks for run in stack]
        if any(references_in([x.entry for run in runs for x in run.callbacks.values()])):
            return False
        makers = [*self.tasks.values(), *(run.make_env for run in runs if run.make_env)]
        return all(map(is_built_in, makers))

    def jax_tasks(self) -> dict[str, Any]:
        """Makes each task by its name if they are written in JAX. A lone task is named ""."""
        if self.env_is_on_host or not self.make_env:
            return {}
        return {name: make() for name, make in (self.tasks or {"": self.make_env}).items()}

    def trace_updates(self) -> Any:
        """Traces the program that makes a host stack's updates. It computes nothing."""
        run, settings = self.stacks[0][0], self.settings
        one_run = stored_shapes(
            run.agent, run.plan.regularizers, self.regime, settings.buffer_capacity
        )
        learners = run_axis.stacked_shapes(one_run, self.width)
        dataset = self.data.training.shapes() if self.data and self.data.training else None
        return host_stepper.trace(learners, self.regime, dataset, bool(settings.overlap))


@dataclasses.dataclass(frozen=True)
class Job:
    """The groups that one process trains. They differ only in their tasks' shapes and widths."""

    groups: list[Group]
    make_loop: Callable[..., Loop] = Loop  # a dry run has its own


def run_job(
    job: Job, report: Reporter, should_stop: Callable[[], bool], beacon: Beacon | None = None
) -> None:
    """Trains until every run has ended or `should_stop` returns True, and then saves them all.

    Args:
        job: The runs to train.
        report: Is called with every event, before the callbacks of the event's run.
        should_stop: Is asked several times a second.
        beacon: Shows a worker's parent which simulator is being called. Only a worker has one, and
            only there is JAX set up for the job.

    Raises:
        UserError: If a callback has raised. Every run has been saved by then.
    """
    settings, closing = job.groups[0].settings, False
    callback_errors: list[UserError] = []

    def cancelled() -> bool:
        return closing or bool(callback_errors) or should_stop()

    with contextlib.ExitStack() as resources:
        # The simulators come first, because they can be forked only until JAX has started.
        may_fork = all(group.may_fork for group in job.groups)
        simulators = start_simulators(
            settings, *_count_environments(job), beacon, may_fork, should_stop, resources
        )
        if beacon:
            compiling.set_up_worker(settings, " ".join(x.description for x in job.groups))
        accelerated = is_accelerated()
        finds_nans = resources.enter_context(nans.without_jaxs_check())
        background = concurrent.futures.ThreadPoolExecutor(1) if settings.background_eval else None
        try:
            loops = []
            for group in job.groups:
                regime = dataclasses.replace(group.regime, accelerated=accelerated)
                group = dataclasses.replace(group, regime=regime)
                tasks = group.jax_tasks()
                evaluator = _evaluator(group, tasks, simulators, is_alone=len(job.groups) == 1)
                # Compiling beside the steps would upset a dry run's clock.
                ahead = bool(beacon) and job.make_loop is Loop
                steppers = _steppers(group, tasks, simulators, ahead, finds_nans, cancelled)
                for runs, stepper in steppers:
                    audience = Audience(runs, report, callback_errors)
                    resources.callback(audience.close)
                    journal = Journal(
                        stepper.stack, runs, evaluator, background, audience, cancelled
                    )
                    loops.append(job.make_loop(runs, stepper, journal, group.settings, audience))
            _take_turns(loops, len(loops) if accelerated else STACKS_TOGETHER_ON_A_CPU, cancelled)
        finally:
            closing = True
            if background:  # before the environments that it steps are closed
                background.shutdown()
    if callback_errors:
        raise callback_errors[0]


def is_accelerated() -> bool:
    return jax.default_backend() != "cpu"


def _take_turns(loops: list[Loop], together: int, should_stop: Callable[[], bool]) -> None:
    """Advances the loops that are furthest behind, `together` at a time and piece by piece."""
    while loops and not should_stop():
        turns = [loop.turn() for loop in sorted(loops, key=lambda loop: loop.step)[:together]]
        for _ in itertools.zip_longest(*turns):
            pass
        loops = [loop for loop in loops if not loop.finished]
    for loop in loops:
        loop.save()


def _count_environments(job: Job) -> tuple[int, int]:
    """Returns the host environments that the job needs for training, and for one evaluation."""
    settings, groups = job.groups[0].settings, [x for x in job.groups if x.env_is_on_host]
    runs = sum(len(stack) for x in groups if x.trains_on_host for stack in x.stacks)
    widest = max((x.width for x in groups), default=0) if settings.eval_interval else 0
    return runs * settings.num_envs, widest * settings.eval_episodes


def _steppers(
    group: Group,
    jax_tasks: Mapping[str, Any],
    simulators: Simulators,
    compile_ahead: bool,
    finds_nans: bool,
    cancelled: Callable[[], bool],
) -> Iterator[tuple[list[Run], Stepper]]:
    """Yields each stack's runs, with a stepper for a blank stack."""
    settings, data = group.settings, group.data
    compiled, names = None, task_names(vars(settings))
    if compile_ahead and group.updates_on_host:
        compiled = compiling.in_background(group.trace_updates, group.description)
    dataset = data.training.on_device() if data and data.training else None
    for runs in group.stacks:
        agent, regularizers = runs[0].agent, runs[0].plan.regularizers
        stack = Stack(
            agent,
            group.regime,
            group.width,
            settings.buffer_capacity,
            dataset,
            regularizers,
            finds_nans,
        )
        if group.trains_on_host:
            makers: Any = [run.make_env for run in runs]
            options = (bool(settings.overlap), compiled, cancelled, [group.tasks[x] for x in names])
            yield runs, host_stepper.HostStepper(stack, simulators.for_training, makers, *options)
        elif settings.mode == "online":
            in_turn = [jax_tasks[name] for name in names or [""]]
            yield runs, JaxStepper(stack, in_turn[0], cancelled, in_turn)
        else:
            assert data is not None  # since training is not online
            yield runs, data.stepper(stack, settings)


def _evaluator(
    group: Group, jax_tasks: Mapping[str, Any], simulators: Simulators, is_alone: bool
) -> Evaluator | None:
    """Returns the evaluator for all of a group's stacks. `is_alone` if its job has no other."""
    settings, data, spec = group.settings, group.data, group.regime.spec
    changes, episodes = settings.eval_env_kwargs, settings.eval_episodes
    if not group.make_env:
        return data.evaluator(settings) if data else None
    makers = group.tasks or {"": group.make_env}
    by_task: dict[str, Evaluator] = {}
    for name, task in jax_tasks.items():
        scored: Any = makers[name].changed(changes)() if changes else task
        by_task[name] = JaxEvaluator(scored, spec, episodes)
    if group.env_is_on_host:
        on_host = HostEvaluator(
            simulators.for_evaluation,
            simulators.evaluation_processes,
            spec,
            group.width,
            episodes,
            changes,
            group.time_limit,
            keeps_environments=is_alone,  # or their memory would grow with the number of tasks
        )
        by_task = dict.fromkeys(makers, on_host)
    evaluator = next(iter(by_task.values()))
    if switching := group.regime.switching:
        evaluator = SequenceEvaluator(task_names(vars(settings)), switching, makers, by_task)
    references = settings.reference_scores or (data.reference_scores if data else None)
    return with_normalized_scores(evaluator, references) if references else evaluator
