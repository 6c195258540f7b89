"""Explanations at equal label age, on samples in memory."""

import numpy as np
import polars as pl
import pytest

from monitor.stats.slices import rates
from monitor.stats.slices.conditions import format_slice
from monitor.stats.slices.explanation import explain_change
from monitor.util.times import DAY
from tests.slices.traffic import (
    CARD_SETTINGS,
    DAY_INDEX,
    SEGMENTS,
    change_items,
    compare_days,
    draw_outcomes,
    generate_items,
)

IS_AFTER = DAY_INDEX >= 30
IS_APP = pl.col("channel") == "app"
IS_ERROR = pl.col("actual") != pl.col("predicted")


def list_slices(explanation):
    return [(format_slice(found.conditions), found.cause) for found in explanation.slices]


def keep_labels(outcomes, condition):
    return outcomes.with_columns(label_time=pl.when(condition).then("label_time"))


def audit_sample(outcomes):
    is_audited = pl.int_range(pl.len()) % 3 == 0
    return outcomes.with_columns(label_time=pl.when(is_audited).then(pl.col("time") + DAY))


def hold_out_flags(outcomes):
    """Label a fifth of the flags, at a weight of 5; the others are blocked and logged too."""
    is_flagged, is_drawn = pl.col("predicted") == 1, pl.int_range(pl.len()) % 5 == 0
    weighted = change_items(outcomes, is_flagged & is_drawn, weight=5.0)
    return keep_labels(weighted, ~is_flagged | is_drawn)


LABELLING = {
    "reviews and reports": ('unlabelled = "negative"', lambda outcomes: outcomes),
    "positives only": ('unlabelled = "negative"', lambda x: keep_labels(x, pl.col("actual") == 1)),
    "errors only": ('unlabelled = "correct"', lambda outcomes: keep_labels(outcomes, IS_ERROR)),
    "audit": ("", audit_sample),
    "hold-out": ('unlabelled = "negative"\nunlabelled_flagged = "unobserved"', hold_out_flags),
}


@pytest.mark.parametrize("labelling", LABELLING)
def test_rates_are_the_true_ones_under_every_way_of_labelling(labelling):
    settings, label = LABELLING[labelling]
    items = change_items(generate_items(daily_count=3_000), IS_AFTER & IS_APP, recall=0.3, fpr=0.1)
    comparison = compare_days(label(draw_outcomes(items)), settings=f"{settings}\n{SEGMENTS}")
    for rate, before, after in (rates.RECALL, 0.8, 0.3), (rates.FPR, 0.02, 0.1):
        explanation = explain_change(comparison, rate)
        assert list_slices(explanation) == [("channel=app", "rate")]
        (found,) = explanation.slices
        assert (found.before.value, found.after.value) == pytest.approx((before, after), rel=0.2)


def test_intervals_cover_the_true_rate():
    items = change_items(generate_items(), IS_AFTER & IS_APP, recall=0.4)
    intervals = [
        explain_change(compare_days(draw_outcomes(items, seed)), rates.RECALL).after.interval
        for seed in range(20)
    ]
    assert sum(low < 0.7 * 0.8 + 0.3 * 0.4 < high for low, high in intervals) >= 17
    assert np.mean([high - low for low, high in intervals]) < 0.1


@pytest.mark.parametrize("rate", [rates.RECALL, rates.FPR, rates.LOSS_BPS])
def test_slice_with_faster_labels_or_older_items_is_no_change(rate):
    items = change_items(generate_items(daily_count=2_000), True, delay_days=12.0, prevalence=0.2)
    items = change_items(items, IS_APP, delay_days=1.0)
    items = items.filter((pl.col("country") != "US") | (DAY_INDEX < 33))
    assert not explain_change(compare_days(draw_outcomes(items)), rate).slices


def test_few_very_large_misses_explain_the_loss():
    is_new = IS_AFTER & (pl.int_range(pl.len()) % 400 == 0)
    values = {"merchant": "new", "prevalence": 1.0, "recall": 0.0, "amount": 50_000.0}
    comparison = compare_days(draw_outcomes(change_items(generate_items(), is_new, **values)))
    for rate in rates.LOSS_BPS, rates.AMOUNT_RECALL:
        assert list_slices(explain_change(comparison, rate)) == [("merchant=new", "rate")]


def test_general_change_is_everywhere():
    comparison = compare_days(draw_outcomes(change_items(generate_items(), IS_AFTER, fpr=0.06)))
    assert explain_change(comparison, rates.FPR).scope == "everywhere"
    assert explain_change(comparison, rates.RECALL).scope == "nowhere"


def test_shift_of_traffic_is_told_from_a_rise():
    is_moved = IS_AFTER & (pl.int_range(pl.len()) % 3 == 0)
    items = change_items(generate_items(), is_moved, channel="partner")
    items = change_items(items, pl.col("channel") == "partner", fpr=0.15)
    explanation = explain_change(compare_days(draw_outcomes(items)), rates.FPR)
    assert list_slices(explanation) == [("channel=partner", "mix")]


def test_improvement_is_located_too():
    items = change_items(generate_items(), ~IS_AFTER & IS_APP, fpr=0.12)
    explanation = explain_change(compare_days(draw_outcomes(items)), rates.FPR)
    assert list_slices(explanation) == [("channel=app", "rate")]


def test_volume_names_a_value_that_appears_or_disappears():
    outcomes = draw_outcomes(generate_items())
    for is_dropped in IS_AFTER, ~IS_AFTER:
        comparison = compare_days(outcomes.filter(~(is_dropped & IS_APP)))
        assert list_slices(explain_change(comparison, rates.VOLUME)) == [("channel=app", "mix")]


def test_accuracy_is_explained_for_three_classes():
    outcomes = draw_outcomes(change_items(generate_items(), IS_AFTER & IS_APP, fpr=0.15))
    outcomes = audit_sample(outcomes.with_columns(pl.col("actual", "predicted") * 2))
    comparison = compare_days(outcomes, settings=f'classes = ["a", "b", "c"]\n{SEGMENTS}')
    assert list_slices(explain_change(comparison, rates.ACCURACY)) == [("channel=app", "rate")]


def test_period_without_labels_is_not_known_yet():
    outcomes = draw_outcomes(generate_items()).with_columns(pl.col("label_time") + 5 * DAY)
    explanation = explain_change(compare_days(outcomes, 30, 32, CARD_SETTINGS), rates.RECALL)
    assert (explanation.scope, explanation.after) == ("unknown", None)
