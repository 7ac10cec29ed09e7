"""Schedules in training: each value reaches the agent at the right update, with every stepper."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl.agents import Agent, DDPGLearner
from jaxrl.config import load_config
from jaxrl.errors import UserError
from jaxrl.fields import Fraction
from jaxrl.launch import caveats
from jaxrl.launch.experiment import Experiment
from jaxrl.launch.layout import local_site
from jaxrl.launch.sharing import stack_key
from jaxrl.networks import Net, Temperature, descend
from jaxrl.plasticity import Intervention, Regularizer
from jaxrl.storage.folder import ResultFolder
from jaxrl.storage.tensors import under_prefix, with_prefix
from jaxrl.studies.expansion import folder_name
from jaxrl.studies.planning import make_plan
from jaxrl.studies.study import load_study
from jaxrl.system.machine import Machine
from jaxrl.training.fresh import learner_shapes
from jaxrl.training.journal import Journal
from jaxrl.training.regime import Regime
from jaxrl.training.run import Run
from jaxrl.training.stack import Stack
from jaxrl.types import Spec
from tests.support import TINY, assert_same_outcome, train, train_offline, transitions, weights

LENGTH = 256  # of a `Recorder`'s notes


def linear(start, end, **length):
    return {"kind": "linear", "start": start, "end": end, **length}


def ramp(start, end, length, counts):
    return start + (end - start) * np.minimum(np.asarray(counts) / length, 1)


def rows_of(folder, seed=0):
    return {row["step"]: row for row in ResultFolder(folder).run(seed).logs.rows()}


class Recorder(Agent):
    """Notes the floats that its methods see, and descends a loss whose slope is 1 with SGD."""

    rate: float = 0.0
    by_step: float = 0.0
    action: float = 0.0
    discount: Fraction = 1.0
    only_at_init: float = 0.0

    def init(self, key, spec):
        slider = Net.create(Temperature(), optax.sgd(self.rate), key, 1.0)
        notes = dict.fromkeys(("moved", "by_step", "after_step", "mask"), jnp.zeros(LENGTH))
        notes["init"] = jnp.stack([self.rate, self.only_at_init])
        return {"slider": slider, "notes": slider.replace(params=notes, opt_state=None)}

    def act(self, state, observations):
        return jnp.full((*observations.shape[:-1], 2), self.action)

    def explore(self, state, observations, key):
        return self.act(state, observations)

    def update(self, state, batch, key, step):
        def position(state):
            return jax.tree.leaves(state["slider"].params)[0].sum()

        after, metrics = descend(state, "slider", optax.sgd(self.rate), lambda x: (position(x), {}))
        moved = position(state) - position(after)
        # A window of two steps has the discount as its mask. Other windows have 0 or 1.
        mask = (batch.masks % 1).max()
        return noted(after, step, moved=moved, by_step=self.by_step, mask=mask), metrics

    def after_step(self, state, step):
        return noted(state, step, after_step=self.rate)

    def measure(self, state, batch):
        return {"measured_rate": self.rate, "by_step": -self.by_step}


def noted(state, index, **values):
    notes = state["notes"].params
    changed = {name: notes[name].at[index].set(x) for name, x in values.items()}
    return state | {"notes": state["notes"].replace(params=notes | changed)}


def notes_of(folder, seed=0):
    saved = weights(folder, seed)
    return {k.rpartition("/")[2]: x for k, x in saved.items() if k.startswith("notes/params")}


RECORDER = {
    "algo": f"{__name__}:Recorder",
    "rate": linear(0.01, 0.002, updates=70),
    "by_step": linear(1, 5, steps=50),
    "action": linear(-0.5, 0.5, steps=40),
    "env_name": "tests.toys:Drift",
    "seeds": (0, 1),
    "max_steps": 60,
    "start_training": 10,
    "batch_size": 8,
    "eval_interval": 30,
    "eval_episodes": 1,
    "log_interval": 15,
    "vmap_width": 2,
    "workers": 0,
    "tqdm": False,
}


def record(folder, **changes):
    config = {k: x for k, x in (RECORDER | changes).items() if x is not None}
    jaxrl.train(config, save_dir=folder)
    return notes_of(folder)


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=3e-7)


@pytest.mark.parametrize(
    ("changes", "updates_after"),
    [
        ({"updates_per_step": 2}, lambda step: 2),
        ({"updates_per_step": 2, "overlap": True}, lambda step: 2),
        ({"updates_per_step": 2, "env_name": "tests.jax_toys:JaxDrift"}, lambda step: 2),
        (
            {"steps_per_epoch": 3, "updates_per_epoch": 4, "priming_updates": 130, "num_envs": 2},
            lambda step: 0 if step % 3 else 134 if step == 12 else 4,
        ),
    ],
    ids=["host", "overlap", "jax", "long first step"],
)
def test_every_method_sees_the_value_of_its_moment(folder, changes, updates_after):
    notes, steps = record(folder, **changes), np.arange(61)
    made = np.array([updates_after(step) if step >= 10 else 0 for step in steps])
    total = made.sum()
    close(notes["moved"][:total], ramp(0.01, 0.002, 70, np.arange(total)))
    assert not notes["moved"][total:].any()
    close(notes["by_step"][:total], ramp(1, 5, 50, np.repeat(steps, made)))
    close(notes["after_step"][1:61], ramp(0.01, 0.002, 70, made.cumsum()[1:]))
    actions = transitions(folder, 0)["actions"][:: changes.get("num_envs", 1), 0]
    close(actions[12:], ramp(-0.5, 0.5, 40, steps[12:60]))
    rows = rows_of(folder)
    for step in (15, 30, 45, 60):
        rate, row = ramp(0.01, 0.002, 70, made[: step + 1].sum()), rows[step]
        close([row["rate"], row["measured_rate"]], [rate, rate])
        close([row["by_step"], -row["by_step_metric"]], [ramp(1, 5, 50, step)] * 2)
        assert "discount" not in row
    close([rows[step]["evaluation/action_mean"] for step in (30, 60)], [0.25, 0.5])


def test_offline_a_step_is_an_update_and_init_from_counts_anew(tmp_path, dataset):
    first = tmp_path / "first"
    notes = record(first, dataset=dataset, start_training=None)
    close(notes["moved"][:60], ramp(0.01, 0.002, 70, np.arange(60)))
    close(notes["by_step"][:60], ramp(1, 5, 50, np.arange(60)))
    close(rows_of(first)[30]["by_step"], ramp(1, 5, 50, 30))
    notes = record(tmp_path / "second", init_from=first)
    close(notes["moved"][60:111], ramp(0.01, 0.002, 70, np.arange(51)))
    close(notes["by_step"][60:111], ramp(1, 5, 50, np.arange(10, 61)))


def test_n_step_returns_use_the_present_discount(folder):
    notes = record(folder, discount=linear(0.5, 0.9, updates=50), n_step=2, updates_per_step=2)
    close(notes["mask"][:102], ramp(0.5, 0.9, 50, np.arange(102)))


class Stamp(Intervention):
    size: float = 0.0

    def apply(self, state, fresh, context):
        return state, {"seen": self.size}


class Pull(Regularizer):
    strength: float = 0.0

    def penalty(self, weights, memory):
        return self.strength * sum(x.sum() for x in weights.values())


RESETTING = {
    "rate": linear(0.01, 0.002, updates=30, restart=True),
    "action": linear(-0.5, 0.5, steps=40, restart=True),
    "interventions": {
        "reset": {"at_steps": [25, 45], "layers": ["slider", "notes/init"]},
        "stamp": {"kind": Stamp, "every_steps": 20, "size": linear(0, 6, steps=60)},
        "pull": {"kind": Pull, "layers": ["slider"], "strength": linear(0, 1, updates=40)},
    },
}


def test_resets_restart_only_the_schedules_that_ask_and_resume_is_exact(tmp_path):
    straight, resumed = tmp_path / "straight", tmp_path / "resumed"
    notes = record(straight, **RESETTING)
    since_reset = np.r_[np.arange(16), np.arange(20), np.arange(15)]
    slopes = 1 + ramp(0, 1, 40, np.arange(51))
    close(notes["moved"][:51], ramp(0.01, 0.002, 30, since_reset) * slopes)
    close(notes["by_step"][:51], ramp(1, 5, 50, np.arange(10, 61)))
    close(notes["init"][0], 0.01)
    counts = np.r_[np.arange(25), np.arange(20), np.arange(15)]
    close(transitions(straight, 0)["actions"][12:, 0], ramp(-0.5, 0.5, 40, counts[12:]))
    rows = rows_of(straight)
    close([rows[step]["rate"] for step in (30, 45, 60)], ramp(0.01, 0.002, 30, [5, 20, 15]))
    close([rows[step]["stamp/seen"] for step in (20, 40)], [2, 4])
    close([rows[30]["stamp/size"], rows[30]["pull/strength"]], [3, 21 / 40])
    for stop in (25, 33, 45, 60):
        record(resumed, **RESETTING, max_steps=stop)
    assert_same_outcome(straight, resumed)


def test_a_schedule_is_recorded_and_compared_on_resume(folder):
    record(folder, max_steps=30, rate="{'kind': 'linear', 'start': 1e-2, 'end': 0, 'steps': 1e3}")
    stored = json.loads((folder / "config.json").read_text())["hyperparameters"]
    assert stored["rate"] == {"kind": "linear", "start": 0.01, "end": 0.0, "steps": 1000}
    with pytest.raises(UserError, match=r"rate\.steps is 999 here but 1000 there"):
        record(folder, rate=linear(0.01, 0, steps=999))
    with pytest.raises(UserError, match=r"rate is 0\.01 here"):
        record(folder, rate=0.01)


def test_loaded_and_exported_policies_have_the_values_of_their_step(tmp_path, folder):
    record(folder, keep_interval=30)
    policy = jaxrl.load_policy(folder, 0, step=30)
    exported = jaxrl.load_policy(jaxrl.export_policy(policy, tmp_path / "policy.safetensors"))
    for loaded in (policy, exported):
        close(loaded.act(np.zeros(2, np.float32)), [0.25, 0.25])
        assert type(loaded.agent.action) is float


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"init_temperature": linear(1, 0.1, steps=9)}, "init_temperature cannot have a schedule"),
        (
            {"algo": "td3_bc", "n_step": 2, "prefill": "x", "reward_bias": linear(0, 1, steps=9)},
            "adds a constant to each reward",
        ),
    ],
)
def test_schedules_that_would_go_wrong_are_refused_before_training(folder, changes, message):
    with pytest.raises(UserError, match=message):
        train(folder, **changes)
    assert not folder.exists()


def test_what_only_exploration_reads_has_no_schedule_offline(folder, dataset):
    with pytest.raises(UserError, match="exploration_noise cannot have a schedule"):
        train_offline(folder, dataset, exploration_noise=linear(1, 0, steps=9))


@pytest.mark.slow
def test_a_study_stacks_unlike_schedules_and_each_keeps_the_bits_that_it_has_alone(tmp_path):
    cosine = {"kind": "cosine", "start": 1e-2, "end": 1e-4, "updates": 50, "restart": True}
    pieces = {"kind": "piecewise", "values": [0, 1e-2, 1e-3], "steps": [30, 40, 80]}
    shared = {"seeds": (0,), "max_steps": 100, "tau": linear(0.1, 0.01, steps=90)}
    shared["interventions"] = {"reset": {"at_steps": [60]}}
    rates = (cosine, 1e-3, pieces)
    config = TINY | shared | {"actor_lr": jaxrl.grid(*rates), "save_dir": tmp_path / "study"}
    planned = load_study(config, {})
    (job,) = make_plan(planned, local_site(Machine(1, 2**34), workers=0, threads=1)).launch.jobs
    assert (job.runs, job.stacks) == (3, 2)
    jaxrl.run_study(config)
    for number, (rate, point) in enumerate(zip(rates, planned.points, strict=True)):
        train(alone := tmp_path / str(number), **shared, actor_lr=rate)
        (together,) = (tmp_path / "study" / folder_name(point.method)).iterdir()
        assert_same_outcome(alone, together, seeds=[0])


def test_a_run_without_schedules_has_no_table_and_shares_no_program_with_one():
    def experiment(**changes):
        return Experiment.create(load_config(TINY, changes))

    plain, scheduled = experiment(), experiment(tau=linear(0.1, 0, steps=9))
    assert learner_shapes(plain.agent, {}, plain.spec).schedules is None
    assert stack_key(plain) != stack_key(scheduled)
    assert stack_key(experiment(actor_lr=linear(0.1, 0, updates=5))) == stack_key(scheduled)


def test_an_evaluation_that_a_stop_put_off_uses_the_values_of_its_own_step():
    regime = Regime(Spec.create(2, [-1, -1], [1, 1]), 8, 1, 1, "float32")
    agent = Recorder.from_config({"action": linear(0, 1, steps=100)}, "recorder")
    stack, seen = Stack(agent, regime, 1, 16), []
    stack.step = 50
    stack.admit(0, 0, agent, None)

    def evaluator(policies, cancelled):
        seen.append(policies.agents.action[0])

    run = Run(0, agent, None, None, None)
    journal = Journal(stack, [run], evaluator, None, print, lambda: False)
    saved = with_prefix("30", under_prefix("state", stack.snapshot(0)))
    journal.restore(0, [{"step": 30}], saved)
    close(seen, [0.3])


def test_a_restart_without_resets_gets_a_note():
    def notes(**changes):
        config = load_config(TINY, {"tau": linear(0.1, 0, steps=9, restart=True), **changes})
        return " ".join(caveats.of_training(Experiment.create(config)))

    assert "tau never restarts" in notes()
    assert "never restarts" not in notes(resets=True)


def test_an_offline_critic_is_not_judged_by_a_discount_that_changes(folder, dataset):
    train_offline(folder, dataset, discount=linear(0.5, 0.9, steps=100), max_steps=50)
    close(rows_of(folder)[50]["discount"], 0.7)


def test_the_object_api_follows_schedules_over_updates():
    def learner(**changes):
        return DDPGLearner(0, np.zeros(2), np.zeros(2), num_seeds=2, hidden_dims=(8,), **changes)

    def noise():
        observations = np.zeros((2, 2))
        return np.abs(
            ours.sample_actions(observations) - ours.sample_actions(observations, 0)
        ).max()

    def critic_moves():
        before = jax.tree.leaves(jax.device_get(ours.state["critic"].params))
        batch = Spec.create(2, [-1, -1], [1, 1]).blank_batch(8)._replace(rewards=np.ones(8, "f"))
        metrics = ours.update(jax.tree.map(lambda x: np.array([[x, x]] * 2), batch), num_updates=2)
        after = jax.tree.leaves(ours.state["critic"].params)
        return any((x != y).any() for x, y in zip(before, after, strict=True)), metrics

    fading = linear(0.5, 0, updates=4, restart=True)
    ours = learner(critic_lr=fading, exploration_noise=fading)
    for _ in range(2):
        assert noise() > 0
        moves, metrics = zip(*(critic_moves() for _ in range(3)), strict=True)
        assert moves == (True, True, False)
        close([x["critic_lr"] for x in metrics], [[0.25] * 2, [0] * 2, [0] * 2])
        assert noise() == 0
        ours.reset()
    with pytest.raises(UserError, match="counts steps, but DDPGLearner never sees"):
        learner(critic_lr=linear(0.5, 0, steps=4))


class Strider(Recorder):
    """Has floats that are named like the log's own columns."""

    step: float = 0.0
    length: float = 0.0

    def act(self, state, observations):
        return super().act(state, observations) * self.step * self.length


def test_a_schedule_does_not_replace_a_column_of_the_log(folder):
    rising = linear(0, 1, steps=60)
    record(folder, algo=f"{__name__}:Strider", step=rising, length=rising)
    rows = rows_of(folder)
    assert list(rows) == [15, 30, 45, 60]
    assert rows[30]["step_scheduled"] == rows[30]["length_scheduled"] == 0.5
    assert "length" not in rows[15]


class Bounded(Recorder):
    max_value: float = 5.0


def test_the_bound_of_scaled_returns_may_have_a_schedule():
    def begin(kind):
        changes = {"algo": f"{__name__}:Bounded", "max_value": linear(5, 1, steps=9)}
        Experiment.create(load_config(RECORDER, changes | {"reward_normalizer": kind})).beginning()

    begin("return_bound")
    with pytest.raises(UserError, match="max_value cannot have a schedule"):
        begin("return_std")


class Shaped(Bounded):
    reward_scale: float = 1.0

    def act(self, state, observations):
        return super().act(state, observations) * self.reward_scale


def test_init_from_notes_that_the_critics_values_have_another_scale(folder, capsys):
    earlier = {"algo": f"{__name__}:Shaped", "reward_scale": linear(1, 2, steps=30)}
    record(folder, **earlier)

    def begin(**changes):
        capsys.readouterr()
        config = load_config(RECORDER, earlier | changes | {"init_from": folder})
        Experiment.create(config).beginning()
        return "".join(capsys.readouterr())

    assert "reward_scale 2.0 to 1.0" in begin()
    assert "wrong at first" not in begin(reward_scale=2)
    assert "max_value 5.0 to 9.0" in begin(reward_scale=2, max_value=9)
