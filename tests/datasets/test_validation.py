"""Checks how a file's rows become transitions, whatever its format."""

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrl import UserError
from jaxrl.datasets import read_dataset
from jaxrl.datasets.table import Table
from jaxrl.datasets.validation import validate
from tests.support import bits, save_npz

# A timeout at row 2, and a terminal at row 4.
CLEAN = {
    "observations": np.float32([[0], [1], [2], [10], [11]]),
    "actions": np.float32([[0.1], [0.2], [0.3], [0.4], [0.5]]),
    "rewards": np.float32([1, 2, 3, 4, 5]),
    "terminals": np.array([0, 0, 0, 0, 1], bool),
    "timeouts": np.array([0, 0, 1, 0, 0], bool),
}
BASICS = {key: CLEAN[key] for key in ("observations", "actions", "rewards")}
NEXT = {"next_observations": np.float32([[1], [2], [3], [11], [12]])}


def save_hdf5(path, columns):
    with h5py.File(path, "w") as file:
        file.update(columns)
    return path


@pytest.fixture(params=[save_npz, save_hdf5], ids=["npz", "hdf5"])
def read(request, tmp_path):
    return lambda columns, **options: read_dataset(
        request.param(tmp_path / "data.npz", columns), **options
    )


def pairs(dataset):
    rows = dataset.transitions
    return list(zip(rows.observations[:, 0], rows.next_observations[:, 0], strict=True))


def content(dataset):
    return bits(dataset.transitions._asdict()), dataset.lengths.tolist(), dataset.returns.tolist()


def test_no_transition_crosses_an_episode_end(read):
    dataset = read(CLEAN)
    assert pairs(dataset) == [(0, 1), (1, 2), (10, 11), (11, 11)]
    assert dataset.transitions.rewards.tolist() == [1, 2, 4, 5]
    assert dataset.transitions.masks.tolist() == [1, 1, 1, 0]
    assert dataset.transitions.dones.tolist() == [0, 1, 0, 1]
    expected = {"transitions": 4, "episodes": 2, "terminals": 1, "mean_return": 7.5}
    assert expected.items() <= dataset.summary().items()


def test_stored_next_observations_keep_every_row(read):
    dataset = read(CLEAN | NEXT)
    assert pairs(dataset) == [(0, 1), (1, 2), (2, 3), (10, 11), (11, 12)]
    assert dataset.transitions.masks.tolist() == [1, 1, 1, 1, 0]


@pytest.mark.parametrize("dtype", [bool, np.uint8, int, float, ">f4"])
@pytest.mark.parametrize("shape", [(5,), (5, 1)])
def test_types_and_shapes_make_no_difference(read, dtype, shape):
    flags = {key: CLEAN[key].astype(dtype).reshape(shape) for key in ("terminals", "timeouts")}
    wide = {key: x.astype(float).reshape(shape) for key, x in BASICS.items()}
    extra = {"infos/qpos": np.zeros((3, 2)), "metadata/version": 2, "Comment": np.bytes_("x")}
    assert content(read(wide | flags | extra)) == content(read(CLEAN))


@pytest.mark.parametrize(
    "ends",
    [
        {"dones": [0, 0, 1, 0, 1], "truncated": [0, 0, 1, 0, 0]},
        {"done": [0, 0, 1, 0, 1], "terminated": [0, 0, 0, 0, 1]},
        {"terminateds": [0, 0, 0, 0, 1], "truncateds": [0, 0, 1, 0, 0]},
        {"episode": [0] * 5, "terminals": [0, 0, 0, 0, 1], "time_outs": [0, 0, 1, 0, 0]},
        {"dones_float": [0, 0, 1, 0, 1], "masks": [1, 1, 1, 1, 0]},
        {"terminals": [0, 0, 1, 0, 1], "masks": [1, 1, 1, 1, 0]},
        {"episode_terminals": [0, 0, 1, 0, 1], "terminals": [0, 0, 0, 0, 1]},
        {"episode_starts": [1, 0, 0, 1, 0], "Terminal": [0, 0, 0, 0, 1]},
        {"episode_id": [7, 7, 7, 3, 3], "terminals": [0, 0, 0, 0, 1]},
        {"timestep": [0, 1, 2, 0, 1], "terminals": [0, 0, 0, 0, 1]},
        {"index": np.float32([3, 5]), "done": [[0], [0], [0], [0], [1]]},
        {"index": [0, 3], "done": [0, 0, 0, 0, 1]},
    ],
    ids="+".join,
)
@pytest.mark.parametrize("stored", [{}, NEXT], ids=["following", "stored"])
def test_every_way_of_marking_episodes_agrees(read, ends, stored):
    ours, expected = (read(x | stored).transitions for x in (BASICS | ends, CLEAN))
    if stored and "time_outs" in ends:  # its declared episode goes on, and loses nothing by that
        expected.dones[2] = 0
    assert bits(ours._asdict()) == bits(expected._asdict())


def test_flags_outrank_a_clock_and_other_arrays_are_named(read):
    others = {"step": [5, 4, 3, 2, 1], "episode": [0, 1], "gameover": np.zeros(5)}
    dataset = read(CLEAN | NEXT | others)
    assert content(dataset) == content(read(CLEAN | NEXT))
    assert dataset.notes == ("These columns are not used: 'gameover'.",)


def test_one_unfinished_episode_does_not_turn_time_limits_into_terminations(read):
    steps = np.float32([0, 1, 2, 10, 11, 20, 21, 22, 30])
    columns = {"obs": steps, "next_obs": steps + 1, "actions": steps, "rewards": steps}
    dataset = read(columns | {"dones": steps % 10 == 2}, time_limit=3)
    assert (dataset.lengths.tolist(), dataset.summary()["terminals"]) == ([3, 2, 3, 1], 0)


def test_a_file_may_declare_discrete_actions(tmp_path):
    columns = CLEAN | {"actions": [0, 2, 1, 0, 1], "discrete_action": True}
    spec = read_dataset(save_hdf5(tmp_path / "data.h5", columns)).spec
    assert (spec.is_discrete, spec.action_dim) == (True, 3)


def test_unmarked_time_limits_show_as_jumps_or_are_counted(read):
    unmarked = BASICS | {"terminals": CLEAN["terminals"]}
    assert content(read(unmarked | NEXT)) == content(read(CLEAN | NEXT))
    assert content(read(unmarked, time_limit=3)) == content(read(CLEAN))
    assert "--max_episode_steps" in read(unmarked).notes[0]


def test_time_limits_that_are_stored_as_terminals_are_undone(read):
    ends = dict.fromkeys(("terminals", "episode_terminals"), (0, 0, 1, 0, 1))
    assert read(BASICS | ends).summary()["terminals"] == 2
    assert content(read(BASICS | ends, time_limit=3)) == content(read(CLEAN))


def test_a_file_that_tells_them_apart_may_terminate_at_the_limit(read):
    assert read(CLEAN, time_limit=2).summary()["terminals"] == 1


def test_an_unfinished_last_episode_loses_its_last_row(read):
    assert pairs(read(CLEAN | {"terminals": np.zeros(5)})) == [(0, 1), (1, 2), (10, 11)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": [0, 0, 0, np.nan, 0]}, "'rewards' is nan in row 3"),
        ({"observations": [[0, 0]] * 4 + [[0, -np.inf]]}, "'observations' is -inf in row 4"),
        ({"actions": [0, 1e300, 0, 0, 0]}, "'actions' is 1e\\+300 in row 1"),
        ({"actions": np.zeros(4)}, "'actions' has 4 rows but 'rewards' has 5, so row 4"),
        ({"terminals": [0, 0, 0.5, 0, 1]}, "'terminals' is 0.5 in row 2, but must be 0 or 1"),
        ({"timeouts": [np.nan] * 5}, "'timeouts' is nan in row 0"),
        ({"rewards": np.zeros((5, 2))}, r"'rewards' has shape \(5, 2\)"),
        ({"observations": np.zeros((5, 0))}, r"has shape \(5, 0\)"),
        ({"rewards": 1.0}, "single value"),
        ({"rewards": np.array(list("abcde"), "S")}, "not numbers"),
        ({"next_obs": np.zeros((5, 2))}, "1 and 2 values in a row"),
        ({"index": [3, 9]}, "'index' is 9 in row 1"),
        ({"episode": [0, 0, 1, 0, 0]}, "comes back in row 3"),
        ({"episode": [0, 0, 0, 1, 1], "step": [0, 2, 1, 0, 1]}, "does not rise in row 2"),
        ({"step": [5, 4, 3, 2, 1]}, "does not rise in row 1"),
        ({"timeouts": np.ones(5), "terminals": np.zeros(5)}, "no row has a next observation"),
        ({key: x[:0] for key, x in CLEAN.items()}, "no rows"),
    ],
)
def test_bad_columns_are_refused_by_key_and_row(read, change, message):
    with pytest.raises(UserError, match=f"data.npz: .*{message}"):
        read(CLEAN | change)


@given(st.lists(st.tuples(st.integers(1, 4), st.booleans()), min_size=1), st.booleans())
def test_transitions_match_a_walk_through_the_episodes(episodes, stored):
    rows, expected = [], []
    for number, (length, terminates) in enumerate(episodes):
        for step in range(length):
            here, last = 10 * number + step, step == length - 1
            rows.append((here, here + 1, here, -here, last and terminates, last and not terminates))
            if stored or not last or terminates:
                expected.append((here, here + (stored or not last), not (last and terminates)))
    names = ("observations", "next_observations", "actions", "rewards", "terminals", "timeouts")
    columns = dict(zip(names, np.array(rows).T, strict=True))
    if not stored:
        del columns["next_observations"]
    if not expected:
        with pytest.raises(UserError):
            validate(Table("x", "npz", columns), None)
        return
    dataset = validate(Table("x", "npz", columns), None)
    observations, actions, rewards, masks, _, following = map(np.ravel, dataset.transitions)
    assert list(zip(observations, following, masks, strict=True)) == expected
    assert observations.tolist() == actions.tolist() == (-rewards).tolist()
    assert dataset.lengths.sum() == len(expected)
    assert len(dataset.returns) == len(episodes)
