"""Reads CSV files with a header, as programs and spreadsheets write them."""

import codecs
import collections
import functools
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from jaxrl.datasets.episode_bounds import FLAGS
from jaxrl.datasets.table import (
    HINTS,
    REQUIRED,
    SPELLINGS,
    VECTORS,
    OwnNames,
    Table,
    left_out_note,
    plain,
    refusal,
    require_columns,
    require_own_names,
    require_room,
)
from jaxrl.errors import UserError
from jaxrl.system import delimited

CELLS_AT_ONCE = 500_000
# A column counts as text only if no cell matches. Otherwise it may be numbers with units or gaps.
_NUMBER_LIKE = re.compile(r"\d|^\W*(true|false|yes|no|nan|inf|infinity)\W*$", re.IGNORECASE)


class _Header(NamedTuple):
    line: int
    delimiter: str
    titles: list[str]
    positions: dict[str, list[int]]  # for each column, where its cells are in a row


def read_csv(name: str, path: Path, named: OwnNames) -> Table:
    """Reads a CSV file. Its delimiter, decimal mark and header line are found from the content."""
    with path.open("rb") as raw:
        is_wide = raw.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    # Only numbers are used, so a title in another encoding does no harm.
    encoding = "utf-16" if is_wide else "utf-8-sig"
    with path.open(encoding=encoding, errors="replace", newline="") as file:
        header = _find_header(name, file, named)
        start = file.tell()
        ((most, last_line),) = collections.deque(enumerate(file, 1), maxlen=1) or [(0, "")]
        require_room(name, {k: (most, len(x)) for k, x in header.positions.items()})
        file.seek(start)
        words = _columns_of_words(name, file, header, named)
        for positions in header.positions.values():
            positions[:] = (at for at in positions if at not in words)
        file.seek(start)
        columns, lines = _read_rows(name, file, header, most)
    keys = {column: header.titles[at[0]] for column, at in header.positions.items()}
    keys |= {k: f"{keys[k]}, ..." for k, at in header.positions.items() if len(at) > 1}
    used = {at: column for column in columns for at in header.positions[column]}
    unused = [x for at, x in enumerate(header.titles) if x and at not in used and at not in words]
    notes = left_out_note(header.titles[at] for at in sorted(words))
    # A yes or a no cannot be cut short and still be read, but any other number can.
    last = max(at for at, title in enumerate(header.titles) if title)
    if used.get(last) not in (None, *FLAGS) and last_line[-1:] not in '\r\n" ' + header.delimiter:
        notes.append(
            f"Line {header.line + most} has no line break at its end, so its "
            f"{header.titles[last]!r} may be cut short. If it is whole, add one."
        )
    for column in ("observations", "actions"):
        titles = [header.titles[at] for at in header.positions[column]]
        if len(titles) > 1 and not plain(titles[0])[-1].isdecimal():
            notes.append(f"The {column} are {', '.join(map(repr, titles))}.")
    return Table(name, "CSV", columns, keys, lines, notes=notes, unused=unused)


def _find_header(name: str, file: TextIO, named: OwnNames) -> _Header:
    """Returns the first line that names observations, actions and rewards, and reads past it.

    If there is none, the line that names the most columns will do without rewards.
    """
    nearest, below = _Header(0, "", [], {}), 0
    for line in delimited.possible_headers(file):
        header = _Header(*line, _positions_with(named, line.titles))
        is_complete = header.positions.keys() >= {*REQUIRED, "rewards"}
        if is_complete or len(header.positions) > len(nearest.positions):
            nearest, below = header, file.tell()
        if is_complete:
            break
    if not nearest.positions:
        raise refusal(
            name,
            "it is not HDF5, not npz, and not CSV with a header such as "
            "obs_0,obs_1,action_0,reward,terminal,timeout",
        )
    require_own_names(name, named, nearest.titles)
    require_columns(name, nearest.positions, nearest.titles)
    _require_unambiguous(name, nearest, named)
    file.seek(below)
    return nearest


def _positions_with(named: OwnNames, titles: Sequence[str]) -> dict[str, list[int]]:
    """Returns each column's positions in the header. The user's own names win over usual ones."""
    own = {k: [titles.index(x) for x in names if x in titles] for k, names in named.items()}
    taken = {title for names in named.values() for title in names}
    usual = _positions(["" if title in taken else title for title in titles])
    return usual | {column: positions for column, positions in own.items() if positions}


def _positions(titles: Sequence[str]) -> dict[str, list[int]]:
    """Returns each column's positions in the header, going by the usual spellings."""
    suffixes: dict[str, dict[int, str]] = {}
    every = [x for column, words in SPELLINGS.items() for x in words.split() if column != "offsets"]
    every.sort(key=len, reverse=True)  # so that obs_next_0 is not an observation called next_0
    for position, title in enumerate(map(plain, titles)):
        title = re.sub(r"^(obs|observation|state|s)(_.+)_next$", r"next_\1\2", title)
        spelling = next((x for x in every if f"{title}_".startswith(f"{x}_")), None)
        if spelling:
            suffixes.setdefault(spelling, {})[position] = title[len(spelling) + 1 :]
    positions = {}
    for column, spellings in SPELLINGS.items():
        for spelling in spellings.split():
            found = suffixes.get(spelling, {})
            whole = [at for at, suffix in found.items() if not suffix]
            numbered = [at for at, suffix in found.items() if suffix.isdecimal()]
            numbers = {at: int(found[at]) for at in numbered}
            numbered.sort(key=numbers.__getitem__)
            # Beside action or action_0, action_log_prob is no part of the action.
            named = list(found) if len(spelling) > 1 else []
            chosen = (whole + numbered or named) if column in VECTORS else whole
            if chosen:
                positions[column] = chosen
                break
    # The next observation's values are put in the order of the observation's, by their suffixes.
    if {"observations", "next_observations"} <= positions.keys():
        ends = {at: suffix for found in suffixes.values() for at, suffix in found.items()}
        order = {ends[at]: i for i, at in enumerate(positions["observations"])}
        if all(ends[at] in order for at in positions["next_observations"]):
            positions["next_observations"].sort(key=lambda at: order[ends[at]])
    return positions


def _require_unambiguous(name: str, header: _Header, named: OwnNames) -> None:
    pair = {"observations", "next_observations"}
    given = pair & named.keys()
    if pair <= header.positions.keys() and len(given) == 1:
        (ours,), (other,) = given, pair - given
        if len(named[ours]) > 1:
            raise refusal(
                name, f"--columns lists the {ours}, so list the {other} too, in that order"
            )
    for title in itertools.chain(*named.values()):
        if header.titles.count(title) > 1:
            raise refusal(name, f"two columns in line {header.line} are called {title!r}")
    for column, positions in header.positions.items():
        if column in named or column in HINTS:
            continue
        titles = sorted(plain(header.titles[at]) for at in positions)
        if twice := [a for a, b in itertools.pairwise(titles) if a == b]:
            raise refusal(name, f"two columns in line {header.line} are called {twice[0]!r}")
        if len(titles) > 1 and titles[1].startswith(f"{titles[0]}_"):
            first, second = (header.titles[at] for at in positions[:2])
            problem = f"it is unclear what {second!r} is beside {first!r}"
            raise refusal(name, f"{problem}. Number all values of a vector; call the next next_obs")


def _columns_of_words(name: str, file: TextIO, header: _Header, named: OwnNames) -> set[int]:
    """Returns the positions of the observations' columns that hold words in every row."""
    if "observations" in named:
        return set()
    words = {*header.positions["observations"], *header.positions.get("next_observations", ())}
    filled: set[int] = set()
    refuse = functools.partial(refusal, name)
    for _, cells in delimited.rows_below(delimited.Header(*header[:3]), file, refuse):
        words = {at for at in words if not _NUMBER_LIKE.search(cells[at])}
        if not words:
            break
        filled |= {at for at in words if cells[at].strip()}
    words &= filled
    is_all = any(words.issuperset(positions) for positions in header.positions.values())
    return set() if is_all else words


def _read_rows(
    name: str, file: TextIO, header: _Header, most: int
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Reads up to `most` rows. Returns the columns `(rows, cells)` and each row's line number."""
    columns = {
        column: np.empty((most, len(at)), np.float32 if column in VECTORS else float)
        for column, at in header.positions.items()
        if column not in HINTS or len(at) == 1
    }
    lines, count = np.empty(most, int), 0
    refuse = functools.partial(refusal, name)
    numbers, episode_ids = delimited.Numbers(header.delimiter, refuse), dict[str, int]()
    rows = delimited.rows_below(delimited.Header(*header[:3]), file, refuse)
    while chunk := list(itertools.islice(rows, CELLS_AT_ONCE // len(header.titles) + 1)):
        at_lines, records = zip(*chunk, strict=True)
        cells = list(zip(*records, strict=False))  # rows may differ in trailing empty cells
        span = slice(count, count + len(chunk))
        count = span.stop
        lines[span] = at_lines
        for column in list(columns):
            for index, at in enumerate(header.positions[column]):
                if column in HINTS:
                    try:
                        hints = delimited.Numbers(header.delimiter, refuse)
                        columns[column][span, index] = hints.read(cells[at], column, at_lines)
                    except UserError:  # a "discount" of "10%" is just another unused column
                        del columns[column]
                    continue
                if column == "episode_ids":
                    ids = [episode_ids.setdefault(x.strip(), len(episode_ids)) for x in cells[at]]
                    if "" in episode_ids:
                        line = at_lines[ids.index(episode_ids[""])]
                        raise refusal(name, f"{header.titles[at]!r} is empty in line {line}")
                    columns[column][span, index] = ids
                    continue
                with np.errstate(over="ignore"):  # validation reports the overflow, with its row
                    values = numbers.read(cells[at], header.titles[at], at_lines)
                    columns[column][span, index] = values
    numbers.require_one_meaning()
    return {column: values[:count] for column, values in columns.items()}, lines[:count]
