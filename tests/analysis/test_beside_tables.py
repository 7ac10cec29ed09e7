"""How runs are drawn beside published tables, and the packaged study that is made for that."""

import pytest

from jaxrl.analysis.figures.curves import curve_plots
from jaxrl.analysis.figures.style import COLOURS, looks_of
from jaxrl.studies.study import load_study
from tests.analysis.results import report_of, write, write_trained


def write_table(path, *methods):
    """Every method beats any run of `write_trained`, with returns of 900 and more."""
    rows = (
        f"{name},cheetah-run,{seed},{step},{900 + number + seed}"
        for number, name in enumerate(methods)
        for seed in (0, 1)
        for step in (200, 400)
    )
    return write(path, "exp_name,env_name,seed,env_step,return", *rows)


@pytest.mark.parametrize("steps", [(10, 20), (0, 10, 20)])
def test_a_short_run_beside_a_table_with_no_point_so_early(tmp_path, steps):
    ours = write_trained(tmp_path / "ours", 1, 2, steps=steps, action_repeat=1)
    rows = (f"{task},0,{x},{x}" for task in ("cheetah-run", "hop") for x in (0, 100, 200))
    table = write(tmp_path / "xqc.csv", "task,seed,env_step,return", *rows)
    notes = " ".join(report_of(ours, table, step=200).notes)
    assert "--tasks common" in notes
    assert "ours: no run has a score at step 200. Its nearest is at --step 20." in notes
    report = report_of(ours, table, step=20, budget=20)
    assert {name: x.height.runs for name, x in report.areas.items()} == {"ours": 2, "xqc": 0}
    assert next(curve_plots(report)).figure.axes[0].get_xlim() == pytest.approx((0, 20.6))


def test_tables_crowd_out_no_runs(tmp_path):
    ours = write_trained(tmp_path / "mine", 1, 2, action_repeat=2)
    report = report_of(ours, write_table(tmp_path / "all.csv", *"abcdefghi"))
    assert [x.name for x in report.plotted] == ["mine", *"bcdefghi"]
    assert len({str(x) for x in looks_of(report).values()}) == 9
    assert "9 best of 10 methods are drawn, with tables" in next(curve_plots(report)).caption


def test_a_table_takes_the_colour_of_the_method_that_it_is_named_after(tmp_path):
    ours = [write_trained(tmp_path / x, 1, 2) for x in ("Simba", "simba_v2", "FlashSAC")]
    names = ("tdmpc2", "simbaV2_utd2", "simbaV2_utd8", "FlashSAC")
    looks = looks_of(report_of(*ours, write_table(tmp_path / "all.csv", *names), step=200))
    assert [COLOURS.index(x["color"]) for x in looks.values()] == [0, 1, 2, 3, 1, 4, 2]
    assert ["linestyle" in x for x in looks.values()] == [False] * 3 + [True] * 4


def test_a_tables_curve_is_dashed_and_on_the_same_steps(tmp_path):
    ours = write_trained(tmp_path / "XQC", 1, 2, action_repeat=2)
    plot = next(curve_plots(report_of(ours, write_table(tmp_path / "all.csv", "xqc"))))
    drawn = [x for x in plot.figure.axes[0].lines if x.get_linestyle() in ("-", "--")]
    assert [(x.get_linestyle(), *x.get_xdata(), x.get_ydata()[-1]) for x in drawn] == [
        ("-", 200, 400, 1.5),
        ("--", 200, 400, 900.5),
    ]
    labels = [x.get_text() for x in plot.figure.legends[0].get_texts()]
    assert labels == ["XQC", "xqc (from a table)"]


def test_tables_alone_are_drawn_as_any_methods_are(tmp_path):
    looks = looks_of(report_of(write_table(tmp_path / "all.csv", "a", "b")))
    assert [x.keys() for x in looks.values()] == [{"color", "marker"}] * 2


@pytest.mark.parametrize(
    ("name", "points", "steps", "interval"),
    [("dog_and_humanoid", 35, 1_000_000, 50_000), ("dog_and_humanoid_small", 10, 2000, 1000)],
)
def test_the_studys_agents_get_the_same_simulator_steps(name, points, steps, interval):
    every = [point.config.settings for point in load_study(name, {}).points]
    assert len(every) == points
    assert {x.action_repeat for x in every} == {1, 2}
    spans = {(x.max_steps * x.action_repeat, x.eval_interval * x.action_repeat) for x in every}
    assert spans == {(steps, interval)}


def test_a_folder_with_a_folder_for_each_paper_is_read_whole(tmp_path):
    write_table(tmp_path / "first/curves.csv", "a")
    write_table(tmp_path / "second/curves.csv", "b", "c")
    write(tmp_path / "second/headless.csv", "1,2,3")
    report = report_of(tmp_path)
    assert [(x.name, x.runs) for x in report.summaries] == [("first", 2), ("b", 2), ("c", 2)]
    assert any("left out: headless.csv" in note for note in report.notes)
