"""Files whose rows are not simply one step each, and plain files that resemble them."""

import json
import typing

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrl import UserError, cli
from jaxrl.config.flag_types import Layout
from jaxrl.datasets.layouts import LAYOUTS
from jaxrl.datasets.table import Table, find_keys
from jaxrl.datasets.validation import validate
from tests.datasets.test_validation import CLEAN, NEXT, content
from tests.support import random_columns, save_npz


def read(arrays, layout="detect", time_limit=None):
    keys = find_keys("x", arrays, {})
    columns = {column: np.array(arrays[key]) for column, key in keys.items()}
    return validate(Table("x", "npz", columns, keys), time_limit, layout)


def without(arrays, *keys):
    return {key: x for key, x in arrays.items() if key not in keys}


def steps(dataset):
    """Returns (observation, action, reward, mask, next observation) for each transition."""
    return np.column_stack(dataset.transitions)[:, [0, 1, 2, 3, 5]].astype(float).round(4).tolist()


def compact(episodes=3):
    """OGBench's compact layout, with episodes of four steps."""
    row = np.arange(5 * episodes)
    return {
        "observations": row,
        "actions": row / 100,
        "rewards": -np.ones(len(row)),
        "masks": np.ones(len(row)),
        "terminals": row % 5 >= 3,
        "valids": row % 5 < 4,
    }


def late(start=1, last_discount=0):
    """An episode of ExORL, with three steps."""
    return {
        "observation": start + np.array([[0], [0.1], [0.3], [0.6]]),
        "action": np.array([[0], [0.1], [0.2], [0.3]]),
        "reward": np.array([[0], [1], [2], [3.0]]),
        "discount": np.array([[1], [1], [1], [last_discount]]),
    }


def joined(*pieces):
    return {key: np.concatenate([x[key] for x in pieces]) for key in pieces[0]}


def test_the_flag_offers_every_layout():
    assert set(typing.get_args(Layout)) == {"detect", "plain", *LAYOUTS}
    with pytest.raises(UserError, match="Did you mean 'valids'"):
        read(CLEAN, "valid")


@pytest.mark.parametrize("absent", [(), ("masks",), ("masks", "terminals")])
def test_an_invalid_row_gives_only_the_last_observation(absent):
    dataset = read(without(compact(), *absent))
    assert steps(dataset) == [[n, n / 100, -1, 1, n + 1] for n in range(15) if n % 5 < 4]
    assert (dataset.lengths.tolist(), dataset.returns.tolist()) == ([4] * 3, [-4] * 3)
    (note,) = dataset.notes
    assert note.startswith("Read as --layout valids")


def test_masks_at_the_goal_do_not_split_compact_episodes():
    dataset = read(compact(1) | {"masks": [1, 0, 1, 0, 0]}, time_limit=4)
    assert (dataset.transitions.masks.tolist(), dataset.lengths.tolist()) == ([1, 0, 1, 0], [4])


def test_padding_is_never_an_observation():
    arrays = {"obs": [1, 2, 0, 0, 5, 6, 7, 0], "done": [0, 1, 1, 1, 0, 0, 0, 0]}
    arrays |= {"valids": [1, 1, 0, 0, 1, 1, 1, 0], "action": [0.5] * 8, "reward": [1] * 8}
    dataset = read(arrays)
    pairs = [(x[0], x[3], x[4]) for x in steps(dataset)]
    assert pairs == [(1, 1, 2), (2, 0, 2), (5, 1, 6), (6, 1, 7)]
    assert dataset.returns.tolist() == [2, 3]


def test_late_actions_go_with_the_observation_before():
    dataset = read(late())
    assert steps(dataset) == [[1, 0.1, 1, 1, 1.1], [1.1, 0.2, 2, 1, 1.3], [1.3, 0.3, 3, 0, 1.6]]
    (note,) = dataset.notes
    assert note.startswith("Read as --layout late_actions")
    assert content(read(late(), time_limit=3)) == content(dataset)


@pytest.mark.parametrize(
    "marks", [{}, {"is_first": np.arange(12) % 4 == 0}, {"episode": np.arange(12) // 4}]
)
def test_late_episodes_may_be_joined(marks):
    pieces = [late(1, 1), late(5, 0), late(9, 1)]
    dataset = read(joined(*pieces) | marks)
    assert steps(dataset) == [step for piece in pieces for step in steps(read(piece))]
    assert dataset.returns.tolist() == [6, 6, 6]


def test_a_first_row_that_may_be_blank_by_chance_is_only_noted():
    arrays = {"obs": range(5), "action": [0, 1, 0, 0, 1], "reward": [0, 0, 0, 0, 1]}
    dataset = read(arrays | {"discount": np.ones(5)})
    assert content(dataset) == content(read(arrays))
    assert "With --layout late_actions" in dataset.notes[1]
    assert read(arrays, "late_actions").transitions.actions.ravel().tolist() == [1, 0, 0, 1]


def test_late_actions_without_discounts_are_only_noted():
    arrays = without(joined(late(), late(), late()), "discount") | {"episode": np.arange(12) // 4}
    assert "With --layout late_actions" in read(arrays).notes[0]
    assert read(arrays, "late_actions").transitions.rewards.tolist() == [1, 2, 3] * 3


def test_a_first_discount_may_be_missing():
    assert content(read(late() | {"discount": [np.nan, 1, 1, 0]})) == content(read(late()))


class Walk(gymnasium.Env):
    """Walks away from a start near 0, and terminates or is cut off after 3 to 6 steps."""

    observation_space, action_space = (gymnasium.spaces.Box(-9, 9, (n,)) for n in (2, 1))

    def __init__(self, is_sparse):
        self.is_sparse = is_sparse

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left, self.place = self.np_random.integers(3, 7), self.np_random.normal(0, 0.1, 2)
        return np.float32(self.place), {}

    def step(self, action):
        self.left, self.place = self.left - 1, self.place + self.np_random.uniform(0.8, 1.2, 2)
        ended, won = self.left == 0, self.left == 0 and action[0] > 0
        reward = float(won) if self.is_sparse else 1.0
        return np.float32(self.place), reward, bool(won), bool(ended and not won), {}


def vector_rows(envs=1, is_sparse=False, mode="NextStep", seed=0):
    """Returns every step of a vector environment, and which rows are its resets."""
    env = gymnasium.vector.SyncVectorEnv([lambda: Walk(is_sparse)] * envs, autoreset_mode=mode)
    env.action_space.seed(seed)
    rows, observation, was_ended = [], env.reset(seed=seed)[0], np.zeros(envs, bool)
    for _ in range(40):
        action = env.action_space.sample()
        following, reward, terminated, truncated, _ = env.step(action)
        rows.append((observation, action, reward, following, terminated, truncated, was_ended))
        observation, was_ended = following, terminated | truncated
    *columns, resets = map(np.concatenate, zip(*rows, strict=True))
    names = ("obs", "actions", "rewards", "next_obs", "terminated", "truncated")
    return dict(zip(names, columns, strict=True)), resets


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("envs", [1, 3])
def test_reset_steps_make_no_transition(envs, is_sparse, seed):
    arrays, resets = vector_rows(envs, is_sparse, seed=seed)
    dataset = read(arrays)
    each = [
        read({key: x[n::envs][~resets[n::envs]] for key, x in arrays.items()}) for n in range(envs)
    ]
    assert not any(x.notes for x in each)
    assert dataset.lengths.tolist() == [length for x in each for length in x.lengths]
    expected = np.vstack([np.column_stack(x.transitions) for x in each])
    np.testing.assert_array_equal(np.column_stack(dataset.transitions), expected)
    assert dataset.notes[0].startswith("Read as --layout autoreset")


def test_reset_steps_are_found_where_observations_are_only_noise():
    arrays, resets = vector_rows()
    noise = np.random.default_rng(0).normal(size=(41, 2))
    dataset = read(arrays | {"obs": noise[:-1], "next_obs": noise[1:]})
    assert dataset.transitions.rewards.tolist() == [1] * (~resets).sum()


def test_without_next_observations_a_reset_step_holds_the_last_one():
    arrays, _ = vector_rows()
    fewer = without(arrays, "next_obs")
    assert "With --layout autoreset" in read(fewer).notes[0]
    ours, whole = (np.column_stack(x.transitions) for x in (read(fewer, "autoreset"), read(arrays)))
    assert len(ours) >= len(whole) - 1  # the file's last row may lack its successor
    np.testing.assert_array_equal(ours[:-1], whole[: len(ours) - 1])


def walks(noisy_values=0):
    """Three walks of ten rows, which reach a goal in the seventh and stay there."""
    step = np.tile(np.arange(10), 3)
    noise = np.random.default_rng(0).normal(0, 5, (30, noisy_values))
    return {
        "observations": np.column_stack([np.minimum(step, 6) + step / 50, noise]),
        "actions": np.linspace(-1, 1, 30),
        "rewards": step >= 6,
        "terminals": step >= 6,
        "timeouts": step == 9,
    }


@pytest.mark.parametrize(
    "arrays",
    [
        walks(),
        walks(noisy_values=20),
        without(walks(), "timeouts")
        | {"masks": ~walks()["terminals"], "terminals": walks()["timeouts"]},
        walks() | {"dones": walks()["terminals"]},
    ],
    ids=["AntMaze", "with velocities", "masks", "dones too"],
)
def test_terminals_at_a_goal_are_noted_and_can_be_read_as_such(arrays):
    note = read(arrays).notes[0]
    assert "terminals come in runs" in note
    assert "With --layout goal_flags" in note
    assert content(read(arrays)) == content(read(arrays, "plain"))
    dataset = read(arrays, "goal_flags")
    assert (dataset.returns.tolist(), dataset.notes) == ([4, 4, 4], ())
    assert dataset.transitions.masks.tolist() == ([1] * 6 + [0] * 4) * 3
    assert dataset.transitions.next_observations[6, 0] == np.float32(6.14)


def test_goal_flags_without_timeouts_go_by_the_time_limit():
    dataset = read(without(walks(), "timeouts"), "goal_flags", time_limit=10)
    assert (dataset.returns.tolist(), dataset.summary()["terminals"]) == ([4, 4, 4], 12)


def test_inspect_takes_the_layout(tmp_path, capsys):
    path = save_npz(tmp_path / "walks.npz", walks())
    assert cli.main(["inspect", str(path), "--layout", "goal_flags", "--json"]) == 0
    assert {"episodes": 3, "mean_return": 4}.items() <= json.loads(capsys.readouterr().out).items()


@given(st.lists(st.integers(1, 6), min_size=1, max_size=30), st.booleans(), st.integers(0, 99))
def test_real_one_step_episodes_are_read_as_such(lengths, is_noise, seed):
    rng, step = np.random.default_rng(seed), np.concatenate([np.arange(n) for n in lengths])
    observations = rng.normal(0, 0.1, (len(step), 2)) + (0 if is_noise else step[:, None])
    ends = np.r_[step[1:] == 0, True]
    arrays = {"obs": observations, "action": rng.normal(size=len(step)), "reward": ends}
    dataset = read(arrays | {"terminals": ends, "timeouts": np.zeros(len(step))})
    assert (dataset.lengths.tolist(), dataset.notes) == (lengths, ())


def one_long_walk():
    """A walk that seldom pays, and that timeouts cut into pieces, as in D4RL's Maze2D."""
    path, row = np.random.default_rng(0).normal(size=(201, 2)).cumsum(0), np.arange(200)
    arrays = {"obs": path[:-1], "next_obs": path[1:], "action": np.diff(path, axis=0)}
    return arrays | {"reward": row % 20 == 19, "timeouts": row % 20 == 19}


def one_hot_rows(env_name):
    """Random play in one of Gymnasium's toy tasks, where a reset changes only a few values."""
    env, rows = gymnasium.make(env_name), []
    env.action_space.seed(0)
    observation, _ = env.reset(seed=0)
    for _ in range(1000):
        action = env.action_space.sample()
        following, reward, terminated, truncated, _ = env.step(action)
        one_hot = gymnasium.spaces.flatten(env.observation_space, observation)
        rows.append((one_hot, action, reward, terminated, truncated))
        observation = env.reset()[0] if terminated or truncated else following
    names = ("obs", "actions", "rewards", "terminated", "truncated")
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def with_rows_below_as_next(arrays):
    return arrays | {"next_obs": np.roll(arrays["obs"], -1, axis=0)}


PLAIN = {
    "Blackjack, with many one-step episodes": one_hot_rows("Blackjack-v1"),
    "a gridworld that seldom pays": with_rows_below_as_next(one_hot_rows("FrozenLake-v1")),
    "random": random_columns(),
    "discrete": random_columns(discrete=True),
    "without next observations": without(random_columns(), "next_observations"),
    "one long walk": one_long_walk(),
    "resets within the last step": vector_rows(mode="SameStep")[0],
    "the same, seldom paid": vector_rows(is_sparse=True, mode="SameStep")[0],
    "the same, with no next": without(vector_rows(1, True, "SameStep")[0], "next_obs"),
}


@pytest.mark.parametrize("name", PLAIN)
@pytest.mark.parametrize("layout", ["detect", "plain"])
def test_plain_rows_get_no_note(name, layout):
    assert read(PLAIN[name], layout).notes == ()


@pytest.mark.parametrize(
    "other", [{"valids": np.ones(5)}, {"valids": [0, 1, 2, np.nan, 1]}, {"discount": np.ones(5)}]
)
def test_a_column_that_no_layout_uses_changes_nothing(other):
    dataset = read(CLEAN | other)
    assert content(dataset) == content(read(CLEAN))
    assert dataset.notes == (f"These columns are not used: {min(other)!r}.",)


@pytest.mark.parametrize(
    ("arrays", "transitions"), [(compact(), 9), (late(), 3), (vector_rows()[0], 40)]
)
def test_plain_takes_each_row_as_a_step_and_says_that_this_is_wrong(arrays, transitions):
    dataset = read(arrays, "plain")
    assert content(dataset) == content(read(without(arrays, "valids", "discount"), "plain"))
    assert dataset.lengths.sum() == transitions
    assert sum("now known to be wrong" in note for note in dataset.notes) == 1


@pytest.mark.parametrize(
    ("layout", "message"), [("valids", "needs a column 'valids'"), ("late_actions", "rules out")]
)
def test_a_layout_that_cannot_be_is_refused(layout, message):
    with pytest.raises(UserError, match=message):
        read(CLEAN | NEXT, layout)
