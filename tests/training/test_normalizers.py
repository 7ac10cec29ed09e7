"""Agents get what the normalisers' rules say, wherever observations and rewards reach them."""

import signal
import threading

import numpy as np
import pytest

import jaxrl
from jaxrl import UserError
from jaxrl.agents import SAC, static
from jaxrl.compat.learners import SACLearner
from jaxrl.config import load_config
from jaxrl.config.commands import EvaluateSettings, RecordSettings
from jaxrl.datasets import read_dataset
from jaxrl.launch.experiment import Experiment
from jaxrl.policies.recording import record
from jaxrl.policies.scoring import evaluate
from jaxrl.storage.tensors import under_prefix
from jaxrl.testing import check_agent
from tests import toys
from tests.support import (
    OFFLINE,
    TINY,
    assert_same_outcome,
    bits,
    random_columns,
    save_npz,
    saved_arrays,
    train,
    transitions,
    wait_until,
)
from tests.training import normalizer_oracle as oracle

BOTH = {"observation_normalizer": "running", "reward_normalizer": "return_bound"}
WITNESS = {"algo": f"{oracle.__name__}:Witness", "diagnostics_interval": 0, **BOTH}
JAX = "tests.jax_toys:JaxDrift"


def witness(folder, **changes):
    """Trains `Witness`, with a buffer that keeps every transition."""
    base = OFFLINE if "dataset" in changes else TINY | {"replay_buffer_size": 1000}
    config = {name: x for name, x in base.items() if name != "hidden_dims"}
    return jaxrl.train(config | WITNESS | {"max_steps": 200} | changes, save_dir=folder)


def assert_batches(row, drawn_from, seen, divisor):
    """Checks the transitions that `Witness` has logged, which their actions identify."""
    for prefix in ("got", "measured"):
        (index,) = np.flatnonzero(drawn_from["actions"][:, 0] == row[f"{prefix}_actions"])
        for name in ("observations", "next_observations"):
            wanted = oracle.standardized(drawn_from[name][index], seen)[0]
            assert row[f"{prefix}_{name}"] == pytest.approx(wanted, abs=1e-5)
        assert row[f"{prefix}_rewards"] == pytest.approx(
            drawn_from["rewards"][index] / divisor, 1e-5
        )
    assert row["reward_divisor"] == pytest.approx(divisor, 1e-5)


@pytest.fixture
def data(tmp_path):
    """A dataset that is far from standardised: its path, and its columns as a buffer has them."""
    columns = random_columns()
    for name in ("observations", "next_observations"):
        columns[name] = 5 + 3 * columns[name]
    rows = columns | {"dones": columns["timeouts"], "actions": np.float32(columns["actions"])}
    return save_npz(tmp_path / "data.npz", columns), rows


@pytest.mark.parametrize(
    ("changes", "bound"),
    [
        ({}, 5),
        ({"reward_normalizer": "return_std", "num_envs": 3, "updates_per_step": 2}, None),
        ({"env_name": JAX, "num_envs": 2, "algo": f"{oracle.__name__}:Bounded"}, 0.5),
        ({"updates_per_step": 129, "vmap_width": 1, "discount": 0.5}, 5),
    ],
    ids=["host", "several-environments", "jax", "long-steps"],
)
def test_batches_and_actions_follow_the_stored_transitions(folder, changes, bound):
    results = witness(folder, **changes)
    envs, kind = changes.get("num_envs", 1), (BOTH | changes)["reward_normalizer"]
    for seed, run in results.runs.items():
        rows = transitions(folder, seed)
        sums = oracle.discounted_sums(rows, changes.get("discount", 0.9), envs)
        assert rows["dones"].sum() > 2
        assert len(run.rows) == 4
        for row in run.rows:
            count = row["step"] * envs
            divisor = oracle.divisor(kind, sums[:count], bound)
            assert_batches(row, rows, rows["observations"][:count], divisor)
        for count in range(TINY["start_training"] * envs, len(sums), envs):
            now = slice(count, count + envs)
            seen = oracle.standardized(rows["observations"][now], rows["observations"][:count])
            np.testing.assert_allclose(rows["actions"][now], np.tanh(seen / 4), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"env_name": "tests.toys:Clock", "env_kwargs": {"limit": 5}, "background_eval": True},
        {"env_name": "tests.jax_toys:JaxClock"},
    ],
    ids=["host", "jax"],
)
def test_evaluation_uses_the_statistics_of_its_step_and_the_environments_units(folder, changes):
    results = witness(folder, max_steps=48, eval_interval=24, log_interval=0, **changes)
    rows = transitions(folder, 1)
    assert len(results.runs[1].rows) == 2
    for row in results.runs[1].rows:
        seen = oracle.standardized(np.arange(5.0), rows["observations"][: row["step"]])
        assert row["evaluation/action_mean"] == pytest.approx(np.tanh(seen / 4).mean(), abs=1e-6)
        sums = oracle.discounted_sums(rows, 0.9)[: row["step"]]
        value = 2 * oracle.divisor("return_bound", sums)
        assert row["evaluation_value"] == pytest.approx(value, 1e-5)
        if "Jax" not in changes["env_name"]:  # Clock pays 1 at each step, which is worth 10
            assert row["overestimation"] == pytest.approx(value - 10, 1e-5)


def test_a_stored_policy_brings_its_statistics_to_every_command(folder, tmp_path):
    witness(folder)
    rows, exported = transitions(folder, 1), tmp_path / "policy.safetensors"

    def wanted(observations):
        return np.tanh(oracle.standardized(observations, rows["observations"]) / 4)

    jaxrl.export_policy(jaxrl.load_policy(folder, 1), exported)
    divisor = oracle.divisor("return_bound", oracle.discounted_sums(rows, 0.9))
    for policy in (jaxrl.load_policy(folder, 1), jaxrl.load_policy(exported)):
        np.testing.assert_allclose(policy(np.eye(2)), wanted(np.eye(2)), atol=1e-5)
        assert policy.reward_divisor == pytest.approx(divisor, 1e-5)
    scores = [list(evaluate(str(x), EvaluateSettings(seeds=(1,)))) for x in (folder, exported)]
    assert scores[0] == scores[1]
    settings = RecordSettings(run=str(folder), seeds=(1,), episodes=1, explore=True)
    record(str(tmp_path / "recorded"), settings)
    recorded = read_dataset(str(tmp_path / "recorded")).transitions
    np.testing.assert_allclose(recorded.actions, wanted(recorded.observations), atol=1e-5)


def test_offline_statistics_are_those_of_the_training_data(folder, data, tmp_path):
    path, rows = data
    held_out = random_columns(episodes=1, seed=1) | {"rewards": np.full(20, 7.0)}
    validation = save_npz(tmp_path / "held_out.npz", held_out)
    results = witness(folder, dataset=path, validation_dataset=validation)
    divisor = oracle.divisor("return_bound", oracle.discounted_sums(rows, 0.9))
    seen = oracle.standardized(held_out["observations"][0], rows["observations"])
    for row in results.runs[1].rows:
        assert_batches(row, rows, rows["observations"], divisor)
        assert row["validation_got_observations"] == pytest.approx(seen[0], 1e-5)
        assert row["validation_got_rewards"] == pytest.approx(7 / divisor, 1e-5)
        assert row["validation_initial_value"] == pytest.approx(2 * divisor, 1e-5)
    action = jaxrl.load_policy(folder, 1)(held_out["observations"][0])
    np.testing.assert_allclose(action, np.tanh(seen / 4), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("sources", [["prefill"], ["init_from"], ["prefill", "init_from"]], ids=str)
def test_earlier_data_count_once_and_the_statistics_go_on_from_there(tmp_path, data, sources):
    path, given = data
    places = {"prefill": path, "init_from": tmp_path / "offline"}
    if "init_from" in sources:
        witness(places["init_from"], dataset=path)
    results = witness(tmp_path / "online", num_envs=2, **{x: places[x] for x in sources})
    own = transitions(tmp_path / "online", 0)
    rows = {name: np.concatenate([given[name], own[name]]) for name in own if name in given}
    sums = np.r_[oracle.discounted_sums(given, 0.9), oracle.discounted_sums(own, 0.9, envs=2)]
    divisor = oracle.divisor("return_bound", sums)
    assert_batches(results.runs[0].rows[-1], rows, rows["observations"], divisor)


def test_init_from_refuses_networks_that_had_other_normalizers(tmp_path):
    witness(tmp_path / "first", max_steps=0)
    for name, kind in BOTH.items():
        with pytest.raises(UserError, match=f"Give --config.{name}={kind}"):
            witness(tmp_path / "second", init_from=tmp_path / "first", **{name: None})


@pytest.mark.slow
def test_resuming_watching_and_other_seeds_change_no_bit_and_resets_keep_the_statistics(tmp_path):
    settings = {**BOTH, "overlap": True, "resets": True, "reset_interval": 50, "max_steps": 240}
    results = train(tmp_path / "straight", diagnostics_interval=100, **settings)
    assert [row["step"] for row in results.runs[0].rows if "reset" in row] == [100, 200]
    assert not [x for row in results.runs[0].rows for x in row if "error" in x or "normaliz" in x]
    for steps in (0, 19, 100, 101, 240):
        changes = {"max_steps": steps, "seeds": (5, 1), "diagnostics_interval": 100}
        train(tmp_path / "resumed", **settings | changes)
    assert_same_outcome(tmp_path / "straight", tmp_path / "resumed", seeds=(1,))
    train(tmp_path / "unwatched", log_interval=0, **settings)
    straight, unwatched = (saved_arrays(tmp_path / x, 1) for x in ("straight", "unwatched"))
    for part in ("state", "normalizers"):
        assert bits(under_prefix(part, straight)) == bits(under_prefix(part, unwatched))
    mean, _ = oracle.mean_and_variance(transitions(tmp_path / "straight", 1)["observations"], 1e-4)
    policy = jaxrl.load_policy(tmp_path / "straight", 1)
    np.testing.assert_allclose(policy.spec.normalization.mean, mean, atol=1e-6)


class Dawdling(toys.Drift):
    """Holds up an evaluation until training has gone on beyond it, and then sends a signal."""

    training_steps = 0
    is_on = False

    def step(self, action):
        is_scored = threading.current_thread() is not threading.main_thread()
        Dawdling.training_steps += not is_scored
        if is_scored:
            wait_until(lambda: not Dawdling.is_on, 60)
        elif Dawdling.is_on and Dawdling.training_steps == 2 * 150:
            signal.raise_signal(signal.SIGTERM)
            Dawdling.is_on = False
        return super().step(action)


def test_an_evaluation_that_a_signal_cut_short_keeps_the_statistics_of_its_step(tmp_path):
    settings = {
        "env_name": f"{__name__}:Dawdling",
        "background_eval": True,
        "checkpoint_freq": 0,
    }
    witness(tmp_path / "straight", **settings)
    Dawdling.training_steps, Dawdling.is_on = 0, True
    with pytest.raises(jaxrl.Interrupted):
        witness(tmp_path / "stopped", **settings)
    assert under_prefix("evaluating/100_normalizers", saved_arrays(tmp_path / "stopped", 0))
    witness(tmp_path / "stopped", **settings)
    assert_same_outcome(tmp_path / "straight", tmp_path / "stopped")


def test_a_run_without_normalizers_stores_and_logs_nothing_of_them(folder):
    results = train(folder, max_steps=100)
    assert not [name for name in saved_arrays(folder, 0) if "normalizers" in name]
    assert "reward_divisor" not in results.runs[0].rows[-1]
    assert jaxrl.load_policy(folder, 0).reward_divisor == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"algo": "bc", "reward_normalizer": "return_std"}, "bc has no discount"),
        ({"reward_normalizer": "return_std", "normalize_rewards": True}, "both rescale"),
        ({"reward_normalizer": "std"}, "return_std"),
    ],
)
def test_wrong_combinations_are_refused(dataset, changes, message):
    with pytest.raises(UserError, match=message):
        Experiment.create(load_config(OFFLINE, {"dataset": dataset, **changes}))


def test_a_scheduled_discount_reaches_the_returns(folder):
    falling = {"kind": "linear", "start": 0.9, "end": 0.5, "steps": 200}
    results, total, sums = witness(folder, discount=falling), 0, []
    rows = transitions(folder, 0)
    for step, (reward, done) in enumerate(zip(rows["rewards"], rows["dones"], strict=True), 1):
        total = (0.9 - 0.4 * step / 200) * (1 - done) * total + reward
        sums.append(total)
    divisor = oracle.divisor("return_bound", np.array(sums))
    assert results.runs[0].rows[-1]["reward_divisor"] == pytest.approx(divisor, 1e-5)


@pytest.mark.slow
def test_a_masked_agent_still_takes_only_legal_actions(folder):
    doors = {"algo": "dqn", "env_name": "tests.training.test_action_masks:Doors"}
    results = train(folder, **doors, **BOTH, max_steps=100)  # a closed door raises
    assert results.returns.tolist() == [[0], [0]]
    assert jaxrl.load_policy(folder, 0)(np.zeros((4, 2)), np.eye(4)).tolist() == [1, 2, 3, 4]


def test_a_regressor_refuses_normalizers():
    with pytest.raises(UserError, match="maml is a regressor, and cannot use observation_norm"):
        Experiment.create(load_config({"algo": "maml", "family": "experts", **BOTH}, {}))


@pytest.mark.slow
def test_check_agent_passes_an_agent_with_normalizers():
    check_agent("sac", steps=0, hidden_dims=(8,), **BOTH)


def test_the_object_api_refuses_normalizers():
    with pytest.raises(UserError, match="cannot keep the statistics of observation_normalizer"):
        SACLearner(0, np.zeros((1, 1)), np.zeros((1, 1)), observation_normalizer="running")


class OwnField(SAC):
    """An agent from before the normalisers, whose hyperparameters have their names."""

    reward_normalizer: float = 10.0
    observation_normalizer: bool = static(True)


class OwnMember(SAC):
    """An agent from before the normalisers, whose method and constant have their names."""

    observation_normalizer = 3.0

    def reward_normalizer(self):
        return self.observation_normalizer


class OwnMemberInherited(OwnMember):
    pass


class Misspelt(SAC):
    reward_normalizer: str = static("return_stdev")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["OwnField", "OwnMemberInherited"])
def test_an_agents_own_use_of_the_names_asks_for_no_normalizer(tmp_path, name):
    own = {"algo": f"{__name__}:{name}", "max_steps": 30}
    train(tmp_path / "first", **own)
    assert not under_prefix("normalizers", saved_arrays(tmp_path / "first", 0))
    policy = jaxrl.load_policy(tmp_path / "first", 0)
    assert (policy.spec.normalization, policy.reward_divisor) == (None, 1)
    if name == "OwnField":
        changes = {"init_from": tmp_path / "first", "reward_normalizer": 2.0}
        Experiment.create(load_config(TINY, own | changes)).beginning()
    else:
        assert policy.agent.reward_normalizer() == 3


def test_a_misspelt_default_is_refused():
    with pytest.raises(UserError, match="Did you mean 'return_std'"):
        Experiment.create(load_config(TINY, {"algo": f"{__name__}:Misspelt"}))


def test_a_folder_from_before_the_normalizers_does_not_go_on_with_one():
    config = load_config(TINY, {"algo": "simba_v2"})
    experiment = Experiment.create(config)
    stored = experiment.record(None, {}, [])
    experiment.continuing(stored)
    del stored["hyperparameters"]["observation_normalizer"]
    with pytest.raises(UserError, match="observation_normalizer is 'running' here but None"):
        experiment.continuing(stored)
