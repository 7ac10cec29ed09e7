"""Warnings about settings that are allowed, but may not be what the user meant."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from jaxrl.launch import own_code
from jaxrl.launch.experiment import Experiment
from jaxrl.plasticity.schedules import NEVER
from jaxrl.training.scheduling import curves_of, resets_of

_STEPS_SHOWN = 3


def of_training(experiment: Experiment) -> Iterator[str]:
    """Yields notes on the environment, on what will not happen, and on when interventions will."""
    yield from experiment.env_caveats
    settings = experiment.settings
    if settings.max_steps and not experiment.last_update:
        yield "With this --max_steps, the runs end before their first update."
        return
    if settings.eval_interval > settings.max_steps > 0:
        yield "No return will be logged, since --eval_interval is above --max_steps. Lower it."
    if caveat := experiment.agent.caveat(experiment.last_update):
        yield caveat
    restarting = [k for k, x in curves_of(experiment.agent, experiment.plan).items() if x.restarts]
    if restarting and not resets_of(experiment.plan):
        yield f"The schedule of {restarting[0]} never restarts, since these runs have no resets."
    for name in experiment.plan.scheduled:
        steps = list(itertools.islice(_due_steps(experiment, name), _STEPS_SHOWN + 1))
        shown = [f"{step:,}" for step in steps[:_STEPS_SHOWN] if step < settings.max_steps]
        if shown:
            has_more = len(steps) > _STEPS_SHOWN and steps[-1] < settings.max_steps
            ending = " and so on." if has_more else "."
            noun = "steps" if len(shown) > 1 else "step"
            yield f"{name!r} follows {noun} {'; '.join(shown)}{ending}"
        elif steps:
            yield f"{name!r} has no effect within --max_steps: it first follows step {steps[0]:,}."
    if experiment.plan.by_name and settings.diagnostics_interval > settings.max_steps:
        yield "With this --diagnostics_interval and --max_steps, no diagnostics are logged."


def _due_steps(experiment: Experiment, name: str) -> Iterator[int]:
    step, schedule = 0, experiment.plan.scheduled[name].schedule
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
