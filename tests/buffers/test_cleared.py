"""A buffer that a switch of task has cleared, and the count of updates around its pauses."""

import itertools

import jax
import numpy as np
import pytest

from jaxrl.agents import SAC
from jaxrl.buffers.samplers import ByAge, Prioritized, Uniform
from jaxrl.config.switching import Switching
from jaxrl.training import sampling, tally
from jaxrl.training.learner import Learner, remember
from jaxrl.training.regime import Regime
from jaxrl.types import Batch, Spec

SPEC = Spec.create(1, [-1], [1])
LENGTH, ENVS = 5, 2


@pytest.mark.parametrize("capacity", [7, 13])  # it wraps within a task, or only across tasks
@pytest.mark.parametrize("sampler", [Uniform(), ByAge(3, 0.5, ENVS), Prioritized(1, 1, 1, 13)])
def test_exactly_the_rows_since_the_switch_are_drawn(sampler, capacity):
    how = {"num_envs": ENVS, "n_step": 2, "sampler": sampler, "switching": Switching(LENGTH, True)}
    regime = Regime(SPEC, 512, 1, 1, "float32", **how)
    buffer = regime.store().init(SPEC, capacity)
    run = Learner(SAC(), np.uint32(0), {}, {}, {}, buffer=buffer, tally=tally.empty(ENVS))

    @jax.jit
    def store_and_draw(run, transitions, step):
        run = remember(run, transitions, step, regime)
        available = sampling.rows_available(run, step, regime, None)
        draw = sampler.draw(run.priorities, jax.random.key(step), 512, available, 0)
        return run, sampling.batch_of(run, draw, step, regime, None)

    held = []
    for step in range(1, 4 * LENGTH):
        if step % LENGTH == 1:
            held, run = [], run._replace(priorities=regime.sampler_memory(capacity))
        numbers = np.float32([[step * ENVS], [step * ENVS + 1]])
        ones, dones = np.ones(ENVS, np.float32), np.full(ENVS, step % LENGTH == 0, np.float32)
        run, batch = store_and_draw(run, Batch(numbers, numbers, ones, ones, dones, numbers), step)
        held = [*held, *numbers.ravel()][-capacity:]
        first, last = np.ravel(batch.observations), np.ravel(batch.next_observations)
        assert set(first) == set(held)
        assert (last == np.where(first // ENVS == step, first, first + ENVS)).all()


@pytest.mark.parametrize("first", [1, 5, 12])
@pytest.mark.parametrize("warm_up", [1, 2, 4, 12])
@pytest.mark.parametrize("epoch", [1, 3, 12])
def test_updates_are_counted_around_the_pauses(first, warm_up, epoch):
    how = {
        "priming_updates": 3,
        "steps_per_epoch": epoch,
        "switching": Switching(12, True, warm_up),
    }
    regime = Regime(SPEC, 8, 2, first, "float32", **how)
    followed = []  # the step of each update
    for position, within in itertools.product(range(5), range(1, 13)):
        step, is_warming_up = 12 * position + within, within < (warm_up if position else first)
        is_due = not is_warming_up and step % epoch == 0
        followed += [step] * is_due * (2 if followed else 5)
        assert regime.acts_at_random(step) == is_warming_up
        assert regime.has_updates(step) == is_due
        assert regime.updates_by(step) == len(followed)
    for step in range(48):
        assert regime.next_update_step(step) == min(x for x in followed if x > step)
    assert regime.step_of_update(np.arange(len(followed))).tolist() == followed
