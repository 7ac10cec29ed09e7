"""Turns a dataset into what an agent trains on: chosen episodes, scaled actions, statistics."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxrl.datasets.dataset import Dataset
from jaxrl.datasets.framed_rows import part_columns
from jaxrl.datasets.table import MOST_INFERRED_ACTIONS, refusal
from jaxrl.types import Batch, Normalization, ObservationPart, Spec
from jaxrl.types.actions import combination_numbers
from jaxrl.types.frames import Frames

STD_FLOOR = 1e-3  # added to each deviation, so that a constant column stays finite
_ROUNDING = 1e-4  # the share of an action's range by which it may exceed its bounds unremarked
_VALUES_AT_ONCE = 1_000_000


def split(
    dataset: Dataset, validation_fraction: float, count: int | None, seed: int
) -> tuple[Dataset, Dataset | None]:
    """Splits the episodes at random into a training set and a held-out set.

    With the same `seed`, a smaller `count` gives a subset of a larger one's episodes, and the same
    held-out episodes.

    Args:
        dataset: The dataset to split. Episodes with no transition are left out.
        validation_fraction: The share of episodes to hold out. Above 0, it takes at least one.
        count: How many episodes to train on, or None for all that are not held out.
        seed: The seed of the random order.

    Returns:
        The training set, and the held-out set or None.

    Raises:
        UserError: If too few episodes are left for training.
    """
    usable = np.flatnonzero(dataset.lengths)
    # RandomState, because NumPy promises never to change its stream.
    order = np.random.RandomState(seed).permutation(usable)
    held = max(round(validation_fraction * len(order)), 1) if validation_fraction else 0
    left = len(order) - held
    if (count or 1) > left:
        reserved = f", of which --validation_fraction holds out {held:,}" if held else ""
        raise refusal(
            dataset.name,
            f"training needs {count or 1:,} of its episodes, but it has {len(order):,}{reserved}",
        )
    validation = dataset.with_episodes(order[:held]) if held else None
    return dataset.with_episodes(order[held:][:count]), validation


def own_spec(dataset: Dataset, discrete: bool, note: Callable[[str], None]) -> Spec:
    """Returns the spaces for training without an environment: as declared, or else inferred.

    Args:
        dataset: The dataset.
        discrete: Whether to infer discrete actions, if the dataset declares no spaces.
        note: Receives a message if the actions' bounds have to be taken from the data.
    """
    if dataset.spec:
        return dataset.spec
    spec = _inferred_spec(dataset, discrete, note)
    if dataset.frames is None:
        return spec
    stack = dataset.transitions.observations.shape[1]
    return dataclasses.replace(spec, frames=Frames(stack, dataset.images))


def _inferred_spec(dataset: Dataset, discrete: bool, note: Callable[[str], None]) -> Spec:
    actions = dataset.transitions.actions
    if discrete:
        _require_whole_actions(dataset, 0, MOST_INFERRED_ACTIONS)
        return Spec.discrete(dataset.observation_parts, int(actions.max()) + 1)
    low, high = actions.min(0), actions.max(0)
    if max(-low.min(), high.max()) <= 1 + _ROUNDING:
        low, high = -np.ones_like(low), np.ones_like(high)
    else:
        note("With no action space to go by, each action is bounded by the data's own range.")
    shape = dataset.action_shape or (1,)
    return Spec.create(dataset.observation_parts, low.reshape(shape), high.reshape(shape))


def note_whole_actions(dataset: Dataset, spec: Spec, note: Callable[[str], None]) -> None:
    """Sends `note` a message if actions that may well be choices are taken as continuous."""
    actions = dataset.transitions.actions
    if spec.is_discrete or dataset.spec or (actions != actions.round()).any():
        return
    one_each = "" if actions.shape[1] == 1 else "store each as one number, and "
    note(
        f"The actions in {dataset.name} are all whole numbers, from {actions.min():g} to "
        f"{actions.max():g}, but are treated as continuous, so the policy will act between them. "
        f"If they are choices, {one_each}use discrete_cql or discrete_bc."
    )


def transitions_for(dataset: Dataset, spec: Spec, note: Callable[[str], None]) -> Batch:
    """Converts a dataset's transitions to the form in which an agent for `spec` takes them.

    Args:
        dataset: The dataset.
        spec: The spaces that the agent is built for.
        note: Receives a message if actions are clipped, or the dataset declares other bounds.

    Returns:
        A `Batch` of `(rows, ...)` arrays. Observations are flattened as `spec` does it, and are not
        normalised; frame numbers stay as they are. Actions are in [-1, 1], or one-hot if they are
        discrete.

    Raises:
        UserError: If the dataset does not fit the spaces.
    """
    observations, actions, *_, next_observations = dataset.transitions
    rearrange = _rearrangement(dataset, spec)
    action_size = math.prod(spec.action_shape)
    if rearrange is None or actions.shape[1] != action_size:
        parts = dataset.parts_in_file or dataset.observation_parts
        raise refusal(
            dataset.name,
            f"its observations have shape {_shapes(parts)} and its actions "
            f"{dataset.action_shape}, where {_shapes(spec.observation_parts)} and "
            f"{spec.action_shape} are needed. Check --env_name",
        )
    _require_same_action_parts(dataset, spec)
    if spec.is_discrete and spec.action_parts:
        _require_known_combinations(dataset, spec)
    elif spec.first_action is not None:
        _require_whole_actions(dataset, spec.first_action, spec.action_dim)
    elif dataset.spec and dataset.spec.is_discrete:
        raise refusal(dataset.name, "its actions are discrete, where continuous ones are needed")
    else:
        low, high = np.array(spec.action_low), np.array(spec.action_high)
        slack = _ROUNDING * (high - low)
        theirs = dataset.spec or spec
        if (np.abs([theirs.action_low - low, theirs.action_high - high]) > slack).any():
            note(
                f"{dataset.name} declares actions from {theirs.action_low} to "
                f"{theirs.action_high}, but they are read as the environment's, from "
                f"{spec.action_low} to {spec.action_high}. Check --env_name."
            )
        share = ((actions < low - slack) | (actions > high + slack)).mean()
        if share > 0:
            note(
                f"{100 * share:.3g}% of the action values in {dataset.name} lie outside the action "
                f"space, and are clipped. They run from {actions.min():.4g} to {actions.max():.4g}."
            )
    return dataset.transitions._replace(
        observations=rearrange(observations),
        actions=spec.from_env_units(actions),
        next_observations=rearrange(next_observations),
    )


def normalization_of(
    observations: np.ndarray, pooled: tuple[slice, slice] | None = None
) -> Normalization:
    """Returns the mean, and the deviation plus `STD_FLOOR`, of `(rows, observation_dim)`.

    The two runs of columns in `pooled` share their statistics, place by place.
    """
    mean = observations.mean(0, dtype=float)
    pieces = np.array_split(observations, observations.size // _VALUES_AT_ONCE + 1)
    variance: Any = sum(((piece - mean) ** 2).sum(0) for piece in pieces) / len(observations)
    if pooled:
        one, other = pooled
        between = ((mean[one] - mean[other]) / 2) ** 2
        variance[one] = variance[other] = (variance[one] + variance[other]) / 2 + between
        mean[one] = mean[other] = (mean[one] + mean[other]) / 2
    return Normalization(tuple(mean.tolist()), tuple((np.sqrt(variance) + STD_FLOOR).tolist()))


def _rearrangement(dataset: Dataset, spec: Spec) -> Callable[[np.ndarray], np.ndarray] | None:
    """Returns a map from the dataset's flat observations to the spec's, or None if none fits."""
    if dataset.frames is not None and spec.frames and spec.frames.images:
        part_columns(dataset, spec)  # for its checks; the frames are rearranged as they are picked
        return lambda numbers: numbers
    if dataset.frames is not None:  # as in `jaxrl inspect`, which only checks that floats would fit
        as_floats = dataclasses.replace(
            dataset, frames=None, observation_parts=dataset.parts_in_file
        )
        return _rearrangement(as_floats, spec) and (lambda numbers: numbers)
    ours, theirs = dataset.observation_parts, spec.observation_parts
    size = sum(part.size for part in ours)
    if size == 1 and spec.observation_dim != 1 and len(theirs) == 1 and theirs[0].categories:
        # The dataset stores a discrete state as its number, and the spec needs it one-hot.
        first, count = theirs[0].categories
        states = np.arange(first, first + count)
        fits = np.isin(dataset.transitions.observations, states).all()
        return (lambda flat: (flat == states).astype(np.float32)) if fits else None
    if size != spec.observation_dim:
        return None
    if len(ours) > 1 and len(theirs) > 1 and ours != theirs:
        # The same parts may be stored in another order.
        if {(x.path, x.size) for x in ours} != {(x.path, x.size) for x in theirs}:
            return None
        pieces = np.split(np.arange(size), np.cumsum([part.size for part in ours])[:-1])
        by_path = {part.path: piece for part, piece in zip(ours, pieces, strict=True)}
        return lambda flat: flat[:, np.concatenate([by_path[part.path] for part in theirs])]
    # Two grids of one size but different shapes, such as channels first and last, do not fit.
    if len(ours) == 1 and len(theirs) == 1:
        our_axes = [n for n in ours[0].shape if n > 1]
        their_axes = [n for n in theirs[0].shape if n > 1]
        if len(our_axes) > 1 and len(their_axes) > 1 and our_axes != their_axes:
            return None
    return lambda flat: flat


def _require_same_action_parts(dataset: Dataset, spec: Spec) -> None:
    """Refuses a Dict or Tuple of actions whose values would be taken for those of another."""
    declared = dataset.spec.action_parts if dataset.spec else ()
    ours, theirs = (
        {"/".join(map(str, x.path)): x.shape for x in parts if x.path}
        for parts in (declared, spec.action_parts)
    )
    if ours and theirs and ours != theirs:
        problem = f"its actions have the parts {ours}, where {theirs} are needed"
        raise refusal(dataset.name, f"{problem}. Check --env_name")


def _require_known_combinations(dataset: Dataset, spec: Spec) -> None:
    actions = dataset.transitions.actions
    wrong = combination_numbers(actions, spec.action_choices) < 0
    if wrong.any():
        ranges = ", ".join(f"{first} to {first + n - 1}" for first, n in spec.action_choices)
        raise refusal(
            dataset.name,
            f"the action of transition {wrong.argmax()} is {actions[wrong][0].tolist()}, but its "
            f"values must be whole numbers from {ranges}",
        )


def _require_whole_actions(dataset: Dataset, first: int, count: int) -> None:
    actions = dataset.transitions.actions
    if actions.shape[1] != 1:
        problem = f"its actions have shape {dataset.action_shape}, but a discrete one is one number"
        raise refusal(dataset.name, problem)
    wrong = (actions != actions.round()) | (actions < first) | (actions >= first + count)
    if wrong.any():
        raise refusal(
            dataset.name,
            f"the action of transition {wrong.argmax()} is {actions[wrong][0]:g}, but discrete "
            f"actions must be whole numbers from {first} to {first + count - 1}",
        )


def _shapes(parts: tuple[ObservationPart, ...]) -> str:
    shapes = {"/".join(map(str, x.path)): (x.size,) if x.categories else x.shape for x in parts}
    return str(shapes.get("", shapes))
