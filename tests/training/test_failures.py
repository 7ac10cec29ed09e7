"""A run that fails is reported and stopped, and takes no other with it."""

import signal

import psutil
import pytest

from jaxrl import UserError
from tests.compiler import ON_GPU
from tests.support import (
    assert_same_outcome,
    finish,
    group_members,
    saved_step,
    start,
    train,
    wait_until,
)


@pytest.mark.parametrize("env_name", ["tests.toys:Drift", "tests.jax_toys:JaxDrift"])
def test_nan_in_one_seed(tmp_path, capsys, env_name):
    poisoned = {"algo": "tests.jax_toys:Poisoned", "env_name": env_name}
    results = train(tmp_path / "mixed", **poisoned)
    assert "Seed 1 failed at step 20" in capsys.readouterr().err
    assert "NaN" in results.runs[1].failure.reason
    assert train(tmp_path / "clean", seeds=(0, 2), **poisoned).runs[2].failure is None
    assert_same_outcome(tmp_path / "mixed", tmp_path / "clean", seeds=[0])


@pytest.mark.parametrize("env_workers", [0, 2])
def test_a_physics_error_in_one_seed(tmp_path, capsys, env_workers):
    trouble = {"trouble": ("raise", 0, 50)}
    results = train(tmp_path / "mixed", env_kwargs=trouble, env_workers=env_workers)
    assert "Seed 0 failed at step 50" in capsys.readouterr().err
    assert "PhysicsError" in results.runs[0].failure.reason
    train(tmp_path / "clean")
    assert_same_outcome(tmp_path / "mixed", tmp_path / "clean", seeds=[1])


def test_a_failed_seed_is_tried_again_only_on_request(folder, capsys):
    trouble = {"trouble": ("raise", 0, 50)}
    train(folder, env_kwargs=trouble)
    capsys.readouterr()
    assert train(folder, env_kwargs=trouble).runs[0].failure.step == 50
    assert "Skipping seed 0" in capsys.readouterr().err
    train(folder, env_kwargs=trouble, retry_failed=True)
    assert "Seed 0 failed at step 50" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("env_workers", [None, 1], ids=["in the worker", "in their own process"])
@pytest.mark.parametrize(
    ("trouble", "reason"),
    [
        ("die", "crashed: its process was ended by signal 9"),
        ("hang", "hung: it gave no answer for 5"),
    ],
)
def test_a_simulator_that_dies_or_hangs_takes_only_its_own_run_down(
    tmp_path, env_workers, trouble, reason
):
    changes = {"env_kwargs": {"trouble": (trouble, 1, 50)}, "env_timeout": 5}
    output = finish(start(tmp_path / "mixed", env_workers=env_workers, seeds=(0, 1, 2), **changes))
    assert f"Seed 1 failed at step 50 and was stopped: its environment {reason}" in output
    assert "Traceback" not in output
    train(tmp_path / "clean", seeds=(0, 2))
    assert_same_outcome(tmp_path / "mixed", tmp_path / "clean", seeds=[0, 2])


@pytest.mark.parametrize("cause", ["simulator", "divergence"])
def test_a_failure_while_the_next_updates_are_queued(tmp_path, cause):
    poisoned = {"algo": "tests.jax_toys:Poisoned"} if cause == "divergence" else {}
    trouble = {"env_kwargs": {"trouble": ("raise", 1, 30)}} if cause == "simulator" else {}
    results = train(tmp_path / "mixed", overlap=True, **poisoned, **trouble)
    assert results.runs[1].failure.step == (20 if poisoned else 30)
    train(tmp_path / "clean", seeds=(0, 2), overlap=True, **poisoned)
    assert_same_outcome(tmp_path / "mixed", tmp_path / "clean", seeds=[0])


@pytest.mark.slow
def test_forked_workers_and_simulators_save_on_a_signal_and_keep_their_bits(tmp_path):
    settings = {"env_name": "Pendulum-v1", "algo": "ddpg", "eval_interval": 0}
    process = start(tmp_path / "forked", env_workers=1, **settings | {"max_steps": 10**6})
    wait_until(lambda: saved_step(tmp_path / "forked", 1) >= 100)
    (worker,) = psutil.Process(process.pid).children()
    assert ON_GPU or {tuple(x.cmdline()) for x in group_members(process)} == {tuple(process.args)}
    worker.send_signal(signal.SIGUSR1)
    finish(process, status=128 + signal.SIGUSR1)
    settings["max_steps"] = saved_step(tmp_path / "forked", 0) + 300
    for name in ("forked", "straight"):
        train(tmp_path / name, **settings)
    assert_same_outcome(tmp_path / "forked", tmp_path / "straight")


def test_an_environment_worker_that_raises_leaves_no_process_behind(folder):
    process = start(folder, env_kwargs={"trouble": ("raise", 1, 50)}, env_workers=2, workers=0)
    assert "Seed 1 failed at step 50" in finish(process)


@pytest.mark.slow
def test_a_dead_worker_is_named_and_the_others_finish(folder):
    with pytest.raises(UserError, match="worker training seed 2 was ended by signal 9"):
        train(
            folder, seeds=(0, 1, 2), env_kwargs={"trouble": ("kill the worker", 2, 50)}, workers=2
        )
    assert [saved_step(folder, seed) for seed in (0, 1, 2)] == [300, 300, 0]
