import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxrl.buffers import sum_tree
from tests.compiler import ON_GPU, users_program

CAPACITY, DRAWS = 1100, 2000
insert, update = jax.jit(sum_tree.insert), jax.jit(sum_tree.update)
sample = jax.jit(sum_tree.sample, static_argnames="count")
rows = st.lists(st.sampled_from([0, 1, 31, 32, 500, 1023, 1024, 1099]), min_size=3, max_size=3)
values = st.lists(st.sampled_from([1e-12, 1e-3, 0.5, 2.0, 7.0, 1e6]), min_size=3, max_size=3)


@given(st.lists(st.tuples(rows, st.none() | values), min_size=1, max_size=8))
def test_draws_and_weights_match_a_plain_array(changes):
    tree, plain, largest = sum_tree.empty(CAPACITY, 40_000), np.zeros(CAPACITY), 1
    for where, what in changes:
        where = np.array(where)
        tree = insert(tree, where) if what is None else update(tree, where, np.float32(what))
        plain[where] = 0
        np.maximum.at(plain, where, what or largest)
        largest = max([largest, *(what or ())])
    drawn, weights = map(np.array, sample(tree, jax.random.key(len(changes)), DRAWS, 0.7))
    chances = plain / plain.sum()
    assert (chances[drawn] > 0).all()
    low, high = stats.binom.interval(1 - 1e-7, DRAWS, chances)
    counts = np.bincount(drawn, minlength=CAPACITY)
    assert ((low <= counts) & (counts <= high)).all()
    expected = (np.count_nonzero(plain) * chances[drawn]) ** -0.7
    assert weights == pytest.approx(expected / expected.max(), rel=1e-3)


@pytest.mark.parametrize("point", [0.0, 1.0])
def test_a_draw_at_either_end_finds_a_filled_row(monkeypatch, point):
    tree = update(sum_tree.empty(CAPACITY, CAPACITY), np.array([40, 700]), np.float32([1, 3]))
    monkeypatch.setattr(jax.random, "uniform", lambda key, shape: np.full(shape, point, "f"))
    assert sum_tree.sample(tree, jax.random.key(0), 1, 1.0)[0] == (700 if point else 40)


@pytest.mark.xfail(ON_GPU, reason="there, an update takes room for a copy of the priorities")
def test_the_work_grows_with_the_logarithm_of_the_capacity():
    def both(tree, key):
        drawn, weights = sum_tree.sample(tree, key, 64, 0.5)
        return sum_tree.update(tree, drawn, weights)

    def cost(capacity):
        tree = jax.eval_shape(lambda: sum_tree.empty(capacity, capacity))
        program = users_program(jax.jit(both, donate_argnums=0).lower(tree, jax.random.key(0)))
        return program.cost_analysis()["flops"], program.memory_analysis().temp_size_in_bytes

    assert (np.divide(cost(2**20), cost(2**10)) < 3).all()
