"""An agent with categorical critics and weight projection, through the whole training loop."""

import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.plasticity import Intervention, Regularizer, weights_of, with_weights
from jaxrl.testing import check_agent
from tests.support import train, weights

ALGO = "examples.categorical_critic:CategoricalSAC"


class Inspect(Intervention):
    """Logs how far the interventions before it have left any unit's norm from 1."""

    def apply(self, state, fresh, context):
        kernels = [x for path, x in weights_of(state).items() if path.endswith("kernel")]
        norms = jnp.concatenate([jnp.linalg.norm(kernel, axis=0) for kernel in kernels])
        return state, {"error": abs(norms - 1).max()}


class Halve(Regularizer):
    def after_update(self, state, memory, context):
        return with_weights(state, {k: x / 2 for k, x in context.weights(state).items()}), memory


@pytest.mark.slow
def test_weights_keep_their_norm_through_interventions_and_regularizers(folder):
    interventions = {
        "halve": {"kind": f"{__name__}:Halve", "layers": "critic"},
        "shrink_perturb": {"at_steps": [50]},
        "then": {"kind": f"{__name__}:Inspect", "at_steps": [50]},  # they apply in name order
        # Every unit is recycled, which leaves the output layers with nothing but zeros.
        "redo": {"at_steps": [100], "threshold": 100.0},
    }
    results = train(folder, algo=ALGO, num_atoms=11, interventions=interventions, prioritized=True)
    assert results.curves("then/error")[1].max() < 1e-5
    assert results.curves("redo/recycled")[1].tolist() == [[3 * 8], [3 * 8]]
    kernels = [x for k, x in weights(folder, 0).items() if "/params/" in k and k.endswith("kernel")]
    assert len(kernels) == 7
    for kernel in kernels:
        np.testing.assert_allclose(np.linalg.norm(kernel, axis=0), 1, 1e-5)


@pytest.mark.slow
def test_the_example_passes_the_common_suite():
    small = {"hidden_dims": (32,), "num_atoms": 51, "max_value": 5.0}
    check_agent(ALGO, actor_lr=1e-3, critic_lr=3e-3, **small)
