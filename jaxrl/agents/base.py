"""What every algorithm offers to the training loop."""

from typing import ClassVar, Self

import optax

from jaxrl.fields import Choice, NonNegative
from jaxrl.hyperparameters import Hyperparameters, static
from jaxrl.networks import State, Trunk, optimizers
from jaxrl.types import Array, Batch, Metrics, Spec


class Agent(Hyperparameters):
    """Immutable hyperparameters and pure functions, all written for one run.

    Float fields are traced, so the runs in a stack may differ in them. Any other field must be
    declared with `static`. Actions are in [-1, 1], or one-hot if they are discrete.
    """

    optimizer: Choice = static("adam")  # any of optax's
    weight_decay: NonNegative | None = None  # decoupled, as in AdamW

    discrete: ClassVar[bool] = False
    needs_dataset: ClassVar[bool] = False  # it stays near its data, so it cannot start from nothing
    needs_family: ClassVar[bool] = False  # it is a regressor from task parameters
    # Nets that are never trained again, which an intervention therefore spares unless told not to.
    pretrained: ClassVar[tuple[str, ...]] = ()

    def init(self, key: Array, spec: Spec) -> State:
        """Fresh networks, targets and optimiser states."""
        raise NotImplementedError

    def act(self, state: State, observations: Array) -> Array:
        """Deterministic actions `(..., action_dim)` for `(..., observation_dim)`."""
        raise NotImplementedError

    def explore(self, state: State, observations: Array, key: Array) -> Array:
        """The actions `(..., action_dim)` with which to collect data."""
        raise NotImplementedError

    def exploring_at(self, step: Array, env: Array, envs: int) -> Self:
        """The hyperparameters for `explore` at `step`, in environment `env` of a run's `envs`."""
        return self

    def after_step(self, state: State, step: Array) -> State:
        """Follows every step and its updates, for what is scheduled by steps."""
        return state

    def update(self, state: State, batch: Batch, key: Array, step: Array) -> tuple[State, Metrics]:
        """One update on a batch `(batch_size, ...)`. `step` counts the updates before this one.

        The metrics are scalars. A run stops if one whose name ends in `loss` is not finite.
        """
        raise NotImplementedError

    def value(self, state: State, observations: Array, actions: Array) -> Array | None:
        """The returns `(...)` that the agent expects after these actions; None without a critic."""
        return None

    def shape_rewards(self, rewards: Array) -> Array:
        """The environment's rewards `(...)` as `value` counts them."""
        return rewards

    def caveat(self, updates: int) -> str | None:
        """What the user should hear before a run that ends after this many updates."""
        return None

    def measure(self, state: State, batch: Batch) -> Metrics:
        """Scalars worth computing only when a row is logged. They cannot affect training."""
        return {}

    def trunk(self, network: Choice, spec: Spec) -> Trunk:
        """The hidden layers that a config has chosen, as wide as the agent's `hidden_dims`."""
        return Trunk.create(network, getattr(self, "hidden_dims", ()), spec.grid_shape)

    def make_optimizer(self, learning_rate: Array) -> optax.GradientTransformation:
        """The optimiser of every network."""
        return optimizers.make_optimizer(self.optimizer, learning_rate, self.weight_decay)
