"""Child processes that cannot outlive their parent.

Each is a fresh interpreter, since JAX does not survive a fork. Unlike multiprocessing's spawn, it
never imports the user's script, so that script needs no `__main__` guard.
"""

import contextlib
import gc
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle

# SIGHUP comes when a terminal closes, and SIGUSR1 and SIGUSR2 are the usual warnings from Slurm.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)

_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from jaxrl.processes import _child_main; _child_main(int(sys.argv[1]))"
)
_PATIENCE_SECONDS = 10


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
    ) -> None:
        self.connection, their_end = Pipe()
        package_parent = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
        search_path = [*map(str, sys.path), package_parent]
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, str(their_end.fileno()), *search_path],
                stdin=subprocess.PIPE,  # never written: its end tells the child that we are gone
                pass_fds=[their_end.fileno(), *inherited_files],
                env={**os.environ, **environment},
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            their_end.close()
        self.send(main)

    def send(self, message: Any) -> None:
        """Sends anything that cloudpickle can. A dead child shows when its reply is read."""
        with contextlib.suppress(ConnectionError):
            self.connection.send_bytes(cloudpickle.dumps(message))

    def close(self) -> str:
        """Waits for the child to end, by force if it lingers, and says how it ended."""
        self.connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(_PATIENCE_SECONDS)
        self.process.kill()
        self.process.communicate()
        status = self.process.returncode
        if status < 0:
            return f"was ended by signal {-status} ({signal.strsignal(-status)})"
        return f"exited with status {status}"


def collect_garbage_seldom() -> None:
    """For a process of our own: importing and tracing make millions of objects that all stay."""
    gc.set_threshold(100_000)


def _child_main(descriptor: int) -> None:
    collect_garbage_seldom()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    connection = Connection(descriptor)
    # Whatever the child starts must not hold this open, or the parent would miss our death.
    os.set_inheritable(descriptor, False)
    with contextlib.suppress(EOFError, ConnectionError):
        connection.recv()(connection)


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)
