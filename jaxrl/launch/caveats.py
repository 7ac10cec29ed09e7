"""Warnings about settings that are allowed, but may not be what the user meant."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxrl.launch import own_code, sequences
from jaxrl.launch.experiment import Experiment
from jaxrl.plasticity.schedules import NEVER
from jaxrl.training.normalizers import observation_kind
from jaxrl.training.scheduling import curves_of, resets_of

_STEPS_SHOWN = 3
_MOST_STEPS_PER_ACTOR_UPDATE = 4  # no packaged config has more than 3
_MOST_GOAL_DEVIATIONS = 10  # of a standardised goal that hindsight has put in


def of_training(experiment: Experiment) -> Iterator[str]:
    """Yields notes on the environment, on what will not happen, and on when interventions will."""
    yield from experiment.env_caveats
    settings = experiment.settings
    yield from sequences.caveats(settings, experiment.agent, experiment.spec)
    if settings.max_steps and not experiment.last_update:
        yield "With this --max_steps, the runs end before their first update."
        return
    first_evaluation = min(settings.eval_interval, settings.steps_per_task or NEVER)
    if first_evaluation > settings.max_steps > 0:
        yield "No return will be logged, since --eval_interval is above --max_steps. Lower it."
    if caveat := experiment.agent.caveat(experiment.last_update):
        yield caveat
    if settings.mode == "online":
        yield from _of_missing_flags(experiment)
    yield from _of_goal_scaling(experiment)
    restarting = [k for k, x in curves_of(experiment.agent, experiment.plan).items() if x.restarts]
    if restarting and not (resets_of(experiment.plan) or settings.tasks):
        yield f"The schedule of {restarting[0]} never restarts, since these runs have no resets."
    for name, (_, _, trigger) in experiment.plan.scheduled.items():
        steps = list(itertools.islice(_due_steps(experiment, name), _STEPS_SHOWN + 1))
        shown = [f"{step:,}" for step in steps[:_STEPS_SHOWN] if step < settings.max_steps]
        if shown:
            has_more = len(steps) > _STEPS_SHOWN and steps[-1] < settings.max_steps
            ending = " and so on." if has_more else "."
            noun = "steps" if len(shown) > 1 else "step"
            start = f"If {trigger.condition}, " if trigger else ""
            yield f"{start}{name!r} follows {noun} {'; '.join(shown)}{ending}"
        elif steps:
            yield f"{name!r} has no effect within --max_steps: it first follows step {steps[0]:,}."
    if experiment.plan.by_name and settings.diagnostics_interval > settings.max_steps:
        yield "With this --diagnostics_interval and --max_steps, no diagnostics are logged."


def _of_missing_flags(experiment: Experiment) -> Iterator[str]:
    """Yields notes on an agent whose method also lies in flags, which only its config sets."""
    agent, settings = experiment.agent, experiment.settings
    if caveat := agent.caveat_on_flags(settings):
        yield caveat
    if isinstance(delay := agent.as_dict().get("policy_delay"), int):
        steps = delay * settings.steps_per_epoch / settings.epoch_updates
        if min(steps, delay) > _MOST_STEPS_PER_ACTOR_UPDATE:
            yield (
                f"With a policy_delay of {delay}, the actor is updated only once in {steps:g} "
                f"steps. Give --updates_per_step {delay}, or lower --config.policy_delay."
            )


def _of_goal_scaling(experiment: Experiment) -> Iterator[str]:
    """Yields a note if the statistics of `init_from` make hindsight's goals far too large."""
    goals = experiment.make_env.goals if experiment.make_env else None
    scaling = experiment.spec.normalization
    if not (goals and scaling) or observation_kind(experiment.agent):
        return
    mean, scale = np.array(scaling)
    achieved, desired = goals.columns.achieved, goals.columns.desired
    reach = (abs(mean[achieved] - mean[desired]) + scale[achieved]) / scale[desired]
    if reach.max() > _MOST_GOAL_DEVIATIONS:
        yield (
            "The networks of --init_from standardise desired_goal by a dataset in which it hardly "
            f"varies, so they will see hindsight's goals as values of about {reach.max():,.0f}. "
            "Train them with --hindsight too, or with --nonormalize_observations."
        )


def _due_steps(experiment: Experiment, name: str) -> Iterator[int]:
    step = max((experiment.settings.branch_step or 0) - 1, 0)
    schedule = experiment.plan.scheduled[name].schedule
    while (step := schedule.next_after(step, experiment.regime.updates_by)) < NEVER:
        yield step


def of_own_code(experiment: Experiment, stored: Mapping[str, Any] | None) -> Iterator[str]:
    """Yields a warning if the user's code has changed since the folder was last trained."""
    if names := own_code.changed(stored, own_code.digests_of(experiment.config)):
        yield (
            "Your own code has changed: these runs began with another version of "
            f"{', '.join(names)}. If the change matters, --start_from_scratch trains them again."
        )


def of_resuming(stored: Mapping[str, Any], record: Mapping[str, Any]) -> Iterator[str]:
    """Yields warnings about what differs between the folder's config.json and its new `record`."""
    launches = (x["latest_launch"] for x in (stored, record))
    old, new = ({**launch["versions"], "device": launch["platform"]} for launch in launches)
    if changes := [f"{x} {old.get(x)} to {new[x]}" for x in new if old.get(x) != new[x]]:
        yield f"Changed since the last launch, so rounding may differ: {', '.join(changes)}."
    if stored["latest_launch"].get("arithmetic", 1) != record["latest_launch"]["arithmetic"]:
        yield (
            "This folder was last trained by a jaxrl whose code rounds differently. Training goes "
            "on with the same random draws, but its bits will differ from that version's."
        )
    for name in ("validation_dataset", "reference_scores", "eval_env_kwargs"):
        if (before := stored["settings"].get(name)) != record["settings"].get(name):
            yield f"The rows so far were logged with {name} {before!r}."
