import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrl import Batch
from jaxrl.buffers import n_step, uniform

CAPACITY, DISCOUNT = 11, 0.9
insert = jax.jit(uniform.insert)
take = jax.jit(n_step.take, static_argnames=["steps", "stride"])
endings = st.sampled_from(["none", "none", "none", "time limit", "termination"])


@pytest.mark.parametrize(("steps", "envs"), [(3, 1), (4, 2), (20, 3)])
@given(st.lists(endings, min_size=3, max_size=40))
def test_windows_match_following_each_environment_by_hand(steps, envs, ends):
    history = [
        Batch(*np.float32([n, -n, n**2 % 7, end != "termination", end != "none", n + 0.5]))
        for n, end in enumerate(ends[: len(ends) // envs * envs])
    ]
    buffer = uniform.empty(history[0], CAPACITY)
    for first in range(0, len(history), envs):
        buffer = insert(buffer, Batch(*np.array(history[first : first + envs]).T), first)
    windows = take(
        buffer,
        np.arange(CAPACITY),
        inserted=len(history),
        steps=steps,
        stride=envs,
        discount=DISCOUNT,
    )
    for number in range(max(len(history) - CAPACITY, 0), len(history)):
        total, weight = 0, 1
        for last in history[number::envs][:steps]:
            total, weight = total + weight * last.rewards, weight * DISCOUNT
            if last.dones:
                break
        mask = weight * last.masks / DISCOUNT
        expected = (*history[number][:2], total, mask, last.dones, last.next_observations)
        assert np.array(windows)[:, number % CAPACITY] == pytest.approx(expected, rel=1e-5)
