"""Turns the Gymnasium spaces of an environment or a dataset into a `Spec`."""

from collections.abc import Iterator

from gymnasium import spaces

from jaxrl.errors import UserError
from jaxrl.types import ObservationPart, Spec


def spec_of(observation_space: spaces.Space, action_space: spaces.Space) -> Spec:
    """Returns the `Spec` of two Gymnasium spaces. Raises `UserError` if no agent can use them."""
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
