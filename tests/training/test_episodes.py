"""What reaches the buffer and the log when episodes end."""

import numpy as np
import pytest

import jaxrl
from jaxrl.training.evaluators import host as host_evaluator
from tests.support import train, transitions


def stored(folder, seed):
    """(observation, next observation, mask, done) for each transition."""
    rows = transitions(folder, seed)
    names = ("observations", "next_observations", "masks", "dones")
    return [tuple(row) for row in np.column_stack([rows[name] for name in names]).tolist()]


@pytest.mark.parametrize("env_name", ["tests.toys:Clock", "tests.toys:JaxClock"])
def test_a_time_limit_stores_the_last_observation_with_mask_1(folder, env_name):
    train(folder, env_name=env_name, max_episode_steps=3, max_steps=15)
    assert stored(folder, 0) == [(0, 1, 1, 0), (1, 2, 1, 0), (2, 3, 1, 1)] * 5


def test_a_termination_in_jax_stores_mask_0(folder):
    train(folder, env_name="tests.toys:JaxClock", env_kwargs={"length": 3}, max_steps=15)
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
    results = train(folder, env_name="tests.toys:JaxClock", max_steps=15, eval_interval=15)
    for seed in (0, 1):
        actions = jaxrl.load_policy(folder, seed)(np.arange(5.0)[:, None])
        assert results.returns[seed, 0] == pytest.approx(actions.sum(), rel=1e-6)


def test_episodes_played_in_rounds_give_the_same_scores(tmp_path, monkeypatch):
    settings = {"max_steps": 10, "eval_interval": 10, "eval_episodes": 5}
    together = train(tmp_path / "together", **settings)
    monkeypatch.setattr(host_evaluator, "MOST_ENVIRONMENTS", 4)
    in_rounds = train(tmp_path / "rounds", **settings)
    for name in ("return", "return_std", "length"):
        np.testing.assert_allclose(in_rounds.curves(name)[1], together.curves(name)[1], rtol=1e-4)


def test_an_evaluation_that_may_never_end_says_so(folder, monkeypatch):
    monkeypatch.setattr(host_evaluator, "SUSPICIOUSLY_LONG", 5)
    with pytest.warns(UserWarning, match="--max_episode_steps"):
        train(folder, max_steps=10, eval_interval=10)
