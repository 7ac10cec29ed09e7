"""Schedules: float hyperparameters that change during training, as a config describes them.

This file reads and checks them, without JAX. training/scheduling.py makes a run follow them.
"""

import bisect
import dataclasses
import itertools
import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

from jaxrl.errors import UserError, unknown_name
from jaxrl.fields import Count, CountOrZero, Finite, checked, such_that

LAST_COUNT = 2**31 - 2  # an int32 holds this and the count after it
SAVED_AS = "scheduled"  # the prefix under which a checkpoint holds the values of its step
UNITS = ("steps", "updates")
EXAMPLE = "{'kind': 'linear', 'start': 3e-4, 'end': 0, 'steps': 1000}"

Interpolation = Literal["linear", "cosine", "constant"]
_MOST_FACTOR = 1e30  # of a geometric schedule, which a float32 must hold
_FITS = such_that(lambda n: n <= LAST_COUNT, f"at most {LAST_COUNT}")


@dataclasses.dataclass(frozen=True)
class Curve:
    """A value as a function of a count. It is constant before its first point and after its last.

    Attributes:
        counts: The rising counts of the points.
        values: The value at each point.
        interpolations: How the value gets from each point to the next.
        unit: What is counted, "steps" or "updates".
        restarts: Whether the count goes back to 0 at each reset, and at each switch of task.
        growth: If not 0, each piece is bent so that its slope grows by the factor exp(growth).
    """

    counts: tuple[int, ...]
    values: tuple[float, ...]
    interpolations: tuple[Interpolation, ...]
    unit: str
    restarts: bool
    growth: float = 0.0

    def at(self, count: int) -> float:
        """Returns the value once `count` steps or updates have been made."""
        index = max(bisect.bisect_right(self.counts, count) - 1, 0)
        first = self.values[index]
        if not self.counts[0] < count < self.counts[-1] or self.interpolations[index] == "constant":
            return first
        share = (count - self.counts[index]) / (self.counts[index + 1] - self.counts[index])
        if self.interpolations[index] == "cosine":
            share = (1 - math.cos(math.pi * share)) / 2
        if self.growth:
            share = math.expm1(self.growth * share) / math.expm1(self.growth)
        return first + (self.values[index + 1] - first) * share


class Clock(NamedTuple):
    """How many steps and updates a run has made: in all, and up to its last reset."""

    steps: int = 0
    updates: int = 0
    steps_at_reset: int = 0
    updates_at_reset: int = 0

    def began(self, curve: Curve) -> int:
        """Returns the run's count at which the curve last restarted, or 0."""
        if not curve.restarts:
            return 0
        return self.steps_at_reset if curve.unit == "steps" else self.updates_at_reset

    def read(self, curve: Curve) -> float:
        """Returns the curve's present value."""
        return curve.at((self.steps if curve.unit == "steps" else self.updates) - self.began(curve))


class ScheduledFloat(float):
    """A hyperparameter that has a schedule. As a number, it is the schedule's first value.

    Attributes:
        curve: The values over time.
        description: The schedule as config.json records it.
    """

    curve: Curve
    description: dict[str, Any]

    def __new__(cls, curve: Curve, description: dict[str, Any]) -> Self:
        self = super().__new__(cls, curve.values[0])
        self.curve, self.description = curve, description
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.curve, self.description)

    def __repr__(self) -> str:
        return repr(self.description)


@dataclasses.dataclass(frozen=True)
class _Ramp:
    """The options of the kinds "linear" and "cosine"."""

    start: Finite
    end: Finite
    steps: Annotated[Count, _FITS] | None = None
    updates: Annotated[Count, _FITS] | None = None
    restart: bool = False

    def curve(self, kind: Any, unit: str) -> Curve:
        return Curve((0, getattr(self, unit)), (self.start, self.end), (kind,), unit, self.restart)


@dataclasses.dataclass(frozen=True)
class _Geometric(_Ramp):
    """The options of the kind "geometric", whose distance from `origin` changes by a factor."""

    origin: Finite = 0.0

    def curve(self, kind: Any, unit: str) -> Curve:
        first, last = self.start - self.origin, self.end - self.origin
        if not (first and 1 / _MOST_FACTOR <= last / first <= _MOST_FACTOR):
            raise UserError(
                f"Its start and end must lie on one side of its origin, {self.origin:g}, and their "
                f"distances from it may differ by a factor of {_MOST_FACTOR:g} at most. Move one "
                "of the three, or use the kind linear."
            )
        return dataclasses.replace(super().curve("linear", unit), growth=math.log(last / first))


@dataclasses.dataclass(frozen=True)
class _Piecewise:
    """The options of the kind "piecewise"."""

    values: tuple[Finite, ...]
    steps: tuple[Annotated[CountOrZero, _FITS], ...] | None = None
    updates: tuple[Annotated[CountOrZero, _FITS], ...] | None = None
    interpolation: Interpolation | tuple[Interpolation, ...] = "linear"
    restart: bool = False

    def curve(self, kind: Any, unit: str) -> Curve:
        counts, pieces = getattr(self, unit), len(self.values) - 1
        if len(counts) != len(self.values) or pieces < 1:
            raise UserError(
                f"It has {len(self.values)} values and {len(counts)} {unit}. Give one of each for "
                "every point, and two points or more."
            )
        if any(first >= second for first, second in itertools.pairwise(counts)):
            raise UserError(f"Its {unit} must rise, but they are {list(counts)}.")
        ways = self.interpolation
        ways = ways if isinstance(ways, tuple) else (ways,) * pieces
        if len(ways) != pieces:
            raise UserError(f"Give one interpolation, or one for each of its {pieces} pieces.")
        return Curve(counts, self.values, ways, unit, self.restart)


_KINDS: dict[str, type[_Ramp | _Piecewise]] = {
    "linear": _Ramp,
    "cosine": _Ramp,
    "geometric": _Geometric,
    "piecewise": _Piecewise,
}


def is_meant_as_schedule(value: Any) -> bool:
    """Returns whether a config's value looks like a schedule. It may hold sweeps or mistakes."""
    is_of_a_kind = isinstance(value, Mapping) and str(value.get("kind")) in _KINDS
    return is_of_a_kind and any(key in value for key in ("start", "end", "values"))


def is_schedule(value: Any) -> bool:
    """Returns whether a config's value is a valid schedule. A user's own dict may look like one."""
    if not is_meant_as_schedule(value):
        return False
    try:
        read_schedule(value)
    except UserError:
        return False
    return True


def read_schedule(given: Mapping[str, Any]) -> ScheduledFloat:
    """Checks a schedule's options. One that is None counts as left out, so a flag can remove it."""
    options = {str(key): x for key, x in given.items() if x is not None}
    if "kind" not in options:
        raise UserError(f"It needs a kind, one of {', '.join(_KINDS)}, as in {EXAMPLE}.")
    if (kind := str(options.pop("kind"))) not in _KINDS:
        raise unknown_name("kind", kind, _KINDS, f"The kinds are {', '.join(_KINDS)}.")
    defaults = {field.name: field.default for field in dataclasses.fields(_KINDS[kind])}
    if unknown := options.keys() - defaults.keys():
        hint = f"Those of {kind} are {', '.join(defaults)}."
        raise unknown_name("option", min(unknown), defaults, hint)
    if missing := [k for k, x in defaults.items() if x is dataclasses.MISSING and k not in options]:
        raise UserError(f"It has no {missing[0]}, which the kind {kind} needs.")
    made = checked(_KINDS[kind], options, "option")
    units = [unit for unit in UNITS if getattr(made, unit) is not None]
    if len(units) != 1:
        raise UserError("Give either steps or updates, and leave the other out or set it to None.")
    chosen = {key: x for key, x in vars(made).items() if x != defaults[key]}
    description = {key: list(x) if isinstance(x, tuple) else x for key, x in chosen.items()}
    return ScheduledFloat(made.curve(kind, units[0]), {"kind": kind, **description})


def with_saved_values(values: Mapping[str, Any], saved: Mapping[str, Any]) -> dict[str, Any]:
    """Replaces each schedule among an agent's hyperparameters by its value in a checkpoint."""
    return {
        name: float(saved[f"{SAVED_AS}/{name}"]) if f"{SAVED_AS}/{name}" in saved else value
        for name, value in values.items()
    }


def in_words(given: Mapping[str, Any]) -> str:
    """Describes a schedule for a name or a table, as in `linear 0.0003 to 0 in 1000 steps`.

    Raises:
        UserError: If the schedule has a mistake.
    """
    schedule = read_schedule(given)
    curve, kind = schedule.curve, given["kind"]
    values = [f"{x:.12g}" for x in curve.values]
    if kind == "piecewise":
        ways, counts = curve.interpolations, "+".join(map(str, curve.counts))
        way = "+".join(ways) if len(set(ways)) > 1 else ways[0]
        text = f"piecewise {way} {' to '.join(values)} at {counts} {curve.unit}"
    else:
        text = f"{kind} {values[0]} to {values[1]} in {curve.counts[1]} {curve.unit}"
    if origin := schedule.description.get("origin"):
        text += f" about {origin:.12g}"
    return f"{text} restarting" if curve.restarts else text
