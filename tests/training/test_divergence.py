"""A run that turns NaN says where that began, and one command repeats it."""

import json
import shlex
import shutil
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import UserError, cli
from jaxrl.agents import SAC, TD3BC
from jaxrl.plasticity import Intervention, weights_of, with_weights
from jaxrl.storage.run_files import RunFiles
from jaxrl.storage.tensors import read_tensors, under_prefix
from jaxrl.streams import Stream, stream_key
from jaxrl.training import loop
from jaxrl.training.divergence import origins, watch
from tests.jax_toys import JaxDrift
from tests.support import (
    ROOT,
    assert_same_outcome,
    bits,
    random_columns,
    save_npz,
    train,
    train_offline,
    weights,
)
from tests.toys import Drift

ENVS = ["tests.toys:Drift", "tests.jax_toys:JaxDrift"]


def is_key_of(key, seed, stream, counter):
    return jnp.array_equal(*map(jax.random.key_data, (key, stream_key(seed, stream, counter))))


class BadLog(SAC):
    """In seed 1's update number `doomed`, counted from 0, the critic takes the log of -1."""

    doomed: float = 270.0
    is_talkative = False

    def update(self, state, batch, key, step):
        is_doomed = is_key_of(key, 1, Stream.UPDATE, step) & (step == self.doomed)
        return SAC.update(self.replace(doomed=1.0 - 2 * is_doomed), state, batch, key, step)

    def critic_loss(self, state, batch, key):
        loss, metrics = super().critic_loss(state, batch, key)
        if self.is_talkative:
            print("the sign is", self.doomed)
        harmless = jnp.where(False, jnp.sqrt(-self.discount), 0)
        return loss + harmless + jnp.log(self.doomed), metrics


def account(folder, seed=1):
    saved = json.loads((folder / f"seed_{seed}" / "failure.json").read_text())
    failure = RunFiles(folder, seed).failure()
    assert tuple(failure) == (saved["step"], saved["reason"], saved["traceback"])  # as released
    assert failure.divergence == saved["divergence"]
    return saved["divergence"]


def facts(folder, seed=1):
    return tuple(account(folder, seed)[x] for x in ("source", "update", "net", "quantity", "value"))


def repeated(folder, capsys, seed=1, **options):
    capsys.readouterr()
    jaxrl.debug_run(folder, seed, **options)
    return capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.as_users  # unoptimised, JAX 0.12 rounds the search's and training's programs apart
@pytest.mark.parametrize(
    "changes",
    [
        {"env_name": ENVS[0]},
        {"env_name": ENVS[1], "prioritized": True, "observation_normalizer": "running"},
        {"env_name": ENVS[0], "overlap": True, "n_step": 3},
    ],
    ids=["host", "jax", "overlap"],
)
def test_the_update_is_found_exactly_in_a_ring_that_has_wrapped(tmp_path, monkeypatch, changes):
    monkeypatch.setattr(loop, "TURN_SECONDS", 1000)
    changes = changes | {"algo": BadLog, "eval_interval": 0}
    train(tmp_path / "failed", **changes)
    # Update 1 follows step 20, and a run that stops just short of the fault is the oracle.
    train(tmp_path / "short", max_steps=289, log_interval=289, **changes)
    assert facts(tmp_path / "failed") == ("update", 271, "critic", "loss", "NaN")
    saved = read_tensors(tmp_path / "failed/seed_1/failure.safetensors").arrays
    assert bits(under_prefix("run/state", saved)) == bits(weights(tmp_path / "short", 1))
    logged = json.loads((tmp_path / "short/seed_1/metrics.jsonl").read_text())
    healthy = account(tmp_path / "failed")["last_healthy"]
    assert healthy["update"] == 270
    for name in ("critic_loss", "actor_loss", "critic_gnorm", "q1"):
        assert healthy["metrics"][name] == pytest.approx(logged[name], rel=1e-5)

    monkeypatch.setattr(watch.Watch, "begin_turn", lambda self, until: until)
    train(tmp_path / "unwatched", seeds=(0, 2), **changes)
    assert_same_outcome(tmp_path / "failed", tmp_path / "unwatched", seeds=[0])


def test_a_reset_just_before_the_fault_is_not_skipped(tmp_path):
    changes = {"algo": BadLog, "eval_interval": 0, "doomed": 30.0}
    changes["interventions"] = {"reset": {"at_steps": [40]}}
    train(tmp_path / "failed", max_steps=60, **changes)
    train(tmp_path / "short", max_steps=49, **changes)
    saved = read_tensors(tmp_path / "failed/seed_1/failure.safetensors").arrays
    assert bits(under_prefix("run/state", saved)) == bits(weights(tmp_path / "short", 1))


def test_the_printed_command_names_the_line(tmp_path, capsys):
    folder = tmp_path / "it's $HOME"
    train(folder, algo=BadLog, eval_interval=0)
    message = capsys.readouterr().err
    assert "It began with a NaN in the critic's loss (critic_loss), in update 271." in message
    assert "Update 270 was healthy: " in message
    command = message.partition("find its line: ")[2].splitlines()[0]
    assert command == account(folder)["command"]
    assert shlex.split(command)[-4:] == ["debug", str(folder), "--seed", "1"]
    done = subprocess.run(command, shell=True, cwd=ROOT, capture_output=True, text=True, check=True)
    *_, line, operation = done.stdout.splitlines()
    assert line.strip() == "return loss + harmless + jnp.log(self.doomed), metrics"
    assert operation.strip() == "The operation was log of -1."


@pytest.mark.slow
def test_without_jit_prints_show_values_and_a_fix_is_noticed(tmp_path, capsys, monkeypatch):
    train(tmp_path / "old", algo=BadLog, eval_interval=0)
    folder = shutil.move(tmp_path / "old", tmp_path / "moved")
    monkeypatch.setattr(BadLog, "is_talkative", True)
    capsys.readouterr()
    assert cli.main(["debug", str(folder), "--nojit"]) == 0
    output = capsys.readouterr().out
    assert [x for x in output.splitlines() if x.startswith("the sign")] == ["the sign is -1.0"]
    assert "The operation was log of -1." in output
    monkeypatch.setattr(BadLog, "critic_loss", SAC.critic_loss)
    assert "finite now" in repeated(folder, capsys)
    with pytest.raises(UserError, match="seed 1 failed"):
        jaxrl.debug_run(folder, 0)


def test_the_first_update_of_a_span_has_the_metrics_of_the_span_before(folder, monkeypatch):
    monkeypatch.setattr(watch, "SPAN_UPDATES", 1)
    train(folder, algo=BadLog, eval_interval=0, doomed=31.0)  # step 51 follows a pause for the log
    logged = json.loads((folder / "seed_1/metrics.jsonl").read_text())
    healthy = account(folder)["last_healthy"]
    assert (healthy["update"], healthy["metrics"]["critic_loss"]) == (31, logged["critic_loss"])


class SteepAtZero(TD3BC):
    def actor_loss(self, state, batch):
        loss, metrics = super().actor_loss(state, batch)
        return loss + jnp.linalg.norm(jnp.zeros(2) * loss), metrics


@pytest.mark.slow
@pytest.mark.parametrize("log_interval", [1, 50])
def test_a_gradient_offline_even_if_a_pause_comes_before_any_loss_shows_it(
    folder, dataset, capsys, log_interval, monkeypatch
):
    monkeypatch.setattr(watch, "SPAN_UPDATES", 1)
    train_offline(folder, dataset, algo=SteepAtZero, log_interval=log_interval)
    source, update, *rest = facts(folder)
    assert (source, *rest) == ("update", "actor", "gradient", "NaN")
    assert update <= 2
    dataset.unlink()
    output = repeated(folder, capsys)
    assert "jnp.linalg.norm(" in output.splitlines()[-2]


@pytest.mark.slow
def test_the_optimisers_step(folder, capsys):
    train(folder, optimizer={"kind": "adam", "eps": 0.0})  # 0 / 0 for a weight with no gradient
    assert facts(folder)[:2] == ("update", 1)
    assert facts(folder)[3:] == ("weights", "NaN")
    *_, place, _, operation = repeated(folder, capsys).splitlines()
    assert "optimizers.py" in place
    assert "was div of" in operation


@pytest.mark.slow
def test_huge_data_overflow_in_a_loss(folder, tmp_path, capsys):
    columns = random_columns()
    columns["rewards"][77] = 1e30
    train_offline(folder, save_npz(tmp_path / "huge.npz", columns))
    assert facts(folder)[2:] == ("critic", "loss", "infinite")
    assert "batch/rewards: [8] from" in (output := repeated(folder, capsys))
    assert "to 1e+30" in output
    assert "An infinity was made by" in output


class Leaky(JaxDrift):
    def step(self, state, action, key):
        state, observation, reward, ended = super().step(state, action, key)
        sign = jnp.where(is_key_of(key, 1, Stream.DYNAMICS, 33), -1.0, 1.0)
        return state, observation * jnp.sqrt(jnp.array([1.0, sign])), reward, ended


def name_as_environment(folder, name, kwargs):
    config = json.loads((folder / "config.json").read_text())
    config["settings"] |= {"env_name": name, "env_kwargs": kwargs}
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.slow
def test_a_jax_environment(folder, capsys, tmp_path, monkeypatch):
    train(folder, env_name=Leaky, eval_interval=0)
    assert facts(folder) == ("environment", 13, None, "next_observations", "NaN")
    assert (account(folder)["step"], account(folder)["array"]) == (33, "next_observations[1]")
    *_, line, operation = repeated(folder, capsys).splitlines()
    assert "observation * jnp.sqrt(" in line
    assert operation.endswith("from -1 to 1.")

    # Code from outside the working directory runs only if the user names it.
    monkeypatch.chdir(tmp_path)
    assert cli.main(["debug", str(folder), "--env_name", f"{__name__}:Leaky"]) == 0
    name_as_environment(folder, "os:mkdir", {"path": str(tmp_path / "made")})
    with pytest.raises(UserError, match="If you trust that, give it as --env_name"):
        jaxrl.debug_run(folder)
    assert not (tmp_path / "made").exists()


class BadStart(JaxDrift):
    def reset(self, key):
        state, observation = super().reset(key)
        return state, observation / (1 - is_key_of(key, 1, Stream.TRAINING_EPISODES, 0))


def test_a_jax_environments_reset(folder, capsys):
    train(folder, env_name=BadStart, eval_interval=0, max_steps=10)
    assert facts(folder) == ("environment", 0, None, "observations", "infinite")
    assert "observation / (1 - " in repeated(folder, capsys)


class Unpaid(Drift):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, np.nan if self.doomed and self.time == 55 else reward, *rest


def test_a_host_environment(folder):
    train(folder, env_name=Unpaid, env_kwargs={"trouble": ("", 1, 0)}, eval_interval=0)
    assert facts(folder) == ("environment", 35, None, "rewards", "NaN")
    assert account(folder)["last_healthy"]["update"] == 31  # which was logged at step 50
    with pytest.raises(UserError, match="no update to repeat"):
        jaxrl.debug_run(folder)


class BadNoise(SAC):
    def explore(self, state, observations, key):
        is_doomed = is_key_of(key, 1, Stream.EXPLORATION, 40)
        return super().explore(state, observations, key) + 0 * jnp.log(1.0 - is_doomed)


@pytest.mark.slow
@pytest.mark.parametrize("env_name", ENVS)
def test_actions(folder, capsys, env_name):
    train(folder, algo=BadNoise, env_name=env_name, eval_interval=0, max_steps=50)
    assert facts(folder) == ("explore", 21, None, "actions", "NaN")
    assert account(folder)["step"] == 41
    output = repeated(folder, capsys)
    assert output.index("was log of 0.") < output.index("was mul of 0 and -inf.")


class Divide(Intervention):
    by: float = 0.0

    def apply(self, state, fresh, context):
        path = "critic/q2/value/kernel"
        return with_weights(state, {path: weights_of(state)[path] / self.by}), {}


def test_the_one_intervention_that_did_it(folder, capsys):
    entries = {
        "a": {"kind": Divide, "by": 2.0},
        "b": {"kind": Divide},
        "c": {"kind": "optimizer_reset"},
    }
    train(folder, interventions={k: x | {"at_steps": [30]} for k, x in entries.items()})
    assert facts(folder) == ("intervention", 11, "critic", "weights", "infinite")
    assert (account(folder)["intervention"], account(folder)["step"]) == ("b", 30)
    assert account(folder)["last_healthy"]["update"] == 11
    assert "/ self.by" in repeated(folder, capsys).splitlines()[-2]


def test_init(folder, capsys):
    train(folder, algo="tests.jax_toys:Poisoned")
    assert facts(folder) == ("init", 0, "critic", "weights", "NaN")
    assert "poison = jnp.where(" in repeated(folder, capsys)


def test_only_the_value_that_gets_through_is_blamed():
    def function(x):
        masked = jnp.where(x > 0, x, -jnp.inf)
        discarded = jnp.where(x > 0, jnp.log(x), 0)
        return jax.nn.softmax(masked) + discarded, jax.lax.cond(x[0] > 0, jnp.sqrt, jnp.abs, x)

    x = np.float32([1, -4])
    clean, rooted = (origins.origin_of(jax.make_jaxpr(function)(x), {"x": x}, n) for n in (0, 1))
    assert clean is None
    assert (rooted.name, rooted.operands) == ("sqrt", ("[2] from -4 to 1",))
