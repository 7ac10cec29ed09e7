"""Where a recipe differs from its base agent outside the update, as its authors' code does."""

import runpy
from typing import ClassVar

import jax
import numpy as np
import pytest

from jaxrl import Spec
from jaxrl.agents import CrossQ, make_agent
from jaxrl.config import load_config
from jaxrl.launch.kept_defaults import with_kept_defaults
from jaxrl.testing.checks import example_state
from jaxrl.training.named_arrays import to_named
from tests.support import ROOT

SPEC = Spec.create(3, [-1, -1], [1, 1])


def test_droqs_actor_climbs_the_mean_of_its_critics():
    agent = make_agent(*load_config("droq_default", {})[:2])
    assert agent.reduced(np.array([1.0, 3.0])) == 2


@pytest.mark.parametrize(
    ("bias", "bounds", "expected"),
    [(0, "clip", 0), (-15, "clip", -15), (-30, "clip", -20), (5, "clip", 2), (0, "squash", -4)],
)
def test_crossqs_log_deviation(bias, bounds, expected):
    module = CrossQ(actor_network="mlp", log_std_bounds=bounds).actor_module(SPEC)
    shapes = jax.eval_shape(module.init, jax.random.key(0), np.ones(3))
    variables = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    variables["params"]["log_std"]["bias"] += bias
    assert module.apply(variables, np.ones(3)).log_std.tolist() == [expected] * 2


def test_a_subclass_of_crossq_can_still_set_the_class_constant():
    class Narrow(CrossQ):
        entropy_per_dimension: ClassVar[float] = -2.0

    batch = SPEC.blank_batch(1)
    agents = (CrossQ(), CrossQ(target_entropy=-7.0), Narrow())
    assert [agent.entropy_surplus(batch, 0) for agent in agents] == [2, 7, 4]


def test_the_temperature_follows_an_optimiser_that_has_no_b1():
    optimizer = CrossQ(optimizer="sgd").scalar_optimizer(0.5)
    assert optimizer.update(np.float32(3), optimizer.init(np.float32(0)))[0] == -1.5


def embedding_of(algo, **changes):
    """The kernel and the bias of each layer of a new embedding."""
    agent = make_agent(algo, {"embedding_dims": (64,), "width": 2} | changes)
    layers = example_state(agent)["regressor"].params["embedding"].values()
    return [(np.array(layer["kernel"]), np.array(layer["bias"])) for layer in layers]


def test_hyperzeros_embedding_starts_with_uniform_biases():
    before = embedding_of("hyperzero", embedding_init="uniform_kernels")
    for (kernel, bias), old in zip(embedding_of("hyperzero"), before, strict=True):
        for values, bound in ((kernel, 0.5 / len(kernel) ** 0.5), (bias, 1 / len(kernel) ** 0.5)):
            assert -bound <= values.min() < -0.7 * bound
            assert bound >= values.max() > 0.7 * bound
        assert (old[0] == kernel).all()
        assert not old[1].any()


def test_the_baselines_embedding_starts_orthogonal():
    assert make_agent("maml", {}).embedding_init == make_agent("conditioned_mlp", {}).embedding_init
    for kernel, bias in embedding_of("conditioned_mlp"):
        np.testing.assert_allclose(np.linalg.svd(kernel, compute_uv=False), 1, rtol=1e-5)
        assert not bias.any()


def test_hyperzero_generates_weights_for_the_average_task():
    agent = make_agent("hyperzero", {"embedding_dims": (64,), "width": 2})
    solution = example_state(agent)["regressor"](np.zeros((1, 1), np.float32))
    assert all(x.all() for x in to_named(solution).values())


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("droq", {"value_reduction": "min"}),
        (
            "crossq",
            {"target_entropy_per_dimension": -0.5, "log_std_bounds": "squash", "temp_b1": None},
        ),
        ("bro", {"disagreement": "means", "temp_b1": None}),
        ("hyperzero", {"embedding_init": "uniform_kernels"}),
        ("maml", {"embedding_init": "uniform_kernels"}),
    ],
)
def test_a_released_folder_of_a_packaged_config_keeps_its_rule(name, rule):
    config = load_config(f"{name}_default", {})
    settings = {"algo_label": config.settings.algo_label}
    stored = {"algo": config.algo, "hyperparameters": {}, "settings": settings}
    agent = make_agent(*with_kept_defaults(config, [stored])[0][:2])
    assert agent == make_agent(*config[:2]).replace(**rule) != make_agent(*config[:2])


def test_a_config_that_is_built_on_droqs_can_set_the_reduction():
    config = runpy.run_path(str(ROOT / "configs/droq_default.py"))["get_config"]()
    config.value_reduction = "min"
    assert load_config(config, {}).hyperparameters["value_reduction"] == "min"
