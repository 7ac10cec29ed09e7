"""Finds a dataset, tells its format from its content, and hands it to a reader."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from jaxrl.datasets import array_files, csv_files, episode_files, minari_format
from jaxrl.datasets.dataset import Dataset, StoredEnv
from jaxrl.datasets.table import OwnNames, Table, naming_damage, own_names, refusal
from jaxrl.datasets.validation import validate
from jaxrl.errors import unknown_name

_UNREAD_KINDS = {
    b"\x93NUMPY": "it is a single .npy array. Save the columns together, with numpy.savez",
    b"\x1f\x8b": "it is compressed with gzip. Unpack it first",
    b"\x80": "it is a pickle, which could run code. Save its arrays with numpy.savez",
    b"PAR1": "it is a Parquet file. Save it as CSV or npz",
}


def read_dataset(
    source: str | os.PathLike[str],
    time_limit: int | None = None,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    layout: str = "detect",
) -> Dataset:
    """Reads and validates an offline dataset. The format is told from the content.

    Args:
        source: An HDF5, npz or CSV file, a folder with an npz file for each episode, a Minari
            folder, or a Minari id. An id is downloaded if Minari's local store lacks it.
        time_limit: The most steps in an episode. It is used only if the file does not tell time
            limits from terminations.
        columns: The file's own names for its columns, as in `{"actions": "pump"}`. In a CSV file, a
            vector may have a list of names.
        layout: How steps are laid out in rows: "plain" (one in each), "valids", "late_actions",
            "autoreset" or "goal_flags". With "detect", the notes say if it is not "plain".

    Returns:
        The dataset, whose `transitions` are a `Batch` of `(transitions, ...)` arrays.

    Raises:
        UserError: If the dataset is missing, damaged, invalid, or too large for the free memory.
    """
    name, named = os.fspath(source), own_names(columns or {})
    path = _locate(name)
    with naming_damage(name):
        reader, path = _reader_for(name, path)
        table = reader(name, path, named)
    return validate(table, time_limit, layout)


def read_evaluation_env(name: str) -> StoredEnv | None:
    """Returns a dataset's `evaluation_env`, and reads none of its rows."""
    path = _locate(name)
    with naming_damage(name):
        folder = minari_format.data_folder(path)
        return minari_format.evaluation_env(minari_format.metadata_in(folder)) if folder else None


def _locate(name: str) -> Path:
    path = Path(os.path.expanduser(name))
    if name and os.path.exists(path):
        return path
    # A name like data/hopper-v0 could be an id. If data/ exists here, it is a mistyped path.
    if minari_format.ID.fullmatch(name) and not ("/" in name and os.path.isdir(path.parent)):
        return minari_format.folder_of_id(name)
    hint = "There is no such file or folder, and a Minari id looks like mujoco/hopper/medium-v0."
    neighbours = os.listdir(path.parent) if os.path.isdir(path.parent) else []
    raise unknown_name("dataset", name, (str(path.parent / x) for x in neighbours), hint)


def _reader_for(name: str, path: Path) -> tuple[Callable[[str, Path, OwnNames], Table], Path]:
    import h5py

    if path.is_dir():
        if folder := minari_format.data_folder(path):
            return minari_format.read_minari, folder
        if episode_files.episode_paths(path):
            return episode_files.read_episodes, path
        problem = "it is a folder, but not Minari's, which has data/metadata.json"
        raise refusal(name, f"{problem}, and it holds no npz files")
    if not path.is_file():
        raise refusal(name, "it is a pipe or a device. Save it to a file first")
    with path.open("rb") as file:
        start = file.read(8)
    if not start:
        raise refusal(name, "it is empty")
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return array_files.read_npz, path
    if start.startswith(b"\x89HDF") or h5py.is_hdf5(path):
        return array_files.read_hdf5, path
    for signature, problem in _UNREAD_KINDS.items():
        if start.startswith(signature):
            raise refusal(name, problem)
    return csv_files.read_csv, path
