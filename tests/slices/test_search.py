"""The search on frames of counts, through `find_slices`."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from scipy import stats

from monitor.api import MonitorError, find_slices
from monitor.stats.slices.significance import RATE_DRIFT, Excess

FIELDS = ["channel", "country", "device"]


def draw_counts(ratio=1.0, seed=0, size=2_000):
    """Return 120 leaves with unequal sizes and rates; `ratio` multiplies the rates after."""
    rng = np.random.default_rng(seed)
    leaves = pl.DataFrame([*product("abcd", "ABCDEF", "vwxyz")], FIELDS, orient="row")
    ratios = leaves.with_columns(ratio=ratio)["ratio"].to_numpy()
    totals = (size * rng.lognormal(0, 0.7, leaves.height)).astype(int)
    rates = 0.01 * rng.lognormal(0, 0.3, leaves.height)
    return leaves.with_columns(
        errors_before=rng.binomial(3 * totals, rates),
        total_before=3 * totals,
        errors_after=rng.binomial(totals, rates * ratios),
        total_after=totals,
    )


def multiply_rate(ratio, otherwise=1.0, **conditions):
    return pl.when(**conditions).then(ratio).otherwise(otherwise)


def draw_items(count=40_000, seed=0):
    """Return one row for each item, half of them after, with `age` and a uniform `draw`."""
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "is_after": np.arange(count) % 2 == 0,
            "age": rng.uniform(1, 1_000, count),
            "channel": rng.choice(["app", "web"], count),
            "draw": rng.random(count),
        }
    )


def count_items(items, is_degraded):
    is_after = pl.col("is_after")
    is_error = pl.col("draw") < pl.when(is_degraded & is_after).then(0.2).otherwise(0.02)
    return items.with_columns(
        errors_before=is_error & ~is_after,
        total_before=~is_after,
        errors_after=is_error & is_after,
        total_after=is_after,
    ).cast({pl.Boolean: pl.Int8})


@pytest.mark.parametrize(
    "cause",
    [
        {"country": "C"},
        {"channel": "b", "device": "x"},
        {"channel": "a", "country": "F", "device": "z"},
    ],
)
def test_returns_exactly_the_slice_that_rose(cause):
    counts = draw_counts(multiply_rate(6.0, **cause))
    (row,) = find_slices(counts, FIELDS).to_dicts()
    assert {field: row[field] for field in FIELDS if row[field] is not None} == cause
    assert row["errors_after"] == counts.filter(**cause)["errors_after"].sum()
    assert row["share"] == pytest.approx(1, abs=0.4)


def test_returns_each_of_several_causes_best_first():
    ratio = multiply_rate(6.0, multiply_rate(8.0, channel="a", device="v"), country="B")
    slices = find_slices(draw_counts(ratio), FIELDS)["slice"].to_list()
    assert slices == ["country=B", "channel=a, device=v"]


@pytest.mark.parametrize("ratio", [3.0, multiply_rate(4.5, 3.0, channel="a"), 0.3])
def test_returns_nothing_for_a_general_change(ratio):
    assert find_slices(draw_counts(ratio), FIELDS).is_empty()


@pytest.mark.parametrize("size", [30, 2_000])
def test_false_discovery_rate_is_within_the_significance_level(size):
    results = [find_slices(draw_counts(seed=seed, size=size), FIELDS) for seed in range(60)]
    assert sum(not result.is_empty() for result in results) <= 3


def test_traffic_moving_to_a_weak_slice_is_no_rise():
    counts = pl.DataFrame(
        {
            "channel": ["web", "partner", "web", "partner"],
            "country": ["US", "US", "DE", "DE"],
            "errors_before": [900, 600, 900, 600],
            "total_before": [90_000, 10_000] * 2,
            "errors_after": [200, 4_800, 900, 600],
            "total_after": [20_000, 80_000, 90_000, 10_000],
        }
    )
    assert find_slices(counts, ["channel", "country"]).is_empty()


def test_finds_one_new_value_among_thousands():
    rng = np.random.default_rng(0)
    counts = pl.DataFrame(
        {
            "merchant": range(5_001),
            "errors_before": [*rng.binomial(100, 0.01, 5_000), 0],
            "total_before": [100] * 5_000 + [0],
            "errors_after": [*rng.binomial(50, 0.01, 5_000), 15],
            "total_after": [50] * 5_000 + [30],
        }
    )
    result = find_slices(counts, ["merchant"])
    assert result.select("merchant", "rate_before", "rate_after").rows() == [(5_000, None, 0.5)]


def test_finds_a_numeric_range_within_a_segment():
    is_degraded = pl.col("age").is_between(300, 500) & (pl.col("channel") == "app")
    (row,) = find_slices(count_items(draw_items(), is_degraded), ["channel", "age"]).to_dicts()
    low, high = map(float, row["age"].split(" to "))
    assert (row["channel"], low, high) == (
        "app",
        pytest.approx(300, abs=25),
        pytest.approx(500, abs=25),
    )


@pytest.mark.parametrize("share", [0.2, 1.0])
@pytest.mark.parametrize(("value", "expected"), [(None, "age=(missing)"), (500.0, "age=500")])
def test_finds_a_field_that_goes_missing_or_constant(value, expected, share):
    is_broken = pl.col("is_after") & (pl.int_range(pl.len()) < share * pl.len())
    items = draw_items().with_columns(age=pl.when(is_broken).then(value).otherwise("age"))
    result = find_slices(count_items(items, is_broken), ["channel", "age"])
    assert result["slice"].to_list() == [expected]


def test_missing_text_value_differs_from_no_condition():
    counts = draw_counts(multiply_rate(5.0, device="v"))
    result = find_slices(counts.with_columns(pl.col("device").replace("v", None)), FIELDS)
    assert result.select(*FIELDS, "slice").rows() == [(None, None, "", "device=(missing)")]


def test_empty_frame_gives_an_empty_result_with_the_same_columns():
    counts = draw_counts(multiply_rate(5.0, device="v"))
    assert find_slices(counts.clear(), FIELDS).schema == find_slices(counts, FIELDS).schema


@pytest.mark.parametrize(
    ("columns", "fields", "message"),
    [
        ({}, ["shop"], "no column 'shop'"),
        ({}, [], "different names"),
        ({}, "channel", "fields"),
        ({"share": pl.lit("a")}, ["share"], "column of the result"),
        ({"errors_after": -1}, FIELDS, "0 or more"),
        ({"total_before": None}, FIELDS, "no null"),
        ({"errors_after": 10**9}, FIELDS, "errors_after exceeds total_after"),
    ],
)
def test_invalid_input_is_refused_with_its_cause(columns, fields, message):
    with pytest.raises(MonitorError, match=message):
        find_slices(draw_counts().with_columns(**columns), fields)


def test_p_value_is_the_negative_binomial_tail():
    shape = 1 / (0.1 + RATE_DRIFT**2)
    expected = stats.nbinom.sf(11, shape, shape / (shape + 4.5))
    assert Excess(12, 3, 1, 0.1).compute_p_value(1.5) == pytest.approx(expected)
