"""A report scores what the user meant, in the right direction, and says what it passes over."""

import json
import shutil

import pytest

import jaxrl
from jaxrl import UserError, choice, cli, grid
from jaxrl.analysis.readers.returns_file import read_returns
from tests.analysis.results import report_of, write, write_curves, write_search
from tests.studies.test_running import train_here
from tests.support import train


def write_rows(folder, name, *values):
    for seed, value in enumerate(values):
        write(folder / f"seed_{seed}/metrics.jsonl", json.dumps({"step": 1, name: value}))
    return folder


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("critic_loss", {"metric": "critic_loss"}),
        ("env/distance", {"metric": "env/distance", "minimize": True}),
        ("validation_action_error", {}),  # since there is no return
    ],
)
def test_less_may_be_better(tmp_path, name, settings):
    folders = write_rows(tmp_path / "high", name, 3, 5), write_rows(tmp_path / "low", name, 1, 3)
    report = report_of(*folders, eop=True, optimum=2, **settings)
    low = report.as_json()["low"]
    assert [x.name for x in report.best_first] == ["low", "high"]
    assert (low["metric"], low["iqm"], low["optimality_gap"]) == (name, 2, 0.5)
    assert low["improvement"]["high"]["probability"] == 3.5 / 4
    assert low["expected_best"] == {"": [3, 2.5]}


def test_a_search_leads_to_its_best_policy(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    train_here(tmp_path / "search", tau=choice(0.25, 0.5), draws=2, max_steps=100)
    assert cli.main(["report", "search"]) == 0
    output, scores = capsys.readouterr().out, report_of("search").as_json()
    best = max(scores, key=lambda name: scores[name]["iqm"])
    first = output.partition("What was drawn, best first")[2].splitlines()[3]
    assert first.startswith(f"{best}  tau={scores[best]['values']['tau']}")
    assert "Median" not in output
    assert cli.main(output.rpartition("best draw: jaxrl")[2].split()) == 0
    expected = jaxrl.load_policy("policy_0.safetensors")([0.1, 0.2])
    for spelling in (best, best.replace(", draw ", ",draw_")):
        assert (jaxrl.load_policy(f"search/{spelling}", 0)([0.1, 0.2]) == expected).all()
        assert jaxrl.load_results("search", method=spelling).values.shape == (2, 1, 1)
    with pytest.raises(UserError, match=r"(?s)2 result folders.*draw_1"):
        jaxrl.load_policy("search", 0)


def test_the_policy_to_take_out_is_of_a_run_that_was_scored(tmp_path, capsys):
    study = write_search(tmp_path / "study", [3], 1, errors={0: "It died."})
    (study / "0/task/0.txt").write_text("100 1.0\n")
    assert cli.main(["report", str(study)]) == 0
    assert capsys.readouterr().out.endswith("--seed=1\n")


def test_points_that_were_swapped_are_refused(folder):
    train_here(folder, tau=grid(0.1, 0.2), max_steps=0)
    for source, target in (("0.1", "x"), ("0.2", "0.1"), ("x", "0.2")):
        (folder / f"tau={source}").rename(folder / f"tau={target}")
    with pytest.raises(UserError, match=r"with tau 0\.2, but study\.json says 0\.1"):
        report_of(folder)


def test_a_folder_of_experiments_is_not_pooled_as_one_method(tmp_path):
    train(tmp_path / "runs/first", max_steps=100)
    shutil.copytree(tmp_path / "runs/first", tmp_path / "runs/second")
    with pytest.raises(UserError, match="several methods"):
        report_of(tmp_path / "runs")


def test_what_is_passed_over_is_named(tmp_path):
    folder = write_curves(tmp_path / "sac", [1, float("nan")], [2, float("inf")])
    write_curves(folder / "walker", [1])
    (folder / "2 (1).txt").write_text("100 5")
    notes = " ".join(report_of(folder).notes)
    assert "left out: 2 (1).txt, walker." in notes
    assert "seeds 0, 1 (counted) has no finite return at step 200" in notes
    assert "4 runs or fewer" in notes


@pytest.mark.parametrize("line", ["1.000 5,5", "-150 5000"])
def test_a_step_that_is_in_doubt_is_refused(tmp_path, line):
    (tmp_path / "0.txt").write_text(f"{line}\n")
    with pytest.raises(UserError, match="Line 1"):
        read_returns(tmp_path / "0.txt")


def test_only_an_earlier_report_is_written_over(tmp_path, capsys):
    command = ["report", "--eop", str(write_curves(tmp_path / "sac", [1])), f"--out={tmp_path}"]
    (tmp_path / "tables.tex").write_text("mine")
    assert cli.main(command) == 2
    assert (tmp_path / "tables.tex").read_text() == "mine"
    (tmp_path / "tables.tex").rename(tmp_path / "report.json")
    for theirs in ("mine", "[]", '{"accuracy": 1}'):
        (tmp_path / "report.json").write_text(theirs)
        assert cli.main(command) == 2
    (tmp_path / "report.json").write_text(json.dumps(report_of(tmp_path / "sac").as_json()))
    (tmp_path / "improvement.png").touch()
    assert cli.main(command) == 0
    assert "left from an earlier report: improvement.png." in capsys.readouterr().err
