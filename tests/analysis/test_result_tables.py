"""Tables of results, in the layouts in which they are published and as spreadsheets save them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxrl
from jaxrl import UserError, cli
from jaxrl.analysis.readers import table_file
from jaxrl.analysis.readers.result_tables import read_tables
from tests.analysis.results import notes_of, report_of, write

SCALES = {"hop": 10, "walk": 100}


def points(task):
    """Seed, step and return. The last returns are 1, 2 and 3 times the task's scale."""
    return [
        (x, step, SCALES[task] * x * step / 2000) for x in (1, 2, 3) for step in (0, 1000, 2000)
    ]


def file_per_task(folder, score="reward"):
    for task in SCALES:
        rows = (f"{step},{value},{seed}" for seed, step, value in points(task))
        write(folder / f"{task}.csv", f"step,{score},seed", *rows)
    return folder


def with_agents(folder):
    for task in SCALES:
        rows = (
            f"{n},A,{task},{x},{step},{y},{step / 1000}"
            for n, (x, step, y) in enumerate(points(task))
        )
        write(folder / f"dmc_{task}.csv", ",agent,task,seed,frame,episode_reward,hour", *rows)
    return folder


def row_per_metric(folder):
    rows = [
        f"7,A,{task},{seed},{metric},{step}.0,{value}"
        for task in SCALES
        for seed, step, score in points(task)
        for metric, value in (("avg_return", score), ("avg_success", 0.5))
    ]
    write(folder / "all.csv", ",exp_name,env_name,seed,metric,env_step,value", *rows)
    return folder


def scores_in(*paths, **flags):
    return {name: x["scores"] for name, x in report_of(*paths, **flags).as_json().items()}


@pytest.mark.parametrize("layout", [file_per_task, with_agents, row_per_metric])
def test_each_published_layout_gives_the_same_scores_and_no_note(tmp_path, layout):
    found = report_of(layout(tmp_path / "theirs")).as_json()
    expected = {"iqm": 87.5, "mean": 110, "runs": 6, "step": 2000, "axis": "simulator", "notes": []}
    assert list(found) == ["theirs"]
    assert expected.items() <= found["theirs"].items()
    assert found["theirs"]["task_means"] == {"hop": 20, "walk": 200}


def test_a_file_may_be_given_and_its_other_metrics_scored(tmp_path):
    path = row_per_metric(tmp_path) / "all.csv"
    assert scores_in(path) == {"A": {"hop": [10, 20, 30], "walk": [100, 200, 300]}}
    for metric in ("success", "avg_success"):
        assert scores_in(path, metric=metric)["A"]["hop"] == [0.5] * 3
    assert jaxrl.load_results(path).values[:, 1, 1].tolist() == [50, 100, 150]


def test_success_is_scored_where_there_is_no_return_but_never_mixed_with_it(tmp_path):
    folder = file_per_task(tmp_path / "theirs", "success")
    assert report_of(folder).as_json()["theirs"]["metric"] == "success"
    write(folder / "run.csv", "step,reward,seed", "2000,7,1", "2000,9,2")
    assert scores_in(folder) == {"theirs": {"run": [7, 9]}}
    assert notes_of(folder) == [
        "theirs: seeds 1, 2, 3 on hop, walk (not counted) logged no return, but --metric success "
        "scores it."
    ]


def test_hours_give_the_wall_time(tmp_path):
    bands = report_of(with_agents(tmp_path / "theirs"), against="time").bands["return"]["theirs"]
    assert bands["hop"].seconds.tolist() == [0, 3600, 7200]


def test_the_terminal_shows_each_task_and_a_readme_is_passed_over(tmp_path, capsys):
    paths = file_per_task(tmp_path / "theirs"), write(tmp_path / "README.md", "Ours.")
    assert cli.main(["report", *map(str, paths)]) == 0
    output = " ".join(capsys.readouterr().out.split())
    assert "Return at simulator step 2,000 on each task" in output
    assert "walk theirs 3 200.0" in output
    assert "left out: README.md" in output


@pytest.mark.parametrize(
    ("column", "names"),
    [("agent", ["1", "8"]), ("utd", ["all, utd=1", "all, utd=8"])],
)
def test_a_column_that_tells_curves_apart_makes_methods(tmp_path, column, names):
    rows = (
        f"hop,{x},{step},{k * x},{k},{x + step}" for k in (1, 8) for x in (1, 2) for step in (0, 5)
    )
    path = write(tmp_path / "all.csv", f"task,seed,step,return,{column},loss", *rows)
    assert scores_in(path) == dict(zip(names, [{"hop": [1, 2]}, {"hop": [8, 16]}], strict=True))
    assert notes_of(path) == []


@pytest.mark.parametrize(
    ("scored", "other"),
    [("test_reward", "reward"), ("eval/reward", "reward"), ("return", "eval/return")],
)
def test_the_choice_between_two_returns_is_noted(tmp_path, scored, other):
    rows = (f"{seed},5,1,7" for seed in (0, 1))
    path = write(tmp_path / "hop.csv", f"seed,step,{other},{scored}", *rows)
    assert report_of(path).as_json()[tmp_path.name]["mean"] == 7
    assert report_of(path, metric=other).as_json()[tmp_path.name]["mean"] == 1
    assert f"taken to be {scored}, and not {other}." in notes_of(path)[0]


def test_seeds_that_differ_in_another_column_are_not_pooled_in_silence(tmp_path):
    rows = (f"{seed},{step},1,{seed // 2}" for seed in range(4) for step in (0, 5))
    (note,) = notes_of(write(tmp_path / "hop.csv", "seed,step,return,utd", *rows))
    assert "2 values of the column utd are pooled" in note


def test_files_are_methods_or_seeds_where_they_are_not_tasks(tmp_path):
    for name, score in (("sac", 1), ("td3", 2)):
        write(tmp_path / f"a/{name}.csv", "task,seed,step,return", f"hop,0,5,{score}")
        write(tmp_path / f"b/{name}.csv", "agent,task,seed,step,return", f"A,hop,0,5,{score}")
        write(tmp_path / f"c/seed{score}.csv", "seed,step,return", f"{score},5,{score}")
    assert scores_in(tmp_path / "a") == {"sac": {"hop": [1]}, "td3": {"hop": [2]}}
    assert scores_in(tmp_path / "b") == {"sac.csv": {"hop": [1]}, "td3.csv": {"hop": [2]}}
    assert scores_in(tmp_path / "c") == {"c": {"": [1, 2]}}


@pytest.mark.parametrize(
    ("rows", "scores", "note"),
    [
        ("0,1 5,2 0,3 5,4", [2, 4], "different runs have the same seed"),
        ("0,1 0,3 5,2 5,4", [2, 4], "different runs have the same seed"),
        ("0,1 5,2 0,1 5,2", [2], "exact copies of runs"),
        ("0,1 5,2 5,4", [4], "a step twice, and the later row counts"),
    ],
)
def test_a_repeated_seed_is_never_averaged_or_dropped_in_silence(
    tmp_path, capsys, rows, scores, note
):
    path = write(tmp_path / "a/hop.csv", "step,return,seed", *(f"{x},7" for x in rows.split()))
    assert scores_in(path) == {"a": {"hop": scores}}
    assert note in notes_of(path)[-1]
    jaxrl.load_results(path)
    assert note in capsys.readouterr().err


def test_a_shorter_run_does_not_take_the_end_of_a_longer_one_with_its_seed(tmp_path):
    path = write(tmp_path / "hop.csv", "step,return,seed", "0,1,7", "0,2,7", "5,3,7", "0,4,7")
    (method,) = read_tables([path])
    assert [x.series("return") for x in method.tasks["hop"]] == [{0: 1}, {0: 2, 5: 3}, {0: 4}]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffStep;Episode Reward;Seed\r\n1000;1,5;0\r\n;;\r\n1000;-2,25;1\r\n",
        "Ours, 2026\n\nseed\tenvStep\treturn\n0\t1.00E+03\t1.5\n1\t1000.0\t\N{MINUS SIGN}2.25\n",
        '"step","reward","seed","date",\n"1000","1.5","0","1.2.2026",\n1000, -2.25, 1,2.2.2026,\n',
        "step,reward,seed,\n1000,1.5,0,7\n1000,-2.25,1,8\n",
        "frame,step,reward,seed\n1000,500,1.5,0\n1000,500,-2.25,1\n",
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    (tmp_path / "hop.CSV").write_bytes(text.encode())
    assert scores_in(tmp_path, step=1000) == {tmp_path.name: {"hop": [1.5, -2.25]}}
    assert notes_of(tmp_path) == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"step,reward\n1,2\n", "no header with a seed"),
        (b"step,reward,seed\n", "no rows"),
        (b"step,reward,seed\n1,high,0\n", "'reward' in line 2 is 'high'"),
        (b"step,reward,seed\n1.5,1,0\n", "'step' in line 2 is '1.5', and not a whole"),
        (b"step,reward,seed\n100.000,1.5,0\n", "may part thousands"),
        (b"step,reward,seed\n1,2,\n", "'seed' in line 2 is empty"),
        (b"task,step,reward,seed\nhop,1,2,0\n,2,2,0\n", "'task' in line 3 is empty"),
        (b"step,reward,Reward,seed\n1,2,3,0\n", "two columns in line 1"),
        ("step,reward,seed\n1,2,0\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_table_in_doubt_is_refused_with_the_cause(tmp_path, content, message):
    (tmp_path / "hop.csv").write_bytes(content)
    with pytest.raises(UserError, match=message):
        report_of(tmp_path)


def test_a_name_that_is_typed_in_two_ways_is_one_name(tmp_path):
    path = write(
        tmp_path / "a.csv", "task,seed,step,return", "Hop.,0,5,1", "hop,1,5,2", "hop,2,5,3"
    )
    assert scores_in(path) == {"a": {"hop": [1, 2, 3]}}
    assert notes_of(path) == ["a: the column task of a.csv is read with 'Hop.' as 'hop'."]


def test_a_table_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(table_file, "MOST_BYTES", 50)
    with pytest.raises(UserError, match="the limit is 50"):
        report_of(file_per_task(tmp_path))


def test_what_a_folder_of_tables_also_holds_is_named(tmp_path):
    folder = file_per_task(tmp_path / "theirs")
    file_per_task(folder / "old")
    write(folder / "run.csv", "0,1.5,1")
    (note,) = notes_of(folder)
    assert note.endswith("left out: old/hop.csv, old/walk.csv, run.csv.")


def test_a_last_number_that_lost_its_decimals_is_not_scored(tmp_path):
    (tmp_path / "hop.csv").write_text("seed,step,return\n0,5,700.5\n1,5,8")
    assert scores_in(tmp_path) == {tmp_path.name: {"hop": [700.5]}}
    assert "line 3 of hop.csv seems cut short at '8'" in notes_of(tmp_path)[-1]


@settings(derandomize=True, max_examples=15, deadline=None)
@given(
    values=st.lists(st.floats(-1e4, 1e4) | st.integers(0, 999), min_size=1, max_size=4),
    order=st.permutations(range(4)),
    line_end=st.sampled_from(["\n", "\r\n"]),
)
def test_a_table_that_is_cut_anywhere_is_detected_or_gives_its_first_rows(
    tmp_path_factory, values, order, line_end
):
    rows = [("hop", 11 + n // 2, 1000 * (n + 1), value) for n, value in enumerate(values)]
    lines = [
        ",".join(str(x[i]) for i in order) for x in [("task", "seed", "step", "return"), *rows]
    ]
    content, path = "".join(x + line_end for x in lines), tmp_path_factory.mktemp("cut") / "all.csv"
    for size in range(len(content) + 1):
        path.write_bytes(content[:size].encode())
        try:
            methods = read_tables([path])
        except UserError:
            assert size < len(content)
            continue
        if any("cut short" in note for method in methods for note in method.notes):
            assert size < len(content)
            continue
        (method,) = methods
        read = [
            (k, x.seed, *point) for k, x in method.runs() for point in x.series("return").items()
        ]
        assert read == rows[: len(read)]
    assert read == rows


@pytest.mark.parametrize(("title", "notes"), [("lr", 1), ("seconds", 0)])
def test_a_table_of_final_scores_notes_a_setting_in_which_seeds_differ(tmp_path, title, notes):
    rows = (f"{seed},5,1,{seed + 1}" for seed in range(4))
    found = notes_of(write(tmp_path / "hop.csv", f"seed,step,return,{title}", *rows))
    assert sum(f"4 values of the column {title}" in x for x in found) == len(found) == notes
