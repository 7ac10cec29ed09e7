"""The logs of Stable-Baselines3: evaluations.npz, and monitor files of training episodes."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxrl
from jaxrl import UserError
from jaxrl.analysis.readers.sb3_logs import read_evaluations, read_monitor
from tests.analysis.results import notes_of, report_of, write, write_trained


def write_monitor(path, *episodes, env_id="Hop-v0", start=0.0):
    """Each episode is a return, a length and a time."""
    about = json.dumps({"t_start": start, "env_id": env_id})
    return write(path, f"#{about}", "r,l,t", *(",".join(map(str, x)) for x in episodes))


def write_evaluations(folder, score, **arrays):
    folder.mkdir(parents=True, exist_ok=True)
    usual = {"timesteps": [1000, 2000], "results": [[0, 2], [score - 1, score + 1]]}
    np.savez(folder / "evaluations.npz", **usual | arrays)
    return folder / "evaluations.npz"


def monitors(folder, last_step=200):
    for n in (1, 2, 3):
        episodes = (1.0, 40 * n, 0.5), (10.0 * n, last_step - 40 * n, 1.0)
        write_monitor(folder / f"Hop-v0_{n}/0.monitor.csv", *episodes)
    return folder


def test_evaluations_are_averaged_over_their_episodes(tmp_path):
    for n in (1, 2, 10):
        write_evaluations(tmp_path / f"ppo/Hop-v0_{n}", 10 * n, successes=[[0, 0], [True, False]])
    found = report_of(tmp_path / "ppo").as_json()["ppo"]
    assert (found["step"], found["scores"]) == (2000, {"Hop-v0": [10, 20, 100]})
    assert notes_of(tmp_path / "ppo") == []
    assert jaxrl.load_results(tmp_path / "ppo", "success").values[:, 0, 1].tolist() == [0.5] * 3


def test_monitors_are_aligned_and_called_training_returns(tmp_path):
    folder = monitors(tmp_path / "ppo")
    found = report_of(folder).as_json()["ppo"]
    assert (found["step"], found["scores"]) == (200, {"Hop-v0": [10, 20, 30]})
    (note,) = notes_of(folder)
    assert "returns of training episodes" in note
    assert "last episode that had ended by then" in note
    assert report_of(folder, step=81).as_json()["ppo"]["scores"] == {"Hop-v0": [1, 1]}
    assert jaxrl.load_results(folder).values[:, 0, -1].tolist() == [10, 20, 30]


def test_monitors_are_scored_at_the_steps_of_other_methods(tmp_path):
    theirs = monitors(tmp_path / "ppo", last_step=195)
    ours = write_trained(tmp_path / "sac", 5, 15, env_name="Hop-v0", steps=(100, 200))
    found = report_of(ours, theirs).as_json()["ppo"]
    assert (found["step"], found["improvement"]["sac"]["probability"]) == (
        200,
        pytest.approx(5 / 6),
    )
    with pytest.raises(UserError, match="No run has a return at step 400"):
        report_of(theirs, step=400)


def test_a_monitor_is_known_in_any_case_and_below_a_title(tmp_path):
    path = write_monitor(tmp_path / "0.Monitor.CSV", (1.5, 10, 1.0))
    write(path, "sep=,", path.read_text())
    assert report_of(path).as_json()[tmp_path.name]["scores"] == {"Hop-v0": [1.5]}


def test_parallel_environments_are_merged_by_time(tmp_path):
    write_monitor(tmp_path / "0.monitor.csv", (1.0, 10, 1.0), (3.0, 10, 5.0), start=100)
    write_monitor(tmp_path / "1.monitor.csv", (2.0, 30, 0.5), start=102)
    write_monitor(tmp_path / "eval.monitor.csv", (9.0, 99, 0.5))
    curves = jaxrl.load_results(tmp_path)
    returns = dict(zip(curves.steps.tolist(), curves.values[0, 0].tolist(), strict=True))
    assert [returns[step] for step in (10, 39, 40, 50)] == [1, 1, 2, 3]
    assert "eval.monitor.csv is left out" in notes_of(tmp_path)[0]


def test_returns_of_training_and_of_evaluation_are_not_pooled(tmp_path):
    folder = monitors(tmp_path / "ppo")
    for n in (1, 2):
        write_evaluations(folder / f"Hop-v0_{n}", 100 * n)
    assert report_of(folder).as_json()["ppo"]["scores"] == {"Hop-v0": [100, 200]}
    assert notes_of(folder) == ["ppo: seed 3 (not counted) logged no return."]
    assert report_of(folder, metric="train_return").as_json()["ppo"]["mean"] == 20


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("ppo/Hop-v0_1 ppo/Hop-v0_2 a2c/Hop-v0_1", {"a2c": {"Hop-v0": 1}, "ppo": {"Hop-v0": 2}}),
        ("PPO_1 PPO_2 SAC_1", {"PPO": {"": 2}, "SAC": {"": 1}}),
        ("hop/seed_1 hop/seed_2 walk/0", {"logs": {"hop": 2, "walk": 1}}),
        ("Hop-v0_1 Hop-v0_seed2 Walk-v1_1", {"logs": {"Hop-v0": 2, "Walk-v1": 1}}),
    ],
)
def test_folders_are_grouped_by_their_names(tmp_path, folders, expected):
    for name in folders.split():
        write_evaluations(tmp_path / "logs" / name, 1)
    found = {x.name: x.scores for x in report_of(tmp_path / "logs").summaries}
    assert {k: {task: len(y) for task, y in x.items()} for k, x in found.items()} == expected


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"results": np.array([[1], [2, 3]], object)}, "no plain arrays"),
        ({"results": [1, 2, 3]}, "2 timesteps, but results of shape"),
        ({"timesteps": [2000, 1000]}, "do not rise"),
        ({"timesteps": [0.5, 1]}, "not whole numbers"),
    ],
)
def test_other_evaluations_are_refused(tmp_path, arrays, message):
    with pytest.raises(UserError, match=message):
        report_of(write_evaluations(tmp_path, 1, **arrays))


@settings(derandomize=True, max_examples=3, deadline=None)
@given(score=st.integers(-1000, 1000))
def test_evaluations_that_are_cut_anywhere_are_refused(tmp_path_factory, score):
    path = write_evaluations(tmp_path_factory.mktemp("cut"), score)
    assert read_evaluations(path) == [{"step": 1000, "return": 1}, {"step": 2000, "return": score}]
    content = path.read_bytes()
    for size in range(len(content)):
        path.write_bytes(content[:size])
        with pytest.raises(UserError, match="cut short"):
            read_evaluations(path)


@settings(derandomize=True, max_examples=10, deadline=None)
@given(
    st.lists(st.tuples(st.floats(-1e4, 1e4), st.integers(1, 1000), st.floats(0, 1e3)), max_size=3)
)
def test_a_monitor_that_is_cut_anywhere_is_detected_or_gives_its_first_rows(
    tmp_path_factory, episodes
):
    path = write_monitor(tmp_path_factory.mktemp("cut") / "monitor.csv", *episodes)
    content = path.read_bytes()
    for size in range(len(content) + 1):
        path.write_bytes(content[:size])
        notes = []
        try:
            read = [(x.reward, x.length, x.unix_time) for x in read_monitor(path, notes)]
        except UserError:
            assert size < len(content)
            continue
        columns = slice(2 if notes else 3)  # with a note, only the time may be wrong
        assert [x[columns] for x in read] == [x[columns] for x in episodes[: len(read)]]
    assert (read, notes) == (episodes, [])


def test_evaluations_in_a_subfolder_belong_to_their_run(tmp_path):
    for n in (1, 2, 3):
        write_evaluations(tmp_path / f"ppo/Hop-v0_{n}/eval", 10 * n)
        write_monitor(tmp_path / f"ppo/Hop-v0_{n}/0.monitor.csv", (1.0, 2000, 0.5))
    assert report_of(tmp_path / "ppo").as_json()["ppo"]["scores"] == {"Hop-v0": [10, 20, 30]}
    assert notes_of(tmp_path / "ppo") == []
