"""The `Table` that every reader returns, and the checks of names and sizes that they share."""

import contextlib
import dataclasses
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl.datasets.dataset import StoredEnv
from jaxrl.datasets.frame_bank import INDEX_BYTES, FrameBank
from jaxrl.datasets.image_forms import has_sides
from jaxrl.errors import UserError, describe, unknown_name
from jaxrl.system.machine import free_bytes
from jaxrl.types import ObservationPart, Spec

MOST_ROWS = 500_000_000
MOST_INFERRED_ACTIONS = 10_000
# Loading holds the columns as read, the validated transitions, and the ones chosen for training.
COPIES_WHILE_LOADING = 3
COPIES_OF_FRAMES = 2  # as read, and in the memory that workers share
_LARGE_SIDE = 16  # a smaller grid of numbers may well be meant as a vector

# Where a file has several spellings of one column, the earliest here is taken.
SPELLINGS = {
    "observations": "observations observation obs states state s",
    "next_observations": "next_observations next_observation next_obs next_states next_state "
    "observations_next observation_next obs_next state_next new_obs nextobs next_s s_next obs2",
    "actions": "actions action acts act a",
    "rewards": "rewards reward rews rew r",
    "terminals": "terminals terminal terminations termination terminated terminateds is_terminal",
    "timeouts": "timeouts timeout truncations truncation truncated truncateds time_outs time_out",
    "dones": "dones done dones_float",
    "masks": "masks mask not_dones not_done",
    "episode_ends": "episode_terminals episode_end is_last",
    "episode_starts": "episode_starts episode_start is_first",
    "episode_ids": "episode_ids episode_id episode_index episode eps_id trajectory_id "
    "trajectory traj_id",
    "times": "timesteps timestep time_step step",
    "offsets": "index",  # NeoRL's: where each episode starts, or where each ends
    "valids": "valids",
    "discounts": "discounts discount",
}
REQUIRED = ("observations", "actions")
# These columns have a meaning only in some layouts. Elsewhere they may hold anything.
HINTS = ("valids", "discounts")
VECTORS = ("observations", "next_observations", "actions")
OwnNames = Mapping[str, Sequence[str]]  # the user's names for columns, by the keys of SPELLINGS


@dataclasses.dataclass
class Table:
    """A file's columns under common names, before they are validated."""

    name: str  # how the user referred to it
    format: str
    columns: dict[str, np.ndarray]  # by the keys of SPELLINGS
    keys: Mapping[str, str] = dataclasses.field(default_factory=dict)  # the file's own spellings
    lines: np.ndarray | None = None  # each row's line number, in a text file
    observation_parts: tuple[ObservationPart, ...] | None = None
    spec: Spec | None = None
    is_discrete: bool = False  # for a file that says so, but has no spec
    env_name: str | None = None
    reference_scores: tuple[float, float] | None = None
    notes: list[str] = dataclasses.field(default_factory=list)
    unused: list[str] = dataclasses.field(default_factory=list)  # the file's other columns
    evaluation_env: StoredEnv | None = None
    has_plain_rows: bool = False  # whether the format itself says that each row is one step
    at_goal: np.ndarray | None = None  # (rows,), terminations that end no episode
    bank: FrameBank | None = None  # if given, observations are int32 `(rows, stack)` frame numbers
    env_flags: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # as in `Dataset`

    @property
    def rows(self) -> int:
        return len(self.columns["actions"])

    def keep_rows(self, rows: np.ndarray) -> None:
        """Keeps only some rows, given by their numbers or by a boolean array."""
        for column in self.columns.keys() - {"offsets"}:
            self.columns[column] = self.columns[column][rows]
        if self.lines is not None:
            self.lines = self.lines[rows]

    def observed(self, rows: np.ndarray, column: str = "observations") -> np.ndarray:
        """Returns a few rows' observations as float32 `(rows, values)`, even if they are frames."""
        values = self.columns[column][rows]
        return self.bank.values(values) if self.bank else values

    def key(self, column: str) -> str:
        """Returns the file's own name for a column, quoted for a message."""
        return repr(self.keys.get(column, column))

    def place(self, row: int) -> str:
        """Names a row for a message, with its line if the file is text."""
        return f"row {row}" if self.lines is None else f"row {row} (line {self.lines[row]})"

    def error(self, problem: str) -> UserError:
        return refusal(self.name, problem)


def refusal(name: str, problem: str) -> UserError:
    """Returns the error for a dataset that cannot be used. `problem` has no final full stop."""
    return UserError(f"Cannot use dataset {name}: {problem}.")


@contextlib.contextmanager
def naming_damage(name: str) -> Iterator[None]:
    """Turns any error in reading the file `name` into a `UserError` that names it."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # each library has errors of its own for a damaged file
        is_denied = isinstance(error, PermissionError | ImportError)
        cause = "it cannot be opened" if is_denied else "it is damaged or cut short"
        raise refusal(name, f"{cause} ({describe(error).splitlines()[0][:200]})") from error


def plain(key: str) -> str:
    """Returns a name in snake case: both `Next Obs[0]` and `nextObs.0` become `next_obs_0`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z0-9])", "_", key)
    return re.sub(r"[\W_]+", "_", words.lower()).strip("_")


def own_names(columns: Mapping[str, str | Sequence[str]]) -> OwnNames:
    """Checks the user's names for columns, and returns them by the keys of `SPELLINGS`."""
    meanings = {x: column for column, spellings in SPELLINGS.items() for x in spellings.split()}
    if unknown := columns.keys() - meanings.keys():
        raise unknown_name("column", min(unknown), meanings)
    named = {meanings[k]: [x] if isinstance(x, str) else list(x) for k, x in columns.items()}
    for column, names in named.items():
        if not names or (len(names) > 1 and column not in VECTORS):
            raise UserError(f"columns gives {len(names)} names for {column}, which needs one.")
    return named


def require_own_names(name: str, named: OwnNames, keys: Sequence[str]) -> None:
    """Raises a `UserError` if the user has named a column that is not among the file's `keys`."""
    for key in itertools.chain(*named.values()):
        if key not in keys:
            raise unknown_name(f"column of {name}", key, keys)


def find_keys(name: str, keys: Iterable[str], named: OwnNames) -> dict[str, str]:
    """Returns the file's key for each column that a file of arrays has."""
    keys = list(keys)
    require_own_names(name, named, keys)
    if any(len(names) > 1 for names in named.values()):
        raise refusal(name, "each of its columns must be one array, so give columns one name each")
    by_spelling = {plain(key): key for key in keys if [key] not in named.values()}
    found = {}
    for column, spellings in SPELLINGS.items():
        if present := [by_spelling[x] for x in spellings.split() if x in by_spelling]:
            found[column] = present[0]
    found |= {column: names[0] for column, names in named.items()}
    require_columns(name, found, keys)
    return found


def unused_note(keys: Iterable[str]) -> list[str]:
    """Returns a note that names any unused columns, so that a misspelt one is noticed."""
    shown = ", ".join(map(repr, keys))
    return [f"These columns are not used: {shown}."] if shown else []


def left_out_note(keys: Iterable[str]) -> list[str]:
    """Returns a note that names any parts of the observations that are not numbers."""
    shown = ", ".join(map(repr, keys))
    note = f"These are not numbers, and are left out of the observations: {shown}."
    return [note] if shown else []


def float_images_note(shapes: Iterable[tuple[int, ...]]) -> list[str]:
    """Returns a note that names --pixels, if uint8 observations of these shapes are images."""
    if not any(has_sides(shape, _LARGE_SIDE) for shape in shapes):
        return []
    return [
        "Its images are flattened to float32 and held twice. With --pixels they stay uint8 images, "
        "each held once."
    ]


def require_columns(name: str, found: Iterable[str], keys: list[str]) -> None:
    """Raises a `UserError` unless observations and actions are both among `found`."""
    if missing := [column for column in REQUIRED if column not in found]:
        shown = ", ".join(map(repr, keys[:12]))
        if len(keys) > 12:
            shown += ", ..."
        accepted = ", ".join(SPELLINGS[missing[0]].split())
        raise refusal(
            name,
            f"it has no {missing[0]}, under any of {accepted}. It holds {shown or 'nothing'}. "
            f"Name them, as in --columns \"{{'{missing[0]}': ['first', 'second']}}\"",
        )


def loading_bytes_of_frames(count: int, frame_bytes: int) -> int:
    return count * (COPIES_OF_FRAMES * frame_bytes + INDEX_BYTES)


def require_room(
    name: str,
    shapes: Mapping[str, tuple[int, ...]],
    frames: tuple[int, int] = (0, 0),
    has_float_images: bool = False,
) -> None:
    """Refuses columns that are too large, given only the shapes that the file declares.

    Args:
        name: The dataset's name.
        shapes: The shape of each column.
        frames: How many frames it may have, and the bytes of one.
        has_float_images: Whether `--pixels` would take less memory.
    """
    rows = max(shape[0] if shape else 1 for shape in shapes.values())
    if rows > MOST_ROWS:
        raise refusal(name, f"it declares {rows:,} rows, and the limit is {MOST_ROWS:,}")
    observations = shapes.get("observations", (0,))
    derived = {"next_observations": observations, "masks": (rows,), "dones": (rows,)}
    values = sum(math.prod(shape) for shape in {**derived, **shapes}.values())
    needed = COPIES_WHILE_LOADING * 4 * values + loading_bytes_of_frames(*frames)
    if needed > (available := free_bytes()):
        pixels = "--pixels, which keeps its images as bytes, or " if has_float_images else ""
        raise refusal(
            name,
            f"loading its {rows:,} rows takes {needed:,} bytes ({needed / 2**30:,.1f} GiB), but "
            f"only {available / 2**30:,.1f} GiB are free. Use {pixels}a part of it, or more "
            "memory",
        )
