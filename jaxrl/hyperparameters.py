"""The base class of agents and interventions: an immutable pytree of hyperparameters."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self, TypeVar, dataclass_transform

import jax
import numpy as np

from jaxrl.errors import UserError
from jaxrl.fields import Choice, checked_values

T = TypeVar("T")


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
    """

    def __init_subclass__(cls) -> None:
        _register_as_pytree(dataclasses.dataclass(frozen=True, kw_only=True)(cls))

    @classmethod
    def from_config(cls, values: Mapping[str, Any], name: str) -> Self:
        """Creates an instance from a config's values, and checks them.

        Args:
            values: Hyperparameters by name, which may be text from the command line. Those that are
                left out keep their defaults.
            name: What error messages call the class, such as "sac".

        Returns:
            The instance.

        Raises:
            UserError: If a name is unknown, a value is missing or out of range, `mistake` objects,
                or the class declares a field wrongly.
        """
        try:
            values = checked_values(cls, values, f"{name} hyperparameter")
            made = cls(**{key: _over_default(cls, key, x) for key, x in values.items()})
        except TypeError as error:
            message = f"The config leaves out a hyperparameter of {name}: {error}."
            raise UserError(message) from error
        for field in dataclasses.fields(made):
            _require_declared_rightly(cls, field, getattr(made, field.name))
        if mistake := made.mistake():
            raise UserError(mistake)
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
        """Returns every hyperparameter by name, including those at their defaults."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


def with_traced_floats(tree: T) -> T:
    """Converts every traced hyperparameter to float32, so that all values share one compilation."""
    converted: T = jax.tree.map(np.float32, tree)
    return converted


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
