"""Euler's method, and the noise that observations seed."""

import jax
import numpy as np
import pytest
from scipy import stats

from jaxrl.networks.flows import follow_flow, noise_for

ROWS = 4096
NEIGHBOURS = (np.float32(1).view(np.uint32) + np.arange(ROWS, dtype=np.uint32)).view(np.float32)
OBSERVATIONS = {
    "one bit apart": np.stack([NEIGHBOURS, np.ones(ROWS)], 1),
    "a grid": np.indices((64, 64)).reshape(2, -1).T,
    "signs": 1 - 2 * np.indices((2,) * 12).reshape(12, -1).T,
}


def test_the_flow_takes_eulers_steps_from_time_0():
    assert follow_flow(lambda s, x, t: s * x, 2.0, 1.0, 10) == pytest.approx(1.2**10)
    assert follow_flow(lambda s, x, t: t, None, 0.0, 10) == pytest.approx(0.45)


@pytest.mark.parametrize("kind", OBSERVATIONS)
def test_different_observations_get_independent_standard_normal_noise(kind):
    noise = np.asarray(noise_for(OBSERVATIONS[kind], 2))
    assert len(np.unique(noise, axis=0)) == ROWS
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-3
    correlations = np.corrcoef(np.hstack([noise[1:], noise[:-1]]).T)
    np.testing.assert_allclose(correlations, np.eye(4), atol=4 / np.sqrt(ROWS))


def test_an_observation_gets_the_same_noise_in_any_batch():
    observations = np.random.default_rng(0).normal(size=(2, 3, 5))
    noise = jax.jit(noise_for, static_argnums=1)(observations, 4)
    np.testing.assert_allclose(noise[1, 2], noise_for(observations[1, 2], 4), rtol=1e-6)
