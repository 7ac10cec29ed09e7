import collections

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxrl import Batch
from jaxrl.buffers import uniform

insert = jax.jit(uniform.insert)
sample = jax.jit(uniform.sample, static_argnames="batch_size")


def transition(value):
    """Every entry is different, and tells which transition it belongs to."""
    x = np.float32(10 * value)
    return Batch(
        x + np.float32([0, 1]), x + np.float32([2]), x + 3, x + 4, x + 5, x + np.float32([6, 7])
    )


def as_rows(batch):
    return [tuple(row) for row in np.column_stack(batch)]


@given(
    capacity=st.sampled_from([1, 2, 3, 7]),
    values=st.lists(st.integers(1, 1000), min_size=1, max_size=25),
    seed=st.integers(0, 2**31 - 1),
)
def test_samples_are_exactly_the_newest_transitions(capacity, values, seed):
    buffer, oracle = uniform.empty(transition(0), capacity), collections.deque(maxlen=capacity)
    for number, value in enumerate(values):
        buffer = insert(buffer, transition(value), number)
        oracle.append(tuple(np.hstack(transition(value))))
        assert set(as_rows(sample(buffer, number + 1, jax.random.key(seed), 256))) == set(oracle)


def test_sampling_is_uniform():
    buffer = uniform.empty(transition(0), 7)
    for number in range(5):
        buffer = insert(buffer, transition(number), number)
    counts = collections.Counter(as_rows(sample(buffer, 5, jax.random.key(0), 20_000)))
    np.testing.assert_allclose(list(counts.values()), [4000] * 5, atol=4 * np.sqrt(3200))
