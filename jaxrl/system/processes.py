"""Child processes that cannot outlive their parent.

JAX does not survive a fork once it has started its threads, so a child is usually a fresh
interpreter. Unlike multiprocessing's spawn, that never imports the user's script, which therefore
needs no `__main__` guard. One of our own processes that has started no thread may fork instead,
which spares the child seconds of importing.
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
# A forked child closes these, or the processes at their other ends would never see them close.
_pipe_ends: weakref.WeakSet[Connection] = weakref.WeakSet()
# How many threads this process may have and still fork. It is 0 in a user's own program.
_harmless_threads = 0


class Child:
    """Runs `main(connection)` in a new process.

    The child starts with the stop signals blocked, because a terminal or a scheduler sends them
    to the whole group. A `main` that wants them installs its handlers and then unblocks them.
    """

    def __init__(
        self,
        main: Callable[[Connection], None],
        environment: Mapping[str, str],
        inherited_files: Sequence[int] = (),
        may_fork: bool = False,
    ) -> None:
        """With `may_fork`, `main` must not mind the libraries having been imported already."""
        self.connection, their_end = Pipe()
        # It becomes the child's input, and is never written: its end says that we are gone.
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
        """Sends anything that cloudpickle can. A dead child shows when its reply is read."""
        with contextlib.suppress(ConnectionError):
            self.connection.send_bytes(cloudpickle.dumps(message))

    def terminate(self) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            self._process.terminate()

    def kill(self) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            self._process.kill()

    def close(self) -> str:
        """Waits for the child to end, by force if it lingers, and says how it ended."""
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
    """For a process of our own: importing and tracing make millions of objects that all stay."""
    gc.set_threshold(100_000)


def prepare_to_fork() -> None:
    """Lets a launcher of our own fork its workers. It only can if NumPy is not imported yet."""
    global _harmless_threads
    if "numpy" not in sys.modules:
        if not os.environ.keys() & BLAS_THREADS:  # or NumPy would start threads of its own
            os.environ.update(dict.fromkeys(BLAS_THREADS, "1"))
        _harmless_threads = 1


def can_fork() -> bool:
    """Whether no library has started a thread here, as JAX does with its first computation."""
    return sys.platform == "linux" and psutil.Process().num_threads() <= _harmless_threads


def be_killed_with_parent() -> None:
    """For a child that may hang in native code, where no thread of its own could end it."""
    if sys.platform == "linux":
        set_parent_death_signal = 1  # from <linux/prctl.h>
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)


def shared_memory_file(name: str, size: int = 0) -> int:
    """Opens a file of `size` zeros that has no path, and ends with its last holder."""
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
    gc.freeze()  # or a collection would copy every page that holds an object
    with warnings.catch_warnings():
        # Python 3.12 warns of the thread that only waits for our own parent to end.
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
        numpy_random.seed()  # or all children would draw the same numbers from it
    if jax := sys.modules.get("jax"):
        for name, value in environment.items():
            if name.startswith("JAX_"):
                is_number = isinstance(jax.config.values[name.lower()], float)
                jax.config.update(name.lower(), float(value) if is_number else value)


def _child_main(descriptor: int) -> None:
    global _harmless_threads
    _harmless_threads = 2  # this one and the next
    collect_garbage_seldom()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    connection = Connection(descriptor)
    # Whatever the child starts must not hold this open, or the parent would miss our death.
    os.set_inheritable(descriptor, False)
    _pipe_ends.add(connection)
    with contextlib.suppress(EOFError, ConnectionError):
        connection.recv()(connection)


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)
