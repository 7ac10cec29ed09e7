"""How a flag is declared, and the ranges that several commands' flags share."""

import dataclasses
from typing import Annotated, Any, Literal, TypeVar

import pydantic

from jaxrl.fields import Count, CountOrZero, Finite, such_that
from jaxrl.streams import MAX_SEED

T = TypeVar("T")

MOST_SEEDS = 100_000
MAX_COUNTER = 2**31 - 2  # steps and updates are counted in int32 on the device
Seed = Annotated[int, such_that(lambda n: 0 <= n <= MAX_SEED, f"between 0 and {MAX_SEED}")]
Seeds = Annotated[
    tuple[Seed, ...],
    such_that(lambda seeds: 0 < len(seeds) == len(set(seeds)), "one or more different seeds"),
]
SeedCount = Annotated[Count, such_that(lambda n: n <= MOST_SEEDS, f"at most {MOST_SEEDS}")]
Steps = Annotated[CountOrZero, such_that(lambda n: n <= MAX_COUNTER, f"at most {MAX_COUNTER}")]
Scores = Annotated[
    tuple[Finite, Finite], such_that(lambda pair: pair[0] < pair[1], "a low and a high return")
]
# A camera's number or its name. The text "1" from a command line is the number.
Camera = Annotated[int | str, pydantic.Field(union_mode="left_to_right")]
Columns = dict[str, str | tuple[str, ...]]
COLUMNS_HELP = (
    "a dataset's own names for its columns, as in "
    "\"{'observations': ['level', 'goal'], 'actions': 'pump'}\""
)
Layout = Literal["detect", "plain", "valids", "late_actions", "autoreset", "goal_flags"]
LAYOUT_HELP = (
    "how a dataset's rows are laid out: detect, plain (a step in each row), valids, late_actions, "
    "autoreset or goal_flags; see docs/datasets.md"
)
Mode = Literal["online", "offline", "regression"]


def flag(default: T, help: str, *, fixed: bool = False, only: Mode | tuple[Mode, ...] = ()) -> T:
    """Declares a setting. A `fixed` one shapes training, so a result folder never changes it."""
    metadata = {"help": help, "fixed": fixed, "only": (only,) if isinstance(only, str) else only}
    field: Any = dataclasses.field(default=default, metadata=metadata)
    return field
