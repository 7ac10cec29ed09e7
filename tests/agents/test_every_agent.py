"""Tests that every built-in agent must pass."""

import jax
import numpy as np
import pytest

from jaxrl import Batch
from jaxrl.agents import AGENTS, make_agent
from jaxrl.config import load_config
from jaxrl.config.changed_defaults import first_defaults
from jaxrl.hyperparameters import with_traced_floats
from jaxrl.testing import check_functions
from jaxrl.testing.checks import by_task
from jaxrl.testing.checks import compiled_update as update
from jaxrl.testing.checks import example_state as init
from jaxrl.training.named_arrays import from_named, to_named
from jaxrl.types import with_next_actions
from tests.agents import (
    fine_tuning_oracle,
    normalized_oracle,
    offline_oracle,
    oracle,
    recipe_oracle,
    regression_oracle,
)

UPDATES = (
    oracle.UPDATES | offline_oracle.UPDATES | recipe_oracle.UPDATES | regression_oracle.UPDATES
) | normalized_oracle.UPDATES
UPDATES |= fine_tuning_oracle.UPDATES
# No two of these are equal, so that a mix-up shows. Each agent takes those that it has.
SMALL = {
    "hidden_dims": (5, 4),
    "behavior_hidden_dims": (4, 3),
    "discount": 0.9,
    "tau": 0.3,
    "actor_lr": 0.01,
    "critic_lr": 0.02,
    "temp_lr": 0.03,
    "value_lr": 0.04,
    "behavior_lr": 0.05,
    "conservative_weight": 1.5,
    "reward_scale": 2.0,
    "reward_bias": -0.5,
    "beta": 0.6,
    "max_weight": 1.05,
    "num_modes": 3,
    "target_period": 2,
    "pretrain_steps": 10,
    "actor_decay_steps": 4,
    "learning_rate": 0.015,
    "embedding_dims": (3,),
    "width": 3,
    "value_weight": 0.4,
    "td_weight": 0.2,
    "inner_steps": 2,
    "inner_lr": 0.07,
    "num_atoms": 5,
    "max_value": 1.5,
    "actor_bc_weight": 0.8,
    "critic_bc_weight": 1.3,
}
# Those that need pixels have tests of their own, with their oracles.
ON_VECTORS = [algo for algo, cls in AGENTS.items() if not cls.needs_pixels]
VARIANTS = {algo: (algo, {}) for algo in ON_VECTORS} | {
    "dqn": ("dqn", {"tau": None}),
    "dqn-plain": (
        "dqn",
        {"double": False, "dueling": False, "loss": "mse", "min_target": -0.5, "max_target": 0.7}
        | {"target_period": None},
    ),
    "sac-redq": (
        "sac",
        {"num_critics": 3, "num_target_critics": 2, "value_reduction": "mean", "policy_delay": 2},
    ),
    "crossq": ("crossq", {"critic_network": {"kind": "mlp", "norm": "batch"}, "tau": 0.005}),
    "bro": (
        "bro",
        {"actor_network": "mlp", "critic_network": "mlp", "num_quantiles": 3}
        | {"weight_decay": 0.7, "adaptation_lr": 0.006},
    ),
    "cql-lagrange": (
        "cql",
        {"lagrange_threshold": 0.5, "backup_entropy": True, "softmax_temperature": 2.0}
        | {"bc_warmup_steps": 2, "num_samples": 2},
    ),
    "cql-kl": (
        "cql",
        {"variant": "kl", "max_backup": True, "tune_temperature": False, "num_samples": 3},
    ),
    "bc-gaussian": ("bc", {"loss": "gaussian"}),
    "bc-mixture": ("bc", {"loss": "mixture"}),
    "crr-binary-max": ("crr", {"weighting": "binary", "baseline": "max"}),
    "iql-deterministic": ("iql", {"deterministic_actor": True, "actor_decay_steps": 0}),
    "fql": ("fql", {"alpha": 1.7, "flow_steps": 3}),
    "fql-paper": ("fql", {"normalize_q": False, "target_reduction": "min"}),
    "rlpd": ("rlpd", {"num_critics": 3, "policy_delay": 2}),
    "rlpd-antmaze": (
        "rlpd",
        {"num_critics": 3, "policy_delay": 2, "num_target_critics": 1, "backup_entropy": False},
    ),
}
# The rule of older folders. CrossQ's is held by a released folder, in test_continuations.py.
VARIANTS["bro-means"] = ("bro", VARIANTS["bro"][1] | {"disagreement": "means", "temp_b1": None})
NORMALIZED = {
    "xqc": {"critic_network": "xqc"},
    "simba_v2": {"hidden_dims": (2,), "critic_network": {"hidden_dims": (3, 3)}},
    "simba_v2-two": {"hidden_dims": (2,), "critic_network": "simba_v2", "num_critics": 2},
    # Two features can both be near zero, where normalising them magnifies float32's rounding.
    "flash_sac": {"hidden_dims": (3,), "critic_network": {"hidden_dims": (3, 3)}},
}
for name, changes in NORMALIZED.items():
    VARIANTS[name] = (name.split("-")[0], changes | normalized_oracle.OPTIMIZER)
OTHER_PARTS = {
    *("optimizer", "weight_decay", "actor_network", "critic_network", "encoder"),
    *("num_critics", "num_target_critics", "value_reduction", "policy_delay"),
    *("observation_normalizer", "reward_normalizer", "random_shift"),
}
every_variant = pytest.mark.parametrize("variant", VARIANTS)
every_algo = pytest.mark.parametrize("algo", ON_VECTORS)


def small_agent(variant):
    algo, changes = VARIANTS[variant]
    own = {k: x for k, x in SMALL.items() if hasattr(AGENTS[algo], k)}
    return with_traced_floats(make_agent(algo, own | changes))


def random_batch(agent, rng, size=32):
    fields = (
        rng.normal(size=(size, 3)),
        np.eye(2)[rng.integers(2, size=size)] if agent.discrete else rng.uniform(-1, 1, (size, 2)),
        rng.normal(size=size),
        rng.integers(2, size=size),
        rng.integers(2, size=size),
        rng.normal(size=(size, 3)),
    )
    batch = Batch(*(field.astype(np.float32) for field in fields))
    batch = with_next_actions(batch) if agent.needs_next_actions else batch
    return by_task(batch) if agent.needs_family else batch


def scrambled(state, rng):
    """Perturbs a new state, whose targets equal their nets and whose biases sit on ReLU's kink."""
    start = {
        name: x if "opt_state" in name else (0.5 * x + rng.normal(0, 0.2, x.shape)).astype(x.dtype)
        for name, x in to_named(state).items()
    }
    start |= {k: abs(x) for k, x in start.items() if k.endswith("/var")}
    return from_named(state, start), {name: np.array(x, float) for name, x in start.items()}


@pytest.mark.slow
def test_maml_differentiates_through_its_inner_steps():
    agent, rng = small_agent("maml"), np.random.default_rng(0)
    (state, weights), batch, fixed = scrambled(init(agent), rng), random_batch(agent, rng), {}
    after, metrics = update(agent, state, batch, jax.random.key(0), 0)
    loss = regression_oracle.maml_loss(agent, weights, batch, fixed)
    assert metrics["regressor_loss"] == pytest.approx(loss, rel=1e-4)
    moments = to_named(after)
    names = {x: x.replace("params", "opt_state/0/mu") for x in weights if "/params/" in x}
    for _ in range(3):  # random directions, since a whole gradient by differences takes minutes
        way = {name: rng.normal(size=weights[name].shape) for name in names}
        moved = {name: weights[name] + 1e-7 * x for name, x in way.items()}
        slope = (regression_oracle.maml_loss(agent, moved, batch, fixed) - loss) / 1e-7
        ours = sum((10 * moments[names[name]] * x).sum() for name, x in way.items())
        assert ours == pytest.approx(slope, rel=1e-3)


@pytest.mark.parametrize("variant", [x for x in VARIANTS if x != "maml"])
def test_updates_match_numpy(variant):
    agent, rng = small_agent(variant), np.random.default_rng(0)
    state, expected = scrambled(init(agent), rng)
    # Fisher-BRC's steps cover both drops of its learning rate, and the end of its pretraining.
    for step in range(7, 12) if variant == "fisher_brc" else range(3):
        batch, key = random_batch(agent, rng), jax.random.key(step)
        state, metrics = update(agent, state, batch, key, step)
        reference = UPDATES.get(variant) or UPDATES[VARIANTS[variant][0]]
        for name, value in reference(agent, expected, batch, key, step).items():
            assert metrics[name] == pytest.approx(value, rel=1e-4, abs=1e-6), name
        for name, value in to_named(state).items():
            np.testing.assert_allclose(value, expected[name], 1e-3, 1e-5, err_msg=name)


@pytest.mark.parametrize("algo", ["sac", "ddpg", "td3", "td3_bc"])
def test_kernels_start_orthogonal_and_the_rest_at_zero(algo):
    for name, value in to_named(init(small_agent(algo))).items():
        if name.endswith("kernel") and "opt_state" not in name:
            gain = 1 if "log_std" in name else np.sqrt(2)
            np.testing.assert_allclose(np.linalg.svd(value, compute_uv=False), gain, rtol=1e-5)
        else:
            assert not value.any(), name


@pytest.mark.parametrize("variant", ["cql", "crr", "fisher_brc", "bc-gaussian", "iql"])
def test_actors_that_fit_data_start_as_a_standard_normal(variant):
    policy = init(small_agent(variant))["actor"](np.ones((1, 3), np.float32))
    np.testing.assert_allclose(policy, 0, atol=0.1)


def test_the_lagrange_multiplier_starts_at_e():
    assert init(small_agent("cql-lagrange"))["lagrange"]() == pytest.approx(np.e)


@every_algo
def test_targets_start_as_copies(algo):
    weights = to_named(init(small_agent(algo)))
    for name in (name for name in weights if "/target/" in name):
        np.testing.assert_array_equal(weights[name], weights[name.replace("target", "params")])


@every_variant
def test_exploration_is_bounded_and_follows_the_key(variant):
    agent = small_agent(variant)
    state = init(agent)
    observations = np.random.default_rng(0).normal(0, 3, (200, 3)).astype(np.float32)
    explore = jax.jit(lambda seed: agent.explore(state, observations, jax.random.key(seed)))
    assert explore(0).shape == jax.eval_shape(agent.act, state, observations).shape == (200, 2)
    assert np.abs(explore(0)).max() <= 1
    assert np.array_equal(explore(0), explore(0))
    assert np.array_equal(explore(0), explore(1)) == (variant == "bc" or agent.needs_family)
    if agent.discrete:
        assert (np.sort(explore(0)) == [0, 1]).all()


@pytest.mark.parametrize(
    "variant", [x for x in VARIANTS if not (small_agent(x).discrete or small_agent(x).needs_family)]
)
@pytest.mark.parametrize("step", [1, 11])
def test_saturated_actions_give_finite_updates(variant, step):
    agent = small_agent(variant)
    state, batch = init(agent), random_batch(agent, np.random.default_rng(0))
    heads = state["actor"].params
    head = heads.get("mean") or heads["action"]
    head = head.get("output", head)
    head["bias"] = np.resize(np.float32([20, -20]), head["bias"].shape)
    batch = batch._replace(actions=np.sign(batch.actions))
    results = update(agent, state, batch, jax.random.key(0), step)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(results))


@pytest.mark.parametrize("algo", AGENTS)
def test_the_default_config_lists_the_agents_own_fields_at_their_defaults(algo):
    config, defaults = load_config(f"{algo}_default", {}), AGENTS[algo]().as_dict()
    assert config.algo == algo
    for name, value in config.hyperparameters.items():
        is_schedule = isinstance(value, dict) and "start" in value
        assert defaults[name] in (value, value["start"] if is_schedule else value), name
    # A changed default must stay out, or it would count as chosen, and old folders be refused.
    changed = first_defaults(AGENTS[algo]).keys()
    assert not changed & config.chosen
    assert defaults.keys() - config.hyperparameters.keys() <= OTHER_PARTS | changed | (
        {"tau"} if algo == "crossq" else set()
    )


@pytest.mark.slow
@every_algo
def test_the_functions_pass_the_public_checks(algo):
    check_functions(small_agent(algo))
