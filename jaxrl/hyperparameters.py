"""The base class of agents and interventions: an immutable pytree of hyperparameters."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, Self, TypeVar, dataclass_transform

import jax
import numpy as np

from jaxrl.errors import UserError
from jaxrl.fields import Choice, checked_values, dict_in, require_shallow
from jaxrl.schedules import (
    EXAMPLE,
    Clock,
    Curve,
    ScheduledFloat,
    is_meant_as_schedule,
    read_schedule,
)

T = TypeVar("T")
H = TypeVar("H", bound="Hyperparameters")
# Into how many parts `stages` divides a piece, where two schedules could cross within it.
_PARTS_OF_A_PIECE = 8


class _Options(dict[str, Any]):
    """A hashable dict, because a dataclass refuses a plain dict as a default."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))


def static(default: T) -> T:
    """Declares a hyperparameter that sets shapes or control flow, and so cannot be traced.

    Write `num_critics: int = static(2)`. Each value is compiled separately, so runs that differ in
    it cannot share a stack.

    Args:
        default: The field's default value.

    Returns:
        A dataclass field, which type checkers see as having the default's type.
    """
    given = _Options(default) if isinstance(default, dict) else default
    field: Any = dataclasses.field(default=given, metadata={"pytree_node": False})
    return field


def _is_traced(field: dataclasses.Field[Any]) -> bool:
    return bool(field.metadata.get("pytree_node", True))


def _register_as_pytree(cls: type) -> None:
    # With flax.struct, JAX treats two dataclasses with the same fields as the same structure. It
    # could then reuse one agent's compiled code for a subclass that only overrides a loss.
    fields = dataclasses.fields(cls)
    traced = [field.name for field in fields if _is_traced(field)]
    fixed = [field.name for field in fields if field.name not in traced]

    def flatten(node: Any) -> tuple[Any, Any]:
        leaves = [(jax.tree_util.GetAttrKey(name), getattr(node, name)) for name in traced]
        return leaves, tuple(getattr(node, name) for name in fixed)

    def unflatten(values: Any, leaves: Any) -> Any:
        return cls(**dict(zip([*fixed, *traced], [*values, *leaves], strict=True)))

    jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)


@dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclasses.dataclass(frozen=True)
class Hyperparameters:
    """A base class that makes each subclass a frozen, keyword-only dataclass and a JAX pytree.

    Float fields are traced, so the runs in a stack may differ in them. Any other field must be
    declared with `static`. A field's annotation gives its range, as those in `jaxrl.fields` do.
    A config may give a traced float a schedule, and methods then see its present value.
    """

    def __init_subclass__(cls) -> None:
        _register_as_pytree(dataclasses.dataclass(frozen=True, kw_only=True)(cls))

    @classmethod
    def from_config(cls, values: Mapping[str, Any], name: str) -> Self:
        """Creates an instance from a config's values, and checks them.

        Args:
            values: Hyperparameters by name, which may be text from the command line. Those that are
                left out keep their defaults. A traced float may be a schedule, as a dict.
            name: What error messages call the class, such as "sac".

        Returns:
            The instance.

        Raises:
            UserError: If a name is unknown, a value is missing or out of range, `mistake` objects,
                or the class declares a field wrongly.
        """
        scheduled = _read_schedules(cls, values)
        constant = {key: x for key, x in values.items() if key not in scheduled}
        try:
            values = checked_values(cls, constant, f"{name} hyperparameter") | scheduled
            made = cls(**{key: _over_default(cls, key, x) for key, x in values.items()})
        except TypeError as error:
            message = f"The config leaves out a hyperparameter of {name}: {error}."
            raise UserError(message) from error
        for field in dataclasses.fields(made):
            _require_declared_rightly(cls, field, getattr(made, field.name))
        for stage in stages(made):
            if mistake := stage.mistake():
                reached = " and ".join(f"{key} {getattr(stage, key):g}" for key in scheduled)
                raise UserError(f"{mistake} The schedules reach {reached}." if reached else mistake)
        return made

    def mistake(self) -> str | None:
        """Checks that the hyperparameters fit together, once each is known to be in its range.

        Returns:
            An error message that says what to change, or None if all is well.
        """
        return None

    def replace(self, **changes: Any) -> Self:
        """Returns a copy with some hyperparameters changed.

        Args:
            **changes: The new values by name. They are not checked, and floats may be traced.
        """
        return dataclasses.replace(self, **changes)

    def as_dict(self) -> dict[str, Any]:
        """Returns every hyperparameter by name, defaults included, with a schedule as its dict."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {k: x.description if isinstance(x, ScheduledFloat) else x for k, x in values.items()}


def with_traced_floats(tree: T) -> T:
    """Converts every traced hyperparameter to float32, so that all values share one compilation."""
    converted: T = jax.tree.map(np.float32, tree)
    return converted


def schedules_in(hyperparameters: Hyperparameters) -> dict[str, Curve]:
    """Returns the curve of each field that has a schedule, by the field's name."""
    return {k: x.curve for k, x in vars(hyperparameters).items() if isinstance(x, ScheduledFloat)}


def at_clock(tree: T, clock: Clock) -> T:
    """Replaces each schedule in a pytree of hyperparameters by the value that it has then."""
    present: T = jax.tree.map(
        lambda x: clock.read(x.curve) if isinstance(x, ScheduledFloat) else x, tree
    )
    return present


def stages(hyperparameters: H) -> Iterator[H]:
    """Yields copies with plain floats from all along the schedules, for checks.

    Schedules that count different things are combined in every way, since the settings decide how
    their counts relate. Without schedules, the hyperparameters themselves are the only stage.
    """
    by_count: dict[tuple[str, bool], dict[str, Curve]] = collections.defaultdict(dict)
    for name, curve in schedules_in(hyperparameters).items():
        by_count[curve.unit, curve.restarts][name] = curve
    for parts in itertools.product(*map(_values_along, by_count.values())):
        yield hyperparameters.replace(**collections.ChainMap(*parts)) if parts else hyperparameters


def _values_along(curves: Mapping[str, Curve]) -> list[dict[str, float]]:
    """Samples curves that share a count: at every point, and if they are several, in between."""
    counts = {count for curve in curves.values() for count in curve.counts}
    if len(curves) > 1:
        for first, last in itertools.pairwise(sorted(counts)):
            counts |= {*range(first, last, -((first - last) // _PARTS_OF_A_PIECE)), last - 1}
    return [{name: x.at(count) for name, x in curves.items()} for count in sorted(counts)]


def _read_schedules(cls: type, values: Mapping[str, Any]) -> dict[str, ScheduledFloat]:
    """Reads each dict that is given for a traced field, and checks it against the field's range."""
    found = {}
    for field in dataclasses.fields(cls):
        name = field.name
        require_shallow(name, values.get(name))
        given = dict_in(values.get(name))
        if given is not None and _is_traced(field):
            try:
                found[name] = read_schedule(given)
                for value in found[name].curve.values:
                    checked_values(cls, {name: value}, "hyperparameter")
            except UserError as error:
                raise UserError(f"In the schedule of {name}: {error}") from error
        elif _is_traced(field) and str(values.get(name)).lstrip().startswith("{"):
            raise UserError(
                f"{name} cannot be {values[name]!r}. A schedule needs quotes around all of it and "
                f'around its words, as in --config.{name}="{EXAMPLE}".'
            )
        elif is_meant_as_schedule(given) and not _takes_a_dict(cls, name, given):
            raise UserError(
                f"{name} cannot have a schedule, since it is static: its value is compiled in. "
                "Give it a single value."
            )
    return found


def _takes_a_dict(cls: type, name: str, given: Any) -> bool:
    """Returns whether the dict fits the field's own type, as a network of the kind "linear" may."""
    try:
        checked_values(cls, {name: given}, "hyperparameter")
    except UserError:
        return False
    return True


def _over_default(cls: type, name: str, value: Any) -> Any:
    """Merges a `Choice`'s options into the field's default, unless they name their own kind."""
    (field,) = (field for field in dataclasses.fields(cls) if field.name == name)
    if field.type is not Choice or not isinstance(value, dict) or "kind" in value:
        return value
    return (field.default if isinstance(field.default, dict) else {"kind": field.default}) | value


def _require_declared_rightly(cls: type, field: dataclasses.Field[Any], value: Any) -> None:
    if getattr(cls, field.name, field.default) is not field.default:
        raise UserError(
            f"{cls.__name__} sets {field.name} without a type, so that value would be ignored. "
            f"Annotate it, as in `tau: float = 0.01`."
        )
    is_number = isinstance(value, int | float) and field.type in (float, "float")
    if _is_traced(field) and not (is_number or value is None or isinstance(value, float)):
        raise UserError(
            f"{cls.__name__}.{field.name} is not a float, so it cannot be traced. "
            f"Keep its annotation, and write its default as `static({value!r})`."
        )
