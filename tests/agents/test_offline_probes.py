"""Every offline agent, through the whole training loop, on datasets whose answers are known."""

import numpy as np
import pytest

import jaxrl
from jaxrl.agents import AGENTS
from tests.support import save_npz, train_offline

DISCOUNT = 0.5
STATES = np.eye(6, dtype=np.float32)
# States 0 and 1 terminate, 2 leads to 1, and 3 pays 1 until a time limit.
# The action matters in states 4 and 5.
VALUES = [-1, 1, DISCOUNT, 1 / (1 - DISCOUNT)]
BEST_ACTIONS = [-0.5, 0.5]


def learned_policy(tmp_path, columns, **changes):
    settings = {
        "env_name": None,
        "validation_fraction": 0,
        "normalize_observations": False,
        "seeds": (0,),
        "vmap_width": 1,
        "hidden_dims": (32, 32),
        "batch_size": 64,
        "max_steps": 2000,
        "log_interval": 0,
        "checkpoint_freq": 0,
    }
    rates = {"actor_lr": 1e-3, "critic_lr": 3e-3, "value_lr": 3e-3, "discount": DISCOUNT}
    rates |= {"tau": 0.05, "init_temperature": 1e-3, "temp_lr": 0, "behavior_hidden_dims": (32,)}
    settings |= {k: x for k, x in rates.items() if hasattr(AGENTS[changes["algo"]], k)}
    train_offline(tmp_path / "out", save_npz(tmp_path / "data.npz", columns), **settings | changes)
    return jaxrl.load_policy(tmp_path / "out", 0)


def one_step_episodes(states, actions, rewards):
    return {
        "observations": STATES[states],
        "next_observations": STATES[np.where(states == 2, 1, states)],
        "actions": actions,
        "rewards": rewards,
        "terminals": ~np.isin(states, [2, 3]),
        "timeouts": np.isin(states, [2, 3]),
    }


def all_probes(discrete):
    """Builds the probes' data from uniform actions. The discrete five span -1 to 1 evenly."""
    rng, states = np.random.default_rng(0), np.arange(6000) % 6
    actions = rng.integers(5, size=6000) if discrete else rng.uniform(-1, 1, 6000)
    misses = (actions / 2 - 1 if discrete else actions) - np.take(BEST_ACTIONS, states % 2)
    rewards = np.where(states < 4, np.take([-1, 1, 0, 1], states % 4), -4 * misses**2)
    return one_step_episodes(states, actions, rewards)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "changes"),
    [
        ("td3_bc", {}),
        ("cql", {"conservative_weight": 0.1, "num_samples": 2}),
        ("iql", {"actor_decay_steps": 2000}),
        ("crr", {"beta": 0.2, "target_period": 20}),
        ("fisher_brc", {"reward_bonus": 0, "fisher_weight": 1e-3, "pretrain_steps": 500}),
        ("rebrac", {"actor_bc_weight": 0.01, "critic_bc_weight": 0.01}),
        ("fql", {"alpha": 0.1, "learning_rate": 2e-3, "flow_steps": 2}),
        ("discrete_cql", {"conservative_weight": 0.01}),
    ],
)
def test_values_and_best_actions_are_learned_from_uniform_data(tmp_path, algo, changes):
    discrete = AGENTS[algo].discrete
    policy = learned_policy(tmp_path, all_probes(discrete), algo=algo, **changes)
    values = policy.agent.value(policy.state, STATES, policy.act(STATES))
    np.testing.assert_allclose(values[:4], VALUES, atol=0.15)
    actions = np.ravel(policy(STATES[4:]))
    np.testing.assert_allclose(actions / 2 - 1 if discrete else actions, BEST_ACTIONS, atol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"algo": "bc"}, 0.7 * 0.6 - 0.3 * 0.4),
        ({"algo": "bc", "loss": "gaussian"}, np.tanh(np.arctanh([0.6, -0.4]) @ [0.7, 0.3])),
        ({"algo": "bc", "loss": "mixture", "num_modes": 2}, 0.6),
    ],
    ids=["mse", "gaussian", "mixture"],
)
def test_cloning_two_modes_gives_their_mean_or_the_heavier(tmp_path, changes, expected):
    rng, rows = np.random.default_rng(0), np.arange(2000)
    actions = np.where(rows % 20 < 14, 0.6, -0.4) + rng.normal(0, 0.03, 2000)
    signs = 1 - 2 * (rows % 2)
    columns = one_step_episodes(rows % 2, signs * actions, 0 * rows)
    policy = learned_policy(tmp_path, columns, **changes)
    np.testing.assert_allclose(policy(STATES[:2]).ravel(), [expected, -expected], atol=0.06)


@pytest.mark.slow
def test_fql_plays_both_modes_of_its_data_in_their_shares(tmp_path):
    """The observations differ only by a jitter, which is what gives `act` new noise."""
    rng, rows = np.random.default_rng(0), np.arange(2000)
    columns = one_step_episodes(0 * rows, np.where(rows % 10 < 7, 0.6, -0.4), 0 * rows)
    paper = {"normalize_q": False, "alpha": 10}  # with no rewards, Q has no size to divide by
    policy = learned_policy(tmp_path, columns, algo="fql", learning_rate=3e-3, **paper)
    actions = policy(STATES[0 * rows] + rng.normal(0, 1e-4, (2000, 6))).ravel()
    shares = [np.mean(abs(actions - mode) < 0.2) for mode in (0.6, -0.4)]
    np.testing.assert_allclose(shares, [0.7, 0.3], atol=0.1)


def test_rebracs_values_pay_for_the_distance_from_the_next_action(tmp_path):
    """Episodes of two steps pay 1 at the end. The last action is ±0.5, and the policy clones 0."""
    first = np.arange(2000) % 2 == 0
    columns = {
        "observations": STATES[np.where(first, 0, 1)],
        "next_observations": STATES[np.where(first, 1, 2)],
        "actions": np.where(first, 0, np.random.default_rng(0).choice([-0.5, 0.5], 2000)),
        "rewards": np.where(first, 0.0, 1.0),
        "terminals": ~first,
        "timeouts": np.zeros(2000, bool),
    }
    weights = {"actor_bc_weight": 100, "critic_bc_weight": 2, "target_noise": 0}
    policy = learned_policy(tmp_path, columns, algo="rebrac", **weights)
    value = policy.agent.value(policy.state, STATES[0], np.float32([0]))
    assert value == pytest.approx(DISCOUNT * (1 - 2 * 0.5**2), abs=0.05)


def test_discrete_cloning_learns_the_frequencies(tmp_path):
    rows = np.arange(1000)
    columns = one_step_episodes(rows % 2, np.where(rows % 20 < 14, 2 * (rows % 2), 1), 0 * rows)
    policy = learned_policy(tmp_path, columns, algo="discrete_bc")
    odds = np.exp(policy.state["actor"](STATES[:2]))
    chances = odds / odds.sum(1, keepdims=True)
    np.testing.assert_allclose(chances, [[0.7, 0.3, 0], [0, 0.3, 0.7]], atol=0.05)
    assert policy(STATES[:2]).tolist() == [0, 2]


@pytest.mark.parametrize("weight", [5.0, 0.0])
def test_cql_alone_distrusts_actions_that_the_data_lack(tmp_path, weight):
    """Rewards rise with |a| near 0, so a plain critic extrapolates upwards."""
    actions = np.random.default_rng(0).uniform(-0.2, 0.2, 6000)
    columns = one_step_episodes(np.zeros(6000, int), actions, np.abs(actions))
    policy = learned_policy(
        tmp_path, columns, algo="cql", conservative_weight=weight, num_samples=2
    )
    centre, *edges = policy.agent.value(
        policy.state, STATES[[0, 0, 0]], np.float32([[0], [-0.9], [0.9]])
    )
    assert [bool(edge < centre) for edge in edges] == [weight > 0] * 2
