import pytest

from jaxrl import machine
from jaxrl.machine import Machine, unused_gpu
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
