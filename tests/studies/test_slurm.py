"""The Slurm executor, with shell scripts in place of Slurm's commands."""

import os
import re
import signal

import pytest

import jaxrl
from jaxrl import UserError
from tests.studies.test_running import BASE, TAUS, point, start_study
from tests.support import assert_same_outcome, finish, train, wait_until

pytest.importorskip("submitit")

# Each job's script is kept under its number. It runs only if the file `nodes` exists.
SBATCH = """
number=$(($(ls "$QUEUE" | grep -c '[.]sh$') + 1))
cp "$1" "$QUEUE/$number.sh"
if [ -e "$QUEUE/nodes" ]; then
    SLURM_JOB_ID=$number bash "$QUEUE/$number.sh" > "$QUEUE/$number.log" 2>&1 &
fi
echo "Submitted batch job $number"
"""
COMMANDS = {
    "sbatch": SBATCH,
    "srun": 'until [ -x "$1" ]; do shift; done; exec "$@"',
    "sacct": "echo 'JobID|State|NodeList'",
    "scancel": 'echo "$1" >> "$QUEUE/cancelled"',
}


@pytest.fixture
def queue(tmp_path, monkeypatch):
    """The folder in which the stand-ins record their calls."""
    for name in ("bin", "queue"):
        (tmp_path / name).mkdir()
    for name, script in COMMANDS.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("QUEUE", str(tmp_path / "queue"))
    return tmp_path / "queue"


def options(script):
    return dict(re.findall(r"#SBATCH --([\w-]+)=(.*)", script.read_text()))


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
