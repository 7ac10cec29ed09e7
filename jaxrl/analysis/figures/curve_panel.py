"""Draws the curves of one panel, with their resets, switches of task and branch steps."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from jaxrl.analysis.bands import Band
from jaxrl.analysis.figures.style import draw_band, marked_points, marks_of

MOST_RESET_MARKS = 40  # more would hide the curves
_SPARSE_POINTS = 100
_MISSING = {"color": "0.3", "linestyle": ":"}
_RESET = {"color": "0.3", "linestyle": "--", "linewidth": 0.7}
_SWITCH: Any = {"color": "0.65", "linewidth": 0.6}
_TURN = {"color": "0.88", "linewidth": 7, "solid_capstyle": "butt"}
_TRUNK = {"color": "0.45"}
_FORK: Any = {"marker": "o", "markerfacecolor": "white", "color": "black", "linestyle": "none"}

Legend = dict[str, dict[str, Any]]  # the look of each kind of mark that was drawn, by its name


class Curve(NamedTuple):
    band: Band
    xs: np.ndarray  # where its points lie, (points,)
    style: dict[str, Any]
    number: int  # among the figure's lines, which staggers their markers

    def place_of(self, steps: Any) -> np.ndarray:
        """Returns where steps lie on the x axis. Between two points, that is interpolated."""
        return np.asarray(np.interp(steps, np.append(0, self.band.steps), np.append(0, self.xs)))

    def point_by(self, step: int) -> int:
        """Returns the index of the last point at or before a step, or 0 if there is none."""
        return max(int(np.searchsorted(self.band.steps, step, "right")) - 1, 0)


def draw_curves(panel: Axes, curves: Sequence[Curve], lines: int, shaded: str | None) -> Legend:
    """Draws curves and their marks, and returns what the legend must explain.

    Args:
        panel: Where to draw.
        curves: The curves. A branch has its own colour only from where it leaves its trunk.
        lines: How many lines the figure has.
        shaded: A task of a sequence, whose turns are then shaded in place of marks at switches.
    """
    legend: Legend = {}
    for curve in curves:
        band, fork = curve.band, curve.band.lineage.branch_step
        first = 0 if fork is None else curve.point_by(fork)
        _draw_part(panel, curve, slice(first, None), curve.style)
        marked = marked_points(len(curve.xs) - first, curve.number, lines)
        xs, values = curve.xs[first:][marked], band.values[first:][marked]
        panel.plot(xs, values, **marks_of(curve.style))
        if (band.runs < band.expected_runs).any():
            legend["some runs missing"] = _MISSING
        resets = [x for x in band.resets if (fork or 0) <= x <= band.steps[-1]]
        for x in curve.place_of(resets if len(band.resets) <= MOST_RESET_MARKS else []):
            colour = curve.style["color"]
            panel.axvline(x, color=colour, linestyle="--", linewidth=0.6, alpha=0.6, zorder=1)
            # Not plain "reset", which is what users call the method that has them.
            legend["time of a reset"] = _RESET
    return legend | _draw_trunks(panel, curves) | _mark_turns(panel, curves, shaded)


def _draw_part(panel: Axes, curve: Curve, part: slice, style: dict[str, Any]) -> None:
    """Draws some of a curve's points with their band. It is dotted where runs are missing."""
    band, colour = curve.band, style["color"]
    xs, values, low, high = (x[part] for x in (curve.xs, band.values, band.low, band.high))
    is_whole = band.runs[part] == band.expected_runs
    draw_band(panel, xs, (low, high), style)
    line = {"color": colour, "linewidth": 1.3 if len(curve.xs) <= _SPARSE_POINTS else 0.7}
    panel.plot(xs, np.where(is_whole, values, np.nan), linestyle=style.get("linestyle"), **line)
    # The dotted line reaches one point further on each side, so that it joins the solid one.
    is_partial = np.convolve(~is_whole, [1, 1, 1])[1:-1] > 0
    panel.plot(xs, np.where(is_partial, values, np.nan), linestyle=":", **line)
    if len(xs) == 1:  # a band needs two points
        panel.vlines(xs, low, high, color=colour)


def _draw_trunks(panel: Axes, curves: Sequence[Curve]) -> Legend:
    """Marks where each branch leaves its trunk, and draws in grey any trunk that has no curve."""
    legend: Legend = {}
    drawn = [x.band for x in curves if x.band.lineage.branch_step is None]
    branches = [(fork, x) for x in curves if (fork := x.band.lineage.branch_step) is not None]
    for fork, curve in sorted(branches, key=lambda pair: pair[0]):
        band = curve.band
        shared = (min(band.lineage.shared_with(x.lineage) or 0, x.steps[-1]) for x in drawn)
        first, last = curve.point_by(max(shared, default=0)), curve.point_by(fork)
        if first < last:
            _draw_part(panel, curve, slice(first, last + 1), _TRUNK)
            legend["shared trunk"] = _TRUNK
        if band.steps[0] <= fork:
            panel.plot(curve.xs[last], band.values[last], zorder=4, markersize=5, **_FORK)
            legend["last point on the trunk"] = _FORK
        drawn.append(band)
    return legend


def _mark_turns(panel: Axes, curves: Sequence[Curve], shaded: str | None) -> Legend:
    """Draws a line at each switch, or shades one task's turns.

    Marks are grey if curves share them. Against time or updates they may not, and then each curve
    has its own, in its colour.
    """
    colours: dict[tuple[float, float], list[str]] = {}
    sequences = [(x, x.band.turns) for x in curves if x.band.turns]
    for curve, turns in sequences:
        for name, start, end in zip(turns.names, turns.starts, turns.ends, strict=True):
            if start < curve.band.steps[-1] and (name == shaded if shaded else start):
                left, right = curve.place_of([start, end if shaded else start])
                colours.setdefault((left, right), []).append(curve.style["color"])
    for (left, right), own in colours.items():
        is_shared = len(own) > 1 or len(sequences) == 1
        if shaded:
            shade: Any = {"color": "0.5" if is_shared else own[0], "alpha": 0.22, "linewidth": 0}
            panel.axvspan(left, right, zorder=0, **shade)
        else:
            panel.axvline(left, zorder=0.9, **_SWITCH | ({} if is_shared else {"color": own[0]}))
    if not colours:
        return {}
    panel.grid(False, axis="x")
    return {"being trained": _TURN} if shaded else {"switch of task": _SWITCH}
