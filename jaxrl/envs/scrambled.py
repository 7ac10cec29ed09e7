"""Equally hard variants of a host environment, which are named `scrambled/<name>`.

They play the part of permuted MNIST in studies of plasticity: each variant has the same optimal
return, but what a network has learned about one does not fit the next.
"""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from jaxrl.envs.host import HostEnv, Step
from jaxrl.envs.protocols import Adapter
from jaxrl.fields import checked, such_that
from jaxrl.types import ObservationPart, masks

PREFIX = "scrambled/"


@dataclasses.dataclass(frozen=True)
class Options:
    """The `env_kwargs` that choose a variant. All others go to the environment itself."""

    scramble: Annotated[int, such_that(lambda n: 0 <= n < 2**32, "between 0 and 2**32 - 1")] = 0
    scramble_observations: Literal["rotate", "permute", "keep"] = "rotate"
    scramble_actions: bool = True


class Unscrambled(NamedTuple):
    """A library's own environment, and the variant that is to be made of it."""

    env: Any
    options: Options


def make(factory: Callable[..., Any], /, **kwargs: Any) -> Unscrambled:
    """Calls `factory` with the arguments that are not `Options`."""
    own = {name: kwargs.pop(name) for name in list(kwargs) if name.startswith("scramble")}
    options = checked(Options, own, "option of a scrambled environment")
    return Unscrambled(factory(**kwargs), options)


def _generator(options: Options, stream: int) -> np.random.RandomState:
    # NumPy promises that this class draws the same numbers in every version.
    return np.random.RandomState([options.scramble, stream])


def _observation_mixing(options: Options, size: int) -> np.ndarray:
    """Returns an orthogonal matrix `(size, size)`, drawn uniformly among those of its kind."""
    generator = _generator(options, stream=0)
    if options.scramble_observations == "rotate":
        q, r = np.linalg.qr(generator.standard_normal((size, size)))
        return q * np.sign(np.diag(r))  # QR's own choice of signs is biased
    if options.scramble_observations == "permute":
        return np.eye(size)[generator.permutation(size)] * generator.choice([-1, 1], (size, 1))
    return np.eye(size)


def _action_shuffle(
    options: Options, size: int, is_discrete: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the agent's entry that each of the environment's takes, and the sign that it gets."""
    order, signs = np.arange(size), np.ones(size, np.float32)
    if options.scramble_actions:
        generator = _generator(options, stream=1)
        order = generator.permutation(size)
        if not is_discrete:
            signs *= generator.choice([-1, 1], size)
    return order, signs


class ScrambledEnv(HostEnv):
    """A `HostEnv` whose flat observations are mixed, and whose actions are shuffled."""

    def __init__(
        self, adapter: Adapter, action_repeat: int, time_limit: int | None, options: Options
    ) -> None:
        super().__init__(adapter, action_repeat, time_limit)
        unmasked = masks.without_mask(self.spec)
        size = unmasked.observation_dim
        self._mixing = _observation_mixing(options, size)
        self._order, self._signs = _action_shuffle(
            options, unmasked.action_dim, unmasked.is_discrete
        )
        flat = dataclasses.replace(unmasked, observation_parts=(ObservationPart((), (size,)),))
        self.spec = masks.with_mask(flat) if self.spec.has_action_mask else flat

    def reset(self, seed: int) -> np.ndarray:
        return self._mixed(super().reset(seed))

    def step(self, action: np.ndarray) -> Step:
        step = super().step(self._signs * action[self._order])
        return step._replace(observation=self._mixed(step.observation))

    def _mixed(self, observation: np.ndarray) -> np.ndarray:
        size, mixed = len(self._mixing), np.empty_like(observation)
        mixed[:size] = self._mixing @ observation[:size]
        if self.spec.has_action_mask:
            mixed[size + self._order] = observation[size:]
        return mixed
