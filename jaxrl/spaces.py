"""Gymnasium's spaces, which environments and datasets both come with, as a `Spec`."""

from collections.abc import Iterator

from gymnasium import spaces

from jaxrl.errors import UserError
from jaxrl.types import ObservationPart, Spec


def spec_of(observation_space: spaces.Space, action_space: spaces.Space) -> Spec:
    """The Spec of two Gymnasium spaces, or an error if no agent can act in them."""
    parts = tuple(observation_parts(observation_space))
    if isinstance(action_space, spaces.Discrete):
        return Spec.discrete(parts, int(action_space.n), int(action_space.start))
    if not isinstance(action_space, spaces.Box) or action_space.low.dtype.kind != "f":
        raise UserError(
            f"The action space is {action_space}, but agents need a Box of floats with finite "
            "bounds, or Discrete."
        )
    return Spec.create(parts, action_space.low, action_space.high)


def observation_parts(
    space: spaces.Space, path: tuple[str | int, ...] = ()
) -> Iterator[ObservationPart]:
    """The arrays within an observation of `space`, in the order in which they are flattened."""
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
