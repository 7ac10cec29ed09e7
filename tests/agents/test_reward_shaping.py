"""Scaled, shifted and normalised rewards. The oracles check the updates that use them."""

import json

import jax
import numpy as np
import pytest

from jaxrl import Batch, Spec, UserError
from jaxrl.agents import AGENTS, make_agent
from jaxrl.config import load_config
from jaxrl.launch.experiment import Experiment
from jaxrl.testing.checks import example_state
from tests.support import (
    OFFLINE,
    TINY,
    assert_same_outcome,
    bits,
    random_columns,
    save_npz,
    train_offline,
    weights,
)

WITH_CRITIC = [
    algo for algo, cls in AGENTS.items() if cls.needs_dataset and hasattr(cls, "discount")
]


def episodes(*rewards):
    dones = np.concatenate([np.arange(len(x)) == len(x) - 1 for x in rewards])
    return Batch(None, None, np.concatenate(rewards, dtype=np.float32), None, dones, None)


def experiment(dataset, **changes):
    return Experiment.create(load_config(OFFLINE, {"dataset": dataset, **changes}))


@pytest.mark.parametrize("algo", WITH_CRITIC)
def test_rewards_are_normalised_then_scaled_then_shifted(algo):
    agent = make_agent(algo, {"normalize_rewards": True, "reward_scale": 3, "reward_bias": -1})
    agent = agent.with_return_range(episodes([100, 200], [-50], [150, 150, 150]))
    assert agent.return_range == 500
    bonus = 5 if algo == "fisher_brc" else 0
    assert agent.shape_rewards(np.array([0.0, 1.0])).tolist() == [bonus - 1, bonus + 5]


@pytest.mark.parametrize("algo", WITH_CRITIC)
def test_a_shift_is_refused_with_n_step_but_a_scale_is_not(algo, tmp_path):
    columns = random_columns(discrete=AGENTS[algo].discrete)
    dataset = save_npz(tmp_path / "data.npz", columns)
    shared = {"algo": algo, "env_name": None, "n_step": 3}
    shared |= {"reward_bonus": 0} if algo == "fisher_brc" else {}
    assert experiment(dataset, reward_scale=2, **shared).agent.shape_rewards(1.0) == 2
    with pytest.raises(UserError, match="n_step"):
        experiment(dataset, reward_bias=-1, **shared)


@pytest.mark.parametrize("rewards", [[[1, 2]], [[0, 0], [0]], [[0.1, 0.2], [0.3]]])
def test_equal_returns_cannot_be_normalised(rewards):
    with pytest.raises(UserError, match="every training episode's return is"):
        make_agent("iql", {"normalize_rewards": True}).with_return_range(episodes(*rewards))


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["td3_bc", "crr"])
def test_a_subclass_that_shapes_rewards_itself_is_not_shaped_twice(algo):
    class Doubling(AGENTS[algo]):
        def shape_rewards(self, rewards):
            return 2 * rewards

    class DoublingItself(Doubling):
        def update(self, state, batch, key, step):
            shaped = batch._replace(rewards=self.shape_rewards(batch.rewards))
            return super().update(state, shaped, key, step)

    def critic_loss(agent):
        spec, key = Spec.create(2, [-1.0], [1.0]), jax.random.key(0)
        batch = spec.blank_batch(2)._replace(rewards=np.full(2, 50, np.float32))
        return agent.update(agent.init(key, spec), batch, key, 0)[1]["critic_loss"]

    small = {"hidden_dims": (4,)}
    expected = jax.jit(critic_loss)(AGENTS[algo](**small, reward_scale=2.0))
    for cls in (Doubling, DoublingItself):
        assert jax.jit(critic_loss)(cls(**small)) == pytest.approx(expected)
    assert "Call shape_rewards on them first" in DoublingItself().caveat(1000)
    assert [cls().caveat(1000) for cls in (AGENTS[algo], Doubling)] == [None, None]


def test_without_a_dataset_the_range_must_be_given():
    agent = make_agent("iql", {"normalize_rewards": True})
    with pytest.raises(UserError, match="return_range"):
        agent.with_return_range(None)
    assert agent.replace(return_range=250.0).with_return_range(None).shape_rewards(1.0) == 4


def test_a_range_that_nothing_would_use_is_refused():
    with pytest.raises(UserError, match="only for normalize_rewards"):
        make_agent("iql", {"return_range": 5})
    with pytest.raises(UserError, match="num_target_critics"):  # the other base's check still runs
        make_agent("cql", {"num_target_critics": 3})


def test_the_range_comes_from_the_training_episodes_alone(tmp_path):
    dataset = save_npz(tmp_path / "data.npz", random_columns())
    made = experiment(dataset, normalize_rewards=True, n_trajectories=2, validation_fraction=0.5)
    first, second = np.unique(made.data.training.on_host().rewards)
    assert made.agent.return_range == 20 * (second - first) < 180
    assert Experiment.create(made.config).agent == made.agent  # as a cluster's job makes it


def test_normalised_training_is_recorded_resumes_and_equals_the_scale_by_hand(tmp_path):
    columns = random_columns(episodes=6)  # the returns are 0, 20, ... 100
    dataset = save_npz(tmp_path / "data.npz", columns)
    shaping = {"normalize_rewards": True, "reward_bias": -1}
    results = train_offline(tmp_path / "whole", dataset, **shaping)
    config = json.loads((tmp_path / "whole" / "config.json").read_text())
    assert config["hyperparameters"]["return_range"] == 100
    logged = results.curves("r")[1]
    assert logged.min() >= 0
    assert logged.max() <= 5

    for steps in (130, 300):
        train_offline(tmp_path / "resumed", dataset, max_steps=steps, **shaping)
    assert_same_outcome(tmp_path / "whole", tmp_path / "resumed")

    by_hand = save_npz(tmp_path / "shaped.npz", columns | {"rewards": 10 * columns["rewards"] - 1})
    same = train_offline(tmp_path / "by_hand", by_hand, normalize_rewards=True, return_range=1000)
    assert bits(weights(tmp_path / "by_hand", 0)) == bits(weights(tmp_path / "whole", 0))
    assert same.returns.tolist() == results.returns.tolist()


def test_an_online_agent_is_told_which_agents_shape_rewards(dataset):
    with pytest.raises(UserError, match=r"for sac\. These agents have it: td3_bc, cql, iql"):
        experiment(dataset, algo="sac", reward_bias=-1)


def test_going_on_online_with_other_rewards_gets_a_note(folder, dataset, capsys):
    train_offline(folder, dataset, max_steps=0, reward_bias=-1)

    def notes(**changes):
        capsys.readouterr()
        Experiment.create(load_config(TINY, {"init_from": folder, **changes})).beginning()
        return capsys.readouterr().err

    assert "reward_bias -1.0 to 0.0" in notes(algo="td3")
    assert not notes(algo="td3_bc", reward_bias=-1)


@pytest.mark.parametrize(("changes", "floor"), [({}, -5), ({"min_log_std": -10}, -10)])
def test_iqls_deviation_has_a_floor(changes, floor):
    actor = example_state(make_agent("iql", {"hidden_dims": (5, 4), **changes}))["actor"]
    actor.params["log_std"] = np.float32([-20, -1])
    assert actor(np.zeros(3, np.float32)).log_std.tolist() == [floor, -1]
