"""What `jaxrl train` and a study both get from the launcher that they share."""

import dataclasses
import json
import os
import resource
import signal
import subprocess
import sys

import pytest

import jaxrl
from jaxrl import UserError, cli, grid
from jaxrl.callbacks.events import Progress
from jaxrl.config import load_config
from jaxrl.launch import assembly, executors
from jaxrl.launch.layout import WORKER_BYTES
from jaxrl.launch.train import launch
from jaxrl.storage.folder import ResultFolder
from jaxrl.storage.run_files import RunFiles
from jaxrl.studies import running
from jaxrl.studies.study import load_study
from jaxrl.system.machine import this_machine
from tests.compiler import ON_GPU
from tests.studies.test_running import TAUS, point, train_here
from tests.support import (
    ROOT,
    TINY,
    arguments,
    assert_same_outcome,
    finish,
    saved_step,
    start,
    train,
    wait_until,
)


def test_a_running_train_locks_its_seeds_and_keeps_a_second_one_out(folder):
    process = start(folder, max_steps=10**6)
    wait_until(lambda: saved_step(folder, 1) >= 0)
    assert [ResultFolder(folder).run(seed).is_locked() for seed in (0, 1)] == [True, True]
    with pytest.raises(UserError, match="already training"):
        train(folder, seeds=(7,))
    process.terminate()
    finish(process, 128 + signal.SIGTERM)
    assert not ResultFolder(folder).run(0).is_locked()


def test_a_study_stays_out_of_a_point_that_train_is_extending(folder):
    jaxrl.run_study(TINY, save_dir=folder, max_steps=10)
    (config,) = folder.glob("*/*/config.json")

    def try_the_study(_):
        before = config.read_bytes()
        with pytest.raises(UserError, match="already training"):
            jaxrl.run_study(TINY, save_dir=folder, max_steps=10, seeds=(7,))
        unchanged.append(config.read_bytes() == before)

    unchanged = []
    launch(load_config(TINY, {"save_dir": config.parent, "max_steps": 11}), try_the_study)
    assert set(unchanged) == {True}


def test_a_study_goes_on_with_the_threads_that_it_recorded(folder):
    jaxrl.run_study(TINY, save_dir=folder, max_steps=0, workers=1, threads=2)
    study = load_study(TINY, {"save_dir": folder, "threads": None})
    assert running._executor(study).threads == 2


def test_a_job_may_lock_more_seeds_than_it_could_open_files(folder, monkeypatch):
    monkeypatch.setattr(
        assembly, "run_job", lambda *_: locked.append(RunFiles(folder, 0).is_locked())
    )
    locked, limits = [], resource.getrlimit(resource.RLIMIT_NOFILE)
    few = len(os.listdir("/dev/fd")) + 50
    resource.setrlimit(resource.RLIMIT_NOFILE, (few, limits[1]))
    try:
        train(folder, seeds=tuple(range(few)))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert locked == [True]


@pytest.mark.slow
@pytest.mark.skipif(ON_GPU, reason="it limits the host's memory")
def test_seeds_that_do_not_fit_together_take_turns_and_keep_their_bits(tmp_path, monkeypatch):
    train(tmp_path / "together", seeds=(0, 1, 2))
    small = dataclasses.replace(this_machine(), free_bytes=3 * WORKER_BYTES // 2)
    monkeypatch.setattr(executors, "this_machine", lambda: small)
    events = []
    flags = {"save_dir": tmp_path / "queued", "seeds": (0, 1, 2), "workers": 2}
    launch(load_config(TINY, flags), events.append)
    stacks = [event.seeds for event in events if isinstance(event, Progress)]
    assert stacks == sorted(stacks)
    assert_same_outcome(tmp_path / "together", tmp_path / "queued", seeds=(0, 1, 2))


def test_train_verifies_each_seeds_checkpoints_only_once(folder, monkeypatch):
    train(folder, max_steps=100)
    monkeypatch.delattr(assembly, "unfinished_runs")
    assert train(folder, max_steps=150).runs[0].step == 150


def test_a_study_says_when_the_libraries_have_changed(folder, capsys):
    train_here(folder, tau=grid(0.1), max_steps=10)
    path = point(folder, 0.1) / "config.json"
    config = json.loads(path.read_text())
    config["latest_launch"]["versions"]["jax"] = "0.1"
    path.write_text(json.dumps(config))
    jaxrl.run_study(TINY, save_dir=folder, tau=grid(0.1), max_steps=15)
    assert "rounding may differ: jax 0.1 to" in capsys.readouterr().err


def test_a_studys_bar_shows_returns(folder, capsys):
    jaxrl.run_study(TINY, save_dir=folder, tau=grid(*TAUS), max_steps=100, tqdm=True)
    assert "step 100/100, return" in capsys.readouterr().err.splitlines()[-1]


def test_a_run_that_a_callback_stops_is_shown_as_finished_early(tmp_path, capsys):
    solved = {"solved": {"kind": "examples.custom_callback:StopAtReturn", "target": -1e9}}
    assert cli.main(["train", *arguments(tmp_path / "plain", callbacks=solved, tqdm=True)]) == 0
    table, notes = capsys.readouterr()
    assert table.count("finished early, by solved") == 2
    assert notes.splitlines()[-1].startswith("100%")
    words = ["study", "--config=sac_default", *arguments(tmp_path / "study", callbacks=solved)]
    assert cli.main(words) == 0
    status = capsys.readouterr().out
    assert "seeds 0, 1: finished early, by solved" in status
    assert "100%" in status
    assert train_here(tmp_path / "study", callbacks=solved) == 0
    assert train_here(tmp_path / "study") == 2


def test_without_workers_a_studys_exceptions_reach_the_debugger(folder, monkeypatch):
    monkeypatch.setattr(assembly, "run_job", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        jaxrl.run_study(TINY, save_dir=folder, slurm={"time": 5})
    with pytest.raises(UserError, match="A cluster has no --workers"):
        jaxrl.run_study(TINY, save_dir=folder, slurm={"time": 5}, workers=2)


def test_a_study_trains_a_scripts_class_in_that_script(folder, monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "Mine", jaxrl.agents.SAC, raising=False)
    config = TINY | {"algo": "__main__:Mine", "workers": None, "max_steps": 10}
    assert [run.state for run in jaxrl.run_study(config, save_dir=folder)] == ["done"] * 2
    with pytest.raises(UserError, match="Put it in a module"):
        jaxrl.run_study(config, save_dir=folder, executor="slurm")


@pytest.mark.slow
@pytest.mark.skipif(ON_GPU, reason="workers are forked only on a CPU")
def test_a_studys_workers_inherit_what_their_launcher_traced(folder):
    settings = {"workers": 2, "max_steps": 25, "algo": "ddpg", "env_name": "Pendulum-v1"}
    words = arguments(folder, tau=f"grid{TAUS}", **settings)
    done = subprocess.run(
        [sys.executable, "-m", "jaxrl", "study", "--config=ddpg_default", *words],
        cwd=ROOT,
        env=os.environ | {"JAX_LOG_COMPILES": "1"},
        capture_output=True,
        text=True,
    )
    assert "4 runs: 4 done." in done.stdout, done.stderr
    assert done.stderr.count("Finished XLA compilation of jit(_train)") == 2
    assert done.stderr.count("Finished tracing _train for jit") == 1
