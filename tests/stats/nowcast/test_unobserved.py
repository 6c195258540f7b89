"""Bounds and the calibrated point for outcomes that are never seen."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy.special import expit
from statsmodels.stats.proportion import proportion_confint, samplesize_confint_proportion

from monitor.stats.nowcast.estimate import UnobservedMethod
from monitor.stats.nowcast.score_curve import ScoreSample, fit_logistic
from monitor.stats.nowcast.unobserved import compute_holdout_size, find_unlabelled_runs
from tests.stats.nowcast.items import (
    NEGATIVE,
    Case,
    draw_items,
    get_rate,
    get_rate_interval,
    review_flags,
)

ACTIONS = """
horizon = "14d"
predictions.action = "action"
actions.approve = { predicted = 0, unlabelled = "negative" }
actions.review = { predicted = 1 }
actions.decline = { predicted = 1, unlabelled = "unobserved" }
"""
IS_DECLINED = pl.col("score") >= 0.8


def build_case(has_actions, is_blocked=IS_DECLINED):
    items = review_flags(draw_items(0, 30, 4_000))
    items = items.with_columns(label_time=pl.when(~is_blocked).then("label_time"))
    if not has_actions:
        return Case(items, 30, f'{NEGATIVE}unlabelled_flagged = "unknown"')
    action = pl.when(IS_DECLINED).then(pl.lit("decline")).when(predicted=1).then(pl.lit("review"))
    return Case(items.with_columns(action=action.otherwise(pl.lit("approve"))), 30, ACTIONS)


@pytest.mark.parametrize("has_actions", [True, False])
@pytest.mark.parametrize("days", [(0, 14), (25, 30)])
def test_declines_are_bounded_with_or_without_a_setting(has_actions, days):
    case = build_case(has_actions)
    declined = case.items.filter(IS_DECLINED, pl.col("time").is_between(*days))["actual"]
    estimate = case.estimate(*days)
    (outcomes,) = estimate.unobserved
    assert (outcomes.method, outcomes.score_range[0]) == (UnobservedMethod.BOUNDS, 0.8)
    assert outcomes.items == pytest.approx(len(declined), rel=0.03)
    assert 0.7 < outcomes.bounds.low < declined.mean() < outcomes.bounds.high == pytest.approx(1)
    assert outcomes.positive_share == pytest.approx(declined.mean(), abs=0.03)
    low, high = get_rate_interval(estimate, "precision")
    assert low < get_rate("precision", case.sum_truth(*days)) < high < low + 0.12


def test_actions_add_up_to_the_whole():
    case = build_case(has_actions=True)
    parts = [case.estimate(25, action=name).matrix for name in ("approve", "review", "decline")]
    assert sum(parts) == pytest.approx(case.estimate(25).matrix, rel=0.005)


def test_a_random_sample_of_flags_has_no_unobserved_range():
    assert (
        build_case(False, (pl.col("predicted") == 1) & (pl.col("uniform") < 0.9))
        .estimate(20)
        .unobserved
        == ()
    )


def test_a_holdout_replaces_the_bounds():
    case = build_case(True, IS_DECLINED & (pl.col("uniform") > 0.2))
    weight = pl.when(~IS_DECLINED).then(1.0).when(pl.col("uniform") <= 0.2).then(5.0).otherwise(0.0)
    case.items = case.items.with_columns(weight=weight)
    (outcomes,) = case.estimate(10).unobserved
    assert (outcomes.stratum.action, outcomes.method) == ("decline", UnobservedMethod.HOLDOUT)
    assert outcomes.positive_share == pytest.approx(
        case.items.filter(IS_DECLINED)["actual"].mean(), abs=0.03
    )


def test_logistic_fit_matches_statsmodels():
    features, trials = np.linspace(-2, 2, 15), np.full(15, 200.0)
    successes = np.random.default_rng(0).binomial(200, expit(0.5 + 1.5 * features)).astype(float)
    outcomes, family = np.column_stack([successes, trials - successes]), sm.families.Binomial()
    expected = sm.GLM(outcomes, sm.add_constant(features), family).fit().params
    assert fit_logistic(features, successes, trials) == pytest.approx(expected, abs=1e-3)


def test_bounds_are_wilson_bounds_of_the_nearest_bins():
    sample = ScoreSample(np.array([1, 2, 8, 9]), np.array([10.0, 60, 170, 199]), np.full(4, 200.0))
    alpha = 0.012419  # 2.5 standard deviations
    expected = (
        proportion_confint(60, 200, alpha, "wilson")[0],
        proportion_confint(170, 200, alpha, "wilson")[1],
    )
    assert sample.compute_bounds(4, 6) == pytest.approx(expected, abs=1e-4)
    assert sample.compute_bounds(10, 12)[1] == 1


def test_only_runs_that_chance_cannot_explain_are_found():
    predictions = np.array([100.0, 5, 100, 0, 100, 30, 30])
    runs = find_unlabelled_runs(predictions, np.array([50.0, 0, 50, 0, 50, 0, 0]))
    assert [run.tolist() for run in runs] == [[5, 6]]


@pytest.mark.parametrize(("bounds", "worst_share"), [((0.8, 1), 0.8), ((0.2, 0.9), 0.5)])
def test_holdout_size_matches_statsmodels(bounds, worst_share):
    expected = samplesize_confint_proportion(worst_share, 0.02)
    assert compute_holdout_size(*bounds) == pytest.approx(expected, abs=1)
