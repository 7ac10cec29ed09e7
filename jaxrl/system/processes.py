"""Starts child processes that cannot outlive their parent.

JAX does not survive a fork once it has started its threads, so a child is usually a fresh
interpreter. Unlike multiprocessing's spawn, the child never imports the user's script, which
therefore needs no `__main__` guard. A process of jaxrl's own that has started no thread may fork
instead, which spares the child seconds of importing.
"""

import contextlib
import ctypes
import gc
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NoReturn

import cloudpickle
import psutil

# SIGHUP comes when a terminal closes, and SIGUSR1 and SIGUSR2 are the usual warnings from Slurm.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
BLAS_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")

_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from jaxrl.system.processes import _child_main; _child_main(int(sys.argv[1]))"
)
_PATIENCE_SECONDS = 10
# A forked child must close the pipe ends that it inherits. While it holds a copy of one, the
# process at the other end cannot see that the owner has closed it.
_pipe_ends: weakref.WeakSet[Connection] = weakref.WeakSet()
# How many threads this process may have and still fork. A user's own program leaves it at 0.
_harmless_threads = 0
_command_began: float | None = None


class Child:
    """A new process that runs `main(connection)`, and ends when its parent does.

    The child starts with the stop signals blocked, because a terminal or a scheduler sends them to
    the whole process group. To receive them, `main` installs its handlers and unblocks them.

    Attributes:
        connection: The parent's end of a two-way pipe to the child.
        is_stopping: Whether the child has been asked to end.
    """

    def __init__(
        self,
        main: Callable[[Connection], None],
        environment: Mapping[str, str],
        inherited_files: Sequence[int] = (),
        may_fork: bool = False,
    ) -> None:
        """Starts the process.

        Args:
            main: The function to run. It is sent by cloudpickle, and gets the child's end of the
                pipe.
            environment: Environment variables to set in the child, on top of the parent's.
            inherited_files: File descriptors that stay open in the child.
            may_fork: Whether to fork if `can_fork` allows it. The parent's imports have then
                already run, so a library that reads `environment` on import will not see it.
        """
        self.is_stopping = False
        self.connection, their_end = Pipe()
        # The lifeline is the child's standard input. Nothing is written to it, so the child's read
        # returns only when the parent is gone.
        lifeline, self._lifeline = Pipe(duplex=False)
        _pipe_ends.update([self.connection, self._lifeline])
        self._popen: subprocess.Popen[bytes] | None = None
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            if may_fork and can_fork():
                pid = _fork(their_end, lifeline, environment)
            else:
                self._popen = _spawn(their_end, lifeline, environment, inherited_files)
                pid = self._popen.pid
            self._process = psutil.Process(pid)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            their_end.close()
            lifeline.close()
        self.send(main)

    def send(self, message: Any) -> None:
        """Sends a message by cloudpickle. A dead child raises no error until its reply is read."""
        with contextlib.suppress(ConnectionError):
            self.connection.send_bytes(cloudpickle.dumps(message))

    def terminate(self) -> None:
        self.is_stopping = True
        with contextlib.suppress(psutil.NoSuchProcess):
            self._process.terminate()

    def kill(self) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            self._process.kill()

    def close(self) -> str:
        """Closes the pipe and waits for the child to end, killing it if that takes too long.

        Returns:
            How the child ended, as a phrase such as "exited with status 0".
        """
        self.connection.close()
        waiter = self._popen or self._process
        try:
            status = int(waiter.wait(_PATIENCE_SECONDS) or 0)
        except (subprocess.TimeoutExpired, psutil.TimeoutExpired):
            self.kill()
            status = int(waiter.wait() or 0)
        self._lifeline.close()
        if status < 0:
            return f"was ended by signal {-status} ({signal.strsignal(-status)})"
        return f"exited with status {status}"


def collect_garbage_seldom() -> None:
    """Makes Python's garbage collector run less often. Call it only in jaxrl's own processes.

    Importing and tracing create millions of objects that stay alive, so the usual frequent
    collections only waste time.
    """
    gc.set_threshold(100_000)


def prepare_to_fork() -> None:
    """Allows this process to fork its workers. Has no effect once NumPy has been imported."""
    global _harmless_threads, _command_began
    if "numpy" not in sys.modules:
        _command_began = time.monotonic() - time.process_time()  # Python's own start
        if not os.environ.keys() & BLAS_THREADS:  # NumPy starts threads unless it is told not to
            os.environ.update(dict.fromkeys(BLAS_THREADS, "1"))
        _harmless_threads = 1


def launch_began() -> float:
    """Returns `time.monotonic()` at the start of jaxrl's own process, or in a user's, now."""
    return time.monotonic() if _command_began is None else _command_began


def can_fork() -> bool:
    """Returns whether a fork is safe: this is jaxrl's own process, on Linux, with no extra thread.

    JAX starts threads with its first computation.
    """
    return sys.platform == "linux" and psutil.Process().num_threads() <= _harmless_threads


def be_killed_with_parent() -> None:
    """Asks Linux to kill this process when its parent ends.

    A child that hangs in native code may hold the GIL, and then no thread of its own can end it.
    """
    if sys.platform == "linux":
        set_parent_death_signal = 1  # from <linux/prctl.h>
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)


def shared_memory_file(name: str, size: int = 0) -> int:
    """Creates a file of `size` zero bytes that has no path, and returns its descriptor.

    The file vanishes when the last process that holds it closes it or ends.
    """
    if hasattr(os, "memfd_create"):  # in memory, since a cluster's /tmp is often small
        descriptor = os.memfd_create(name)
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, size)
    return descriptor


def _spawn(
    connection: Connection,
    lifeline: Connection,
    environment: Mapping[str, str],
    inherited_files: Sequence[int],
) -> subprocess.Popen[bytes]:
    package_parent = str(Path(__file__).absolute().parents[2])
    search_path = [*map(str, sys.path), package_parent]
    return subprocess.Popen(
        [sys.executable, "-c", _BOOTSTRAP, str(connection.fileno()), *search_path],
        stdin=lifeline.fileno(),
        pass_fds=[connection.fileno(), *inherited_files],
        env={**os.environ, **environment},
    )


def _fork(connection: Connection, lifeline: Connection, environment: Mapping[str, str]) -> int:
    sys.stdout.flush()
    sys.stderr.flush()
    gc.freeze()  # a collection in the child would otherwise copy every page that holds an object
    with warnings.catch_warnings():
        # Python 3.12 warns about any other thread. Here that can only be `_exit_with_parent`.
        warnings.simplefilter("ignore", DeprecationWarning)
        pid = os.fork()
    if pid == 0:
        _forked_main(connection, lifeline, environment)
    return pid


def _forked_main(
    connection: Connection, lifeline: Connection, environment: Mapping[str, str]
) -> NoReturn:
    status = 1
    try:
        for end in list(_pipe_ends):
            end.close()
        os.dup2(lifeline.fileno(), 0)
        _adopt_environment(environment)
        descriptor = os.dup(connection.fileno())
        connection.close()
        _child_main(descriptor)
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:  # never return into the parent's code
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        os._exit(status)


def _adopt_environment(environment: Mapping[str, str]) -> None:
    """Brings a forked child, and the libraries in it, to the state of a fresh interpreter."""
    os.environ.update(environment)
    for number in STOP_SIGNALS:
        if callable(signal.getsignal(number)):  # the parent's handler
            signal.signal(number, signal.SIG_DFL)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()  # all children would otherwise draw the same numbers
    if jax := sys.modules.get("jax"):
        for name, value in environment.items():
            # A flag that is on or off is already as the parent has it.
            if name.startswith("JAX_") and not isinstance(jax.config.values[name.lower()], bool):
                is_number = isinstance(jax.config.values[name.lower()], float)
                jax.config.update(name.lower(), float(value) if is_number else value)


def _child_main(descriptor: int) -> None:
    global _harmless_threads
    _harmless_threads = 2  # the main thread, and the one that waits for the parent to end
    collect_garbage_seldom()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    connection = Connection(descriptor)
    # If the child's own children held the pipe open, the parent would not notice the child's death.
    os.set_inheritable(descriptor, False)
    _pipe_ends.add(connection)
    with contextlib.suppress(EOFError, ConnectionError):
        connection.recv()(connection)


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)
