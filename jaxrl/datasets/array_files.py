"""Reads files of named arrays: npz, NeoRL's too, and HDF5 in D4RL's or a similar layout."""

import math
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxrl.datasets import robomimic
from jaxrl.datasets.framing import Framing
from jaxrl.datasets.table import (
    HINTS,
    OwnNames,
    Table,
    find_keys,
    float_images_note,
    refusal,
    require_room,
)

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

Headers = Mapping[str, tuple[tuple[int, ...], np.dtype]]  # each array's shape and type, by its key


def read_npz(name: str, path: Path, named: OwnNames, framed: OwnNames | None = None) -> Table:
    """Reads an npz file. Its arrays' types and sizes are checked before any is loaded.

    `framed` has the keys of the observations, if the caller reads those itself.
    """
    with zipfile.ZipFile(path) as archive:
        headers = npz_headers(name, archive)
        keys, unused = _chosen(name, headers, named, framed or {})
        notes = _require_loadable(name, keys, headers)
        columns = {}
        for column, key in keys.items():
            with archive.open(f"{key}.npy") as file:
                columns[column] = _narrowed(column, np.lib.format.read_array(file))
    layout = "NeoRL npz" if "offsets" in keys else "npz"
    return Table(name, layout, columns, keys, notes=notes, unused=unused)


def column_headers(name: str, path: Path, named: OwnNames) -> Headers:
    """Returns the shape and type of each column that `read_npz` would load, and loads none."""
    with zipfile.ZipFile(path) as archive:
        headers = npz_headers(name, archive)
    return {column: headers[key] for column, key in _chosen(name, headers, named, {})[0].items()}


def npz_headers(name: str, archive: zipfile.ZipFile) -> Headers:
    members = archive.namelist()
    if "xl/workbook.xml" in members or "content.xml" in members:
        raise refusal(name, "it is a spreadsheet's own file. Save it as CSV")
    headers = {}
    for member in (x for x in members if x.endswith(".npy")):
        with archive.open(member) as file:
            shape, _, dtype = npy_header(file)
        headers[member.removesuffix(".npy")] = shape, dtype
    for key, (_, dtype) in headers.items():
        if dtype.hasobject:
            problem = f"{key!r} holds pickled objects, which could run code. Save plain arrays"
            raise refusal(name, problem)
    return headers


def npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Reads an array's shape, whether it is in Fortran's order, and its type."""
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def hdf5_headers(file: Any) -> Headers:
    import h5py

    return {
        key: (x.shape or (), x.dtype) if isinstance(x, h5py.Dataset) else ((), np.dtype(object))
        for key, x in file.items()
    }


def read_hdf5(
    name: str,
    path: Path,
    named: OwnNames,
    framed: OwnNames | None = None,
    framing: Framing | None = None,
) -> Table:
    """Reads an HDF5 file. A D4RL name, such as hopper-medium-v2, brings its reference scores.

    `framed` is as for `read_npz`, and `framing` is passed on for a robomimic file.
    """
    import h5py

    with h5py.File(path, "r", locking=False) as file:  # clusters' file systems often cannot lock
        if "episode_0" in file:
            raise refusal(name, "it is part of a Minari dataset. Give the folder that holds it")
        if robomimic.demos_in(file) and not any(
            isinstance(x, h5py.Dataset) and x.shape for x in file.values()
        ):
            return robomimic.read_robomimic(name, file, named, framing)
        headers = hdf5_headers(file)
        keys, unused = _chosen(name, headers, named, framed or {})
        arrays = {column: file[key] for column, key in keys.items()}
        for column, array in arrays.items():
            if not isinstance(array, h5py.Dataset) or array.shape is None:
                raise refusal(name, f"{keys[column]!r} is a group or empty, and not an array")
        notes = _require_loadable(name, keys, headers)
        columns = {column: _narrowed(column, np.asarray(x[()])) for column, x in arrays.items()}
        flag = file.get("discrete_action")
        is_discrete = getattr(flag, "size", 0) == 1 and bool(flag[()])
    layout = "episode_terminals HDF5" if "episode_ends" in keys else "HDF5"
    task = _D4RL_NAME.fullmatch(path.stem.lower())
    scores = D4RL_SCORES.get(task[1]) if task else None
    return Table(
        name,
        layout,
        columns,
        keys,
        reference_scores=scores,
        is_discrete=is_discrete,
        notes=notes,
        unused=unused,
    )


def _chosen(
    name: str, headers: Headers, named: OwnNames, framed: OwnNames
) -> tuple[dict[str, str], list[str]]:
    """Returns the file's key for each column, and the unused arrays with a row per step."""
    keys = find_keys(name, headers, {**named, **{k: x[:1] for k, x in framed.items()}})
    if framed:
        keys = {column: key for column, key in keys.items() if "observations" not in column}
    rows = headers[keys.get("rewards", keys["actions"])][0][:1]
    per_step = [key for key, (shape, _) in headers.items() if shape[:1] == rows]
    # Names such as "timesteps" and "episode" are also given to totals and to per-episode arrays,
    # so they count as columns only if they have a row for each step.
    keys = {k: x for k, x in keys.items() if x in per_step or k not in ("times", "episode_ids")}
    for hint in keys.keys() & HINTS:
        shape, dtype = headers[keys[hint]]
        if keys[hint] not in per_step or math.prod(shape[1:]) != 1 or dtype.kind not in "biuf":
            del keys[hint]
    used = {*keys.values(), *(key for listed in framed.values() for key in listed)}
    return keys, [key for key in per_step if key not in used]


def _require_loadable(name: str, keys: Mapping[str, str], headers: Headers) -> list[str]:
    """Refuses columns that are no numbers or too large. Returns a note if images become floats."""
    require_plain(name, keys, headers)
    columns = {column: headers[key] for column, key in keys.items()}
    notes = images_note(columns)
    require_room(
        name, {k: shape for k, (shape, _) in columns.items()}, has_float_images=bool(notes)
    )
    return notes


def images_note(columns: Headers) -> list[str]:
    """Returns a note if the observations among these columns are images that become floats."""
    shape, dtype = columns.get("observations", ((), None))
    return float_images_note([shape[1:]] if dtype == np.uint8 else [])


def require_plain(name: str, keys: Mapping[str, str], headers: Headers) -> None:
    for column, key in keys.items():
        dtype = headers[key][1]
        if dtype.kind not in "biuf" and column != "episode_ids":
            raise refusal(name, f"{key!r} holds values of type {dtype}, and not numbers")


def _narrowed(column: str, array: np.ndarray) -> np.ndarray:
    """Converts observations to float32 as they are read, so that no wider copy stays in memory.

    Episodes that have names get numbers.
    """
    if column == "episode_ids" and array.dtype.kind not in "biuf":
        return np.unique(array, return_inverse=True)[1]
    with np.errstate(over="ignore"):  # validation reports the overflow, with its row
        return array.astype(np.float32, copy=False) if "observations" in column else array
