"""Immutable pytrees of hyperparameters, which agents and interventions are."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self, TypeVar, dataclass_transform

import jax
import numpy as np

from jaxrl.errors import UserError
from jaxrl.fields import Choice, checked_values

T = TypeVar("T")


class _Options(dict[str, Any]):
    """A dict that a dataclass accepts as a default."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))


def static(default: T) -> T:
    """Declares a hyperparameter that sets shapes or control flow. Changing it recompiles."""
    given = _Options(default) if isinstance(default, dict) else default
    field: Any = dataclasses.field(default=given, metadata={"pytree_node": False})
    return field


def _is_traced(field: dataclasses.Field[Any]) -> bool:
    return bool(field.metadata.get("pytree_node", True))


def _register_as_pytree(cls: type) -> None:
    # Not flax.struct: JAX takes two dataclasses with the same fields for the same structure, and so
    # may run what it compiled for one agent in place of a subclass that only overrides a loss.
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
    """Float fields are traced, so the runs in a stack may differ in them.

    Any other field must be declared with `static`. A field's annotation gives its range.
    """

    def __init_subclass__(cls) -> None:
        _register_as_pytree(dataclasses.dataclass(frozen=True, kw_only=True)(cls))

    @classmethod
    def from_config(cls, values: Mapping[str, Any], name: str) -> Self:
        """With checked `values`; the other fields keep their defaults. Errors call it `name`."""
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
        """What is wrong with these values together, although each is within its range."""
        return None

    def replace(self, **changes: Any) -> Self:
        """A copy with other hyperparameters."""
        return dataclasses.replace(self, **changes)

    def as_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


def with_traced_floats(tree: T) -> T:
    """Hyperparameters as the device holds them, so that all values share one compilation."""
    converted: T = jax.tree.map(np.float32, tree)
    return converted


def _over_default(cls: type, name: str, value: Any) -> Any:
    """A `Choice`'s options that name no kind are changes to the field's default."""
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
            f"Declare it as `{field.name} = static({value!r})`."
        )
