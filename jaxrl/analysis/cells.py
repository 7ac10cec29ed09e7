"""A table, and the way that numbers are written in its cells."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from jaxrl.analysis.summary import Estimate


class Table(NamedTuple):
    title: str
    rows: list[list[str]]  # the first is the header
    text_columns: int = 1  # how many leading columns hold text; the others hold numbers


def decimals_for(values: Iterable[float]) -> int:
    """Returns how many decimals show about four digits of the largest value."""
    largest = max(map(abs, values), default=0)
    decimals = max(3 - math.floor(math.log10(largest or 1)), 1)
    return decimals - 1 if largest < 1 else decimals  # the 0 before the point counts as a digit


def with_interval(estimate: Estimate | None, decimals: int) -> str:
    if estimate is None:
        return "-"
    value, *ends = (f"{x:.{decimals}f}" for x in (estimate.value, *(estimate.interval or ())))
    return f"{value} ({ends[0]} to {ends[1]})" if ends else value


def count_of(runs: int, missing: int) -> str:
    """Returns "8 of 10" if runs are missing, and otherwise just "8"."""
    return f"{runs} of {runs + missing}" if missing else str(runs)
