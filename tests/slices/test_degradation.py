"""Which changes in a slice page, on samples in memory."""

import numpy as np
import polars as pl
import pytest

from monitor.evaluation.slices.schedule import compute_significance_level, get_due_periods
from monitor.stats.slices.conditions import format_slice
from monitor.stats.slices.degradation import find_degradations, get_searched_rates
from monitor.stats.slices.screening import ErrorScreen
from monitor.util.times import DAY
from tests.query.projects import MONDAY
from tests.slices.traffic import (
    CARD_SETTINGS,
    DAY_INDEX,
    SEGMENTS,
    change_items,
    compare_days,
    draw_outcomes,
    generate_items,
    parse_model,
)

IS_AFTER = DAY_INDEX >= 30
IS_SHOP = pl.col("merchant") == "m2"  # 6% of the items
IS_NEW = (DAY_INDEX >= 33) & (pl.int_range(pl.len()) % 150 == 0)


def find_pages(outcomes, settings=CARD_SETTINGS):
    """Return the degradation of each slice in days 30 to 40, by (subject, worsened rate)."""
    comparison = compare_days(outcomes, settings=settings)
    model = comparison.model
    screen = ErrorScreen(model, comparison.sample)
    return {
        (format_slice(one.found.conditions), one.worsened_rate.name): one
        for rate in get_searched_rates(model)
        if screen.has_concentration(rate, comparison.before, comparison.after)
        for one in find_degradations(comparison, rate, compute_significance_level(model))
    }


def keep_positive_labels(outcomes):
    return outcomes.with_columns(label_time=pl.when(actual=1).then("label_time"))


def test_new_merchant_with_a_few_misses_pages_with_its_onset():
    items = change_items(generate_items(), IS_NEW, merchant="new", prevalence=1.0, recall=0.0)
    degradation = find_pages(draw_outcomes(items))["merchant=new", "recall"]
    assert 30 <= (degradation.onset - MONDAY) / DAY <= 34


@pytest.mark.parametrize("label", [lambda outcomes: outcomes, keep_positive_labels])
def test_higher_fpr_in_one_merchant_pages(label):
    items = change_items(generate_items(), IS_AFTER & IS_SHOP, fpr=0.3)
    assert [*find_pages(label(draw_outcomes(items)))] == [("merchant=m2", "fpr")]


def test_larger_misses_page_by_amount_alone():
    outcomes = draw_outcomes(generate_items(daily_count=4_000))
    is_miss = (pl.col("actual") == 1) & (pl.col("predicted") == 0)
    outcomes = change_items(outcomes, IS_AFTER & IS_SHOP & is_miss, amount=2_000.0)
    assert [*find_pages(outcomes)] == [("merchant=m2", "amount_recall")]


def test_lower_recall_of_one_of_three_classes_pages():
    outcomes = draw_outcomes(change_items(generate_items(), IS_AFTER & IS_SHOP, fpr=0.3))
    outcomes = outcomes.with_columns(label_time=pl.col("time") + DAY)
    (degradation,) = find_pages(outcomes, f'classes = ["a", "b", "c"]\n{SEGMENTS}').values()
    assert degradation.worsened_rate.class_index == 0


@pytest.mark.parametrize("label", [lambda outcomes: outcomes, keep_positive_labels])
@pytest.mark.parametrize(
    ("condition", "values"),
    [
        (IS_AFTER & IS_SHOP, {"prevalence": 0.8}),
        (IS_AFTER & IS_SHOP, {"delay_days": 0.5}),
        (IS_AFTER, {"fpr": 0.1, "recall": 0.4}),
        (IS_SHOP, {"fpr": 0.3, "recall": 0.1}),
        (DAY_INDEX.is_between(35.3, 35.7) & (pl.col("channel") == "app"), {"fpr": 1.0}),
        (IS_AFTER & IS_SHOP, {"amount": 2_000.0}),
    ],
    ids=["more fraud", "faster reports", "everywhere", "always weak", "burst", "larger amounts"],
)
def test_harmless_or_general_change_does_not_page(condition, values, label):
    assert not find_pages(label(draw_outcomes(change_items(generate_items(), condition, **values))))


def test_flags_that_wait_for_review_do_not_page():
    items = change_items(
        generate_items(), IS_AFTER & IS_SHOP, prevalence=0.8, recall=1.0, review_hours=999.0
    )
    assert not find_pages(draw_outcomes(items))


def test_labelling_more_of_one_merchant_does_not_page():
    outcomes = draw_outcomes(change_items(generate_items(daily_count=3_000), True, fpr=0.1))
    is_labelled = (pl.int_range(pl.len()) % 10 == 0) | (IS_AFTER & IS_SHOP)
    outcomes = outcomes.with_columns(label_time=pl.when(is_labelled).then(pl.col("time") + 60))
    assert not find_pages(outcomes, SEGMENTS)


def test_steady_traffic_has_no_more_findings_than_the_level_allows():
    items, counts = generate_items(daily_count=500), []
    for seed in range(15):
        comparison = compare_days(draw_outcomes(items, seed))
        rates = get_searched_rates(comparison.model)
        counts += [len(find_degradations(comparison, rate, 0.05)) for rate in rates]
    assert np.mean(counts) <= 0.05


@pytest.mark.parametrize("horizon_days", [1, 6, 14, 90, 365])
def test_scheduled_periods_are_adjacent_and_within_the_retention(horizon_days):
    model = parse_model(f'horizon = "{horizon_days}d"\n{SEGMENTS}')
    for midnight in range(MONDAY, MONDAY + 4 * DAY, DAY):
        periods = get_due_periods(model, midnight)
        assert periods
        for before, after in periods:
            assert before[0] + 7 * DAY <= before[1] == after[0] < after[1] == midnight
            assert horizon_days == 1 or before[0] >= midnight - model.retention_seconds
