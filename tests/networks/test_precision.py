import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.networks.precision import bfloat16_matmuls


def test_a_dense_layer_rounds_its_operands_both_ways_and_sums_in_float32():
    rng = np.random.default_rng(0)
    shapes = [(50, 30), (30, 20), (20,), (50, 20)]
    inputs, kernel, bias, slopes = (rng.normal(size=x).astype(np.float32) for x in shapes)

    @jax.jit
    def both_ways(params, inputs):
        with bfloat16_matmuls():
            outputs, back = jax.vjp(nn.Dense(20).apply, {"params": params}, inputs)
            return outputs, *back(slopes)

    outputs, by_params, by_inputs = both_ways({"kernel": kernel, "bias": bias}, inputs)
    x, w, g = (array.astype(jnp.bfloat16).astype(float) for array in (inputs, kernel, slopes))
    # Rounding moves these by about 0.01.
    np.testing.assert_allclose(outputs, x @ w + bias, atol=2e-5)
    np.testing.assert_allclose(by_inputs, g @ w.T, atol=2e-5)
    np.testing.assert_allclose(by_params["params"]["kernel"], x.T @ g, atol=2e-5)
    np.testing.assert_allclose(by_params["params"]["bias"], slopes.sum(0), atol=2e-5)
