"""The normalisers' arithmetic: long runs, columns that are left alone, and what it costs."""

import re

import jax
import numpy as np
import pytest

from jaxrl import Batch, Spec
from jaxrl.agents import SAC
from jaxrl.training import normalizers
from jaxrl.training.moments import Moments
from jaxrl.training.regime import Regime
from jaxrl.training.stack import Stack
from jaxrl.training.steppers import host as host_stepper
from jaxrl.types import ObservationPart, masks
from tests.compiler import users_program
from tests.training import normalizer_oracle as oracle

AGENT = SAC(hidden_dims=(8,), observation_normalizer="running", reward_normalizer="return_std")


def after(spec, observations, rewards=0.0, dones=0.0):
    """Returns the statistics after one step, in which each row is an environment's."""
    rewards, dones = (np.full(len(observations), x, np.float32) for x in (rewards, dones))
    step = Batch(np.float32(observations), None, rewards, None, dones, None)
    return normalizers.after_step(normalizers.empty(AGENT, spec, len(rewards)), AGENT, step)


def test_values_still_count_after_a_hundred_million_others():
    earlier, values = 1e8, np.random.default_rng(0).normal(12, 2, (100_000, 1)).astype(np.float32)
    start = Moments(*np.float32([[earlier, 0], [10, 0], [earlier, 0]]))  # mean 10, variance 1

    def include_each(start, values):
        return jax.lax.scan(lambda moments, x: (moments.including(x), None), start, values)[0]

    # As users compile it, since an optimiser that regroups sums would undo the compensation.
    moments = users_program(jax.jit(include_each).lower(start, values))(start, values)
    count = earlier + len(values)
    mean = (10 * earlier + values.sum(dtype=float)) / count
    squares = earlier * (1 + (10 - mean) ** 2) + ((values.astype(float) - mean) ** 2).sum()
    assert np.sum(np.asarray(moments.size), dtype=float) == count
    assert float(moments.mean) == pytest.approx(mean, 2e-7)  # it has moved by 2e-4 of itself
    assert float(moments.variance) == pytest.approx(squares / count, 2e-7)


def test_masks_and_one_hot_parts_are_left_alone():
    parts = (ObservationPart(("room",), (), (0, 2)), ObservationPart(("place",), (1,)))
    spec = masks.with_mask(Spec.discrete(parts, 2))
    observations = np.float32([[1, 0, 7, 1, 1], [0, 1, 9, 1, 0], [0, 1, 14, 1, 1]])
    wanted = observations.copy()
    wanted[:, 2] = oracle.standardized(observations[:, 2], observations[:, 2])
    seen = normalizers.normalize(after(spec, observations), spec, observations)
    np.testing.assert_allclose(seen, wanted, rtol=1e-5, atol=1e-6)


def test_the_two_goals_share_their_statistics():
    names = ("achieved_goal", "observation", "desired_goal")
    spec = Spec.create(tuple(ObservationPart((name,), (2,)) for name in names), [-1], [1])
    observations = np.random.default_rng(0).normal(3, 2, (50, 6)).astype(np.float32)
    observations[:, 4:] = [1, 8]  # alone, a goal that never changes would get a scale of 0.01
    achieved, own, desired = np.split(observations, 3, axis=1)
    # Twice the imagined values among twice as many real ones.
    mean, variance = oracle.mean_and_variance(np.r_[achieved, desired], 2e-4)
    goals = [(x - mean) / np.sqrt(variance) for x in (achieved, desired)]
    wanted = np.hstack([goals[0], oracle.standardized(own, own), goals[1]])
    seen = normalizers.normalize(after(spec, observations), spec, observations)
    np.testing.assert_allclose(seen, wanted, atol=1e-5)


@pytest.mark.parametrize("reward", [0, 0.1])
def test_returns_that_have_never_varied_leave_the_rewards_as_they_are(reward):
    statistics = after(Spec.create(1, [-1], [1]), np.zeros((7, 1)), reward, dones=1)
    assert normalizers.reward_divisor(statistics, AGENT) == 1


@pytest.mark.slow
@pytest.mark.parametrize("width", [1, 2])
def test_a_step_does_not_copy_the_buffer(width):
    regime = Regime(Spec.create(2, [-1], [1]), 8, 2, 1, "float32")
    learners = Stack(AGENT, regime, width, 10**6).learners
    program = users_program(host_stepper.trace(learners, regime, None, overlap=False).lower())
    assert not re.search(r"1000000[\d,]*\]\S* copy\(", program.as_text())
