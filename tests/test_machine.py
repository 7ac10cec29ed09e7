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
