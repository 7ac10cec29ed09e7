"""The plain data that environments, buffers and agents exchange."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from jaxrl.errors import UserError

__all__ = ["Array", "Batch", "Metrics", "Spec"]

# A NumPy or JAX array. Naming jax.Array here would make every simulator process import JAX.
Array = Any
Metrics = dict[str, Array]
Row = dict[str, Any]  # one line of metrics.jsonl

# dm_control and MuJoCo stand for "no bound" with 1e10, and Gymnasium with the largest float32.
UNBOUNDED = 1e10


class Batch(NamedTuple):
    """Transitions, as float32. Every field has the same leading axes, or none for a single one."""

    observations: Array  # (..., observation_dim)
    actions: Array  # (..., action_dim), in [-1, 1], or one-hot if discrete
    rewards: Array  # (...)
    masks: Array  # (...), 0 after a true termination; 1 otherwise, time limits included
    dones: Array  # (...), 1 where the episode ended for either reason
    next_observations: Array  # (..., observation_dim)


class WeightedBatch(NamedTuple):
    """A `Batch` from prioritized replay."""

    observations: Array
    actions: Array
    rewards: Array
    masks: Array
    dones: Array
    next_observations: Array
    weights: Array  # (...), at most 1; they undo the bias of drawing by priority


class TaskBatch(NamedTuple):
    """Experts' transitions. Each observation begins with the parameters of its task."""

    observations: Array
    actions: Array
    rewards: Array
    discounts: Array  # (...), the expert's discount times the mask
    next_observations: Array
    values: Array  # (...), which the expert's critic gave the action


AnyBatch = TypeVar("AnyBatch", Batch, TaskBatch)


class ObservationPart(NamedTuple):
    """One array within a raw observation."""

    path: tuple[str | int, ...]  # the keys that lead to it; none if it is the whole observation
    shape: tuple[int, ...]
    categories: tuple[int, int] | None = None  # (first, count) of an integer that becomes one-hot

    @property
    def size(self) -> int:
        return self.categories[1] if self.categories else math.prod(self.shape)

    def pick(self, raw: Any) -> Any:
        """This part of one raw observation or of a batch, as `(..., *shape)` or one-hot."""
        for key in self.path:
            raw = raw[key]
        if self.categories:
            first, count = self.categories
            return np.asarray(raw)[..., None] == np.arange(first, first + count)
        return raw

    def features(self, raw: Any) -> np.ndarray:
        """The same, checked and flattened to `(..., size)`."""
        raw = np.asarray(self.pick(raw))
        if self.categories:
            return raw
        batch_rank = raw.ndim - len(self.shape)
        if batch_rank < 0 or raw.shape[batch_rank:] != self.shape:
            where = "/".join(map(str, self.path)) or "the observation"
            raise ValueError(f"{where} has shape {raw.shape}, which does not end in {self.shape}")
        return raw.reshape(*raw.shape[:batch_rank], self.size)


class Normalization(NamedTuple):
    """Agents see `(observation - mean) / scale`. Both have `observation_dim` entries."""

    mean: tuple[float, ...]
    scale: tuple[float, ...]


@dataclasses.dataclass(frozen=True)
class Spec:
    """An environment's observations and actions.

    Agents see flat vectors and act in [-1, 1]. A discrete action is a one-hot vector to them.
    """

    observation_parts: tuple[ObservationPart, ...]
    action_low: tuple[float, ...]
    action_high: tuple[float, ...]
    action_shape: tuple[int, ...]
    first_action: int | None = None  # the lowest of the discrete actions; None if continuous
    normalization: Normalization | None = None

    @classmethod
    def create(
        cls, observations: int | tuple[ObservationPart, ...], action_low: Any, action_high: Any
    ) -> Self:
        """From the length of a flat observation (or its parts) and two arrays of action bounds."""
        if isinstance(observations, int):
            observations = (ObservationPart((), (observations,)),)
        low, high = np.broadcast_arrays(np.asarray(action_low, float), action_high)
        if not (np.abs([low, high]) < UNBOUNDED).all():
            raise UserError(
                f"The actions are unbounded (from {low} to {high}), but these agents need a Box "
                "with finite bounds. Give the environment some, and name it as module:factory."
            )
        low_values, high_values = (tuple(map(float, bound.ravel())) for bound in (low, high))
        return cls(observations, low_values, high_values, low.shape)

    @classmethod
    def discrete(
        cls, observations: int | tuple[ObservationPart, ...], count: int, first: int = 0
    ) -> Self:
        """With the `count` actions `first`, `first + 1` and so on."""
        one_hot = cls.create(observations, np.zeros(count), np.ones(count))
        return dataclasses.replace(one_hot, action_shape=(), first_action=first)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict` followed by a trip through JSON."""
        parts = tuple(
            ObservationPart(tuple(path), tuple(shape), categories and tuple(categories))
            for path, shape, categories in stored["observation_parts"]
        )
        low, high, shape = (tuple(stored[f"action_{x}"]) for x in ("low", "high", "shape"))
        normalization = stored.get("normalization")
        normalization = normalization and Normalization(*map(tuple, normalization))
        return cls(parts, low, high, shape, stored.get("first_action"), normalization)

    def normalized_by(self, normalization: Normalization | None) -> Self:
        return dataclasses.replace(self, normalization=normalization)

    @property
    def is_discrete(self) -> bool:
        return self.first_action is not None

    @functools.cached_property
    def observation_dim(self) -> int:
        return sum(part.size for part in self.observation_parts)

    @property
    def grid_shape(self) -> tuple[int, ...]:
        """The shape of the array with which a flat observation begins."""
        return self.observation_parts[0].shape

    @property
    def action_dim(self) -> int:
        return len(self.action_low)

    @functools.cached_property
    def transition_bytes(self) -> int:
        return sum(field.nbytes for field in self.blank_transition())

    def blank_transition(self) -> Batch:
        """One transition of zeros, with no leading axis."""
        observation = np.zeros(self.observation_dim, np.float32)
        action = np.zeros(self.action_dim, np.float32)
        scalar = np.zeros((), np.float32)
        return Batch(observation, action, scalar, scalar, scalar, observation)

    def blank_batch(self, rows: int) -> Batch:
        """Transitions of zeros, `(rows, ...)`."""
        return Batch(*(np.zeros((rows, *x.shape), x.dtype) for x in self.blank_transition()))

    def flatten(self, raw: Any) -> np.ndarray:
        """A raw observation, or a batch of them, as a new float32 `(..., observation_dim)`."""
        features = [part.features(raw) for part in self.observation_parts]
        return np.concatenate(features, axis=-1, dtype=np.float32)

    def flatten_one(self, raw: Any) -> np.ndarray:
        """`flatten` for exactly one observation, in a third of the time."""
        parts = [part.pick(raw) for part in self.observation_parts]
        flat = np.concatenate(parts, axis=None, dtype=np.float32)
        if flat.size != self.observation_dim:
            raise ValueError(f"an observation has {flat.size} values, not {self.observation_dim}")
        return flat

    def normalize(self, observations: Array) -> Array:
        """Flat observations `(..., observation_dim)` as the agent sees them."""
        if self.normalization is None:
            return observations
        mean, scale = (np.array(x, np.float32, ndmin=observations.ndim) for x in self.normalization)
        return (observations - mean) / scale

    def normalize_batch(self, batch: AnyBatch) -> AnyBatch:
        """`normalize` for both of the batch's observations."""
        return batch._replace(
            observations=self.normalize(batch.observations),
            next_observations=self.normalize(batch.next_observations),
        )

    def from_env_units(self, actions: np.ndarray) -> np.ndarray:
        """The inverse of `to_env_units`, for `(rows, *action_shape)`. It clips to the bounds."""
        flat = actions.reshape(len(actions), -1)
        if self.first_action is not None:
            return (flat == self.first_action + np.arange(self.action_dim)).astype(np.float32)
        *_, middle, reach = self._action_range
        return ((flat - middle) / np.where(reach > 0, reach, 1)).clip(-1, 1).astype(np.float32)

    def to_env_units(self, actions: Array) -> Array:
        """Maps `(..., action_dim)` in [-1, 1] to `(..., *action_shape)` within the bounds."""
        if self.first_action is not None:
            return actions.argmax(-1) + self.first_action
        low, high, middle, reach = self._action_range
        scaled = (middle + reach * actions).clip(low, high)
        return scaled.reshape(actions.shape[:-1] + self.action_shape)

    @functools.cached_property
    def _action_range(self) -> tuple[np.ndarray, ...]:
        low, high = np.array(self.action_low), np.array(self.action_high)
        return low, high, (high + low) / 2, (high - low) / 2
