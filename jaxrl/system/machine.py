"""Finds the machine's cores, memory and accelerators, without taking any accelerator memory."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import importlib.util
import os
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from jaxrl.errors import UserError
from jaxrl.system.processes import Child

NVIDIA_DEVICES = Path("/dev")
_CHOOSE_DEVICES = ("JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES", "XLA_PYTHON_CLIENT_MEM_FRACTION")


@dataclasses.dataclass(frozen=True)
class Machine:
    """The resources that training may use."""

    cores: int
    free_bytes: int  # free memory on the host
    platform: str = "cpu"
    accelerators: int = 0
    accelerator_bytes: int = 0  # the memory that JAX may use on each; 0 if it is unknown

    @property
    def device_bytes(self) -> int:
        """The memory available for training: one accelerator's if there is any, else the host's."""
        return self.accelerator_bytes if self.accelerators else self.free_bytes


def this_machine() -> Machine:
    """Returns this machine's resources. JAX is started in a child, and only if it has a plugin."""
    machine = Machine(usable_cores(), free_bytes())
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
    for group in _control_groups():
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, (group / "cpu.max").read_text().split())
            limits.append(max(quota // period, 1))
    return min(limits)


def free_bytes() -> int:
    """Returns the host's available memory, or a cgroup's memory limit if that is lower."""
    limits = [psutil.virtual_memory().available]
    files = [group / "memory.max" for group in _control_groups()]
    files += [group / "memory.limit_in_bytes" for group in _control_groups("memory")]
    for file in files:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(file.read_text()))
    return int(min(limits))


def _control_groups(controller: str = "") -> list[Path]:
    """Returns the folders of this process's cgroup and of its ancestors.

    Cgroups version 1 has a tree for each `controller`. The default, "", selects version 2.
    """
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers == controller:
                own = Path(path.lstrip("/"))
                return [Path("/sys/fs/cgroup", controller, x) for x in (own, *own.parents)]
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
