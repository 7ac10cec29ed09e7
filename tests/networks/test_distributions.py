import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.networks import TanhNormal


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
