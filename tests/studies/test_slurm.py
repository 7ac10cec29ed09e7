"""The Slurm executor, with shell scripts in place of Slurm's commands."""

import os
import re
import signal
import types

import pytest

import jaxrl
from jaxrl import UserError
from jaxrl.config import load_config
from jaxrl.launch import clusters, slurm
from jaxrl.launch.job_plan import JobPlan
from jaxrl.launch.slurm_parameters import whole_minutes
from jaxrl.storage.run_files import RunFiles
from tests.studies.slurm_stand_ins import COMMANDS
from tests.studies.test_running import BASE, TAUS, point, start_study
from tests.support import assert_same_outcome, finish, train, wait_until

pytest.importorskip("submitit")

USUAL_PAUSES = [
    (clusters, "LOOK_SECONDS", clusters.LOOK_SECONDS),
    (slurm, "STATE_SECONDS", slurm.STATE_SECONDS),
]


@pytest.fixture
def queue(tmp_path, folder, monkeypatch):
    """The folder in which the stand-ins keep their jobs. A launcher in this process never waits."""
    for name in ("bin", "queue"):
        (tmp_path / name).mkdir()
    for name, script in COMMANDS.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("QUEUE", str(tmp_path / "queue"))
    monkeypatch.setenv("STUDY", str(folder))
    for module, name, _ in USUAL_PAUSES:
        monkeypatch.setattr(module, name, 0)
    return tmp_path / "queue"


def submitted(folder, **parameters):
    """An executor whose one job waits in the queue."""
    folder.mkdir()
    executor = slurm.Slurm(folder, parameters)
    executor.start(JobPlan({"": load_config(BASE, {"save_dir": folder})}, 1, 1, 0, 0))
    return executor


def endings_after(executor, queue, *states):
    """Has the executor look once at each state of job 1, and returns the endings that it finds."""
    found = []
    for state in states:
        (queue / "1.state").write_text(state)
        found += executor.wait(print, lambda: False).values()
    return found


def options(script):
    return dict(re.findall(r"#SBATCH --([\w-]+)=?(.*)", script.read_text()))


def test_jobs_ask_for_their_memory_and_are_cancelled_by_a_signal(folder, queue):
    process = start_study(folder, "--jobs=2", "--slurm", "{'partition': 'long', 'time': 600}")
    wait_until(lambda: (queue / "2.sh").exists() or process.poll() is not None)
    process.terminate()
    assert "4 runs: 4 waiting." in finish(process, 128 + signal.SIGTERM)
    asked = options(queue / "1.sh")
    assert (asked["partition"], asked["time"], asked["cpus-per-task"]) == ("long", "600", "1")
    assert asked["mem"] == "1774M"  # a quarter more than the estimate of 600 MiB, and 1 GiB
    assert asked["signal"].startswith("USR2@")
    assert (queue / "cancelled").read_text().split() == ["1", "2"]
    assert not [*folder.rglob("*.pkl"), *folder.glob(".launch")]


def test_a_job_trains_from_its_script_with_the_memory_that_the_user_chose(
    folder, queue, tmp_path, capsys
):
    (queue / "nodes").touch()
    sweep = {"tau": jaxrl.grid(TAUS[0]), "tqdm": True}
    runs = jaxrl.run_study(BASE, save_dir=folder, slurm={"mem_per_cpu": "3G"}, **sweep)
    assert [run.state for run in runs] == ["done"] * 2
    assert "step 300/300" in capsys.readouterr().err
    assert {k: x for k, x in options(queue / "1.sh").items() if "mem" in k} == {"mem-per-cpu": "3G"}
    assert not (queue / "cancelled").exists()
    train(tmp_path / "separate", tau=TAUS[0])
    assert_same_outcome(point(folder, TAUS[0]), tmp_path / "separate")


def test_a_refusal_by_slurm_is_passed_on(folder, queue, tmp_path):
    (tmp_path / "bin/sbatch").write_text("#!/bin/bash\necho 'no such partition' >&2; exit 1")
    with pytest.raises(UserError, match=r"Slurm did not take the job: .*no such partition"):
        jaxrl.run_study(BASE, save_dir=folder, executor="slurm")


@pytest.mark.parametrize(
    ("number", "parameters", "jobs"),
    [
        (signal.SIGTERM, {}, 1),
        (signal.SIGUSR2, {"time": "24:00:00", "use_srun": False}, 1),
        (signal.SIGTERM, {"additional_parameters": {"no-requeue": True}}, 2),
    ],
    ids=["preemption", "time limit given as text", "requeueing refused"],
)
def test_a_signal_to_the_task_alone_saves_every_seed_and_changes_no_bit(
    folder, queue, tmp_path, monkeypatch, number, parameters, jobs
):
    (queue / "nodes").touch()
    monkeypatch.setattr(slurm, "STATE_SECONDS", 1)
    task = {"env_name": "tests.studies.slurm_stand_ins:Preempted", "checkpoint_freq": 10**5}
    task["env_kwargs"] = {"number": int(number)}
    runs = jaxrl.run_study(BASE, save_dir=folder, slurm=parameters, retries=0, **task)
    assert [run.state for run in runs] == ["done"] * 2
    saved = re.findall(r"seed_(\d)/checkpoints/step_(\d+)", (queue / "saved").read_text())
    assert {seed for seed, step in saved if 50 < int(step) < 300} == {"0", "1"}
    assert len(list(queue.glob("*.sh"))) == jobs
    train(tmp_path / "uninterrupted")
    assert_same_outcome(folder / runs[0].point.path, tmp_path / "uninterrupted")


def test_a_job_is_awaited_while_it_is_alive_or_only_seems_ended(folder, queue):
    executor = submitted(folder)
    alive = ("SUSPENDED", "SUSPENDED", "RESIZING", "RESIZING", "REQUEUED", "REQUEUED")
    assert (
        endings_after(executor, queue, *alive, "PREEMPTED", "PENDING", "NODE_FAIL", "RUNNING") == []
    )
    (queue / "controller").write_text("JOBID|STATE\n1|COMPLETING\n")
    assert endings_after(executor, queue, "PREEMPTED", "PREEMPTED", "PREEMPTED") == []
    assert not (queue / "cancelled").exists()


@pytest.mark.parametrize(
    ("state", "next_try", "words"),
    [
        ("PREEMPTED", "free", "job 1 ended as PREEMPTED"),
        ("NODE_FAIL", "free", "job 1 ended as NODE_FAIL"),
        ("CANCELLED by 1000", "never", "job 1 was cancelled"),
        ("OUT_OF_MEMORY", "counted", "{'mem': '16G'}"),
        ("TIMEOUT", "counted", "raise signal_delay_s"),
        ("COMPLETED", "counted", "slurm/1_0_log.out"),
    ],
)
def test_a_job_that_slurm_has_ended_without_a_result(folder, queue, state, next_try, words):
    (ended,) = endings_after(submitted(folder), queue, state, state)
    assert (ended.next_try, words in ended.error) == (next_try, True)


def test_without_accounting_the_controller_is_asked(folder, queue, tmp_path, capsys):
    (tmp_path / "bin/sacct").write_text("#!/bin/bash\nexit 1")
    executor = submitted(folder)
    assert endings_after(executor, queue, "", "") == []
    assert capsys.readouterr().err.count("Neither sacct nor squeue answers") == 1
    (queue / "controller").write_text("JOBID|STATE\n1|PREEMPTED\n")
    assert [ended.next_try for ended in endings_after(executor, queue, "", "")] == ["free"]


def test_a_stopping_launcher_does_not_wait_for_a_suspended_job(folder, queue):
    executor = submitted(folder)
    with RunFiles(folder, 0).locked(patience=0):
        executor.stop()
        assert endings_after(executor, queue, "RUNNING") == []
        assert len(endings_after(executor, queue, "SUSPENDED")) == 1
    executor.close()
    assert (queue / "cancelled").read_text() == "1\n"


def test_a_minute_of_waiting_costs_a_dozen_listings_and_no_write(folder, queue, monkeypatch):
    now, listed = [0.0], []
    clock = types.SimpleNamespace(
        monotonic=lambda: now[-1], sleep=lambda _: now.append(now[-1] + 1)
    )
    for module, name, seconds in USUAL_PAUSES:
        monkeypatch.setattr(module, "time", clock)
        monkeypatch.setattr(module, name, seconds)
    monkeypatch.setattr(slurm, "refresh", listed.append)
    executor = submitted(folder)
    changed = (folder / "slurm").stat().st_ctime_ns
    endings_after(executor, queue, *["RUNNING"] * 60)
    assert (len(listed), (queue / "asked").read_text().count("\n")) == (12, 3)
    assert (folder / "slurm").stat().st_ctime_ns == changed


@pytest.mark.filterwarnings("ignore:.cpus_per_gpu. requires")
@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({}, {"cpus-per-task": "1", "mem": "1024M", "time": "1440", "requeue": ""}),
        ({"cpus_per_gpu": 4, "gpus_per_task": 1}, {"cpus-per-gpu": "4", "cpus-per-task": None}),
        ({"cpus_per_task": None, "mem": None}, {"cpus-per-task": None, "mem": None}),
        ({"time": "1-12"}, {"time": "2160"}),
        ({"additional_parameters": {"time": "2:00:00"}}, {"time": "120"}),
        ({"additional_parameters": {"mem-per-cpu": "2G"}}, {"mem-per-cpu": "2G", "mem": None}),
        ({"additional_parameters": {"mem-bind": "local"}}, {"mem": "1024M", "requeue": ""}),
        ({"additional_parameters": {"requeue": False}}, {"requeue": None, "no-requeue": ""}),
        ({"use_srun": False}, {"signal": "B:USR2@90"}),
    ],
)
def test_a_default_yields_to_its_rival(folder, queue, parameters, expected):
    submitted(folder, **parameters)
    asked = options(queue / "1.sh")
    assert {name: asked.get(name) for name in expected} == expected


def test_the_script_becomes_the_task_or_else_outlasts_sigterm(folder, queue, tmp_path):
    submitted(folder, use_srun=False)
    submitted(tmp_path / "other")
    assert re.search(r"\nexec \S+ -u -m submitit", (queue / "1.sh").read_text())
    assert re.search(r"(?s)\ntrap : TERM\n.*\nsrun ", (queue / "2.sh").read_text())


def test_cores_and_gpus_are_planned_for_however_they_are_asked_for(folder):
    others = {"additional_parameters": {"cpus-per-gpu": 6, "gpus": 1}}
    machine = slurm.Slurm(folder, others).site.machine
    assert (machine.cores, machine.accelerators) == (6, 1)
    assert slurm.Slurm(folder, {"partition": "gpu", "gres": None}).site.machine.accelerators == 0


def test_every_format_of_time():
    minutes = {90: 90, "90": 90, "90:01": 91, "1:30:00": 90, "2-1": 2940, "0-1:30": 90}
    minutes |= {"1-0:0:30": 1441, "UNLIMITED": 0, 600.0: 600}
    assert {text: whole_minutes(text) for text in minutes} == minutes


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"time": "24h"}, "Give whole minutes"),
        ({"time": "1:00"}, "time is 60 s, and a job stops 90 s before"),
        ({"cpus_per_task": "many"}, "whole number of cores"),
        ({"additional_parameters": "--nice"}, "must be a dict"),
    ],
)
def test_mistaken_parameters_are_refused_at_once(folder, parameters, words):
    with pytest.raises(UserError, match=words):
        jaxrl.run_study(BASE, save_dir=folder, slurm=parameters)
    assert not folder.exists()
