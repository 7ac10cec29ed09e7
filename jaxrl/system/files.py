"""Writing that survives a kill or a full disk, and the format version that all files carry."""

import contextlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxrl.errors import UserError

FORMAT_VERSION = 1


def user_path(given: Any) -> Path:
    """The absolute path that a user means, with `~` as a shell takes it."""
    if not isinstance(given, str | os.PathLike) or given == "" or "\0" in os.fspath(given):
        raise UserError(f"{given!r} is no path. Name a file or a folder.")
    return Path(os.path.expanduser(given)).absolute()


def require_known_format(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, which is newer than this jaxrl's "
            f"({FORMAT_VERSION}). Upgrade jaxrl to open it. Nothing was changed."
        )


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns the operating system's refusal to write `path` into a message for the user."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror or error}. What was saved before is intact; "
            "make room or fix the path, then run the same command."
        ) from error


def write_atomically(path: Path, content: bytes) -> None:
    """After a crash at any moment, `path` holds its old content or all of the new."""
    temporary = path.with_name(f".{path.name}.tmp")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
        sync(path.parent)


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yields a folder to fill, which appears as `path` only once it is whole."""
    if path.exists():
        raise UserError(f"{path} exists already. Choose another folder, or delete that one.")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=f".{path.name}.", dir=path.parent))
        try:
            # Within the scratch folder, since only its owner may read that one.
            (scratch / "whole").mkdir()
            yield scratch / "whole"
            (scratch / "whole").rename(path)
        finally:
            shutil.rmtree(scratch)


def write_json(path: Path, content: Any) -> None:
    write_atomically(path, (json.dumps(content, indent=2) + "\n").encode())


def sync(path: Path) -> None:
    """Waits until a file, or a directory's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def move_into(folder: Path, path: Path) -> Path:
    """Moves `path` into `folder` without replacing anything there, and returns its new path."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        return path.rename(unused_path(folder / path.name))


def place_aside(folder: Path) -> Path:
    """Where the folder's results go when it begins again."""
    return unused_path(folder / "previous" / time.strftime("%Y-%m-%d_%H-%M-%S"))


def unused_path(path: Path) -> Path:
    """`path` if it is free, or else the first free one of `path.1`, `path.2` and so on."""
    candidate, copies = path, 0
    while candidate.exists():
        copies += 1
        candidate = path.with_name(f"{path.name}.{copies}")
    return candidate
