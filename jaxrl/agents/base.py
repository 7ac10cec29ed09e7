"""What every algorithm offers to the training loop."""

from typing import Any, TypeVar

import optax
from flax import struct

from jaxrl.networks import State
from jaxrl.types import Array, Batch, Metrics, Spec

T = TypeVar("T")


def static(default: T) -> T:
    """Declares a hyperparameter that sets shapes or control flow. Changing it recompiles."""
    field: Any = struct.field(pytree_node=False, default=default)
    return field


class Agent(struct.PyTreeNode):
    """Immutable hyperparameters and pure functions, all written for one run.

    Float fields are traced, so the runs in a stack may differ in them. Any other field must be
    declared with `static`. Actions are in [-1, 1].
    """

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

    def measure(self, state: State, batch: Batch) -> Metrics:
        """Scalars worth computing only when a row is logged. They cannot affect training."""
        return {}

    def optimizer(self, learning_rate: Array) -> optax.GradientTransformation:
        """The optimiser of every network."""
        return optax.adam(learning_rate)
