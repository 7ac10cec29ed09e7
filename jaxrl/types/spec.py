"""`Spec`, which describes an environment's observations and actions."""

import dataclasses
import functools
import math
import operator
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from jaxrl.errors import UserError
from jaxrl.types.actions import (
    ActionPart,
    Choices,
    combination_numbers,
    combinations,
    nested,
    split,
)
from jaxrl.types.batches import AnyBatch, Array, Batch
from jaxrl.types.frames import Frames, FrameTree
from jaxrl.types.observations import FloatVector, Normalization, ObservationFormat, ObservationPart

# dm_control and MuJoCo write "no bound" as 1e10, and Gymnasium as the largest float32.
UNBOUNDED = 1e10


@dataclasses.dataclass(frozen=True)
class Spec:
    """An environment's observations and actions. Make one with `create` or `discrete`.

    Agents see flat float32 vectors, unless there are `frames`, and act in [-1, 1]. To them, a
    discrete action is one-hot.

    Attributes:
        observation_parts: The arrays within a raw observation, in the order of the flat vector.
        action_low: The lower bound of each action value, in the environment's units, flattened.
        action_high: The upper bound of each action value, in the environment's units, flattened.
        action_shape: The shape in which the environment takes an action.
        first_action: The lowest discrete action, or None if actions are continuous.
        normalization: The statistics that `normalize` applies, if any.
        action_parts: The arrays within an action, unless it is one Box of floats or one Discrete.
            If they hold whole numbers, each combination of those is one discrete action.
        has_action_mask: Whether a flat observation ends in `action_dim` values that are 1 for the
            legal actions, and 0 for the others.
        frames: If given, agents get observations as a tree of arrays, with stacks of uint8 images.
            `observation_parts` then describes one frame.
    """

    # config.json holds exactly these fields, and a folder resumes only if they are equal.
    observation_parts: tuple[ObservationPart, ...]
    action_low: tuple[float, ...]
    action_high: tuple[float, ...]
    action_shape: tuple[int, ...]
    first_action: int | None = None
    normalization: Normalization | None = None
    action_parts: tuple[ActionPart, ...] = ()
    has_action_mask: bool = False
    frames: Frames | None = None

    @classmethod
    def create(
        cls, observations: int | tuple[ObservationPart, ...], action_low: Any, action_high: Any
    ) -> Self:
        """Returns the spec of an environment with continuous actions.

        Args:
            observations: The length of a flat observation, or the parts of a structured one.
            action_low: The lower bounds, in the environment's units and the action's shape.
            action_high: The upper bounds, which are broadcast against the lower ones.

        Raises:
            UserError: If a bound is not finite.
        """
        if isinstance(observations, int):
            observations = (ObservationPart((), (observations,)),)
        low, high = np.broadcast_arrays(np.asarray(action_low, float), action_high)
        if not (np.abs([low, high]) < UNBOUNDED).all():
            raise UserError(
                f"The actions are unbounded (from {low} to {high}), but these agents need a Box "
                "with finite bounds. Wrap the environment to give it bounds, and name the wrapper "
                "as module:factory."
            )
        low_values, high_values = (tuple(map(float, bound.ravel())) for bound in (low, high))
        return cls(observations, low_values, high_values, low.shape)

    @classmethod
    def discrete(
        cls, observations: int | tuple[ObservationPart, ...], count: int, first: int = 0
    ) -> Self:
        """Returns the spec of an environment with discrete actions.

        Args:
            observations: The length of a flat observation, or the parts of a structured one.
            count: The number of actions.
            first: The lowest action. The others are `first + 1`, `first + 2` and so on.
        """
        one_hot = cls.create(observations, np.zeros(count), np.ones(count))
        return dataclasses.replace(one_hot, action_shape=(), first_action=first)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Rebuilds a spec that was saved as JSON.

        Args:
            stored: The "spec" entry of a config.json, which is `dataclasses.asdict(spec)`.
        """
        parts = tuple(
            ObservationPart(tuple(path), tuple(shape), tuple(categories) if categories else None)
            for path, shape, categories in stored["observation_parts"]
        )
        low, high, shape = (tuple(stored[f"action_{x}"]) for x in ("low", "high", "shape"))
        statistics = stored.get("normalization")
        normalization = Normalization(*map(tuple, statistics)) if statistics else None
        action_parts = tuple(map(ActionPart.from_json, stored.get("action_parts", ())))
        first, has_mask = stored.get("first_action"), bool(stored.get("has_action_mask"))
        framed = stored.get("frames")
        frames = Frames(operator.index(framed[0]), tuple(framed[1])) if framed else None
        return cls(parts, low, high, shape, first, normalization, action_parts, has_mask, frames)

    def normalized_by(self, normalization: Normalization | None) -> Self:
        """Returns a copy of the spec with another normalisation.

        Args:
            normalization: The mean and scale of each observed value, or None for no normalising.
        """
        return dataclasses.replace(self, normalization=normalization)

    @functools.cached_property
    def observation_format(self) -> ObservationFormat:
        """The object that encodes raw observations, and converts stored ones for the agent."""
        if self.frames:
            return self.frame_tree
        return FloatVector(self.observation_parts, self.normalization)

    @functools.cached_property
    def frame_tree(self) -> FrameTree:
        """The `observation_format` of a spec that has `frames`."""
        assert self.frames is not None
        return FrameTree(self.observation_parts, self.frames, self.normalization)

    @property
    def is_discrete(self) -> bool:
        """Whether an action is one of several integers."""
        return self.first_action is not None

    @functools.cached_property
    def observation_dim(self) -> int:
        """The length of a flat observation."""
        return sum(part.size for part in self.observation_parts)

    @property
    def grid_shape(self) -> tuple[int, ...]:
        """The raw shape of the observation's first part, with which the flat vector begins."""
        return self.observation_parts[0].shape

    @property
    def action_dim(self) -> int:
        """The length of an agent's action vector. For discrete actions, their number."""
        return len(self.action_low)

    @property
    def action_choices(self) -> Choices:
        """The first option and the count of each whole number in an action, if it is discrete."""
        if self.first_action is None or self.action_parts:
            return tuple(pair for part in self.action_parts for pair in part.choices)
        return ((self.first_action, self.action_dim),)

    @functools.cached_property
    def transition_bytes(self) -> int:
        """The bytes of one transition, with both of its observations in the stored form."""
        return sum(field.nbytes for field in self._transition_with(self.observation_format.blank()))

    def blank_transition(self) -> Batch:
        """Returns one transition of zeros as agents see it, for initialising networks.

        Returns:
            A `Batch` with no leading axis. Its observations are `(observation_dim,)`, its actions
            `(action_dim,)`, and the other fields scalars.
        """
        return self._transition_with(self.observation_format.blank_for_agent())

    def blank_batch(self, rows: int) -> Batch:
        """Returns transitions of zeros as agents see them, `(rows, ...)`.

        Args:
            rows: The number of transitions.
        """
        stored = self.blank_stored(rows)
        return self.normalize_batch(stored) if self.frames else stored

    def blank_stored(self, rows: int) -> Batch:
        """Returns transitions of zeros with observations in the stored form, `(rows, ...)`.

        Args:
            rows: The number of transitions.
        """
        one = self._transition_with(self.observation_format.blank())
        return Batch(*(np.zeros((rows, *x.shape), x.dtype) for x in one))

    def flatten(self, raw: Any) -> np.ndarray:
        """Flattens observations as the environment gives them.

        Args:
            raw: One observation or a batch. It may be a dict or a tuple of arrays.

        Returns:
            A new float32 array `(..., observation_dim)`.

        Raises:
            ValueError: If a part of the observation has the wrong shape.
        """
        return self.observation_format.encode(raw)

    def flatten_one(self, raw: Any) -> np.ndarray:
        """Flattens exactly one observation, in a third of the time that `flatten` takes.

        Args:
            raw: An observation as the environment gives it.

        Returns:
            A new float32 array `(observation_dim,)`.

        Raises:
            ValueError: If the observation has the wrong number of values.
        """
        return self.observation_format.encode_one(raw)

    def normalize(self, observations: Array) -> Array:
        """Returns observations as the agent sees them: unchanged, unless there is a normalisation.

        Args:
            observations: Flat observations `(..., observation_dim)`, as NumPy or JAX arrays.
        """
        return self.observation_format.to_agent(observations)

    def normalize_batch(self, batch: AnyBatch) -> AnyBatch:
        """Returns a batch whose `observations` and `next_observations` went through `normalize`.

        Args:
            batch: Transitions with any leading axes.
        """
        return batch._replace(
            observations=self.normalize(batch.observations),
            next_observations=self.normalize(batch.next_observations),
        )

    def from_env_units(self, actions: np.ndarray) -> np.ndarray:
        """Converts the environment's actions to an agent's.

        Args:
            actions: `(rows, *action_shape)`, in the environment's units.

        Returns:
            Float32 `(rows, action_dim)`, clipped to [-1, 1], or one-hot if actions are discrete.
            A discrete action that the environment does not have gives a row of zeros.
        """
        flat = actions.reshape(len(actions), -1)
        if self.first_action is not None:
            if self.action_parts:
                flat = combination_numbers(flat, self.action_choices)[:, None]
            return (flat == self.first_action + np.arange(self.action_dim)).astype(np.float32)
        *_, middle, reach = self._action_range
        return ((flat - middle) / np.where(reach > 0, reach, 1)).clip(-1, 1).astype(np.float32)

    def to_env_units(self, actions: Array) -> Array:
        """Converts an agent's actions to the environment's.

        Args:
            actions: `(..., action_dim)`, in [-1, 1], or one-hot if actions are discrete.

        Returns:
            `(..., *action_shape)`, clipped to the bounds, or integers if actions are discrete.
            The parts of a Dict or a Tuple lie side by side, and `to_action_space` separates them.
        """
        if self.first_action is not None:
            if self.action_parts:
                return self._combinations[actions.argmax(-1)]
            return actions.argmax(-1) + self.first_action
        low, high, middle, reach = self._action_range
        scaled = (middle + reach * actions).clip(low, high)
        return scaled.reshape(actions.shape[:-1] + self.action_shape)

    def to_action_space(self, actions: np.ndarray) -> Any:
        """Gives actions the structure and the dtypes of the environment's action space.

        Args:
            actions: `(..., *action_shape)`, in the environment's units.

        Returns:
            The same array if there are no `action_parts`. Otherwise an array, or dicts and tuples
            of arrays, each with the leading axes `...`.
        """
        if not self.action_parts:
            return actions
        leading = actions.shape[: actions.ndim - len(self.action_shape)]
        arrays = split(actions.reshape(*leading, math.prod(self.action_shape)), self.action_parts)
        # Indexing turns one Discrete action into a number, which an environment may use as a key.
        pairs = zip(self.action_parts, arrays, strict=True)
        return nested([(part.path, x[()] if part.space == "Discrete" else x) for part, x in pairs])

    def from_action_space(self, actions: Any) -> np.ndarray:
        """Joins the parts of a batch of actions, as the inverse of `to_action_space`.

        Args:
            actions: An array, or dicts and tuples of arrays, each with one leading axis `rows`.

        Returns:
            `(rows, *action_shape)`, in the environment's units.
        """
        if not (self.action_parts and self.action_parts[0].path):
            return actions
        arrays = (functools.reduce(operator.getitem, x.path, actions) for x in self.action_parts)
        pairs = zip(self.action_parts, arrays, strict=True)
        return np.hstack([np.reshape(x, (len(x), part.size)) for part, x in pairs])

    @functools.cached_property
    def _combinations(self) -> np.ndarray:
        return combinations(self.action_choices).reshape(self.action_dim, *self.action_shape)

    def _transition_with(self, observation: np.ndarray) -> Batch:
        action = np.zeros(self.action_dim, np.float32)
        scalar = np.zeros((), np.float32)
        return Batch(observation, action, scalar, scalar, scalar, observation)

    @functools.cached_property
    def _action_range(self) -> tuple[np.ndarray, ...]:
        low, high = np.array(self.action_low), np.array(self.action_high)
        return low, high, (high + low) / 2, (high - low) / 2
