"""Builds a report's tables, and formats them as text and as LaTeX."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from jaxrl.analysis import statistics
from jaxrl.analysis.report import Report
from jaxrl.analysis.sequences import SequenceScores
from jaxrl.analysis.speed import Reach
from jaxrl.analysis.summary import TITLES, Aggregates, Estimate, Summary
from jaxrl.schedules import in_words, is_schedule
from jaxrl.system.console import aligned, printable

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # or `\\` reads them as options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}
_MOST_TASKS_UNASKED = 12
_BUDGETS = (1, 2, 3, 5, 10, 20, 50, 100)
_TRANSFER_DECIMALS = 3


class Table(NamedTuple):
    title: str
    rows: list[list[str]]  # the first is the header
    text_columns: int = 1  # how many leading columns hold text; the others hold numbers


def tables_of(report: Report, with_tasks: bool) -> list[Table]:
    """Returns the report's tables.

    `with_tasks` adds the long ones: every task, every turn of a sequence, and the diagnostics.
    """
    decimals = _decimals_for(y for x in report.summaries for z in x.scores.values() for y in z)
    tables = [_aggregates(report, decimals), *_sequences(report, with_turns=with_tasks)]
    if report.differences:
        tables.append(_differences(report, decimals))
    if report.improvements:
        rows = [[x, y, _with_interval(p, 2)] for (x, y), p in report.improvements.items()]
        title = "The chance that a run of X beats a run of Y on the same task"
        tables.append(Table(title, [["X", "Y", "P(X beats Y)"], *rows], 2))
    if report.areas:
        tables.append(_areas(report, decimals))
    if report.settings.reach:
        tables.append(_reaches(report))
    if report.ratios:
        tables.append(_ratios(report, decimals))
    if (with_tasks or report.settings.diagnostics) and any(report.readings.values()):
        tables.append(_diagnostics(report))
    if report.deployments:
        tables.append(_deployments(report, decimals))
    tasks = list(dict.fromkeys(task for x in report.summaries for task in x.method.tasks))
    if len(tasks) > 1 and (shown := tasks if with_tasks else _tasks_to_show(report)):
        tables.append(_by_task(report, shown, decimals))
    if any(x.method.search for x in report.summaries):
        tables.append(_draws(report, decimals))
    return tables


def _tasks_to_show(report: Report) -> list[str]:
    """Returns a few tasks if the aggregates cannot be compared, or tables have named the tasks."""
    scored = [x.scores for x in report.summaries if x.scores]
    every = list(dict.fromkeys(task for scores in scored for task in scores))
    common = [task for task in every if all(task in scores for scores in scored)]
    sources = (source for x in report.summaries for source in x.method.sources.values())
    if common == every and not any(source.is_table for source in sources):
        return []
    return next((x for x in (every, common) if len(x) <= _MOST_TASKS_UNASKED), [])


def _aggregates(report: Report, decimals: int) -> Table:
    names = report.aggregates
    has_steps = len(report.steps) > 1
    leading = ["Method", "Step"] if has_steps else ["Method"]
    rows = [[*leading, "Runs", *(TITLES[name] for name in names)]]
    for x in report.summaries:
        cells = (_with_interval(x.estimates.get(name), decimals) for name in names)
        leading = [x.name, f"{x.step:,}"] if has_steps else [x.name]
        rows.append([*leading, _runs(x), *cells])
    return Table(f"{report.heading}, with 95% stratified bootstrap intervals", rows)


def _shown(value: object) -> str:
    return in_words(value) if isinstance(value, dict) and is_schedule(value) else str(value)


def _draws(report: Report, decimals: int) -> Table:
    rows = [["Method", "Values", "Ranked first by", "IQM"]]
    for x in report.best_first:
        if not x.method.search:
            continue
        values = ", ".join(f"{key}={_shown(value)}" for key, value in x.method.values.items())
        picks = {
            k for found in report.deployments for k, name in found.picks.items() if name == x.name
        }
        score = _with_interval(x.estimates.get("iqm"), decimals)
        rows.append([x.name, values, ", ".join(sorted(picks)), score])
    return Table("What was drawn, best first", rows, 3)


def _by_task(report: Report, tasks: Sequence[str], decimals: int) -> Table:
    rows = [["Task", "Method", "Runs", "Mean"]]
    for task in tasks:
        for x in report.summaries:
            if (scores := x.scores.get(task)) is not None:
                mean = Estimate.of(statistics.mean, [scores], statistics.CURVE_REPETITIONS)
                rows.append([task, x.name, str(len(scores)), _with_interval(mean, decimals)])
    return Table(f"{report.heading} on each task", rows, 2)


def _deployments(report: Report, decimals: int) -> Table:
    most = max(len(x.expected) for x in report.deployments)
    budgets = sorted({n for n in (*_BUDGETS, most) if n <= most})
    rows = [["Search", "Task", "Chosen", *map(str, budgets)]]
    for x in report.deployments:
        curves = {"uniformly": x.expected, **{f"by {k}": best for k, best in x.ranked.items()}}
        for how, best in curves.items():
            cells = (f"{best[n - 1]:.{decimals}f}" if n <= len(best) else "-" for n in budgets)
            rows.append([x.search, x.task, how, *cells])
    return Table("The best score to expect, by the number of policies deployed", rows, 3)


def _differences(report: Report, decimals: int) -> Table:
    rows = [["X", "Y", f"Same up to {report.axis.noun}", "Seeds", "Mean of X - Y"]]
    for x in report.differences:
        mean = _with_interval(x.mean, decimals)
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
        rows.append([name, _runs(x.height), *(_with_interval(y, decimals) for y in estimates)])
    stretch = f"{_place(report, start)} to {_place(report, end)} {report.unit}"
    return Table(f"Area under the curve from {stretch}, divided by that width", rows)


def _reaches(report: Report) -> Table:
    def cells(x: Reach) -> list[str]:
        median, *ends = (_place(report, y) for y in (x.median.value, *(x.median.interval or ())))
        if ends and math.isfinite(min(x.median.interval or ())):
            median += f" ({ends[0]} to {ends[1]})"
        followed = "-" if x.followed_to is None else _place(report, x.followed_to)
        return [f"{x.reached} of {len(x.pooled)}", _with_interval(x.share, 2), median, followed]

    rows = [["Score", "Method", "Reached by", "Share", "Median", "Others ran to"]]
    for index, score in enumerate(report.settings.reach):
        rows += ([f"{score:.10g}", k, *cells(own[index])] for k, own in report.reaches.items())
    what = report.label(report.settings.metric).lower()
    return Table(f"{report.unit.capitalize()} until the {what} first reaches a score", rows, 2)


def _ratios(report: Report, decimals: int) -> Table:
    rows = [["Series", "Method", "Replay ratio", "IQM", "Mean"]]
    for series in report.ratios:
        for ratio, x in zip(series.ratios, series.summaries, strict=True):
            cells = (_with_interval(x.estimates[name], decimals) for name in ("iqm", "mean"))
            rows.append([series.name, x.name, str(ratio), *cells])
    return Table(f"{report.heading}, by updates per transition", rows, 2)


def _diagnostics(report: Report) -> Table:
    rows = [["Measure", "Method", report.axis.noun.capitalize(), "Runs", "IQM", "Mean"]]
    for metric, title in report.diagnostics.items():
        readings = {name: own[metric] for name, own in report.readings.items() if metric in own}
        decimals = _decimals_for(
            x.aggregates.mean.value for x in readings.values() if x.aggregates.mean
        )
        for name, (step, x) in readings.items():
            cells = (_with_interval(estimate, decimals) for estimate in (x.iqm, x.mean))
            rows.append([title, name, f"{step:,}", _runs(x), *cells])
    return Table("Diagnostics, as last measured by the scored step", rows, 2)


def _sequences(report: Report, with_turns: bool) -> Iterator[Table]:
    """Yields each sequence's tables. `with_turns` adds one with a row for each turn and method."""
    for name, scores in report.sequences.items():
        where = f" on {name}" if len(report.sequences) > 1 else ""
        label = report.label(report.settings.metric)
        decimals = _decimals_for(y for x in scores for y in x.at_end.scores.flat)
        yield Table(
            f"Means over the sequence's turns{where}, with 95% intervals",
            _metrics(scores, decimals),
        )
        if any(len(x.names) > 1 for x in scores):
            title = f"{label} on the task being trained, in the first and the last turns{where}"
            yield Table(title, _trends(scores, decimals), 2)
        if with_turns:
            yield Table(f"{label} in each turn{where}", _turns(scores, decimals), 3)


def few_in_words(scores: Sequence[SequenceScores]) -> str:
    """Returns how many turns count as the first and the last, as in "3 tasks"."""
    counts = {x.few for x in scores}
    if len(counts) > 1:
        return "tasks"
    return "task" if counts == {1} else f"{min(counts)} tasks"


def _metrics(scores: Sequence[SequenceScores], decimals: int) -> list[list[str]]:
    rows = [["Method", "Runs", "Turns", "Average performance", "Forgetting", "Forward transfer"]]
    for x in scores:
        metrics = (x.performance, x.forgetting, x.transfer)
        pairs = zip(metrics, (decimals, decimals, _TRANSFER_DECIMALS), strict=True)
        cells = (_with_interval(metric and metric.mean, places) for metric, places in pairs)
        rows.append([x.method, _runs(x), str(len(x.names)), *cells])
    return rows


def _trends(scores: Sequence[SequenceScores], decimals: int) -> list[list[str]]:
    few = few_in_words(scores)
    rows = [["Scored", "Method", f"First {few}", f"Last {few}", "Change"]]
    kinds = {
        "during its turn": [x.during for x in scores],
        "at its turn's end": [x.at_end for x in scores],
    }
    for kind, trends in kinds.items():
        for x, trend in zip(scores, trends, strict=True):
            cells = (_with_interval(y, decimals) for y in (trend.first, trend.last, trend.change))
            rows.append([kind, x.method, *cells])
    return rows


def _turns(scores: Sequence[SequenceScores], decimals: int) -> list[list[str]]:
    titles = [k for k in scores[0].by_turn() if any(x.by_turn()[k] for x in scores)]
    rows = [["Method", "Turn", "Task", *titles]]
    for x in scores:
        columns = x.by_turn()
        for turn, name in enumerate(x.names):
            rows.append([x.method, str(turn + 1), name])
            for title in titles:
                places = _TRANSFER_DECIMALS if title == "Forward transfer" else decimals
                estimates = columns[title]
                rows[-1].append(_with_interval(estimates[turn] if estimates else None, places))
    return rows


def _place(report: Report, value: float) -> str:
    """Formats a place on the x axis."""
    if math.isinf(value):
        return "not reached"
    return f"{value:,.1f}" if report.settings.against == "time" else f"{value:,.0f}"


def _decimals_for(values: Iterable[float]) -> int:
    """Returns how many decimals show about four digits of the largest value."""
    largest = max(map(abs, values), default=0)
    decimals = max(3 - math.floor(math.log10(largest or 1)), 1)
    return decimals - 1 if largest < 1 else decimals  # the 0 before the point counts as a digit


def _with_interval(estimate: Estimate | None, decimals: int) -> str:
    if estimate is None:
        return "-"
    value, *ends = (f"{x:.{decimals}f}" for x in (estimate.value, *(estimate.interval or ())))
    return f"{value} ({ends[0]} to {ends[1]})" if ends else value


def _runs(x: Summary | Aggregates | SequenceScores) -> str:
    """Returns "8 of 10" if runs are missing, and otherwise just "8"."""
    return f"{x.runs} of {x.runs + x.missing}" if x.missing else str(x.runs)


def as_text(table: Table) -> str:
    return f"{printable(table.title)}\n\n{aligned(table.rows, table.text_columns)}"


def as_latex(table: Table) -> str:
    """Formats a table as a LaTeX tabular, which needs the booktabs package."""

    def escaped(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in printable(text))

    def cell(text: str, column: int) -> str:
        is_text = column < table.text_columns
        return escaped(text) if is_text else re.sub(r"-(?=\d)", "$-$", escaped(text))

    header, *body = (
        " & ".join(cell(text, column) for column, text in enumerate(row)) + r" \\"
        for row in table.rows
    )
    columns = "l" * table.text_columns + "r" * (len(table.rows[0]) - table.text_columns)
    lines = [f"% {printable(table.title)}", rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header]
    return "\n".join([*lines, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])
