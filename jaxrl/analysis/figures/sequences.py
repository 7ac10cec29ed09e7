"""The figures of the score on each task of a sequence, against its position."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxrl.analysis.figures.style import (
    PAGE_INCHES,
    Plot,
    add_legend,
    draw_line,
    draw_points,
    looks_of,
    numbered,
    wrapped,
)
from jaxrl.analysis.report import Report
from jaxrl.analysis.sequences import SequenceScores, Trend
from jaxrl.analysis.tables import few_in_words

_FROM_SCRATCH: dict[str, Any] = {"color": "0.35", "linestyle": "--", "linewidth": 1.0}
_SHADE = "#f2f2f2"
_MOST_TICKS = 20


def position_plots(report: Report) -> Iterator[Plot]:
    """Yields two figures for each sequence: of each turn's mean score, and of that at its end."""
    plotted = {x.name for x in report.plotted}
    for number, (name, every) in enumerate(report.sequences.items()):
        scores = [x for x in every if x.method in plotted]
        if max((len(x.names) for x in scores), default=0) < 2:
            continue
        label = report.label(report.settings.metric)
        where = f" of {name}" if len(report.sequences) > 1 else ""
        how = (
            "Means over seeds, with 95% bootstrap intervals. On the right, each seed is first "
            "averaged over the shaded tasks."
        )
        figure = _figure(report, scores, True, f"{label} while trained")
        what = f"{label} on each task{where}, averaged over the evaluations during its turn."
        yield Plot(numbered("positions", number), f"{what} {how}", figure)
        if any(not np.array_equal(x.during.scores, x.at_end.scores) for x in scores):
            figure = _figure(report, scores, False, f"{label} at the end of the task")
            what = f"{label} on each task{where}, at the end of its turn."
            yield Plot(numbered("positions_at_end", number), f"{what} {how}", figure)


def _figure(report: Report, scores: Sequence[SequenceScores], during: bool, label: str) -> Figure:
    figure = Figure((PAGE_INCHES, 2.8), layout="constrained")
    along, ends = figure.subplots(1, 2, sharey=True, width_ratios=(3.2, 1))
    names, looks = [x.method for x in scores], [looks_of(report)[x.method] for x in scores]
    longest = max(scores, key=lambda x: len(x.names))
    count = len(longest.names)
    for index, (x, look) in enumerate(zip(scores, looks, strict=True)):
        trend: Trend = x.during if during else x.at_end
        skipped = max(_shared_turns(report, x, scores) - 1, 0)  # a branch begins on its trunk
        draw_line(along, np.arange(skipped, len(x.names)) + 1, trend.each[skipped:], look)
        shift = (index - (len(scores) - 1) / 2) * min(0.18, 0.7 / len(scores))
        draw_points(ends, np.arange(2) + shift, [trend.first, trend.last], look)
    if during and longest.from_scratch:
        draw_line(along, np.arange(count) + 1, longest.from_scratch, _FROM_SCRATCH)
        names, looks = [*names, "each task from scratch"], [*looks, _FROM_SCRATCH]
    for first in (1, count - longest.few + 1):
        along.axvspan(first - 0.5, first + longest.few - 0.5, color=_SHADE, linewidth=0, zorder=0)
    along.set(xlim=(0.5, count + 0.5), xlabel="Position of the task in the sequence")
    along.set_ylabel(wrapped(label, 40))
    along.xaxis.set_major_locator(MaxNLocator(_MOST_TICKS, integer=True, steps=[1, 2, 5, 10]))
    few = few_in_words(scores)
    ends.set_xticks([0, 1], [f"First\n{few}", f"Last\n{few}"])
    ends.set(xlim=(-0.55, 1.55), facecolor=_SHADE)
    ends.spines["left"].set_visible(False)
    ends.tick_params(length=0)
    for panel in (along, ends):
        panel.grid(False, axis="x")
        panel.grid(axis="y", color="#dedede", linewidth=0.6)
    add_legend(figure, names, looks)
    return figure


def _shared_turns(report: Report, ours: SequenceScores, scores: Sequence[SequenceScores]) -> int:
    """Returns how many of a branch's first turns are also those of its trunk, if that is drawn."""
    methods = {x.name: x.method for x in report.summaries}
    source = methods[ours.method].sources[ours.sequence]
    if not (source.turns and source.lineage.forks):
        return 0
    parent, step = source.lineage.forks[0]
    trunks = (x for x in scores if methods[x.method].sources[x.sequence].lineage.id == parent)
    drawn = max((len(x.names) for x in trunks), default=0)
    return min(len(source.turns.finished_by(step).names), drawn, len(ours.names))
