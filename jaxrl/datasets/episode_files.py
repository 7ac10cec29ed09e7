"""Reads a folder of files: an npz file for each episode, or the HDF5 shards of one long table.

ExORL, DrQ-v2 and Dreamer write the first kind, and V-D4RL has both.
"""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxrl.datasets.array_files import column_headers, images_note, read_npz
from jaxrl.datasets.episode_bounds import marked_ends
from jaxrl.datasets.table import OwnNames, Table, naming_damage, refusal, require_room
from jaxrl.datasets.validation import check_columns

Files = Sequence[tuple[str, Path]]  # each one's name for messages, and its path


def files_in(name: str, folder: Path) -> Files:
    """Returns the npz files in `folder` or its `buffer`, or else its HDF5 files; 9 before 10."""
    patterns = ("[!.]*.npz", "buffer/[!.]*.npz", "[!.]*.hdf5", "[!.]*.h5")
    paths = next(filter(None, (list(folder.glob(pattern)) for pattern in patterns)), [])
    paths.sort(key=lambda x: (re.sub(r"\d+", lambda n: n[0].zfill(20), x.name), x.name))
    return [(str(Path(name, path.relative_to(folder))), path) for path in paths]


def read_episodes(name: str, folder: Path, named: OwnNames) -> Table:
    """Reads the npz `files_in` a folder, which must have the same columns, into one table."""
    files, declared = files_in(name, folder), []
    if not files or files[0][1].suffix != ".npz":
        problem = "it is a folder, but not Minari's, which has data/metadata.json"
        shards = ". Several HDF5 files are read together only with --pixels" if files else ""
        raise refusal(name, f"{problem}, and it holds no npz files{shards}")
    for file_name, path in files:
        with naming_damage(file_name):
            declared.append(column_headers(file_name, path, named))
    widths = _same_widths(name, files, [{k: x[0] for k, x in one.items()} for one in declared])
    rows = sum((headers["actions"][0] or (1,))[0] for headers in declared)
    shapes = {column: (rows, *width) for column, width in widths.items()}
    require_room(name, shapes, has_float_images=bool(images_note(declared[0])))
    tables = []
    for file_name, path in files:
        with naming_damage(file_name):
            tables.append(read_npz(file_name, path, named))
    return joined(name, files, tables)


def joined(name: str, files: Files, tables: Sequence[Table]) -> Table:
    """Checks each file's table, so that a mistake is reported with its own row, and joins them."""
    first, are_episodes = tables[0], files[0][1].suffix == ".npz"
    widths = _same_widths(name, files, [{k: x.shape for k, x in t.columns.items()} for t in tables])
    lengths = []
    for table in tables:
        check_columns(table)
        lengths.append(table.rows)
        if are_episodes:
            _as_one_episode(table)
        elif len(tables) > 1:
            _require_shard(table)
    columns = {
        column: np.concatenate([table.columns.pop(column) for table in tables])
        for column in list(first.columns)
    }
    if are_episodes:
        columns["episode_ids"] = np.repeat(np.arange(len(tables)), lengths)
    for column in ("observations", "actions"):  # checking has flattened them
        columns[column] = columns[column].reshape(-1, *widths[column])
    kind = "npz episodes" if are_episodes else "HDF5 shards"
    return dataclasses.replace(
        first, name=name, format=kind, columns=columns, reference_scores=None
    )


def _same_widths(
    name: str, files: Files, shapes: Sequence[Mapping[str, tuple[int, ...]]]
) -> dict[str, tuple[int, ...]]:
    """Returns the shape of a row in each column, which must be the same in all files."""
    widths = [{k: x[1:] for k, x in one.items() if k != "offsets"} for one in shapes]
    for (_, path), width in zip(files, widths, strict=True):
        if width != widths[0]:
            raise refusal(
                name, f"a row of {path.name} has {width}, but {files[0][1].name} has {widths[0]}"
            )
    return widths[0]


def _require_shard(table: Table) -> None:
    """Refuses a file whose last row could run on into another dataset's first."""
    if "episode_starts" not in table.columns:
        raise table.error(
            "it has no column step_type or episode_starts, so it cannot be joined to the folder's "
            "other HDF5 files, as V-D4RL's shards are. Give a single file"
        )


def _as_one_episode(table: Table) -> None:
    if marked_ends(table)[:-1].any():
        raise table.error(
            "it holds several episodes, but a folder is read as one episode to a file. Give a "
            "single file"
        )
    for column in ("episode_starts", "episode_ids", "offsets"):
        table.columns.pop(column, None)
