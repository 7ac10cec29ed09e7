"""What the launcher expects a job to take of the memory, and what it says if that is too much."""

import mmap
import resource
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

from jaxrl import UserError
from jaxrl.datasets import read_dataset, table
from jaxrl.envs import env_maker
from jaxrl.launch import assembly, layout, memory, planning
from jaxrl.launch.layout import ACCELERATED_WORKER_BYTES, WORKER_BYTES
from jaxrl.launch.slurm import Slurm
from jaxrl.studies.planning import make_plan
from jaxrl.studies.study import load_study
from jaxrl.system import machine
from jaxrl.system.machine import Machine
from tests.compiler import ON_GPU
from tests.jax_toys import JaxDrift
from tests.support import ROOT, arguments, train
from tests.toys import Drift
from tests.training.test_layout import GIB, TWO_GPUS, plan_of_train, rows

MIB = 2**20
DRIFT = {"algo": "sac", "env_name": "tests.toys:Drift", "hidden_dims": (8,), "num_seeds": 1}


class Heavy(Drift):
    """Takes 16 MiB, of pages that no allocator had before."""

    def __init__(self):
        super().__init__()
        self.scene = mmap.mmap(-1, 16 * MIB)
        self.scene.write(bytes(16 * MIB))


class OneToAProcess(Drift):
    is_open = False

    def __init__(self):
        if OneToAProcess.is_open:
            raise RuntimeError("the simulator is already running")
        super().__init__()
        OneToAProcess.is_open = True

    def close(self):
        OneToAProcess.is_open = False


class HeavyInJax(JaxDrift):
    def reset(self, key):
        state, observation = super().reset(key)
        return (state, jnp.zeros(MIB, jnp.uint8)), observation


@pytest.mark.parametrize(
    ("gpus", "process"), [(0, WORKER_BYTES), (1, ACCELERATED_WORKER_BYTES)], ids=["cpu", "gpu"]
)
def test_a_cluster_job_has_room_to_load_the_whole_file(folder, dataset, monkeypatch, gpus, process):
    for module in ("jaxrl.datasets.table", "jaxrl.jobs.data"):  # as if the file had gigabytes
        monkeypatch.setattr(f"{module}.COPIES_WHILE_LOADING", 30_000)
    config = {"algo": "td3_bc", "dataset": dataset, "n_trajectories": 1, "hidden_dims": (8,)}
    study = load_study(config, {"save_dir": folder, "num_seeds": 1})
    (job,) = make_plan(study, Slurm(folder, {"gpus_per_node": gpus}).site).launch.jobs
    monkeypatch.setattr(table, "free_bytes", lambda: job.host_memory - process)
    read_dataset(dataset)
    monkeypatch.setattr(table, "free_bytes", lambda: (job.host_memory - process) // 2)
    with pytest.raises(UserError, match="loading its 200 rows takes"):
        read_dataset(dataset)


def test_simulators_are_measured():
    assert memory.simulator_bytes(env_maker(f"{__name__}:Heavy")) / MIB == pytest.approx(16, abs=10)
    in_jax = memory.simulator_bytes(env_maker(f"{__name__}:HeavyInJax"))
    assert in_jax / MIB == pytest.approx(2, abs=0.01)


def test_a_simulator_that_needs_a_process_to_itself_can_be_measured():
    assert memory.simulator_bytes(env_maker(f"{__name__}:OneToAProcess")) < 16 * MIB
    assert not OneToAProcess.is_open


@pytest.mark.parametrize("computer", [Machine(2, 64 * GIB), TWO_GPUS], ids=["cpu", "gpu"])
def test_simulators_count_against_the_hosts_memory(computer, monkeypatch):
    monkeypatch.setattr(planning, "simulator_bytes", lambda _: GIB)
    config = DRIFT | {"eval_episodes": 4, "replay_buffer_size": 1000}
    (job,) = plan_of_train(computer, config | {"num_envs": 16}).jobs
    process = ACCELERATED_WORKER_BYTES if computer.accelerators else WORKER_BYTES
    assert (job.host_memory - process) / GIB == pytest.approx(20, abs=0.01)
    with pytest.raises(UserError, match=r"\(68.0 GiB\), but only 64.0 GiB .* Lower --num_envs"):
        plan_of_train(computer, config | {"num_envs": 64})


def under_ulimit(monkeypatch, kind, size):
    """Returns a large machine on which each process has this limit."""
    limits = {kind: (size, size)}
    unlimited = (resource.RLIM_INFINITY,) * 2
    monkeypatch.setattr(resource, "getrlimit", lambda asked: limits.get(asked, unlimited))
    return Machine(2, 64 * GIB, process_limit=machine.process_limit())


@pytest.mark.parametrize(
    ("kind", "command"), [(resource.RLIMIT_AS, "ulimit -v"), (resource.RLIMIT_DATA, "ulimit -d")]
)
def test_a_stack_must_fit_within_ulimit(monkeypatch, kind, command):
    limited = under_ulimit(monkeypatch, kind, 4 * GIB)
    assert machine.free_bytes() < 4 * GIB
    with pytest.raises(UserError, match=rf"{command} allows a process 4.0 GiB.*--replay_buffer"):
        plan_of_train(limited, DRIFT | rows(3.9))
    with pytest.raises(UserError, match="too little for JAX itself"):
        plan_of_train(under_ulimit(monkeypatch, kind, GIB // 4), DRIFT)


def test_ulimit_makes_smaller_jobs_but_does_not_limit_them_together(monkeypatch):
    limited = under_ulimit(monkeypatch, resource.RLIMIT_AS, 4 * GIB)
    plan = plan_of_train(limited, DRIFT | rows(1.5) | {"num_seeds": 4, "vmap_width": 1})
    assert ([job.runs for job in plan.jobs], plan.memory) == ([1] * 4, 64 * GIB)


@pytest.mark.skipif(ON_GPU, reason="CUDA does not start under such a limit")
def test_the_command_heeds_a_real_ulimit(folder):
    words = arguments(folder, workers=1, **rows(2))
    command = ["bash", "-c", 'ulimit -v 4194304; exec "$@"', "-", sys.executable, "-m", "jaxrl"]
    done = subprocess.run([*command, "train", *words], cwd=ROOT, capture_output=True, text=True)
    assert "ulimit -v allows a process 4.0 GiB" in done.stderr
    assert (done.returncode != 0, "Traceback" in done.stderr, folder.exists()) == (
        True,
        False,
        False,
    )


@pytest.mark.parametrize(
    "allocate",
    [lambda: bytearray(2**60), lambda: mmap.mmap(-1, 2**60), lambda: jnp.zeros((2**25, 2**25))],
    ids=["Python", "the kernel", "XLA"],
)
def test_a_lack_of_memory_in_training_is_a_plain_message(folder, monkeypatch, allocate):
    monkeypatch.setattr(assembly, "run_job", lambda *_: jax.block_until_ready(allocate()))
    with pytest.raises(UserError, match=r"^Memory ran out \(.*--replay_buffer_size"):
        train(folder)


def test_other_errors_are_not_blamed_on_memory():
    with pytest.raises(RuntimeError), memory.explaining_lack_of_memory():
        raise RuntimeError("the shapes differ")


def test_a_site_knows_how_many_gpus_its_lanes_use():
    sites = [layout.local_site(TWO_GPUS, workers, threads=1) for workers in (1, None, 5)]
    assert [site.devices for site in sites] == [1, 2, 2]
