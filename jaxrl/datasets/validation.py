"""The one step between every reader and training: checks columns, and makes transitions of them."""

import numpy as np

from jaxrl.datasets.dataset import Dataset
from jaxrl.datasets.episode_bounds import FLAGS, find_ends
from jaxrl.datasets.table import MOST_INFERRED_ACTIONS, VECTORS, Table
from jaxrl.types import Batch, ObservationPart, Spec


def validate(table: Table, time_limit: int | None) -> Dataset:
    _check_lengths(table)
    observation_shape, action_shape = (table.columns[x].shape[1:] for x in VECTORS[::2])
    for column in table.columns:
        table.columns[column] = _checked(table, column)
    observations, actions, rewards = (table.columns[x] for x in Batch._fields[:3])
    ends, terminals = find_ends(table, time_limit)
    starts = np.flatnonzero(np.r_[True, ends[:-1]])

    next_observations = table.columns.get("next_observations")
    kept = np.ones(len(ends), bool)
    if next_observations is None:
        # The row after an episode's last belongs to another. A termination needs no next
        # observation, since its mask hides it, and gets its own. A time limit's row is lost.
        kept = ~ends | terminals
        next_observations = observations[(np.arange(len(ends)) + ~ends)[kept]]
        observations, actions = observations[kept], actions[kept]
    elif next_observations.shape != observations.shape:
        sizes = f"{observations.shape[1]} and {next_observations.shape[1]} values in a row"
        raise table.error(f"{table.key(VECTORS[0])} and {table.key(VECTORS[1])} have {sizes}")
    if not kept.any():
        raise table.error("no row has a next observation, as each episode is one row long")

    lengths = np.add.reduceat(kept, starts, dtype=int)
    dones = np.zeros(lengths.sum(), np.float32)
    dones[np.cumsum(lengths[lengths > 0]) - 1] = 1
    masks = (~terminals[kept]).astype(np.float32)
    parts = table.observation_parts or (ObservationPart((), observation_shape or (1,)),)
    return Dataset(
        table.name,
        table.format,
        Batch(observations, actions, np.float32(rewards[kept]), masks, dones, next_observations),
        lengths,
        np.add.reduceat(rewards, starts),
        parts,
        action_shape,
        table.spec or _discrete_spec(table, parts),
        table.env_name,
        table.reference_scores,
        tuple(table.notes),
    )


def _discrete_spec(table: Table, parts: tuple[ObservationPart, ...]) -> Spec | None:
    if not table.is_discrete:
        return None
    return Spec.discrete(
        parts, int(table.columns["actions"].max().clip(0, MOST_INFERRED_ACTIONS - 1)) + 1
    )


def _check_lengths(table: Table) -> None:
    for column, values in table.columns.items():
        if values.ndim == 0:
            raise table.error(f"{table.key(column)} is a single value, and not one for each row")
    rows = len(table.columns["rewards"])
    for column, values in table.columns.items():
        if len(values) != rows and column != "offsets":
            raise table.error(
                f"{table.key(column)} has {len(values)} rows but {table.key('rewards')} has "
                f"{rows}, so row {min(len(values), rows)} is incomplete"
            )
    if rows == 0:
        raise table.error("it has no rows")


def _checked(table: Table, column: str) -> np.ndarray:
    """A vector column as float32 `(rows, size)`; any other as bool or float64 `(rows,)`."""
    values = table.columns[column]
    if column == "offsets":
        return values.ravel()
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
