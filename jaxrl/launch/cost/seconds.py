"""From the times of single steps to the time of a stack, and from those of jobs to a launch's."""

import collections
import math
from collections.abc import Sequence
from typing import NamedTuple

from jaxrl.config.settings import Settings
from jaxrl.envs.rounds import LONG_EPISODE
from jaxrl.launch.cost.disk import count_evaluations, count_multiples, count_saves
from jaxrl.launch.experiment import Experiment
from jaxrl.plasticity.plans import Plan
from jaxrl.regression.data import FamilyData
from jaxrl.training.evaluators.host import count_rounds
from jaxrl.training.evaluators.jax_env import LONGEST_STRETCH
from jaxrl.training.regime import Regime
from jaxrl.training.timed_loop import Played, Timings, first_epoch_step, long_updates

# The length that is assumed for an episode that was not seen to end, and may go on very long.
USUAL_EPISODE = 1000
_MOST_COUNTED = 200  # an intervention's later occurrences are taken to come at the same rate
Phases = dict[str, float]  # seconds, by what they are spent on


class Evaluation(NamedTuple):
    """One evaluation of a timed stack."""

    seconds: float
    length: float | None  # of its episodes, in steps
    was_played: bool  # to their ends. If not, their length is assumed
    limit: int | None  # on that length

    @property
    def most_seconds(self) -> float:
        """The seconds if every episode lasted until its time limit."""
        return self.seconds * max((self.limit or 0) / (self.length or math.inf), 1)


class PendingRun(NamedTuple):
    """A run that has steps left, with the times of its kind."""

    experiment: Experiment
    start: int  # the step that it goes on from
    timings: Timings
    evaluation: Evaluation | None


def whole_evaluation(played: Played, experiment: Experiment, runs: int) -> Evaluation:
    """Returns an evaluation's cost. One that was given up is extended at the rate that it had."""
    settings, limit = experiment.settings, experiment.time_limit
    if played.rows is not None:
        lengths = [row["length"] for row in played.rows.values() if "length" in row]
        return Evaluation(played.seconds, max(lengths, default=None), True, limit)
    between = (played.seconds - played.lead) / max(played.questions - 1, 1)
    if isinstance(experiment.data, FamilyData):  # whose evaluator asks after each episode
        episodes = runs * len(experiment.data.split.test) * settings.eval_episodes
        return Evaluation(episodes * between, None, False, None)
    length = limit if limit and limit <= LONG_EPISODE else USUAL_EPISODE
    if experiment.env_is_on_host:  # where it asks before each step
        width, episodes = settings.vmap_width or 1, settings.eval_episodes
        rounds = count_rounds(episodes, width, min(settings.env_workers or 0, width * episodes))
        seconds = rounds * (played.lead + length * between)
    else:
        seconds = played.lead + (length // LONGEST_STRETCH + 1) * between
    return Evaluation(max(scored_tasks(settings) * seconds, played.seconds), length, False, limit)


def scored_tasks(settings: Settings) -> int:
    """Returns how many tasks each evaluation plays."""
    return len({task["name"] for task in settings.tasks or ()}) or 1


def stack_seconds(runs: Sequence[PendingRun], longest_episodes: bool = False) -> Phases:
    """Returns the seconds that one stack takes, by phase.

    Args:
        runs: The stack's runs. Compiled code costs the same however many slots they fill, and
            goes from the step of the one that is furthest behind. All else is paid by each run.
        longest_episodes: Whether evaluation episodes last until their time limit.
    """
    first = min(runs, key=lambda run: run.start)
    settings = first.experiment.settings
    phases: Phases = collections.defaultdict(float)
    phases["training"] = _compiled_seconds(first)
    logs = count_multiples(settings.log_interval, first.start, settings.max_steps)
    phases["logging"] = logs * first.timings.logging
    for run in runs:
        for phase, seconds in _own_seconds(run).items():
            phases[phase] += seconds
        if evaluation := run.evaluation:
            each = evaluation.most_seconds if longest_episodes else evaluation.seconds
            sharers = run.timings.runs if _is_scored_alone(run.experiment) else len(runs)
            phases["evaluation"] += count_evaluations(settings, run.start) * each / sharers
    if settings.background_eval:  # only what outlasts the training adds to the time
        phases["evaluation"] = max(phases["evaluation"] - phases["training"], 0)
    return dict(phases)


def _is_scored_alone(experiment: Experiment) -> bool:
    """Whether an evaluation costs more with each run. A JAX environment plays every slot anyway."""
    return experiment.env_is_on_host or experiment.make_env is None


def _compiled_seconds(run: PendingRun) -> float:
    regime, timings = run.experiment.regime, run.timings
    start, stop = run.start, run.experiment.settings.max_steps
    updates = regime.updates_by(stop) - regime.updates_by(start)
    if start < first_epoch_step(regime) <= stop:
        updates -= regime.priming_updates
    learning = min(updates * regime.steps_per_epoch / regime.updates_per_epoch, stop - start)
    return (
        (stop - start - learning) * max(timings.collecting - timings.simulating, 0)
        + learning * max(timings.learning - timings.simulating, 0)
        + long_updates(regime, start, stop) * timings.long_update
    )


def _own_seconds(run: PendingRun) -> Phases:
    settings, regime, timings = run.experiment.settings, run.experiment.regime, run.timings
    start, stop = run.start, settings.max_steps
    diagnosed = max(start, regime.first_update_step - 1)
    of_the_stack = {
        "training": (stop - start) * timings.simulating,
        "diagnostics": count_multiples(settings.diagnostics_interval, diagnosed, stop)
        * timings.diagnostics,
        "interventions": count_interventions(run.experiment.plan, regime, start, stop)
        * timings.intervening,
        "saving": count_saves(settings, start) * timings.saving,
    }
    phases = {phase: seconds / timings.runs for phase, seconds in of_the_stack.items()}
    written = (stop - start) * settings.num_envs
    read = min((start - regime.forgotten_steps) * settings.num_envs, settings.buffer_capacity)
    if start == run.experiment.settings.branch_step:  # its first checkpoint holds the parent's rows
        written += read
    # Transitions are read twice: to verify them, and to load them.
    phases["saving"] += (written + 2 * read) * timings.transition_bytes * timings.seconds_per_byte
    return phases


def count_interventions(plan: Plan, regime: Regime, start: int, stop: int) -> int:
    """Returns after how many of the steps from `start + 1` to `stop` an intervention is due."""
    step, count = start, 0
    while plan.scheduled and count < _MOST_COUNTED:
        schedules = (scheduled.schedule for scheduled in plan.scheduled.values())
        step = min(schedule.next_after(step, regime.updates_by) for schedule in schedules)
        if step > stop:
            return count
        if not count:
            first = step
        count += 1
    return count and count + (count - 1) * (stop - step) // (step - first)


class Work(NamedTuple):
    """A job, as the queue sees it."""

    seconds: float
    reserved: int  # the bytes that the scheduler sets aside for it
    memory: int  # the bytes that it takes of the host's
    folders: frozenset[str | None] = frozenset()  # that it trains in
    parents: frozenset[str | None] = frozenset()  # whose jobs must end first, if it trains branches


def play_queue(jobs: Sequence[Work], at_once: int, room: int, lanes: int) -> tuple[float, int]:
    """Starts jobs in order as the scheduler does. Returns the seconds, and the peak of memory.

    Args:
        jobs: In the order in which they are started.
        at_once: How many may be running.
        room: The bytes that running jobs may have reserved together.
        lanes: How many run at full speed. More than that share the lanes evenly.
    """
    waiting, running = list(jobs), list[Work]()
    seconds, peak = 0.0, 0
    while waiting or running:
        unfinished = {folder for job in (*running, *waiting) for folder in job.folders}
        for ready in [job for job in waiting if not job.parents & unfinished]:
            is_cramped = running and sum(job.reserved for job in (*running, ready)) > room
            if len(running) >= at_once or is_cramped:
                break
            waiting.remove(ready)
            running.append(ready)
        peak = max(peak, sum(job.memory for job in running))
        done = min(job.seconds for job in running)
        seconds += done * max(len(running) / lanes, 1)
        running = [x._replace(seconds=x.seconds - done) for x in running if x.seconds > done]
    return seconds, peak
