"""The two shapes in which an environment can be offered to training."""

from typing import Any, Protocol, runtime_checkable

import numpy as np

from jaxrl.types import Array, Spec


class Adapter(Protocol):
    """A library's host environment, with raw observations and actions in its own units."""

    spec: Spec
    time_limit: int | None  # the one that it enforces itself, if that is known

    def reset(self, seed: int) -> Any:
        """Starts the episode that `seed` determines, and returns its first observation."""

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool]:
        """Returns (observation, reward, terminated, truncated)."""

    def metrics(self) -> dict[str, float]:
        """What the environment has to say about the episode so far."""

    def render(self) -> tuple[np.ndarray, float]:
        """A picture `(height, width, 3)`, and the seconds that a step stands for."""

    def close(self) -> None: ...


@runtime_checkable
class JaxEnv(Protocol):
    """Two pure functions for one environment. `state` is any pytree of arrays.

    It may also have `metrics(state)`, a dict of scalars about an episode that has ended.
    """

    spec: Spec  # see Spec.create
    time_limit: int  # in steps; it is enforced for you, and is not a termination

    def reset(self, key: Array) -> tuple[Any, Array]:
        """Returns (state, observation `(observation_dim,)`)."""

    def step(self, state: Any, action: Array, key: Array) -> tuple[Any, Array, Array, Array]:
        """Returns (state, observation, reward, terminated), for an action in the env's own units.

        It never resets: the observation that ends an episode is that episode's last.
        """
