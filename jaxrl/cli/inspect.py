"""`jaxrl inspect`."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any

from jaxrl.cli.flags import FlagParser
from jaxrl.console import note, printable, show
from jaxrl.fields import Count, checked
from jaxrl.settings import flag


@dataclasses.dataclass(frozen=True)
class Flags:
    max_episode_steps: Count | None = flag(None, "the time limit, for a file that marks none")


def main(arguments: Sequence[str]) -> int:
    parser = FlagParser(
        "jaxrl inspect DATASET [--json]",
        "Check a dataset as training would, and summarise it.",
        dataclasses.fields(Flags),
    )
    parser.add_argument("dataset", help="an HDF5, npz or CSV file, or a Minari id or folder")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    given = parser.parse(arguments)
    source, as_json = given.pop("dataset"), given.pop("json")
    flags = checked(Flags, given, "flag")

    from jaxrl.datasets import read_dataset

    dataset = read_dataset(source, flags.max_episode_steps)
    for text in dataset.notes:
        note(text)
    show(json.dumps(dataset.summary()) if as_json else as_table(dataset.summary()))
    return 0


def as_table(summary: Mapping[str, Any]) -> str:
    return "\n".join(f"{key.replace('_', ' '):18}{_cell(x)}" for key, x in summary.items())


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.3f}"
    return f"{value:,}" if isinstance(value, int) else printable(str(value))
