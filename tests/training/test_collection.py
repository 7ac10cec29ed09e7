"""Epochs, several environments, n-step and prioritized replay, and the statistics of episodes."""

import itertools
import json
import re

import gymnasium
import jax
import numpy as np
import pytest

import jaxrl
from jaxrl import Spec, UserError, cli
from jaxrl.agents import DQN, TD3
from jaxrl.agents.losses import TD_ERRORS, squared_error
from jaxrl.buffers.samplers import Prioritized
from jaxrl.datasets import read_dataset
from jaxrl.training.regime import Regime
from jaxrl.training.stack import Stack
from jaxrl.training.steppers import host as host_stepper
from jaxrl.types import WeightedBatch
from tests.compiler import ON_GPU, users_program
from tests.support import (
    assert_same_outcome,
    saved_arrays,
    train,
    train_offline,
    transitions,
    weights,
)

RICH = {"num_envs": 3, "n_step": 3, "prioritized": True, "replay_buffer_size": 500}
GAME = {
    "algo": "dqn",
    "env_name": "sokoban",
    "env_kwargs": {"size": 5, "back_max": 2, "time_limit": 9},
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pause", "changes"),
    [
        (137, {"algo": "td3", "steps_per_epoch": 10, "updates_per_epoch": 7}),
        (173, GAME | {"target_period": 33, "critic_network": {"kind": "conv", "channels": (2,)}}),
    ],
    ids=["the buffer grows", "the buffer is full"],
)
def test_all_at_once_resume_exactly(tmp_path, pause, changes):
    results = train(tmp_path / "straight", **RICH, **changes)
    for stop in (pause, 300):
        train(tmp_path / "resumed", max_steps=stop, seeds=(1, 0), **RICH, **changes)
    assert_same_outcome(tmp_path / "straight", tmp_path / "resumed")
    assert results.curves("buffer_size")[1][0].tolist() == [150, 300, 450, 500, 500, 500]
    priorities = saved_arrays(tmp_path / "straight", 0)["priorities/levels/0"].ravel()
    assert np.count_nonzero(priorities) == 500
    assert len(np.unique(priorities)) > 100
    rows = transitions(tmp_path / "straight", 0)
    goes_on = rows["dones"][:-3] == 0
    assert (rows["next_observations"][:-3] == rows["observations"][3:])[goes_on].all()
    assert (rows["observations"][1:] != rows["observations"][:-1]).any(1).mean() > 0.9


@pytest.mark.slow
def test_an_epoch_collects_with_one_policy_and_is_scored_alike_in_the_background(tmp_path):
    epochs = {"steps_per_epoch": 100, "updates_per_epoch": 30, "keep_interval": 100}
    changes = {"algo": "ddpg", "exploration_noise": 0.0, **epochs}
    for name in ("foreground", "background"):
        results = train(tmp_path / name, background_eval=name == "background", **changes)
    assert_same_outcome(tmp_path / "foreground", tmp_path / "background")
    assert (weights(tmp_path / name, 0)["critic/opt_state/0/count"] == 3 * 30).all()
    rows, policy = transitions(tmp_path / name, 0), jaxrl.load_policy(tmp_path / name, 0, step=200)
    np.testing.assert_allclose(
        policy(rows["observations"][-100:]), rows["actions"][-100:], atol=1e-6
    )
    assert results.curves("critic_loss")[0].tolist() == results.curves("episodes")[0].tolist()
    phases = json.loads((tmp_path / name / "seed_0/timing.jsonl").read_text().splitlines()[-1])
    parts = [phases[f"time/training/{x}"] for x in ("simulating", "acting", "updating")]
    assert 0 < min(parts) < sum(parts) <= phases["time/training"] + 1e-3
    assert jaxrl.load_results(tmp_path / name, "time/evaluation").values.shape == (2, 1, 3)


@pytest.mark.slow
def test_training_every_10_steps_and_copying_every_501_gives_4_copies_in_2004(folder):
    epochs = {"steps_per_epoch": 10, "updates_per_epoch": 1, "target_period": 501}
    watching = {"eval_interval": 0, "checkpoint_freq": 0, "keep_interval": 167, "max_steps": 2004}
    train(folder, algo="dqn", env_name="CartPole-v1", **epochs, **watching)
    steps = range(167, 2005, 167)
    nets = [jaxrl.load_policy(folder, 0, step).state["critic"] for step in steps]
    targets = np.array([net.target["scores"]["bias"] for net in nets])
    assert [*itertools.compress(steps[1:], np.diff(targets, axis=0).any(1))] == [
        501,
        1002,
        1503,
        2004,
    ]
    assert (targets[-1] == nets[-1].params["scores"]["bias"]).all()


def test_epsilon_falls_linearly_and_differs_between_environments():
    agent = DQN(hidden_dims=(4,), epsilon_steps=100.0)
    assert [agent.exploring_at(x, 0, 1).epsilon for x in (0, 50, 900)] == pytest.approx(
        [1, 0.525, 0.05]
    )
    spread = [agent.exploring_at(100, env, 3).epsilon for env in range(3)]
    assert spread == pytest.approx([0.4, 0.4**4.5, 0.4**8], rel=1e-5)


@pytest.mark.slow
def test_each_environment_explores_with_its_own_epsilon(folder):
    frozen = {"critic_lr": 0, "epsilon": 0.5, "epsilon_steps": 0, "epsilon_spread": 30}
    train(folder, algo="dqn", env_name="CartPole-v1", num_envs=2, replay_buffer_size=500, **frozen)
    rows = transitions(folder, 0)
    strays = jaxrl.load_policy(folder, 0)(rows["observations"]) != rows["actions"].argmax(1)
    assert (strays[0::2].mean(), strays[1::2].mean()) == (pytest.approx(0.25, abs=0.08), 0)


@pytest.mark.parametrize("env_name", ["tests.toys:Drift", "tests.jax_toys:JaxDrift"])
def test_exploration_statistics_are_those_of_the_steps_since_the_last_row(folder, env_name):
    row = train(folder, env_name=env_name, max_steps=250, log_interval=125).runs[0].rows[-1]
    rows = transitions(folder, 0)
    episodes = np.split(rows["rewards"], ends := np.flatnonzero(rows["dones"]) + 1)
    ended = [x for x, end in zip(episodes, ends, strict=False) if end > 125]
    samples = {"reward": rows["rewards"][125:], "action": rows["actions"][125:]}
    samples |= {"return": [x.sum() for x in ended], "length": list(map(len, ended))}
    for name, values in samples.items():
        for kind in ("mean", "std", "min", "max"):
            expected = getattr(np, kind)(values)
            assert row[f"exploration/{name}_{kind}"] == pytest.approx(expected, abs=1e-4), name


@pytest.mark.slow
def test_evaluation_statistics_and_an_environments_own_metrics(folder, capsys):
    row = train(folder, max_steps=2, eval_interval=2, eval_episodes=40, **GAME).runs[0].rows[-1]
    assert row["evaluation/return_min"] == -row["evaluation/length_max"] == -9
    assert (row["evaluation/reward_mean"], row["evaluation/reward_std"]) == (-1, 0)
    assert 0 <= row["evaluation/action_min"] <= row["evaluation/action_max"] <= 3
    groups = [row[f"env/solved_boxes_{n}"] for n in (1, 2)]
    assert min(groups) <= row["env/solved"] <= max(groups) < 1
    assert cli.main(["evaluate", str(folder)]) == 0
    assert "solved_boxes_1" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("env_name", "key"), [("toys:Clock", "limit"), ("jax_toys:JaxClock", "length")]
)
def test_evaluation_may_have_other_arguments_than_training(folder, env_name, key):
    changes = {"env_kwargs": {key: 2}, "eval_env_kwargs": {key: 4}, "max_steps": 10}
    results = train(
        folder, env_name=f"tests.{env_name}", eval_interval=10, log_interval=10, **changes
    )
    row = results.runs[0].rows[-1]
    assert (row["exploration/length_max"], row["length"]) == (2, 4)


@pytest.mark.slow
def test_a_buffer_of_several_environments_is_recorded_as_whole_episodes(folder, tmp_path):
    train(folder, env_name="tests.toys:Clock", env_kwargs={"limit": 10}, num_envs=3, max_steps=50)
    assert cli.main(["record", str(tmp_path / "data"), f"--run={folder}", "--replay"]) == 0
    assert read_dataset(tmp_path / "data").lengths.tolist() == [10] * 2 * 3 * 5


class Corridor(gymnasium.Env):
    """Five steps, of which only the last pays."""

    observation_space, action_space = gymnasium.spaces.Discrete(6), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, {}

    def step(self, action):
        self.place += 1
        return self.place, float(self.place == 5), self.place == 5, False, {}


@pytest.mark.slow
def test_n_step_prioritized_targets_give_the_true_values(folder):
    quick = {"hidden_dims": (32,), "critic_lr": 3e-3, "target_period": 20, "batch_size": 32}
    train(
        folder,
        algo="dqn",
        env_name=f"{__name__}:Corridor",
        discount=0.8,
        max_steps=600,
        **quick,
        **RICH,
    )
    values = jaxrl.load_policy(folder, 0).state["critic"](np.eye(6, dtype="f")[:5])
    np.testing.assert_allclose(values.mean(1), 0.8 ** np.arange(4, -1, -1), atol=0.02)


@pytest.mark.slow
@pytest.mark.xfail(ON_GPU, reason="there, an update takes room for a copy of the priorities")
@pytest.mark.parametrize("width", [1, 2])
def test_prioritized_replay_copies_neither_buffer_nor_priorities(width):
    how, spec = Prioritized(0.6, 0.4, 10, 10**6), Spec.create(2, [-1], [1])
    regime = Regime(spec, 8, 2, 1, "float32", num_envs=2, n_step=3, sampler=how)
    learners = Stack(TD3(hidden_dims=(8,)), regime, width, 10**6).learners
    program = users_program(host_stepper.trace(learners, regime, None, overlap=False).lower())
    assert program.memory_analysis().temp_size_in_bytes < 10**6
    assert not re.search(r"(31250|1000000)[\d,]*\]\S* copy\(", program.as_text())


def test_weights_scale_each_rows_loss_and_errors_come_back():
    batch = WeightedBatch(*[np.zeros(2)] * 6, weights=np.array([1, 0.5]))
    loss, metrics = jax.jit(squared_error)(np.array([[1, 2], [3, -4.0]]), np.zeros(2), batch)
    assert (loss, metrics[TD_ERRORS].tolist()) == ((10 + 0.5 * 20) / 2, [2, 3])


def test_n_step_offline_stops_at_each_episodes_end(folder, dataset):
    # Every reward is its episode's number, and a window has 1 to 3 of them.
    results = train_offline(folder, dataset, n_step=3, discount=1.0, batch_size=4000, max_steps=50)
    assert results.curves("r")[1] == pytest.approx(4.5 * (18 * 3 + 2 + 1) / 20, rel=0.04)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"priority_exponent": 1}, "no effect without --prioritized"),
        ({"updates_per_epoch": 5, "updates_per_step": 2}, "either updates_per_step or"),
        ({"num_envs": 300}, "at least num_envs"),
        ({"algo": "dqn"}, "dqn needs discrete actions"),
        ({"env_name": "sokoban"}, "can use those: dqn"),
        (GAME | {"optimizer": "adamm"}, "Did you mean 'adam'"),
        (GAME | {"tau": 0.1, "target_period": 5}, "either tau or target_period"),
        ({"algo": "oac", "num_critics": 3}, "num_critics to be 2"),
        ({"algo": "tests.training.test_learner:Spy", "prioritized": True}, "gives no TD errors"),
    ],
)
def test_a_mistake_is_named_before_there_is_a_folder(folder, changes, message):
    with pytest.raises(UserError, match=message):
        train(folder, **changes)
    assert not folder.exists()
