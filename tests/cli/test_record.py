"""Which seeds and rows `jaxrl record --replay` takes."""

import json
import shutil

import pytest

import jaxrl
from jaxrl import cli
from jaxrl.datasets import read_dataset
from tests.support import ROOT, train


def test_a_seed_that_is_left_out_is_named_once(tmp_path, capsys):
    folder = shutil.copytree(ROOT / "tests/fixtures/format_1/online", tmp_path / "run")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"seeds": [0, 1]}))
    assert cli.main(["record", str(tmp_path / "data"), f"--run={folder}", "--replay"]) == 0
    assert capsys.readouterr().err.count("Leaving out seed 1") == 1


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
