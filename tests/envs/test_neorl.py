"""NeoRL's adapter, against a stand-in checkout. test_neorl_checkout.py uses the real one."""

import random
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from jaxrl import UserError
from jaxrl.datasets import read_dataset
from jaxrl.envs import Pixels, env_maker, neorl
from tests import support
from tests.envs.neorl_stand_in import write_checkout


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    monkeypatch.setenv(neorl.VARIABLE, str(write_checkout(tmp_path / "checkout")))
    return tmp_path / "checkout"


def play(env, seed, action=0.5, meanwhile=lambda: None):
    """Returns an episode's observations and rewards."""
    observations, rewards, done = [env.reset(seed).tolist()], [], False
    while not done:
        meanwhile()
        observation, reward, terminated, done, _ = env.step(np.float32([action]))
        assert not terminated
        observations.append(observation.tolist())
        rewards.append(reward)
    return observations, rewards


def global_draws():
    return np.random.random(), random.random()  # noqa: NPY002


def seed_globally():
    np.random.seed(5)  # noqa: NPY002
    random.seed(5)


@pytest.mark.parametrize(
    ("name", "kwargs", "steps"),
    [("ib", {}, 7), ("citylearn", {}, 6), ("finance", {}, 5), ("finance", {"period": "trade"}, 3)],
)
def test_episodes_end_at_a_known_time_limit_and_get_no_notes(name, kwargs, steps):
    make_env, notes = env_maker(f"neorl/{name}", kwargs), []
    assert make_env.try_out(notes.append).time_limit == steps == len(play(make_env(), 0)[1])
    assert not notes


@pytest.mark.parametrize("name", ["neorl/ib", "neorl/citylearn"])
def test_an_episode_follows_from_its_seed_whatever_else_draws(name):
    env, other = env_maker(name)(), env_maker(name)()
    alone = [play(env, seed) for seed in range(4)]
    assert all(episode != alone[0] for episode in alone[1:])
    assert play(env, 0, meanwhile=lambda: (play(other, 1), global_draws())) == alone[0]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda seed: play(env_maker(name)(), seed), range(4))) == alone


@pytest.mark.parametrize("name", neorl.NAMES)
def test_nothing_leaks_into_the_process_or_the_checkout(name, checkout):
    make_env = env_maker(name)
    import pandas  # noqa: F401  (its own imports are not in question)

    seed_globally()
    expected, modules = global_draws(), set(sys.modules)
    path, files = list(sys.path), support.contents(checkout)
    seed_globally()
    play(make_env(), 3)
    assert global_draws() == expected
    assert not {x.partition(".")[0] for x in set(sys.modules) - modules} & {"gym", "neorl"}
    assert not hasattr(np, "float")
    assert (sys.path, support.contents(checkout)) == (path, files)


def test_citylearn_takes_actions_unscaled_whatever_bounds_it_declares():
    free, clipped = (env_maker("neorl/citylearn", {"clip_actions": x})() for x in (False, True))
    assert (free.spec.action_low, free.spec.action_high) == ((-1,), (1,))
    assert [play(env, 0, action=0.75)[0][1][1] for env in (free, clipped)] == [0.75, 0.25]


@pytest.mark.parametrize(("kwargs", "zones"), [({}, {1, 2, 3, 4, 5}), ({"zones": [4, 2]}, {2, 4})])
def test_citylearn_draws_from_the_chosen_zones_and_gets_unspoilt_tables(kwargs, zones):
    env = env_maker("neorl/citylearn", kwargs)()
    assert {env.reset(seed)[0] / 10 for seed in range(50)} == zones


def test_money_is_counted_in_double_precision():
    assert play(env_maker("neorl/finance")(), 0, action=0.5)[1] == [0.5] * 5


@pytest.mark.parametrize(
    ("name", "file", "remedy"),
    [
        ("citylearn", "data/Climate_Zone_3/weather_data.csv", {"zones": [1, 2, 4, 5]}),
        ("finance", "train.csv", {"period": "trade"}),
    ],
)
def test_a_missing_file_is_named_with_a_remedy_that_works(checkout, name, file, remedy):
    (checkout / "neorl/neorl_envs" / name / file).unlink()
    with pytest.raises(UserError, match=file) as error:
        env_maker(f"neorl/{name}").try_out()
    assert str(remedy) in str(error.value)
    env_maker(f"neorl/{name}", remedy).try_out()


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("neorl/citylern", {}, "Did you mean 'neorl/citylearn'"),
        ("citylearn", {}, "Did you mean 'neorl/citylearn'"),
        ("neorl/citylearn", {"kwargs": {"zone": 1}}, "Did you mean 'zones'"),
        ("neorl/citylearn", {"kwargs": {"zones": [1, 6]}}, "some of 1 to 5"),
        ("neorl/citylearn", {"kwargs": {"zones": []}}, "some of 1 to 5"),
        ("neorl/finance", {"kwargs": {"period": "test"}}, "'train' or 'trade'"),
        ("neorl/ib", {"kwargs": {"folder": "elsewhere"}}, "has no options"),
        ("neorl/ib", {"pixels": Pixels()}, "Leave out --pixels"),
    ],
)
def test_mistakes_are_named(name, arguments, message):
    with pytest.raises(UserError, match=message):
        env_maker(name, **arguments).try_out()


def test_a_checkout_that_is_not_named_or_not_there_is_refused(checkout, monkeypatch):
    monkeypatch.setenv(neorl.VARIABLE, str(checkout / "neorl"))
    with pytest.raises(UserError, match="has no package neorl/neorl_envs/ib"):
        env_maker("neorl/ib")
    monkeypatch.delenv(neorl.VARIABLE)
    with pytest.raises(UserError, match="NEORL_CHECKOUT is not set"):
        env_maker("neorl/ib")


@pytest.mark.slow
def test_a_run_resumes_exactly_in_mid_episode_after_the_checkout_has_moved(
    tmp_path, checkout, monkeypatch
):
    support.train(tmp_path / "whole", env_name="neorl/ib", background_eval=True)
    support.train(tmp_path / "parts", env_name="neorl/ib", max_steps=100)
    monkeypatch.setenv(neorl.VARIABLE, str(checkout.rename(tmp_path / "moved")))
    support.train(tmp_path / "parts", env_name="neorl/ib", env_workers=1)
    support.assert_same_outcome(tmp_path / "whole", tmp_path / "parts")


def test_the_done_flags_of_neorls_files_are_time_limits(tmp_path):
    make_env = env_maker("neorl/ib")
    observations, rewards = map(
        np.float32, zip(*(play(make_env(), x) for x in (0, 1)), strict=True)
    )
    columns = {
        "obs": observations[:, :-1].reshape(14, 2),
        "next_obs": observations[:, 1:].reshape(14, 2),
        "action": np.full((14, 1), 0.5, np.float32),
        "reward": rewards.reshape(14, 1),
        "done": np.float32(np.arange(14) % 7 == 6)[:, None],
        "index": np.float32([7, 14]),
    }
    np.savez(tmp_path / "ib-high-2-train.npz", **columns)
    limit = make_env.try_out().time_limit
    dataset = read_dataset(str(tmp_path / "ib-high-2-train.npz"), time_limit=limit)
    assert dataset.transitions.masks.tolist() == [1] * 14
