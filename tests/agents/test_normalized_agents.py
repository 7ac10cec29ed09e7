"""What XQC, SimbaV2 and FlashSAC do beside their updates: initial weights and held noise."""

import functools

import jax
import numpy as np
import pytest

from jaxrl.agents import SAC, XQC, FlashSAC, SimbaV2
from jaxrl.agents.flash_sac import HOLDS_DRAWN_FOR
from jaxrl.config.settings import Settings
from jaxrl.plasticity import weights_of
from jaxrl.plasticity.anatomy import anatomy_of
from jaxrl.testing.checks import example_state
from jaxrl.training.fresh import learner_shapes
from jaxrl.training.learner import policy_actions
from jaxrl.training.regime import Regime
from jaxrl.types import Batch, Spec
from tests.support import train, transitions


def test_simba_v2s_gains_start_at_the_papers_values():
    agent = SimbaV2(hidden_dims=(8, 8, 8), critic_network="mlp")
    weights = weights_of(example_state(agent))
    starts = {"trunk/embedding_gain": 0.5, "trunk/hidden_2_gain": 0.25, "mean/gain": 1}
    for layer, start in (starts | {"trunk/share_0": 8**-0.5}).items():
        np.testing.assert_allclose(weights[f"actor/{layer}/scale"], start, 1e-6)
    for kernel in (x for path, x in weights.items() if path.endswith("kernel")):
        np.testing.assert_allclose(np.linalg.norm(kernel, axis=0), 1, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "norm"),
    [
        (XQC(hidden_dims=(4,), critic_network="xqc"), "norm_0"),
        (SimbaV2(hidden_dims=(4,), critic_network="simba_v2"), "hidden_0_gain"),
        (FlashSAC(hidden_dims=(4,), critic_network="flash"), "hidden_0_norm"),
    ],
)
def test_hidden_units_are_found_with_their_norms_and_read_after_the_relu(agent, norm):
    rows = np.zeros((2, 3), np.float32)
    anatomy = anatomy_of(agent, example_state(agent), Batch(rows, rows[:, :2], *[None] * 4))
    (layer,) = (x for x in anatomy.hidden if x.path == "actor/trunk/hidden_0")
    assert [link.path for link in layer.norms] == [f"actor/trunk/{norm}"]
    assert layer.activated in layer.readers


def test_noise_is_held_for_n_steps_with_a_probability_that_falls_as_n_squared():
    steps = np.arange(30 * HOLDS_DRAWN_FOR)
    held = jax.jit(jax.vmap(lambda step: FlashSAC().step_of_held_noise(jax.random.key(0), step)))
    began = np.concatenate([held(stretch) for stretch in np.split(steps, 30)])
    starts, lengths = np.unique(began, return_counts=True)
    np.testing.assert_array_equal(began, np.repeat(starts, lengths))
    np.testing.assert_array_equal(began[starts], starts)
    weights = 1 / np.arange(1, 17) ** 2
    expected = len(lengths) * weights / weights.sum()
    assert (abs(np.bincount(lengths)[1:] - expected) < 4 * np.sqrt(expected)).all()


class Blind(FlashSAC):
    """Explores with its noise alone."""

    def explore(self, state, observations, key):
        return jax.random.uniform(key, self.act(state, observations).shape)


@pytest.mark.slow
def test_a_runs_environments_hold_their_own_noise_for_the_same_steps(folder):
    networks = {"actor_network": "mlp", "critic_network": "mlp", "num_atoms": 5}
    train(folder, algo=Blind, **networks, num_envs=2, max_steps=120, eval_interval=0)
    repeats = []
    for seed in (0, 1):
        actions = transitions(folder, seed)["actions"][40:, 0].reshape(-1, 2)
        assert (actions[:, 0] != actions[:, 1]).all()
        is_held = np.diff(actions, axis=0) == 0
        np.testing.assert_array_equal(*is_held.T)
        assert 0.25 < is_held.mean() < 0.8  # 53% in the long run
        repeats.append(is_held)
    assert not np.array_equal(*repeats)


def test_an_agent_may_have_a_noise_step_of_its_own():
    class Drifting(SAC):
        noise_step: float = 0.01  # as for Ornstein-Uhlenbeck noise

    spec = Spec.create(3, -np.ones(2), np.ones(2))
    run = learner_shapes(Drifting(hidden_dims=(8,)), {}, spec)
    explore = functools.partial(policy_actions, regime=Regime.create(spec, Settings()))
    assert jax.eval_shape(explore, run, np.zeros((1, 3), np.float32), 0).shape == (1, 2)
