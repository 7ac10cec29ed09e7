"""Reads the images in npz and HDF5 files, or in a folder of them, a few rows at a time."""

import contextlib
import functools
import itertools
import math
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxrl.datasets import array_files, episode_files
from jaxrl.datasets.array_files import Headers
from jaxrl.datasets.framing import BYTES_AT_ONCE, Framer, Framing, Pairs
from jaxrl.datasets.image_forms import holds_images
from jaxrl.datasets.table import (
    SPELLINGS,
    OwnNames,
    Table,
    naming_damage,
    plain,
    refusal,
)
from jaxrl.types import ObservationPart

# Dreamer and others store images under such a name, often beside the simulator's state.
_IMAGE_SPELLINGS = ("image", "images", "pixels", "rgb", "frames")


class _OpenFile(NamedTuple):
    headers: Headers
    read_others: Callable[[str, Path, OwnNames, OwnNames], Table]  # all but the observations
    pieces: Callable[[str, int], Iterator[np.ndarray]]  # of a key's array, so many rows at a time
    chunk_rows: Callable[[str], int]  # how many of a key's rows are compressed together


def read_images(framing: Framing, name: str, path: Path, named: OwnNames) -> Table | None:
    """Reads a file or a folder of them. Returns None if it has no array of images to observe."""
    files = episode_files.files_in(name, path) if path.is_dir() else [(name, path)]
    if not files:
        return None
    with _opened(*files[0]) as first:
        observed = _observed_keys(files[0][0], first.headers, named, framing)
    if not observed:
        return None
    keys = observed["observations"]
    shapes, dtypes = zip(*(first.headers[key] for key in keys), strict=True)
    parts = tuple(
        ObservationPart((key,) if len(keys) > 1 else (), shape[1:])
        for key, shape in zip(keys, shapes, strict=True)
    )
    if not (images := framing.images_among(name, parts, dtypes)):
        return None
    rows = sum(_count_rows(*file, observed, parts) for file in files)
    framer = Framer(name, framing, parts, images, lambda place: _pairs(files, observed, place))
    framer.require_single_beside_others()
    framer.require_room(rows, {})
    tables = [framer.finished(_read_file(*file, named, observed, framer)) for file in files]
    return episode_files.joined(name, files, tables) if path.is_dir() else tables[0]


def _observed_keys(name: str, headers: Headers, named: OwnNames, framing: Framing) -> OwnNames:
    """Returns the keys that make up the observations and any next ones, or nothing."""
    if not headers.keys() >= set(itertools.chain(*named.values())):
        return {}  # the names are those within a robomimic file's groups, or else mistaken
    by_spelling = {plain(key): key for key, (shape, _) in headers.items() if shape}

    def spelt(spellings: Sequence[str]) -> list[str]:
        return [by_spelling[x] for x in spellings if x in by_spelling]

    usual = spelt(SPELLINGS["observations"].split())[:1]
    others = spelt(_IMAGE_SPELLINGS) if framing.is_required or not usual else []
    images = [x for x in usual + others if holds_images(headers[x][0][1:], headers[x][1])]
    keys = list(named.get("observations") or images[:1] or usual or others[:1])
    if not keys or not all(headers[key][0] for key in keys):
        return {}
    following = named.get("next_observations") or spelt([f"next_{plain(key)}" for key in keys])
    if not following and len(keys) == 1:
        alike = spelt(SPELLINGS["next_observations"].split())
        following = [x for x in alike if keys == usual or headers[x] == headers[keys[0]]][:1]
    if following and len(following) != len(keys):
        raise refusal(
            name,
            f"its observations are {keys}, but its next observations {list(following)}. List "
            "both in --columns, in the same order",
        )
    return {"observations": keys} | ({"next_observations": following} if following else {})


def _count_rows(name: str, path: Path, observed: OwnNames, parts: Sequence[ObservationPart]) -> int:
    """Checks that a file has all of the observed arrays, and returns their length."""
    with _opened(name, path) as file:
        headers = file.headers
    keys = list(itertools.chain(*observed.values()))
    rows = (headers.get(keys[0], [()])[0] or (0,))[0]
    for key, part in zip(keys, itertools.cycle(parts)):
        if key not in headers or headers[key][0] != (rows, *part.shape):
            found = f"has shape {headers[key][0]}" if key in headers else "is missing"
            raise refusal(name, f"{key!r} {found}, where {(rows, *part.shape)} is needed")
        array_files.require_plain(name, {"observations": key}, headers)
    return rows


def _pairs(files: Sequence[tuple[str, Path]], observed: OwnNames, place: int) -> Pairs:
    """Yields the observations of one part, each with the next."""
    for name, path in files:
        with _opened(name, path) as file:
            keys = [keys[place] for keys in observed.values()]
            at_once = _rows_at_once(file, keys)
            rows = [itertools.chain.from_iterable(file.pieces(key, at_once)) for key in keys]
            yield from zip(*rows, strict=True) if len(rows) > 1 else itertools.pairwise(rows[0])


def _read_file(name: str, path: Path, named: OwnNames, observed: OwnNames, framer: Framer) -> Table:
    with _opened(name, path) as file:
        table = file.read_others(name, path, named, observed)
        for column, keys in observed.items():
            at_once, numbers = _rows_at_once(file, keys), [np.zeros((0, framer.stack), np.int32)]
            pieces = zip(*(file.pieces(key, at_once) for key in keys), strict=True)
            for count, arrays in enumerate(pieces):
                numbers.append(framer.number(arrays, f"the {column} of {name}", count * at_once))
            table.columns[column] = np.concatenate(numbers)
        _use_step_types(table, file)
    table.keys = {**table.keys, **{column: keys[0] for column, keys in observed.items()}}
    return table


def _use_step_types(table: Table, file: _OpenFile) -> None:
    """Takes dm_env's `step_type`, as V-D4RL stores it, for the marks of episodes if none exist."""
    is_marked = table.columns.keys() & {"episode_starts", "episode_ends", "episode_ids", "offsets"}
    if "step_type" in table.unused and not is_marked and table.rows:
        types = next(file.pieces("step_type", table.rows))
        if types.size == table.rows and np.isin(types, (0, 1, 2)).all():
            table.columns["episode_starts"] = types == 0
            table.unused.remove("step_type")


def _rows_at_once(file: _OpenFile, keys: Sequence[str]) -> int:
    row_bytes = sum(math.prod(file.headers[x][0][1:]) * file.headers[x][1].itemsize for x in keys)
    # Reading a part of a chunk takes as long as reading all of it.
    chunk = max(map(file.chunk_rows, keys))
    return max(BYTES_AT_ONCE // (row_bytes * chunk or 1), 1) * chunk


@contextlib.contextmanager
def _opened(name: str, path: Path) -> Iterator[_OpenFile]:
    import h5py

    with naming_damage(name):
        if not h5py.is_hdf5(path):
            with zipfile.ZipFile(path) as archive:
                headers = array_files.npz_headers(name, archive)
                yield _OpenFile(
                    headers,
                    array_files.read_npz,
                    functools.partial(_npy_pieces, archive),
                    lambda key: 1,
                )
            return
        with h5py.File(path, "r", locking=False) as file:

            def pieces(key: str, rows: int) -> Iterator[np.ndarray]:
                array = file[key]
                return (array[start : start + rows] for start in range(0, len(array), rows))

            headers = array_files.hdf5_headers(file)
            yield _OpenFile(
                headers, array_files.read_hdf5, pieces, lambda key: (file[key].chunks or (1,))[0]
            )


def _npy_pieces(archive: zipfile.ZipFile, key: str, rows: int) -> Iterator[np.ndarray]:
    with archive.open(f"{key}.npy") as file:
        (count, *shape), is_by_column, dtype = array_files.npy_header(file)
        if is_by_column:  # no row is whole until the array's end
            whole = np.frombuffer(file.read(), dtype).reshape((count, *shape), order="F")
            yield from (whole[start : start + rows] for start in range(0, count, rows))
            return
        for start in range(0, count, rows):
            piece = (min(rows, count - start), *shape)
            yield np.frombuffer(file.read(math.prod(piece) * dtype.itemsize), dtype).reshape(piece)
