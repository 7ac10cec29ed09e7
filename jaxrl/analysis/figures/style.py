"""How figures look: sized for a paper's column width, and legible without colour vision."""

import itertools
import math
import re
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from jaxrl.analysis.bands import Band
from jaxrl.analysis.branches import trunk_of
from jaxrl.analysis.report import MOST_CURVES, Report
from jaxrl.analysis.summary import Estimate
from jaxrl.system.console import display_width, printable

# Okabe and Ito's palette, with a grey for its yellow, which is too pale for a line.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#888888")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
PAGE_INCHES = 7.0
RC: Any = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e6e6",
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,  # a name with two $ would otherwise become a formula
    "text.usetex": False,
}
ON_TOP: Any = {"zorder": 3, "markeredgecolor": "white", "markeredgewidth": 0.4, "markersize": 4.5}
OF_A_TABLE: dict[str, Any] = {"linestyle": (0, (4, 1.5)), "markerfacecolor": "white"}
_MARKERS_PER_LINE = 6


class Plot(NamedTuple):
    name: str  # the name of its files, without .png or .pdf
    caption: str
    figure: Figure


def look(index: int) -> dict[str, Any]:
    """Returns the colour and the marker of line number `index`."""
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


def marked_points(points: int, index: int, lines: int) -> slice:
    """Chooses the few points that get a marker on line `index` of `lines`, staggered by line."""
    every = max(points // _MARKERS_PER_LINE, 1)
    return slice(every * index // lines, None, every)


def numbered(name: str, index: int) -> str:
    """Returns the name of a figure of which there may be several: `name`, then `name_2`."""
    return f"{name}_{index + 1}" if index else name


def marks_of(style: dict[str, Any]) -> dict[str, Any]:
    """Returns the options for a line's markers alone, which are drawn over all lines."""
    is_hollow = "markerfacecolor" in style
    edge = {"markeredgecolor": style["color"], "markeredgewidth": 0.8} if is_hollow else {}
    return dict(style | ON_TOP | edge | {"linestyle": "none"})


def draw_band(panel: Axes, xs: np.ndarray, ends: Any, style: dict[str, Any], **more: Any) -> None:
    """Shades the area between the lower and the upper `ends`, `(2, points)`."""
    panel.fill_between(xs, *ends, color=style["color"], alpha=0.18, linewidth=0, **more)


def draw_line(
    panel: Axes, xs: np.ndarray, estimates: Sequence[Estimate], style: dict[str, Any]
) -> None:
    """Draws estimates as a line, and their intervals as a band."""
    values, *ends = _columns(estimates)
    draw_band(panel, xs, ends, style)
    panel.plot(xs, values, **style, markevery=[])
    panel.plot(xs, values, **marks_of(style))


def draw_points(
    panel: Axes, xs: np.ndarray, estimates: Sequence[Estimate], style: dict[str, Any]
) -> None:
    """Draws estimates as points, and their intervals as bars with caps."""
    values, low, high = _columns(estimates)
    bars: Any = {"fmt": "none", "color": style["color"], "linewidth": 1.1, "capsize": 2.5}
    # About the interval's middle, since a percentile interval need not hold its estimate.
    panel.errorbar(xs, (low + high) / 2, (high - low) / 2, **bars)
    panel.plot(xs, values, **marks_of(style))


def _columns(estimates: Sequence[Estimate]) -> np.ndarray:
    """Returns the values, the lower ends and the upper ends, `(3, estimates)`."""
    return np.array([(x.value, *(x.interval or (np.nan, np.nan))) for x in estimates]).T


def label_axes(figure: Figure, axes: Sequence[Axes], x: str, y: str) -> None:
    if len(axes) == 1:
        axes[0].set(xlabel=x, ylabel=wrapped(y, 40))
        return
    figure.supxlabel(x, fontsize="medium")
    if y:
        figure.supylabel(wrapped(y, 36), fontsize="medium")


def wrapped(text: str, width: int) -> str:
    """Wraps text into lines of at most `width`, breaking at spaces and after underscores."""
    # textwrap breaks after hyphens. So real ones are hidden, and each underscore gets a stand-in.
    text = printable(text)
    characters = max(width * len(text) // max(display_width(text), 1), 1)
    pieces = textwrap.wrap(text.replace("-", "\0").replace("_", "_-"), characters)
    return "\n".join(pieces).replace("-", "").replace("\0", "-")


def panels(count: int) -> tuple[Figure, list[Axes]]:
    """Returns a figure with `count` panels in rows."""
    if count == 4:
        columns = 2
    elif count <= 9:
        columns = min(count, 3)
    else:
        columns = 4
    rows, height = math.ceil(count / columns), {1: 3.0, 2: 2.4, 3: 1.9, 4: 1.6}[columns]
    width = PAGE_INCHES if count > 1 else 5.0
    figure = Figure((width, rows * height), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, n + 1) for n in range(count)]


def add_legend(figure: Figure, names: Sequence[str], looks: Sequence[dict[str, Any]]) -> None:
    """Adds a legend above the panels, and makes the figure taller so that they keep their size."""
    width, height = figure.get_size_inches()
    endings = (" (from a table)" if OF_A_TABLE.items() <= x.items() else "" for x in looks)
    labels = [wrapped(name + x, int(13 * width)) for name, x in zip(names, endings, strict=True)]
    longest = max(display_width(line) for label in labels for line in label.splitlines() or [""])
    columns = max(min(int(width / (0.07 * longest + 0.55)), len(labels)), 1)
    lines = math.ceil(len(labels) / columns) * max(label.count("\n") + 1 for label in labels)
    figure.set_size_inches(width, height + 0.18 * lines)
    handles = [Line2D([], [], **style) for style in looks]
    figure.legend(handles, labels, loc="outside upper center", ncols=columns)


def looks_of(report: Report) -> dict[str, dict[str, Any]]:
    """Returns each plotted method's colour, marker and line, which are the same in every figure.

    Beside other results, a table's methods are dashed. One that is named after another method, as
    `bro_utd10` is after `BRO`, takes that method's colour and marker. If several trunks have one
    branch each, a branch takes its trunk's colour, with a line of dashes and dots.
    """
    looks, methods = _own_looks(report), [x.method for x in report.plotted]
    trunks = {x.name: y["trunk"] for x in methods for y in trunk_of(x, methods).values()}
    roots = set(trunks.values()) - {None, *trunks}
    if len(roots) == len(trunks) > 1:
        for branch, trunk in trunks.items():
            looks[branch] |= {"color": looks[trunk]["color"], "linestyle": "-."}
    return looks


def _own_looks(report: Report) -> dict[str, dict[str, Any]]:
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


class XAxis(NamedTuple):
    """The x axis of the figures that follow training: steps, updates or wall time."""

    against: str
    label: str
    size: int = 1  # of the label's unit, in seconds if that is a time

    @classmethod
    def of(cls, report: Report) -> Self:
        against = report.settings.against
        if against != "time":
            return cls(against, report.unit.capitalize())
        runs = (run for x in report.plotted for _, run in x.method.runs())
        longest = max((x for run in runs for x in run.seconds.values()), default=0)
        if longest > 10_000:
            return cls(against, "Wall time (h)", 3600)
        if longest > 300:
            return cls(against, "Wall time (min)", 60)
        return cls(against, "Wall time (s)")

    def places(self, band: Band) -> np.ndarray:
        """Returns where a curve's points lie, `(points,)`."""
        if self.against == "time":
            return band.seconds / self.size
        return band.updates if self.against == "updates" else band.steps

    def set_ticks(self, panel: Axes, panels: int) -> None:
        panel.xaxis.set_major_locator(MaxNLocator(4 if panels > 1 else 7, steps=[1, 2, 5, 10]))
        if self.against != "time":
            panel.xaxis.set_major_formatter(EngFormatter(sep=""))
