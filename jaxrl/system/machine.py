"""Finds the machine's cores, memory and accelerators, without taking any accelerator memory."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import importlib.util
import os
import resource
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from jaxrl.errors import UserError
from jaxrl.system.processes import Child

NVIDIA_DEVICES = Path("/dev")
CONTROL_GROUPS, OWN_CONTROL_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_CHOOSE_DEVICES = ("JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES", "XLA_PYTHON_CLIENT_MEM_FRACTION")
# Each limit with its command, psutil's name for what it counts, and the least that a worker needs.
_PROCESS_LIMITS = {
    resource.RLIMIT_AS: ("ulimit -v", "vms", 1500 * 2**20),
    resource.RLIMIT_DATA: ("ulimit -d", "data", 400 * 2**20),
}
# By cgroup controller: the files of the limit and the usage, and the prefix in memory.stat.
_MEMORY_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


class ProcessLimit(NamedTuple):
    """A limit on the memory that each process may map, whether or not it uses that memory."""

    command: str  # which sets it
    size: int  # in bytes
    room: int  # what is left of that in this process
    worker_room: int  # what is left of it in a worker, once JAX has started


@dataclasses.dataclass(frozen=True)
class Machine:
    """The resources that training may use."""

    cores: int
    free_bytes: int  # free memory on the host
    platform: str = "cpu"
    accelerators: int = 0
    accelerator_bytes: int = 0  # the memory that JAX may use on each; 0 if it is unknown
    process_limit: ProcessLimit | None = None

    @property
    def device_bytes(self) -> int:
        """The memory available for training: one accelerator's if there is any, else the host's."""
        return self.accelerator_bytes if self.accelerators else self.free_bytes


def this_machine() -> Machine:
    """Returns this machine's resources. JAX is started in a child, and only if it has a plugin."""
    machine = Machine(usable_cores(), _free_for_all_processes(), process_limit=process_limit())
    if not _may_have_accelerator():
        return machine
    return dataclasses.replace(machine, **_devices(*map(os.environ.get, _CHOOSE_DEVICES)))


def unused_gpu(machine: Machine) -> str | None:
    """Returns a warning if JAX leaves an NVIDIA GPU idle and the user did not ask for that."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if machine.accelerators or is_hidden or os.environ.get("JAX_PLATFORMS") == "cpu":
        return None
    if not any(NVIDIA_DEVICES.glob("nvidia[0-9]*")):
        return None
    return (
        'This machine has an NVIDIA GPU, but JAX runs on the CPU. `pip install "jax[cuda12]"` '
        "lets it use the GPU. To stay on the CPU without this note, set JAX_PLATFORMS=cpu."
    )


def usable_cores() -> int:
    """Returns how many cores this process may use, within a scheduler's or a container's limits."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    quota_files = {"": ["cpu.max"], "cpu": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}
    for controller, names in quota_files.items():
        for group in _control_groups(controller):
            with contextlib.suppress(OSError, ValueError):  # version 2 says "max" for no limit
                quota, period = map(int, " ".join((group / x).read_text() for x in names).split())
                if quota > 0:  # and version 1 says -1
                    limits.append(max(quota // period, 1))
    return min(limits)


def free_bytes() -> int:
    """Returns how much more memory this process can get, within cgroups' and ulimit's limits."""
    free, limit = _free_for_all_processes(), process_limit()
    return min(free, limit.room) if limit else free


def process_limit() -> ProcessLimit | None:
    """Returns the tightest of ulimit's limits on memory, or None if none is set."""
    limits, usage = [], psutil.Process().memory_info()
    for kind, (command, counted, of_a_worker) in _PROCESS_LIMITS.items():
        if (size := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            room = max(size - getattr(usage, counted, 0), 0)
            limits.append(ProcessLimit(command, size, room, max(size - of_a_worker, 0)))
    return min(limits, key=lambda limit: limit.worker_room, default=None)


def _free_for_all_processes() -> int:
    """Returns the host's available memory, or what is left of a cgroup's limit if that is less."""
    rooms = [psutil.virtual_memory().available]
    for controller, (limit_file, usage_file, prefix) in _MEMORY_FILES.items():
        for group in _control_groups(controller):
            with contextlib.suppress(OSError, ValueError):
                limit = int((group / limit_file).read_text())
                rooms.append(max(limit - _bytes_held(group, usage_file, prefix), 0))
    return int(min(rooms))


def _bytes_held(group: Path, usage_file: str, prefix: str) -> int:
    """Returns a cgroup's usage without its caches, which the kernel gives back on demand."""
    with contextlib.suppress(OSError, ValueError):
        counts = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        caches = ("active_file", "inactive_file", "slab_reclaimable")
        cached = sum(int(counts.get(prefix + name, 0)) for name in caches)
        return max(int((group / usage_file).read_text()) - cached, 0)
    return 0


def _control_groups(controller: str) -> list[Path]:
    """Returns the folders of this process's cgroup and of its ancestors.

    Cgroups version 1 has a tree for each `controller`, or for a few. "" selects version 2.
    """
    with contextlib.suppress(OSError):
        for line in OWN_CONTROL_GROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                return [CONTROL_GROUPS / controller / x for x in (own, *own.parents)]
    return []


def _may_have_accelerator() -> bool:
    """Returns whether JAX may use a plugin, which is its only way to reach an accelerator."""
    if os.environ.get("JAX_PLATFORMS") == "cpu":
        return False
    packages = map(importlib.util.find_spec, ("jax_plugins", "libtpu"))
    return any(packages) or bool(importlib.metadata.entry_points(group="jax_plugins"))


@functools.cache  # since starting JAX on a GPU takes seconds
def _devices(*choices: str | None) -> dict[str, Any]:
    """Asks a child process for JAX's devices. `choices` only serves as the key of the cache."""
    probe = Child(_send_devices, {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})
    try:
        return dict(probe.connection.recv())
    except EOFError:
        raise UserError(
            "JAX could not start; its error is printed above. To train on the CPU instead, set "
            "JAX_PLATFORMS=cpu."
        ) from None
    finally:
        probe.close()


def _send_devices(connection: Connection) -> None:
    import jax

    devices = jax.local_devices()
    if devices[0].platform == "cpu":
        connection.send({})
        return
    limit = (devices[0].memory_stats() or {}).get("bytes_limit", 0)
    connection.send(
        {"platform": devices[0].platform, "accelerators": len(devices), "accelerator_bytes": limit}
    )
