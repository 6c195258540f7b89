"""The in-memory counts, against sums of the items."""

import numpy as np
import polars as pl
import pytest

from monitor.domain.buckets import AGE_EDGES
from monitor.stats.nowcast.history import AMOUNT, WEIGHT
from monitor.stats.nowcast.series import VersionSchedule
from monitor.util.times import HOUR
from tests.stats.nowcast.items import (
    START_HOUR,
    build_history,
    count_items,
    draw_items,
    review_flags,
    to_seconds,
)

HOURS = (pl.col("time") * 24).floor()
ITEMS = review_flags(draw_items(0, 10, 400)).with_columns(
    version=pl.when(pl.col("uniform") < 0.5).then(pl.lit("a")).otherwise(pl.lit("b"))
)


def test_rolling_reads_equal_the_labels_whose_bucket_had_ended():
    history, edges = build_history(count_items(ITEMS)), AGE_EDGES // HOUR
    misses = ITEMS.filter(actual=1, predicted=0).with_columns(hour=HOURS)
    ages = (misses["label_time"] * 24 - misses["hour"]).to_numpy()
    misses = misses.with_columns(known=pl.col("hour") + edges[edges.searchsorted(ages, "right")])
    for end in [*range(100, 130), 90, 239]:
        counts = history.get_counts(START_HOUR + end - 72, START_HOUR + end, START_HOUR + end)
        expected = misses.filter(pl.col("hour") >= end - 72, pl.col("known") <= end)
        assert counts.labels[[WEIGHT, AMOUNT], 1, 0].sum(-1) == pytest.approx(
            [len(expected), expected["amount"].sum()]
        )
        assert counts.predictions[WEIGHT].sum() == len(
            ITEMS.filter(HOURS.is_between(end - 72, end - 1))
        )


def test_open_counts_have_every_label():
    history = build_history(count_items(ITEMS, 7.3))
    counts = history.get_open_counts(START_HOUR, START_HOUR + 176, START_HOUR + 175)
    assert counts.labels[WEIGHT].sum() == (ITEMS["label_time"] < 7.3).sum()


def test_schedule_selects_one_version_for_each_hour():
    history = build_history(count_items(ITEMS))
    codes = np.array([history.versions["a"], history.versions["b"]])
    schedule = VersionSchedule("key", START_HOUR + np.array([0, 100]), codes)
    counts = history.get_counts(START_HOUR, START_HOUR + 240, START_HOUR + 240, schedule)
    assert counts.predictions[WEIGHT].sum() == len(
        ITEMS.filter((HOURS < 100) == (pl.col("version") == "a"))
    )


def test_cached_results_last_until_earlier_counts_are_added():
    history = build_history(count_items(ITEMS.filter(pl.col("time") < 2)))
    for hour in (24, 100):
        history.get_cached(START_HOUR + hour, "key", lambda: "old")
    history.add(count_items(ITEMS.filter(pl.col("time") >= 2)))
    assert [history.get_cached(START_HOUR + hour, "key", lambda: "new") for hour in (24, 100)] == [
        "old",
        "new",
    ]


def test_expired_counts_are_dropped():
    history = build_history(count_items(ITEMS))
    history.drop_expired(to_seconds(150))
    assert history.predictions.get_rows(0, 2**29).sums[WEIGHT].sum() == len(ITEMS)
    history.drop_expired(to_seconds(200))
    assert not history.predictions.get_rows(0, 2**29).hour.size
