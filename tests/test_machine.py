import os

import pytest

from jaxrl.system import machine
from jaxrl.system.machine import Machine, unused_gpu
from tests.support import train


@pytest.fixture
def gpu(tmp_path, monkeypatch):
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(machine, "NVIDIA_DEVICES", tmp_path)
    for name in ("JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "nvidia0"


def test_an_idle_gpu_is_pointed_out(gpu, folder, capsys, monkeypatch):
    monkeypatch.setattr(machine, "_may_have_accelerator", lambda: False)
    train(folder, max_steps=0)
    assert "JAX runs on the CPU" in capsys.readouterr().err
    assert unused_gpu(Machine(1, 0, "gpu", 1)) is None
    gpu.rename(gpu.with_name("nvidiactl"))  # a driver, but no card
    assert unused_gpu(Machine(1, 0)) is None


@pytest.mark.parametrize("choice", [("JAX_PLATFORMS", "cpu"), ("CUDA_VISIBLE_DEVICES", "")])
def test_but_not_if_the_user_chose_the_cpu(gpu, monkeypatch, choice):
    monkeypatch.setenv(*choice)
    assert unused_gpu(Machine(1, 0)) is None


def test_devices_are_looked_for_once_until_others_are_chosen(monkeypatch):
    probes, child = [], machine.Child
    monkeypatch.setattr(machine, "_may_have_accelerator", lambda: True)
    monkeypatch.setattr(machine, "Child", lambda *inputs: probes.append(inputs) or child(*inputs))
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    counts = []
    for visible in ("7", "7", "8"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        assert machine.this_machine().platform == "cpu"
        counts.append(len(probes))
    assert counts == [1, 1, 2]


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Writes a tree of control groups, in which this process has the given line."""
    monkeypatch.setattr(machine, "CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "OWN_CONTROL_GROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)

    def write(line, folder, files):
        (tmp_path / "own").write_text(f"{line}\n")
        (tmp_path / folder).mkdir(parents=True)
        for name, content in files.items():
            (tmp_path / folder / name).write_text(f"{content}\n")

    return write


@pytest.mark.parametrize(
    ("line", "folder", "files", "cores"),
    [
        ("3:cpu,cpuacct:/a/b", "cpu/a", {"cpu.cfs_quota_us": 350, "cpu.cfs_period_us": 100}, 3),
        ("3:cpu:/a", "cpu/a", {"cpu.cfs_quota_us": -1, "cpu.cfs_period_us": 100}, 64),
        ("0::/a", "a", {"cpu.max": "50 100"}, 1),
        ("0::/a", "a", {"cpu.max": "max 100"}, 64),
    ],
)
def test_a_quota_of_either_version_limits_the_cores(cgroups, line, folder, files, cores):
    cgroups(line, folder, files)
    assert machine.usable_cores() == cores


@pytest.mark.parametrize(
    ("line", "folder", "limit", "usage", "prefix"),
    [
        ("0::/a/b", "a", "memory.max", "memory.current", ""),
        ("4:memory:/a", "memory/a", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    ],
)
def test_a_cgroups_memory_in_use_is_not_free_but_its_file_cache_is(
    cgroups, line, folder, limit, usage, prefix
):
    stat = f"{prefix}shmem 50\n{prefix}active_file 100\n{prefix}inactive_file 200"
    cgroups(line, folder, {limit: 1000, usage: 900, "memory.stat": stat})
    assert machine.free_bytes() == 400
