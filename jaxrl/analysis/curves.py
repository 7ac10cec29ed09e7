"""The figures that show metrics over the course of training."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from jaxrl.analysis.bands import ALL_TASKS, Band
from jaxrl.analysis.looks import OF_A_TABLE, looks_of
from jaxrl.analysis.report import Report
from jaxrl.analysis.style import Plot, add_legend, label_axes, marked_points, panels, wrapped

_ON_TOP: Any = {"zorder": 3, "markeredgecolor": "white", "markeredgewidth": 0.4, "markersize": 4.5}
_RESET_IN_LEGEND = {"color": "0.3", "linestyle": "--", "linewidth": 0.7}
_SPARSE_POINTS = 100
_MOST_RESET_MARKS = 40  # more would hide the curves
_WIDEST_LINEAR_RANGE = 100


class _Panel(NamedTuple):
    title: str
    bands: list[Band | None]  # one for each plotted method; None if it has no curve here
    may_be_logarithmic: bool = False


def curve_plots(report: Report) -> Iterator[Plot]:
    """Yields the figures of each requested metric, over all tasks and by task, then diagnostics."""
    settings = report.settings
    for number, metric in enumerate(dict.fromkeys((settings.metric, *settings.curves))):
        suffix = "_" + re.sub(r"[^\w.-]+", "_", metric) if number else ""
        by_task, label = _by_task(report, metric), report.label(metric)
        if overall := by_task.pop(ALL_TASKS, None):
            what = f"{label}. The interquartile mean of all runs"
            yield _plot(f"aggregate{suffix}", report, [_Panel(ALL_TASKS, overall)], label, what)
        if by_task:
            every = [_Panel(*entry) for entry in by_task.items()]
            yield _plot(f"curves{suffix}", report, every, label, f"{label}. The mean over seeds")
    if report.diagnostics:
        yield from _diagnostics(report)


def _diagnostics(report: Report) -> Iterator[Plot]:
    metric = report.settings.metric
    titles = {metric: report.label(metric)} | report.diagnostics
    tasks = list(_by_task(report, metric))
    # Methods that share no task have no common curve, and each task then gets a figure.
    for number, task in enumerate([ALL_TASKS] if ALL_TASKS in tasks else tasks):
        every = []
        for key, title in titles.items():
            if bands := _by_task(report, key).get(task):
                every.append(_Panel(title, bands, may_be_logarithmic=key != metric))
        how = "The interquartile mean of all runs" if task == ALL_TASKS else "The mean over seeds"
        where = "" if task in ("", ALL_TASKS) else f" on {task}"
        name = f"diagnostics_{number + 1}" if number else "diagnostics"
        yield _plot(name, report, every, "", f"Plasticity diagnostics{where}. {how}")


def _by_task(report: Report, metric: str) -> dict[str, list[Band | None]]:
    of_methods: list[Mapping[str, Band]] = [report.bands[metric][x.name] for x in report.plotted]
    tasks = dict.fromkeys(task for bands in of_methods for task in bands)
    return {task: [bands.get(task) for bands in of_methods] for task in tasks}


def _plot(name: str, report: Report, content: Sequence[_Panel], label: str, what: str) -> Plot:
    """Draws one figure of curves. `label` goes on the y axis, and `what` begins the caption."""
    figure, axes = panels(len(content))
    drawn = [band for panel in content for band in panel.bands if band]
    styles = list(looks_of(report).values())
    is_timed = report.settings.against == "time"
    unit, seconds_in_unit = _time_unit(drawn) if is_timed else (report.steps_label, 0)
    for panel, (title, bands, may_be_logarithmic) in zip(axes, content, strict=True):
        for index, band in enumerate(bands):
            if band:
                xs = band.seconds / seconds_in_unit if seconds_in_unit else band.steps
                _draw_band(
                    panel, xs, band, styles[index], marked_points(len(xs), index, len(bands))
                )
        if may_be_logarithmic:
            _choose_scale(panel, np.concatenate([band.values for band in bands if band]))
        panel.set_title(
            wrapped(title, 60 // min(len(content), 3) + 2), fontsize=8 if len(content) > 9 else 9
        )
        most_ticks = 4 if len(content) > 1 else 7
        panel.xaxis.set_major_locator(MaxNLocator(most_ticks, steps=[1, 2, 5, 10]))
        if not seconds_in_unit:
            panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    label_axes(figure, axes, unit, label)

    shown = [i for i in range(len(report.plotted)) if any(x.bands[i] for x in content)]
    names, looks = [report.plotted[i].name for i in shown], [styles[i] for i in shown]
    caption = f"{what}, with 95% bootstrap bands where there are several."
    if any(OF_A_TABLE.items() <= style.items() for style in looks):
        caption += " Curves from tables are dashed, with hollow markers."
    if absent := [x.name for x in report.plotted if x.name not in names]:
        caption += f" It was not logged by {'; '.join(absent)}."
    if any((band.runs < band.expected_runs).any() for band in drawn):
        names, looks = [*names, "some runs missing"], [*looks, {"color": "0.3", "linestyle": ":"}]
        caption += " Dotted where runs are missing; curves.csv has their number at each point."
    if report.settings.smooth > 1:
        caption += f" Each run is averaged over its last {report.settings.smooth} points."
    if any(map(_marked_resets, drawn)):
        # Not plain "reset", which is what users call the method that has them.
        names, looks = [*names, "time of a reset"], [*looks, _RESET_IN_LEGEND]
    if any(len(band.resets) > _MOST_RESET_MARKS for band in drawn):
        caption += f" A method with more than {_MOST_RESET_MARKS} resets has none marked."
    if len(report.plotted) < len(report.summaries):
        best, every = len(report.plotted), len(report.summaries)
        caption += f" Only the {best} best of {every} methods are drawn"
        is_mixed = len({x.method.is_table for x in report.summaries}) > 1
        caption += ", with tables ranked apart." if is_mixed else "."
    add_legend(figure, names, looks)
    return Plot(name, caption, figure)


def _choose_scale(panel: Axes, values: np.ndarray) -> None:
    """Uses a logarithmic axis for a wide range, so that one exploding curve flattens no others."""
    typical = np.median(np.abs(values))
    if values.min() > 0 and values.max() > _WIDEST_LINEAR_RANGE * values.min() > 0:
        panel.set_yscale("log")
        # The default labels are math text, which `style.RC` turns off.
        panel.yaxis.set_major_formatter("{x:g}")
    elif np.abs(values).max() > _WIDEST_LINEAR_RANGE * typical > 0:
        panel.set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(typical)))
        panel.yaxis.set_major_formatter("{x:g}")
    panel.minorticks_off()


def _time_unit(bands: Sequence[Band]) -> tuple[str, int]:
    """Returns the label of the time axis, and the number of seconds in its unit."""
    longest = max(np.nanmax(band.seconds, initial=0) for band in bands)
    if longest > 10_000:
        return "Wall time (h)", 3600
    if longest > 300:
        return "Wall time (min)", 60
    return "Wall time (s)", 1


def _draw_band(
    panel: Axes, xs: np.ndarray, band: Band, style: dict[str, Any], marked: slice
) -> None:
    """Draws a curve, with markers at the `marked` points. It is dotted where runs are missing."""
    colour, is_whole = style["color"], band.runs == band.expected_runs
    panel.fill_between(xs, band.low, band.high, color=colour, alpha=0.18, linewidth=0)
    line = {"color": colour, "linewidth": 1.3 if len(xs) <= _SPARSE_POINTS else 0.7}
    panel.plot(
        xs, np.where(is_whole, band.values, np.nan), linestyle=style.get("linestyle"), **line
    )
    # The dotted line reaches one point further on each side, so that it joins the solid one.
    is_partial = np.convolve(~is_whole, [1, 1, 1])[1:-1] > 0
    panel.plot(xs, np.where(is_partial, band.values, np.nan), linestyle=":", **line)
    edge = {"markeredgecolor": colour, "markeredgewidth": 0.8} if "markerfacecolor" in style else {}
    panel.plot(xs[marked], band.values[marked], **style | _ON_TOP | edge | {"linestyle": "none"})
    if len(xs) == 1:  # a band needs two points
        panel.vlines(xs, band.low, band.high, color=colour)
    for x in np.interp(_marked_resets(band), band.steps, xs):
        panel.axvline(x, color=colour, linestyle="--", linewidth=0.6, alpha=0.6, zorder=1)


def _marked_resets(band: Band) -> list[int]:
    if len(band.resets) > _MOST_RESET_MARKS:
        return []
    return [step for step in band.resets if step <= band.steps[-1]]
