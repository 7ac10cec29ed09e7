"""ReBRAC, FQL and RLPD: how their weights start, and how they learn online beside a dataset."""

import numpy as np
import pytest

import jaxrl
from jaxrl import UserError
from jaxrl.agents import make_agent
from jaxrl.policies.loading import export_policy
from jaxrl.testing.checks import example_state
from jaxrl.training.named_arrays import to_named
from tests.agents.test_probes import DISCOUNT, OBSERVATIONS, Probe, learned_policies
from tests.support import OFFLINE, TINY, assert_same_outcome, bits, save_npz, weights

SMALL_RLPD = {"num_critics": 3, "policy_delay": 2, "updates_per_step": 2}


def packaged(algo, settings, **changes):
    """Trains with the agent's packaged config, in the tests' small shapes."""
    return jaxrl.train(f"{algo}_default", **settings | {"algo": algo} | changes)


@pytest.mark.parametrize("algo", ["rebrac", "fql", "rlpd"])
def test_weights_start_as_the_authors_do(algo):
    own = {"num_critics": 2} if algo == "rlpd" else {}
    state = to_named(example_state(make_agent(algo, {"hidden_dims": (100, 200), **own})))
    for name in (x for x in state if "/params/" in x and x.endswith("kernel")):
        kernel, bias = state[name], state[name.replace("kernel", "bias")]
        if algo != "rebrac":
            bound = np.sqrt(6 / sum(kernel.shape))
            assert not bias.any(), name
        elif "hidden" in name:
            bound = 1 / np.sqrt(len(kernel))
            assert (bias == np.float32(0.1)).all(), name
        else:
            bound = 1e-3 if name.startswith("actor") else 3e-3
            assert 0 < abs(bias).max() <= bound, name
        quartiles = np.quantile(kernel / bound, [0, 0.25, 0.5, 0.75, 1])
        np.testing.assert_allclose(quartiles, [-1, -0.5, 0, 0.5, 1], atol=0.25, err_msg=name)
        assert 0.95 < abs(kernel).max() / bound <= 1, name


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["rebrac", "fql", "rlpd"])
def test_the_packaged_config_goes_online_and_through_every_tool(tmp_path, dataset, algo):
    settings = TINY | {"prefill": dataset, "max_steps": 100, "diagnostics_interval": 50}
    settings["interventions"] = {
        "reset": {"at_steps": [40]},
        "redo": {"every_steps": 30, "threshold": 0.5},
    }
    if algo == "rlpd":
        settings |= SMALL_RLPD
    else:
        origin = settings["init_from"] = tmp_path / "offline"
        packaged(algo, OFFLINE, save_dir=origin, dataset=dataset, max_steps=20, env_name=None)
        assert jaxrl.load_policy(origin, 0).spec.normalization is None
    results = packaged(algo, settings, save_dir=tmp_path / "straight")
    packaged(algo, settings, save_dir=tmp_path / "resumed", max_steps=10)
    if algo != "rlpd":
        assert bits(weights(tmp_path / "resumed", 1)) == bits(weights(origin, 1))
    for stop in (40, 77, 100):
        packaged(algo, settings, save_dir=tmp_path / "resumed", max_steps=stop)
    assert_same_outcome(tmp_path / "straight", tmp_path / "resumed")

    for net in ("actor", "critic/q2", *(["flow"] if algo == "fql" else [])):
        for measure in ("srank", "gradient_norm"):
            assert (results.curves(f"{net}/trunk/hidden_0/{measure}")[1] > 0).all()
    policy = jaxrl.load_policy(tmp_path / "straight", 0)
    exported = jaxrl.load_policy(export_policy(policy, tmp_path / "policy.safetensors"))
    np.testing.assert_array_equal(exported(np.eye(2)), policy(np.eye(2)))


def test_fql_without_noise_in_evaluation_plays_the_action_of_zero_noise():
    agent = make_agent("fql", {"hidden_dims": (8,), "eval_noise": 0})
    state, observations = example_state(agent), np.eye(3, dtype=np.float32)
    expected = state["actor"](observations, np.zeros((3, 2))).clip(-1, 1)
    np.testing.assert_allclose(agent.act(state, observations), expected, atol=1e-6)


def test_rlpd_is_refused_without_a_dataset(folder):
    with pytest.raises(UserError, match=r"rlpd takes 50% of each batch from a dataset.* --prefill"):
        packaged("rlpd", TINY, save_dir=folder)
    assert not folder.exists()


def random_play(kind, path):
    """Records a probe's episodes under uniform actions. Equal sizes share one compilation."""
    env, rng, rows = Probe(kind), np.random.default_rng(0), []
    while len(rows) < 1000:
        (observation, _), is_over = env.reset(seed=len(rows)), False
        while not is_over:
            action = rng.uniform(0, 4, 1)
            following, reward, terminated, truncated, _ = env.step(action)
            rows.append((observation, action, reward, following, terminated, truncated))
            observation, is_over = following, terminated or truncated
    names = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
    return save_npz(path, dict(zip(names, zip(*rows, strict=True), strict=True)))


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("observed", [-1, 1]),
        ("delayed", [DISCOUNT, 1]),
        ("cut_off", [1 / (1 - DISCOUNT)] * 2),
        ("aim", None),
    ],
)
def test_rlpd_solves_the_probes(tmp_path, kind, values):
    data = {"prefill": random_play(kind, tmp_path / "data.npz"), "prefill_share": 0.5}
    own = {"num_critics": 3, "policy_delay": 1}
    for (policy,) in learned_policies(tmp_path / "out", "rlpd", kind, **data, **own)[1]:
        if values is None:
            np.testing.assert_allclose(policy(OBSERVATIONS), [[1], [3]], atol=0.2)
        else:
            q = policy.state["critic"](OBSERVATIONS, policy.act(OBSERVATIONS))
            np.testing.assert_allclose(q, [values] * 3, atol=0.05)
