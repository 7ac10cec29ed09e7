"""Training across switches of task."""

import json

import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import Spec, UserError
from jaxrl.cli import evaluate
from jaxrl.config.commands import RecordSettings
from jaxrl.config.sweeps import grid
from jaxrl.datasets.reading import read_dataset
from jaxrl.policies.recording import record
from jaxrl.storage.folder import ResultFolder
from jaxrl.storage.tensors import under_prefix
from tests.support import TINY, assert_same_outcome, bits, saved_step, train, transitions, weights
from tests.toys import Signalling
from tests.training import test_frame_replay as frame_replay

LENGTH = 30
TASKS = [
    {"name": "a", "env_kwargs": {"mark": 1}},
    {"name": "b", "env_kwargs": {"mark": 2, "low": 5, "succeeds": True}},
    {"name": "a", "env_kwargs": {"mark": 1}},
]
SEQUENCE = {
    "env_name": "tests.sequence_toys:Marked",
    "tasks": TASKS,
    "steps_per_task": LENGTH,
    "start_training": 10,
    "switch_warm_up": 5,
    "switch_clears": "buffer,optimizer,temperature,normalizers",
    "observation_normalizer": "running",
    "prioritized": True,
    "n_step": 3,
    "actor_lr": {"kind": "linear", "start": 0.01, "end": 0, "steps": 50, "restart": True},
    "interventions": {"shrink_perturb": {"at_steps": [2 * LENGTH]}},
    "eval_interval": 50,
    "log_interval": 1,
    "diagnostics_interval": 0,
}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sequence") / "whole"
    train(folder, **SEQUENCE, keep_interval=1)
    return folder


def rows_of(folder, seed=0):
    return {row["step"]: row for row in ResultFolder(folder).run(seed).logs.rows()}


def arrays_at(folder, step):
    return ResultFolder(folder).find_checkpoint(0, step).arrays()


def test_each_task_has_its_steps_and_its_last_episode_is_cut_off(whole):
    rows = transitions(whole, 0)
    times = np.tile(np.arange(LENGTH) % 7, 3)
    marks = np.repeat([1, 2, 1], LENGTH)
    assert rows["observations"].tolist() == np.c_[marks, times].tolist()
    assert rows["next_observations"].tolist() == np.c_[marks, times + 1].tolist()
    assert rows["dones"].tolist() == ((times == 6) | (np.arange(1, 91) % LENGTH == 0)).tolist()
    assert rows["masks"].all()


def test_every_evaluation_scores_every_task_and_one_ends_each_task(whole):
    scored = {step: row for step, row in rows_of(whole).items() if "return" in row}
    found = [(step, row["task"], row["return"]) for step, row in scored.items()]
    assert found == [(30, 0, 7), (50, 1, 14), (60, 1, 14), (90, 2, 7)]
    for row in scored.values():
        of_tasks = {key: x for key, x in row.items() if key.startswith("tasks/")}
        assert of_tasks == {"tasks/a/return": 7, "tasks/b/return": 14, "tasks/b/success": 1}


def test_updates_pause_and_then_learn_from_the_new_task_alone(whole):
    for step, row in rows_of(whole).items():
        position, within = (step - 1) // LENGTH, (step - 1) % LENGTH + 1
        assert row["buffer_size"] == within
        assert ("critic_loss" in row) == (within >= (5 if position else 10))
        assert row["actor_lr"] == pytest.approx(0.01 * (1 - within / 50))
    # The rewards of three steps. One row of the task before would lower the mean.
    assert all(2 <= rows_of(whole)[step]["r"] < 6 for step in range(35, 61))


def test_a_switch_clears_what_was_asked_and_only_after_the_checkpoint(whole):
    first, before, after = (arrays_at(whole, step) for step in (1, LENGTH, LENGTH + 1))
    for name in under_prefix("state", first):
        name = f"state/{name}"
        is_cleared = "opt_state" in name or name.startswith("state/temp")
        assert not np.array_equal(before[name], first[name]), name
        assert np.array_equal(after[name], (first if is_cleared else before)[name]), name
    assert after["normalizers/observations/size"].sum() == pytest.approx(1, abs=1e-3)
    assert np.count_nonzero(after["priorities/levels/0"]) == 1


def test_a_switch_can_clear_nothing(tmp_path):
    """Where episodes end with the task anyway, meeting it again is then one plain run."""
    same = {"env_name": "tests.sequence_toys:Marked", "env_kwargs": {"mark": 1}}
    train(tmp_path / "plain", **same, max_steps=56)
    train(tmp_path / "twice", **same, tasks=[{}, {}], steps_per_task=28, switch_clears="none")
    assert bits(weights(tmp_path / "twice", 0)) == bits(weights(tmp_path / "plain", 0))


def test_resuming_before_at_and_after_a_switch(whole, folder):
    for step in (29, 30, 31, 37, 60):
        train(folder, **SEQUENCE, max_steps=step, seeds=[0])
    train(folder, **SEQUENCE, max_steps=30)
    train(folder, **SEQUENCE)  # seed 0 joins the other's stack at the second switch
    assert_same_outcome(whole, folder)


def test_a_signal_during_the_evaluation_at_a_switch(whole, folder):
    Signalling.countdown = 0
    train(folder, **SEQUENCE, max_steps=0)
    trying_out = -Signalling.countdown
    # Two seeds train, and each plays its two episodes of the first task.
    Signalling.countdown = trying_out + 2 * LENGTH + 4 * 7 + 2
    with pytest.raises(jaxrl.Interrupted):
        train(folder, **SEQUENCE)
    assert saved_step(folder, 0) == LENGTH
    assert LENGTH not in rows_of(folder)
    train(folder, **SEQUENCE)
    assert_same_outcome(whole, folder)


def test_tasks_can_be_added_but_not_changed(whole, folder):
    train(folder, **SEQUENCE | {"tasks": TASKS[:2]})
    for tasks, message in ((TASKS[:1], "none can be removed"), (TASKS[1:], r"tasks\[0\].name")):
        with pytest.raises(UserError, match=message):
            train(folder, **SEQUENCE | {"tasks": tasks})
    train(folder, **SEQUENCE)
    assert_same_outcome(whole, folder)


def test_a_branch_at_a_switch_can_take_another_task(whole, tmp_path):
    parent = {"branch_from": whole, "branch_step": LENGTH}
    train(tmp_path / "same", **SEQUENCE, **parent)
    assert_same_outcome(whole, tmp_path / "same")
    train(tmp_path / "other", **SEQUENCE | {"tasks": [TASKS[0], "mark=3", "mark=4"]}, **parent)
    assert transitions(tmp_path / "other", 0)["rewards"].tolist() == [1] * 30 + [3] * 30 + [4] * 30


def test_a_task_that_cannot_be_scored_is_named_and_spares_the_others(folder):
    train(folder, **SEQUENCE | {"tasks": ["mark=1", "broken=True"], "max_steps": LENGTH})
    row = rows_of(folder)[LENGTH]
    assert row["return"] == row["tasks/mark=1/return"] == 7
    assert row["evaluation_error"].startswith("in the task broken=True, its environment raised")


def test_a_policy_acts_within_the_bounds_of_its_task(whole, capsys):
    seen = np.float32([1, 3])
    in_a, in_b = (jaxrl.load_policy(whole, 0, 60, task=name)(seen) for name in "ab")
    assert in_b == pytest.approx(in_a + 6)
    assert np.array_equal(jaxrl.load_policy(whole, 0, 60)(seen), in_b)
    with pytest.raises(UserError, match="The tasks are a, b"):
        jaxrl.load_policy(whole, 0, task="c")
    evaluate.main([str(whole), "--seeds=0", "--episodes=1", "--json"])
    rows = json.loads(capsys.readouterr().out)
    assert [(row["task"], row["return"]) for row in rows] == [("a", 7), ("b", 14)]


def test_a_recorded_buffer_has_no_cleared_rows(whole, tmp_path):
    chosen = {"run": str(whole), "replay": True, "seeds": (0,)}
    path = record(str(tmp_path / "b"), RecordSettings(**chosen, steps=(40,)))
    assert read_dataset(str(path)).transitions.rewards.tolist() == [2] * 10
    with pytest.raises(UserError, match="would mix the tasks a, b"):
        record(str(tmp_path / "both"), RecordSettings(**chosen, steps=(20, 40)))


def test_a_study_sweeps_tasks(whole, folder):
    config = {key: x for key, x in (TINY | SEQUENCE).items() if key != "max_steps"}
    jaxrl.run_study(config | {"tasks": grid(TASKS, TASKS[1:])}, save_dir=folder)
    assert_same_outcome(whole, folder / "sac" / "a_then_b_then_a")
    assert rows_of(folder / "sac" / "b_then_a")[LENGTH]["return"] == 14


class JaxMarked:
    """`Marked` in JAX, but paying its action. The shape of its state follows from its mark."""

    time_limit = 7

    def __init__(self, mark, low=-1):
        self.mark, self.spec = mark, Spec.create(2, [low], [low + 2])

    def reset(self, key):
        return jnp.zeros(self.mark), jnp.array([self.mark, 0.0])

    def step(self, state, action, key):
        return state + 1, jnp.array([self.mark, state[0] + 1]), action[0], False


_JAX_TASKS = {1: JaxMarked(1), 2: JaxMarked(2, low=5)}


def jax_marked(mark):
    return _JAX_TASKS[mark]  # one object for each, so that launches share compiled code


@pytest.mark.slow
def test_tasks_in_jax(tmp_path):
    config = {"env_name": f"{__name__}:jax_marked", "tasks": "mark=1,mark=2,mark=1"}
    config |= {"steps_per_task": LENGTH, "switch_warm_up": 5, "log_interval": 1}
    whole, pieces = tmp_path / "whole", tmp_path / "pieces"
    train(whole, **config)
    for step in (29, 30, 32, 40, 60):
        train(pieces, **config, max_steps=step, seeds=[0])
    train(pieces, **config)
    assert_same_outcome(whole, pieces)
    rows, times = transitions(whole, 0), np.tile(np.arange(LENGTH) % 7, 3)
    assert rows["observations"].tolist() == np.c_[np.repeat([1, 2, 1], LENGTH), times].tolist()
    assert rows["dones"].tolist() == ((times == 6) | (np.arange(1, 91) % LENGTH == 0)).tolist()
    offsets = np.repeat([0, 6, 0], LENGTH)
    assert rows["rewards"] == pytest.approx(rows["actions"][:, 0] + offsets, abs=1e-5)
    last = rows_of(whole)[90]
    assert -7 <= last["return"] == last["tasks/mark=1/return"] <= 7
    assert 35 <= last["tasks/mark=2/return"] <= 49


class Tinted(frame_replay.Clock):
    """Has its `mark` in every pixel but the one that shows the time."""

    def __init__(self, mark):
        self.mark = mark

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.image.flat[1:], self.length = self.mark, 7
        return self.image.copy(), {}


@pytest.mark.slow
def test_pixels_with_overlap_and_no_pause(tmp_path):
    config = {"env_name": f"{__name__}:Tinted", "tasks": "mark=1,mark=2", "steps_per_task": 25}
    config |= {"switch_warm_up": 0, "overlap": True, "replay_buffer_size": 64}
    whole, pieces = frame_replay.train(tmp_path / "whole", **config), tmp_path / "pieces"
    for step in (25, 26, 50):
        frame_replay.train(pieces, **config, max_steps=step)
    assert_same_outcome(whole, pieces)
    marks = transitions(whole, 0)["observations"][..., -1]  # of each frame in each stack
    assert marks.tolist() == [[1] * 3] * 14 + [[2] * 3] * 50
