"""Settling, intervals, costs and imputation of a period, against statsmodels and closed forms."""

import math

import numpy as np
import polars as pl
import pytest
from statsmodels.stats.proportion import proportion_confint

from monitor.domain.timeline import Timeline
from monitor.stats.imputation import impute_by_weighting, impute_groups
from monitor.stats.intervals import compute_effective_size
from monitor.stats.period_intervals import (
    compute_estimate_interval,
    compute_sampling_interval,
    compute_total_interval,
    is_small_sample,
)
from monitor.stats.period_money import compute_final_figure, compute_known_figure
from monitor.stats.revisions import compute_matrix_as_of
from monitor.stats.sums import CellSums, Sums
from monitor.util.times import DAY, HOUR
from tests.stats.periods import build_estimate, build_period, build_rows, parse_model

NEGATIVE = 'unlabelled = "negative"\n'


@pytest.mark.parametrize(
    ("settings", "now", "expected_matrix", "expected_basis"),
    [
        ("", 30 * DAY, [[4, 2], [3, 1]], "incomplete"),
        (NEGATIVE, DAY, [[4, 2], [3, 1]], "incomplete"),
        (NEGATIVE, 30 * DAY, [[54, 8], [3, 1]], "counted"),
        (NEGATIVE + 'unlabelled_flagged = "unknown"', 30 * DAY, [[54, 2], [3, 1]], "incomplete"),
    ],
)
def test_unlabelled_items_settle_only_by_policy_after_horizon(
    settings, now, expected_matrix, expected_basis
):
    period = build_period(build_rows(1, 2, 3, 4, unlabelled=(50, 6)), settings, now=now)
    assert (period.matrix.tolist(), period.basis) == (expected_matrix, expected_basis)
    assert period.predictions == period.matrix.sum() + period.unlabelled == 66


@pytest.mark.parametrize("item_weight", [1.0, 25.0])
@pytest.mark.parametrize(
    ("name", "successes", "sample_size"),
    [("precision", 7, 16), ("recall", 7, 10), ("fpr", 9, 90), ("accuracy", 88, 100)],
)
def test_sampling_interval_matches_statsmodels(name, successes, sample_size, item_weight):
    period = build_period(build_rows(7, 9, 3, 81, item_weight=item_weight))
    expected = proportion_confint(successes, sample_size, method="wilson")
    assert compute_sampling_interval(period, name) == pytest.approx(expected, abs=1e-6)
    assert compute_estimate_interval(period, name) == pytest.approx([successes / sample_size] * 2)
    assert is_small_sample(period, name) == (sample_size < 30)


def test_effective_size_reproduces_linearised_variance():
    rng = np.random.default_rng(0)
    weights, outcomes = rng.lognormal(size=200), rng.random(200) < 0.3
    mean = np.average(outcomes, weights=weights)
    variance = (weights**2 * (outcomes - mean) ** 2).sum() / weights.sum() ** 2
    sums = [(weights[mask] ** power).sum() for power in (1, 2) for mask in (outcomes, ~outcomes)]
    assert compute_effective_size(*sums) == pytest.approx(mean * (1 - mean) / variance)


def test_total_interval_adds_sampling_and_estimation_errors_in_quadrature():
    estimate = build_estimate(60, 10, 40, 890, interval=(0.55, 0.7))
    period = build_period(build_rows(60, 10, 20, 0, unlabelled=(910, 0)), estimate=estimate)
    low, high = proportion_confint(60, 100, method="wilson")
    expected = 0.6 - math.hypot(0.05, 0.6 - low), 0.6 + math.hypot(0.1, high - 0.6)
    assert compute_total_interval(period, "recall") == pytest.approx(expected, abs=1e-6)


def test_cost_sums_fixed_and_amount_prices_with_estimated_amounts():
    settings = "cost = { tp = 2, fp = 8, fn = { fixed = 15, share = 0.5 } }"
    rows = build_rows(60, 10, 20, 0, unlabelled=(910, 0), item_amount=100.0)
    period = build_period(rows, settings, build_estimate(60, 10, 40, 890, item_amount=100.0))
    assert compute_known_figure(period, "cost") == pytest.approx(60 * 2 + 10 * 8 + 20 * (15 + 50))
    assert compute_final_figure(period, "cost") == pytest.approx(60 * 2 + 10 * 8 + 40 * (15 + 50))
    assert compute_final_figure(build_period(rows, settings), "cost") is None


@pytest.mark.parametrize("impute", [impute_groups, impute_by_weighting])
def test_imputation_recovers_groups_when_labelling_depends_only_on_cell(impute):
    truth = np.array([[[900, 10], [20, 10]], [[100, 30], [60, 90]]], dtype=float)
    known = truth * np.array([[0.1, 0.5], [0.5, 0.8]])
    unlabelled = (truth - known).sum(1)
    groups = CellSums(*(Sums(sums, sums, 0 * sums, 0 * sums) for sums in (known, unlabelled)))
    rows = build_rows(80, 20, 40, 100, unlabelled=(940, 40))
    period = build_period(rows, estimate=build_estimate(100, 40, 80, 1000))
    assert impute(period, groups).weight == pytest.approx(truth, rel=1e-3)


@pytest.mark.parametrize(("hours", "expected_fn"), [(0, 0), (1, 3), (5, 3), (6, 7)])
def test_known_at_includes_only_closed_age_buckets(hours, expected_fn):
    rows = pl.concat(
        build_rows(0, 0, fn, 0).with_columns(age=pl.lit(age, pl.Int64))
        for age, fn in ((0, 3), (5, 4))
    )
    assert (
        compute_matrix_as_of(parse_model(), rows, hours * HOUR, Timeline(DAY))[1, 0] == expected_fn
    )
