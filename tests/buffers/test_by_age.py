"""Age-weighted draws, against each row's weight written out."""

import jax
import numpy as np
import pytest
from scipy import stats

from jaxrl.buffers import Available
from jaxrl.buffers.samplers import ByAge

DRAWS = 100_000
draw = jax.jit(ByAge.draw, static_argnums=(0, 3))


def chances(horizon, floor, envs, capacity, steps):
    """Each filled row's chance, from the step at which it was last written."""
    written = np.zeros(min(capacity, steps * envs))
    numbers = np.arange(steps * envs)
    written[numbers % capacity] = numbers // envs
    ages = steps - written
    if horizon > 0:
        weights = np.maximum(floor, 1 - ages / horizon)
    else:
        weights = np.minimum(1, floor + ages / -horizon)
    return weights / weights.sum()


def drawn(horizon, floor, envs, capacity, steps):
    available = Available(min(capacity, steps * envs), None, steps * envs)
    return draw(ByAge(horizon, floor, envs), None, jax.random.key(0), DRAWS, available, 0).buffer


@pytest.mark.parametrize(
    ("horizon", "floor", "envs"), [(10, 0.1, 1), (7, 0.25, 3), (-7, 0.1, 3), (1, 0.1, 2)]
)
def test_each_row_is_drawn_as_often_as_its_weight_says(horizon, floor, envs):
    # Buffers that end on the slope and beyond it, before and after they wrap, also within a step.
    for capacity, steps in [(50, 1), (50, 2), (50, 5), (50, 14), (50, 77), (11, 30), (4, 9)]:
        expected = DRAWS * chances(horizon, floor, envs, capacity, steps)
        rows = drawn(horizon, floor, envs, capacity, steps)
        counts = np.bincount(rows, minlength=len(expected))
        assert len(counts) == len(expected)
        assert len(counts) == 1 or stats.chisquare(counts, expected).pvalue > 1e-4


@pytest.mark.parametrize("horizon", [80_000, -800_000])
def test_a_million_rows_lose_nothing_to_rounding(horizon):
    where = (horizon, 0.1, 1, 10**6, 1_234_567)
    counts = np.bincount(drawn(*where), minlength=10**6)
    for axis in (0, 1):  # neighbouring rows apart, and then together
        found, expected = (x.reshape(1000, 1000).sum(axis) for x in (counts, chances(*where)))
        assert stats.chisquare(found, DRAWS * expected).pvalue > 1e-4
