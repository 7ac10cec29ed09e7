"""A critic whose trunk ends in one feature gives the actor the gradient of the smaller value."""

import jax
import numpy as np

from jaxrl import Spec
from jaxrl.agents import SAC
from tests.plasticity.networks import random_batch, random_state


def test_the_actors_gradient_is_the_same_through_min_and_through_argmin():
    # Under the quick compiler of tests/compiler.py, the gradient of `min` was NaN.
    class ByIndex(SAC):
        def reduced(self, q):
            return jax.numpy.take_along_axis(q, q.argmin(0)[None], 0)[0]

    def gradient_norms(cls):
        agent = cls(hidden_dims=(8,), critic_network="tests.plasticity.networks:MLPWithWeightNorm")
        states = [random_state(agent, seed, Spec.create(2, [-1], [1])) for seed in (0, 1)]
        stack = jax.tree.map(lambda *x: np.abs(np.stack(x)), *states)

        def update(state):
            return agent.update_actor(state, random_batch(16), jax.random.key(0), 0)[1]

        return jax.jit(jax.vmap(update))(stack)["actor_gnorm"]

    np.testing.assert_allclose(gradient_norms(SAC), gradient_norms(ByIndex), rtol=1e-4)
