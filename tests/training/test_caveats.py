"""What a launch says before it trains."""

import sys

import pytest

from jaxrl import cli
from jaxrl.config import load_config
from jaxrl.launch import caveats
from jaxrl.launch.experiment import Experiment
from tests.support import TINY, train


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"interventions": {"reset": {"every_steps": 0}}}, []),
        (
            {"resets": True},
            ["'resets' has no effect within --max_steps: it first follows step 2,560,100."],
        ),
        ({"resets": True, "reset_interval": 100}, ["'resets' follows step 200."]),
        (
            {"interventions": {"redo": {"every_steps": 50}}},
            ["'redo' follows steps 50; 100; 150 and so on."],
        ),
        (
            {"eval_interval": 301},
            ["No return will be logged, since --eval_interval is above --max_steps. Lower it."],
        ),
        (
            {"interventions": {"l2_init": {}}, "diagnostics_interval": 301},
            ["With this --diagnostics_interval and --max_steps, no diagnostics are logged."],
        ),
    ],
)
def test_it_says_when_things_happen_and_what_never_does(changes, expected):
    config = load_config(TINY, {"diagnostics_interval": 0} | changes)
    assert list(caveats.of_training(Experiment.create(config))) == expected


def test_changed_code_is_noted_at_launch_and_in_the_report(tmp_path, monkeypatch, capsys):
    def launch(text, seeds):
        (tmp_path / "my_task.py").write_text(f"from tests.toys import Drift\n{text}")
        train(tmp_path / "out", env_name="my_task:Drift", seeds=seeds, max_steps=100)
        assert cli.main(["report", str(tmp_path / "out")]) == 0
        return capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    launch("GRAVITY = 1", [0])
    harmless = launch("# Why.\nGRAVITY = 1\ndef get_config(): return {'seeds': [0, 1]}", [0, 1])
    assert "version" not in harmless.out + harmless.err
    assert "another version of my_task" in launch("GRAVITY = 2", [0, 1]).err
    assert "versions of my_task: seeds 0, 1; seed 2." in launch("GRAVITY = 2", [0, 1, 2]).out


def test_a_progress_bar_writes_whole_lines_into_a_log(folder, capsys):
    train(folder, tqdm=True)
    log = capsys.readouterr().err
    assert "\r" not in log
    assert log.splitlines()[-1].startswith("100%")
