"""The two interfaces that an environment can have: one for the host, and one for JAX."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import numpy as np

from jaxrl.types import Array, Spec


class Adapter(Protocol):
    """A library's host environment, with raw observations and actions in its own units."""

    spec: Spec
    time_limit: int | None  # in steps, if the environment is known to enforce one

    def reset(self, seed: int) -> Any:
        """Starts the episode that `seed` determines, and returns its first observation."""

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool]:
        """Takes one simulator step. Returns (observation, reward, terminated, truncated)."""

    def metrics(self) -> dict[str, float]:
        """Returns the environment's own measurements of the episode so far, by name."""

    def render(self) -> tuple[np.ndarray, float]:
        """Returns a picture `(height, width, 3)`, and the simulated seconds that a step takes."""

    def close(self) -> None: ...


class VisibleAdapter(Adapter, Protocol):
    """An `Adapter` that can be seen with `--pixels`."""

    dtypes: tuple[np.dtype, ...]  # of each of the spec's `observation_parts`

    def camera(self, size: int, which: int | str | None) -> Callable[[], np.ndarray]:
        """Returns a function that takes a uint8 picture, `size` pixels square if that can be asked.

        Raises:
            UserError: If the environment does not render, or has no such camera.
        """


@runtime_checkable
class JaxEnv(Protocol):
    """An environment written in JAX, as two pure functions for a single instance.

    Training adds `vmap` and `jit`. An optional method `metrics(state)` may return a dict of scalars
    about an episode that has ended, which evaluations log.

    Attributes:
        spec: The observations and actions, from `Spec.create` or `Spec.discrete`.
        time_limit: The steps after which training cuts an episode off. `step` need not count
            them, and reaching the limit is not a termination.
    """

    spec: Spec
    time_limit: int

    def reset(self, key: Array) -> tuple[Any, Array]:
        """Starts an episode.

        Args:
            key: A JAX random key.

        Returns:
            The state, which is any pytree of arrays, and the observation `(observation_dim,)`.
        """

    def step(self, state: Any, action: Array, key: Array) -> tuple[Any, Array, Array, Array]:
        """Takes one step. Must not reset: when an episode ends, return its last observation.

        Args:
            state: The state that `reset` or the previous `step` returned.
            action: `spec.action_shape`, in the environment's own units. An integer if discrete.
            key: A new JAX random key.

        Returns:
            The new state, the observation `(observation_dim,)`, the scalar reward, and a scalar
            bool that says whether the episode has terminated.
        """
