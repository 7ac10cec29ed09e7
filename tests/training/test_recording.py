import minari
import numpy as np
import pytest

import jaxrl
from jaxrl import cli
from jaxrl.datasets import read_dataset
from tests.support import bits, train, train_offline, transitions


def record(path, *words):
    assert cli.main(["record", str(path), *map(str, words)]) == 0
    return read_dataset(path)


def episodes(dataset):
    return [dataset.with_episodes([n]).transitions for n in range(len(dataset.lengths))]


def test_kept_checkpoints_of_all_seeds_take_turns(folder, tmp_path):
    train(folder, keep_interval=100, actor_lr=0.01)
    dataset = record(tmp_path / "data", "--run", folder, "--steps=100,300", "--episodes=4")
    players = [(0, 100), (0, 300), (1, 100), (1, 300)]
    for episode, player in zip(episodes(dataset), players, strict=True):
        expected = jaxrl.load_policy(folder, *player)(episode.observations)
        np.testing.assert_allclose(episode.actions, expected, atol=1e-5)
        assert episode.masks[-1] == (np.abs(episode.next_observations[-1]).max() <= 1)
    assert dataset.env_name == "tests.toys:Drift"


@pytest.mark.parametrize("noise", ["--explore", "--noise=0.1", "--epsilon=0.5"])
def test_noise_follows_the_seed(folder, tmp_path, noise):
    train(folder, max_steps=10)
    words = ("--run", folder, "--seeds=1", "--episodes=2", noise)
    first, again, other = (
        record(tmp_path / name, *words, "--episode_seed", seed).transitions
        for name, seed in (("a", 0), ("b", 0), ("c", 1))
    )
    assert bits(first._asdict()) == bits(again._asdict()) != bits(other._asdict())
    assert np.abs(first.actions - jaxrl.load_policy(folder, 1)(first.observations)).max() > 0.01


def test_a_random_policy_in_the_environments_units(tmp_path):
    dataset = record(tmp_path / "data", "--env_name=Pendulum-v1", "--episodes=5")
    counts, _ = np.histogram(dataset.transitions.actions, bins=4, range=(-2, 2))
    np.testing.assert_allclose(counts, 250, atol=50)
    assert (dataset.lengths.tolist(), dataset.summary()["terminals"]) == ([200] * 5, 0)
    assert len(set(dataset.returns)) == 5
    assert (
        minari.MinariDataset(tmp_path / "data/data").recover_environment().spec.id == "Pendulum-v1"
    )


def test_a_jax_environment(tmp_path):
    rows = record(
        tmp_path / "data", "--env_name=tests.jax_toys:JaxClock", "--episodes=1"
    ).transitions
    assert rows.next_observations.ravel().tolist() == [1, 2, 3, 4, 5]
    np.testing.assert_allclose(rows.rewards, rows.actions[:, 0], rtol=1e-6)


def test_discrete_data_train_a_discrete_policy_that_plays(folder, tmp_path):
    dataset = record(tmp_path / "data", "--env_name=CartPole-v1", "--episodes=5")
    assert (set(dataset.transitions.actions.ravel()), dataset.summary()["terminals"]) == ({0, 1}, 5)
    results = train_offline(folder, tmp_path / "data", algo="discrete_cql", env_name="CartPole-v1")
    assert (results.returns >= 8).all()
    played = record(tmp_path / "more", "--run", folder, "--seeds=0", "--episodes=1").transitions
    actions = jaxrl.load_policy(folder, 0)(played.observations)
    assert actions.tolist() == played.actions.ravel().tolist()


def test_pooled_replay_buffers_are_named(folder, tmp_path, capsys):
    train(folder, max_steps=10)
    assert record(tmp_path / "all", "--run", folder, "--replay").lengths.sum() == 20
    assert "pools the replay buffers of sac's seeds 0, 1. For one" in capsys.readouterr().err
    stored = minari.MinariDataset(tmp_path / "all" / "data").storage.metadata
    assert stored["description"].endswith("the replay buffers of sac's seeds 0, 1.")
    assert record(tmp_path / "one", "--run", folder, "--replay", "--seeds=1").lengths.sum() == 10
    assert not capsys.readouterr().err


def test_a_replay_buffer_that_has_wrapped(folder, tmp_path):
    train(folder)
    rows = record(tmp_path / "data", "--run", folder, "--replay", "--seeds=1").transitions
    stored = transitions(folder, 1)
    stored["dones"][-1] = 1
    assert len(rows.rewards) == 250
    assert bits(rows._asdict()) == bits(stored)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "Give --env_name"),
        ("--env_name Pendulum-v1 --explore", "--explore needs a result folder"),
        ("--run {} --replay --episodes 3", "--episodes would have no effect"),
        ("--run {} --steps 7", "no checkpoint at step 7"),
        ("--run {} --env_name Pendulum-v1", "Check --env_name"),
        ("--run {}/seed_0", "not a result folder"),
        ("--run {} --episode 3", "Did you mean '--episodes'"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(folder, tmp_path, capsys, words, message):
    train(folder, max_steps=0)
    assert cli.main(["record", str(tmp_path / "data"), *words.format(folder).split()]) == 2
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["results"]
