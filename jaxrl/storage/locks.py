"""Locks on files. The kernel drops one when its last holder ends, so none is ever left stale."""

import contextlib
import errno
import fcntl
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

from jaxrl.errors import UserError
from jaxrl.system import files

# The workers of a launch that was just killed take a moment to notice, and hold the lock too.
PATIENCE_SECONDS = 1.0


@contextlib.contextmanager
def locked(
    path: Path, refusal: str, shared: bool = False, patience: float = PATIENCE_SECONDS
) -> Iterator[int]:
    """Creates the file and its folder, and yields its descriptor. Shared locks admit each other."""
    with files.writing(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = path.open("a+")
    with lock:
        deadline = time.monotonic() + patience
        while not _try(path, lock.fileno(), fcntl.LOCK_SH if shared else fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise UserError(refusal)
            time.sleep(0.05)
        yield lock.fileno()


def is_held(path: Path) -> bool:
    """Whether some process has the file to itself."""
    with contextlib.suppress(FileNotFoundError), path.open() as lock:
        return not _try(path, lock.fileno(), fcntl.LOCK_SH)
    return False


def _try(path: Path, descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES):
            return False
        message = f"{path.parent} cannot be locked ({error.strerror}); launch into it only once."
        warnings.warn(message, stacklevel=1)
    return True
