"""Datasets that keep each episode apart: robomimic's groups, and folders of npz files."""

import json

import h5py
import numpy as np
import pytest

from jaxrl import UserError
from jaxrl.datasets import read_dataset, table
from tests.datasets.test_layouts import late, steps
from tests.datasets.test_validation import CLEAN, content, save_hdf5
from tests.support import cut_in_half, save_npz


def save_robomimic(path, leave_out=(), extra=()):
    """Demonstrations 0, 2 and 10, of 2, 3 and 3 steps. Each pays 1 at its last."""
    with h5py.File(path, "w") as file:
        data = file.create_group("data")
        data.attrs.update(total=8, env_args=json.dumps({"env_name": "Lift"}))
        for number, length in {0: 2, 2: 3, 10: 3}.items():
            time, last = np.arange(length + 1.0), np.arange(length) == length - 1
            seen = {
                "pos": np.column_stack([time, -time]),
                "object": np.full((length + 1, 1), number),
            }
            seen |= {key: np.array([x] * (length + 1)) for key, x in dict(extra).items()}
            arrays = {"actions": time[1:, None] / 4, "states": np.ones((length, 7))}
            arrays |= {"rewards": last * 1.0, "dones": last * 1}
            arrays |= {f"obs/{key}": x[:-1] for key, x in seen.items()}
            arrays |= {f"next_obs/{key}": x[1:] for key, x in seen.items()}
            kept = {key: x for key, x in arrays.items() if key.split("/")[0] not in leave_out}
            data.create_group(f"demo_{number}").update(kept)
        file["mask/train"] = [b"demo_0"]
    return path


def test_robomimic_observes_obs_and_keeps_the_order_of_numbers(tmp_path):
    dataset = read_dataset(save_robomimic(tmp_path / "lift.hdf5"), time_limit=3)
    rows = dataset.transitions
    assert rows.observations[:, 0].tolist() == [0, 0, 2, 2, 2, 10, 10, 10]
    assert (rows.observations[4].tolist(), rows.actions[4]) == ([2, 2, -2], 0.75)
    assert rows.next_observations[4].tolist() == [2, 3, -3]
    assert rows.masks.tolist() == [1, 0, 1, 1, 0, 1, 1, 0]
    assert (dataset.returns.tolist(), dataset.env_name) == ([1, 1, 1], "Lift")
    assert dataset.notes == ("The observations are 'object', 'pos'.",)


def test_robomimic_needs_no_next_observations_and_no_rewards(tmp_path):
    dataset = read_dataset(save_robomimic(tmp_path / "a", ("next_obs", "rewards", "dones")))
    assert dataset.transitions.next_observations[:, 1].tolist() == [1, 1, 2, 1, 2]
    assert dataset.summary()["mean_return"] is None


def test_robomimic_leaves_out_images_and_text_unless_told(tmp_path):
    extra = {"camera": np.ones((2, 2, 3), np.uint8), "task": b"lift"}
    path = save_robomimic(tmp_path / "a", extra=extra)
    dataset = read_dataset(path)
    assert content(dataset) == content(read_dataset(save_robomimic(tmp_path / "b")))
    assert "'task'" in dataset.notes[0]
    assert "'camera'" in dataset.notes[1]
    listed = read_dataset(path, columns={"observations": ["pos", "camera"]})
    assert listed.transitions.observations[1].tolist() == [1, -1] + [1] * 12
    with pytest.raises(UserError, match="Did you mean 'object'"):
        read_dataset(path, columns={"observations": "objects"})


def test_what_a_robomimic_file_lacks_is_named(tmp_path):
    with pytest.raises(UserError, match="dataset_states_to_obs"):
        read_dataset(save_robomimic(tmp_path / "raw", ("obs", "next_obs")))
    path = save_robomimic(tmp_path / "a")
    with h5py.File(path, "a") as file:
        del file["data/demo_10"]
    assert "declares 8 steps, but holds 5" in read_dataset(path).notes[-1]
    with h5py.File(path, "a") as file:
        del file["data/demo_2/obs/pos"]
    with pytest.raises(UserError, match="demo_2/obs/pos is missing"):
        read_dataset(path)


@pytest.fixture
def episodes(tmp_path):
    (folder := tmp_path / "rnd" / "buffer").mkdir(parents=True)
    for number in (1, 9, 10):
        arrays = late(number, last_discount=number != 9) | {"physics": np.zeros((4, 2))}
        save_npz(folder / f"episode_{number}_3.npz", arrays)
    return folder


def test_a_folder_has_an_episode_in_each_file(episodes):
    for source in (episodes, episodes.parent):
        dataset = read_dataset(source)
        assert steps(dataset)[::3] == [[n, 0.1, 1, 1, n + 0.1] for n in (1, 9, 10)]
        assert dataset.transitions.masks.tolist() == [1, 1, 1, 1, 1, 0, 1, 1, 1]
        assert dataset.returns.tolist() == [6, 6, 6]
        assert dataset.notes[0] == "These columns are not used: 'physics'."


def test_a_folder_of_plain_episodes_equals_one_file(tmp_path):
    whole = read_dataset(save_hdf5(tmp_path / "whole.hdf5", CLEAN))
    for number, rows in enumerate((slice(3), slice(3, 5))):
        save_npz(tmp_path / f"{number}.npz", {key: x[rows] for key, x in CLEAN.items()})
    assert (content(read_dataset(tmp_path)), read_dataset(tmp_path).notes) == (content(whole), ())


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (late() | {"observation": np.ones((4, 2))}, r"a row of episode_9_3\.npz has"),
        (late() | {"reward": [[0], [1], [np.nan], [1]]}, r"9_3\.npz: 'reward' is nan in row 2"),
        (None, r"episode_9_3\.npz: it is damaged or cut short"),
    ],
)
def test_the_file_at_fault_is_named(episodes, arrays, message):
    path = episodes / "episode_9_3.npz"
    save_npz(path, arrays) if arrays else cut_in_half(path)
    with pytest.raises(UserError, match=message):
        read_dataset(episodes)


def test_a_folder_of_whole_datasets_is_not_pooled(tmp_path):
    save_npz(tmp_path / "expert.npz", CLEAN)
    with pytest.raises(UserError, match=r"expert\.npz: it holds several episodes"):
        read_dataset(tmp_path)


def test_the_memory_of_all_episodes_is_checked_together(episodes, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "free_bytes", lambda: 500)  # enough for any one episode
    with pytest.raises(UserError, match="loading its 12 rows takes"):
        read_dataset(episodes)
    with pytest.raises(UserError, match="loading its 8 rows takes"):
        read_dataset(save_robomimic(tmp_path / "a"))


@pytest.mark.parametrize("save", [save_npz, save_hdf5])
def test_episodes_may_have_names(tmp_path, save):
    names = np.array([b"west"] * 3 + [b"east"] * 2)
    arrays = {key: x for key, x in CLEAN.items() if key != "timeouts"} | {"episode": names}
    assert read_dataset(save(tmp_path / "a.npz", arrays)).returns.tolist() == [6, 9]
