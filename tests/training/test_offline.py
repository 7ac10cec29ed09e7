"""Offline training keeps the promises of online training."""

import json
import os
import re
import signal
from pathlib import Path

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box

import jaxrl
from jaxrl import Batch, UserError, cli
from jaxrl.agents import AGENTS, TD3BC
from jaxrl.config import load_config
from jaxrl.datasets import write_minari
from jaxrl.launch.experiment import Experiment
from jaxrl.training.stack import Stack
from jaxrl.training.steppers import offline as offline_stepper
from jaxrl.training.steppers.held_out import HeldOut
from tests.compiler import ON_GPU, users_program
from tests.support import (
    OFFLINE,
    assert_same_outcome,
    bits,
    contents,
    finish,
    group_members,
    random_columns,
    save_npz,
    saved_step,
    start,
    train_offline,
    wait_until,
    weights,
)

# Each resumes within a phase, at its end, and after it.
PHASES = {
    "cql": {"bc_warmup_steps": 50, "lagrange_threshold": 1.0, "num_samples": 2},
    "fisher_brc": {"pretrain_steps": 50, "behavior_hidden_dims": (8,)},
    "bc": {"loss": "mixture"},
}


@pytest.mark.slow
@pytest.mark.parametrize("algo", [algo for algo, cls in AGENTS.items() if cls.needs_dataset])
def test_every_agent_resumes_exactly_and_logs_held_out_losses(tmp_path, algo):
    dataset = save_npz(tmp_path / "data.npz", random_columns(discrete=AGENTS[algo].discrete))
    settings = {"algo": algo, "env_name": None, "log_interval": 40, **PHASES.get(algo, {})}
    results = train_offline(tmp_path / "straight", dataset, max_steps=120, **settings)
    for steps in (0, 1, 43, 50, 51, 100, 120):
        train_offline(tmp_path / "resumed", dataset, max_steps=steps, **settings)
    assert_same_outcome(tmp_path / "straight", tmp_path / "resumed")
    assert bits(weights(tmp_path / "straight", 0)) != bits(weights(tmp_path / "straight", 1))
    assert [row["step"] for row in results.runs[0].rows] == [40, 80, 120]
    for row in results.runs[0].rows:
        assert all(np.isfinite(value) for value in row.values())
        losses = [name for name in row if name.endswith("loss") and "validation" not in name]
        assert {f"validation_{name}" for name in [*losses, "action_error"]} <= row.keys()
        assert "return" not in row


def test_sigkill_in_workers_and_a_moved_dataset(tmp_path, dataset):
    settings = {"max_steps": 6000, "eval_interval": 1000, "resets": True, "reset_interval": 1500}
    train_offline(tmp_path / "straight", dataset, **settings)
    process = start(tmp_path / "killed", dataset=dataset, **settings)
    wait_until(lambda: saved_step(tmp_path / "killed", 0) >= 300)
    os.killpg(process.pid, signal.SIGKILL)
    finish(process, -signal.SIGKILL)
    assert saved_step(tmp_path / "killed", 0) < 6000
    train_offline(tmp_path / "killed", dataset.rename(tmp_path / "moved"), **settings)
    assert_same_outcome(tmp_path / "straight", tmp_path / "killed")


def test_a_seed_depends_neither_on_its_neighbours_nor_on_watching(tmp_path, dataset):
    train_offline(tmp_path / "a", dataset, seeds=(0, 1))
    unwatched = {"eval_interval": 0, "log_interval": 7, "checkpoint_freq": 0}
    train_offline(tmp_path / "b", dataset, seeds=(1,), validation_dataset=dataset, **unwatched)
    assert bits(weights(tmp_path / "a", 1)) == bits(weights(tmp_path / "b", 1))


class Poisoned(TD3BC):
    """One of the seeds gets a NaN in its actor, which no update's metrics show at once."""

    def update(self, state, batch, key, step):
        state, metrics = super().update(state, batch, key, step)
        doomed = jaxrl.streams.stream_key(1, jaxrl.streams.Stream.UPDATE, 99)
        strikes = (jax.random.key_data(key) == jax.random.key_data(doomed)).all()
        params = jax.tree.map(lambda x: jax.numpy.where(strikes, np.nan, x), state["actor"].params)
        return state | {"actor": state["actor"].replace(params=params)}, metrics


@pytest.mark.slow
def test_a_seed_that_diverges_is_stopped_before_it_is_saved(folder, dataset):
    runs = train_offline(folder, dataset, algo=f"{__name__}:Poisoned").runs
    assert (runs[0].failure, runs[0].step, runs[1].failure.step) == (None, 300, 100)
    assert saved_step(folder, 1) == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"n_trajectories": 5}, "n_trajectories is 5 here but None there"),
        ({"validation_fraction": 0.2}, "validation_fraction"),
        ({"normalize_observations": False}, "normalize_observations"),
        ({}, "its dataset, .* gives other transitions"),
    ],
)
def test_other_data_are_refused(folder, dataset, changes, message):
    train_offline(folder, dataset, max_steps=10)
    before = contents(folder)
    if not changes:
        save_npz(dataset, random_columns(seed=1))
    with pytest.raises(UserError, match=message):
        train_offline(folder, dataset, **changes)
    assert contents(folder) == before


def test_the_policy_takes_raw_observations_without_the_dataset(tmp_path):
    columns = random_columns()
    columns["actions"] = np.tanh(columns["observations"])
    shifted = {k: 100 + 3 * x if "observations" in k else x for k, x in columns.items()}
    for name, data in (("plain", columns), ("shifted", shifted)):
        path = save_npz(tmp_path / f"{name}.npz", data)
        train_offline(
            tmp_path / name, path, alpha=0, actor_lr=0.01, max_steps=2000, eval_interval=0
        )
        path.unlink()
    for name, data in (("plain", columns), ("shifted", shifted)):
        actions = jaxrl.load_policy(tmp_path / name, 0)(data["observations"])
        assert np.abs(actions - columns["actions"]).mean() < 0.03


@pytest.mark.slow
@pytest.mark.parametrize("env_name", ["tests.toys:Drift", "tests.jax_toys:JaxDrift"])
def test_evaluation_normalises_as_training_did(tmp_path, env_name):
    """The data steer to the origin, but were all taken off-centre."""
    columns = random_columns(episodes=100)
    columns["observations"] = 0.4 * columns["observations"] + 0.5
    columns["actions"] = np.clip(-5 * columns["observations"], -1, 1)
    settings = {"alpha": 0, "actor_lr": 0.01, "max_steps": 2000, "eval_interval": 2000}
    path = save_npz(tmp_path / "data.npz", columns)
    results = train_offline(tmp_path / "out", path, env_name=env_name, **settings)
    assert (results.returns > -10).all()  # resting at the data's mean would give -60


def test_held_out_measures_are_those_of_the_held_out_episodes(folder, dataset, tmp_path):
    columns = random_columns(episodes=5, seed=1)
    path = save_npz(tmp_path / "held.npz", columns)
    row = train_offline(folder, dataset, validation_dataset=path).runs[1].rows[-1]
    policy, observations = jaxrl.load_policy(folder, 1), columns["observations"]
    error = np.mean((policy(observations) - columns["actions"]) ** 2)
    assert row["validation_action_error"] == pytest.approx(error, rel=1e-4)
    assert row["validation_r"] == pytest.approx(2)
    normalized = policy.spec.normalize(observations)
    values = np.array(policy.state["critic"](normalized, policy(observations)))
    assert row["validation_initial_value"] == pytest.approx(values.min(0)[::20].mean(), rel=1e-4)
    loss = error - 2.5 * values[0].mean() / np.abs(values[0]).mean()
    assert row["validation_actor_loss"] == pytest.approx(loss, rel=1e-4)


@pytest.mark.parametrize(("rows", "shape"), [(5, (1, 5)), (300, (2, 150)), (10**5, (16, 256))])
def test_the_held_out_sample_spans_all_rows(rows, shape):
    numbers = np.arange(rows)
    taken = HeldOut.sample_of(Batch(*[numbers] * 4, numbers % 5 == 4, numbers)).batches.rewards
    assert (taken.shape, np.unique(taken).size) == (shape, taken.size)
    assert taken.mean() == pytest.approx(numbers.mean(), rel=0.001)


def test_scores_are_normalised_only_where_there_are_references(tmp_path, dataset):
    plain = train_offline(tmp_path / "plain", dataset)
    assert not any("normalized_score" in row for row in plain.runs[0].rows)
    scored = train_offline(tmp_path / "scored", dataset, reference_scores=(-100, 300))
    np.testing.assert_allclose(scored.curves("normalized_score")[1], (plain.returns + 100) / 4)


@pytest.mark.skipif(ON_GPU, reason="a GPU gets a copy of its own")
def test_the_dataset_is_an_argument_and_is_never_copied(tmp_path):
    path = save_npz(tmp_path / "data.npz", random_columns(episodes=1000, length=1000))
    experiment = Experiment.create(load_config(OFFLINE, {"dataset": path}))
    shared = experiment.data.training.on_device()
    maps = re.findall(r"(?m)^(\w+)-(\w+) .*jaxrl-dataset", Path("/proc/self/maps").read_text())
    for address in (column.unsafe_buffer_pointer() for column in shared):
        assert any(int(low, 16) <= address < int(high, 16) for low, high in maps)
    learners = Stack(experiment.agent, experiment.regime, 8, 0, shared).learners
    lowered = offline_stepper.advance.lower(
        learners, start=0, stop=1, regime=experiment.regime, dataset=shared
    )
    program = users_program(lowered)
    memory, size = program.memory_analysis(), sum(column.nbytes for column in shared)
    # Newer versions of JAX leave out the column that no update reads.
    assert size - shared.dones.nbytes < memory.argument_size_in_bytes < 1.01 * size
    assert memory.temp_size_in_bytes + memory.output_size_in_bytes < 1_000_000


@pytest.mark.slow
def test_workers_map_the_same_memory(folder, dataset):
    process = start(folder, dataset=dataset, workers=2, seeds=(0, 1, 2), max_steps=10**8)
    wait_until(lambda: all(saved_step(folder, seed) > 0 for seed in (0, 2)))
    workers = [x for x in group_members(process) if x.pid != process.pid]
    maps = [Path(f"/proc/{worker.pid}/maps").read_text() for worker in workers]
    process.terminate()
    finish(process, 128 + signal.SIGTERM)
    first, second = (re.findall(r"(\d+) +/memfd:jaxrl-dataset", text) for text in maps)
    assert len(first) == 1
    assert first == second


def test_the_command_without_an_environment(tmp_path, dataset, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    words = "--config.hidden_dims=8 --batch_size 8 --max_steps 50 --log_interval 50 --workers 0"
    words += " --num_seeds 2 --vmap_width 2"
    assert cli.main(["offline", "--dataset", str(dataset), *words.split()]) == 0
    assert "validation action error" in capsys.readouterr().out
    config = json.loads((tmp_path / "runs/td3_bc_drift/config.json").read_text())
    assert (config["data"]["episodes"], config["data"]["transitions"]) == (9, 180)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--env_name Pendulum-v1", "shape (2,) and its actions (2,), where (3,) and (1,)"),
        ("--env_name CartPole-v1", "These agents can use those: dqn, discrete_cql, discrete_bc"),
        ("--config discrete_bc_default", "a discrete one is one number"),
        ("--n_trajectories 11", "needs 11 of its episodes"),
        ("--validation_fraction 1", "holds out 10"),
        ("--updates_per_step 2", "is for train_parallel.py"),
        ("--config.start_training=5", "is for online training"),
        ("--reference_scores 5,1", "a low and a high return"),
        ("--config cql_default --config.variant=rho", "'entropy' or 'kl'"),
        ("--dataset nowhere.npz", "no such file"),
        ("--dataset None", "needs --dataset"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_folder(folder, dataset, capsys, words, message):
    command = ["offline", "--dataset", str(dataset), "--save_dir", str(folder), *words.split()]
    assert cli.main(command) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not folder.exists()


def test_a_reset_spares_the_behaviour_policy(tmp_path, dataset):
    settings = {"algo": "fisher_brc", "env_name": None, **PHASES["fisher_brc"], "max_steps": 80}
    train_offline(tmp_path / "plain", dataset, **settings)
    train_offline(tmp_path / "reset", dataset, resets=True, reset_interval=60, **settings)
    plain, reset = (bits(weights(tmp_path / name, 0)) for name in ("plain", "reset"))
    changed = {name.partition("/")[0] for name in plain if plain[name] != reset[name]}
    assert changed == {"actor", "critic", "temp"}


def test_data_from_another_environment_are_pointed_out(tmp_path, capsys):
    rows = np.zeros((4, 3), np.float32)
    episode = Batch(rows, rows[:, :1], rows[:, 0], np.ones(4), rows[:, 0], rows)
    path = write_minari(tmp_path / "d", [episode], Box(-9, 9, (3,)), Box(-1, 1, (1,)), "Other-v0")
    Experiment.create(load_config(OFFLINE, {"dataset": path, "env_name": "Pendulum-v1"}))
    notes = capsys.readouterr().err
    assert "from 'Other-v0', but --env_name is Pendulum-v1" in notes
    assert "declares actions from (-1.0,) to (1.0,)" in notes


@pytest.mark.parametrize(
    ("algo", "updates", "word"),
    [("fisher_brc", 10**6, "pretrain_steps"), ("iql", 10**6 + 1, "actor_decay_steps")],
)
def test_a_schedule_that_leaves_the_actor_idle_is_pointed_out(algo, updates, word):
    assert word in AGENTS[algo]().caveat(updates)
    assert AGENTS[algo]().caveat(2 * 10**6 + 1 - updates) is None
