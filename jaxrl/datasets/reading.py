"""Finds a dataset, tells its format from its content, and hands it to a reader."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from jaxrl.datasets import array_files, csv_files, episode_files, image_arrays, minari_format
from jaxrl.datasets.dataset import Dataset, StoredEnv
from jaxrl.datasets.framing import Framing, no_images
from jaxrl.datasets.table import OwnNames, Table, naming_damage, own_names, refusal
from jaxrl.datasets.validation import validate
from jaxrl.errors import UserError, unknown_name
from jaxrl.types import Spec

_Reader = Callable[[str, Path, OwnNames], Table]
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
    *,
    pixels: bool | None = False,
    frame_stack: int | None = None,
    env_spec: Spec | None = None,
) -> Dataset:
    """Reads and validates an offline dataset. The format is told from the content.

    Args:
        source: An HDF5, npz or CSV file, a folder with an npz file for each episode or with
            V-D4RL's shards, a Minari folder, or a Minari id. An id is downloaded if Minari's local
            store lacks it.
        time_limit: The most steps in an episode. It is used only if the file does not tell time
            limits from terminations.
        columns: The file's own names for its columns, as in `{"actions": "pump"}`. In a CSV file, a
            vector may have a list of names.
        layout: How steps are laid out in rows: "plain" (one in each), "valids", "late_actions",
            "autoreset" or "goal_flags". With "detect", the notes say if it is not "plain".
        pixels: Whether to keep images as uint8 `frames`, each once, with frame numbers as the
            observations. With None, that is done if the observations hold images.
        frame_stack: How many frames an observation has, with `pixels`. By default as many as in
            the file, or as the recorded policy saw.
        env_spec: The spec of an environment with such images. It settles where their channels
            are, if the file leaves that open.

    Returns:
        The dataset, whose `transitions` are a `Batch` of `(transitions, ...)` arrays.

    Raises:
        UserError: If the dataset is missing, damaged, invalid, or too large for the free memory.
    """
    name, named = os.fspath(source), own_names(columns or {})
    if frame_stack is not None and (pixels is False or frame_stack < 1):
        raise UserError(f"frame_stack is {frame_stack}, but needs pixels=True and at least 1.")
    framing = None if pixels is False else Framing(bool(pixels), env_spec)
    path = _locate(name)
    with naming_damage(name):
        reader, path = _reader_for(name, path, framing)
        table = reader(name, path, named)
    return validate(table, time_limit, layout, frame_stack)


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


def _reader_for(name: str, path: Path, framing: Framing | None) -> tuple[_Reader, Path]:
    import h5py

    def images_or(reader: _Reader) -> _Reader:
        if framing is None:
            return reader
        return lambda *source: image_arrays.read_images(framing, *source) or reader(*source)

    if path.is_dir():
        if folder := minari_format.data_folder(path):
            return functools.partial(minari_format.read_minari, framing=framing), folder
        return images_or(episode_files.read_episodes), path
    if not path.is_file():
        raise refusal(name, "it is a pipe or a device. Save it to a file first")
    with path.open("rb") as file:
        start = file.read(8)
    if not start:
        raise refusal(name, "it is empty")
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return images_or(array_files.read_npz), path
    if start.startswith(b"\x89HDF") or h5py.is_hdf5(path):
        return images_or(functools.partial(array_files.read_hdf5, framing=framing)), path
    for signature, problem in _UNREAD_KINDS.items():
        if start.startswith(signature):
            raise refusal(name, problem)
    if framing and framing.is_required:
        raise no_images(name, "text")
    return csv_files.read_csv, path
