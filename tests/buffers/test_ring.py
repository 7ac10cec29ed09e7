import collections
import functools
import re

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxrl import Batch, Spec
from jaxrl.buffers.rows import count_rows
from jaxrl.buffers.samplers import Available, Uniform
from jaxrl.buffers.stores import Ring
from tests.compiler import users_program

SPEC = Spec.create(2, [-1], [1])


@jax.jit
def insert(buffer, one, number):
    return Ring().insert(buffer, jax.tree.map(lambda x: x[None], one), number)


@functools.partial(jax.jit, static_argnames="size")
def sample(buffer, inserted, key, size):
    available = Available(buffer=jax.numpy.minimum(inserted, count_rows(buffer)))
    rows = Uniform().draw(None, key, size, available, 0).buffer
    return Ring().span(buffer, rows, inserted, None)[0]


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
    buffer, oracle = Ring().init(SPEC, capacity), collections.deque(maxlen=capacity)
    for number, value in enumerate(values):
        buffer = insert(buffer, transition(value), number)
        oracle.append(tuple(np.hstack(transition(value))))
        assert set(as_rows(sample(buffer, number + 1, jax.random.key(seed), 256))) == set(oracle)


def test_sampling_is_uniform():
    buffer = Ring().init(SPEC, 7)
    for number in range(5):
        buffer = insert(buffer, transition(number), number)
    counts = collections.Counter(as_rows(sample(buffer, 5, jax.random.key(0), 20_000)))
    np.testing.assert_allclose(list(counts.values()), [4000] * 5, atol=4 * np.sqrt(3200))


def test_1000_inserts_cost_the_same_at_any_capacity():
    row = SPEC.blank_batch(1)

    def fill(buffer):
        return jax.lax.fori_loop(0, 1000, lambda n, x: Ring().insert(x, row, n), buffer)

    def compiled(capacity):
        buffer = jax.eval_shape(lambda: Ring().init(SPEC, capacity))
        return users_program(jax.jit(fill, donate_argnums=0).lower(buffer))

    small, large = (compiled(x).memory_analysis() for x in (10**3, 10**6))
    assert large.temp_size_in_bytes == small.temp_size_in_bytes
    assert large.alias_size_in_bytes == large.argument_size_in_bytes
    # Whatever gives an array as long as the buffer only passes it on, or writes one row in place.
    operations = set(re.findall(r"= f32\[1000000[\d,]*\]\S* ([\w-]+)\(", compiled(10**6).as_text()))
    assert operations - {"parameter", "get-tuple-element", "fusion"} == {"scatter"}
