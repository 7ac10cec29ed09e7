"""What must hold for every built-in agent."""

import dataclasses

import jax
import numpy as np
import pytest

from jaxrl import Batch, Spec
from jaxrl.agents import AGENTS, make_agent
from jaxrl.config import load_config
from jaxrl.training.named_arrays import from_named, to_named
from tests.agents import oracle

pytestmark = pytest.mark.parametrize("algo", AGENTS)

SPEC = Spec.create(3, [-1, -1], [1, 1])
update = jax.jit(lambda agent, *inputs: agent.update(*inputs))
init = jax.jit(lambda agent, seed: agent.init(jax.random.key(seed), SPEC))


def small_agent(algo):
    # No two of these are equal, so that a mix-up shows.
    rates = {"actor_lr": 0.01, "critic_lr": 0.02, **({"temp_lr": 0.03} if algo == "sac" else {})}
    return make_agent(algo, {"hidden_dims": (5, 4), "discount": 0.9, "tau": 0.3, **rates})


def random_batch(rng, size=16):
    fields = (
        rng.normal(size=(size, 3)),
        rng.uniform(-1, 1, (size, 2)),
        rng.normal(size=size),
        rng.integers(2, size=size),
        rng.integers(2, size=size),
        rng.normal(size=(size, 3)),
    )
    return Batch(*(field.astype(np.float32) for field in fields))


def test_updates_match_numpy(algo):
    agent, rng = small_agent(algo), np.random.default_rng(0)
    state = init(agent, 0)
    # Away from the start, where targets equal their networks and biases sit on the ReLU's kink.
    start = {
        name: x if "opt_state" in name else (0.5 * x + rng.normal(0, 0.2, x.shape)).astype(x.dtype)
        for name, x in to_named(state).items()
    }
    state = from_named(state, start)
    expected = {name: np.array(x, float) for name, x in start.items()}
    for step in range(3):
        batch, key = random_batch(rng), jax.random.key(step)
        state, metrics = update(agent, state, batch, key, step)
        for name, value in oracle.UPDATES[algo](agent, expected, batch, key, step).items():
            assert metrics[name] == pytest.approx(value, rel=1e-4, abs=1e-6), name
        for name, value in to_named(state).items():
            np.testing.assert_allclose(value, expected[name], 1e-3, 1e-5, err_msg=name)


def test_kernels_start_orthogonal_and_targets_as_copies(algo):
    weights = to_named(init(small_agent(algo), 0))
    for name, value in weights.items():
        if "/target/" in name:
            np.testing.assert_array_equal(value, weights[name.replace("target", "params")])
        elif "/params/" in name and name.endswith("kernel"):
            gain = 1 if "log_std" in name else np.sqrt(2)
            np.testing.assert_allclose(np.linalg.svd(value, compute_uv=False), gain, rtol=1e-5)
        else:
            assert not value.any(), name


def test_exploration_is_bounded_and_follows_the_key(algo):
    agent = small_agent(algo)
    state = init(agent, 0)
    observations = np.random.default_rng(0).normal(0, 3, (200, 3)).astype(np.float32)
    explore = jax.jit(lambda seed: agent.explore(state, observations, jax.random.key(seed)))
    assert explore(0).shape == (200, 2)
    assert np.abs(explore(0)).max() <= 1
    assert np.array_equal(explore(0), explore(0))
    assert not np.array_equal(explore(0), explore(1))


def test_saturated_actions_give_finite_updates(algo):
    agent, batch = small_agent(algo), random_batch(np.random.default_rng(0))
    state = init(agent, 0)
    head = state["actor"].params["mean" if algo == "sac" else "action"]
    head["bias"] = np.array([20, -20], np.float32)
    batch = batch._replace(actions=np.sign(batch.actions))
    results = update(agent, state, batch, jax.random.key(0), 1)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(results))


def test_default_config_lists_every_field_at_its_default(algo):
    config = load_config(f"{algo}_default", {})
    assert config.algo == algo
    assert config.hyperparameters == {x.name: x.default for x in dataclasses.fields(AGENTS[algo])}
