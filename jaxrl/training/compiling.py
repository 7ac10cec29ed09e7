"""Compiles each program once for all workers, and the updates while the warm-up steps run."""

import contextlib
import fcntl
import hashlib
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import jax

from jaxrl.settings import Settings
from jaxrl.training.regime import Regime

_COMPILE_EVENT = "/jax/core/compile/backend_compile_duration"
# Another worker may have been suspended while compiling, so nobody waits for it longer than this.
_PATIENCE_SECONDS, _POLL_SECONDS = 120, 0.02


def set_up_worker(regime: Regime, settings: Settings) -> None:
    """Prepares JAX, which must not have started yet, in a process that exists only to train."""
    if not (settings.overlap or settings.background_eval):
        # Nothing could run meanwhile, so handing each call to another thread would only cost time.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    if (cache := jax.config.values["jax_compilation_cache_dir"]) and "://" not in cache:
        work = hashlib.sha256(repr((regime, settings.vmap_width)).encode()).hexdigest()[:12]
        turns = _CompileTurns(Path(cache) / "locks" / work)
        jax.monitoring.register_scalar_listener(turns.begin)
        jax.monitoring.register_event_duration_secs_listener(turns.end)


def in_background(trace: Callable[[], Any]) -> threading.Thread:
    """Compiles what `trace` returns. JAX then has it ready when the function is first called."""

    def compile_it() -> None:
        with contextlib.suppress(Exception):  # the first call will raise it again, in its place
            trace().lower().compile()

    thread = threading.Thread(target=compile_it, daemon=True)
    thread.start()
    return thread


class _CompileTurns(threading.local):
    """Lets one process at a time compile a function. The others then find it in the cache."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: IO[str] | None = None

    def begin(self, event: str, value: float, fun_name: Any = "", **_: Any) -> None:
        if event != _COMPILE_EVENT:
            return
        # Where files cannot be written or locked, each worker compiles for itself.
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            self._held = (self._folder / str(fun_name)).open("a")
            for _poll in range(int(_PATIENCE_SECONDS / _POLL_SECONDS)):
                with contextlib.suppress(BlockingIOError):
                    return fcntl.flock(self._held, fcntl.LOCK_EX | fcntl.LOCK_NB)
                time.sleep(_POLL_SECONDS)

    def end(self, event: str, duration_secs: float, **_: Any) -> None:
        if event == _COMPILE_EVENT and self._held:
            self._held.close()
            self._held = None
