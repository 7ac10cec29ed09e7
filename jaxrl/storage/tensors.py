"""Reads and writes safetensors files with a JSON record, and a checksum that covers both."""

import hashlib
import json
import mmap
import operator
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from jaxrl.errors import UserError
from jaxrl.system.files import FORMAT_VERSION, require_known_format, write_atomically

Arrays = dict[str, np.ndarray]
_LENGTH_BYTES = 8  # a safetensors file begins with its header's length


class DamagedFile(UserError):
    """A stored file is missing or has changed since it was written."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"{path} is damaged ({problem})")
        self.path = path


class TensorFile(NamedTuple):
    arrays: Arrays
    record: dict[str, Any]
    checksum: str


def write_tensors(path: Path, arrays: Mapping[str, Any], record: Mapping[str, Any]) -> str:
    """Writes the file atomically and returns its checksum. Equal content gives equal bytes."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    checksum = _checksum(FORMAT_VERSION, contiguous, record)
    label = json.dumps({"format_version": FORMAT_VERSION, "sha256": checksum, "record": record})
    write_atomically(path, safetensors.numpy.save(contiguous, {"jaxrl": label}))
    return checksum


def read_tensors(path: Path) -> TensorFile:
    """Reads and verifies a file. Raises DamagedFile if it is missing or any bit has changed."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        raise DamagedFile(path, "it is missing") from None
    except OSError as error:  # this may be temporary, so it must not count as damage
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    try:
        label = _label(content)
        version = operator.index(label["format_version"])
        file = TensorFile(safetensors.numpy.load(content), label["record"], label["sha256"])
    except (ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise DamagedFile(path, "it is cut short or garbled") from error
    # A flipped bit can make the version look newer. The checksum then still fits a known version,
    # and the file is reported as damaged instead of as too new.
    known = (_checksum(number, *file[:2]) for number in range(1, FORMAT_VERSION + 1))
    if version > FORMAT_VERSION and file.checksum not in known:
        require_known_format(path, version)
    if _checksum(version, file.arrays, file.record) != file.checksum:
        raise DamagedFile(path, "its checksum does not match")
    return file


def peek_record(path: Path) -> dict[str, Any]:
    """Returns a file's record without reading its arrays, and so without verifying it."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            return dict(_label(content)["record"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedFile(path, "its record cannot be read") from error


def _label(content: bytes | mmap.mmap) -> Any:
    length = int.from_bytes(content[:_LENGTH_BYTES], "little")
    header = json.loads(content[_LENGTH_BYTES : _LENGTH_BYTES + length])
    return json.loads(header["__metadata__"]["jaxrl"])


def _checksum(version: int, arrays: Arrays, record: Mapping[str, Any]) -> str:
    layout = {name: (array.dtype.name, array.shape) for name, array in arrays.items()}
    digest = hashlib.sha256(json.dumps([version, layout, record], sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(arrays[name].reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def with_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """Returns the arrays with each name changed to `<prefix>/<name>`."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """Returns only the arrays named `<prefix>/<name>`, each under its `<name>`."""
    start = f"{prefix}/"
    return {name.removeprefix(start): x for name, x in arrays.items() if name.startswith(start)}
