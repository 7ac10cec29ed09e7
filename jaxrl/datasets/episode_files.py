"""Reads a folder with one npz file for each episode, as ExORL and DrQ-v2 write them."""

import re
from pathlib import Path

import numpy as np

from jaxrl.datasets.array_files import npz_shapes, read_npz
from jaxrl.datasets.episode_bounds import marked_ends
from jaxrl.datasets.table import OwnNames, Table, naming_damage, refusal, require_room
from jaxrl.datasets.validation import check_columns


def episode_paths(folder: Path) -> list[Path]:
    """Returns the npz files in `folder` or in its `buffer`, with 9.npz before 10.npz."""
    paths = list(folder.glob("[!.]*.npz")) or list(folder.glob("buffer/[!.]*.npz"))
    return sorted(paths, key=lambda x: (re.sub(r"\d+", lambda n: n[0].zfill(20), x.name), x.name))


def read_episodes(name: str, folder: Path, named: OwnNames) -> Table:
    """Reads the files of `episode_paths`, which must have the same columns, into one table."""
    paths = episode_paths(folder)
    names = [str(Path(name, path.relative_to(folder))) for path in paths]
    declared = []
    for file_name, path in zip(names, paths, strict=True):
        with naming_damage(file_name):
            declared.append(npz_shapes(file_name, path, named))
    widths = [{k: x[1:] for k, x in shapes.items() if k != "offsets"} for shapes in declared]
    for path, width in zip(paths, widths, strict=True):
        if width != widths[0]:
            raise refusal(
                name, f"a row of {path.name} has {width}, but {paths[0].name} has {widths[0]}"
            )
    lengths = [(shapes["actions"] or (1,))[0] for shapes in declared]
    require_room(name, {column: (sum(lengths), *x) for column, x in widths[0].items()})

    episodes = [_episode(*file, named) for file in zip(names, paths, strict=True)]
    first = episodes[0]
    columns = {
        column: np.concatenate([episode.columns.pop(column) for episode in episodes])
        for column in list(first.columns)
    }
    columns["episode_ids"] = np.repeat(np.arange(len(paths)), lengths)
    for column in ("observations", "actions"):  # checking has flattened them
        columns[column] = columns[column].reshape(-1, *widths[0][column])
    return Table(name, "npz episodes", columns, first.keys, unused=first.unused)


def _episode(name: str, path: Path, named: OwnNames) -> Table:
    """Reads and checks one file, so that a mistake is reported with its own name and row."""
    with naming_damage(name):
        table = read_npz(name, path, named)
    check_columns(table)
    if marked_ends(table)[:-1].any():
        raise table.error(
            "it holds several episodes, but a folder is read as one episode to a file. Give a "
            "single file"
        )
    for column in ("episode_starts", "episode_ids", "offsets"):
        table.columns.pop(column, None)
    return table
