"""`jaxrl evaluate` scores trained policies on new episodes, and can film them."""

import dataclasses
import json
from collections.abc import Sequence

from jaxrl.cli.flags import FlagParser
from jaxrl.config.commands import EvaluateSettings
from jaxrl.fields import checked
from jaxrl.system.console import aligned, show
from jaxrl.types import Row


def main(arguments: Sequence[str]) -> int:
    parser = FlagParser(
        "jaxrl evaluate SOURCE [--video FILE] [--FLAG VALUE ...]",
        "Score trained policies. Each acts deterministically, and all play the same new episodes.",
        dataclasses.fields(EvaluateSettings),
    )
    parser.add_argument("source", metavar="SOURCE", help="a result folder, or an exported policy")
    parser.add_argument("--json", action="store_true", help="print the scores as one JSON list")
    given = parser.parse(arguments)
    source, as_json = given.pop("source"), given.pop("json")
    settings = checked(EvaluateSettings, given, "flag")

    from jaxrl.policies.scoring import evaluate

    rows = list(evaluate(source, settings))
    if as_json:
        show(json.dumps(rows))
        return 0
    if settings.episodes == 1:
        for row in rows:
            row.pop("return_std", None)
    env_metrics = sorted({name for row in rows for name in row if name.startswith("env/")})
    heading = ["seed", "step", "return", "deviation", "length"]
    heading += [name.removeprefix("env/") for name in env_metrics]
    table = [heading, *(_cells(row, env_metrics) for row in rows)]
    if has_tasks := any("task" in row for row in rows):
        tasks = ["task", *(row["task"] for row in rows)]
        table = [[task, *cells] for task, cells in zip(tasks, table, strict=True)]
    show(aligned(table, text_columns=int(has_tasks)))
    for row in rows:
        if "evaluation_error" in row:
            show(f"Seed {row['seed']} has no score: {row['evaluation_error']}.")
        if "video" in row:
            show(f"The video is {row['video']}")
    return 0


def _cells(row: Row, env_metrics: list[str]) -> list[str]:
    names = ("return", "return_std", "length", *env_metrics)
    numbers = (f"{row[name]:.4g}" if name in row else "-" for name in names)
    return [str(row["seed"]), f"{row['step']:,}", *numbers]
