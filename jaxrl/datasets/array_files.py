"""Reads files of named arrays: npz, NeoRL's too, and HDF5 in D4RL's or a similar layout."""

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.datasets.table import OwnNames, Table, find_keys, refusal, require_room, unused_note

# The returns of a random and of an expert policy, from Farama-Foundation/D4RL.
D4RL_SCORES = {
    "halfcheetah": (-280.178953, 12135.0),
    "hopper": (-20.272305, 3234.3),
    "walker2d": (1.629008, 4592.3),
    "ant": (-325.6, 3879.7),
}
_D4RL_NAME = re.compile(
    r"([a-z2]+)[-_](?:random|medium|expert|mixed|medium[-_]expert|(?:medium|full)[-_]replay)"
    r"(?:-v[012])?"
)


def read_npz(name: str, path: Path, named: OwnNames) -> Table:
    """Reads an npz file. Its arrays' types and sizes are checked before any is loaded."""
    with zipfile.ZipFile(path) as archive:
        members = {x.removesuffix(".npy"): x for x in archive.namelist() if x.endswith(".npy")}
        if "xl/workbook.xml" in archive.namelist() or "content.xml" in archive.namelist():
            raise refusal(name, "it is a spreadsheet's own file. Save it as CSV")
        headers = {key: _npy_header(archive, member) for key, member in members.items()}
        for key, (_, dtype) in headers.items():
            if dtype.hasobject:
                problem = f"{key!r} holds pickled objects, which could run code. Save plain arrays"
                raise refusal(name, problem)
        keys, notes = _chosen(name, {key: shape for key, (shape, _) in headers.items()}, named)
        _require_plain(name, {key: headers[key][1] for key in keys.values()})
        require_room(name, {column: headers[key][0] for column, key in keys.items()})
        columns = {}
        for column, key in keys.items():
            with archive.open(members[key]) as file:
                columns[column] = _narrowed(column, np.lib.format.read_array(file))
    return Table(name, "NeoRL npz" if "offsets" in keys else "npz", columns, keys, notes=notes)


def _npy_header(archive: zipfile.ZipFile, member: str) -> tuple[tuple[int, ...], np.dtype]:
    with archive.open(member) as file:
        if np.lib.format.read_magic(file) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    return shape, dtype


def read_hdf5(name: str, path: Path, named: OwnNames) -> Table:
    """Reads an HDF5 file. A D4RL name, such as hopper-medium-v2, brings its reference scores."""
    import h5py

    with h5py.File(path, "r", locking=False) as file:  # clusters' file systems often cannot lock
        if "episode_0" in file:
            raise refusal(name, "it is part of a Minari dataset. Give the folder that holds it")
        keys, notes = _chosen(
            name, {key: getattr(file.get(key), "shape", ()) for key in file}, named
        )
        arrays = {column: file[key] for column, key in keys.items()}
        for column, array in arrays.items():
            if not isinstance(array, h5py.Dataset) or array.shape is None:
                raise refusal(name, f"{keys[column]!r} is a group or empty, and not an array")
        _require_plain(name, {keys[column]: array.dtype for column, array in arrays.items()})
        require_room(name, {column: array.shape for column, array in arrays.items()})
        columns = {column: _narrowed(column, np.asarray(x[()])) for column, x in arrays.items()}
        flag = file.get("discrete_action")
        is_discrete = getattr(flag, "size", 0) == 1 and bool(flag[()])
    layout = "episode_terminals HDF5" if "episode_ends" in keys else "HDF5"
    task = _D4RL_NAME.fullmatch(path.stem.lower())
    scores = D4RL_SCORES.get(task[1]) if task else None
    return Table(
        name, layout, columns, keys, reference_scores=scores, is_discrete=is_discrete, notes=notes
    )


def _chosen(
    name: str, shapes: Mapping[str, Any], named: OwnNames
) -> tuple[dict[str, str], list[str]]:
    """Returns the file's key for each column, and a note on unused arrays with a row per step."""
    keys = find_keys(name, shapes, named)
    rows = {key: (shape or ())[:1] for key, shape in shapes.items()}
    per_step = [key for key in shapes if rows[key] == rows[keys["rewards"]]]
    # Names such as "timesteps" and "episode" are also given to totals and to per-episode arrays,
    # so they count as columns only if they have a row for each step.
    keys = {k: x for k, x in keys.items() if x in per_step or k not in ("times", "episode_ids")}
    return keys, unused_note(key for key in per_step if key not in keys.values())


def _require_plain(name: str, dtypes: dict[str, np.dtype]) -> None:
    for key, dtype in dtypes.items():
        if dtype.kind not in "biuf":
            raise refusal(name, f"{key!r} holds values of type {dtype}, and not numbers")


def _narrowed(column: str, array: np.ndarray) -> np.ndarray:
    """Converts observations to float32 as they are read, so that no wider copy stays in memory."""
    with np.errstate(over="ignore"):  # validation reports the overflow, with its row
        return array.astype(np.float32, copy=False) if "observations" in column else array
