"""Checks each diagnostic on a matrix or a network whose answer is known."""

import jax
import numpy as np
import pytest

from jaxrl import Spec
from jaxrl.agents import IQL, TD3, FisherBRC
from jaxrl.plasticity import diagnostics, measures
from jaxrl.plasticity.anatomy import anatomy_of
from jaxrl.training.named_arrays import to_named
from tests.plasticity import networks
from tests.plasticity.networks import Regressor, edited, random_batch, random_state

BATCH, KEY, SPEC = random_batch(), jax.random.key(0), Spec.create(2, [-1], [1])


def diagnose(agent, state, threshold=0.025):
    def update(state, number):
        return agent.update(state, BATCH, KEY, number)[0]

    examine = jax.jit(lambda state: diagnostics.examine(agent, state, BATCH, update))
    return diagnostics.summarize(examine(state), threshold)


@pytest.mark.parametrize(
    ("values", "effective", "srank"),
    [
        ([3, 3, 3, 3], 4, 4),
        ([5, 0, 0, 0], 1, 1),
        ([2, 1, 1, 0], 2**1.5, 3),
        ([98, 1.5, 0.3, 0.2], 1.119, 2),
        ([0, 0, 0, 0], 0, 0),
    ],
)
def test_ranks_of_known_singular_values(values, effective, srank):
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(rows, 4)))[0] for rows in (9, 6))
    matrix = np.float32(left * values @ right.T)
    for x in (matrix, matrix.T):
        assert measures.ranks(x) == (pytest.approx(effective, abs=1e-3), srank)


def test_dormancy_is_relative_to_the_layer():
    activations = np.array([[-7.8, 0.2, 0.0, 0.02]] * 3)
    assert measures.is_dormant(1000 * activations, 0.025).tolist() == [False, False, True, True]
    assert measures.is_dormant(activations, 0.1).tolist() == [False, True, True, True]
    assert measures.is_dormant(activations, 0).tolist() == [False, False, True, False]
    assert measures.is_dormant(0 * activations, 0).all()


@pytest.mark.parametrize("discount", [0.0, 0.9, 0.999])
def test_a_critic_that_is_too_high_by_a_constant_scores_that_constant(discount):
    rng, values, rewards = np.random.default_rng(0), [], []
    for steps, last in ((30, None), (7, 4.0), (1, -2.0)):  # the last two are cut off
        rewards.append(rng.normal(size=steps))
        true = [last or 0.0]
        for reward in rewards[-1][::-1]:
            true.insert(0, reward + discount * true[0])
        values.append(np.array(true if last else true[:-1]) + 1.5)
    assert measures.overestimation(values, rewards, discount) == pytest.approx(1.5)


def test_a_2_4_1_network_with_one_dead_unit():
    agent = Regressor()
    state = edited(agent.init(KEY), hidden__bias=(slice(None), [3, 3, -50, 3]))
    row = diagnose(agent, state)
    for name in ("net/dormant", "net/dead", "net/hidden/dormant", "net/hidden/dead"):
        assert row[name] == 0.25
    assert row["net/srank"] == row["net/hidden/srank"] == 3  # two inputs and the bias

    weights = to_named(state["net"].params)
    hidden = (BATCH.observations @ weights["hidden/kernel"] + weights["hidden/bias"]).clip(0)
    slopes = 2 * (hidden @ weights["out/kernel"] - BATCH.actions) / len(hidden)
    gradient = np.append(hidden.T @ slopes, slopes.sum())
    assert row["net/out/gradient_norm"] == pytest.approx(np.linalg.norm(gradient), 1e-5)
    assert row["net/out/weight_norm"] == pytest.approx(np.linalg.norm(weights["out/kernel"]))
    # Adam's first step moves each weight that has a gradient by the learning rate.
    assert row["net/out/update_norm"] == pytest.approx(0.1 * np.sqrt(3 + 1), 1e-4)
    assert row["net/update_norm"] == pytest.approx(0.1 * np.sqrt(4 + 3 * 3), 1e-4)
    shares = np.linalg.svd(hidden, compute_uv=False)[:3]
    shares /= shares.sum()
    assert row["net/effective_rank"] == pytest.approx(np.prod(shares**-shares), 1e-4)


@pytest.mark.parametrize(
    ("network", "hidden"),
    [
        (networks.Deep, {"first": ["second"], "second": ["out"]}),
        (networks.Ensemble, {"members/hidden": ["members/out"]}),
        (networks.Convolutional, {"conv": ["more"], "more": ["out"]}),
        (networks.Mixing, {"inner": ["back"]}),
        (networks.Scanned, {}),
        (networks.MLPWithWeightNorm, {"hidden": ["last"]}),
    ],
)
def test_hidden_layers_are_found_in_any_network(network, hidden):
    agent = Regressor(network=network)
    anatomy = anatomy_of(agent, random_state(agent, 0), BATCH)
    found = {x.path[4:]: [link.path[4:] for link in x.readers] for x in anatomy.hidden}
    assert found == hidden
    assert [path.rpartition("/")[2] for path in anatomy.heads] == ["out"]


def test_a_dead_unit_is_seen_although_a_norm_gives_it_a_constant_output():
    agent = TD3(hidden_dims=(4,), actor_network={"norm": "batch"})
    state = jax.jit(lambda: agent.init(KEY, SPEC))()
    state["actor"].params["trunk"]["hidden_0"]["bias"] = np.float32([-50, 9, 9, 9])
    state["actor"].params["trunk"]["norm_0"]["bias"] = np.ones(4, np.float32)
    row = diagnose(agent, state)
    assert row["actor/dead"] == 0.25
    assert row["actor/gradient_norm"] > 0 < row["actor/update_norm"]  # although it is delayed


@pytest.mark.slow
def test_nets_that_neither_act_nor_value_are_examined_and_idle_ones_have_no_gradient():
    iql = IQL(hidden_dims=(4,))
    anatomy = anatomy_of(iql, random_state(iql, 0, SPEC), BATCH)
    assert "value/trunk/hidden_0" in [layer.path for layer in anatomy.hidden]
    agent = FisherBRC(hidden_dims=(4,), behavior_hidden_dims=(4,))
    row = diagnose(agent, jax.jit(lambda: agent.init(KEY, SPEC))())
    assert np.isnan(row["critic/gradient_norm"])
    assert row["behavior/gradient_norm"] > 0
