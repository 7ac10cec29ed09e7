"""A report's CSV files, which hold its numbers unrounded."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from jaxrl.analysis.report import Report
from jaxrl.analysis.summary import TITLES


def csv_files_of(report: Report) -> dict[str, str]:
    """Returns the text of each file, by its name."""
    files = {"summary.csv": _summary_rows(report), "curves.csv": _curve_rows(report)}
    if report.deployments:
        files["deployment.csv"] = _deployment_rows(report)
    if report.sequences:
        files["turns.csv"] = _turn_rows(report)
    return {name: _as_csv(rows) for name, rows in files.items()}


def _as_csv(rows: Iterable[Sequence[Any]]) -> str:
    """Formats rows as CSV, with empty cells for None and NaN."""

    def cell(value: Any) -> Any:
        if isinstance(value, str):  # the quote stops a spreadsheet from running it as a formula
            return f"'{value}" if re.match(r"\s*[=+\-@]|[\t\r]", value) else value
        return "" if value is None or math.isnan(value) else value

    output = io.StringIO()
    csv.writer(output).writerows([cell(value) for value in row] for row in rows)
    return output.getvalue()


def _summary_rows(report: Report) -> Iterator[list[Any]]:
    columns = [name + end for name in TITLES for end in ("", "_low", "_high")]
    yield ["method", "step", "runs", "missing_runs", *columns, "axis"]
    for x in report.summaries:
        numbers: list[float | None] = []
        for name in TITLES:
            value, ends = x.estimates.get(name, (None, None))
            low, high = ends or (None, None)
            numbers += [value, low, high]
        yield [x.name, x.step, x.runs, x.missing, *numbers, report.axis.name]


def _curve_rows(report: Report) -> Iterator[list[Any]]:
    numbers = ["step", "seconds", "value", "low", "high", "runs"]
    yield ["metric", "method", "task", *numbers, "axis", "updates"]
    for metric, by_method in report.bands.items():
        for method, by_task in by_method.items():
            for task, band in by_task.items():
                columns = (band.steps, band.seconds, band.values, band.low, band.high, band.runs)
                lists = (column.tolist() for column in (*columns, band.updates))
                for *point, updates in zip(*lists, strict=True):
                    yield [metric, method, task, *point, report.axis.name, updates]


def _deployment_rows(report: Report) -> Iterator[list[Any]]:
    yield ["search", "task", "chosen_by", "policies", "best", "deviation"]
    for x in report.deployments:
        for n, pair in enumerate(zip(x.expected.tolist(), x.deviation.tolist(), strict=True), 1):
            yield [x.search, x.task, "uniform", n, *pair]
        for how, best in x.ranked.items():
            for n, score in enumerate(best.tolist(), 1):
                yield [x.search, x.task, how, n, score, None]


def _turn_rows(report: Report) -> Iterator[list[Any]]:
    yield ["sequence", "method", "turn", "task", "measure", "value", "low", "high", "runs"]
    for sequence, scores in report.sequences.items():
        for x in scores:
            for title, estimates in x.by_turn().items():
                measure = title.lower().replace(" ", "_")
                for turn, (value, ends) in enumerate(estimates or ()):
                    place = [sequence, x.method, turn + 1, x.names[turn], measure]
                    yield [*place, value, *(ends or (None, None)), x.runs]
