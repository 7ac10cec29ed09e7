"""`jaxrl record --replay` takes exactly the rows that a run could draw."""

import pytest

import jaxrl
from jaxrl import cli
from jaxrl.datasets import read_dataset
from tests.support import train


@pytest.mark.slow
def test_a_branch_that_left_its_first_tasks_buffer_behind_has_one_task(tmp_path, capsys):
    tasks = [{"name": name, "env_kwargs": {"mark": mark}} for name, mark in (("a", 1), ("b", 2))]
    trunk, branch = tmp_path / "trunk", tmp_path / "branch"
    sequence = {"env_name": "tests.sequence_toys:Marked", "tasks": tasks, "steps_per_task": 30}
    train(trunk, **sequence, switch_clears=(), start_training=10, keep_interval=30, num_seeds=1)
    parts = {"branch_parts": "networks", "branch_pause": 0}
    jaxrl.train(save_dir=branch, branch_from=trunk, branch_step=30, workers=0, **parts)
    assert cli.main(["record", str(tmp_path / "mixed"), f"--run={trunk}", "--replay"]) == 2
    assert "would mix the tasks a, b" in capsys.readouterr().err
    assert cli.main(["record", str(tmp_path / "data"), f"--run={branch}", "--replay"]) == 0
    assert read_dataset(tmp_path / "data").transitions.rewards.tolist() == [2] * 30
