"""Gives each plotted method its colour, marker and line, which are the same in every figure."""

import itertools
import re
from typing import Any

from jaxrl.analysis.report import MOST_CURVES, Report
from jaxrl.analysis.style import look

OF_A_TABLE: dict[str, Any] = {"linestyle": (0, (4, 1.5)), "markerfacecolor": "white"}


def looks_of(report: Report) -> dict[str, dict[str, Any]]:
    """Returns matplotlib's options for each plotted method, in the order of the legend.

    Beside other results, a table's methods are dashed. One that is named after another method, as
    `bro_utd10` is after `BRO`, takes that method's colour and marker.
    """
    names = [x.name for x in report.plotted]
    tables = [x.name for x in report.plotted if x.method.is_table]
    if len(tables) in (0, len(names)):
        return {name: look(index) for index, name in enumerate(names)}
    others = [name for name in names if name not in tables]
    indices: dict[str, int] = {}  # of the tables' looks
    for table in tables:
        beginnings = list(itertools.accumulate(_words(table)))
        alike = (i for i, name in enumerate(others) if "".join(_words(name)) in beginnings)
        if free := [index for index in alike if index not in indices.values()]:
            indices[table] = free[0]
    # The remaining tables first take the colours that no other method has.
    every = [*range(len(others), MOST_CURVES), *range(len(others))]
    spare = [index for index in every if index not in indices.values()]
    indices |= zip([x for x in tables if x not in indices], spare, strict=False)
    return {
        name: look(indices[name]) | OF_A_TABLE if name in indices else look(others.index(name))
        for name in names
    }


def _words(name: str) -> list[str]:
    """Splits a method's name into words, without the path that tells it from its namesakes."""
    return re.split(r"[\W_]+", re.sub(r"^.*/|\.[ct]sv$", "", name.lower()))
