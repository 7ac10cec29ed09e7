"""What the commands say and show when a run's logs have been cut short."""

import json
import shutil

import pytest

import jaxrl
from jaxrl import cli
from tests.support import ROOT, arguments, cut_in_half, train


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return train(tmp_path_factory.mktemp("whole") / "sac")


@pytest.fixture
def copy(whole, tmp_path):
    return shutil.copytree(whole.save_dir, tmp_path / "sac")


def keep_lines(path, count, more=0):
    content = path.read_text()
    path.write_text(content[: sum(map(len, content.splitlines(keepends=True)[:count])) + more])


def report(folder, capsys):
    assert cli.main(["report", str(folder), "--json"]) == 0
    return json.loads(capsys.readouterr().out)["sac"]


@pytest.mark.parametrize(("lines", "more"), [(3, 0), (3, 20), (0, 0)])
def test_results_table_and_report_have_the_last_return_and_a_note(whole, copy, capsys, lines, more):
    keep_lines(copy / "seed_0/metrics.jsonl", lines, more)
    loss = f"metrics.jsonl has lost at least {6 - lines} rows, from step {50 * lines + 50} on"
    results = train(copy)
    assert f"Seed 0: {loss}" in capsys.readouterr().err
    assert results.returns == pytest.approx(whole.returns, abs=0.0501)
    assert [run.lost_steps[-1:] for run in results.runs.values()] == [(300,), ()]

    assert cli.main(["train", *arguments(copy)]) == 0
    table = capsys.readouterr().out
    assert table.count("its log has lost rows") == 1
    assert "from 2 of 2 seeds" in table

    found = report(copy, capsys)
    assert (found["step"], found["runs"]) == (300, 2)
    assert found["mean"] == pytest.approx(whole.returns[:, -1].mean(), abs=0.0501)
    assert any(f"seed 0: {loss}" in note for note in found["notes"])
    assert jaxrl.load_results(copy).values[:, 0] == pytest.approx(whole.returns, abs=0.0501)
    assert loss in capsys.readouterr().err


def test_a_checkpoint_bears_witness_when_every_log_is_cut_at_a_lines_end(copy, capsys):
    keep_lines(copy / "seed_0/metrics.jsonl", 4)
    keep_lines(copy / "seed_0/timing.jsonl", 4)
    keep_lines(copy / "0.txt", 2)
    assert train(copy).runs[0].lost_steps == (300,)
    assert "0.txt has no return for those steps" in capsys.readouterr().err

    longer = train(copy, max_steps=400).runs[0]
    assert (list(longer.series("return")), longer.lost_steps) == ([100, 200, 400], (300,))
    notes = " ".join(report(copy, capsys)["notes"])
    assert "metrics.jsonl has lost at least 1 row, from step 300" in notes
    assert "timing.jsonl has lost clock readings from step 300" in notes


def test_whole_logs_get_no_note(copy, capsys):
    train(copy)
    train(copy, max_steps=400)
    jaxrl.load_results(copy)
    assert "lost" not in capsys.readouterr().err
    assert not any("lost" in note for note in report(copy, capsys)["notes"])


def test_a_studys_status_names_the_run(tmp_path, capsys):
    study = shutil.copytree(ROOT / "tests/fixtures/format_1/study", tmp_path / "study")
    assert cli.main(["study", "--status", str(study)]) == 0
    assert "lost" not in capsys.readouterr().out
    cut_in_half(study / "ddpg/tests.toys_Clock,limit=4/seed_0/metrics.jsonl")
    assert cli.main(["study", "--status", str(study)]) == 0
    (line,) = (x for x in capsys.readouterr().out.splitlines() if "lost" in x)
    assert "limit=4, seed 0: metrics.jsonl has lost" in line


def test_a_report_leaves_out_a_return_that_is_cut(tmp_path, capsys):
    (tmp_path / "sac").mkdir()
    (tmp_path / "sac/0.txt").write_text("100 1.0\n200 800.0\n")
    (tmp_path / "sac/1.txt").write_text("100 3.0\n200 8")
    found = report(tmp_path / "sac", capsys)
    assert (found["step"], found["mean"]) == (100, 2)
    assert any("1.txt is cut short" in note for note in found["notes"])
