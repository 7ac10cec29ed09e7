"""Builds a run's interventions and their schedules from the config's `interventions`."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Self, TypeVar

from jaxrl.config.settings import Settings
from jaxrl.errors import UserError, unknown_name
from jaxrl.fields import checked, kind_and_options
from jaxrl.plasticity.base import Intervention, Regularizer, Selective
from jaxrl.plasticity.continual_backprop import ContinualBackprop
from jaxrl.plasticity.injection import Injection
from jaxrl.plasticity.l2_init import L2Init
from jaxrl.plasticity.normalize_and_project import NormalizeAndProject
from jaxrl.plasticity.redo import ReDo
from jaxrl.plasticity.remodelling import remodelled
from jaxrl.plasticity.resets import OptimizerReset, Reset, ShrinkPerturb
from jaxrl.plasticity.schedules import AtEvaluations, Schedule
from jaxrl.plasticity.triggers import OPTION, Trigger
from jaxrl.system.plugins import find_class

INTERVENTIONS: dict[str, type[Selective]] = {
    "reset": Reset,
    "shrink_perturb": ShrinkPerturb,
    "optimizer_reset": OptimizerReset,
    "redo": ReDo,
    "l2_init": L2Init,
    "continual_backprop": ContinualBackprop,
    "normalize_and_project": NormalizeAndProject,
    "injection": Injection,
}
A = TypeVar("A")
_WHEN = [field.name for field in dataclasses.fields(Schedule)]
_BY_FLAG = "resets"  # the name of the intervention that --resets adds


class Scheduled(NamedTuple):
    intervention: Intervention
    schedule: Schedule | AtEvaluations
    trigger: Trigger | None = None  # with one, the schedule says when it is checked


@dataclasses.dataclass(frozen=True)
class Plan:
    """One run's interventions, by name. Several that are due at one step apply in name order."""

    scheduled: dict[str, Scheduled] = dataclasses.field(default_factory=dict)
    regularizers: dict[str, Regularizer] = dataclasses.field(default_factory=dict)
    description: dict[str, Any] = dataclasses.field(default_factory=dict)  # all options by name

    @classmethod
    def create(cls, settings: Settings) -> Self:
        """Builds the plan from `interventions` and `--resets`. A bad entry raises `UserError`."""
        plan = cls()
        for name, entry in sorted((settings.interventions or {}).items()):
            try:
                if entry is not None:
                    plan._add(name, entry, settings)
            except UserError as error:
                raise UserError(f"In the intervention {name!r}: {error}") from error
        if settings.resets:
            schedule = AtEvaluations(settings.reset_interval, settings.eval_interval)
            plan.scheduled[_BY_FLAG] = Scheduled(Reset(), schedule)
        return plan

    @property
    def by_name(self) -> dict[str, Selective]:
        """The scheduled interventions and the regularizers together, by name."""
        return {**{k: x.intervention for k, x in self.scheduled.items()}, **self.regularizers}

    def fitted(self, agent: A) -> A:
        """Returns the agent, with any layers that the interventions add to its networks."""
        return remodelled(agent, filter(None, (x._change() for x in self.by_name.values())))

    def _add(self, name: str, entry: Any, settings: Settings) -> None:
        if not re.fullmatch(r"\w+", name) or (name == _BY_FLAG and settings.resets):
            raise UserError(
                "The name must consist of letters, digits and _, and cannot be 'resets' while "
                "--resets is on. Rename the entry, and give its class under 'kind'."
            )
        if not isinstance(entry, Mapping):
            raise UserError(
                f"The entry must be a dict of options, as in {{'every_steps': 1000}}, "
                f"but it is {entry!r}."
            )
        kind, options = kind_and_options(dict(entry), default=name)
        cls = find_class("kind", kind, INTERVENTIONS, Intervention, Regularizer)
        own = [field.name for field in dataclasses.fields(cls)]
        known = [*own, *_WHEN, OPTION]
        if unknown := options.keys() - known:
            raise unknown_name("option", min(unknown), known)
        when = {key: options.pop(key) for key in _WHEN if key in options}
        # A class that is older than triggers may have a field of this name.
        condition = None if OPTION in own else options.pop(OPTION, None)
        trigger = None if str(condition).lower() in ("none", "null") else Trigger.create(condition)
        made = cls.from_config(options, kind)
        self.description[name] = {"kind": kind, **made.as_dict()}
        if isinstance(made, Intervention):
            schedule = _schedule(when, made, settings, is_triggered=bool(trigger))
            self.scheduled[name] = Scheduled(made, schedule, trigger)
            self.description[name] |= dataclasses.asdict(schedule)
            if trigger:
                self.description[name][OPTION] = dataclasses.asdict(trigger)
        elif when or trigger:
            option = min(when, default=OPTION)
            raise UserError(
                f"{kind} takes part in every update, so it has no {option}. Leave that out."
            )
        else:
            self.regularizers[name] = made


def _schedule(
    when: Mapping[str, Any], made: Intervention, settings: Settings, is_triggered: bool
) -> Schedule:
    schedule = checked(Schedule, when, "option") if when else made.default_schedule
    if schedule is None:
        what = "its trigger is checked" if is_triggered else "it is due"
        raise UserError(f"Say when {what}, with {', '.join(_WHEN[:-1])} or {_WHEN[-1]}.")
    if early := [step for step in schedule.at_steps if step < settings.first_update_step]:
        raise UserError(
            f"at_steps has {early[0]}, but the first update is at step "
            f"{settings.first_update_step}. Change that, or start_training."
        )
    if not is_triggered:
        made._require_schedule(schedule)
    return schedule
