"""Locks on files. The kernel drops one when its last holder ends, so none is ever left stale."""

import contextlib
import errno
import fcntl
import resource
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
    """Locks a file, after creating it and its folder, and yields its descriptor.

    Args:
        path: The file.
        refusal: The message of the `UserError` that is raised if another process keeps the lock.
        shared: Whether to admit other shared holders.
        patience: How many seconds to wait for the lock.
    """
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


def share(descriptor: int) -> None:
    """Turns a lock that `locked` has yielded into a shared one."""
    with contextlib.suppress(OSError):  # `locked` has warned if the file system has no locks
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)


def make_room_for(count: int) -> None:
    """Raises the limit on open files, as far as is allowed, if `count` more would crowd it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft < 2 * count:
        wanted = soft + count if hard == resource.RLIM_INFINITY else min(soft + count, hard)
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def is_held(path: Path) -> bool:
    """Returns whether some process holds an exclusive lock on the file."""
    with contextlib.suppress(FileNotFoundError), path.open() as lock:
        return not _try(path, lock.fileno(), fcntl.LOCK_SH)
    return False


def _try(path: Path, descriptor: int, kind: int) -> bool:
    """Returns False if another holder is in the way. Warns if the file system has no locks."""
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES):
            return False
        message = f"{path.parent} cannot be locked ({error.strerror}); launch into it only once."
        warnings.warn(message, stacklevel=1)
    return True
