"""Reads the columns of a CSV file of results, as programs and spreadsheets write it."""

import collections
import contextlib
import csv
import dataclasses
import functools
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np

from jaxrl.analysis.runs import listed
from jaxrl.errors import UserError
from jaxrl.system import delimited

MOST_BYTES = 200_000_000
_MISSING = {"", "na", "n/a", "#n/a", "null", "none", "-"}
_COULD_BE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_LARGEST_INTEGER = 2**53  # beyond it, a float has no exact integers


def refusal(path: Path, problem: str) -> UserError:
    """Returns the error for a file that cannot be read. `problem` has no final full stop."""
    return UserError(f"Cannot read {path}: {problem}.")


def plain(title: str) -> str:
    """Returns a title in snake case: both `Env Step` and `envStep` become `env_step`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", title)
    return re.sub(r"[^\w/]+", "_", words.lower()).strip("_")


@dataclasses.dataclass
class TableFile:
    """The cells of a file, by column. A column without a title is left out."""

    path: Path
    columns: dict[str, list[str]]  # by their `plain` titles
    lines: list[int]  # each row's line number
    delimiter: str
    notes: list[str]

    def __post_init__(self) -> None:
        self._numbers = delimited.Numbers(self.delimiter, functools.partial(refusal, self.path))

    def floats(self, title: str) -> np.ndarray:
        """Returns a column, `(rows,)`, with NaN where a cell is empty or says that it is."""
        cells = ["nan" if x.lower() in _MISSING else x for x in self.columns[title]]
        return self._numbers.read(cells, title, self.lines) if cells else np.empty(0)

    def floats_if_any(self, title: str) -> np.ndarray | None:
        """Returns a column as `floats` does, or None if it holds text."""
        # Read from a copy, or a date's dots would count as decimal marks for the whole file.
        alone = dataclasses.replace(self)
        with contextlib.suppress(UserError):
            values = alone.floats(title)
            alone.require_one_meaning()
            return values
        return None

    def integers(self, title: str) -> list[int]:
        """Returns a column of whole numbers from 0 up, which may be written as floats."""
        cells, values = self.columns[title], self.floats(title)
        marked = [row for row, cell in enumerate(cells) if "." in cell or "," in cell]
        if marked and all(_COULD_BE_THOUSANDS.fullmatch(cells[row]) for row in marked):
            raise self._bad_cell(title, marked[0], "whose mark may part thousands. Remove the mark")
        with np.errstate(invalid="ignore"):
            is_whole = np.abs(values - values.round()) < 1e-3  # products of floats may be just off
        wrong = np.flatnonzero(~(is_whole & (values >= 0) & (values < _LARGEST_INTEGER)))
        if wrong.size:
            raise self._bad_cell(title, wrong[0], "and not a whole number from 0 up")
        return list(values.round().astype(int).tolist())

    def names(self, title: str) -> list[str]:
        """Returns a column of names. Variants such as `SAC` and `sac.` get the commonest form."""
        cells = self.columns[title]
        if "" in cells:
            raise self._bad_cell(title, cells.index(""), "but each row needs one")
        usual: dict[str, str] = {}
        spelt = {
            name: usual.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
            for name, _ in collections.Counter(cells).most_common()
        }
        if changed := [f"{old!r} as {new!r}" for old, new in spelt.items() if old != new]:
            self.notes.append(
                f"the column {title} of {self.path.name} is read with {listed(changed)}."
            )
        return [spelt[name] for name in cells]

    def require_one_meaning(self) -> None:
        """Raises a `UserError` if the decimal mark of the columns read so far is in doubt."""
        self._numbers.require_one_meaning()

    def _bad_cell(self, title: str, row: int, problem: str) -> UserError:
        cell = self.columns[title][row][:40]
        found = repr(cell) if cell else "empty"
        return refusal(self.path, f"{title!r} in line {self.lines[row]} is {found}, {problem}")


# Takes a line's plain titles. Returns a phrase for each column that is needed and is not there.
Lacking = Callable[[Sequence[str]], list[str]]


def has_header(path: Path, lacking: Lacking) -> bool:
    """Returns whether the file is a table with the columns wanted. Reads only its first lines."""
    with contextlib.suppress(UserError), opened(path) as file:
        return bool(_header(path, file, lacking))
    return False


def read_table_file(path: Path, lacking: Lacking) -> TableFile:
    """Reads the rows below the header, which is the first line with all the needed columns.

    Raises:
        UserError: If there is no such line, or the file is too large, is not UTF-8, or has an
            incomplete row.
    """
    with opened(path) as file:
        header = _header(path, file, lacking)
        if (size := path.stat().st_size) > MOST_BYTES:
            raise refusal(path, f"it has {size:,} bytes, and the limit is {MOST_BYTES:,}. Split it")
        titles = [plain(x) for x in header.titles]
        columns: dict[str, list[str]] = {x: [] for x in titles if x}
        if len(columns) < sum(map(bool, titles)):
            twice = next(x for x in columns if titles.count(x) > 1)
            raise refusal(path, f"two columns in line {header.line} are called {twice!r}")
        last_line, lines = "", []

        def remembered() -> Iterator[str]:
            nonlocal last_line
            for line in file:
                last_line = line
                yield line

        wanted = [(at, columns[x]) for at, x in enumerate(titles) if x]
        shared: dict[str, str] = {}  # names and steps recur, and need be in memory only once
        refuse = functools.partial(refusal, path)
        for number, cells in delimited.rows_below(
            header, remembered(), refuse, may_end_untitled=True
        ):
            lines.append(number)
            for at, column in wanted:
                cell = cells[at].strip()
                column.append(shared.setdefault(cell, cell))
    table = TableFile(path, columns, lines, header.delimiter, [])
    if last_line.strip(f" {header.delimiter}") and not last_line.endswith(("\n", "\r")):
        _judge_last_row(table)
    return table


@contextlib.contextmanager
def opened(path: Path) -> Iterator[TextIO]:
    """Opens a text file, and turns what goes wrong while it is read into a `UserError`."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError:
        raise refusal(path, "its encoding is not UTF-8. Save it as CSV in UTF-8") from None
    except OSError as error:
        raise refusal(path, str(error.strerror)) from error
    except csv.Error as error:
        raise refusal(path, f"it is not CSV ({error})") from error


def _header(path: Path, file: TextIO, lacking: Lacking) -> delimited.Header:
    fewest = lacking([])
    for header in delimited.possible_headers(file):
        missing = lacking([plain(x) for x in header.titles])
        if not missing:
            return header
        fewest = min(fewest, missing, key=len)
    raise refusal(path, f"it has no header with {' and '.join(fewest)}")


def _judge_last_row(table: TableFile) -> None:
    """Adds a note about a last row that has no line end, and drops the row if it is cut short.

    Spreadsheets often write no final line end. So the row is dropped only if its last cell lacks
    the decimals that all earlier rows have.
    """
    *earlier, last = list(table.columns.values())[-1]
    where = f"line {table.lines[-1]} of {table.path.name}"
    remedy = "If it is whole, end it with a newline."
    if earlier and all(re.search("[.,]", x) for x in earlier) and not re.search("[.,]", last):
        table.lines.pop()
        for column in table.columns.values():
            column.pop()
        table.notes.append(f"{where} seems cut short at {last!r}, and is left out. {remedy}")
    else:
        table.notes.append(f"{where} is counted, but may be cut short at {last!r}. {remedy}")
