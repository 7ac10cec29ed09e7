"""What all clusters share, and studies on Dask, on this machine alone."""

import contextlib
import importlib.util
import json
import os
import subprocess
import sys

import psutil
import pytest

import jaxrl
from jaxrl import cli
from jaxrl.launch import clusters, slurm
from jaxrl.launch.executors import Inline
from jaxrl.launch.job_plan import Ended, JobPlan
from jaxrl.launch.scheduler import MOST_FRUITLESS_STARTS
from tests.studies.test_running import LONG, TAUS, point, start_study, wait_for_a_checkpoint
from tests.support import ROOT, TINY, arguments, finish, saved_step, wait_until


def test_a_node_without_the_shared_folder_says_so(tmp_path):
    launch = clusters.Launch(tmp_path / "elsewhere", "launch", os.getcwd())
    assert "shared file system" in clusters.Supervisor(JobPlan({}, 0, 0, 0), launch)().error


# Dask looks for an outside route unless every part is given a host. This stops it, and tells.
LOOPBACK_ONLY = """
import pathlib, sys

def guard(event, arguments):
    address = arguments[1] if event in ("socket.bind", "socket.connect", "socket.sendto") else ""
    if isinstance(address, tuple) and address[0] not in ("127.0.0.1", "::1"):
        pathlib.Path(__file__).with_name("strayed").write_text(f"{event} {address}")
        raise RuntimeError(address)

sys.addaudithook(guard)
"""


@contextlib.contextmanager
def dask_cluster(directory):
    """A scheduler and two workers, each a process, on the loopback address alone."""
    dask, file = [sys.executable, "-m", "dask"], directory / "scheduler.json"
    local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    local += [f"--scheduler-file={file}"]
    quiet = {"cwd": ROOT, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    worker = [
        *dask,
        "worker",
        *local,
        "--nthreads=1",
        "--no-nanny",
        f"--local-directory={directory}",
    ]
    processes = [subprocess.Popen([*dask, "scheduler", *local, "--port=0"], **quiet)]
    try:
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        processes += [subprocess.Popen(worker, **quiet) for _ in range(2)]
        yield json.loads(file.read_text())["address"], processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.slow
def test_a_dask_worker_that_is_killed_halfway(folder, tmp_path, monkeypatch, assert_undisturbed):
    if importlib.util.find_spec("distributed") is None:
        pytest.skip("Dask is an extra")
    (tmp_path / "sitecustomize.py").write_text(LOOPBACK_ONLY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with dask_cluster(tmp_path) as (address, workers):
        assert address.startswith("tcp://127.0.0.1:")
        process = start_study(folder, "--jobs=1", "--scheduler", address)
        wait_for_a_checkpoint(folder)
        (busy,) = (worker for worker in workers if psutil.Process(worker.pid).children())
        busy.kill()
        assert saved_step(point(folder, TAUS[0]), 0) < LONG["max_steps"]
        assert "4 runs: 4 done." in finish(process)
    assert not (tmp_path / "strayed").exists()
    assert_undisturbed(folder)


@pytest.mark.parametrize("content", [None, "an earlier launch"])
def test_a_job_that_does_not_see_its_launch_asks_to_be_started_again(tmp_path, content):
    (tmp_path / "study.json").touch()
    if content:
        (tmp_path / clusters.LAUNCH_FILE).write_text(content)
    launch = clusters.Launch(tmp_path, "launch", os.getcwd())
    ended = clusters.Supervisor(JobPlan({}, 0, 0, 0), launch)()
    assert (ended.next_try, "did not find this launch's id" in ended.error) == ("free", True)


def end_jobs_as(monkeypatch, *endings):
    """Makes the jobs of `--workers 0` end like this, untrained. Returns the endings not used."""
    left = list(endings)
    monkeypatch.setattr(Inline, "wait", lambda self, *_: {self._jobs.pop(): left.pop(0)})
    return left


@pytest.mark.parametrize(
    "endings",
    [
        [Ended("Preempted.", next_try="free")] * 5 + [Ended("Broken.")] * 2,
        [Ended("Unseen.", next_try="free")] * (MOST_FRUITLESS_STARTS + 2),
        [Ended("Cancelled.", next_try="never")],
    ],
    ids=["free", "free but fruitless", "never"],
)
def test_only_a_jobs_own_failures_use_up_its_retry(folder, monkeypatch, endings):
    left = end_jobs_as(monkeypatch, *endings)
    runs = jaxrl.run_study(TINY, save_dir=folder, retries=1)
    assert (left, {run.reason for run in runs}) == ([], {endings[-1].error})


def test_a_study_whose_job_left_runs_waiting_does_not_report_success(folder, monkeypatch, capsys):
    end_jobs_as(monkeypatch, Ended())
    assert cli.main(["study", "--config=sac_default", *arguments(folder)]) == 1
    assert "seeds 0, 1: Its job ended early" in capsys.readouterr().out


def test_the_executors_import_from_where_they_were():
    from jaxrl.studies.executors import Dask, Slurm

    assert (Dask, Slurm, clusters.Slurm) == (clusters.Dask, slurm.Slurm, slurm.Slurm)
