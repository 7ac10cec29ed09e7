"""Interventions and diagnostics within training."""

import json

import numpy as np
import pytest

import jaxrl
from jaxrl import UserError, cli
from jaxrl.agents import SAC, Agent, make_agent
from jaxrl.config import load_config
from jaxrl.networks import Net
from jaxrl.plasticity import Intervention
from jaxrl.training import interventions
from jaxrl.training.steppers import host as host_stepper
from tests.support import (
    arguments,
    assert_same_outcome,
    bits,
    saved_arrays,
    train,
    train_offline,
    weights,
)

EVERYTHING = {
    "heads": {"kind": "reset", "layers": "critic/*/value", "at_steps": [130]},
    "shrink_perturb": {"every_updates": 90},
    "optimizer_reset": {"every_steps": 250},
    "redo": {"every_steps": 50, "threshold": 0.5},
    "l2_init": {"strength": 0.01},
    "continual_backprop": {"maturity": 20, "rate": 0.01},
}


def marked(results, name, seed=0):
    return [x["step"] for x in results.runs[seed].rows if name in x.get("interventions", ())]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["online", "offline"])
def test_all_at_once_resume_exactly_and_diagnostics_change_no_bit(tmp_path, dataset, mode):
    def run(name, **changes):
        if mode == "online":
            return train(tmp_path / name, interventions=EVERYTHING, **changes)
        return train_offline(tmp_path / name, dataset, interventions=EVERYTHING, **changes)

    results = run("straight", diagnostics_interval=60)
    for stop in (250, 271, 300):  # the first is a step that interventions follow
        run("resumed", max_steps=stop, diagnostics_interval=60, seeds=(1, 0))
    assert_same_outcome(tmp_path / "straight", tmp_path / "resumed")
    unwatched = run("unwatched", diagnostics_interval=0)
    for seed in (0, 1):
        ours, theirs = (saved_arrays(tmp_path / name, seed) for name in ("straight", "unwatched"))
        assert bits(ours) == bits(theirs)
    assert results.returns.tolist() == unwatched.returns.tolist()

    assert marked(results, "heads") == [130]
    assert marked(results, "shrink_perturb") == [
        x + 19 * (mode == "online") for x in (90, 180, 270)
    ]
    assert results.curves("critic/q1/trunk/hidden_0/srank")[0].tolist() == [60, 120, 180, 240, 300]
    assert not unwatched.curves("critic/dormant")[0].size
    for metric in ("redo/recycled", "continual_backprop/replaced", "l2_init/distance"):
        assert results.curves(metric)[1].max() > 0


def test_the_resets_flag_is_the_intervention_with_another_schedule(tmp_path):
    train(tmp_path / "flag", resets=True, reset_interval=150)
    train(tmp_path / "listed", interventions={"reset": {"at_steps": [200]}})
    assert bits(weights(tmp_path / "flag", 0)) == bits(weights(tmp_path / "listed", 0))


def test_schedules_and_strengths_compile_nothing_more(tmp_path):
    def compilations(name, **options):
        train(tmp_path / name, interventions={"shrink_perturb": options})
        return interventions.apply_one._cache_size(), host_stepper.train._cache_size()

    first = compilations("first", keep=0.5, every_steps=100)
    assert compilations("second", keep=0.9, at_steps=[77, 200], every_updates=33) == first


def test_after_a_full_reset_regularizers_start_over_with_the_new_weights(folder):
    resets = {"reset": {"layers": "actor", "at_steps": [299]}}
    train(folder, interventions={"l2_init": {}, **resets}, actor_lr=0, keep_interval=100)
    first = jaxrl.load_policy(folder, 0, step=100).state["actor"].params["mean"]["kernel"]
    arrays = saved_arrays(folder, 0)
    for net, layer, is_renewed in (("actor", "mean", True), ("critic", "q1/value", False)):
        anchor = arrays[f"memories/l2_init/{net}/{layer}/kernel"]
        assert (anchor == arrays[f"state/{net}/params/{layer}/kernel"]).all() == is_renewed
    assert (first != arrays["state/actor/params/mean/kernel"]).all()


@pytest.mark.slow
def test_priming_updates_come_with_the_first(folder):
    train(folder, priming_updates=500, max_steps=250)
    assert weights(folder, 0)["critic/opt_state/0/count"][0] == 500 + 250 - 19


class Knowing(SAC):
    """On the clocks, which pay 1 at each step, its values are too high by 2."""

    def shape_rewards(self, rewards):
        return 0 * rewards + 3

    def value(self, state, observations, actions):
        return 0 * observations[..., 0] + 3 / (1 - self.discount) + 2


@pytest.mark.parametrize(
    ("env_name", "kwargs", "expected"),
    [
        ("toys:Clock", {"limit": 5}, 2),
        ("jax_toys:JaxClock", {}, 2),
        # It terminates, which the critic ignores.
        ("jax_toys:JaxClock", {"length": 2}, 8 - (3 + 4.5) / 2),
    ],
)
def test_overestimation_against_the_evaluation_episodes(folder, env_name, kwargs, expected):
    changes = {"algo": f"{__name__}:Knowing", "discount": 0.5, "max_steps": 2, "eval_interval": 2}
    results = train(folder, env_name=f"tests.{env_name}", env_kwargs=kwargs, **changes)
    np.testing.assert_allclose(results.curves("overestimation")[1], expected, rtol=1e-6)
    np.testing.assert_allclose(results.curves("evaluation_value")[1], 8)


def test_options_are_set_one_by_one_recorded_with_defaults_and_kept(folder, capsys):
    words = [
        "train",
        *arguments(folder, max_steps=0),
        "--config.interventions.reset.at_steps=50,60",
    ]
    assert cli.main([*words, "--config.critic_network.norm=layer"]) == 0
    config = json.loads((folder / "config.json").read_text())
    recorded = config["settings"]["interventions"]["reset"]
    assert (recorded["at_steps"], recorded["targets"]) == ([50, 60], "reset")
    assert config["hyperparameters"]["critic_network"] == {"kind": "mlp", "norm": "layer"}
    words += ["--config.critic_network.norm=layer", "--config.interventions.reset.keep=0.5"]
    assert cli.main(words) == 2
    assert "interventions.reset.keep is 0.5 here but 0.0 there" in capsys.readouterr().err


class Shrinking(Intervention):
    def apply(self, state, fresh, context):
        return {"actor": state["actor"]}, {}


class ByHand(Agent):
    def init(self, key, spec):
        return {"actor": SAC(hidden_dims=(8,)).init(key, spec)["actor"]}

    def update(self, state, batch, key, step):
        return {"actor": Net.replace(state["actor"])}, {}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"rest": {}}, "Did you mean 'reset'"),
        ({"reset": {}}, "Say when it is due"),
        ({"reset": 1000}, "must be a dict"),
        ({"reset": {"every_step": 5}}, "Did you mean 'every_steps'"),
        ({"reset": {"at_steps": [5]}}, "the first update is at step 20"),
        ({"reset": {"every_steps": -1}}, "0 or more"),
        ({"shrink_perturb": {"every_steps": 5, "keep": 1.5}}, "between 0 and 1"),
        ({"l2_init": {"every_steps": 5}}, "has no every_steps"),
        ({"redo": {"layers": "critik"}}, "'redo': Unknown layer 'critik'. Did you mean 'critic'"),
        ({"redo": {"layers": ["actor", "*/conv*"]}}, "matches none of: actor/log_std"),
        ({"redo": {"exclude": "encoder"}}, "Unknown layer 'encoder'"),
        ({"redo": {"layers": "actor", "exclude": "*"}}, "leaves nothing"),
        ({"redo": {"layers": "critic/*/value"}}, "no layer of hidden units"),
        ({"continual_backprop": {"layers": "actor/mean"}}, "no layer of hidden units"),
        ({"mine": {"kind": "os:system"}}, "subclass of jaxrl.plasticity.Intervention"),
        ({"mine": {"kind": f"{__name__}:Shrinking", "every_steps": 5}}, "the same nets"),
    ],
)
def test_a_mistake_is_named_before_there_is_a_folder(folder, given, message):
    with pytest.raises(UserError, match=message):
        train(folder, interventions=given)
    assert not folder.exists()


@pytest.mark.slow
def test_a_network_with_a_mode_flag_and_a_constant_trains_in_that_mode(folder):
    network = "tests.plasticity.networks:MLPWithWeightNorm"
    results = train(folder, critic_network=network, max_steps=50)
    assert results.curves("critic_loss")[0].tolist() == [50]
    arrays = weights(folder, 0)
    assert arrays["critic/statistics/q1/trunk/BatchNorm_0/mean"].any()
    assert {"critic/dropout_key", "critic/constants/constants/q1/trunk/scale"} < arrays.keys()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"critic_network": "simbaa"}, "Did you mean 'simba'"),
        ({"optimizer": {"b1": 5}}, "below 1"),
        ({"optimizer": {"kind": "sgd", "momentum": "much"}}, "fails with this optimizer"),
        ({"critic_network": "conv"}, "a height and a width"),
        ({f"{x}_network.hidden_dims": 4 for x in ("actor", "critic")}, "hidden_dims has no effect"),
    ],
)
def test_a_part_that_cannot_work_is_named_before_there_is_a_folder(folder, changes, message):
    with pytest.raises(UserError, match=message):
        train(folder, **changes)
    assert not folder.exists()


def test_an_option_changes_the_agents_default_part_and_a_kind_replaces_it():
    def made(**overrides):
        return make_agent(*load_config(None, overrides)[:2])

    assert made(algo="crossq", **{"optimizer.eps": "1e-5"}).optimizer["b1"] == 0.5
    assert made(algo="bro", actor_network={"hidden_dims": [4]}).actor_network["kind"] == "bro"
    assert made(algo="crossq", optimizer={"kind": "sgd"}).optimizer == {"kind": "sgd"}
    settings = load_config(None, {"env_kwargs": "{'a': 1}", "env_kwargs.b": "2"}).settings
    assert settings.env_kwargs == {"a": 1, "b": 2}


@pytest.mark.parametrize("key", ["algo", "critic_network"])
def test_a_folder_cannot_have_its_own_code_imported(folder, monkeypatch, key):
    train(folder, max_steps=0)
    (folder / "theirs.py").write_text("raise SystemExit")
    config = json.loads((folder / "config.json").read_text())
    (config if key == "algo" else config["hyperparameters"])[key] = "theirs: Odd"
    (folder / "config.json").write_text(json.dumps(config))
    monkeypatch.syspath_prepend(folder)
    with pytest.raises(UserError, match="runs none of its code"):
        jaxrl.load_policy(folder, 0)


def test_a_penalty_that_the_agent_would_ignore_is_refused(folder):
    config = {"algo": f"{__name__}:ByHand", "env_name": "tests.toys:Drift", "workers": 0}
    with pytest.raises(UserError, match="would have no effect"):
        jaxrl.train(config, interventions={"l2_init": {}}, save_dir=folder)
