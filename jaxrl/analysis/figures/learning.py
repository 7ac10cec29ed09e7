"""The figures of how soon runs reach a score, and of the score against the replay ratio."""

import numpy as np
from matplotlib.ticker import PercentFormatter

from jaxrl.analysis import statistics
from jaxrl.analysis.figures.style import (
    Plot,
    XAxis,
    add_legend,
    draw_band,
    draw_points,
    label_axes,
    look,
    looks_of,
    marks_of,
    panels,
    wrapped,
)
from jaxrl.analysis.report import MOST_CURVES, Report


def reach_plot(report: Report) -> Plot:
    """Draws the share of runs that have reached each score, which ends below 1 if some never do."""
    figure, axes = panels(len(report.settings.reach))
    looks = {name: x for name, x in looks_of(report).items() if name in report.reaches}
    axis = XAxis.of(report)
    for index, (panel, score) in enumerate(zip(axes, report.settings.reach, strict=True)):
        for name, style in looks.items():
            reach = report.reaches[name][index]
            xs = np.unique([0, *reach.pooled[np.isfinite(reach.pooled)], reach.followed_to or 0])

            def share(when: statistics.Scores, xs: np.ndarray = xs) -> np.ndarray:
                return 1 - statistics.profile(when, xs)

            when, places = list(reach.when.values()), xs / axis.size
            panel.step(places, share(when), where="post", **style | {"marker": None})
            panel.plot(places[-1:], share(when)[-1:], **marks_of(style))
            if (ends := statistics.interval(share, when, statistics.CURVE_REPETITIONS)) is not None:
                draw_band(panel, places, ends, style, step="post")
        panel.set(ylim=(-0.03, 1.03))
        panel.set_title(wrapped(f"{report.label(report.settings.metric)} of {score:.10g}", 30))
        panel.yaxis.set_major_formatter(PercentFormatter(1))
        axis.set_ticks(panel, len(axes))
    label_axes(figure, axes, axis.label, "Runs that have reached it")
    add_legend(figure, list(looks), list(looks.values()))
    caption = "The share of all runs that have reached a score, with 95% bootstrap bands."
    return Plot("reach", caption, figure)


def ratio_plot(report: Report) -> Plot:
    """Draws the IQM against the replay ratio, with a line through each series."""
    figure, (panel,) = panels(1)
    drawn = sorted(report.ratios, key=lambda x: -len(x.ratios))[:MOST_CURVES]
    for index, series in enumerate(drawn):
        # Series are set slightly apart, so that their bars do not hide each other.
        xs = np.array(series.ratios, float) * 1.03 ** (index - (len(drawn) - 1) / 2)
        estimates = [x.estimates["iqm"] for x in series.summaries]
        panel.plot(xs, [x.value for x in estimates], color=look(index)["color"])
        draw_points(panel, xs, estimates, look(index))
    ratios = sorted({ratio for series in drawn for ratio in series.ratios})
    panel.set_xscale("log")
    panel.set_xticks([float(x) for x in ratios], [str(x) for x in ratios])
    panel.minorticks_off()
    label_axes(figure, [panel], "Replay ratio (updates per transition)", f"{report.heading} (IQM)")
    add_legend(figure, [x.name for x in drawn], [look(index) for index in range(len(drawn))])
    caption = (
        "The score against the replay ratio, with 95% stratified bootstrap intervals. A line joins "
        "methods that differ in nothing else."
    )
    if len(drawn) > 1:
        caption += " Series are shifted slightly sideways, so that their bars do not overlap."
    if len(drawn) < len(report.ratios):
        caption += f" Only the {len(drawn)} longest of {len(report.ratios)} series are drawn."
    return Plot("replay_ratio", caption, figure)
