"""Recognises the layouts of `layouts.py` in a table with checked columns, and changes nothing."""

import enum

import numpy as np

from jaxrl.datasets.episode_bounds import declared_ends, marked_ends, terminations
from jaxrl.datasets.table import Table

MOST_INTERLEAVED_ENVS = 4096
_BY_CHANCE = 0.01  # a pattern counts as a sign if ordinary rows show it less often than this
_CLEARLY = 3  # a distance counts as longer than another if it is this many times as long
_SAMPLED_VALUES = 1_000_000  # distances are judged on a sample of about this size


class Evidence(enum.Enum):
    """How clearly a table has some layout."""

    NONE = enum.auto()
    SOME = enum.auto()  # enough to tell the user
    CLEAR = enum.auto()  # enough to act on


def of_valids(table: Table) -> Evidence:
    """Looks for a column `valids` that holds both 0 and 1, and nothing else."""
    is_mask = set(np.unique(table.columns.get("valids", ()))[:3]) == {0, 1}
    return Evidence.CLEAR if is_mask else Evidence.NONE


def of_late_actions(table: Table) -> Evidence:
    """Looks for discounts, no next observations, and a blank first row in every episode."""
    columns = table.columns
    if "next_observations" in columns or columns["actions"][0].any() or columns["rewards"][0]:
        return Evidence.NONE
    discounts, blank = columns.get("discounts"), _blank_rows(table)
    starts = np.r_[True, late_ends(table)[:-1]]
    if starts.all() or not blank[starts].all():
        return Evidence.NONE
    if discounts is not None and not ((discounts < 0) | (discounts > 1)).any():
        return Evidence.SOME if _may_be_chance(blank, starts) else Evidence.CLEAR
    # Without discounts that can be read, it takes several episodes that are blank only there.
    is_telling = "discounts" in table.keys or marked_ends(table)[:-1].sum() >= 2
    return Evidence.SOME if is_telling and not blank[~starts].any() else Evidence.NONE


def late_ends(table: Table) -> np.ndarray:
    """Returns whether each row is its episode's last, `(rows,)`, if actions are a row late."""
    ends = marked_ends(table)
    if not ends[:-1].any():
        # In episodes that were simply joined, only the blank rows show where one begins. That
        # holds unless a zero action is an ordinary one: a choice, or a rest of several steps.
        actions, blank = table.columns["actions"], _blank_rows(table)
        if (actions != actions.round()).any() and not (blank[1:] & blank[:-1]).any():
            ends |= np.roll(blank, -1)
    if "discounts" in table.columns:
        ends |= table.columns["discounts"] == 0
    ends[-1] = True
    return ends


def _blank_rows(table: Table) -> np.ndarray:
    return ~table.columns["actions"].any(1) & (table.columns["rewards"] == 0)


def of_autoreset(table: Table) -> Evidence:
    """Looks for rows that follow an end, pay 0, and lead from its last observation to a start."""
    columns, envs = table.columns, interleaved_envs(table)
    ended, resets = _flagged_ends(table), reset_rows(table, envs)
    unpaid = columns["rewards"] == 0
    # Where several recordings were joined, an end may be followed by no reset.
    if not resets.any() or 2 * resets.sum() < ended[:-envs].sum():
        return Evidence.NONE
    steps = ~resets & ~ended
    if ended[resets].any() or not unpaid[resets].all() or not steps.any():
        return Evidence.NONE
    observed = table.observed
    scale = observed(_sample(table, np.ones(table.rows, bool))).std(0, dtype=float) + 1e-12

    def distance(first: np.ndarray, second: np.ndarray) -> float:
        return float(np.median(np.sqrt((((first - second) / scale) ** 2).mean(1))))

    def reached(rows: np.ndarray) -> np.ndarray:
        if "next_observations" in columns:
            return observed(rows, "next_observations")
        return observed(np.minimum(rows + 1, table.rows - 1))

    at = _sample(table, resets)
    jump, last_step, usual = (
        distance(observed(rows), reached(rows)) for rows in (at, at - envs, _sample(table, steps))
    )
    is_jump = jump > _CLEARLY * max(last_step, usual)
    if "next_observations" not in columns:
        return Evidence.SOME if is_jump and len(at) > 1 else Evidence.NONE
    if last_step > _CLEARLY * jump:
        return Evidence.NONE  # the reset came within the last step, so this row is a real one
    first = observed(np.arange(1))
    from_first = distance(observed(at), first)
    if from_first == 0 < jump:
        return Evidence.NONE  # these rows leave the start, where a reset would lead to it
    leads_to_start = from_first > _CLEARLY * distance(reached(at), first)
    # One row alone may have any distances.
    looks_like_reset = len(at) > 1 and (is_jump or leads_to_start)
    is_seldom_unpaid = unpaid[~resets].mean() < 0.5 and not _may_be_chance(unpaid, resets)
    if looks_like_reset or is_seldom_unpaid:
        return Evidence.CLEAR
    # One long walk that was cut into episodes looks much the same, but takes short steps there.
    return Evidence.SOME if jump > 0.5 and jump > usual / 2 else Evidence.NONE


def reset_rows(table: Table, envs: int = 1) -> np.ndarray:
    """Returns whether each row follows an end and starts from where that led, `(rows,)`.

    Args:
        table: The table. If it stores no next observations, every row after an end counts.
        envs: How many environments take turns in the rows.
    """
    ends = np.flatnonzero(_flagged_ends(table)[:-envs])
    if (following := table.columns.get("next_observations")) is not None:
        ends = ends[(following[ends] == table.columns["observations"][ends + envs]).all(1)]
    resets = np.zeros(table.rows, bool)
    resets[ends + envs] = True
    return resets


def interleaved_envs(table: Table) -> int:
    """Returns how many rows further on a row's next observation comes again, or else 1."""
    observations, following = table.columns["observations"], table.columns.get("next_observations")
    if following is None:
        return 1
    matches = (observations[1 : MOST_INTERLEAVED_ENVS + 1] == following[0]).all(1)
    for envs in np.flatnonzero(matches) + 1:
        rows = np.linspace(0, table.rows - envs - 1, 100).astype(int)
        if (following[rows] == observations[rows + envs]).all(1).mean() > 0.9:
            return int(envs)
    return 1


def _flagged_ends(table: Table) -> np.ndarray:
    flags = [table.columns[x] for x in ("terminals", "timeouts", "dones") if x in table.columns]
    return np.logical_or.reduce([terminations(table), *flags])


def of_goal_flags(table: Table) -> Evidence:
    """Looks for runs of terminals during which the observations go on as before."""
    if declared_ends(table) is not None:
        return Evidence.NONE  # terminals end no episode there anyway
    terminals, ends = terminations(table), walk_ends(table)
    is_first = np.r_[True, ends[:-1]]
    # The first terminal of each run. If it were a true end, the row below would be a start.
    arrivals = terminals & np.roll(terminals, -1) & ~np.roll(terminals, 1) & ~ends & ~is_first
    if not arrivals.any():
        return Evidence.NONE
    observed, at = table.observed, _sample(table, arrivals)
    steps, starts = _sample(table, ~terminals & ~ends), np.flatnonzero(is_first)
    start = starts[np.searchsorted(starts, at, "right") - 1]
    usual = np.quantile(np.abs(observed(steps + 1) - observed(steps)), 0.9, axis=0)
    # The same quantile, since a median would miss the few values that a one-hot reset changes.
    onward = np.quantile(np.abs(observed(at + 1) - observed(at)), 0.9, axis=0)
    from_start = np.median(np.abs(observed(at + 1) - observed(start)), axis=0)
    # No observed value jumps, and at least one stays further from the start than a step takes it.
    goes_on = (onward <= _CLEARLY * usual).all()
    stays_away = (from_start > _CLEARLY * np.maximum(onward, usual)).any()
    return Evidence.SOME if goes_on and stays_away else Evidence.NONE


def walk_ends(table: Table) -> np.ndarray:
    """Returns whether each row is its episode's last, `(rows,)`, going by all but terminations."""
    if (ends := declared_ends(table)) is not None:
        return ends
    terminals, ends = terminations(table), np.zeros(table.rows, bool)
    for name in table.columns.keys() & {"terminals", "dones", "timeouts", "episode_ends"}:
        flags = table.columns[name]
        repeats_terminals = name in ("terminals", "dones") and flags[terminals].all()
        ends |= flags & ~terminals if repeats_terminals else flags
    ends[-1] = True
    return ends


def _may_be_chance(marks: np.ndarray, rows: np.ndarray) -> bool:
    """Returns whether `marks` is so common in the other rows that all `rows` may well have it."""
    return bool(marks[~rows].mean() ** rows.sum() >= _BY_CHANCE)


def _sample(table: Table, rows: np.ndarray) -> np.ndarray:
    """Returns the numbers of some of the rows that are true in `rows`, evenly spread."""
    numbers = np.flatnonzero(rows)
    most = max(_SAMPLED_VALUES // table.observed(np.arange(1)).shape[1], 10)
    return numbers[:: len(numbers) // most + 1]
