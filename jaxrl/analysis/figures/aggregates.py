"""The figures that compare the methods' scores at the scored step."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxrl.analysis import statistics
from jaxrl.analysis.deployment import RANKINGS
from jaxrl.analysis.figures.style import (
    PAGE_INCHES,
    Plot,
    add_legend,
    draw_band,
    label_axes,
    look,
    looks_of,
    marked_points,
    panels,
    wrapped,
)
from jaxrl.analysis.report import Report
from jaxrl.analysis.summary import TITLES, Estimate

_OTHERS = {"color": "#555555", "marker": "o"}  # for methods beyond those that have curves
_LABEL_WIDTH = 34


def _ranges(labels: Sequence[str], columns: int) -> tuple[Figure, list[Axes]]:
    """Returns an empty figure with `columns` panels side by side, and a row for each label."""
    lines = max(label.count("\n") + 1 for label in labels)
    height = 0.8 + len(labels) * (0.1 + 0.13 * lines)
    figure = Figure((PAGE_INCHES if columns > 1 else 5.5, height), layout="constrained")
    axes = list(figure.subplots(1, columns, sharey=True, squeeze=False)[0])
    axes[0].set_yticks(range(len(labels)), labels)
    axes[0].set_ylim(len(labels) - 0.5, -0.5)
    for panel in axes:
        panel.grid(False, axis="y")
        panel.tick_params(axis="y", length=0)
        panel.xaxis.set_major_locator(MaxNLocator(3 if columns > 1 else 5, steps=[1, 2, 5, 10]))
    return figure, axes


def _draw_estimate(panel: Axes, row: int, estimate: Estimate, style: Mapping[str, Any]) -> None:
    if estimate.interval:
        panel.hlines(row, *estimate.interval, color=style["color"], linewidth=6, alpha=0.4)
    panel.plot([estimate.value], [row], markersize=5, **style)


def _looks(report: Report) -> dict[str, dict[str, Any]]:
    plotted = looks_of(report)
    return {x.name: plotted.get(x.name, _OTHERS) for x in report.summaries}


def interval_plot(report: Report) -> Plot:
    scored, looks = [x for x in report.summaries if x.scores], _looks(report)
    names = report.aggregates
    figure, axes = _ranges([wrapped(x.name, _LABEL_WIDTH) for x in scored], len(names))
    for panel, name in zip(axes, names, strict=True):
        panel.set_title(TITLES[name])
        for row, x in enumerate(scored):
            _draw_estimate(panel, row, x.estimates[name], looks[x.name])
    figure.supxlabel(wrapped(report.heading, 90), fontsize="medium")
    caption = "Aggregates with 95% stratified bootstrap intervals."
    if "median" in names:
        caption += " Mean and median are over tasks."
    return Plot("intervals", caption, figure)


def improvement_plot(report: Report) -> Plot:
    firsts = [wrapped(first, _LABEL_WIDTH) for first, _ in report.improvements]
    seconds = [wrapped(second, _LABEL_WIDTH) for _, second in report.improvements]
    longest_first, longest_second = max(map(len, firsts)), max(map(len, seconds))
    figure, (panel,) = _ranges(firsts if longest_first >= longest_second else seconds, 1)
    characters = min(longest_first, _LABEL_WIDTH) + min(longest_second, _LABEL_WIDTH)
    figure.set_figwidth(3.5 + 0.065 * characters)
    panel.set_yticks(range(len(firsts)), firsts)
    right = panel.secondary_yaxis("right")
    right.set_yticks(range(len(seconds)), seconds)
    right.tick_params(length=0)
    for row, ((first, _), estimate) in enumerate(report.improvements.items()):
        _draw_estimate(panel, row, estimate, _looks(report)[first])
    panel.axvline(0.5, color="0.3", linewidth=0.8)
    panel.set(xlim=(-0.03, 1.03), xticks=[0, 0.25, 0.5, 0.75, 1], xlabel="P(left beats right)")
    caption = "The chance that a run of one method beats a run of the other, on the same task."
    return Plot("improvement", caption, figure)


def profile_plot(report: Report) -> Plot:
    figure, (panel,) = panels(1)
    scored, looks = [x for x in report.plotted if x.scores], _looks(report)
    pooled = np.concatenate([scores for x in scored for scores in x.scores.values()])
    margin = 0.02 * (np.ptp(pooled) or 1)
    thresholds = np.linspace(pooled.min() - margin, pooled.max() + margin, 201)
    profile = functools.partial(statistics.profile, thresholds=thresholds)
    for index, x in enumerate(scored):
        scores, style = list(x.scores.values()), looks[x.name]
        marked = marked_points(len(thresholds), index, len(scored))
        panel.plot(thresholds, profile(scores), markevery=marked, **style)
        if (ends := statistics.interval(profile, scores, statistics.CURVE_REPETITIONS)) is not None:
            draw_band(panel, thresholds, ends, style)
    panel.set(xlabel=wrapped(f"{report.heading}, τ", 70), ylabel="Share of runs above τ")
    add_legend(figure, [x.name for x in scored], [looks[x.name] for x in scored])
    return Plot("profiles", "Performance profiles, with pointwise 95% bootstrap bands.", figure)


def deployment_plot(report: Report) -> Plot:
    figure, axes = panels(len(report.deployments))
    tasks = {x.task for x in report.deployments}
    for panel, x in zip(axes, report.deployments, strict=True):
        budgets = np.arange(1, len(x.expected) + 1)
        ends = np.clip([x.expected - x.deviation, x.expected + x.deviation], *x.extremes)
        draw_band(panel, budgets, ends, look(0))
        marked = marked_points(len(budgets), 0, 1)
        curves = [x.expected, *(x.ranked.get(title) for title in RANKINGS)]
        for index, best in enumerate(curves):
            if best is not None:
                # The curves often coincide, so their markers are hollow and differ in size.
                marks: Any = {"markerfacecolor": "none", "markersize": 9 - 1.7 * index}
                panel.plot(budgets, best, markevery=marked, **marks, **look(index))
        title = x.search if len(tasks) == 1 else f"{x.search}, {x.task}"
        panel.set_title(wrapped(title, 60 // min(len(axes), 3) + 2))
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    best_score = f"Best {report.label(report.settings.metric).lower()}"
    label_axes(figure, axes, "Policies deployed", best_score)
    names = ["chosen uniformly", *(f"ranked by {title}" for title in RANKINGS)]
    drawn = {title for x in report.deployments for title in x.ranked}
    used = [0, *(index for index, title in enumerate(RANKINGS, 1) if title in drawn)]
    add_legend(figure, [names[i] for i in used], [look(i) | {"mfc": "none"} for i in used])
    caption = (
        "Expected Online Performance. The band is the standard deviation under uniform choice, "
        "which draws with replacement. Rankings use held-out data only."
    )
    return Plot("deployment", caption, figure)
