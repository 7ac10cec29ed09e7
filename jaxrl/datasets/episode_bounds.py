"""Finds where episodes end, and which ends are true terminations, from any layout's flags."""

import numpy as np

from jaxrl.datasets.table import Table

FLAGS = ("terminals", "timeouts", "dones", "masks", "episode_ends", "episode_starts")
_ROWS_AT_ONCE = 100_000


def find_ends(table: Table, time_limit: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Finds the last row of each episode, and notes in `table.notes` what had to be assumed.

    Args:
        table: A table whose columns have been checked.
        time_limit: The most steps in an episode, if that is known.

    Returns:
        Two boolean arrays `(rows,)`: whether a row is its episode's last, and whether the task
        terminated there.
    """
    columns = table.columns
    terminals, ends = terminations(table), declared_ends(table)
    if ends is None:
        ends = terminals | marked_ends(table)
        is_marked = "timeouts" in columns or "episode_ends" in columns or (ends != terminals).any()
        if not is_marked:
            ends = _with_unmarked_time_limits(table, ends, time_limit)
    elif "next_observations" not in columns:
        # The row after a timeout does not hold that step's next observation.
        ends |= columns.get("timeouts", False)
    ends[-1] = True
    if "times" in columns and "next_observations" not in columns:
        _require_rows_in_order(table, ends)
    if table.at_goal is not None:
        terminals = table.at_goal
    elif not tells_ends_apart(table):
        terminals = _without_time_limits(table, terminals, ends, time_limit)
    return ends, terminals


def terminations(table: Table) -> np.ndarray:
    """Returns whether the file says that the task terminated in each row, `(rows,)`."""
    columns, never = table.columns, np.zeros(table.rows, bool)
    if "masks" in columns:
        return ~columns["masks"]
    return columns.get("terminals", columns.get("dones", never) & ~columns.get("timeouts", never))


def marked_ends(table: Table) -> np.ndarray:
    """Returns the ends that the file declares or else flags, `(rows,)`. Masks do not count."""
    if (ends := declared_ends(table)) is not None:
        return ends
    ends = np.zeros(table.rows, bool)
    for column in ("terminals", "timeouts", "dones", "episode_ends"):
        ends |= table.columns.get(column, False)
    return ends


def tells_ends_apart(table: Table) -> bool:
    """Returns whether the file's columns distinguish time limits from terminations."""
    columns = table.columns
    has_both = "dones" in columns and ("terminals" in columns or "masks" in columns)
    return "timeouts" in columns or has_both


def declared_ends(table: Table) -> np.ndarray | None:
    """Returns the episodes' ends if the file says which rows make each episode, and else None."""
    columns = table.columns
    if "episode_starts" in columns:
        return np.r_[columns["episode_starts"][1:], True]
    if "episode_ids" in columns:
        ids = columns["episode_ids"]
        ends = np.r_[ids[1:] != ids[:-1], True]
        starts = np.flatnonzero(np.r_[True, ends[:-1]])
        again = np.delete(starts, np.unique(ids[starts], return_index=True)[1])
        if again.size:
            raise table.error(
                f"an earlier {table.key('episode_ids')} comes back in {table.place(again[0])}. "
                "Sort the rows by episode, and then by time"
            )
        backwards = _where_time_restarts(table) & ~ends
        if backwards.any():
            place = table.place(backwards.argmax() + 1)
            raise table.error(f"{table.key('times')} does not rise in {place}. Sort the rows")
        return ends
    return _ends_from_offsets(table) if "offsets" in columns else None


def _ends_from_offsets(table: Table) -> np.ndarray | None:
    offsets, rows = table.columns["offsets"], table.rows
    if len(offsets) == rows > 1 and offsets[0] in (0, 1):
        return None  # this "index" is only a data frame's row numbers
    with np.errstate(invalid="ignore"):
        whole = offsets.astype(int)
    wrong = (whole != offsets) | (whole > rows) | (np.diff(whole, prepend=-1) <= 0)
    if wrong.any():
        raise table.error(
            f"{table.key('offsets')} is {offsets[wrong.argmax()]} in row {wrong.argmax()}, but "
            f"must hold rising row numbers up to {rows}, at which episodes start or end"
        )
    ends = np.zeros(rows, bool)
    ends[whole[whole > 0] - 1] = True
    return ends


def _where_time_restarts(table: Table) -> np.ndarray:
    if "times" not in table.columns:
        return np.zeros(table.rows, bool)
    times = table.columns["times"]
    return np.r_[times[1:] <= times[:-1], False]


def _require_rows_in_order(table: Table, ends: np.ndarray) -> None:
    """Checks that time rises within episodes, so that each row's successor is the row below it."""
    times = table.columns["times"]
    strides, is_within = np.diff(times), ~ends[:-1]
    # Neighbouring rows may share only the earliest time, which happens after a one-step episode.
    # Any other repeat suggests that the rows of several environments are interleaved.
    wrong = (is_within & (strides <= 0)) | ((strides == 0) & (times[1:] > times.min()))
    if wrong.any():
        raise table.error(
            f"{table.key('times')} does not rise in {table.place(wrong.argmax() + 1)}. Sort the "
            "rows by environment and episode, and then by time"
        )
    if not is_within.any():
        return
    gaps = is_within & (strides > 1.5 * np.median(strides[is_within]))
    if gaps.any():
        table.notes.append(
            f"{table.key('times')} jumps {gaps.sum():,} times, first in "
            f"{table.place(gaps.argmax() + 1)}. If rows are missing there, mark the row before as "
            "a timeout."
        )


def _with_unmarked_time_limits(table: Table, ends: np.ndarray, limit: int | None) -> np.ndarray:
    """Adds the ends at time limits, for a file that flags only terminations.

    They are found where time restarts, or else where the next observation differs from the
    following row's observation, or else by counting steps up to `limit`.
    """
    restarts = _where_time_restarts(table)
    if restarts.any():
        table.notes.append(f"An episode is taken to end where {table.key('times')} stops rising.")
        return ends | restarts
    observations, following = (table.columns.get(x) for x in ("observations", "next_observations"))
    if observations is not None and following is not None and following.shape == observations.shape:
        for start in range(0, len(ends) - 1, _ROWS_AT_ONCE):
            stop = min(start + _ROWS_AT_ONCE, len(ends) - 1)
            pair = following[start:stop], observations[start + 1 : stop + 1]
            same = np.equal(*pair) if table.bank else np.isclose(*pair, 1e-4, 1e-6)
            ends[start:stop] |= ~same.all(1)
    elif limit is not None:
        cuts = (_steps_into_episode(ends) % limit == 0) & ~ends
        if cuts[:-1].any():
            table.notes.append(
                f"The dataset marks no time limits, so episodes are cut at {limit:,} steps."
            )
        ends |= cuts
    elif not ends[:-1].any():
        table.notes.append(
            "The dataset marks no episode's end, so it is read as one episode. If it holds "
            "several, give their length as --max_episode_steps."
        )
    return ends


def _without_time_limits(
    table: Table, terminals: np.ndarray, ends: np.ndarray, limit: int | None
) -> np.ndarray:
    """Clears terminals on the time limit's step, since some layouts store timeouts as terminals."""
    steps = _steps_into_episode(ends)
    longest = steps.max()
    if (ends & ~terminals & (steps == (limit or longest)))[:-1].any():
        return terminals  # an episode ends there with no terminal, so the file tells the two apart
    if limit is not None:
        timed_out = terminals & (steps == limit)
        if timed_out.any():
            table.notes.append(
                f"The dataset's {timed_out.sum():,} terminals at step {limit:,}, the time limit, "
                "count as timeouts."
            )
        return terminals & ~timed_out
    if longest > 1 and (terminals & (steps == longest)).sum() > 1:
        table.notes.append(
            f"Several episodes terminate at step {longest:,} and none later. If that is a time "
            f"limit, give --max_episode_steps {longest}."
        )
    return terminals


def _steps_into_episode(ends: np.ndarray) -> np.ndarray:
    """Returns each row's step in its episode, counted from 1."""
    rows = np.arange(len(ends))
    return rows + 1 - np.maximum.accumulate(np.where(np.r_[True, ends[:-1]], rows, 0))
