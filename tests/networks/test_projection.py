"""Tests of weight projection: at the start, after an optimiser step, and after an edit."""

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

from jaxrl.networks import Net, descend, move_targets
from jaxrl.networks.net import reprojected
from jaxrl.networks.projection import UnitNorm

ADAM = optax.adam(0.1)
INPUTS = np.float32([[1, 2, 3], [0, -1, 2]])


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def norms(layer):
    return np.linalg.norm(layer["kernel"], axis=0)


def small_net(projection):
    module = nn.Sequential([nn.Dense(4), nn.tanh, nn.Dense(2)])
    return Net.create(
        module, ADAM, jax.random.key(0), INPUTS, with_target=True, projection=projection
    )


@jax.jit
def trained(net):
    state, _ = descend({"f": net}, "f", ADAM, lambda state: (state["f"](INPUTS).sum(), {}))
    return move_targets(state, 0.5)["f"]


@pytest.mark.parametrize(
    ("shape", "members"), [((3, 4), 1), ((2, 3, 4), 2), ((2, 2, 3, 4), 1), ((5, 2, 2, 3, 4), 5)]
)
def test_each_unit_of_each_member_gets_unit_norm(shape, members):
    layer = {"kernel": normal(*shape), "bias": normal(4)}
    ours = UnitNorm(norm_layers=True)({"layer": layer})["layer"]
    by_unit = layer["kernel"].reshape(members, -1, 4)
    expected = by_unit / np.linalg.norm(by_unit, axis=1, keepdims=True)
    np.testing.assert_allclose(ours["kernel"], expected.reshape(shape), 1e-5)
    assert ours["bias"] is layer["bias"]


def test_norm_layers_are_rescaled_jointly_and_only_if_asked():
    params = {"batch": {"scale": np.float32([3, 0]), "bias": np.float32([0, 4])}}
    params["rms"] = {"scale": np.float32([[3, 4], [0, 2]])}
    ours = jax.tree.map(lambda x: x / np.sqrt(2), UnitNorm(norm_layers=True)(params))
    np.testing.assert_allclose(
        [ours["batch"]["scale"], ours["batch"]["bias"]], [[0.6, 0], [0, 0.8]], 1e-6
    )
    np.testing.assert_allclose(ours["rms"]["scale"], [[0.6, 0.8], [0, 1]], 1e-6)
    jax.tree.map(np.testing.assert_array_equal, UnitNorm()(params), params)


def test_zeros_stay_zeros():
    params = {"dense": {"kernel": np.float32([[0, 0], [0, 2]])}, "norm": {"scale": np.zeros(2)}}
    ours = UnitNorm(norm_layers=True)(params)
    assert ours["dense"]["kernel"].tolist() == [[0, 0], [0, 1]]
    assert ours["norm"]["scale"].tolist() == [0, 0]


def test_a_step_is_projected_but_not_the_moments_or_the_targets_average():
    start = small_net(UnitNorm())
    ours, plain = trained(start), trained(start.replace(projection=None))
    for name, layer in ours.params.items():
        np.testing.assert_allclose([norms(start.params[name]), norms(start.target[name])], 1, 1e-6)
        free = plain.params[name]
        np.testing.assert_allclose(layer["kernel"], free["kernel"] / norms(free)[None], 1e-5)
        average = (layer["kernel"] + start.target[name]["kernel"]) / 2
        np.testing.assert_allclose(ours.target[name]["kernel"], average, 1e-6)
    jax.tree.map(np.testing.assert_array_equal, ours.opt_state, plain.opt_state)


def test_only_the_layers_that_an_edit_changed_are_projected_again():
    net = trained(small_net(UnitNorm()))
    first, last = sorted(net.params)

    def shrunk(params):
        return params | {last: jax.tree.map(lambda x: 0.5 * x, params[last])}

    edited = net.replace(params=shrunk(net.params), target=shrunk(net.target))
    ours = jax.jit(reprojected)({"f": net}, {"f": edited})["f"]
    np.testing.assert_allclose([norms(ours.params[last]), norms(ours.target[last])], 1, 1e-6)
    np.testing.assert_array_equal(ours.params[last]["bias"], edited.params[last]["bias"])
    assert norms(net.target[first]).max() < 0.9999
    np.testing.assert_array_equal(ours.target[first]["kernel"], net.target[first]["kernel"])
