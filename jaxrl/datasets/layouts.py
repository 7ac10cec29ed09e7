"""Rewrites tables whose rows are not simply one step each, so that they are.

`layout_signs.py` recognises these layouts. A row that holds only an episode's last observation
stays in the table, as a last row that pays nothing and does not terminate. Validation makes no
transition of such a row.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxrl.datasets import layout_signs
from jaxrl.datasets.episode_bounds import FLAGS, marked_ends, tells_ends_apart, terminations
from jaxrl.datasets.layout_signs import Evidence
from jaxrl.datasets.table import HINTS, Table
from jaxrl.errors import unknown_name


class Layout(NamedTuple):
    """One way to lay out steps in rows."""

    evidence: Callable[[Table], Evidence]
    rewrite: Callable[[Table], None]
    looks: str  # what such a file looks like
    reading: str  # how it is read
    harm: str  # what goes wrong if it is read as plain rows
    hint: str | None = None  # the one of `HINTS` that it uses


def apply_layout(table: Table, layout: str) -> None:
    """Rewrites a table with checked columns in place, and notes what was found and done.

    Args:
        table: The table. It is left without the columns of `HINTS`.
        layout: A key of `LAYOUTS`, "plain" to rewrite nothing, or "detect".

    Raises:
        UserError: If the layout is unknown, or the table cannot have it.
    """
    if layout not in (known := ("detect", "plain", *LAYOUTS)):
        raise unknown_name("layout", layout, known)
    chosen = LAYOUTS.get(layout)
    if chosen is None and not table.has_plain_rows:
        chosen = _detected(table, may_rewrite=layout == "detect")
    if chosen:
        chosen.rewrite(table)
    for hint in HINTS:
        if table.columns.pop(hint, None) is not None and not (chosen and chosen.hint == hint):
            table.unused.append(table.keys.get(hint, hint))


def _detected(table: Table, may_rewrite: bool) -> Layout | None:
    """Returns the layout to rewrite the table from, if one is beyond doubt. Notes any signs."""
    for name, layout in LAYOUTS.items():
        evidence = layout.evidence(table)
        if evidence is Evidence.NONE:
            continue
        if evidence is Evidence.SOME:
            table.notes.append(
                f"It seems that {layout.looks}. Each row is read as a step, so {layout.harm}. "
                f"With --layout {name}, {layout.reading}."
            )
            return None
        if may_rewrite:
            table.notes.append(
                f"Read as --layout {name}, since {layout.looks}: {layout.reading}. "
                "--layout plain takes each row as a step."
            )
            return layout
        table.notes.append(
            "Each row is read as a step, as --layout plain asks and as folders of earlier versions "
            f"go on doing. That is now known to be wrong where {layout.looks}: {layout.harm}. "
            f"Train a new folder with --layout {name}."
        )
        return None
    return None


def _from_valids(table: Table) -> None:
    columns = table.columns
    if "valids" not in columns or not np.isin(columns["valids"], (0, 1)).all():
        raise table.error("--layout valids needs a column 'valids', with 0 or 1 in each row")
    valid = columns["valids"] == 1
    if not valid.any():
        raise table.error(f"{table.key('valids')} is 0 in every row")
    is_last_step = valid & np.r_[~valid[1:], False]
    ends, terminals = marked_ends(table), terminations(table)
    is_padded = (~valid[1:] & ~valid[:-1]).any() or not valid[0]
    if is_padded or "next_observations" in columns:
        _redraw_episodes(table, ends | is_last_step, terminals)
        table.keep_rows(valid)
        return
    # OGBench sets `terminals` in both of an episode's last rows, whether or not the task ended.
    if "masks" not in columns and terminals[~valid | is_last_step].all():
        terminals = np.zeros_like(valid)
    _keep_as_last_observations(table, ~valid, ends, terminals)


def _from_late_actions(table: Table) -> None:
    columns = table.columns
    if "next_observations" in columns:
        raise table.error("it stores next observations, which --layout late_actions rules out")
    ends, terminals = layout_signs.late_ends(table), terminations(table)
    if "discounts" in columns:
        terminals = terminals | (columns["discounts"] == 0)
    for name in ("actions", "rewards"):
        columns[name] = np.roll(columns[name], -1, axis=0)
    _keep_as_last_observations(table, ends, ends, np.roll(terminals, -1))


def _from_autoreset(table: Table) -> None:
    if (envs := layout_signs.interleaved_envs(table)) > 1:
        env = np.arange(table.rows) % envs
        is_last = np.arange(table.rows) >= table.rows - envs
        table.columns["episode_ends"] = table.columns.get("episode_ends", False) | is_last
        table.keep_rows(np.argsort(env, kind="stable"))
        table.notes.append(f"The rows come from {envs} environments in turn, and are sorted so.")
    resets = layout_signs.reset_rows(table)
    ends, terminals = marked_ends(table) | terminations(table), terminations(table)
    if "next_observations" in table.columns:
        _redraw_episodes(table, ends | np.roll(resets, -1), terminals)
        table.keep_rows(~resets)
    else:
        _keep_as_last_observations(table, resets, ends, terminals)


def _from_goal_flags(table: Table) -> None:
    table.at_goal = terminations(table)
    table.columns["episode_ends"] = ends = layout_signs.walk_ends(table)
    for name in ("terminals", "dones", "masks"):
        table.columns.pop(name, None)
    if not ends[:-1].any():
        del table.columns["episode_ends"]  # so that the ends are found as unmarked time limits


def _keep_as_last_observations(
    table: Table, rows: np.ndarray, ends: np.ndarray, terminals: np.ndarray
) -> None:
    """Makes each of `rows` the end of its episode, with no step of its own. All are `(rows,)`."""
    table.columns["rewards"] = np.where(rows, 0, table.columns["rewards"])
    _redraw_episodes(table, (ends & ~np.r_[rows[1:], False]) | rows, terminals & ~rows)


def _redraw_episodes(table: Table, ends: np.ndarray, terminals: np.ndarray) -> None:
    """Replaces all of a table's marks of episodes by these two, which are `(rows,)`."""
    columns = table.columns
    is_exact = tells_ends_apart(table) or "masks" in columns or "discounts" in columns
    for name in (*FLAGS, "episode_ids", "offsets"):
        columns.pop(name, None)
    columns |= {"terminals": terminals, "episode_ids": np.cumsum(np.r_[False, ends[:-1]])}
    if is_exact:  # with this column, `find_ends` takes no terminal for a time limit
        columns["timeouts"] = np.zeros_like(ends)


LAYOUTS = {
    "valids": Layout(
        layout_signs.of_valids,
        _from_valids,
        looks="'valids' is 0 in some rows, as in OGBench's compact files",
        reading="those rows make no transition, and their rewards do not count",
        harm="rows that are no steps count as steps, and episodes are cut up",
        hint="valids",
    ),
    "late_actions": Layout(
        layout_signs.of_late_actions,
        _from_late_actions,
        looks="episodes begin with a row of zero action and reward, as those of ExORL and DrQ-v2",
        reading="a row's action, reward and discount belong to the step that led to it",
        harm="each observation gets the action and the reward of the step before",
        hint="discounts",
    ),
    "autoreset": Layout(
        layout_signs.of_autoreset,
        _from_autoreset,
        looks="the row after each end is the reset step of a Gymnasium vector environment",
        reading="those rows make no transition",
        harm="some transitions lead from one episode's last observation to the next one's first",
    ),
    "goal_flags": Layout(
        layout_signs.of_goal_flags,
        _from_goal_flags,
        looks="terminals come in runs while the walk goes on, as at the goal in D4RL's AntMaze",
        reading="a terminal still ends the sum of future rewards, but no longer the episode",
        harm="many episodes are one row long, and their returns mean little",
    ),
}
