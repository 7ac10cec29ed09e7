"""Promises 1, 3 and 4: a run depends on its seed and its settings, and on nothing else."""

import jax
import numpy as np
import pytest

from jaxrl import load_policy
from jaxrl.jobs import job
from jaxrl.streams import Stream, stream_key, stream_seed
from tests.support import assert_same_outcome, bits, train, transitions, weights

ENVIRONMENTS = ["tests.toys:Drift", "tests.jax_toys:JaxDrift"]


@pytest.mark.parametrize("env_name", ENVIRONMENTS)
def test_results_follow_the_seed_whatever_its_slot_and_neighbours(tmp_path, env_name):
    for name, seeds in {"a": (0, 1), "swapped": (1, 0), "alone": (1,), "crowd": (5, 6, 1)}.items():
        train(tmp_path / name, env_name=env_name, seeds=seeds)
    assert_same_outcome(tmp_path / "a", tmp_path / "swapped")
    assert_same_outcome(tmp_path / "a", tmp_path / "alone", seeds=[1])
    assert_same_outcome(tmp_path / "a", tmp_path / "crowd", seeds=[1])


@pytest.mark.parametrize("env_name", ENVIRONMENTS)
def test_seeds_start_from_different_observations_actions_and_weights(folder, env_name):
    train(folder, env_name=env_name, max_steps=10)
    first, second = (transitions(folder, seed) | weights(folder, seed) for seed in (0, 1))
    for name in ("observations", "actions", "actor/params/mean/kernel"):
        assert not np.isin(first[name], second[name]).any()


def test_no_two_seeds_or_streams_share_a_draw():
    draws = [(seed, x, n) for seed in (0, 1, 42, 2**32 - 1) for x in Stream for n in range(4)]
    keys = {tuple(np.array(jax.random.key_data(stream_key(np.uint32(a), *b)))) for a, *b in draws}
    assert len(keys) == len({stream_seed(*draw) for draw in draws}) == len(draws)


@pytest.mark.parametrize("env_name", ENVIRONMENTS)
@pytest.mark.parametrize(
    "watching",
    [{"eval_interval": 70}, {"eval_interval": 0}, {"log_interval": 7, "checkpoint_freq": 33}],
    ids=str,
)
def test_watching_changes_nothing(tmp_path, env_name, watching):
    train(tmp_path / "a", env_name=env_name)
    train(tmp_path / "b", env_name=env_name, **watching)
    for seed in (0, 1):
        assert bits(weights(tmp_path / "a", seed)) == bits(weights(tmp_path / "b", seed))


@pytest.mark.parametrize(
    "layout", [{"workers": 2}, {"env_workers": 2}, {"background_eval": True}], ids=str
)
def test_where_the_work_is_done_changes_nothing(tmp_path, layout):
    train(tmp_path / "a", seeds=(0, 1, 2))
    train(tmp_path / "b", seeds=(0, 1, 2), **layout)
    assert_same_outcome(tmp_path / "a", tmp_path / "b", seeds=(0, 1, 2))


def test_the_layout_of_a_gpu_trains_and_resumes_here(tmp_path, monkeypatch):
    """With its code too: a count of updates known when compiling, and no `cond` on logging."""
    train(tmp_path / "cpu", overlap=True, max_steps=60)
    monkeypatch.setattr(job, "is_accelerated", lambda: True)
    train(tmp_path / "plain", overlap=True, seeds=(0, 1, 2), keep_interval=60)
    for stop in (137, 300):
        layout = {"overlap": True, "env_workers": 2, "background_eval": True}
        train(tmp_path / "spread", seeds=(2, 1, 0), max_steps=stop, **layout)
    assert_same_outcome(tmp_path / "plain", tmp_path / "spread", seeds=(0, 1, 2))
    ours, theirs = (load_policy(tmp_path / x, 0, step=60).state for x in ("plain", "cpu"))
    for pair in zip(*map(jax.tree.leaves, (ours, theirs)), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-5)


def test_each_reset_gives_new_weights_and_keeps_the_buffer(tmp_path):
    # With no learning, the weights are those of the last reset.
    frozen = {"actor_lr": 0, "resets": True, "reset_interval": 50}
    kernels = []
    for steps in (100, 101, 200, 201):
        train(tmp_path / "a", max_steps=steps, **frozen)
        kernels.append(weights(tmp_path / "a", 0)["actor/params/mean/kernel"].tobytes())
    assert kernels[1] == kernels[2]
    assert len(set(kernels)) == 3
    saved = weights(tmp_path / "a", 0)
    assert {
        n for net in ("actor", "critic", "temp") for n in saved[f"{net}/opt_state/0/count"]
    } == {1}
    assert saved["temp/params/log_temp"] == pytest.approx(0, abs=4e-4)
    train(tmp_path / "b", max_steps=100, actor_lr=0)
    kept, expected = (transitions(tmp_path / name, 0)["observations"] for name in "ab")
    np.testing.assert_array_equal(kept[:100], expected)
