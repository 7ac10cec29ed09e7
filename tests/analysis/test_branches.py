"""Branches in reports: they leave their trunk in figures, and are compared within seeds."""

import shutil

import numpy as np
import pytest
import scipy.stats

from jaxrl.analysis.figures.style import looks_of
from jaxrl.storage.folder import ResultFolder
from tests.analysis.results import (
    entries_of,
    note_on,
    plots_by_name,
    report_of,
    rows_of,
    write_branch,
    write_logs,
)
from tests.support import train

LEVELS = np.array([100, 300, 500, 700, 900, 1100])  # seeds differ far more than branches do
GAINS = np.array([10, 14, 9, 12, 20, 7])


def write_trunk(folder, points=4, **changes):
    return write_logs(folder, [rows_of(x + np.arange(points)) for x in LEVELS], **changes)


def write_better(folder, trunk, step=200, gains=GAINS, **changes):
    returns = [x + gain + np.arange(step // 100, 4) for x, gain in zip(LEVELS, gains, strict=False)]
    return write_branch(folder, trunk, step, returns, **changes)


def stretches(*folders, name="curves", **settings):
    """The first and last x of each solid line, by its colour; and the x of each ring."""
    lines = plots_by_name(*folders, **settings)[name].figure.axes[0].lines
    solid = [(x.get_color(), *x.get_xdata()[[0, -1]]) for x in lines if x.get_linestyle() == "-"]
    return solid, [x.get_xdata()[0] for x in lines if x.get_markerfacecolor() == "white"]


def test_a_trunk_for_each_replay_ratio_with_one_branch_each(tmp_path):
    folders = []
    for ratio in (1, 2):
        trunk = write_trunk(tmp_path / f"trunk{ratio}", updates_per_step=ratio)
        folders += [trunk, write_better(tmp_path / f"reset{ratio}", trunk)]
    report = report_of(*folders)
    series = {x.name: [y.name for y in x.summaries] for x in report.ratios}
    assert series == {
        "trunk1 to trunk2": ["trunk1", "trunk2"],
        "reset1 to reset2": ["reset1", "reset2"],
    }
    colours = [x["color"] for x in looks_of(report).values()]
    assert colours[0] == colours[1] != colours[2] == colours[3]
    assert sum(x.startswith("Each trunk and its branches share") for x in report.notes) == 1


def test_branches_that_change_the_ratio_form_a_series_for_each_trunk(tmp_path):
    folders = []
    for name, before in (("low", 1), ("high", 2)):
        trunk = write_trunk(tmp_path / name, updates_per_step=before)
        folders += [
            write_better(tmp_path / f"{name}{x}", trunk, updates_per_step=x) for x in (1, 2)
        ]
    assert {x.name: x.ratios for x in report_of(*folders).ratios} == {
        "low1 to low2": [1, 2],
        "high1 to high2": [1, 2],
    }


def test_branches_are_compared_within_seeds(tmp_path):
    trunk = write_trunk(tmp_path / "trunk")
    reset = write_better(tmp_path / "reset", trunk)
    stranger = write_trunk(tmp_path / "stranger")
    entries = entries_of(reset, trunk, stranger)
    assert entries["reset"]["mean_ci"][0] < entries["trunk"]["mean_ci"][1]
    (difference,) = entries["reset"]["difference"].values()
    options = {"method": "percentile", "random_state": np.random.default_rng(0)}
    expected = scipy.stats.bootstrap([GAINS], np.mean, **options).confidence_interval
    assert (difference["mean"], difference["pairs"], difference["shared_until"]) == (12, 6, 200)
    assert difference["mean_ci"] == pytest.approx(list(expected), abs=0.35)
    assert entries["trunk"]["difference"]["reset"]["mean_ci"] == [
        -x for x in difference["mean_ci"][::-1]
    ]
    assert entries["reset"]["branch"] == {"cheetah-run": {"trunk": "trunk", "step": 200}}
    assert entries["stranger"]["difference"] == entries["stranger"]["branch"] == {}
    assert note_on("not independent", reset, trunk, stranger).startswith("trunk, reset share")
    assert note_on("the score is the trunk's", reset, trunk, step=200).startswith("reset:")


def test_only_the_seeds_that_both_have_are_paired(tmp_path):
    trunk = write_trunk(tmp_path / "trunk")
    few = write_better(tmp_path / "few", trunk, gains=GAINS[:3])
    (few / "seed_0/metrics.jsonl").write_text("")
    difference = entries_of(trunk, few)["few"]["difference"]["trunk"]
    assert (difference["mean"], difference["pairs"]) == ((14 + 9) / 2, 2)


def test_a_branch_is_drawn_from_where_it_leaves(tmp_path):
    trunk = write_trunk(tmp_path / "trunk")
    early, late = (write_better(tmp_path / str(x), trunk, x) for x in (200, 350))
    solid, rings = stretches(trunk, early, late)
    assert [x[1:] for x in solid] == [(100, 400), (200, 400), (300, 400)]
    assert rings == [200, 300]

    shutil.rmtree(trunk)
    solid, _ = stretches(early, late, write_better(tmp_path / "twig", early, 300))
    assert [x[1:] for x in solid if x[0] == "0.45"] == [(100, 200), (200, 300)]
    shared = {
        (x.method, x.other): x.shared_until for x in report_of(*tmp_path.iterdir()).differences
    }
    assert (shared["twig", "200"], shared["twig", "350"]) == (300, 200)


def test_branches_leave_the_curve_over_all_tasks(tmp_path):
    for task in ("hop", "run"):
        trunk = write_trunk(tmp_path / "trunk" / task, env_name=task)
        write_better(tmp_path / "reset" / task, trunk)
    solid, rings = stretches(tmp_path / "trunk", tmp_path / "reset", name="aggregate")
    assert ([x[1:] for x in solid], rings) == ([(100, 400), (200, 400)], [200])


def test_a_trunk_that_ends_at_its_branches_does_not_set_the_step(tmp_path):
    trunk = write_trunk(tmp_path / "trunk", points=2)
    branches = (
        write_better(tmp_path / "a", trunk),
        write_better(tmp_path / "b", trunk, gains=-GAINS),
    )
    entries = entries_of(trunk, *branches)
    assert [x["step"] for x in entries.values()] == [200, 400, 400]
    assert entries["trunk"]["improvement"] == entries["trunk"]["difference"] == {}
    assert entries["a"]["difference"]["b"]["mean"] == 24
    assert entries["a"]["area_under_curve"]["to"] == 400


def test_branches_that_pose_as_tasks_get_a_note(tmp_path):
    trunk = write_trunk(tmp_path / "trunk")
    for task in ("hop", "run"):
        write_better(tmp_path / "moved" / task, trunk, env_name=task)
    assert note_on("branches of one trunk", tmp_path / "moved")


def test_a_branch_counts_on_from_its_parent(tmp_path):
    trunk = write_trunk(tmp_path / "trunk", start_training=101, priming_updates=50, action_repeat=2)
    faster = write_better(
        tmp_path / "faster", trunk, updates=150, updates_per_step=4, action_repeat=5
    )
    quarter = {"updates_per_step": 1, "steps_per_epoch": 4, "updates_per_epoch": 1}
    paused = write_better(tmp_path / "paused", faster, 300, updates=550, rule=(361, 7), **quarter)
    bands = report_of(faster, paused, axis="simulator").bands["return"]
    assert bands["faster"]["cheetah-run"].updates.tolist() == [0, 150, 550, 950]
    assert bands["paused"]["cheetah-run"].updates.tolist() == [0, 150, 550, 550 + 7 + 10]
    assert bands["paused"]["cheetah-run"].steps.tolist() == [200, 400, 900, 1400]
    assert stretches(faster, paused, against="updates")[1] == [150, 550]
    assert stretches(faster, paused, against="simulator")[1] == [400, 900]


@pytest.mark.slow
def test_the_updates_of_a_trained_branch_are_those_that_adam_has_counted(tmp_path):
    train(tmp_path / "trunk", max_steps=100)
    changes = {"updates_per_step": "2/3", "branch_pause": 10, "max_steps": 200}
    train(tmp_path / "slower", branch_from=tmp_path / "trunk", branch_step=100, **changes)
    counted = []
    for name in ("trunk", "slower"):
        arrays = ResultFolder(tmp_path / name).find_checkpoint(0).arrays()
        (count,) = set(arrays["state/critic/opt_state/0/count"].tolist())
        counted.append(count)
    report = report_of(tmp_path / "trunk", tmp_path / "slower")
    (band,) = report.bands["return"]["slower"].values()
    assert band.updates.tolist() == counted
    assert list(report.as_json()["slower"]["branch"].values()) == [{"trunk": "trunk", "step": 100}]
