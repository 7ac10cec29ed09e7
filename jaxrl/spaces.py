"""Turns the Gymnasium spaces of an environment or a dataset into a `Spec`, and back."""

import dataclasses
import decimal
import math
from collections.abc import Iterator

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from jaxrl.errors import UserError
from jaxrl.types import ActionPart, ObservationPart, Spec
from jaxrl.types.actions import nested, split

# Each combination is an output of the network, and takes four bytes of every stored transition.
MOST_COMBINATIONS = 4096


def spec_of(observation_space: spaces.Space, action_space: spaces.Space) -> Spec:
    """Returns the `Spec` of two Gymnasium spaces. Raises `UserError` if no agent can use them."""
    parts = tuple(observation_parts(observation_space))
    if isinstance(action_space, spaces.Discrete):
        return Spec.discrete(parts, int(action_space.n), int(action_space.start))
    if isinstance(action_space, spaces.Box) and action_space.low.dtype.kind == "f":
        return Spec.create(parts, action_space.low, action_space.high)
    action_parts, lows, highs = zip(*_action_parts(action_space), strict=True)
    if all(part.choices for part in action_parts):
        spec = Spec.discrete(parts, _count_combinations(action_parts))
    elif not any(part.choices for part in action_parts):
        spec = Spec.create(parts, np.concatenate(lows), np.concatenate(highs))
    else:
        raise UserError(
            f"The action space {action_space} mixes discrete and continuous parts, and no agent "
            "takes both. Wrap the environment so that all parts are of one kind."
        )
    is_one_array = not action_parts[0].path
    shape = action_parts[0].shape if is_one_array else (sum(part.size for part in action_parts),)
    return dataclasses.replace(spec, action_shape=shape, action_parts=action_parts)


def _action_parts(
    space: spaces.Space, path: tuple[str | int, ...] = ()
) -> Iterator[tuple[ActionPart, np.ndarray, np.ndarray]]:
    """Yields each array within an action of `space`, with its lowest and highest values, flat."""
    if isinstance(space, spaces.Dict) and {type(key) for key in space.spaces} == {str}:
        for key in sorted(space.spaces):
            yield from _action_parts(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple) and space.spaces:
        for index, member in enumerate(space.spaces):
            yield from _action_parts(member, (*path, index))
    else:
        name, *bounds = _kind_and_bounds(space)
        shape, dtype = tuple(map(int, space.shape or ())), np.dtype(space.dtype)
        low, high = (np.broadcast_to(bound, shape).ravel() for bound in bounds)
        pairs = () if dtype.kind == "f" else zip(low.tolist(), high.tolist(), strict=True)
        choices = tuple((int(first), last - first + 1) for first, last in pairs)
        yield ActionPart(path, shape, name, dtype.name, choices), low, high


def _kind_and_bounds(space: spaces.Space) -> tuple[str, ArrayLike, ArrayLike]:
    if isinstance(space, spaces.Box):
        return "Box", space.low, space.high
    if isinstance(space, spaces.Discrete):
        return "Discrete", int(space.start), int(space.start) + int(space.n) - 1
    if isinstance(space, spaces.MultiDiscrete):
        return "MultiDiscrete", space.start, np.add(space.start, space.nvec) - 1
    if isinstance(space, spaces.MultiBinary):
        return "MultiBinary", 0, 1
    raise UserError(
        f"No agent can act in {space}. Use Box, Discrete, MultiBinary or MultiDiscrete, or a Tuple "
        "of those, or a Dict with text for keys."
    )


def _count_combinations(parts: tuple[ActionPart, ...]) -> int:
    count = math.prod(count for part in parts for _, count in part.choices)
    if count > MOST_COMBINATIONS:
        shown = f"{count:,}" if count < 10**12 else f"{decimal.Decimal(count):.2e}"
        raise UserError(
            f"The action space has {shown} combinations, and a discrete agent can choose among at "
            f"most {MOST_COMBINATIONS:,}. Wrap the environment so that it offers fewer, or takes "
            "a Box of floats."
        )
    return count


def action_space_of(spec: Spec) -> spaces.Space:
    """Returns the action space that a spec stands for. A lone Box of floats becomes float32."""
    if not spec.action_parts:
        if spec.first_action is not None:
            return spaces.Discrete(spec.action_dim, start=spec.first_action)
        bounds = np.array([spec.action_low, spec.action_high], np.float32)
        return spaces.Box(*(bound.reshape(spec.action_shape) for bound in bounds))
    bounds = np.array([spec.action_low, spec.action_high])
    if spec.is_discrete:
        bounds = np.array([(first, first + count - 1) for first, count in spec.action_choices]).T
    parts = spec.action_parts
    triples = zip(parts, *(split(bound, parts) for bound in bounds), strict=True)
    leaves = [(part.path, _space_of(part, low, high)) for part, low, high in triples]
    return nested(leaves, spaces.Dict, spaces.Tuple)


def _space_of(part: ActionPart, low: np.ndarray, high: np.ndarray) -> spaces.Space:
    dtype = np.dtype(part.dtype).type
    if part.space == "Discrete":
        return spaces.Discrete(int(high) - int(low) + 1, start=int(low))
    if part.space == "MultiDiscrete":
        return spaces.MultiDiscrete(high - low + 1, dtype, start=low)
    if part.space == "MultiBinary":
        return spaces.MultiBinary(part.shape if len(part.shape) > 1 else part.size)
    return spaces.Box(low, high, dtype=dtype)


def observation_dtypes(space: spaces.Space) -> tuple[np.dtype, ...]:
    """Returns the dtype of each of the `observation_parts` of `space`."""
    parts = observation_parts(space)
    return tuple(np.dtype(x._replace(categories=None).pick(space).dtype) for x in parts)


def observation_parts(
    space: spaces.Space, path: tuple[str | int, ...] = ()
) -> Iterator[ObservationPart]:
    """Yields the arrays within an observation of `space`, in the order of the flat vector."""
    if isinstance(space, spaces.Dict):
        # Sorted, because a space may be built from a set, whose order differs between processes.
        for key in sorted(space.spaces, key=str):
            yield from observation_parts(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, member in enumerate(space.spaces):
            yield from observation_parts(member, (*path, index))
    elif isinstance(space, spaces.Discrete):
        yield ObservationPart(path, (), (int(space.start), int(space.n)))
    elif isinstance(space, spaces.Box | spaces.MultiBinary | spaces.MultiDiscrete):
        yield ObservationPart(path, tuple(map(int, space.shape)))
    else:
        raise UserError(
            f"Observations of {space} cannot be flattened. Use Box, Discrete, MultiBinary or "
            "MultiDiscrete, or a Dict or Tuple of those."
        )
