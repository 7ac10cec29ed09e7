"""How JAX is set up in a process that trains. Most options must be set before JAX starts."""

import contextlib
import hashlib
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxrl.config.settings import Settings
from jaxrl.errors import plural
from jaxrl.system.console import note
from jaxrl.system.machine import Machine, usable_cores
from jaxrl.system.processes import BLAS_THREADS

_CPU_FLAGS = (
    # By default max() may drop a NaN, which would hide a broken weight behind each ReLU.
    "--xla_cpu_enable_fast_min_max=false "
    # JAX 0.10 draws random bits in short loops. This compiles each into one kernel.
    "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000 "
    # Each layer's activations are used while they are still in the cache.
    "--xla_cpu_scheduler_type=CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"
)
# Autotuning picks kernels by timing them, so two launches could round differently.
_GPU_FLAGS = "--xla_gpu_exclude_nondeterministic_ops=true --xla_gpu_autotune_level=0"


def worker_environment(
    machine: Machine, settings: Settings, index: int, workers: int
) -> dict[str, str]:
    """Returns the environment variables of worker `index`. The user's own for JAX take priority."""
    threads = settings.threads or 1
    defaults = {
        "JAX_COMPILATION_CACHE_DIR": str(_cache_dir(threads)),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    flags = _CPU_FLAGS
    variables = dict.fromkeys(("PJRT_NPROC", *BLAS_THREADS), str(threads))
    if machine.platform == "gpu":
        flags += f" {_GPU_FLAGS}"
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
        names = visible.split(",") if visible else list(map(str, range(machine.accelerators)))
        variables["CUDA_VISIBLE_DEVICES"] = names[index % machine.accelerators]
        if workers > machine.accelerators:
            defaults["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if (jax := sys.modules.get("jax")) and jax.debug_nans.value:  # also if a script has set it
        defaults["JAX_DEBUG_NANS"] = "1"
    variables["XLA_FLAGS"] = f"{flags} {os.environ.get('XLA_FLAGS', '')}".strip()
    return {name: os.environ.get(name, value) for name, value in defaults.items()} | variables


def adopt_this_process(machine: Machine, threads: int | None) -> int:
    """Sets JAX up for training in this process. If it has started in another way, notes that.

    Returns:
        The thread count for the folder to keep: `threads`, or if that is None, JAX's own.
    """
    import jax
    from jax._src.xla_bridge import backends_are_initialized

    if not backends_are_initialized():
        variables = worker_environment(machine, Settings(threads=threads), index=0, workers=1)
        os.environ.update({name: variables[name] for name in ("PJRT_NPROC", "XLA_FLAGS")})
        if jax.config.values["jax_compilation_cache_dir"] is None:
            jax.config.update("jax_compilation_cache_dir", variables["JAX_COMPILATION_CACHE_DIR"])
    threads = threads or _threads_here()
    if other_setup(threads):
        note(
            f"JAX has already started in this process, with {plural(_threads_here(), 'thread')} "
            "and its own options. Training goes on with the same random draws, but may round "
            f"differently from workers with threads={threads}. For their exact bits, train "
            "before JAX is first used, or in workers."
        )
    return threads


def other_setup(threads: int | None) -> dict[str, Any] | None:
    """Returns how JAX is set up in this process, or None if it is as in a worker with `threads`."""
    flags = os.environ.get("XLA_FLAGS", "")
    if _threads_here() == threads and _CPU_FLAGS in flags:
        return None
    return {"threads": _threads_here(), "xla_flags": flags}


def _threads_here() -> int:
    return int(os.environ.get("PJRT_NPROC") or usable_cores())


@contextlib.contextmanager
def sparing_the_gpu() -> Iterator[None]:
    """Keeps JAX from reserving the GPU's memory, which workers need, if it starts in the block."""
    name = "XLA_PYTHON_CLIENT_PREALLOCATE"
    before, os.environ[name] = os.environ.get(name), "false"
    try:
        yield
    finally:
        del os.environ[name]
        if before is not None:
            os.environ[name] = before


def _cache_dir(threads: int) -> Path:
    # Compiled code depends on the thread count and on the processor, and clusters share one home
    # directory among different processors.
    processor = platform.machine()
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        processor += next((x for x in lines if x.startswith(("flags", "Features"))), "")
    digest = hashlib.sha256(processor.encode()).hexdigest()[:12]
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return home / "jaxrl" / f"{digest}-{threads}"
