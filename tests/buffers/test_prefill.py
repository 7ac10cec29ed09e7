"""A prefill with a fixed share of each batch, with priorities, or with both."""

import jax
import numpy as np
import pytest
from scipy import stats

from jaxrl.buffers import Available, Draw
from jaxrl.buffers.prefill import FixedShare, PrioritizedPrefill, dataset_places
from jaxrl.buffers.samplers import ByAge, Prioritized
from tests.buffers.test_by_age import chances

DRAWS, FILLED, GIVEN = 60_000, 40, 70
AVAILABLE = Available(FILLED, GIVEN, FILLED)
RULE = Prioritized(0.5, importance_exponent=0.4, importance_updates=10, largest_capacity=2000)


def drawn(sampler, memory=None, update=0):
    """A large draw, and its rows in one numbering: the buffer's, and then the dataset's."""
    draw = jax.jit(sampler.draw, static_argnums=2)(
        memory, jax.random.key(0), DRAWS, AVAILABLE, update
    )
    return draw, np.where(draw.from_dataset, FILLED + draw.dataset, draw.buffer)


def assert_drawn_with(rows, expected):
    counts = np.bincount(rows, minlength=len(expected))
    assert stats.chisquare(counts, DRAWS * expected).pvalue > 1e-4


@pytest.mark.parametrize(("share", "count"), [(0, 0), (0.1, 26), (0.5, 128), (0.75, 192), (1, 256)])
def test_every_slice_of_a_batch_has_the_share(share, count):
    places = dataset_places(share, 256)
    assert places.sum() == count
    assert np.abs(places.reshape(16, 16).sum(1) - count / 16).max() < 1


def test_a_share_is_drawn_evenly_beside_a_buffer_that_is_drawn_by_age():
    _, rows = drawn(FixedShare(0.25, ByAge(30, 0.1)))
    of_buffer = chances(30, 0.1, 1, 100, FILLED)
    assert_drawn_with(rows, np.r_[0.75 * of_buffer, np.full(GIVEN, 0.25 / GIVEN)])


@pytest.mark.parametrize("share", [None, 0.25])
def test_priorities_and_weights_match_a_plain_array(share):
    sampler, rng = PrioritizedPrefill(RULE, GIVEN, share), np.random.default_rng(0)
    inserted, feedback = jax.jit(sampler.inserted), jax.jit(sampler.feedback)
    memory, plain = sampler.init(100), np.r_[np.zeros(FILLED), np.ones(GIVEN)]
    largest = 1
    for first in range(0, FILLED, 10):
        memory, plain[first : first + 10] = inserted(memory, first + np.arange(10)), largest
        draw = Draw(rng.integers(first + 10, size=20), rng.integers(GIVEN, size=20))
        draw = draw._replace(from_dataset=np.arange(20) % 2 == 0)
        errors = rng.uniform(0.1, 1, 20) * np.where(draw.from_dataset, 30, 5)
        memory = feedback(memory, draw, errors)
        rows = np.where(draw.from_dataset, FILLED + draw.dataset, draw.buffer)
        for row in rows:
            plain[row] = (errors[rows == row].max() + 1e-6) ** 0.5
        largest = max(largest, plain[: None if share is None else FILLED].max())

    def with_shares(odds):
        if share is None:
            return odds / odds.sum()
        own, given = odds[:FILLED], odds[FILLED:]
        return np.r_[(1 - share) * own / own.sum(), share * given / given.sum()]

    draw, rows = drawn(sampler, memory, update=5)
    assert_drawn_with(rows, with_shares(plain))
    evenly = with_shares(np.ones_like(plain))
    weights = (evenly / with_shares(plain))[rows] ** 0.7
    np.testing.assert_allclose(draw.weights, weights / weights.max(), rtol=1e-4)
    assert_drawn_with(drawn(sampler.for_measuring())[1], evenly)
