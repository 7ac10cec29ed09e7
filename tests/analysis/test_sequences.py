"""Task sequences in reports. `EXAMPLE` is the one that docs/plasticity-reports.md works by hand."""

import csv
import json

import numpy as np
import pytest
import scipy.stats

from jaxrl import UserError, cli
from tests.analysis.results import (
    note_on,
    plots_by_name,
    report_of,
    rows_of,
    write_branch,
    write_logs,
    write_returns,
    write_sequence,
)

EXAMPLE = {"a": [200, 600, 500, 300, 700, 900], "b": [0, 100, 400, 800, 600, 200]}
FROM_SCRATCH = {"a": [200, 600], "b": [100, 300]}
SCALE = {"normalize": (0, 1000)}


def write_example(folder, shifts=(-50, 0, 50), **changes):
    runs = [{k: np.add(x, shift) for k, x in EXAMPLE.items()} for shift in shifts]
    return write_sequence(folder, "aba", runs, **changes)


def write_scratch(folder, curves=FROM_SCRATCH, shifts=(-80, 80), **changes):
    for name, curve in curves.items():
        runs = [rows_of(np.add(curve, shift)) for shift in shifts]
        write_logs(folder / name, runs, env_name=name, **changes)
    return tuple(str(folder / name) for name in curves)


def scores_of(folder, **settings):
    (scores,) = report_of(folder, **settings).as_json()[folder.name]["sequences"].values()
    return scores


def test_the_three_metrics_agree_with_the_worked_example(tmp_path, capsys):
    folder, scratch = write_example(tmp_path / "sac"), write_scratch(tmp_path)
    words = ["report", str(folder), "--scratch", ",".join(scratch), "--normalize", "0,1000"]
    assert cli.main([*words, "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)["sac"]["sequences"]["a then b then a"]
    assert scores["average_performance"] == pytest.approx((0.9 + 0.2 + 0.9) / 3)
    assert scores["forgetting"] == pytest.approx((-0.3 + 0.6 + 0) / 3)
    assert scores["forward_transfer"] == pytest.approx((0 / 0.6 + 0.4 / 0.8 + 0.4 / 0.6) / 3)
    assert scores["forward_transfer_by_turn"] == pytest.approx([0, 1 / 2, 2 / 3])
    assert scores["from_scratch_by_turn"] == pytest.approx([0.4, 0.2, 0.4])
    assert scores["during"]["by_turn"] == pytest.approx([0.4, 0.6, 0.8])
    assert scores["at_end"]["by_turn"] == pytest.approx([0.6, 0.8, 0.9])
    # The seeds differ by a constant, which cancels within each of them.
    assert scores["forgetting_ci"] == pytest.approx([0.1, 0.1])
    assert scores["during"]["change_ci"] == pytest.approx([0.4, 0.4])

    assert cli.main([*words, "--out", str(tmp_path / "out")]) == 0
    page = (tmp_path / "out/report.html").read_text()
    for text in (capsys.readouterr().out, page):
        assert all(number in text for number in ("0.667", "0.100", "0.389"))
    with (tmp_path / "out/turns.csv").open() as file:
        rows = [x for x in csv.DictReader(file) if x["measure"] == "forgetting"]
    assert [float(x["value"]) for x in rows] == pytest.approx([-0.3, 0.6, 0])


def test_the_intervals_agree_with_scipys_bootstrap(tmp_path):
    rng = np.random.default_rng(0)
    returns, alone = rng.uniform(0, 900, (10, 2, 8)), rng.uniform(0, 700, (2, 7, 2))
    runs = [dict(zip("ab", x, strict=True)) for x in returns]
    folder = write_sequence(tmp_path / "sac", "abab", runs)
    for name, curves in zip("ab", alone, strict=True):
        write_logs(tmp_path / "scratch" / name, list(map(rows_of, curves)), env_name=name)
    scores = scores_of(folder, scratch=(str(tmp_path / "scratch"),), optimum=1000, first_and_last=2)

    def trained(seeds):
        return [returns[seeds, i % 2, 2 * i : 2 * i + 2].mean((-2, -1)) for i in range(4)]

    def transfer(seeds, on_a, on_b, axis):
        bases = [alone[0, on_a].mean((-2, -1)), alone[1, on_b].mean((-2, -1))] * 2
        return sum((x - b) / (1000 - b) for x, b in zip(trained(seeds), bases, strict=True)) / 4

    def forgetting(seeds, axis):
        lost = (returns[seeds, i % 2, 2 * i + 1] - returns[seeds, i % 2, -1] for i in range(4))
        return sum(lost).mean(-1) / 4

    oracles = [
        (scores, "forward_transfer", transfer, (10, 7, 7)),
        (scores, "forgetting", forgetting, (10,)),
        (scores, "average_performance", lambda x, axis: returns[x, :, -1].mean((-2, -1)), (10,)),
        (scores["during"], "first", lambda x, axis: sum(trained(x)[:2]) / 2, (10,)),
        (scores["during"], "last", lambda x, axis: sum(trained(x)[2:]) / 2, (10,)),
    ]
    for entry, name, statistic, sizes in oracles:
        seeds = [np.arange(size) for size in sizes]
        options = {"method": "percentile", "n_resamples": 50_000, "random_state": rng}
        low, high = scipy.stats.bootstrap(seeds, statistic, **options).confidence_interval
        assert entry[name] == pytest.approx(statistic(*seeds, axis=-1))
        assert entry[f"{name}_ci"] == pytest.approx([low, high], abs=0.02 * (high - low))


def test_ends_may_be_averaged_but_only_within_their_turn(tmp_path):
    scores = scores_of(write_example(tmp_path / "sac"), last_evaluations=5)
    assert scores["average_performance_by_turn"] == [800, 400, 800]
    assert scores["forgetting_by_turn"] == [400 - 800, 600 - 400, 0]


def test_where_less_is_better_forgetting_is_a_rise(tmp_path):
    assert scores_of(write_example(tmp_path / "sac"), minimize=True)["forgetting"] == -100


def test_the_report_says_why_there_is_no_forward_transfer(tmp_path):
    folder, scratch = write_example(tmp_path / "sac"), write_scratch(tmp_path)
    short = write_scratch(tmp_path / "short", {"b": [100]})
    heavy = write_scratch(tmp_path / "heavy", {"b": [100, 300]}, env_kwargs={"mass": 2})
    reasons = {
        "Name their folders with --scratch": {},
        "returns have no scale": {"scratch": scratch},
        "no runs on b with the same": {"scratch": (scratch[0], *heavy), **SCALE},
        "on b have no return at step 200": {"scratch": (scratch[0], *short), **SCALE},
        "on a that may be nothing": {"scratch": scratch, "optimum": 450},
    }
    for reason, settings in reasons.items():
        assert reason in note_on("forward transfer cannot be computed", folder, **settings)
        scores = scores_of(folder, **settings)
        assert scores["forward_transfer"] is None
        assert scores["forgetting"] is not None
    assert "on a," in note_on("tenfold", folder, scratch=scratch, normalize=(-500, 490))
    with pytest.raises(UserError, match="several sets of runs on b"):
        report_of(folder, scratch=(*scratch, *short))
    with pytest.raises(UserError, match="trained with --tasks"):
        report_of(scratch[0], scratch=scratch)


def test_one_seed_from_scratch_gives_no_interval(tmp_path):
    scratch = write_scratch(tmp_path, shifts=[0])
    scores = scores_of(write_example(tmp_path / "sac"), scratch=scratch, **SCALE)
    assert scores["forward_transfer"] == pytest.approx(7 / 18)
    assert scores["forward_transfer_ci"] is None


def test_a_first_turn_and_plain_files_serve_as_runs_from_scratch(tmp_path):
    folder = write_example(tmp_path / "sac")
    scratch = (str(folder), str(write_returns(tmp_path / "b", 300, 500)))
    assert scores_of(folder, scratch=scratch)["from_scratch_by_turn"] == [400, 300, 400]


def test_turns_follow_the_simulators_steps(tmp_path):
    folder = write_example(tmp_path / "sac", action_repeat=4)
    settings = {"scratch": write_scratch(tmp_path, action_repeat=4), **SCALE}
    assert scores_of(folder, axis="simulator", **settings) == scores_of(folder, **settings)


def test_each_task_is_normalised_by_its_own_observed_range(tmp_path):
    scores = scores_of(write_example(tmp_path / "sac", shifts=[0]), normalize="observed")
    assert scores["at_end"]["by_turn"] == pytest.approx([400 / 700, 1, 1])
    assert scores["average_performance_by_turn"] == pytest.approx([1, 200 / 800, 1])


def test_one_tasks_own_metric_keeps_that_tasks_range(tmp_path):
    folder = write_example(tmp_path / "sac", shifts=[0])
    entry = report_of(folder, metric="tasks/b/return", normalize="observed").as_json()["sac"]
    assert (entry["mean"], entry["sequences"]) == (200 / 800, {})


def test_unfinished_turns_and_runs_are_left_out_and_named(tmp_path):
    cut = {name: np.add(curve[:3], 1000) for name, curve in EXAMPLE.items()}
    folder = write_sequence(tmp_path / "sac", "aba", [EXAMPLE, cut, EXAMPLE])
    scores = scores_of(folder, step=500)
    assert (scores["seeds"], scores["missing_runs"]) == ([0, 2], 1)
    assert scores["average_performance_by_turn"] == [300, 800]
    assert scores["during"]["by_turn"] == [400, 600]
    assert note_on("2 of 3 turns", folder, step=500)
    assert note_on("no turn counts seed 1", folder, step=500)
    assert note_on("first turn has not ended", folder, step=100)


def test_other_orders_are_other_tasks(tmp_path):
    folders = [write_sequence(tmp_path / x, x, [EXAMPLE] * 2) for x in ("aba", "abb")]
    plain = write_logs(tmp_path / "plain", [rows_of(EXAMPLE["a"])] * 2, env_name="a")
    report = report_of(*folders, plain)
    assert list(report.sequences) == ["a then b then a", "a then b then b"]
    assert not report.improvements


def test_the_figures_show_positions_switches_and_turns(tmp_path):
    plots = plots_by_name(write_example(tmp_path / "sac"))
    along, ends = plots["positions"].figure.axes
    assert along.lines[0].get_xydata().tolist() == [[1, 400], [2, 600], [3, 800]]
    assert ends.lines[-1].get_ydata().tolist() == [400, 800]
    (curve,) = plots["curves"].figure.axes
    assert [x.get_xdata()[0] for x in curve.lines if len(set(x.get_xdata())) == 1] == [200, 400]
    on_a, on_b = plots["tasks"].figure.axes
    assert on_b.lines[0].get_ydata().tolist() == EXAMPLE["b"]
    assert [(x.get_x(), x.get_width()) for x in on_a.patches] == [(0, 200), (400, 200)]


def test_a_branchs_positions_begin_where_it_leaves_its_trunk(tmp_path):
    trunk = write_example(tmp_path / "trunk")
    branch = write_branch(tmp_path / "branch", trunk, 400, [[100, 300]] * 3)

    def last_line(*folders):
        return plots_by_name(*folders)["positions"].figure.axes[0].lines[-1].get_xydata().tolist()

    assert last_line(trunk, branch) == [[2, 600], [3, 200]]
    assert last_line(branch) == [[1, 400], [2, 600], [3, 200]]
