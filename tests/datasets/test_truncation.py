"""A dataset that is cut anywhere is refused, is noted, or gives the first of its transitions."""

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jaxrl import UserError
from jaxrl.datasets import read_dataset, write_minari
from tests.datasets.test_episode_groups import save_robomimic
from tests.datasets.test_layouts import compact, late
from tests.datasets.test_validation import save_hdf5
from tests.support import random_columns, save_npz

COLUMNS = random_columns(episodes=3, length=4)


def rows(dataset):
    """Returns the transitions without `dones`, which always marks a file's last one."""
    return np.column_stack(dataset.transitions._replace(dones=dataset.transitions.masks))


def assert_detected_or_prefix(source, expected):
    try:
        dataset = read_dataset(source)
    except UserError:
        return
    found = rows(dataset)
    if any("may be cut short" in note for note in dataset.notes):
        found = found[:-1]
    np.testing.assert_array_equal(found, expected[: len(found)])


def minari_file(name):
    def save(folder):
        whole = read_dataset(save_npz(folder / "whole.npz", COLUMNS))
        episodes = (whole.with_episodes([n]).transitions for n in range(3))
        path = write_minari(
            folder / "a", episodes, spaces.Box(-9, 9, (2,)), spaces.Box(-1, 1, (2,))
        )
        return path, path / "data" / name

    return save


def episode_file(folder):
    return folder, [save_npz(folder / f"{n}.npz", late(n)) for n in range(3)][1]


# Each returns the dataset's path, and the file to cut.
SAVERS = {
    "npz": lambda folder: [save_npz(folder / "a.npz", COLUMNS)] * 2,
    "HDF5": lambda folder: [save_hdf5(folder / "a.hdf5", COLUMNS)] * 2,
    "robomimic": lambda folder: [save_robomimic(folder / "a.hdf5")] * 2,
    "npz episodes": episode_file,
    "Minari data": minari_file("main_data.hdf5"),
    "Minari metadata": minari_file("metadata.json"),
}


@pytest.mark.parametrize("kind", SAVERS)
def test_a_binary_file_cut_anywhere(tmp_path, kind):
    source, path = SAVERS[kind](tmp_path)
    whole, expected = path.read_bytes(), rows(read_dataset(source))

    @settings(max_examples=40)
    @given(st.integers(0, len(whole)) | st.integers(len(whole) - 40, len(whole)))
    def check(length):
        path.write_bytes(whole[:length])
        assert_detected_or_prefix(source, expected)

    check()


@settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    titles=st.permutations(["obs", "action", "reward", "next_obs", "done", "episode"]),
    delimiter=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n"]),
    quote=st.sampled_from(["", '"']),
)
def test_a_csv_file_cut_at_every_byte(tmp_path, titles, delimiter, ending, quote):
    columns = {
        "obs": ["10.25", "-1e-12", "333"],
        "action": ["0.125", "-0.5", "0.75"],
        "reward": ["812.5", "10", "-25"],
        "next_obs": ["-1e-12", "21.5", "44"],
        "done": ["0.0", "1.0", "0.0"],
        "episode": ["10", "10", "11"],
    }
    lines = [titles, *zip(*(columns[title] for title in titles), strict=True)]
    whole = "".join(delimiter.join(quote + x + quote for x in line) + ending for line in lines)
    (path := tmp_path / "a.csv").write_bytes(whole.encode())
    assert read_dataset(path).notes == ()
    expected = rows(read_dataset(path))
    for length in range(len(whole)):
        path.write_bytes(whole[:length].encode())
        assert_detected_or_prefix(path, expected)


@pytest.mark.parametrize("arrays", [compact(), late()], ids=["valids", "late actions"])
def test_a_layout_cut_after_any_row(tmp_path, arrays):
    expected = rows(read_dataset(save_npz(tmp_path / "a.npz", arrays)))
    for length in range(len(min(arrays.values(), key=len))):
        fewer = {key: x[:length] for key, x in arrays.items()}
        assert_detected_or_prefix(save_npz(tmp_path / "a.npz", fewer), expected)


@pytest.mark.parametrize(
    ("text", "is_noted"),
    [
        ("obs,action,done,reward\n1,0,1,81", True),
        ("obs,action,done,reward,,\n1,0,1,81", True),
        ("obs,action,done,reward\n1,0,1,81\n", False),
        ('obs,action,done,reward\n1,0,1,"81"', False),
        ("obs,action,reward,done\n1,0,81,1", False),
    ],
)
def test_only_a_last_number_that_could_go_on_is_noted(tmp_path, text, is_noted):
    (tmp_path / "a.csv").write_text(text)
    dataset = read_dataset(tmp_path / "a.csv", time_limit=9)
    note = "Line 2 has no line break at its end, so its 'reward' may be cut short."
    note += " If it is whole, add one."
    assert (dataset.returns.tolist(), dataset.notes) == ([81], (note,) if is_noted else ())
