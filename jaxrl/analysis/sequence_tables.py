"""The tables of task sequences."""

from collections.abc import Iterator, Sequence
from typing import Any

from jaxrl.analysis.cells import Table, count_of, decimals_for, with_interval
from jaxrl.analysis.report import Report
from jaxrl.analysis.sequences import SequenceScores
from jaxrl.analysis.summary import Estimate

_TRANSFER_DECIMALS = 3


def sequence_tables(report: Report, with_turns: bool) -> Iterator[Table]:
    """Yields each sequence's tables. `with_turns` adds one with a row for each turn and method."""
    for name, scores in report.sequences.items():
        where = f" on {name}" if len(report.sequences) > 1 else ""
        label = report.label(report.settings.metric)
        decimals = decimals_for(y for x in scores for y in x.at_end.scores.flat)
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
        cells = (with_interval(metric and metric.mean, places) for metric, places in pairs)
        rows.append([x.method, count_of(len(x.seeds), x.missing), str(len(x.names)), *cells])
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
            cells = (with_interval(y, decimals) for y in (trend.first, trend.last, trend.change))
            rows.append([kind, x.method, *cells])
    return rows


def _by_turn(x: SequenceScores) -> dict[str, list[Estimate] | None]:
    return {
        "During": x.during.each,
        "At its end": x.at_end.each,
        "After the last": x.performance and x.performance.each,
        "Forgetting": x.forgetting and x.forgetting.each,
        "From scratch": x.from_scratch,
        "Forward transfer": x.transfer and x.transfer.each,
    }


def _turns(scores: Sequence[SequenceScores], decimals: int) -> list[list[str]]:
    titles = [k for k in _by_turn(scores[0]) if any(_by_turn(x)[k] for x in scores)]
    rows = [["Method", "Turn", "Task", *titles]]
    for x in scores:
        columns = _by_turn(x)
        for turn, name in enumerate(x.names):
            rows.append([x.method, str(turn + 1), name])
            for title in titles:
                places = _TRANSFER_DECIMALS if title == "Forward transfer" else decimals
                estimates = columns[title]
                rows[-1].append(with_interval(estimates[turn] if estimates else None, places))
    return rows


def turn_rows(report: Report) -> Iterator[list[Any]]:
    """Yields the header and the rows of turns.csv."""
    yield ["sequence", "method", "turn", "task", "measure", "value", "low", "high", "runs"]
    for sequence, scores in report.sequences.items():
        for x in scores:
            for title, estimates in _by_turn(x).items():
                measure = title.lower().replace(" ", "_")
                for turn, (value, ends) in enumerate(estimates or ()):
                    place = [sequence, x.method, turn + 1, x.names[turn], measure]
                    yield [*place, value, *(ends or (None, None)), len(x.seeds)]
