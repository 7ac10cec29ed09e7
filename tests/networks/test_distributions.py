import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.networks import TanhMixture, TanhNormal, repeated


def test_log_densities_agree_with_a_histogram_of_the_samples():
    count = 400_000
    policy = TanhNormal(jnp.full((count, 1), 0.4), jnp.full((count, 1), -0.5))
    actions, log_probs = map(np.ravel, policy.sample(jax.random.key(0)))
    for centre in (-0.5, 0.0, 0.4, 0.8):
        near = np.abs(actions - centre) < 0.02
        np.testing.assert_allclose(np.exp(log_probs[near]).mean(), near.mean() / 0.04, rtol=0.05)


def test_a_saturated_mean_has_the_exact_gradient():
    def log_prob(mean):
        return TanhNormal(mean, jnp.full(2, -3.0)).sample(jax.random.key(0))[1]

    # Far out, log(1 - tanh(x)²) falls as -2|x|.
    np.testing.assert_allclose(jax.grad(log_prob)(jnp.array([20.0, -20.0])), [2, -2])


@pytest.mark.parametrize("groups", [1, 2], ids=["joint", "per dimension"])
def test_a_mixture_samples_from_its_own_density(groups):
    def mixture(count):
        rng, shape = np.random.default_rng(0), (groups, 3, 2 // groups)
        fields = (
            rng.normal(size=shape[:2]),
            rng.normal(0, 0.6, shape),
            rng.uniform(-1.2, -0.8, shape),
        )
        return TanhMixture(*(repeated(jnp.float32(x), count) for x in fields))

    actions, log_probs = mixture(100_000).sample(jax.random.key(0))
    inside = np.abs(actions).max(1) < 0.99
    again = mixture(100_000).log_prob(actions)
    np.testing.assert_allclose(again[inside], log_probs[inside], atol=1e-3)
    centres = np.linspace(-1, 1, 201)[:-1] + 0.005
    grid = np.stack(np.meshgrid(centres, centres, indexing="ij"), -1).reshape(-1, 2)
    masses = np.exp(mixture(len(grid)).log_prob(grid)).reshape(4, 50, 4, 50).sum((1, 3)) * 0.01**2
    counts, *_ = np.histogram2d(*np.array(actions).T, bins=4, range=[(-1, 1)] * 2)
    np.testing.assert_allclose(counts / 100_000, masses, atol=0.005)
