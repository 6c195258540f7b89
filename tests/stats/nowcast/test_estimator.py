"""Estimates against the truth of drawn items."""

import numpy as np
import polars as pl
import pytest

from monitor.domain.timeline import InputLoss, LabelGap, Timeline
from monitor.stats.nowcast.estimate import NoEstimateReason
from monitor.stats.nowcast.estimator import Estimator
from monitor.util.times import DAY
from tests.stats.nowcast.items import (
    NEGATIVE,
    START_HOUR,
    Case,
    build_history,
    count_items,
    draw_items,
    get_miss_interval,
    get_rate,
    get_rate_interval,
    label_positives,
    review_flags,
    to_seconds,
)

TIME, LABEL_TIME, DELAY = pl.col("time"), pl.col("label_time"), pl.col("delay")
UNKNOWN = 'horizon = "14d"\n'


def audit_items(items, share=0.2):
    is_labelled = (pl.col("predicted") == 1) | (pl.col("uniform") < share)
    return items.with_columns(label_time=pl.when(is_labelled).then(TIME + DELAY))


def assert_covers(estimate, truth, tolerance):
    """The misses are within their interval, and within the relative `tolerance` of the truth."""
    low, high = get_miss_interval(estimate)
    assert low <= truth[1, 0] <= high
    assert estimate.matrix[1, 0] == pytest.approx(truth[1, 0], rel=tolerance)


@pytest.mark.parametrize("factor", [1, 2.5, 0.4])
def test_misses_are_unbiased_also_just_after_a_change_of_mix(factor):
    """Two days after the change, a tenth of the misses since then have been reported."""
    estimated, actual = np.transpose(
        [
            (case.estimate(28).matrix[1, 0], case.sum_truth(28)[1, 0])
            for seed in range(16)
            for items in [draw_items(seed, 30, prevalence=0.1, factor=factor, onset_day=28)]
            for case in [Case(review_flags(items), 30)]
        ]
    )
    standard_error = np.std(estimated - actual) / np.sqrt(len(actual))
    assert abs(np.mean(estimated - actual)) < 3 * standard_error < 0.2 * np.mean(actual)


def test_intervals_cover_the_truth_as_often_as_they_claim():
    hits = []
    for seed in range(12):
        label, settings = [
            (review_flags, NEGATIVE),
            (label_positives, NEGATIVE),
            (audit_items, UNKNOWN),
        ][seed % 3]
        case = Case(label(draw_items(seed, 36, factor=1 + seed % 2, onset_day=26)), 36, settings)
        for start in (35.75, 35, 33, 29, 22):
            estimate, truth = case.estimate(start), case.sum_truth(start)
            for name in ("precision", "recall", "prevalence"):
                low, high = get_rate_interval(estimate, name)
                hits.append(low - 1e-9 <= get_rate(name, truth) <= high + 1e-9)
    assert 0.93 <= np.mean(hits) < 1


def test_only_what_was_known_at_the_time_is_used():
    items, timeline = review_flags(draw_items(0, 40)), Timeline(to_seconds(30))
    estimates = [
        Estimator(build_history(count_items(items, end_day)), timeline, False).estimate_hours(
            START_HOUR + 25 * 24, START_HOUR + 30 * 24
        )
        for end_day in (30, 40)
    ]
    assert estimates[0].matrix == pytest.approx(estimates[1].matrix, rel=1e-9)
    assert get_miss_interval(estimates[0]) == pytest.approx(get_miss_interval(estimates[1]))


def test_hours_and_rows_give_the_same_estimate_and_groups_add_up():
    case = Case(review_flags(draw_items(0, 30)), 30)
    whole = case.estimate(23)
    by_hours = case.estimator.estimate_hours(START_HOUR + 23 * 24, START_HOUR + 30 * 24)
    assert by_hours.matrix == pytest.approx(whole.matrix)
    rows = case.counts.cells.filter(pl.col("start") >= to_seconds(23))
    days = (rows["start"].to_numpy() - to_seconds(23)) // DAY
    *parts, empty = case.estimator.estimate_groups(rows, days, 8, 3_600)
    assert sum(part.matrix for part in parts) == pytest.approx(whole.matrix, rel=0.02)
    assert not empty.matrix.any()


def test_a_worse_version_is_estimated_from_its_own_labels():
    is_canary = pl.col("uniform") < 0.3
    items = draw_items(0, 30, 4_000).with_columns(
        version=pl.when(is_canary).then(pl.lit("b")).otherwise(pl.lit("a")),
        predicted=(pl.col("score") >= pl.when(is_canary).then(0.8).otherwise(0.5)).cast(int),
    )
    case = Case(review_flags(items), 30)
    assert_covers(case.estimate(23, version="b"), case.sum_truth(23, version="b"), 0.15)


def test_a_prevalence_of_one_in_a_thousand():
    case = Case(review_flags(draw_items(0, 40, 5_000, prevalence=0.001)), 40)
    assert_covers(case.estimate(26), case.sum_truth(26), 0.4)
    assert get_miss_interval(case.estimate(39.75))[0] == 0


@pytest.mark.parametrize("class_count", [3, 6])
def test_many_classes_with_only_errors_reported(class_count):
    items = draw_items(0, 30).with_columns(actual=pl.int_range(pl.len()) % class_count)
    is_error = pl.col("uniform") < 0.1
    items = items.with_columns(
        predicted=(pl.col("actual") + is_error) % class_count,
        label_time=pl.when(is_error).then(TIME + 2 * DELAY),
    )
    settings = f'{UNKNOWN}classes = {list(range(class_count))}\nunlabelled = "correct"'
    case = Case(items, 30, settings)
    estimate, truth = case.estimate(27), case.sum_truth(27)
    low, high = estimate.get_interval(lambda counts, _: np.trace(counts, axis1=1, axis2=2))
    assert low < np.trace(truth) < high < low + 0.06 * truth.sum()
    assert estimate.matrix.sum(0) == pytest.approx(truth.sum(0))


def test_a_review_backlog_is_not_taken_for_false_positives():
    items = review_flags(draw_items(0, 30))
    is_behind = (pl.col("predicted") == 1) & (TIME > 27)
    case = Case(items.with_columns(label_time=LABEL_TIME + 2 * is_behind), 30)
    expected = get_rate("precision", case.sum_truth(27))
    assert get_rate("precision", case.estimate(27).matrix) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("closing_age", [13.5, 17])
def test_negatives_closed_at_one_age_are_not_taken_for_misses_even_if_late(closing_age):
    closing_time = TIME + pl.when(TIME < 14).then(13.5).otherwise(closing_age)
    items = review_flags(draw_items(0, 30)).with_columns(LABEL_TIME.fill_null(closing_time))
    case = Case(items, 30, UNKNOWN)
    assert_covers(case.estimate(12), case.sum_truth(12), 0.05)


def test_expected_corrections_move_labelled_items():
    """Reviewers clear a third of the true positives, and a later label overturns that."""
    items = review_flags(draw_items(0, 30, 3_000))
    is_cleared = (pl.col("predicted") == 1) & (pl.col("actual") == 1) & (pl.col("uniform") < 0.3)
    later = items.filter(is_cleared).with_columns(label_time=LABEL_TIME + 3 * DELAY)
    corrections = pl.concat(
        [later.with_columns(sign=1), later.with_columns(actual=pl.col("actual") * 0, sign=-1)]
    )
    reviewed = items.with_columns(actual=pl.col("actual") * ~is_cleared)
    estimate = Case(reviewed, 30, corrections=corrections).estimate(26, 29)
    expected = Case(items, 30).sum_truth(26, 29)[1, 1]
    assert estimate.matrix[1, 1] == pytest.approx(expected, rel=0.06)


def test_labels_withheld_by_an_open_gap_are_still_expected():
    items = review_flags(draw_items(0, 30, 3_000))
    is_withheld = (pl.col("predicted") == 0) & (LABEL_TIME > 24)
    items = items.with_columns(label_time=pl.when(~is_withheld).then(LABEL_TIME))
    case = Case(items, 30, gaps=(LabelGap(to_seconds(24), None),))
    assert_covers(case.estimate(20), case.sum_truth(20), 0.1)


@pytest.mark.parametrize("lost_share", [1, 0.4])
def test_lost_labels_are_not_negatives(lost_share):
    is_lost = LABEL_TIME.is_between(20, 24) & (pl.col("uniform") < lost_share)
    items = label_positives(draw_items(0, 40, 4_000))
    items = items.with_columns(label_time=pl.when(~is_lost).then(LABEL_TIME))
    case = Case(items, 40, losses=(InputLoss("labels", to_seconds(20), to_seconds(24)),))
    assert_covers(case.estimate(14, 24), case.sum_truth(14, 24), 0.08)
    assert_covers(case.estimate(33), case.sum_truth(33), 0.12)


@pytest.mark.parametrize("blocked_weight", [0.0, 1.0])
@pytest.mark.parametrize("policy", ["unknown", "unobserved"])
def test_a_holdout_is_not_counted_beside_the_items_it_stands_for(policy, blocked_weight):
    is_flagged, is_held_out = pl.col("predicted") == 1, pl.col("uniform") < 0.25
    items = review_flags(draw_items(0, 30, 4_000)).with_columns(
        weight=pl.when(~is_flagged).then(1).when(is_held_out).then(4).otherwise(blocked_weight),
        label_time=pl.when(~is_flagged | is_held_out).then(LABEL_TIME),
    )
    case = Case(items, 30, f'{NEGATIVE}unlabelled_flagged = "{policy}"')
    assert case.estimate(9).matrix[1] == pytest.approx(case.sum_truth(9)[1], rel=0.1)


def test_reported_shares_scale_errors_to_true_ones():
    is_reported = pl.col("uniform") < pl.when(predicted=1).then(0.5).otherwise(0.25)
    is_labelled = is_reported & (pl.col("actual") != pl.col("predicted"))
    items = draw_items(0, 30, 4_000).with_columns(
        label_time=pl.when(is_labelled).then(TIME + DELAY)
    )
    settings = f'{UNKNOWN}unlabelled = "correct"\nreported_share = {{ fn = 0.25, fp = 0.5 }}'
    case = Case(items, 30, settings)
    for days in [(0, 14), (20, 30)]:
        assert_covers(case.estimate(*days), case.sum_truth(*days), 0.15)
        assert case.estimate(*days).matrix[0, 1] == pytest.approx(
            case.sum_truth(*days)[0, 1], rel=0.1
        )


def test_misses_to_come_are_priced_as_misses():
    """A positive's amount is e times a negative's, and no miss of the last day is reported."""
    hits, ratios = [], []
    for seed in range(8):
        case = Case(review_flags(draw_items(seed, 30, 3_000)), 30)
        estimate, truth = case.estimate(29), case.sum_truth(29, column="amount")
        low, high = estimate.get_interval(lambda _, amounts: amounts[:, 1, 0])
        hits.append(low < truth[1, 0] < high < 7 * low)
        ratios.append(estimate.amounts[1, 0] / truth[1, 0])
        assert estimate.amounts.sum(0) == pytest.approx(truth.sum(0))
    assert sum(hits) >= 7
    assert np.mean(ratios) == pytest.approx(1, abs=0.2)


def test_completeness_is_that_of_the_slowest_cell():
    case = Case(review_flags(draw_items(0, 30, 3_000)), 30)
    misses = case.items.filter(TIME >= 23, actual=1, predicted=0)
    assert case.estimate(23).completeness == pytest.approx(
        (misses["label_time"] < 30).mean(), abs=0.05
    )


@pytest.mark.parametrize(
    ("is_labelled", "settings", "median_days", "expected_reason"),
    [
        (pl.col("actual") == 1, 'unlabelled = "negative"', 10, NoEstimateReason.STILL_ARRIVING),
        (pl.col("actual") == 1, UNKNOWN, 1, NoEstimateReason.ONLY_POSITIVE_LABELS),
        (pl.col("actual") == 0, UNKNOWN, 1, NoEstimateReason.ONLY_ONE_CLASS),
        (pl.col("predicted") == 1, UNKNOWN, 1, NoEstimateReason.NO_LABELS),
        (
            pl.lit(False),
            f'{NEGATIVE}unlabelled_flagged = "unobserved"',
            1,
            NoEstimateReason.NO_BOUNDS,
        ),
    ],
)
def test_what_cannot_be_known_is_not_estimated(is_labelled, settings, median_days, expected_reason):
    label_time = pl.when(is_labelled).then(TIME + median_days * DELAY)
    estimate = Case(draw_items(0, 25).with_columns(label_time=label_time), 25, settings).estimate(
        18
    )
    assert (estimate.matrix, estimate.reason) == (None, expected_reason)


def test_a_loss_from_before_the_history_leaves_no_estimate():
    loss = InputLoss("labels", to_seconds(10), to_seconds(11))
    case = Case(label_positives(draw_items(0, 70, 300)), 70, losses=(loss,))
    assert case.estimate(5, 12).reason is NoEstimateReason.LABELS_LOST
    assert case.estimate(60).reason is None


@pytest.mark.parametrize("day", [0.01, 0.05, 1, 3.5])
def test_a_young_model_with_prompt_labels(day):
    items = draw_items(0, 4, 5_000).with_columns(label_time=TIME + 0.002 * DELAY)
    case = Case(items, day, "")
    estimate = case.estimate(0)
    if day < 1:
        assert estimate.reason in (None, NoEstimateReason.STILL_ARRIVING)
    else:
        assert estimate.matrix == pytest.approx(case.sum_truth(0), abs=2)
