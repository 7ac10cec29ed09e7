"""The parts of reading a CSV file that do not depend on what its columns mean.

Programs and spreadsheets differ in their delimiter and their decimal mark, and people put titles
above the header and blank rows below it.
"""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TextIO

import numpy as np

from jaxrl.errors import UserError

DELIMITERS = ",;\t|"
LINES_ABOVE_THE_HEADER = 100
_LONGEST_HEADER = 10_000_000
_WORDS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")

# Makes the reader's own error from a problem, which is a phrase without a full stop.
Refusal = Callable[[str], UserError]


class Header(NamedTuple):
    """One line of a file, split into the titles of columns."""

    line: int
    delimiter: str
    titles: list[str]


def possible_headers(file: TextIO) -> Iterator[Header]:
    """Yields each of the first lines, once for each delimiter in it.

    The caller stops at the one that has its columns. The file is then at the line below that.
    """
    for number in range(1, LINES_ABOVE_THE_HEADER + 2):
        line = file.readline(_LONGEST_HEADER).replace("\0", "")
        for delimiter in filter(line.__contains__, DELIMITERS):
            titles = [x.strip() for x in next(csv.reader([line], delimiter=delimiter))]
            yield Header(number, delimiter, titles)


def rows_below(
    header: Header, lines: Iterable[str], refusal: Refusal, may_end_untitled: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Yields the line number and the cells of each row that is not blank.

    With `may_end_untitled`, the header's last columns may have no titles, and yet have cells.

    Raises:
        UserError: If a row has too few or too many cells, or an open quotation mark.
    """
    width = max(at for at, title in enumerate(header.titles) if title) + 1
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
    for line, cells in enumerate(reader, start=header.line + 1):
        if header.line + reader.line_num > line:
            raise refusal(f"a quotation mark in line {line} is not closed in that line")
        if not any(map(str.strip, cells)):
            continue
        fits = may_end_untitled and len(cells) == len(header.titles)
        if not fits and (len(cells) < width or any(map(str.strip, cells[width:]))):
            cause = "is the file cut short?" if len(cells) < width else "is a comma a decimal mark?"
            problem = f"line {line} has {len(cells)} cells, but the header has {width} ({cause})"
            raise refusal(problem)
        yield line, cells


class Numbers:
    """A reader of cells with either decimal mark, which refuses a file whose mark is in doubt."""

    def __init__(self, delimiter: str, refusal: Refusal) -> None:
        self._refusal = refusal
        self._usual_mark = {";": ",", ",": "."}.get(delimiter, ".")
        self._examples: dict[str, str] = {}  # for each mark, where it was first seen
        self._certain: set[str] = set()  # the marks seen in a place that rules out thousands

    def read(self, cells: Sequence[str], title: str, lines: Sequence[int]) -> np.ndarray:
        """Returns some cells of the column `title` as floats. `lines` has each cell's line."""
        text = "\0".join(cells)
        for mark in ".,":
            if mark in text and mark not in self._certain:
                marked = [i for i, cell in enumerate(cells) if mark in cell]
                example = f"{cells[marked[0]]!r} in line {lines[marked[0]]}"
                self._examples.setdefault(mark, example)
                if not all(_COULD_BE_THOUSANDS.fullmatch(cells[i].strip()) for i in marked):
                    self._certain.add(mark)
        respelt = text.replace(",", ".").replace("\N{MINUS SIGN}", "-").split("\0")
        try:
            return np.array(respelt if len(respelt) == len(cells) else cells, float)
        except ValueError:
            return np.array([self._one(x, title, at) for x, at in zip(cells, lines, strict=True)])

    def require_one_meaning(self) -> None:
        """Raises a `UserError` if a mark in the cells read so far may have parted thousands."""
        marks, examples = set(self._examples), " and ".join(self._examples.values())
        if len(marks) > 1 or marks - self._certain - {self._usual_mark}:
            raise self._refusal(
                f"it is unclear whether the mark in {examples} parts decimals or thousands. Save "
                "the numbers with one decimal mark, and no thousands separator"
            )

    def _one(self, cell: str, title: str, line: int) -> float:
        word = cell.strip().lower().replace(",", ".").replace("\N{MINUS SIGN}", "-")
        try:
            return _WORDS[word] if word in _WORDS else float(word)
        except ValueError:
            found = f"{cell[:40]!r}, and not a plain number" if word else "empty"
            is_vector = word.startswith("[")
            remedy = ". Give each value of a vector a column of its own" if is_vector else ""
            raise self._refusal(f"{title!r} in line {line} is {found}{remedy}") from None
