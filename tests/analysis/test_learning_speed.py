"""Other x axes, areas under curves, steps to reach a score, replay ratios and diagnostics."""

import itertools
import json
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.integrate
import scipy.stats

from jaxrl import UserError, cli
from jaxrl.analysis import counts, tables
from jaxrl.config import load_config
from jaxrl.training.regime import Regime
from tests.analysis.results import (
    entries_of,
    note_on,
    notes_of,
    plots_by_name,
    report_of,
    rows_of,
    write_branch,
    write_logs,
    write_returns,
)

SEQUENCE = {"tasks": "g=1,g=2,g=3", "env_name": "Pendulum-v1", "steps_per_task": 24}


def write_curves(folder, *curves, **changes):
    return write_logs(folder, list(map(rows_of, curves)), **changes)


def rows_in(title, *paths, **settings):
    every = tables.tables_of(report_of(*paths, **settings), with_tasks=False)
    (table,) = (x for x in every if title in x.title)
    return table.rows[1:]


@pytest.mark.parametrize(
    "flags",
    [
        {"updates_per_step": 3, "start_training": 0},
        {"updates_per_step": 3, "priming_updates": 100},
        {"updates_per_step": "2/3", "priming_updates": 5},
        {"updates_per_step": 0.25},
        {"steps_per_epoch": 6, "updates_per_step": 2},
        {"steps_per_epoch": 6, "updates_per_epoch": 50, "num_envs": 4},
        {"updates_per_step": 0.25, "priming_updates": 9, **SEQUENCE},
        {"switch_warm_up": 15, **SEQUENCE},
        {"switch_clears": "none", **SEQUENCE},
    ],
    ids=str,
)
def test_updates_are_counted_as_training_makes_them(flags):
    settings = load_config("sac_default", {"start_training": 7, **flags}).settings
    regime = Regime.create(SimpleNamespace(frames=None), settings)
    made = 0
    for step in range(1, 73):
        if regime.has_updates(step):
            made += settings.epoch_updates + (0 if made else settings.priming_updates)
        assert counts.updates_by({"settings": vars(settings)}, step) == made
    assert made


def test_a_config_that_cannot_be_counted_is_named(tmp_path):
    config = (
        write_branch(tmp_path / "a", write_curves(tmp_path / "b", [1]), 100, [[2]]) / "config.json"
    )
    stored = json.loads(config.read_text())
    stored["branch"]["parent"]["settings"]["steps_per_epoch"] = 0
    config.write_text(json.dumps(stored))
    with pytest.raises(UserError, match=r"config\.json is damaged"):
        report_of(config.parent)


def test_curves_lie_on_each_axis(tmp_path):
    flags = {"start_training": 101, "updates_per_step": 8, "priming_updates": 5, "action_repeat": 2}
    folder = write_curves(
        tmp_path / "sac", [1, 2, 3], [2, 3, 4], seconds=lambda n, x: x / 100 + 2 * n, **flags
    )
    expected = {
        "simulator": ("Simulator steps", [200, 400, 600]),
        "updates": ("Updates", [0, 805, 1605]),
        "time": ("Wall time (s)", [2, 3, 4]),
    }
    for against, (label, xs) in expected.items():
        (panel,) = plots_by_name(folder, against=against)["curves"].figure.axes
        assert (panel.get_xlabel(), panel.lines[0].get_xdata().tolist()) == (label, xs)
    with pytest.raises(UserError, match="count updates"):
        report_of(write_returns(tmp_path / "loose", 1), against="updates")


def test_the_area_is_that_of_trapezoids_over_a_shared_stretch(tmp_path):
    curves = np.random.default_rng(0).uniform(0, 1000, (8, 6))
    dense = write_curves(tmp_path / "dense", *curves, [5, 5])
    sparse = write_logs(tmp_path / "sparse", [rows_of([100, 400, 100], interval=200)])
    entries = entries_of(dense, sparse, step=600)
    area = entries["dense"]["area_under_curve"]
    heights = scipy.integrate.trapezoid(curves[:, 1:], dx=100) / 400
    assert (area["from"], area["to"], area["runs"], area["missing_runs"]) == (200, 600, 8, 1)
    assert area["scores"]["cheetah-run"] == pytest.approx(heights)
    assert area["iqm"] == pytest.approx(np.sort(heights)[2:6].mean())
    options = {"method": "percentile", "random_state": np.random.default_rng(0)}
    low, high = scipy.stats.bootstrap([heights], np.mean, **options).confidence_interval
    assert area["mean_ci"] == pytest.approx([low, high], abs=0.05 * (high - low))
    assert entries["sparse"]["area_under_curve"]["mean"] == 250

    cut = entries_of(sparse, budget=500)["sparse"]
    assert cut["area_under_curve"]["mean"] == pytest.approx((200 * 250 + 100 * 325) / 300)
    assert cut["at_budget"]["mean"] == 250
    with pytest.raises(UserError, match="between 200 and 600"):
        report_of(sparse, budget=700)


def test_methods_are_compared_after_equal_updates_or_time(tmp_path):
    flags = {"start_training": 201, "seconds": lambda seed, step: step * (seed + 1)}
    slow = write_curves(tmp_path / "slow", [900, 0, 100, 200], **flags)
    fast = write_curves(tmp_path / "fast", *[[0, 0, 200, 600]] * 2, updates_per_step=4, **flags)
    entries = entries_of(slow, fast, against="updates")
    assert [x["at_budget"]["mean"] for x in entries.values()] == [200, 100]
    assert [x["area_under_curve"]["mean"] for x in entries.values()] == [100, 50]
    timed = entries_of(fast, against="time", reach=(200,))["fast"]
    assert timed["at_budget"]["scores"] == {"cheetah-run": [600, 0]}
    assert timed["reach"][0]["when"] == {"cheetah-run": [300, 600]}


def test_a_seed_that_is_a_little_quicker_still_counts_at_a_time_budget(tmp_path):
    clock = {"seconds": lambda seed, step: step + seed}
    folder = write_curves(tmp_path / "sac", [0, 100], [0, 100], **clock)
    entry = entries_of(folder, against="time", budget=150)["sac"]
    assert entry["at_budget"]["scores"] == {"cheetah-run": [50, 49]}
    assert entry["area_under_curve"]["mean"] == pytest.approx(25)


def test_runs_that_never_reach_a_score_still_count(tmp_path):
    curves = [[9, 0, 0, 0], [0, 5, 9, 9], [0, 0, 5, 5], [0, 0, 0, 5], [0, 0, 0, 4]]
    folder = write_curves(tmp_path / "sac", *curves)
    most, few, none = entries_of(folder, reach=(5, 9, 10))["sac"]["reach"]
    assert most["when"] == {"cheetah-run": [100, 200, 300, 400, None]}
    # Of all the resamples, more than 2.5% have the first run as their median, and as many the last.
    medians = [sorted(x)[2] for x in itertools.product([100, 200, 300, 400, np.inf], repeat=5)]
    assert np.quantile(medians, [0.025, 0.975], method="nearest").tolist() == [100, np.inf]
    assert (most["reached"], most["median"], most["median_ci"]) == (4, 300, [100, None])
    assert (few["reached"], few["median"], few["followed_to"]) == (2, None, 400)
    assert none["share_ci"] == pytest.approx([0, 1 - 0.025 ** (1 / 5)])
    assert [(x[2], x[4]) for x in rows_in("first reaches", folder, reach=(5, 10))] == [
        ("4 of 5", "300 (100 to not reached)"),
        ("0 of 5", "not reached"),
    ]
    line = plots_by_name(folder, reach=(9,))["reach"].figure.axes[0].lines[0]
    np.testing.assert_allclose(line.get_xydata(), [[0, 0], [100, 0.2], [300, 0.4], [400, 0.4]])
    for limit in ({"step": 200}, {"budget": 250}):
        assert entries_of(folder, reach=(5,), **limit)["sac"]["reach"][0]["reached"] == 2
    falling = entries_of(folder, reach=(0,), minimize=True)["sac"]["reach"][0]
    assert falling["when"] == {"cheetah-run": [200, 100, 100, 100, 100]}


def test_runs_that_stop_early_count_and_may_get_a_note(tmp_path):
    stopped = write_curves(tmp_path / "stopped", [9], [0, 0, 9], [0, 0, 0])
    assert entries_of(stopped, reach=(9,))["stopped"]["reach"][0]["median"] == 300
    assert not any("might yet" in x for x in notes_of(stopped, reach=(9,)))
    young = write_curves(tmp_path / "young", [0], [0])
    assert note_on("might yet", stopped, young, reach=(9,)).startswith("young:")
    sparse = write_logs(tmp_path / "sparse", [rows_of([0, 0], interval=200)])
    assert not any("might yet" in x for x in notes_of(stopped, sparse, reach=(9,), budget=300))


def test_methods_that_differ_only_in_their_ratio_form_a_series(tmp_path):
    ratios = {"8": {"updates_per_step": 8}, "0.25": {"steps_per_epoch": 4, "updates_per_epoch": 1}}
    for (text, flags), resets in itertools.product(ratios.items(), (False, True)):
        score = float(text) * (2 if resets else 1)
        name = f"rr{text}{'_resets' if resets else ''}"
        write_curves(tmp_path / name, [score], [3 * score], resets=resets, **flags)
    write_curves(tmp_path / "wide", [1], [1], num_envs=4, updates_per_step=2)
    folders = sorted(tmp_path.iterdir())
    assert [(x[0], x[2], x[4].split()[0]) for x in rows_in("per transition", *folders)] == [
        ("rr0.25 to rr8", "1/4", "0.50"),
        ("rr0.25 to rr8", "8", "16.00"),
        ("rr0.25_resets to rr8_resets", "1/4", "1.00"),
        ("rr0.25_resets to rr8_resets", "8", "32.00"),
        ("wide", "1/2", "1.00"),
    ]
    entry = entries_of(*folders)["rr0.25_resets"]
    assert entry["replay_ratio"] == 0.25
    assert entry["replay_ratio_series"] == "rr0.25_resets to rr8_resets"
    line = plots_by_name(*folders)["replay_ratio"].figure.axes[0].lines[0]
    np.testing.assert_allclose(line.get_xydata(), [[0.25, 0.5], [8, 16]], rtol=0.04)
    assert not report_of(tmp_path / "rr8", tmp_path / "rr8_resets").ratios


def test_diagnostics_are_read_at_or_before_the_scored_step(tmp_path, capsys):
    def rows(seed):
        measured = (
            {"step": x, "critic/dormant": x * seed, "critic/weight_norm": 1} for x in (50, 150, 250)
        )
        return sorted([*rows_of([1, 2]), *measured], key=lambda row: row["step"])

    folder = write_logs(tmp_path / "sac", [rows(seed) for seed in (0, 1, 2, 9)])
    dormant = entries_of(folder)["sac"]["diagnostics"]["critic/dormant"]
    assert (dormant["step"], dormant["iqm"], dormant["mean"]) == (150, 225, 450)
    assert dormant["iqm_ci"] == [0, 1350]
    (row,) = rows_in("Diagnostics", folder, diagnostics=("critic/dormant",))
    assert row[:4] == ["Critic: dormant", "sac", "150", "4"]
    with pytest.raises(UserError, match="critic/dormant"):
        report_of(folder, diagnostics=("critic/dormat",))

    words = ["report", str(folder), "--reach", "2,3", "--against", "updates"]
    assert cli.main([*words, "--out", str(tmp_path / "out")]) == 0
    page = (tmp_path / "out/report.html").read_text()
    assert all(x in page for x in ("Area under", "first reaches", "Diagnostics, as last"))
    assert json.loads((tmp_path / "out/report.json").read_text())["sac"]["against"] == "updates"
    assert cli.main(["report", str(folder), "--axis", "updates"]) != 0
    assert "--against updates" in capsys.readouterr().err
