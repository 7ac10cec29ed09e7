"""Tests of categorical critics, their target and their loss."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxrl import Batch, UserError
from jaxrl.agents.losses import TD_ERRORS, cross_entropy, on_joint_batch, soft_categorical_target
from jaxrl.networks import Net, Trunk, descend
from jaxrl.networks.categorical import Categorical, CategoricalCritics
from jaxrl.networks.normalization import BatchNorm
from jaxrl.types import WeightedBatch
from tests.agents import categorical_oracle as oracle

ATOMS = np.linspace(-5, 5, 101)


@pytest.fixture(params=["cpu", "gpu"])
def project(request, monkeypatch):
    """`Categorical.projected`, in the form that it takes on each backend."""
    monkeypatch.setattr(jax, "default_backend", lambda: request.param)
    return jax.jit(lambda returns, moved: returns.projected(moved))


class Normalized(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.relu(BatchNorm()(nn.Dense(4)(BatchNorm(name="input_norm")(x))))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def random_batch(size=8):
    masks = np.float32(np.arange(size) % 3 > 0)
    rewards = 3 * normal(size, seed=3)
    return Batch(normal(size, 3), normal(size, 2), rewards, masks, 1 - masks, 2 + normal(size, 3))


def test_the_projection_matches_a_loop_at_edges_and_exact_hits(project):
    moved = np.array(
        [ATOMS, ATOMS[::-1], ATOMS + 0.1, ATOMS - 0.05, 0.3 + 0.99 * ATOMS, 3 * ATOMS]
        + [np.full(101, x) for x in (-5, 5, 0, 4.9, 4.97, -4.97, 1e30, -np.inf, np.inf)]
    )
    logits = 2 * normal(*moved.shape)
    ours = project(Categorical(logits, np.float32(ATOMS)), np.float32(moved))
    expected = oracle.projected(oracle.softmax(np.float64(logits)), moved, ATOMS)
    np.testing.assert_allclose(ours, expected, atol=2e-5)
    np.testing.assert_allclose(ours.sum(1), 1, atol=1e-6)


def test_the_projection_of_a_worked_example(project):
    returns = Categorical(np.log(np.float32([[0.2, 0.3, 0.5]])), np.float32([-1, 0, 1]))
    np.testing.assert_allclose(
        project(returns, np.float32([[-7, 0, 0.5]])), [[0.2, 0.55, 0.25]], 1e-6
    )
    assert np.isnan(project(returns, np.float32([[0, np.nan, 0]]))).any()  # or no run would stop


@pytest.mark.parametrize("among", [slice(None), np.array([2, 0])])
def test_the_soft_target_moves_the_whole_distribution_with_the_lowest_mean(among):
    batch, logits, cost = random_batch(), 2 * normal(3, 8, 101), normal(8, seed=1)

    def target(logits):
        lowest = Categorical(logits, jnp.float32(ATOMS)).lowest(among)
        return soft_categorical_target(lowest, cost, batch, 0.9)

    expected = oracle.soft_target(np.float64(logits[among]), cost, batch, 0.9, ATOMS)
    ours, slopes = jax.jit(lambda x: jax.jvp(target, (x,), (x,)))(logits)
    np.testing.assert_allclose(ours, expected, atol=2e-5)
    assert not slopes.any()


def test_the_cross_entropy_takes_weights_and_gives_td_errors():
    batch, logits, target = (
        random_batch(),
        normal(2, 8, 101),
        oracle.softmax(normal(8, 101, seed=1)),
    )
    returns, weights = Categorical(logits, np.float32(ATOMS)), np.float32(np.arange(8) / 7)
    losses, q = oracle.cross_entropy(logits, target), oracle.softmax(logits) @ ATOMS
    loss, metrics = jax.jit(cross_entropy)(returns, target, batch)
    assert loss == pytest.approx(losses.mean(), rel=1e-5)
    assert metrics["q2"] == pytest.approx(q[1].mean(), abs=1e-6)
    assert metrics["edge_mass"] == pytest.approx(target[:, [0, 100]].sum() / 8, rel=1e-5)
    loss, metrics = jax.jit(cross_entropy)(returns, target, WeightedBatch(*batch, weights))
    assert loss == pytest.approx((weights * losses).mean(), rel=1e-5)
    np.testing.assert_allclose(metrics[TD_ERRORS], abs(q - target @ ATOMS).mean(0), atol=1e-5)


def test_a_target_normalises_by_the_joint_batch_and_keeps_no_statistics():
    batch, next_actions, sgd = random_batch(), normal(8, 2, seed=5), optax.sgd(0.0)
    module = CategoricalCritics(Trunk(Normalized, {}), 2, 7, 3.0)
    joint = (
        np.vstack([batch.observations, batch.next_observations]),
        np.vstack([batch.actions, next_actions]),
    )

    def loss(state):
        returns, next_returns = on_joint_batch(state["critic"], batch, next_actions)
        return returns.mean().sum(), {"next": next_returns.logits}

    @jax.jit
    def results():
        net = Net.create(module, sgd, jax.random.key(0), *joint)
        net = net.replace(target=jax.tree.map(lambda x: 2 * x + 0.1, net.params))
        state, metrics = descend({"critic": net}, "critic", sgd, loss)
        variables = {"params": net.target, "batch_stats": net.statistics}
        by_batch = module.apply(variables, *joint, mutable=["batch_stats"])[0].logits
        online = variables | {"params": net.params}
        changed = module.apply(online, *joint, mutable=["batch_stats"])[1]
        statistics = state["critic"].statistics, changed["batch_stats"]
        return metrics["next"], by_batch, net.apply_target(*joint).logits, statistics

    ours, by_batch, by_running, statistics = results()
    np.testing.assert_allclose(ours, by_batch[:, 8:], atol=1e-5)
    assert abs(ours - by_running[:, 8:]).max() > 0.1
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-6), *statistics)
    mean = statistics[0]["q1"]["trunk"]["input_norm"]["mean"]
    np.testing.assert_allclose(mean, 0.01 * np.hstack(joint).mean(0), atol=1e-6)


@pytest.mark.parametrize("options", [{"num_atoms": 1}, {"max_value": 0.0}])
def test_atoms_that_span_nothing_are_refused(options):
    module = CategoricalCritics(Trunk(Normalized, {}), **options)
    with pytest.raises(UserError, match="2 atoms or more, and a max_value above 0"):
        module.init(jax.random.key(0), normal(3), normal(2))


@pytest.mark.parametrize("unbiased", [False, True])
def test_batch_normalisation_matches_numpy(unbiased):
    x, layer = 1 + 2 * normal(4, 3), BatchNorm(momentum=0.9, epsilon=0.5, unbiased=unbiased)
    variables = layer.init(jax.random.key(0), x)
    y, changed = layer.apply(variables, x, mutable=["batch_stats"])
    np.testing.assert_allclose(y, (x - x.mean(0)) / np.sqrt(x.var(0) + 0.5), atol=1e-5)
    mean, variance = 0.1 * x.mean(0), 0.9 + 0.1 * x.var(0, ddof=int(unbiased))
    expected = (x - mean) / np.sqrt(variance + 0.5)
    np.testing.assert_allclose(layer.apply(variables | changed, x), expected, atol=1e-5)
