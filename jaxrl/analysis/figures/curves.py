"""The figures that show metrics over the course of training."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from jaxrl.analysis.bands import ALL_TASKS, Band
from jaxrl.analysis.figures.curve_panel import MOST_RESET_MARKS, Curve, Legend, draw_curves
from jaxrl.analysis.figures.style import (
    OF_A_TABLE,
    Plot,
    XAxis,
    add_legend,
    label_axes,
    looks_of,
    numbered,
    panels,
    wrapped,
)
from jaxrl.analysis.report import Report
from jaxrl.analysis.runs import metric_of_task

_WIDEST_LINEAR_RANGE = 100


class _Panel(NamedTuple):
    title: str
    bands: list[Band | None]  # one for each plotted method; None if it has no curve here
    may_be_logarithmic: bool = False
    shaded_task: str | None = None  # in a sequence, its turns are shaded, and no switch is marked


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
    yield from _tasks_of_sequences(report)
    if report.diagnostics:
        yield from _diagnostics(report)


def _tasks_of_sequences(report: Report) -> Iterator[Plot]:
    """Yields a figure for each sequence, with a panel for the score on each of its tasks."""
    metric, label = report.settings.metric, report.label(report.settings.metric)
    names: dict[str, list[str]] = {}
    for x in report.plotted:
        for sequence, source in x.method.sources.items():
            if source.turns:
                names.setdefault(sequence, []).extend(source.turns.names)
    for number, (sequence, tasks) in enumerate(names.items()):
        every = []
        for task in dict.fromkeys(tasks):
            if bands := _by_task(report, metric_of_task(task, metric)).get(sequence):
                every.append(_Panel(task, bands, shaded_task=task))
        if every:
            what = f"{label} on each task of {sequence}. The mean over seeds"
            yield _plot(numbered("tasks", number), report, every, label, what)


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
        name = numbered("diagnostics", number)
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
    axis, marks = XAxis.of(report), Legend()
    for panel, (title, bands, may_be_logarithmic, shaded) in zip(axes, content, strict=True):
        curves = [Curve(x, axis.places(x), styles[i], i) for i, x in enumerate(bands) if x]
        marks |= draw_curves(panel, curves, len(bands), shaded)
        if may_be_logarithmic:
            _choose_scale(panel, np.concatenate([band.values for band in bands if band]))
        panel.set_title(
            wrapped(title, 60 // min(len(content), 3) + 2), fontsize=8 if len(content) > 9 else 9
        )
        axis.set_ticks(panel, len(content))
        if budget := report.settings.budget:
            panel.set_xlim(0, min(1.03 * budget / axis.size, panel.get_xlim()[1]))
    label_axes(figure, axes, axis.label, label)

    shown = [i for i in range(len(report.plotted)) if any(x.bands[i] for x in content)]
    names, looks = [report.plotted[i].name for i in shown], [styles[i] for i in shown]
    caption = f"{what}, with 95% bootstrap bands where there are several."
    if any(OF_A_TABLE.items() <= style.items() for style in looks):
        caption += " Curves from tables are dashed, with hollow markers."
    if absent := [x.name for x in report.plotted if x.name not in names]:
        caption += f" It was not logged by {'; '.join(absent)}."
    if any((band.runs < band.expected_runs).any() for band in drawn):
        caption += " Dotted where runs are missing; curves.csv has their number at each point."
    if report.settings.smooth > 1:
        caption += f" Each run is averaged over its last {report.settings.smooth} points."
    if any(len(band.resets) > MOST_RESET_MARKS for band in drawn):
        caption += f" A method with more than {MOST_RESET_MARKS} resets has none marked."
    if len(report.plotted) < len(report.summaries):
        best, every = len(report.plotted), len(report.summaries)
        caption += f" Only the {best} best of {every} methods are drawn"
        is_mixed = len({x.method.is_table for x in report.summaries}) > 1
        caption += ", with tables ranked apart." if is_mixed else "."
    add_legend(figure, [*names, *marks], [*looks, *marks.values()])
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
