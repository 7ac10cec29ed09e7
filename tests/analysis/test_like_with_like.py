"""A report compares runs only on the same task and at the same kind of step, and finds them all."""

import json
import shutil

import pytest

import jaxrl
from jaxrl import UserError, cli
from jaxrl.storage.study_record import PointRecord, StudyRecord
from tests.analysis.results import notes_of, report_of, write, write_returns, write_trained
from tests.support import ROOT

STORED = ROOT / "tests/fixtures/format_1"


def write_table(path, steps=(0, 200, 400), task=None):
    """Two seeds, whose returns are the step and one more."""
    name = task or path.stem
    rows = (f"{name},{step},{step + seed},{seed}" for seed in (0, 1) for step in steps)
    return write(path, "task,step,reward,seed", *rows).parent


def write_sweep(folder, key, values, **settings):
    """A study of one task, whose methods score their value of `key` at step 200."""
    points = []
    for value in values:
        name = f"{key}={value}"
        write_trained(folder / name / "task", value, value, **{key: value}, **settings)
        names = {"method": name, "task": "task", "identity": "", "method_identity": ""}
        names |= {"path": f"{name}/task", "search": None, "values": {key: value}}
        points.append(PointRecord(seeds=[0, 1], max_steps=200, **names))
    StudyRecord(points=points).write(folder)
    return folder


def swap(first, second):
    aside = first.rename(first.with_name("aside"))
    second.rename(first)
    aside.rename(second)


def test_a_point_that_has_not_begun_adds_no_columns_to_load_metrics(tmp_path):
    study = write_sweep(tmp_path, "tau", [0.1, 0.2, 0.3])
    shutil.rmtree(study / "tau=0.3")
    columns = ["folder", "method", "seed", "step", "tau", "failed", "seconds", "return"]
    assert list(jaxrl.load_metrics(study)) == columns


def test_the_loaders_say_how_to_name_several(tmp_path):
    study = write_sweep(tmp_path, "tau", [0.1, 0.2])
    with pytest.raises(UserError, match=r"load_metrics\(\*folders\)"):
        jaxrl.load_metrics([study])
    with pytest.raises(UserError, match=r"as method=: 'tau=0.1', 'tau=0.2'"):
        jaxrl.load_results(study)


# Tasks


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("cheetah-run", "cheetah_run"),
        ("cheetah-run", "dmc_cheetah_run"),
        ("finger-turn_hard", "finger-turn-hard"),
        ("ball_in_cup-catch", "cup_catch"),
        ("dm_control/cheetah-run-v0", "cheetah_run"),
    ],
)
def test_a_task_is_matched_across_spellings_and_whatever_its_folder_is_called(
    tmp_path, ours, theirs
):
    write_trained(tmp_path / "mine/sac_first", 300, 400, env_name=ours)
    paths = tmp_path / "mine", write_table(tmp_path / f"theirs/{theirs}.csv", steps=(0, 200))
    found = report_of(*paths).as_json()
    assert [x["scores"] for x in found.values()] == [{ours: [300, 400]}, {ours: [200, 201]}]
    assert found["mine"]["improvement"]["theirs"]["probability"] == 1
    assert notes_of(*paths) == []


@pytest.mark.parametrize(
    ("key", "first", "second"),
    [
        ("env_kwargs", {}, {"env_kwargs": {"g": 5}}),
        ("env_kwargs", {"env_kwargs": {"g": -5}}, {"env_kwargs": {"g": 5}}),
        ("eval_env_kwargs", {}, {"eval_env_kwargs": {"g": 5}}),
        ("max_episode_steps", {"max_episode_steps": 10}, {"max_episode_steps": 20}),
        ("env_name", {}, {"env_name": "walker-run"}),
        ("dataset", {"dataset": "a.npz", "digest": "1"}, {"dataset": "b.npz", "digest": "2"}),
        ("dataset", {"dataset": "a.npz", "digest": "1"}, {"dataset": "a.npz", "digest": "2"}),
    ],
)
def test_runs_on_different_tasks_of_one_name_are_not_compared(tmp_path, key, first, second):
    write_trained(tmp_path / "a/task", 1, 2, **first)
    write_trained(tmp_path / "b/task", 3, 4, **second)
    paths = tmp_path / "a", tmp_path / "b"
    report = report_of(*paths, normalize="observed")
    assert not report.improvements
    assert [max(*x["scores"].values()) for x in report.as_json().values()] == [1, 1]
    assert f"differ in {key}, so they are on different tasks" in report.notes[0]
    assert report_of(*paths, ignore=(key,)).improvements["b", "a"].value == 1
    assert notes_of(*paths, ignore=(key,)) == []


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"tau": 0.1}, {"tau": 0.2, "env_kwargs": {}, "prefill": "a.npz"}),
        ({"env_kwargs": {"g": 5, "m": 1}}, {"env_kwargs": {"m": 1, "g": 5.0}}),
        ({"dataset": "a.npz", "digest": "1"}, {"dataset": "moved/b.npz", "digest": "1"}),
        (
            {"dataset": "a", "digest": "1"},
            {"dataset": "a", "digest": "2", "validation_fraction": 0.5},
        ),
    ],
)
def test_runs_on_one_task_are_compared_without_a_note(tmp_path, first, second):
    paths = (
        write_trained(tmp_path / "a", 1, 2, **first),
        write_trained(tmp_path / "b", 3, 4, **second),
    )
    assert report_of(*paths).improvements["b", "a"].value == 1
    assert notes_of(*paths) == []


def test_a_study_that_sweeps_the_amount_of_data_compares_its_methods(tmp_path):
    study = write_sweep(tmp_path / "study", "n_trajectories", (9, 99), dataset="a", digest="1")
    assert report_of(study).improvements["n_trajectories=99", "n_trajectories=9"].value == 1
    assert notes_of(study) == []
    assert "differ in n_trajectories" in notes_of(*study.glob("*/task"))[0]


def test_a_file_in_env_kwargs_counts_by_its_content(tmp_path):
    for name, levels, digest in (("a", "x.txt", "1"), ("b", "moved.txt", "1"), ("c", "x.txt", "2")):
        path = write_trained(tmp_path / name, 1, env_kwargs={"levels": levels}) / "config.json"
        versions = [{"digests": {levels: digest}, "seeds": [0]}]
        write(path, json.dumps(json.loads(path.read_text()) | {"own_code": versions}))
    assert list(report_of(*sorted(tmp_path.iterdir())).improvements) == [("a", "b")]


def test_a_table_is_of_the_environment_as_it_comes_or_of_the_dataset_that_it_names(tmp_path):
    theirs = write_table(tmp_path / "theirs/cheetah-run.csv")
    changed = write_trained(tmp_path / "changed", 1, 2, env_kwargs={"time_limit": 5})
    report = report_of(changed, write_trained(tmp_path / "plain", 1, 2), theirs)
    assert list(report.improvements) == [("theirs", "plain")]
    assert "--ignore env_kwargs" in report.notes[0]

    offline = write_trained(tmp_path / "offline", 1, 2, dataset="data/hop-medium.hdf5", digest="1")
    report = report_of(offline, write_table(tmp_path / "paper/hop-medium.csv"))
    assert (list(report.improvements), report.axis.name) == ([("paper", "offline")], "updates")


def test_ignoring_what_tells_tasks_apart_pairs_them_by_name_alone(tmp_path):
    for path, g in (("a/x", 1), ("a/y", 2), ("b/w", 3), ("b/x", 4)):
        write_trained(tmp_path / path, g, env_kwargs={"g": g})
    found = report_of(tmp_path / "a", tmp_path / "b", ignore=("env_kwargs",)).as_json()
    assert [x["scores"] for x in found.values()] == [{"x": [1], "y": [2]}, {"w": [3], "x": [4]}]


def test_scores_that_were_normalised_differently_get_a_note(tmp_path):
    for name, high in (("a", 10), ("b", 10), ("c", 20)):
        folder = write_trained(tmp_path / name, 1, 1, reference_scores=[0, high])
        row = json.dumps({"step": 200, "return": 1, "normalized_score": 100 / high})
        for seed in (0, 1):
            write(folder / f"seed_{seed}/metrics.jsonl", row)
            (folder / f"{seed}.txt").unlink()
    a, b, c = sorted(tmp_path.iterdir())
    assert notes_of(a, b, normalize="reference") == notes_of(a, c) == []
    assert "differ in reference_scores" in notes_of(a, c, normalize="reference")[0]


def test_tasks_can_be_chosen(tmp_path):
    mine = write_trained(tmp_path / "mine", 1, 2)
    for task in ("cheetah_run", "walker_walk"):
        theirs = write_table(tmp_path / f"theirs/{task}.csv", steps=(0, 200))
    assert "--tasks common" in notes_of(mine, theirs)[-1]
    for tasks in (("common",), ("dmc_cheetah_run",)):
        assert report_of(mine, theirs, tasks=tasks).as_json()["theirs"]["runs"] == 2
        assert notes_of(mine, theirs, tasks=tasks) == []
    assert "nothing is left of mine" in notes_of(mine, theirs, tasks=("walker-walk",))[0]
    with pytest.raises(UserError, match="Did you mean 'cheetah-run'"):
        report_of(mine, theirs, tasks=("cheeta-run",))


# Steps


@pytest.mark.parametrize("setting", ["action_repeat", "num_envs"])
def test_different_repeats_keep_their_agent_steps_and_get_a_note(tmp_path, capsys, setting):
    paths = write_trained(tmp_path / "a", 2, 4), write_trained(tmp_path / "b", 6, 8, **{setting: 2})
    assert cli.main(["report", *map(str, paths), "--step=200", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["b"]
    assert (found["mean"], found["axis"]) == (7, "agent")
    assert "action_repeat 1 for a" in found["notes"][0]
    assert f"{setting} 2 for b" in found["notes"][0]
    assert report_of(*paths).heading == "Return at agent step 200"
    equal = report_of(*paths, axis="simulator")
    assert (equal.heading, equal.as_json()["b"]["mean"]) == ("Return at simulator step 200", 3.5)


def test_a_study_of_repeats_is_scored_at_one_simulator_step(tmp_path):
    found = report_of(write_sweep(tmp_path, "action_repeat", (1, 2)), axis="simulator").as_json()
    assert [(x["step"], x["mean"]) for x in found.values()] == [(200, 1), (200, 1)]


def test_equal_repeats_get_no_note(tmp_path):
    for method in "ab":
        write_trained(tmp_path / method / "run", 1, 2, action_repeat=2)
        write_trained(tmp_path / method / "walk", 1, 2, action_repeat=2, env_name="walker-walk")
    assert notes_of(tmp_path / "a", tmp_path / "b") == []


def test_beside_a_table_steps_are_the_simulators(tmp_path):
    mine = write_trained(tmp_path / "mine", 10, 30, action_repeat=2)
    theirs = write_table(tmp_path / "theirs/cheetah-run.csv")
    report = report_of(mine, theirs)
    found = report.as_json()
    assert [(x["step"], x["mean"]) for x in found.values()] == [(400, 20), (400, 400.5)]
    assert (found["mine"]["axis"], found["mine"]["action_repeat"]) == (
        "simulator",
        {"cheetah-run": 2},
    )
    assert "mine by action_repeat 2" in report.notes[0]
    assert report.unit == "simulator steps"
    assert report.bands["return"]["mine"]["cheetah-run"].steps.tolist() == [200, 400]

    as_logged = report_of(mine, theirs, axis="agent")
    assert [x["mean"] for x in as_logged.as_json().values()] == [20, 200.5]
    assert "no recorded repeat for theirs" in as_logged.notes[0]
    assert (
        "No action repeat is recorded for old"
        in notes_of(write_returns(tmp_path / "old", 1), theirs)[0]
    )


def test_the_default_step_is_not_the_one_before_training(tmp_path):
    first = write_table(tmp_path / "a/hop.csv", steps=(0, 300))
    assert report_of(first, write_table(tmp_path / "b/hop.csv", steps=(0, 200))).steps == [300]


# Layouts


def test_settings_in_folder_names_make_methods_at_any_depth(tmp_path):
    for task in ("hop", "finger-turn_hard"):
        for n in (1, 8):
            write_returns(tmp_path / f"sweep_env_name_{task}_updates_per_step_{n}", 10 * n)
        for seed in (1, 2):
            write_returns(tmp_path / f"baselines/env={task},actor_lr=0.1,seed={seed}", 4 + seed)
    found = report_of(tmp_path).as_json()
    assert {name: (x["iqm"], x["runs"], sorted(x["scores"])) for name, x in found.items()} == {
        "baselines/actor_lr=0.1": (5.5, 4, ["finger-turn_hard", "hop"]),
        "sweep_updates_per_step_1": (10, 2, ["finger-turn_hard", "hop"]),
        "sweep_updates_per_step_8": (80, 2, ["finger-turn_hard", "hop"]),
    }
    assert len(report_of(*tmp_path.glob("sweep*")).improvements) == 2  # one pair on each task


@pytest.mark.parametrize("seed", ["_seed{}", "-seed{}", "_seed_{}"])
def test_a_seed_in_a_folders_name_is_no_part_of_its_task(tmp_path, seed):
    for number in (1, 2):
        write_returns(tmp_path / f"env_name_hop{seed.format(number)}", number)
    assert report_of(tmp_path).as_json()[tmp_path.name]["scores"] == {"hop": [1, 2]}


def test_runs_further_down_are_named_unless_they_are_given_too(tmp_path):
    folder = write_returns(tmp_path / "sac/hop", 1, 2).parent
    write_returns(folder / "old/first/hop", 1, 2)
    write_returns(folder / "hop/previous/2026", 1, 2)  # set aside by --start_from_scratch
    (folder / "hop/loop").symlink_to(folder)
    assert notes_of(folder) == ["sac: these seem to hold runs, but are left out: old/first/hop."]
    assert notes_of(folder, folder / "old/first") == []


@pytest.mark.parametrize(
    ("names", "is_noted"),
    [
        ("hop_utd_1 hop_utd_8 walk_utd_1", True),
        ("lr=0.1 lr=1e-3", True),
        ("seed0 seed1", True),
        ("swimmer-swimmer6 swimmer-swimmer15 Hopper-v3 Hopper-v4 task_1 task_2", False),
        ("stacker-stack_2 stacker-stack_4", False),
    ],
)
def test_tasks_whose_names_look_like_settings_get_a_note(tmp_path, names, is_noted):
    for name in names.split():
        write_returns(tmp_path / name, 1, 2)
    assert ["look like settings" in x for x in notes_of(tmp_path)] == [True] * is_noted


def test_tasks_that_were_trained_with_other_settings_get_a_note(tmp_path):
    write_trained(tmp_path / "run", 1, 2, tau=0.1, max_steps=5, return_range=10)
    write_trained(tmp_path / "walk", 1, 2, tau=0.2, return_range=20, env_name="walker-walk")
    (note,) = notes_of(tmp_path)
    assert "pooled, though they differ in tau." in note


def test_tasks_may_differ_in_how_their_datasets_are_read(tmp_path):
    write_trained(tmp_path / "a", 1, 2, dataset="a", layout="goal_flags", dataset_env=False)
    write_trained(tmp_path / "b", 1, 2, dataset="b", layout="detect", dataset_env=True)
    assert notes_of(tmp_path) == []


# Swaps


def test_a_seed_folder_in_another_seeds_place_is_refused(tmp_path):
    folder = shutil.copytree(STORED / "online", tmp_path / "run")
    assert report_of(folder).summaries[0].runs == 1
    shutil.copytree(folder / "seed_0", folder / "seed_1")
    with pytest.raises(UserError, match=r"with seed 0, and not 1\. Move seed_1 back"):
        report_of(folder)


def test_a_seed_folder_of_another_experiment_is_refused(tmp_path):
    folder = shutil.copytree(STORED / "online", tmp_path / "run")
    config = json.loads((folder / "config.json").read_text())
    config["hyperparameters"]["tau"] = 0.75
    write(folder / "config.json", json.dumps(config))
    with pytest.raises(UserError, match=r"and not 0\.75"):
        report_of(folder)


def test_seed_folders_that_were_swapped_between_tasks_get_a_note(tmp_path):
    study = shutil.copytree(STORED / "study", tmp_path / "study")
    assert not [x for x in notes_of(study) if "another run's" in x]
    swap(*sorted(study.glob("*/*/seed_0"))[:2])
    assert len([x for x in notes_of(study) if "another run's" in x]) == 2


def test_a_studys_tasks_that_were_swapped_are_refused(tmp_path):
    study = shutil.copytree(STORED / "study", tmp_path / "study")
    swap(*sorted(study.glob("ddpg/*"))[:2])
    with pytest.raises(UserError, match=r"limit=3 was trained as the study's .*limit=4"):
        report_of(study)


def test_an_earlier_report_among_the_paths_is_passed_over(tmp_path):
    method = write_returns(tmp_path / "sac", 1, 2)
    for folder in (tmp_path / "report", method):
        write(folder / "report.json", json.dumps(report_of(method).as_json()))
        write(folder / "curves.csv", "method,task,step,value", "sac,,100,1")
    assert list(report_of(*sorted(tmp_path.iterdir())).as_json()) == ["sac"]


def test_a_setting_of_two_words_is_no_part_of_the_task(tmp_path):
    for ratio in (1, 8):
        write_returns(tmp_path / f"env_name_cheetah-run_replay_ratio_{ratio}", ratio)
    scores = {name: x["scores"] for name, x in report_of(tmp_path).as_json().items()}
    assert scores == {f"replay_ratio_{n}": {"cheetah-run": [n]} for n in (1, 8)}
