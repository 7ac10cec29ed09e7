"""Interventions that see the step, keep a memory, and wait for a metric."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import UserError
from jaxrl.plasticity import Context, Intervention, Regularizer, StatefulIntervention, static
from jaxrl.plasticity.triggers import History, Trigger
from tests.support import (
    ROOT,
    TINY,
    assert_same_outcome,
    bits,
    saved_arrays,
    train,
    train_offline,
    weights,
)


def acted(results, name, seed=0):
    return [x["step"] for x in results.runs[seed].rows if name in x.get("interventions", ())]


def logged(results, metric, seed=0):
    return {x["step"]: x[metric] for x in results.runs[seed].rows if metric in x}


def test_patience_cool_down_and_a_limit_by_hand():
    trigger, history = Trigger("x", above=1, patience=2, cooldown_steps=3, at_most=2), History()
    for step, reading in enumerate([2, 1, 2, np.nan, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2], 1):
        if not trigger.is_resting(history, step):
            history = trigger.after(history, step, reading)
    assert history.fired == (6, 10)


class Diary(StatefulIntervention):
    """Remembers the sum of its steps, and the selected weights as they were last made."""

    def init(self, state, context):
        return {"total": jnp.int32(0), **context.weights(state)}

    def intervene(self, state, fresh, memory, context):
        memory = memory | {"total": memory["total"] + context.step}
        return state, memory, {"total": memory["total"], "updates": context.updates}


def test_runs_fire_on_their_own_whatever_is_watched_and_resume_exactly(tmp_path):
    # Seed 1's episodes last 4 steps and seed 0's last 9, and each step pays 1.
    short = {"metric": "train_return", "below": 5, "cooldown_steps": 25}
    options = {
        "env_name": "tests.toys:Clock",
        "env_kwargs": {"limit": 9, "lengths": {"1": 4}},
        "max_steps": 100,
        "actor_lr": {"kind": "linear", "start": 1e-3, "end": 0, "steps": 100, "restart": True},
        "interventions": {
            "reset": {"layers": "actor", "every_steps": 10, "when": short},
            "diary": {
                "kind": Diary,
                "layers": "actor/mean",
                "every_steps": 20,
                "when": {"metric": "critic_loss", "above": 0, "patience": 2},
            },
        },
    }
    results = train(tmp_path / "straight", **options)
    assert (acted(results, "reset", 0), acted(results, "reset", 1)) == ([], [20, 50, 80])
    assert logged(results, "reset/reading", 1) == {20: 4, 50: 4, 80: 4}
    assert logged(results, "diary/total") == {40: 40, 80: 120}
    assert logged(results, "diary/updates") == {40: 21, 80: 61}
    assert logged(results, "actor_lr", 0) == pytest.approx({50: 5e-4, 100: 0})
    assert logged(results, "actor_lr", 1) == pytest.approx({50: 7e-4, 100: 8e-4})

    for stop in (20, 33, 40, 50, 100):
        train(tmp_path / "resumed", **options | {"max_steps": stop})
    assert_same_outcome(tmp_path / "straight", tmp_path / "resumed")
    train(tmp_path / "alone", **options, seeds=(0,))
    assert_same_outcome(tmp_path / "straight", tmp_path / "alone", seeds=(0,))
    unwatched = train(tmp_path / "unwatched", **options, log_interval=7, eval_interval=0)
    for seed in (0, 1):
        ours, theirs = (weights(tmp_path / name, seed) for name in ("straight", "unwatched"))
        assert bits(ours) == bits(theirs)
        assert logged(results, "diary/reading", seed) == logged(unwatched, "diary/reading", seed)

    # A reset renews what is remembered under the paths of its weights, and nothing else.
    train(tmp_path / "start", **options | {"max_steps": 0})
    name = "interventions/diary/memory/actor/mean/kernel"
    for seed, is_reset in ((0, False), (1, True)):
        first, last = (saved_arrays(tmp_path / x, seed) for x in ("start", "straight"))
        assert (first[name] == first["state/actor/params/mean/kernel"]).all()
        assert (first[name] != last[name]).all() == is_reset
        assert last["interventions/diary/memory/total"] == 120


@pytest.mark.slow
def test_the_example_reads_the_dormant_share_by_its_own_settings(tmp_path):
    def run(name, **changes):
        small = {k: x for k, x in TINY.items() if k != "algo"} | {"max_steps": 150}
        when = {"above": 0.01, "cooldown_steps": 50, "dormant_threshold": 0.5, "samples": 32}
        options = {f"interventions.escalate.when.{k}": x for k, x in when.items()}
        options |= {"interventions.escalate.every_steps": 25, "save_dir": tmp_path / name}
        config = ROOT / "examples" / "triggered_intervention.py"
        return jaxrl.train(config, **small | options | changes)

    watched = run("watched", diagnostics_interval=25, diagnostics_samples=32, dormant_threshold=0.5)
    unwatched = run("unwatched", diagnostics_interval=0, diagnostics_samples=3)
    for seed in (0, 1):
        readings = logged(watched, "escalate/reading", seed)
        assert readings.items() <= logged(watched, "critic/dormant", seed).items()
        assert readings == logged(unwatched, "escalate/reading", seed)
        assert bits(weights(tmp_path / "watched", seed)) == bits(
            weights(tmp_path / "unwatched", seed)
        )
        keeps = logged(watched, "escalate/keep", seed)
        assert keeps == pytest.approx({25: 0.8, 75: 0.64, 125: 0.512})


class Clocked(Regularizer):
    def init(self, state, context):
        return {"seen": jnp.zeros(2, jnp.int32)}

    def after_update(self, state, memory, context):
        return state, {"seen": jnp.stack([context.step, context.updates])}

    def measure(self, state, memory, context):
        step, updates = memory["seen"]
        return {"step": step, "updates": updates, "lag": context.updates - updates}


class Older(Intervention):
    """Uses names that have since got a meaning, and takes the context apart."""

    when: str = static("never")

    def init(self):
        raise AssertionError

    def apply(self, state, fresh, context):
        agent, selection, key, batch = context
        again = Context(agent, selection, key, batch)._replace(key=None)
        return state, {"arrays": len(again.weights(state)), "step": context._replace(key=0).step}


@pytest.mark.slow
def test_regularizers_see_the_step_and_older_interventions_work_as_before(folder):
    older = {"kind": Older, "when": "always", "layers": "actor/mean", "at_steps": [30]}
    interventions = {"clocked": {"kind": Clocked}, "older": older}
    results = train(folder, interventions=interventions, updates_per_step=2, max_steps=50)
    seen = [logged(results, f"clocked/{x}") for x in ("step", "updates", "lag")]
    assert seen == [{50: 50}, {50: 2 * 31}, {50: 0}]
    assert [logged(results, f"older/{x}") for x in ("arrays", "step")] == [{30: 2}, {30: 30}]


@pytest.mark.slow
def test_nothing_is_decided_from_the_empty_buffer_of_a_branch(tmp_path):
    train(tmp_path / "trunk", max_steps=50)
    entries = {"redo": {"every_steps": 50}, "reset": {"every_steps": 50}}
    entries["reset"]["when"] = {"metric": "critic_loss", "above": -1}
    branch = {"branch_from": tmp_path / "trunk", "branch_step": 50, "max_steps": 100}
    results = train(tmp_path / "branch", **branch, branch_parts="networks", interventions=entries)
    assert acted(results, "redo") == acted(results, "reset") == [100]


class Forgetful(Diary):
    def intervene(self, state, fresh, memory, context):
        return state, {}, {}


def reset_when(**when):
    return {"reset": {"every_steps": 10, "when": when}}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (reset_when(metric="critic/dormnt", above=0), "Did you mean 'critic/dormant'"),
        (reset_when(metric="critic_los", above=0), "Did you mean 'critic_loss'"),
        (reset_when(metric="return", below=0), "never changes training. Watch train_return"),
        (reset_when(metric="q1"), "either above or below"),
        (reset_when(above=1), "needs a metric"),
        (reset_when(metric="q1", above=1, cooldown=5), "Did you mean 'cooldown_steps'"),
        ({"reset": {"every_steps": 10, "when": "q1 > 1"}}, "when must be a dict"),
        ({"reset": {"when": {"metric": "q1", "above": 1}}}, "Say when its trigger is checked"),
        ({"l2_init": {"when": {"metric": "q1", "above": 1}}}, "has no when"),
        ({"mine": {"kind": Forgetful, "every_steps": 10}}, "a memory with the same keys"),
    ],
)
def test_a_mistake_is_named_before_there_is_a_folder(folder, given, message):
    with pytest.raises(UserError, match=message):
        train(folder, interventions=given)
    assert not folder.exists()


def test_offline_there_is_no_training_return(folder, dataset):
    with pytest.raises(UserError, match="offline there are none"):
        train_offline(folder, dataset, interventions=reset_when(metric="train_return", above=0))
