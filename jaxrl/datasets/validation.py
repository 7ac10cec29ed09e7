"""Checks the columns that any reader has returned, and turns them into transitions."""

import dataclasses

import numpy as np

from jaxrl.datasets.dataset import Dataset
from jaxrl.datasets.episode_bounds import FLAGS, find_ends
from jaxrl.datasets.frame_bank import restacked
from jaxrl.datasets.layouts import apply_layout
from jaxrl.datasets.table import HINTS, MOST_INFERRED_ACTIONS, VECTORS, Table, unused_note
from jaxrl.types import Batch, ObservationPart, Spec
from jaxrl.types.frames import Frames


def validate(
    table: Table, time_limit: int | None, layout: str = "detect", frame_stack: int | None = None
) -> Dataset:
    """Checks a table and builds its dataset. The table's columns are converted in place.

    Args:
        table: What a reader has returned.
        time_limit: The most steps in an episode, if that is known.
        layout: How the rows are laid out, as in `read_dataset`.
        frame_stack: How many frames an observation is to have, if the table has frames.

    Raises:
        UserError: If a column has a wrong shape or value, or no row makes a transition.
    """
    observation_shape = table.columns["observations"].shape[1:]
    action_shape = table.columns["actions"].shape[1:]
    check_columns(table)
    if not (has_rewards := "rewards" in table.columns):
        table.columns["rewards"] = np.zeros(table.rows)
        table.notes.append("It has no rewards, so only behaviour cloning can learn from it.")
    apply_layout(table, layout)
    observations, actions = table.columns["observations"], table.columns["actions"]
    rewards = table.columns["rewards"]
    ends, terminals = find_ends(table, time_limit)
    starts = np.flatnonzero(np.r_[True, ends[:-1]])

    next_observations = table.columns.get("next_observations")
    kept = np.ones(len(ends), bool)
    if next_observations is None:
        # Each row's next observation is taken from the row below, but an episode's last row has
        # none. After a termination the mask hides it, so the row's own observation stands in. At
        # a time limit the row is dropped.
        kept = ~ends | terminals
        next_observations = observations[(np.arange(len(ends)) + ~ends)[kept]]
        observations, actions = observations[kept], actions[kept]
    if not kept.any():
        raise table.error("no row has a next observation, as each episode is one row long")

    lengths = np.add.reduceat(kept, starts, dtype=int)
    dones = np.zeros(lengths.sum(), np.float32)
    dones[np.cumsum(lengths[lengths > 0]) - 1] = 1
    masks = (~terminals[kept]).astype(np.float32)
    parts = table.observation_parts or (ObservationPart((), observation_shape or (1,)),)
    dataset = Dataset(
        table.name,
        table.format,
        Batch(observations, actions, np.float32(rewards[kept]), masks, dones, next_observations),
        lengths,
        np.add.reduceat(rewards, starts) if has_rewards else np.full(len(starts), np.nan),
        parts,
        action_shape,
        table.spec or _discrete_spec(table, parts),
        table.env_name,
        table.reference_scores,
        (*unused_note(table.unused), *table.notes),
        has_rewards,
        table.evaluation_env,
        env_flags=table.env_flags,
    )
    return _with_frames(dataset, table, frame_stack) if table.bank else dataset


def _with_frames(dataset: Dataset, table: Table, stack: int | None) -> Dataset:
    assert table.bank is not None
    rows, parts = dataset.transitions, table.bank.parts
    stored = rows.observations.shape[1]
    if stack and stack > stored:
        jumps = (rows.next_observations[:-1] != rows.observations[1:]).any(1)
        jumps &= rows.dones[:-1] == 0
        are_lone = (dataset.lengths == 1).mean() > 0.5 and rows.masks.mean() > 0.5
        if jumps.any() or are_lone:
            where = f"transition {jumps.argmax() + 1} does" if jumps.any() else "most rows do"
            raise table.error(
                f"{where} not go on from the one before, so earlier frames cannot be stacked. Put "
                f"the rows in the order in which they happened, or give --frame_stack {stored}"
            )
    stack = stack or stored
    spec, frames = dataset.spec, Frames(stack, table.bank.images)
    return dataclasses.replace(
        dataset,
        transitions=restacked(rows, stack),
        observation_parts=parts,
        spec=spec and dataclasses.replace(spec, observation_parts=parts, frames=frames),
        frames=table.bank.frames,
        images=frames.images,
        parts_in_file=dataset.observation_parts,
    )


def check_columns(table: Table) -> None:
    """Checks each column's shape and values, and converts it in place, as `_checked` says."""
    _check_lengths(table)
    for column in table.columns:
        table.columns[column] = _checked(table, column)
    observations = table.columns["observations"]
    following = table.columns.get("next_observations", observations)
    if following.shape != observations.shape:
        sizes = f"{observations.shape[1]} and {following.shape[1]} values in a row"
        names = f"{table.key('observations')} and {table.key('next_observations')}"
        raise table.error(f"{names} have {sizes}")


def _discrete_spec(table: Table, parts: tuple[ObservationPart, ...]) -> Spec | None:
    if not table.is_discrete:
        return None
    highest = table.columns["actions"].max().clip(0, MOST_INFERRED_ACTIONS - 1)
    return Spec.discrete(parts, int(highest) + 1)


def _check_lengths(table: Table) -> None:
    for column, values in table.columns.items():
        if values.ndim == 0:
            raise table.error(f"{table.key(column)} is a single value, and not one for each row")
    measure = "rewards" if "rewards" in table.columns else "actions"
    rows = len(table.columns[measure])
    for column, values in table.columns.items():
        if len(values) != rows and column != "offsets":
            raise table.error(
                f"{table.key(column)} has {len(values)} rows but {table.key(measure)} has "
                f"{rows}, so row {min(len(values), rows)} is incomplete"
            )
    if rows == 0:
        raise table.error("it has no rows")


def _checked(table: Table, column: str) -> np.ndarray:
    """Checks a column, and returns it as float32 `(rows, size)` or as bool or float64 `(rows,)`."""
    values = table.columns[column]
    if column == "offsets" or column in HINTS:
        return values.ravel()
    if table.bank and "observations" in column:
        return values  # frame numbers, whose frames were checked as they were read
    if values.size == 0 or (column not in VECTORS and values.size != len(values)):
        raise table.error(
            f"{table.key(column)} has shape {values.shape}. It needs one row for each step, with "
            f"{'at least one value' if column in VECTORS else 'one value'}"
        )
    values = values.reshape(len(values), -1)
    with np.errstate(over="ignore"):
        narrowed = values.astype(np.float32, copy=False)
    wrong = (values != 0) & (values != 1) if column in FLAGS else ~np.isfinite(narrowed)
    if wrong.any():
        row, index = divmod(int(wrong.argmax()), values.shape[1])
        allowed = "0 or 1" if column in FLAGS else "finite as a float32"
        raise table.error(
            f"{table.key(column)} is {values[row, index]} in {table.place(row)}, but must be "
            f"{allowed}"
        )
    if column in VECTORS:
        return narrowed
    return values[:, 0].astype(bool if column in FLAGS else float)
