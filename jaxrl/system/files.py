"""Reads and writes files, so that a kill or a full disk loses nothing and a refusal is plain."""

import contextlib
import errno
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxrl.errors import UserError

# Every format so far only adds to the one before, so older files are read as they are.
FORMAT_VERSION = 2
_READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS)


def user_path(given: Any) -> Path:
    """Returns a path from the user as an absolute one, with `~` expanded as a shell would."""
    if not isinstance(given, str | os.PathLike) or given == "" or "\0" in os.fspath(given):
        raise UserError(f"{given!r} is not a path. Name a file or a folder.")
    return Path(os.path.expanduser(given)).absolute()


def require_known_format(path: Path, version: int) -> None:
    """Raises a `UserError` if the file's format `version` is newer than this release can read."""
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, which is newer than this jaxrl's "
            f"({FORMAT_VERSION}). Upgrade jaxrl to open it. Nothing was changed."
        )


def read_text(path: Path) -> str:
    """Returns a UTF-8 file's text, in which U+FFFD stands for bytes that are not UTF-8."""
    try:
        return path.read_text("utf-8-sig", errors="replace")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def bad_line(path: Path, number: int, line: str, problem: str) -> UserError:
    """Returns the error for a line of `read_text` that makes no sense.

    It names the `problem`, as in "is damaged", unless the line is not even text.
    """
    if "\0" in line or "\ufffd" in line:
        return UserError(
            f"Line {number} of {path} is not UTF-8 text. If the file has another encoding, such as "
            "the UTF-16 of PowerShell and Excel, save it as UTF-8. Otherwise repair that line."
        )
    return UserError(f"Line {number} of {path} {problem}. Repair or delete that line.")


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns the operating system's refusal to write `path` into a message for the user."""
    try:
        yield
    except OSError as error:
        remedy = (
            "What was saved before is intact; make room or fix the path, then run the same command."
        )
        if error.errno in _READ_ONLY:
            remedy = (
                "Choose a place where you may write. To train read-only results further, copy "
                "them there first."
            )
        raise UserError(f"Cannot write {path}: {error.strerror or error}. {remedy}") from error


def write_atomically(path: Path, content: bytes) -> None:
    """Writes a file so that a crash at any moment leaves either its old or its new content."""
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
    """Yields a temporary folder to fill, and renames it to `path` if the context ends well.

    Raises:
        UserError: If `path` already exists, or cannot be written.
    """
    if path.exists():
        raise UserError(f"{path} exists already. Choose another folder, or delete that one.")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=f".{path.name}.", dir=path.parent))
        try:
            # mkdtemp's folder is readable only by its owner. A subfolder gets the usual rights.
            (scratch / "whole").mkdir()
            yield scratch / "whole"
            (scratch / "whole").rename(path)
        finally:
            shutil.rmtree(scratch)


def write_json(path: Path, content: Any) -> None:
    write_atomically(path, (json.dumps(content, indent=2) + "\n").encode())


def sync(path: Path) -> None:
    """Waits until a file's content, or a directory's list of names, is on the disk."""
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
    """Returns an unused `previous/<date>` path, for the results of a folder that starts again."""
    return unused_path(folder / "previous" / time.strftime("%Y-%m-%d_%H-%M-%S"))


def unused_path(path: Path) -> Path:
    """Returns `path` if it is free, or else the first free one of `path.1`, `path.2` and so on."""
    candidate, copies = path, 0
    while candidate.exists():
        copies += 1
        candidate = path.with_name(f"{path.name}.{copies}")
    return candidate
