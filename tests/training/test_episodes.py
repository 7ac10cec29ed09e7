"""What reaches the buffer and the log when episodes end."""

from typing import ClassVar

import numpy as np
import pytest

import jaxrl
from jaxrl.training.evaluators import host as host_evaluator
from tests import toys
from tests.envs.test_host import one_episode, step_of
from tests.support import assert_same_outcome, train, transitions


def stored(folder, seed):
    """(observation, next observation, mask, done) for each transition."""
    rows = transitions(folder, seed)
    names = ("observations", "next_observations", "masks", "dones")
    return [tuple(row) for row in np.column_stack([rows[name] for name in names]).tolist()]


@pytest.mark.parametrize("env_name", ["tests.toys:Clock", "tests.jax_toys:JaxClock"])
def test_a_time_limit_stores_the_last_observation_with_mask_1(folder, env_name):
    train(folder, env_name=env_name, max_episode_steps=3, max_steps=15)
    assert stored(folder, 0) == [(0, 1, 1, 0), (1, 2, 1, 0), (2, 3, 1, 1)] * 5


def test_a_termination_in_jax_stores_mask_0(folder):
    train(folder, env_name="tests.jax_toys:JaxClock", env_kwargs={"length": 3}, max_steps=15)
    assert stored(folder, 0) == [(0, 1, 1, 0), (1, 2, 1, 0), (2, 3, 0, 1)] * 5


def test_seeds_whose_episodes_end_at_different_steps(folder):
    lengths = {"lengths": {"0": 3, "1": 5}}
    results = train(
        folder, env_name="tests.toys:Clock", env_kwargs=lengths, max_steps=15, log_interval=15
    )
    for seed, length in ((0, 3), (1, 5)):
        episode = [(t, t + 1, t + 1 < length, t + 1 == length) for t in range(length)]
        assert stored(folder, seed) == episode * (15 // length)
        (row,) = results.runs[seed].rows
        assert (row["step"], row["episodes"], row["train_return"]) == (15, 15 // length, length)


def test_evaluation_runs_to_the_environments_own_limit(folder):
    results = train(
        folder,
        env_name="tests.toys:Clock",
        env_kwargs={"limit": 1234},
        max_steps=15,
        eval_interval=15,
    )
    assert results.returns.tolist() == [[1234], [1234]]
    assert (folder / "0.txt").read_text() == "15 1234.0\n"


def test_evaluation_in_jax_scores_the_deterministic_policy(folder):
    results = train(folder, env_name="tests.jax_toys:JaxClock", max_steps=15, eval_interval=15)
    for seed in (0, 1):
        actions = jaxrl.load_policy(folder, seed)(np.arange(5.0)[:, None])
        assert results.returns[seed, 0] == pytest.approx(actions.sum(), rel=1e-6)


def test_episodes_played_in_rounds_give_the_same_scores(tmp_path, monkeypatch):
    settings = {"max_steps": 10, "eval_interval": 10, "eval_episodes": 5}
    together = train(tmp_path / "together", **settings)
    monkeypatch.setattr(host_evaluator, "ENVIRONMENTS_PER_PROCESS", 4)
    in_rounds = train(tmp_path / "rounds", **settings)
    for name in ("return", "return_std", "length"):
        np.testing.assert_array_equal(in_rounds.curves(name)[1], together.curves(name)[1])


def test_an_evaluation_that_never_ends_is_given_up(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(host_evaluator, "MOST_STEPS", 5)
    settings = {"env_name": "tests.toys:Clock", "max_steps": 10, "eval_interval": 10}
    assert train(tmp_path / "endless", **settings).steps.size == 0
    assert "went on for 5 steps. Give --max_episode_steps" in capsys.readouterr().err
    assert train(tmp_path / "long", max_episode_steps=8, **settings).returns.tolist() == [[8], [8]]


@pytest.mark.parametrize("env_name", ["walker-walk", "reacher-hard", "HalfCheetah-v5"])
def test_a_checkpoint_at_step_137_of_an_episode(tmp_path, env_name):
    settings = {"env_name": env_name, "seeds": (0,), "algo": "ddpg", "hidden_dims": ()}
    settings |= {"start_training": 2000, "replay_buffer_size": 1010, "eval_interval": 0}
    for name, steps in (("straight", 1010), ("resumed", 137), ("resumed", 1010)):
        train(tmp_path / name, max_steps=steps, checkpoint_freq=0, **settings)
    assert_same_outcome(tmp_path / "straight", tmp_path / "resumed", seeds=[0])
    rows = transitions(tmp_path / "resumed", 0)
    assert (np.flatnonzero(rows["dones"]).tolist(), rows["masks"].min()) == ([999], 1)


def test_a_dm_control_episode_that_ends_with_discount_0_stores_mask_0():
    episodes = one_episode("tests.envs.test_host:falling_cartpole", seed=0)
    episodes.start([0])
    assert [step_of(episodes, np.zeros((1, 1))).masks[0] for _ in range(4)] == [1, 1, 0, 1]


class Noting(toys.Drift):
    seeds: ClassVar[list[int]] = []

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        return super().reset(seed=seed)


def test_no_episode_is_shared_between_launches_or_with_evaluation(tmp_path):
    for first in (0, 2):
        train(tmp_path / str(first), env_name=Noting, seeds=(first, first + 1))
    played = [seed for seed in Noting.seeds if seed > 1]  # 0 and 1 only try the environment
    assert len(set(played)) == len(played) >= 4 * (300 // 60 + 3 * 2)


class Succeeding(toys.Drift):
    def step(self, action):
        return *super().step(action)[:4], {"is_success": np.True_}


def test_the_usual_flag_of_success_is_logged(folder):
    assert train(folder, env_name=Succeeding, max_steps=100).curves("env/is_success")[
        1
    ].tolist() == [[1], [1]]
