import jax
import numpy as np
import pytest

from jaxrl import Spec
from jaxrl.agents import OAC, SAC
from jaxrl.training.named_arrays import to_named
from tests.agents import oracle
from tests.plasticity.networks import random_state

AGENT = OAC(hidden_dims=(5, 4), beta_ub=2.0, delta=3.0)
STATE = jax.tree.map(
    lambda x: x / 2 if x.dtype.kind == "f" else x,
    random_state(AGENT, 3, Spec.create(3, [-1, -1], [1, 1])),
)
STATE["actor"].params["log_std"]["kernel"] *= 0.2
STATE["actor"].params["log_std"]["bias"] = np.float32([0.5, 0.8])
OBSERVATIONS = np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32)


def test_the_shift_has_its_closed_form_and_a_kl_of_delta():
    weights = {name: np.array(x, float) for name, x in to_named(STATE).items()}
    mean, std = oracle.gaussian_heads(weights, "actor/params", OBSERVATIONS)

    def upper_bound(mean):
        q1, q2 = (
            oracle.q(weights, f"critic/params/q{i}", OBSERVATIONS, np.tanh(mean)) for i in (1, 2)
        )
        return (q1 + q2) / 2 + 2.0 * abs(q1 - q2) / 2

    slopes = np.stack(
        [(upper_bound(mean + x) - upper_bound(mean - x)) / 2e-6 for x in 1e-6 * np.eye(2)], 1
    )
    lengths = np.sqrt((std**2 * slopes**2).sum(1, keepdims=True))
    optimistic = jax.jit(OAC.optimistic_policy)(AGENT, STATE, OBSERVATIONS)
    shift = np.array(optimistic.mean) - mean
    np.testing.assert_allclose(shift, np.sqrt(6) * std**2 * slopes / (lengths + 1e-5), 1e-3, 1e-5)
    np.testing.assert_allclose(np.exp(optimistic.log_std), std, rtol=1e-4)
    has_slope = lengths[:, 0] > 2e-3  # below that, the 1e-5 shortens the shift
    assert has_slope.sum() >= 10
    assert ((shift / std) ** 2).sum(1)[has_slope] / 2 == pytest.approx(3.0, rel=0.01)


def test_delta_0_gives_the_actions_of_sac():
    key, sac = jax.random.key(0), SAC(hidden_dims=(5, 4))
    theirs = sac.explore(STATE, OBSERVATIONS, key)
    np.testing.assert_array_equal(
        AGENT.replace(delta=0.0).explore(STATE, OBSERVATIONS, key), theirs
    )
    assert np.abs(AGENT.explore(STATE, OBSERVATIONS, key) - theirs).max() > 0.1
