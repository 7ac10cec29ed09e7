"""A report's tables, as rows of plain values and as text, CSV and LaTeX."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from jaxrl.analysis import statistics
from jaxrl.analysis.cells import Table, count_of, decimals_for, with_interval
from jaxrl.analysis.learning_tables import learning_tables
from jaxrl.analysis.report import Report
from jaxrl.analysis.sequence_tables import sequence_tables
from jaxrl.analysis.summary import TITLES, Estimate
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


def tables_of(report: Report, with_tasks: bool) -> list[Table]:
    """Returns the report's tables.

    `with_tasks` adds one with a row for each task and method. Without it, that table has only the
    tasks of `_tasks_to_show`.
    """
    tables = [_aggregates(report), *sequence_tables(report, with_turns=with_tasks)]
    if report.improvements:
        rows = [[x, y, with_interval(p, 2)] for (x, y), p in report.improvements.items()]
        title = "The chance that a run of X beats a run of Y on the same task"
        tables.append(Table(title, [["X", "Y", "P(X beats Y)"], *rows], 2))
    with_diagnostics = with_tasks or bool(report.settings.diagnostics)
    tables += learning_tables(report, _decimals(report), with_diagnostics)
    if report.deployments:
        tables.append(_deployments(report))
    tasks = list(dict.fromkeys(task for x in report.summaries for task in x.method.tasks))
    if len(tasks) > 1 and (shown := tasks if with_tasks else _tasks_to_show(report)):
        tables.append(_by_task(report, shown))
    if any(x.method.search for x in report.summaries):
        tables.append(_draws(report))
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


def _decimals(report: Report) -> int:
    """Returns how many decimals show about four digits of the largest score."""
    return decimals_for(y for x in report.summaries for z in x.scores.values() for y in z)


def _aggregates(report: Report) -> Table:
    names = report.aggregates
    has_steps = len(report.steps) > 1
    leading = ["Method", "Step"] if has_steps else ["Method"]
    rows = [[*leading, "Runs", *(TITLES[name] for name in names)]]
    for x in report.summaries:
        runs = count_of(x.runs, x.missing)
        cells = (with_interval(x.estimates.get(name), _decimals(report)) for name in names)
        leading = [x.name, f"{x.step:,}"] if has_steps else [x.name]
        rows.append([*leading, runs, *cells])
    return Table(f"{report.heading}, with 95% stratified bootstrap intervals", rows)


def _shown(value: object) -> str:
    return in_words(value) if isinstance(value, dict) and is_schedule(value) else str(value)


def _draws(report: Report) -> Table:
    rows = [["Method", "Values", "Ranked first by", "IQM"]]
    for x in report.best_first:
        if not x.method.search:
            continue
        values = ", ".join(f"{key}={_shown(value)}" for key, value in x.method.values.items())
        picks = {
            k for found in report.deployments for k, name in found.picks.items() if name == x.name
        }
        score = with_interval(x.estimates.get("iqm"), _decimals(report))
        rows.append([x.name, values, ", ".join(sorted(picks)), score])
    return Table("What was drawn, best first", rows, 3)


def _by_task(report: Report, tasks: Sequence[str]) -> Table:
    rows, decimals = [["Task", "Method", "Runs", "Mean"]], _decimals(report)
    for task in tasks:
        for x in report.summaries:
            if task not in x.scores:
                continue
            estimate = Estimate.of(statistics.mean, [x.scores[task]], statistics.CURVE_REPETITIONS)
            rows.append([task, x.name, str(len(x.scores[task])), with_interval(estimate, decimals)])
    return Table(f"{report.heading} on each task", rows, 2)


def _deployments(report: Report) -> Table:
    most, decimals = max(len(x.expected) for x in report.deployments), _decimals(report)
    budgets = sorted({n for n in (*_BUDGETS, most) if n <= most})
    rows = [["Search", "Task", "Chosen", *map(str, budgets)]]
    for x in report.deployments:
        curves = {"uniformly": x.expected, **{f"by {k}": best for k, best in x.ranked.items()}}
        for how, best in curves.items():
            cells = (f"{best[n - 1]:.{decimals}f}" if n <= len(best) else "-" for n in budgets)
            rows.append([x.search, x.task, how, *cells])
    return Table("The best score to expect, by the number of policies deployed", rows, 3)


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


def as_csv(rows: Iterable[Sequence[Any]]) -> str:
    """Formats rows as CSV, with empty cells for None and NaN."""

    def cell(value: Any) -> Any:
        if isinstance(value, str):  # the quote stops a spreadsheet from running it as a formula
            return f"'{value}" if re.match(r"\s*[=+\-@]|[\t\r]", value) else value
        return "" if value is None or math.isnan(value) else value

    output = io.StringIO()
    csv.writer(output).writerows([cell(value) for value in row] for row in rows)
    return output.getvalue()


def summary_rows(report: Report) -> Iterator[list[Any]]:
    """Yields the header and the rows of summary.csv."""
    columns = [name + end for name in TITLES for end in ("", "_low", "_high")]
    yield ["method", "step", "runs", "missing_runs", *columns, "axis"]
    for x in report.summaries:
        numbers: list[float | None] = []
        for name in TITLES:
            value, ends = x.estimates.get(name, (None, None))
            low, high = ends or (None, None)
            numbers += [value, low, high]
        yield [x.name, x.step, x.runs, x.missing, *numbers, report.axis.name]


def curve_rows(report: Report) -> Iterator[list[Any]]:
    """Yields the header and the rows of curves.csv."""
    yield [
        "metric",
        "method",
        "task",
        "step",
        "seconds",
        "value",
        "low",
        "high",
        "runs",
        "axis",
        "updates",
    ]
    for metric, by_method in report.bands.items():
        for method, by_task in by_method.items():
            for task, band in by_task.items():
                columns = (band.steps, band.seconds, band.values, band.low, band.high, band.runs)
                lists = (column.tolist() for column in (*columns, band.updates))
                for *point, updates in zip(*lists, strict=True):
                    yield [metric, method, task, *point, report.axis.name, updates]


def deployment_rows(report: Report) -> Iterator[list[Any]]:
    """Yields the header and the rows of deployment.csv."""
    yield ["search", "task", "chosen_by", "policies", "best", "deviation"]
    for x in report.deployments:
        for n, pair in enumerate(zip(x.expected.tolist(), x.deviation.tolist(), strict=True), 1):
            yield [x.search, x.task, "uniform", n, *pair]
        for how, best in x.ranked.items():
            for n, score in enumerate(best.tolist(), 1):
                yield [x.search, x.task, how, n, score, None]
