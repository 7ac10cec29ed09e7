"""The tables of branches, the speed of learning, replay ratios and diagnostics."""

import math
from collections.abc import Iterator

from jaxrl.analysis.cells import Table, count_of, decimals_for, with_interval
from jaxrl.analysis.report import Report
from jaxrl.analysis.speed import Reach
from jaxrl.analysis.summary import Aggregates


def learning_tables(report: Report, decimals: int, with_diagnostics: bool) -> Iterator[Table]:
    """Yields those of the tables that the results allow. Scores get `decimals` decimals."""
    if report.differences:
        yield _differences(report, decimals)
    if report.areas:
        yield _areas(report, decimals)
    if report.settings.reach:
        yield _reaches(report)
    if report.ratios:
        yield _ratios(report, decimals)
    if with_diagnostics and any(report.readings.values()):
        yield _diagnostics(report)


def _place(report: Report, value: float) -> str:
    """Formats a place on the x axis."""
    if math.isinf(value):
        return "not reached"
    return f"{value:,.1f}" if report.settings.against == "time" else f"{value:,.0f}"


def _runs(aggregates: Aggregates) -> str:
    return count_of(aggregates.runs, aggregates.missing)


def _differences(report: Report, decimals: int) -> Table:
    rows = [["X", "Y", f"Same up to {report.axis.noun}", "Seeds", "Mean of X - Y"]]
    for x in report.differences:
        mean = with_interval(x.mean, decimals)
        rows.append([x.method, x.other, f"{x.shared_until:,}", str(x.pairs), mean])
    return Table("Differences between branches of one trunk, within each seed", rows, 2)


def _areas(report: Report, decimals: int) -> Table:
    start, end, *_ = next(iter(report.areas.values()))
    # At the scored step, the first table has the scores already.
    with_end = report.settings.against != "steps" or report.settings.budget is not None
    rows = [["Method", "Runs", "IQM", "Mean"]]
    if with_end:
        rows[0].append(f"IQM score at {_place(report, end)}")
    for name, x in report.areas.items():
        estimates = [x.height.iqm, x.height.mean, *([x.at_end.iqm] if with_end else [])]
        rows.append([name, _runs(x.height), *(with_interval(y, decimals) for y in estimates)])
    stretch = f"{_place(report, start)} to {_place(report, end)} {report.unit}"
    return Table(f"Area under the curve from {stretch}, divided by that width", rows)


def _reaches(report: Report) -> Table:
    def cells(x: Reach) -> list[str]:
        median, *ends = (_place(report, y) for y in (x.median.value, *(x.median.interval or ())))
        if ends and math.isfinite(min(x.median.interval or ())):
            median += f" ({ends[0]} to {ends[1]})"
        followed = "-" if x.followed_to is None else _place(report, x.followed_to)
        return [f"{x.reached} of {len(x.pooled)}", with_interval(x.share, 2), median, followed]

    rows = [["Score", "Method", "Reached by", "Share", "Median", "Others ran to"]]
    for index, score in enumerate(report.settings.reach):
        rows += ([f"{score:.10g}", k, *cells(own[index])] for k, own in report.reaches.items())
    what = report.label(report.settings.metric).lower()
    return Table(f"{report.unit.capitalize()} until the {what} first reaches a score", rows, 2)


def _ratios(report: Report, decimals: int) -> Table:
    rows = [["Series", "Method", "Replay ratio", "IQM", "Mean"]]
    for series in report.ratios:
        for ratio, x in zip(series.ratios, series.summaries, strict=True):
            cells = (with_interval(x.estimates[name], decimals) for name in ("iqm", "mean"))
            rows.append([series.name, x.name, str(ratio), *cells])
    return Table(f"{report.heading}, by updates per transition", rows, 2)


def _diagnostics(report: Report) -> Table:
    rows = [["Measure", "Method", report.axis.noun.capitalize(), "Runs", "IQM", "Mean"]]
    for metric, title in report.diagnostics.items():
        readings = {name: own[metric] for name, own in report.readings.items() if metric in own}
        decimals = decimals_for(
            x.aggregates.mean.value for x in readings.values() if x.aggregates.mean
        )
        for name, (step, x) in readings.items():
            cells = (with_interval(estimate, decimals) for estimate in (x.iqm, x.mean))
            rows.append([title, name, f"{step:,}", _runs(x), *cells])
    return Table("Diagnostics, as last measured by the scored step", rows, 2)
