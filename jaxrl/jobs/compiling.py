"""Compiles each program once for all workers, and the updates while the warm-up steps run."""

import contextlib
import contextvars
import fcntl
import functools
import hashlib
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import jax
from jax._src import compilation_cache

from jaxrl.config.settings import Settings
from jaxrl.system.console import note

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
    replace_damaged_cache_entries()
    if cache := _local_cache():
        _work.set(work)
        turns = _CompileTurns(cache / "locks")
        jax.monitoring.register_scalar_listener(turns.begin)
        jax.monitoring.register_event_duration_secs_listener(turns.end)


@functools.cache  # once is enough
def replace_damaged_cache_entries() -> None:
    """Makes JAX delete an entry of its cache that it cannot read, so that it writes a new one.

    JAX writes entries in place and never replaces one. What a kill or a full disk has cut short
    would be compiled again at every launch. Deleting one that is still being written does no harm.
    """
    read = compilation_cache.get_executable_and_time

    def read_or_delete(cache_key: str, *others: Any, **named: Any) -> Any:
        try:
            return read(cache_key, *others, **named)
        except Exception:
            if not (cache := _local_cache()):
                raise
        entry = cache / f"{cache_key}-cache"
        try:
            entry.unlink(missing_ok=True)
        except OSError:
            note(f"{entry} is damaged, so every launch compiles its program again. Delete it.")
        return None, None

    compilation_cache.get_executable_and_time = read_or_delete


def _local_cache() -> Path | None:
    cache = jax.config.values["jax_compilation_cache_dir"]
    return Path(cache) if cache and "://" not in cache else None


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
