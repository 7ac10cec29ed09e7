"""Whole studies, with real processes."""

import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import jax
import pytest

import jaxrl
from jaxrl import UserError, cli, grid, variants
from jaxrl.launch import executors
from jaxrl.launch.layout import local_site
from jaxrl.storage.study_record import StudyRecord
from jaxrl.studies.planning import make_plan
from jaxrl.studies.running import launch_study
from jaxrl.studies.status import read_status
from jaxrl.studies.study import load_study
from jaxrl.system.machine import this_machine
from tests.support import (
    ROOT,
    TINY,
    assert_same_outcome,
    contents,
    finish,
    group_members,
    saved_step,
    train,
    wait_until,
)

BASE = {key: value for key, value in TINY.items() if key != "workers"}
LONG = {"max_steps": 1000, "eval_interval": 500}
TAUS = (0.1, 0.2)


def point(study, tau):
    return study / f"tau={tau}" / "tests.toys_Drift"


def start_study(folder, *words):
    settings = [f"--config.{name}={value}" for name, value in (BASE | LONG).items()]
    command = [sys.executable, "-m", "jaxrl", "study", "--config", "sac_default", *settings]
    command += [f"--config.tau=grid{TAUS}", "--save_dir", folder, *(words or ["--jobs=1"])]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, cwd=ROOT, text=True, start_new_session=True, **pipes)


def wait_for_a_checkpoint(study):
    wait_until(lambda: saved_step(point(study, TAUS[0]), 0) >= 200)


def one_lane():
    return local_site(this_machine(), workers=1, threads=1)


def planned_here(folder, site=None, **config):
    """The jobs of a study whose folder is ready for them."""
    plan = make_plan(load_study(BASE | config, {"save_dir": folder}), site or one_lane())
    plan.write(folder)
    return plan.launch.jobs


def train_here(folder, **config):
    """Runs a study in this process, and returns how many runs it trained."""
    study = load_study(BASE | config, {"save_dir": folder, "workers": 0, "retries": 0})
    runs = sum(job.runs for job in make_plan(study, one_lane()).launch.jobs)
    assert not [run.reason for run in launch_study(study) if run.seed in run.point.errors]
    return runs


@pytest.mark.parametrize("env_name", ["tests.toys:Drift", "tests.jax_toys:JaxDrift"])
def test_rates_and_seeds_share_stacks_and_equal_separate_runs(tmp_path, env_name):
    """Three seeds in stacks of two, so that a stack has two rates, and a job has a seed twice."""
    settings, rates, compiled = {"env_name": env_name, "seeds": (0, 1, 2)}, (1e-3, 2e-3, 3e-3), []
    for rate in rates:
        train(tmp_path / str(rate), actor_lr=rate, **settings)

    def listen(event, seconds, **_):
        compiled.extend([event] * event.endswith("jaxpr_to_mlir_module_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    assert train_here(tmp_path / "study", actor_lr=grid(*rates), **settings) == 9
    in_the_study = len(compiled)
    jax.jit(lambda x: x)(0)
    jax.monitoring.unregister_event_duration_listener(listen)
    assert len(compiled) > in_the_study == 0
    for rate in rates:
        (folder,) = (tmp_path / "study" / f"actor_lr={rate}").iterdir()
        assert_same_outcome(folder, tmp_path / str(rate), seeds=(0, 1, 2))


def test_runs_with_and_without_interventions_share_a_stack_and_equal_separate_runs(tmp_path):
    methods = {
        "none": {},
        "flag": {"resets": True, "reset_interval": 150},
        "soft": {"interventions": {"shrink_perturb": {"keep": 0.5, "every_steps": 70}}},
        "heads": {"interventions": {"reset": {"layers": "*/value", "every_updates": 111}}},
    }
    config = {"method": jaxrl.variants(**methods), "seeds": (0,)}
    (job,) = planned_here(tmp_path / "study", **config)
    assert job.stacks == 2
    train_here(tmp_path / "study", **config)
    for name, changes in methods.items():
        train(tmp_path / name, seeds=(0,), **changes)
        assert_same_outcome(tmp_path / "study" / name / "tests.toys_Drift", tmp_path / name, [0])


def test_one_seed_twice_in_a_stack(tmp_path):
    train_here(tmp_path / "study", tau=grid(*TAUS), seeds=(1,))
    for tau in TAUS:
        train(tmp_path / str(tau), tau=tau)
        assert_same_outcome(point(tmp_path / "study", tau), tmp_path / str(tau), seeds=(1,))


def test_the_folder_grows_by_only_the_new_runs(tmp_path):
    study = tmp_path / "study"
    assert train_here(study, tau=grid(0.1)) == 2
    before = contents(point(study, 0.1) / "seed_0")
    assert train_here(study, tau=grid(0.1)) == 0
    assert train_here(study, tau=grid(0.2, 0.1), seeds=(0, 1, 2), vmap_width=None) == 4
    # A constant becomes a grid, which renames every point.
    assert train_here(study, tau=grid(*TAUS), seeds=(0, 1, 2), discount=grid(0.99, 0.9)) == 6
    assert contents(point(study, 0.1) / "seed_0") == before
    assert train_here(study, tau=grid(0.1), discount=grid(0.99), max_steps=350) == 2
    methods = [x.method for x in StudyRecord.read(study).points]
    assert (methods[0], len(methods)) == ("tau=0.1, discount=0.99", 4)
    assert jaxrl.load_results(study, method=methods[0]).values.shape == (3, 1, 3)

    before = contents(study)
    with pytest.raises(UserError, match="batch_size is 16 here but 8 there"):
        planned_here(study, tau=grid(0.1), discount=grid(0.99), batch_size=16)
    with pytest.raises(UserError, match="holds a study"):
        train(study)
    assert contents(study) == before


def test_parts_of_a_grid_keep_their_names_and_runs_that_never_began_are_forgotten(folder):
    train_here(folder, tau=grid(*TAUS), max_steps=10)
    planned_here(folder, tau=grid(0.1, 0.3), max_steps=10, seeds=(0, 1, 2))
    for tau in TAUS:
        assert train_here(folder, tau=tau, max_steps=10) == 0
    assert [(x.point.method, x.seed, x.state) for x in read_status(folder)] == [
        (f"tau={tau}", seed, "done") for tau in TAUS for seed in (0, 1)
    ]
    assert train_here(folder, tau=grid(0.1), max_steps=grid(5, 10)) == 2
    assert saved_step(point(folder, 0.1), 0) == 10
    with pytest.raises(UserError, match="a report would pool them"):
        planned_here(folder, tau=grid(0.2), discount=0.5, env_name="tests.toys:Unrepeatable")


def test_one_damaged_seed_holds_up_no_other(folder):
    train_here(folder, tau=grid(0.1), max_steps=50)
    shutil.rmtree(point(folder, 0.1) / "seed_0/checkpoints")
    longer = {"max_steps": 60, "seeds": (0, 1, 2)}
    with pytest.raises(UserError, match="seed_0 has logs but no checkpoint"):
        train(point(folder, 0.1), tau=0.1, **longer)
    assert saved_step(point(folder, 0.1), 1) == 50
    runs = jaxrl.run_study(TINY, save_dir=folder, tau=grid(0.1), **longer)
    assert [run.state for run in runs] == ["failed", "done", "done"]
    assert "seed_0 has logs but no checkpoint" in runs[0].reason


def test_a_limit_on_submitted_jobs_only_slows_the_study(folder, monkeypatch, capsys):
    start = executors.Local.start

    def one_at_a_time(self, job):
        if self._workers:
            raise UserError("Too many jobs.")
        return start(self, job)

    monkeypatch.setattr(executors.Local, "start", one_at_a_time)
    runs = jaxrl.run_study(BASE, save_dir=folder, tau=grid(*TAUS), max_steps=0, jobs=2)
    assert [run.state for run in runs] == ["done"] * 4
    assert "Too many jobs. Going on with 1" in capsys.readouterr().err


@pytest.mark.slow
def test_an_offline_grid_over_trajectory_counts(tmp_path, dataset):
    offline = {"algo": "td3_bc", "dataset": dataset, "start_training": 10_000}
    train_here(tmp_path / "study", n_trajectories=grid(2, 5), replay_buffer_size=10**6, **offline)
    for count in (2, 5):
        rewards = jaxrl.load_results(tmp_path / f"study/n_trajectories={count}", "r")
        assert (rewards.tasks, rewards.values.shape) == (["drift"], (2, 1, 6))
        config = (tmp_path / f"study/n_trajectories={count}/drift/config.json").read_text()
        assert f'"transitions": {20 * count}' in config


def test_a_killed_worker_is_replaced_and_an_interrupted_study_resumes(folder, assert_undisturbed):
    process = start_study(folder)
    wait_for_a_checkpoint(folder)
    (worker,) = (x for x in group_members(process) if x.pid != process.pid)
    worker.suspend()  # or it might finish during the next checks
    assert {run.state for run in read_status(folder)} == {"running"}
    with pytest.raises(UserError, match="already running the study"):
        jaxrl.run_study(BASE, save_dir=folder)
    with pytest.raises(UserError, match="already training"):
        train(point(folder, TAUS[0]), tau=TAUS[0])
    worker.kill()
    worker.wait()
    killed_at = saved_step(point(folder, TAUS[0]), 0)
    wait_until(lambda: saved_step(point(folder, TAUS[0]), 0) > killed_at)
    process.terminate()
    output = finish(process, 128 + signal.SIGTERM)
    assert re.search(r"signal 9 \(Killed\)(\. Trying again| while a simulator)", output)
    assert "waiting" in output.splitlines()[-2]
    assert "4 runs: 4 done." in finish(start_study(folder))
    assert_undisturbed(folder)


@pytest.mark.slow
def test_a_failing_job_is_retried_then_reported_and_stops_no_other(folder, capsys):
    tasks = jaxrl.variants(
        survived={"env_kwargs": {"trouble": grid(None, ["raise", 1, 5])}},
        fatal={
            "env_kwargs": {"trouble": ["kill the worker", 0, 5]},
            "eval_episodes": 1,
        },  # a job of its own
    )
    runs = jaxrl.run_study(BASE, save_dir=folder, task=tasks, retries=1)
    assert [run.state for run in runs] == ["done"] * 3 + ["failed"] * 3
    notes = capsys.readouterr().err
    assert (notes.count("Trying again"), notes.count("Giving up")) == (1, 1)
    assert cli.main(["study", "--status", str(folder)]) == 0
    status = capsys.readouterr().out
    assert "seed 1: its environment raised PhysicsError" in status
    assert "seeds 0, 1: Its process was ended by signal 9" in status
    assert "6 runs: 3 done, 3 failed." in status


@pytest.mark.slow
def test_a_simulator_that_ends_its_job_takes_only_its_own_run_down(folder, capfd):
    runs = jaxrl.run_study(BASE, save_dir=folder, env_kwargs={"trouble": ["die", 0, 5]}, retries=0)
    assert [run.state for run in runs] == ["failed", "done"]
    assert "its environment crashed: its process was ended by signal 9" in capfd.readouterr().err


@pytest.mark.slow
def test_tasks_share_stacks_and_a_process_and_each_run_is_its_own_tasks_run(tmp_path):
    tasks = {
        "drift": {"env_name": "tests.toys:Drift"},
        "short": {"env_name": "tests.toys:Drift", "max_episode_steps": 7, "action_repeat": 2},
        "windy": {"env_name": "tests.toys:Windy"},
        "other_shape": {"env_name": "tests.toys:Clock", "env_kwargs": {"limit": 9}},
    }
    (job,) = planned_here(tmp_path / "study", task=jaxrl.variants(**tasks), seeds=(0,))
    assert (job.runs, job.stacks, job.width) == (4, 3, 2)
    train_here(tmp_path / "study", task=jaxrl.variants(**tasks), seeds=(0,))
    for config, (name, task) in zip(job.parts.values(), tasks.items(), strict=True):
        train(tmp_path / name, seeds=(0,), **task)
        assert_same_outcome(Path(config.settings.save_dir), tmp_path / name, seeds=[0])


def test_a_dry_run_and_a_mistake_leave_no_folder(folder, capsys):
    untimed = {"dry_run": True, "timed": False, "jobs": 1}
    assert jaxrl.run_study(BASE, save_dir=folder, tau=grid(*TAUS), **untimed) == []
    header, job, total = capsys.readouterr().out.splitlines()
    assert header.endswith("Points  Runs  Stacks  Width  Memory, GiB")
    assert job.split()[-5:] == ["2", "4", "2", "2", "0.59"]
    assert total == "4 of 4 runs are left to train, in 1 job."
    with pytest.raises(UserError, match=r"In tau=2 on .*between 0 and 1"):
        jaxrl.run_study(BASE, save_dir=folder, tau=grid(0.1, 2))
    assert not folder.exists()


def test_starting_from_scratch_moves_the_points_aside(folder):
    train_here(folder, tau=grid(0.1), max_steps=10)
    before = {path.relative_to(folder): x for path, x in contents(folder).items()}
    del before[Path(".study.lock")]
    (folder / "models/bert").mkdir(parents=True)
    (folder / "models/bert/config.json").write_text("{}")
    runs = jaxrl.run_study(BASE, save_dir=folder, max_steps=0, start_from_scratch=True)
    assert [(run.point.method, run.state) for run in runs] == [("sac", "done")] * 2
    (aside,) = (folder / "previous").iterdir()
    assert {path.relative_to(aside): x for path, x in contents(aside).items()} == before


def test_some_variants_begin_anew_without_the_others_and_keep_their_order(folder):
    config = BASE | {"method": variants(a={"tau": 0.1}, b={"tau": 0.2}), "save_dir": folder}
    train_here(folder, method=config["method"], max_steps=10)
    before = contents(folder / "a")
    config["method"] = variants(a={"tau": 0.1}, b={"tau": 0.3})
    runs = jaxrl.run_study(config, method="b", max_steps=0, seeds=[5], start_from_scratch=True)
    assert [(run.point.method, run.seed, run.step) for run in runs] == [
        ("a", 0, 10),
        ("a", 1, 10),
        ("b", 5, 0),
    ]
    assert contents(folder / "a") == before
    assert [path.name for path in folder.glob("previous/*/*")] == ["b"]


def test_a_variant_that_begins_anew_takes_no_folder_of_a_like_one(folder):
    lengths = variants(short={"max_steps": 10}, long={"max_steps": 15})
    train_here(folder, method=variants(short={"max_steps": 10}))
    config = BASE | {"method": lengths, "save_dir": folder, "start_from_scratch": True}
    plan = make_plan(load_study(config, {"method": "long"}), one_lane())
    assert [path.parent.name for path in plan.launch.configs] == ["long"]
    assert [point.method for point in plan.record.points] == ["short", "long"]


def test_results_open_after_a_setting_that_may_change_was_swept(folder):
    train_here(folder, tau=grid(*TAUS), max_steps=100)
    assert train_here(folder, tau=grid(*TAUS), max_steps=grid(50), eval_episodes=grid(3)) == 0
    method = StudyRecord.read(folder).points[0].method
    assert jaxrl.load_results(folder, method=method).steps.tolist() == [100]
