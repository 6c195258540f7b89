"""Interval ends, their combination and their calibration, against scipy and simulation."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from monitor.stats.nowcast.calibration import (
    compute_bounds,
    compute_multipliers,
    compute_t_quantile,
    standardise_error,
)
from monitor.stats.nowcast.estimate import Estimate, Moves
from tests.stats.nowcast.items import Case, draw_items, label_positives


def test_t_quantile_matches_scipy():
    freedom = np.array([3, 5.5, 10, 100])
    assert compute_t_quantile(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), rel=2e-3)


@pytest.mark.parametrize("mean", [3.0, 20.0, 500.0])
def test_bounds_match_poisson_quantiles_and_invert_the_standardised_error(mean):
    pending, deviation = np.array([mean]), np.sqrt([mean])
    low, high = compute_bounds(pending, deviation, np.array([1.96]))
    assert [*low, *high] == pytest.approx(stats.poisson.ppf([0.025, 0.975], mean), abs=1)
    assert standardise_error(pending, high - mean, deviation) == pytest.approx(1.96)


@pytest.mark.parametrize("scale", [0.7, 1, 2.5])
def test_multipliers_learn_the_scale_of_the_errors(scale):
    errors = np.random.default_rng(0).normal(0, scale, (41, 4_000))
    multipliers = compute_multipliers(errors[1:], np.ones_like(errors[1:]))
    assert np.mean(np.abs(errors[0]) < multipliers) == pytest.approx(0.95, abs=0.02)


def test_multiplier_without_errors_is_that_of_the_prior():
    assert compute_multipliers(np.zeros((0, 1)), np.zeros((0, 1))) == pytest.approx(
        stats.t.ppf(0.975, 3), rel=2e-3
    )


@pytest.mark.parametrize(
    ("correlation", "bound_count", "expected_margin"),
    [(np.eye(2), 0, 5), (np.ones((2, 2)), 0, 7), (2 * np.eye(2) - 1, 0, 1), (np.eye(1), 1, 7)],
)
def test_moves_combine_by_their_correlation_and_bounds_add(
    correlation, bound_count, expected_margin
):
    gains = np.array([[-3.0, -4], [3, 4]])
    moves = Moves(
        np.ones(2, int), np.zeros(2, int), np.arange(2), gains, 0 * gains, correlation, bound_count
    )
    cells = np.array([[900.0, 20], [30, 70]])
    estimate = Estimate(cells, cells, np.eye(2), get_moves=lambda: moves)
    interval = estimate.get_interval(lambda counts, _: counts[:, 1].sum(-1))
    assert interval == pytest.approx((100 - expected_margin, 100 + expected_margin))


def test_erratic_delays_widen_the_intervals_and_show_in_the_record():
    items = draw_items(0, 80, 2_000, 0.3)
    speeds = np.random.default_rng(0).lognormal(0, 0.5, 80)[items["time"].cast(int) // 4]
    steady, erratic = (
        Case(label_positives(items, median_days), 80).estimator.calibration
        for median_days in (2, 2 * pl.Series(speeds))
    )
    assert erratic.multipliers[1, 1].mean() > 1.3 * steady.multipliers[1, 1].mean()
    assert steady.record.held_count >= 0.9 * steady.record.interval_count > 40
    assert erratic.record.held_count < erratic.record.interval_count
