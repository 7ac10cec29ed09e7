"""What every algorithm offers to the training loop."""

import dataclasses
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import jax
import optax

from jaxrl.networks import State
from jaxrl.types import Array, Batch, Metrics, Spec

T = TypeVar("T")


def static(default: T) -> T:
    """Declares a hyperparameter that sets shapes or control flow. Changing it recompiles."""
    field: Any = dataclasses.field(default=default, metadata={"pytree_node": False})
    return field


def is_traced(field: dataclasses.Field[Any]) -> bool:
    """Whether a hyperparameter was declared without `static`."""
    return bool(field.metadata.get("pytree_node", True))


def _register_as_pytree(cls: type) -> None:
    # Not flax.struct: JAX takes two dataclasses with the same fields for the same structure, and so
    # may run what it compiled for one agent in place of a subclass that only overrides a loss.
    fields = dataclasses.fields(cls)
    traced = [field.name for field in fields if is_traced(field)]
    fixed = [field.name for field in fields if field.name not in traced]

    def flatten(agent: Any) -> tuple[Any, Any]:
        leaves = [(jax.tree_util.GetAttrKey(name), getattr(agent, name)) for name in traced]
        return leaves, tuple(getattr(agent, name) for name in fixed)

    def unflatten(values: Any, leaves: Any) -> Any:
        return cls(**dict(zip([*fixed, *traced], [*values, *leaves], strict=True)))

    jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)


@dataclass_transform(frozen_default=True)
@dataclasses.dataclass(frozen=True)
class Agent:
    """Immutable hyperparameters and pure functions, all written for one run.

    Float fields are traced, so the runs in a stack may differ in them. Any other field must be
    declared with `static`. Actions are in [-1, 1], or one-hot if they are discrete.
    """

    discrete: ClassVar[bool] = False
    needs_dataset: ClassVar[bool] = False  # it stays near its data, so it cannot start from nothing
    kept_at_reset: ClassVar[tuple[str, ...]] = ()  # nets that would never be trained again

    def __init_subclass__(cls) -> None:
        _register_as_pytree(dataclasses.dataclass(frozen=True)(cls))

    def replace(self, **changes: Any) -> Self:
        """A copy with other hyperparameters."""
        return dataclasses.replace(self, **changes)

    def init(self, key: Array, spec: Spec) -> State:
        """Fresh networks, targets and optimiser states."""
        raise NotImplementedError

    def act(self, state: State, observations: Array) -> Array:
        """Deterministic actions `(..., action_dim)` for `(..., observation_dim)`."""
        raise NotImplementedError

    def explore(self, state: State, observations: Array, key: Array) -> Array:
        """The actions `(..., action_dim)` with which to collect data."""
        raise NotImplementedError

    def update(self, state: State, batch: Batch, key: Array, step: Array) -> tuple[State, Metrics]:
        """One update on a batch `(batch_size, ...)`. `step` counts the updates before this one.

        The metrics are scalars. A run stops if one whose name ends in `loss` is not finite.
        """
        raise NotImplementedError

    def value(self, state: State, observations: Array, actions: Array) -> Array | None:
        """The returns `(...)` that the agent expects after these actions; None without a critic."""
        return None

    def caveat(self, updates: int) -> str | None:
        """What the user should hear before a run that ends after this many updates."""
        return None

    def measure(self, state: State, batch: Batch) -> Metrics:
        """Scalars worth computing only when a row is logged. They cannot affect training."""
        return {}

    def optimizer(self, learning_rate: Array) -> optax.GradientTransformation:
        """The optimiser of every network."""
        return optax.adam(learning_rate)
