"""Prefill shares, age weights and hindsight in whole runs: what is drawn, resuming and mistakes."""

import re

import numpy as np
import pytest

import jaxrl
from examples.hindsight import Hover
from jaxrl import Spec, UserError
from jaxrl.agents import TD3
from jaxrl.buffers.hindsight import Hindsight
from jaxrl.buffers.prefill import FixedShare, PrioritizedPrefill
from jaxrl.buffers.samplers import ByAge, Prioritized
from jaxrl.envs.goals import GoalColumns, Goals, Sparse
from jaxrl.training.regime import Regime
from jaxrl.training.stack import Stack
from jaxrl.training.steppers import host as host_stepper
from tests.buffers.test_next_actions import Follower
from tests.compiler import ON_GPU, users_program
from tests.support import (
    ROOT,
    assert_same_outcome,
    save_npz,
    saved_arrays,
    train,
    train_offline,
    transitions,
)

ALGO = "tests.training.test_replay:Counter"
HOVER = {"env_name": "examples.hindsight:Hover", "max_episode_steps": 20, "hindsight": "future"}


class Counter(TD3):
    """Reports the share of rewards that are not negative: a prefill's in Drift, or a goal's."""

    def update(self, state, batch, key, step):
        state, metrics = super().update(state, batch, key, step)
        return state, metrics | {"paid": (batch.rewards >= 0).mean()}


def paid_with_a_stop(tmp_path, **settings):
    """Trains straight, and with a stop after which the buffer grows. Both must agree."""
    settings |= {"algo": ALGO, "log_interval": 5, "replay_buffer_size": 280, "eval_interval": 300}
    results = train(tmp_path / "straight", **settings)
    train(tmp_path / "resumed", max_steps=130, **settings)
    train(tmp_path / "resumed", **settings)
    assert_same_outcome(tmp_path / "straight", tmp_path / "resumed")
    return results.curves("paid")[1]


@pytest.fixture
def flights(tmp_path):
    """A dataset of random flights in `Hover`."""
    env, rng, rows = Hover(), np.random.default_rng(0), []
    for episode in range(10):
        before = env.reset(seed=episode)[0]
        for time in range(20):
            after, reward, *_ = env.step(action := rng.uniform(-1, 1, 3))
            flat = (np.concatenate([x[key] for key in sorted(x)]) for x in (before, after))
            rows.append((*flat, action, reward, False, time == 19))
            before = after
    names = ("observations", "next_observations", "actions", "rewards", "terminals", "timeouts")
    return save_npz(
        tmp_path / "flights.npz", dict(zip(names, zip(*rows, strict=True), strict=True))
    )


@pytest.mark.slow
@pytest.mark.parametrize("other", [{"age_horizon": 50}, {"prioritized": True}])
def test_every_batch_has_the_prefills_share(tmp_path, dataset, other):
    paid = paid_with_a_stop(tmp_path, prefill=dataset, prefill_share=0.25, **other)
    assert (paid == 0.25).all()


@pytest.mark.slow
def test_a_pooled_prefill_learns_priorities(folder, dataset):
    train(folder, algo=ALGO, prefill=dataset, prioritized=True)
    saved = saved_arrays(folder, 0)
    for source, rows in (("buffer", 250), ("dataset", 200)):
        priorities = saved[f"priorities/{source}/levels/0"]
        assert np.count_nonzero(priorities) == rows
        assert len(np.unique(priorities)) > 100


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        HOVER | {"overlap": True, "updates_per_step": 2},
        {"env_name": "tests.goal_toys:JaxReach", "hindsight": "final", "num_envs": 2},
    ],
)
def test_hindsight_pays_more_than_was_stored_and_resumes_exactly(tmp_path, settings):
    paid = paid_with_a_stop(tmp_path, **settings)
    assert paid.mean() > 0.2 > 2 * (transitions(tmp_path / "straight", 0)["rewards"] == 0).mean()


@pytest.mark.slow
def test_hindsight_relabels_a_dataset(folder, flights):
    results = train_offline(folder, flights, algo=ALGO, max_steps=100, log_interval=5, **HOVER)
    assert results.curves("paid")[1].mean() > 0.2


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
def test_the_example_learns_to_reach_its_goals(folder):
    quick = {"max_steps": 5000, "seeds": [0], "workers": 0, "tqdm": False}
    results = jaxrl.train(ROOT / "examples" / "hindsight.py", save_dir=folder, **quick)
    assert results.curves("env/is_success")[1].min() > 0.5


@pytest.mark.slow
@pytest.mark.xfail(ON_GPU, reason="there, an update takes room for a copy of the priorities")
@pytest.mark.parametrize(
    ("width", "sampler"),
    [
        (2, PrioritizedPrefill(Prioritized(0.6, 0.4, 10, 10**6), 10**6)),
        (1, FixedShare(0.5, ByAge(1000, 0.1))),
    ],
)
def test_neither_buffer_nor_dataset_nor_priorities_are_copied(width, sampler):
    spec = Spec.create(2, [-1, -1], [1, 1])
    goals = Goals(GoalColumns(0, 1, (1,)), Sparse(2, 0.1, 0, -1, True), 50)
    regime = Regime(
        spec, 8, 2, 1, "float32", sampler=sampler, hindsight=Hindsight(goals, "future", 0.8)
    )
    learners = Stack(Follower(hidden_dims=(8,)), regime, width, 10**6).learners
    traced = host_stepper.trace(learners, regime, spec.blank_batch(10**6), overlap=False)
    program = users_program(traced.lower())
    assert program.memory_analysis().temp_size_in_bytes < 10**6
    assert not re.search(r"(31250|1000000)[\d,]*\]\S* copy\(", program.as_text())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"prefill_share": 0.5}, "prefill_share has no effect without --prefill"),
        ({"prefill": "x", "prefill_share": 0.01}, "leaves --prefill no row"),
        ({"prefill": "x", "prefill_share": 0.99}, "leaves the buffer no row"),
        ({"prefill": "x", "prefill_share": 0, "sampler": "a:B"}, "prefill_share or sampler"),
        ({"prefill": "x", "age_horizon": 5}, "have no age"),
        ({"age_horizon": 5, "prioritized": True}, "either age_horizon or prioritized"),
        ({"age_floor": 0.5}, "no effect without --age_horizon"),
        ({"age_horizon": 5, "age_floor": 0}, "above 0"),
        ({"goal_ends_episode": False}, "no effect without --hindsight"),
        ({"hindsight": "future"}, "needs a goal environment"),
        (HOVER | {"action_repeat": 2}, "over --action_repeat"),
        (HOVER | {"goal_outcome": "sparse"}, "must be module:function"),
        (
            HOVER
            | {"env_name": "tests.goal_toys:Paying", "env_kwargs": {"formula": "cube"}}
            | {"reward_normalizer": "return_std"},
            "0 until a goal is reached",
        ),
    ],
)
def test_a_mistake_is_named_before_there_is_a_folder(folder, changes, message):
    with pytest.raises(UserError, match=message):
        train(folder, **changes)
    assert not folder.exists()
