"""Studies on Dask and under submitit, on this machine alone."""

import contextlib
import importlib.util
import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from jaxrl import grid
from jaxrl.launch import clusters
from jaxrl.launch.job_plan import JobPlan
from tests.studies.test_running import (
    LONG,
    TAUS,
    one_lane,
    planned_here,
    point,
    start_study,
    wait_for_a_checkpoint,
)
from tests.support import (
    ROOT,
    finish,
    saved_step,
    wait_until,
)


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


def test_submitits_warning_saves_and_requeues(folder, tmp_path, assert_undisturbed):
    """With submitit's local executor, which starts a job again as Slurm would."""
    submitit = pytest.importorskip("submitit")
    (plan,) = planned_here(folder, one_lane()._replace(is_local=False), tau=grid(*TAUS), **LONG)
    (folder / clusters.LAUNCH_FILE).write_text("launch")
    executor = submitit.LocalExecutor(tmp_path / "logs")
    executor.update_parameters(timeout_min=60)
    supervisor = clusters.Supervisor(plan, clusters.Launch(folder, "launch", str(ROOT)))
    job = executor.submit(clusters._Requeued(supervisor))
    try:
        wait_for_a_checkpoint(folder)
        (task,) = psutil.Process(int(job.job_id)).children()
        task.send_signal(signal.SIGUSR2)
        wait_until(job.paths.result_pickle.exists)
    finally:
        job.cancel()
    assert job.result().error is None
    assert "this job is preempted" in job.stdout() + job.stderr()
    assert_undisturbed(folder)
