import csv
import json
import re
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest

import jaxrl
from jaxrl import UserError, cli
from jaxrl.analysis.readers.returns_file import read_returns
from jaxrl.storage.study_record import PointRecord, StudyRecord
from tests.analysis.results import plots_by_name, report_of, write, write_curves, write_search
from tests.support import ROOT, train


@pytest.fixture
def report(capsys):
    def report(*words):
        assert cli.main(["report", *map(str, words)]) == 0
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in words else output

    return report


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def plots(*folders, **settings):
    return {name: x.figure for name, x in plots_by_name(*folders, **settings).items()}


def test_the_json_of_four_scores(tmp_path, report):
    folder = write_curves(tmp_path / "sac", [0], [1], [2], [100])
    first, again = (report(f"{folder}/", "--step", "1e2", "--json") for _ in range(2))
    assert first == again
    assert {"iqm": 1.5, "mean": 25.75, "runs": 4}.items() <= first["sac"].items()
    assert first["sac"]["iqm_ci"] == [0, 100]
    assert first["sac"]["optimality_gap"] is None


def test_tasks_normalisation_and_improvement(tmp_path, report):
    for method, easy, hard in (("a", [800, 1000], [0, 200]), ("b", [800, 800], [100, 300])):
        write_curves(tmp_path / method / "easy", *np.c_[easy])
        write_curves(tmp_path / method / "hard", *np.c_[hard])
    methods = (tmp_path / "a", tmp_path / "b")
    a = report(*methods, "--normalize=0,1000", "--json")["a"]
    assert (a["iqm"], a["optimality_gap"], a["runs"]) == pytest.approx((0.5, 0.5, 4))
    assert a["improvement"]["b"]["probability"] == (0.75 + 0.25) / 2
    observed = report(*methods, "--normalize=observed", "--json")["a"]["scores"]
    assert observed == {"easy": [0, 1], "hard": [0, pytest.approx(2 / 3)]}
    curves = jaxrl.load_results(tmp_path / "a")
    assert curves.values.tolist() == [[[800], [0]], [[1000], [200]]]
    assert (curves.tasks, curves.steps.tolist()) == (["easy", "hard"], [100])


def test_seeds_that_end_early_or_fail_are_named_and_counted_at_each_point(tmp_path, report):
    folder = write_curves(tmp_path / "sac", [1, 2, 3], [2, 3, 4], [3, 4], [9])
    (folder / "seed_3").mkdir()
    (folder / "seed_3/failure.json").write_text('{"step": 150, "reason": "its losses are NaN"}')
    text = report(folder, "--out", tmp_path / "out")
    assert "Return at step 200" in text
    assert "2 of 4 runs go on past step 200, up to 300" in text
    assert "seed 3 (not counted) failed at step 150: its losses are NaN" in text
    points = read_csv(tmp_path / "out/curves.csv")
    assert [(x["runs"], float(x["value"])) for x in points] == [("4", 3.75), ("3", 3), ("2", 3.5)]
    late = report(folder, "--step=300", "--json")["sac"]
    assert (late["runs"], late["missing_runs"]) == (2, 2)
    assert "seed 2 (not counted) reached only step 200." in late["notes"]
    assert "failed at step 150" in (tmp_path / "out/report.html").read_text()
    (legend,) = plots(folder)["curves"].legends
    assert "some runs missing" in [text.get_text() for text in legend.get_texts()]


def test_the_aggregate_curve_stops_where_a_task_does(tmp_path):
    write_curves(tmp_path / "sac/long", [1, 2], [1, 2])
    write_curves(tmp_path / "sac/short", [5], [5])
    bands = report_of(tmp_path / "sac").bands["return"]["sac"]
    assert {task: band.values.tolist() for task, band in bands.items()} == {
        "long": [1, 2],
        "short": [5],
        "IQM over all tasks": [3],
    }


def test_smoothing_changes_the_curves_alone(tmp_path):
    smooth = report_of(write_curves(tmp_path / "sac", [0, 2, 10]), smooth=2)
    assert smooth.bands["return"]["sac"][""].values.tolist() == [0, 1, 6]
    assert smooth.as_json()["sac"]["iqm"] == 10


def test_one_seed_has_no_interval_and_the_report_says_why(tmp_path, report):
    folder = write_curves(tmp_path / "sac", [1, 2])
    assert "no interval, because one seed" in report(folder)
    assert report(folder, "--json")["sac"]["iqm_ci"] is None
    for figure in plots(folder).values():
        assert not [x for axes in figure.axes for c in axes.collections for x in c.get_paths()]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.sources = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_names_stay_text_everywhere(tmp_path, report):
    names = ["=1+$x^$_<script>&%", "_plain\x1b[2J"]
    folders = [write_curves(tmp_path / name, [-1, -2], [0, n]) for n, name in enumerate(names)]
    out = tmp_path / "out"
    assert "\x1b" not in report(*folders, "--out", out)
    page = Page((out / "report.html").read_text())
    assert "script" not in page.tags
    assert names[0] in "".join(page.texts)
    assert [x[:15] for x in page.sources] == ["data:image/png;"] * 4
    row = read_csv(out / "summary.csv")[0]
    assert (row["method"], row["iqm"]) == (f"'{names[0]}", "-1.0")
    latex = r"=1+\$x\textasciicircum{}\$\_\textless{}script\textgreater{}\&\% & 2 & $-$1.000"
    assert latex in (out / "tables.tex").read_text()
    assert (out / "curves.pdf").read_bytes().startswith(b"%PDF")
    labels = plots(*folders)["curves"].legends[0].get_texts()
    assert [x.get_text() for x in labels] == [names[0], "_plain\\x1b[2J"]
    assert not any(label.get_parse_math() for label in labels)


def test_nothing_is_clipped_with_long_names_and_many_methods(tmp_path):
    rng = np.random.default_rng(0)
    for method in range(10):
        for task in range(3):
            name = (
                f"max_steps_2000000_resets_True_config.updates_per_step_32_reset_interval_{method}"
            )
            write_curves(tmp_path / name / f"swimmer-swimmer15_{task}", *rng.random((2, 3)) * 1000)
    for name, figure in plots(*tmp_path.iterdir(), eop=True, normalize=(0, 1000)).items():
        figure.draw_without_rendering()
        drawn, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
        assert min(drawn.x0, drawn.y0, width - drawn.x1, height - drawn.y1) > -0.01, name
        assert all(axes.get_position().width * width > 0.7 for axes in figure.axes), name


def test_our_own_folder_while_it_is_being_written(folder, report, tmp_path):
    results = train(folder, resets=True, reset_interval=100, seeds=(0, 1))
    with (folder / "seed_0/metrics.jsonl").open("a") as log:
        log.write('{"step": 400, "ret')
    assert report(folder, "--json")["results"]["mean"] == results.returns[:, -1].mean()
    losses = jaxrl.load_results(folder, "critic_loss")
    np.testing.assert_array_equal(losses.values[:, 0], results.curves("critic_loss")[1])

    panel = plots(folder)["curves"].axes[0]
    assert [x.get_xdata()[0] for x in panel.lines if x.get_linestyle() == "--"] == [200]
    timed = plots(folder, curves=("entropy",), against="time")["curves_entropy"].axes[0]
    clocks = [(folder / f"seed_{seed}/timing.jsonl").read_text().splitlines() for seed in (0, 1)]
    seconds = np.mean([[json.loads(line)["seconds"] for line in lines] for lines in clocks], 0)
    np.testing.assert_allclose(timed.lines[0].get_xdata(), seconds)


def test_diagnostics_are_plotted_beside_the_returns(folder):
    train(folder, diagnostics_interval=100, interventions={"reset": {"at_steps": [150]}})
    panels = {panel.get_title(): panel for panel in plots(folder)["diagnostics"].axes}
    assert list(panels)[:3] == ["Return", "Value overestimation", "Critic: dormant share"]
    assert len(panels) == 12
    curve, *_, mark = panels["Actor: weight norm"].lines
    expected = jaxrl.load_results(folder, "actor/weight_norm").values.mean((0, 1))
    np.testing.assert_allclose(curve.get_ydata(), expected)
    assert mark.get_xdata()[0] == 150


def test_a_search_is_ranked_by_held_out_measures(tmp_path, report):
    points = []
    for draw, (returns, error) in enumerate([([1, 1], 0.1), ([2, 4], 0.3), ([2, 2], 0.2)]):
        for seed, value in enumerate(returns):
            run = tmp_path / f"study/{draw}/task/seed_{seed}"
            run.mkdir(parents=True)
            rows = [
                {"step": 50, "validation_action_error": error, "validation_initial_value": error},
                {"step": 100, "return": value},
                {"step": 150, "validation_action_error": -error},  # after the step that is scored
            ]
            (run / "metrics.jsonl").write_text("".join(json.dumps(x) + "\n" for x in rows))
        names = {"method": f"cql, draw {draw}", "task": "task", "search": "cql", "values": {}}
        points.append(
            PointRecord(
                path=f"{draw}/task",
                identity="",
                method_identity="",
                seeds=[0, 1],
                max_steps=1,
                **names,
            )
        )
    StudyRecord(points=points).write(tmp_path / "study")
    assert "by action error" in report(tmp_path / "study", "--out", tmp_path / "out")
    best = {}
    for row in read_csv(tmp_path / "out/deployment.csv"):
        best.setdefault(row["chosen_by"], []).append(float(row["best"]))
    assert best.pop("uniform") == pytest.approx([2, 22 / 9, 8 / 3])
    assert best == {"action error": [1, 2, 3], "initial value": [3, 3, 3]}
    assert jaxrl.load_results(tmp_path / "study", method="cql, draw 1").values.ravel().tolist() == [
        2,
        4,
    ]
    with pytest.raises(UserError, match="Give one of its methods"):
        jaxrl.load_results(tmp_path / "study")


def test_searches_of_two_studies_stay_apart_and_each_length_gets_its_last_step(tmp_path, report):
    first, second = write_search(tmp_path / "a", [2, 3], 1), write_search(tmp_path / "b", [3], 100)
    found = report(first, second, "--json")
    assert {name: (x["step"], x["expected_best"]["task"][0]) for name, x in found.items()} == {
        "a/draw 0": (200, 2.5),
        "draw 1": (300, 2.5),
        "b/draw 0": (300, 300),
    }
    assert "scored at different steps" in found["draw 1"]["notes"][0]


def test_a_search_without_returns_still_leads_to_its_best_policy(tmp_path, report):
    study = write_search(tmp_path / "study", [1, 1], 1)
    for draw, seed in np.ndindex(2, 2):
        (study / f"{draw}/task/{seed}.txt").unlink()
        row = {"step": 100, "validation_action_error": 2 - draw}
        write(study / f"{draw}/task/seed_{seed}/metrics.jsonl", json.dumps(row))
    assert f"best draw: jaxrl export {study / '1/task'} --seed=0" in report(study)


def test_a_run_whose_job_was_given_up_counts_as_failed(tmp_path, report):
    study = write_search(tmp_path / "study", [3], 1, errors=dict.fromkeys((0, 1), "It died."))
    (study / "0/task/1.txt").write_text("100 1.0\n")
    found = report(study, "--json")["draw 0"]
    assert (found["step"], found["runs"]) == (300, 1)
    assert found["notes"][0] == "seed 1 (not counted) failed with its job: It died."


def test_methods_with_one_name_or_other_tasks_are_told_apart(tmp_path, report):
    write_curves(tmp_path / "old/sac/walk", [1], [2])
    write_curves(tmp_path / "old/sac/run", [1], [2])
    write_curves(tmp_path / "new/sac/walk", [3], [4])
    (tmp_path / "new/sac/walk/config.json").write_text('["someone", "else\'s"]')
    folders = (tmp_path / "old/sac", tmp_path / "new/sac")
    assert list(report(*folders, "--json")) == ["old/sac", "new/sac"]
    assert "new/sac has no score on run" in report(*folders)
    assert list(report(*folders, "--names", "SAC before,SAC after", "--json")) == [
        "SAC before",
        "SAC after",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "100 1.5\n200 -2.0\n",
        "\ufeffstep return\r\n\r\n100\t1.5\r\n200\t-2",
        "# made by savetxt\n1.000000e+02 1.500000e+00\n2.000000e+02 -2.000000e+00\n",
        "100,1.5\n200, -2.0\n",
        "100;1,5\n200;-2,0\n",
        "100 1.5\n200 7.0\n200 -2.0\n30",
        "200 -2.0\n100 1.5\n",
    ],
)
def test_other_peoples_files(tmp_path, text):
    (tmp_path / "0.txt").write_bytes(text.encode())
    assert [tuple(x.values()) for x in read_returns(tmp_path / "0.txt")] == [(100, 1.5), (200, -2)]


@pytest.mark.parametrize("line", ["200", "200 1 2", "2,000 5", "200 1,234", "200.5 1", "200 high"])
def test_a_line_that_is_in_doubt_is_named(tmp_path, line):
    (tmp_path / "0.txt").write_text(f"100 1.0\n{line}\n300 1.0\n")
    with pytest.raises(UserError, match=r"Line 2 of .*0\.txt"):
        read_returns(tmp_path / "0.txt")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("{}/sac/task --step 150", "Try --step 100 or 200"),
        ("{}/sac --metric retrun", "Did you mean 'return'"),
        ("{}/sac --names a,b", "2 names for these methods: sac"),
        ("{}/sca", "Did you mean"),
        ("{}", r"several methods; give them all"),
        ("{}/sac/task/0.txt", "is a file"),
        ("{}/sac --against time", "no clock readings"),
        ("{}/sac --normalize reference", "no reference scores"),
        ("{}/sac --normalize yes", "reference, observed, human, or"),
        ("{0}/sac --out {0}/sac/task/0.txt", "Cannot write"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, capsys, words, message):
    write_curves(tmp_path / "sac/task", [1, 2], [3, 4])
    assert cli.main(["report", *words.format(tmp_path).split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert re.search(message, line)


def test_it_imports_no_jax_and_writes_nothing_unasked(tmp_path):
    folder = write_curves(tmp_path / "sac", [1], [2])
    command = [sys.executable, "-X", "importtime", "-m", "jaxrl", "report", folder]
    log = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stderr
    assert "jax" not in {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert sorted(x.name for x in tmp_path.rglob("*")) == ["0.txt", "1.txt", "sac"]
