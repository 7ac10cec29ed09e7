"""Refuses a sequence that one agent cannot train on, or that does not go on from its folder's."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from jaxrl.agents import Agent
from jaxrl.config.settings import Settings
from jaxrl.config.switching import Switching
from jaxrl.envs import EnvMaker
from jaxrl.errors import UserError, plural
from jaxrl.launch.description import differences
from jaxrl.training.fresh import state_shapes
from jaxrl.training.normalizers import asked_by
from jaxrl.training.switches import TEMPERATURE
from jaxrl.types import Spec


def require_same_shapes(first: str, second: str, ours: Spec, theirs: Spec) -> None:
    """Refuses two named tasks whose spaces differ in more than the bounds of their actions.

    Agents act in [-1, 1], and each environment scales that to its own bounds.
    """
    rescaled = dataclasses.replace(theirs, action_low=ours.action_low, action_high=ours.action_high)
    if ours.action_dim == theirs.action_dim and ours == rescaled:
        return
    texts = [_sizes(spec) for spec in (ours, theirs)]
    if texts[0] == texts[1]:
        texts = [_layout(spec) for spec in (ours, theirs)]
    raise UserError(
        f"The task {second} has {texts[1]}, but {first} has {texts[0]}. One agent meets all of "
        "--tasks, so they need the same shapes. Leave one out, or wrap it as module:factory."
    )


def _sizes(spec: Spec) -> str:
    action = "discrete action" if spec.is_discrete else "action value"
    mask = ", with an action mask" if spec.has_action_mask else ""
    return (
        f"{plural(spec.observation_dim, 'observed value')} and "
        f"{plural(spec.action_dim, action)}{mask}"
    )


def _layout(spec: Spec) -> str:
    parts = (f"{'/'.join(map(str, x.path))} {x.shape}".strip() for x in spec.observation_parts)
    actions = spec.action_choices or spec.action_shape
    return f"observations laid out as {', '.join(parts)} and actions as {actions}"


def with_one_goal_rule(makers: Mapping[str, EnvMaker]) -> dict[str, EnvMaker]:
    """Gives all tasks the same `goals`. Refuses tasks that pay for their goals differently."""
    goals = {name: maker.goals for name, maker in makers.items() if maker.goals}
    if not goals:
        return dict(makers)
    first, usual = next(iter(goals.items()))
    for name, own in goals.items():
        if own.rule != usual.rule:
            raise UserError(
                f"hindsight pays by one rule in all tasks, but the rule of {name} is {own.rule}, "
                f"and that of {first} is {usual.rule}. Leave one of them out, or --hindsight."
            )
    usual = usual._replace(longest_episode=max(x.longest_episode for x in goals.values()))
    return {name: dataclasses.replace(maker, goals=usual) for name, maker in makers.items()}


def require_updates_in_every_task(settings: Settings) -> None:
    """Refuses a warm-up that outlasts its task, or pauses between which updates are uneven."""
    switching = Switching.of(vars(settings))
    if not (switching and switching.clears_buffer):
        return
    length = switching.steps_per_task
    for name in ("start_training", "switch_warm_up"):
        if (getattr(settings, name) or 0) > length:
            raise UserError(
                f"{name} is {getattr(settings, name):,}, so a task of {length:,} steps would end "
                f"before its first update. Lower --{name}, or raise --steps_per_task."
            )
    if switching.warm_up > 1 and length % settings.steps_per_epoch:
        raise UserError(
            f"steps_per_task must be a multiple of steps_per_epoch, {settings.steps_per_epoch:,}, "
            "since updates pause after each switch. Change it, or give --switch_warm_up 0."
        )


def departures_from(ours: Any, theirs: Any) -> list[str]:
    """Describes how the value of `tasks` differs from a folder's, unless it only adds tasks."""
    if not (ours and theirs):
        return list(differences("tasks", _names(ours), _names(theirs)))
    for position, pair in enumerate(zip(ours, theirs, strict=False)):
        if found := list(differences(f"tasks[{position}]", *pair)):
            return found[:1]
    if len(ours) < len(theirs):
        return [f"it has {len(theirs)} tasks, and none can be removed (--max_steps stops early)"]
    return []


def _names(tasks: Any) -> str | None:
    return ",".join(task["name"] for task in tasks) if tasks else None


def caveats(settings: Settings, agent: Agent, spec: Spec) -> Iterator[str]:
    """Yields notes on what a sequence will not do."""
    if not (settings.tasks and settings.steps_per_task):
        return
    if settings.max_steps < (total := len(settings.tasks) * settings.steps_per_task):
        yield (
            f"These runs stop at their max_steps of {settings.max_steps:,}, but the tasks end at "
            f"step {total:,}. Leave max_steps out to train them all."
        )
    name = type(agent).__name__
    if "temperature" in settings.switch_clears and TEMPERATURE not in state_shapes(agent, spec):
        yield f"{name} has no temperature for a switch to clear."
    if "normalizers" in settings.switch_clears and not asked_by(agent):
        yield f"{name} has no normalisers for a switch to clear."
