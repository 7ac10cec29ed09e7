"""Checks the statistics against worked examples, slow oracles, and SciPy's own bootstrap."""

import itertools

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from jaxrl.analysis import statistics

# Three tasks, with the means 1, 4 and 0.25.
SCORES = [np.array([0.0, 2]), np.array([1.0, 3, 8]), np.array([0, 0.25, 0.25, 0.5])]
some_scores = st.lists(st.integers(0, 5), min_size=1, max_size=5).map(lambda x: np.array(x, float))


def test_worked_examples():
    assert statistics.iqm([np.array([0.0, 1, 2, 100])]) == 1.5
    assert statistics.iqm(SCORES) == (0.25 + 0.25 + 0.5 + 1 + 2) / 5  # two of nine go at each end
    assert statistics.mean(SCORES) == 1.75
    assert statistics.median(SCORES) == 1
    assert statistics.optimality_gap(SCORES) == pytest.approx((1 + 1 + 0.75 + 0.75 + 0.5) / 9)
    assert statistics.profile(SCORES, np.array([0, 0.25, 8])).tolist() == [7 / 9, 5 / 9, 0]


@given(st.lists(st.tuples(some_scores, some_scores), min_size=1, max_size=3))
def test_improvement_is_mann_whitneys_share_averaged_over_tasks(tasks):
    shares = [scipy.stats.mannwhitneyu(x, y).statistic / (len(x) * len(y)) for x, y in tasks]
    ours, theirs = zip(*tasks, strict=True)
    assert statistics.improvement([*ours, *theirs]) == pytest.approx(np.mean(shares))


@pytest.mark.parametrize("statistic", [statistics.iqm, statistics.mean, statistics.median])
def test_intervals_agree_with_scipy_and_never_vary(statistic):
    rng = np.random.default_rng(0)
    scores = [rng.normal(task, 1, 6 + task) for task in range(3)]
    theirs = scipy.stats.bootstrap(
        scores, lambda *x, axis: statistic(x), n_resamples=50_000, method="percentile", rng=rng
    )
    ours = statistics.interval(statistic, scores)
    np.testing.assert_allclose(ours, theirs.confidence_interval, atol=0.02)
    assert ours.tolist() == statistics.interval(statistic, scores).tolist()


def test_runs_are_resampled_within_their_task():
    constant = [np.zeros(5), np.full(5, 100.0)]
    assert statistics.interval(statistics.iqm, constant).tolist() == [50, 50]
    assert statistics.interval(statistics.iqm, [np.zeros(1), np.ones(1)]) is None


def test_a_curve_gets_the_interval_of_each_of_its_points(monkeypatch):
    curves = np.random.default_rng(0).normal(size=(2, 3, 5))  # tasks, steps, runs
    each = [statistics.interval(statistics.iqm, list(curves[:, step]), 500) for step in range(3)]
    monkeypatch.setattr(statistics, "_VALUES_AT_ONCE", 1000)
    np.testing.assert_allclose(statistics.interval(statistics.iqm, list(curves), 500).T, each)


def test_expected_best_of_three():
    means, deviations = statistics.expected_best(np.array([3.0, 1, 2]))
    assert (means[1], deviations[1]) == pytest.approx((22 / 9, 0.685), abs=1e-3)
    assert statistics.best_in_order(np.array([3, 1, 2]), np.array([0, 9, 5])).tolist() == [1, 2, 3]


@given(some_scores)
def test_expected_best_is_the_mean_over_all_draws(returns):
    for budget, pair in enumerate(zip(*statistics.expected_best(returns), strict=True), start=1):
        best = [max(draw) for draw in itertools.product(returns, repeat=budget)]
        assert pair == pytest.approx((np.mean(best), np.std(best)), abs=1e-9)
