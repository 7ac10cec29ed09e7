"""Compiles each program once for all workers, and the updates while the warm-up steps run."""

import contextlib
import contextvars
import fcntl
import hashlib
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import jax

from jaxrl.config.settings import Settings

_COMPILE_EVENT = "/jax/core/compile/backend_compile_duration"
# Another worker may have been suspended while compiling, so nobody waits for it longer than this.
_PATIENCE_SECONDS, _POLL_SECONDS = 120, 0.02
_work = contextvars.ContextVar("work", default="")


def set_up_worker(settings: Settings, work: str) -> None:
    """Prepares JAX, which must not have started yet, in a process that exists only to train.

    Workers that give the same description of their `work` share their compilations.
    """
    if not (settings.overlap or settings.background_eval):
        # Nothing could run meanwhile, so handing each call to another thread would only cost time.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    if (cache := jax.config.values["jax_compilation_cache_dir"]) and "://" not in cache:
        _work.set(work)
        turns = _CompileTurns(Path(cache) / "locks")
        jax.monitoring.register_scalar_listener(turns.begin)
        jax.monitoring.register_event_duration_secs_listener(turns.end)


def in_background(trace: Callable[[], Any], work: str = "") -> threading.Thread:
    """Compiles what `trace` returns in a thread, so that it is ready for its first call."""

    def compile_it() -> None:
        _work.set(work)
        with contextlib.suppress(Exception):  # the first call will raise it again, in its place
            trace().lower().compile()

    thread = threading.Thread(target=compile_it, daemon=True)
    thread.start()
    return thread


class _CompileTurns(threading.local):
    """Lets the first process compile a function alone. The others wait, and find it cached."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: IO[str] | None = None

    def begin(self, event: str, value: float, fun_name: Any = "", **_: Any) -> None:
        if event != _COMPILE_EVENT:
            return
        # Where files cannot be written or locked, each worker compiles for itself.
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            name = hashlib.sha256(f"{_work.get()} {fun_name}".encode()).hexdigest()[:16]
            self._held = (self._folder / name).open("a+")
            # A worker that had to wait takes a shared lock, so that all read the cache at once.
            kind = fcntl.LOCK_EX
            for _poll in range(int(_PATIENCE_SECONDS / _POLL_SECONDS)):
                with contextlib.suppress(BlockingIOError):
                    return fcntl.flock(self._held, kind | fcntl.LOCK_NB)
                kind = fcntl.LOCK_SH
                time.sleep(_POLL_SECONDS)

    def end(self, event: str, duration_secs: float, **_: Any) -> None:
        if event == _COMPILE_EVENT and self._held:
            self._held.close()
            self._held = None
