import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrl import Batch, Spec
from jaxrl.agents import SAC
from jaxrl.buffers.stores import NStep, Ring

CAPACITY, DISCOUNT = 11, 0.9
insert = jax.jit(Ring().insert)
take = jax.jit(lambda store, *inputs: store.span(*inputs)[0], static_argnums=0)
MASK_AND_DONE = {"none": (1, 0), "time limit": (1, 1), "termination": (0, 1), "goal": (0, 0)}
endings = st.sampled_from(["none", "none", "none", "time limit", "termination", "goal"])


@pytest.mark.parametrize(("steps", "envs"), [(3, 1), (4, 2), (20, 3)])
@given(st.lists(endings, min_size=3, max_size=40))
def test_windows_match_following_each_environment_by_hand(steps, envs, ends):
    history = [
        Batch(*np.float32([n, -n, n**2 % 7, *MASK_AND_DONE[end], n + 0.5]))
        for n, end in enumerate(ends[: len(ends) // envs * envs])
    ]
    buffer = Ring().init(Spec.create(1, [-1], [1]), CAPACITY)
    for first in range(0, len(history), envs):
        buffer = insert(buffer, Batch(*np.array(history[first : first + envs]).T), first)
    windows = take(
        NStep(steps, envs), buffer, np.arange(CAPACITY), len(history), SAC(discount=DISCOUNT)
    )
    for number in range(max(len(history) - CAPACITY, 0), len(history)):
        total, weight = 0, 1
        for last in history[number::envs][:steps]:
            total, weight = total + weight * last.rewards, weight * DISCOUNT
            if last.dones or not last.masks:
                break
        mask = weight * last.masks / DISCOUNT
        expected = (*history[number][:2], total, mask, last.dones, last.next_observations)
        assert np.column_stack(windows)[number % CAPACITY] == pytest.approx(expected, rel=1e-5)
