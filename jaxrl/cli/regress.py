"""`jaxrl regress` trains regressors on a family of tasks, or compares trained ones."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

from jaxrl.cli import train
from jaxrl.config.commands import CompareSettings
from jaxrl.errors import UserError
from jaxrl.fields import checked
from jaxrl.system.console import aligned, show


def main(arguments: Sequence[str]) -> int:
    parser = train.make_parser("regression", dataclasses.fields(CompareSettings))
    parser.add_argument(
        "--compare",
        nargs="+",
        metavar="DIR",
        help="score these result folders on their test tasks, instead of training",
    )
    parser.add_argument(
        "--json", action="store_true", help="with --compare, print the returns as one JSON object"
    )
    given = parser.parse(arguments)
    folders, as_json = given.pop("compare"), given.pop("json")
    names = [field.name for field in dataclasses.fields(CompareSettings)]
    compare_flags = {name: given.pop(name) for name in names if name in given}
    settings = checked(CompareSettings, compare_flags, "flag")
    if not folders:
        if compare_flags or as_json:
            raise UserError(f"--{min(compare_flags, default='json')} goes with --compare.")
        return train.carry_out(given, "regression")
    family = given.pop("family", None)
    if needless := [name for name, value in given.items() if value is not None]:
        raise UserError(f"--compare trains nothing, so --{needless[0]} would have no effect.")

    from jaxrl.regression.comparison import compare

    tasks, returns = compare(folders, settings, family)
    if as_json:
        show(json.dumps({"tasks": tasks, "returns": {k: x.tolist() for k, x in returns.items()}}))
        return 0
    rows = [["Policy", "Seeds", "All test tasks", *tasks]]
    for name, scores in returns.items():  # scores: (seeds, tasks)
        rows.append([name, str(len(scores)), _cell(scores.mean(1)), *map(_cell, scores.T)])
    show(aligned(rows, text_columns=1))
    show(f"Mean returns of {settings.test_episodes} episodes, ± their deviation over seeds.")
    return 0


def _cell(by_seed: Any) -> str:
    spread = f" ± {by_seed.std(ddof=1):.3g}" if len(by_seed) > 1 else ""
    return f"{by_seed.mean():.4g}{spread}"
