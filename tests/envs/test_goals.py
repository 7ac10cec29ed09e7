"""Finding the rule by which a goal environment pays, and refusing one that it contradicts."""

import math

import numpy as np
import pytest

from jaxrl import Batch, UserError
from jaxrl.envs import env_maker, goal_trial
from jaxrl.envs.goals import Dense, GoalColumns, Own, Sparse
from tests.goal_toys import flat_outcome

HOVER, TOYS = "examples.hindsight:Hover", "tests.goal_toys:"


def goals_of(name, outcome=None, ends=None, **kwargs):
    name = name if ":" in name else TOYS + name
    return env_maker(name, kwargs, time_limit=50).with_goals(outcome and TOYS + outcome, ends).goals


@pytest.mark.parametrize(
    ("name", "options", "rule"),
    [
        (HOVER, {"radius": 0.05}, Sparse(2, 0.05, 0, -1, False)),
        (HOVER, {"radius": 0.001, "ends_at_goal": True}, Sparse(2, 0.001, 0, -1, True)),
        ("Silent", {"radius": 0.8, "ends_at_goal": True}, Sparse(2, 0.8, 0, -1, True)),
        ("Silent", {"radius": 0.8}, Sparse(2, 0.8, 0, -1, False)),
        ("Silent", {"radius": 0.001, "ends": True}, Sparse(2, 0.001, 0, -1, True)),
        ("Paying", {"formula": "cube"}, Sparse(math.inf, 0.45, 1, 0, False)),
        ("Paying", {"formula": "dense"}, Dense(2, "-d")),
        ("Paying", {"formula": "maze"}, Dense(2, "exp(-d)")),
        (
            "Paying",
            {"formula": "flat", "outcome": "flat_outcome"},
            Own(f"{TOYS}flat_outcome", (3,), flat_outcome),
        ),
        ("Bits", {}, Sparse(2, 0.5, 0, -1, True)),
        ("JaxReach", {}, Sparse(2, 0.2, 0, -1, True)),
    ],
)
def test_the_rule_is_found(name, options, rule):
    assert goals_of(name, **options).rule == rule


def test_the_goals_are_found_wherever_they_lie():
    assert goals_of(HOVER).columns == GoalColumns(0, 3, (3,))
    assert goals_of("JaxReach").columns == GoalColumns(2, 0, (2,))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("tests.toys:Drift", {}, "needs a goal environment"),
        ("Informed", {}, "empty info"),
        ("doubled", {}, "in real steps the reward is -2 and not -1"),
        ("Paying", {"formula": "flat"}, "cannot reproduce.*--goal_outcome"),
        ("Paying", {"formula": "flat", "outcome": "nearly_flat_outcome"}, "compute_reward differs"),
        ("Paying", {"formula": "dense", "outcome": "numpy_outcome"}, "written in JAX"),
        ("Paying", {"formula": "dense", "ends": True}, "dense reward"),
        ("Silent", {"radius": 0.001}, "--goal_ends_episode=true"),
        ("Silent", {"radius": 0.8, "ends": True}, "the episode goes on"),
        ("Silent", {"radius": 0.8, "ends_at_goal": True, "ends": False}, "always ends the episode"),
        ("Boasting", {"radius": 0.8, "ends_at_goal": True}, "compute_terminated is True"),
    ],
)
def test_a_rule_that_cannot_be_trusted_is_refused(name, options, message):
    with pytest.raises(UserError, match=message):
        goals_of(name, **options)


def test_an_episode_needs_a_limit():
    with pytest.raises(UserError, match="--max_episode_steps"):
        env_maker(HOVER).with_goals()


def test_a_dataset_must_agree_and_may_have_longer_episodes():
    goals, observations = goals_of(HOVER), np.random.default_rng(0).normal(size=(100, 9))
    dones = np.isin(np.arange(100), [9, 79, 99])
    data = Batch(observations, None, np.full(100, -1.0), np.ones(100), dones, observations)
    assert goal_trial.for_dataset(goals, data, "data", has_rewards=True).longest_episode == 70
    unpaid = data._replace(rewards=np.zeros(100))
    goal_trial.for_dataset(goals, unpaid, "data", has_rewards=False)
    with pytest.raises(UserError, match="in data the reward is 0 and not -1"):
        goal_trial.for_dataset(goals, unpaid, "data", has_rewards=True)
