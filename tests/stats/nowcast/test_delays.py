"""The chain ladder, the period effect and the label model, against known distributions."""

import numpy as np
import polars as pl
import pytest
from statsmodels.duration.survfunc import SurvfuncRight

from monitor.domain.timeline import LabelGap, Timeline
from monitor.stats.nowcast.chain_ladder import Triangle, compute_cdf
from monitor.stats.nowcast.fit import fit_label_model, get_outages, select_labels
from monitor.stats.nowcast.observation import fit_observation_model, merge_spans
from monitor.stats.nowcast.reporting import compute_bucket_exposure, integrate_intensity
from tests.stats.nowcast.items import (
    NEGATIVE,
    START_HOUR,
    Case,
    build_history,
    count_items,
    draw_items,
    label_positives,
    review_flags,
    to_seconds,
)

TIME, LABEL_TIME, DELAY = pl.col("time"), pl.col("label_time"), pl.col("delay")


def fit_items(items, day, settings=NEGATIVE):
    history = build_history(count_items(items, day), settings)
    return fit_label_model(history, Timeline(to_seconds(day)))


def get_reported_share(items, start_day, day):
    """Return the share of the misses since `start_day` that had a label at `day`."""
    misses = items.filter(TIME.is_between(start_day, day), actual=1, predicted=0)
    return (misses["label_time"] < day).mean()


def test_chain_ladder_is_the_product_limit_estimator_in_reverse_time():
    items = label_positives(draw_items(0, 10, 500))
    until = START_HOUR + 240
    sample = select_labels(build_history(count_items(items, 10)), until, [])
    triangle = sample.build_triangle(np.zeros(4, dtype=int))
    rows = sample.rows
    repeats = rows.sums[0].astype(int)
    open_bucket = sample.edges.searchsorted(until - rows.hour, "right") - 1
    expected = SurvfuncRight(
        np.repeat(100.0 - rows.age, repeats),
        np.ones(repeats.sum()),
        entry=np.repeat(100.5 - open_bucket, repeats),
    )
    buckets = (100 - expected.surv_times).astype(int)
    cdf = compute_cdf(triangle.compute_hazard())[0, 0]
    assert cdf[buckets] == pytest.approx(expected.surv_prob, abs=1e-9)
    standard_errors = (cdf * np.sqrt(triangle.compute_log_variance()[0, 0]))[buckets]
    assert standard_errors[3:20] == pytest.approx(expected.surv_prob_se[3:20], rel=0.1)


def test_one_label_at_the_oldest_age_does_not_zero_the_curve():
    triangle = Triangle(np.array([[[50.0, 40, 1, 0]]]), np.array([[[50.0, 80, 1, 0]]]))
    assert compute_cdf(triangle.compute_hazard())[0, 0] == pytest.approx([0, 0.45, 0.9, 1])


def test_intensity_integrals_match_sums():
    intensity, edges = np.random.default_rng(0).random((2, 168)), np.array([0, 3, 200])
    hourly = np.tile(intensity, 3)
    expected = hourly[:, :400].sum(1) + 0.25 * hourly[:, 400]
    assert integrate_intensity(intensity, np.array([400.25]))[:, 0] == pytest.approx(expected)
    assert compute_bucket_exposure(intensity, edges)[:, 160, 1] == pytest.approx(
        hourly[:, 163:360].sum(1)
    )


def test_a_change_of_mix_does_not_bend_the_curve():
    items = label_positives(draw_items(0, 30, 4_000, factor=4, onset_day=26))
    delays = fit_items(items, 30).delays
    ages = items.filter(actual=1).select(LABEL_TIME * 24 - (TIME * 24).floor()).to_numpy()
    assert delays.mean_cdf[1, 1] == pytest.approx((ages < delays.edges).mean(0), abs=0.03)


@pytest.mark.parametrize("day", [35.2, 35.3, 38, 39.5])
def test_weekday_files_are_followed(day):
    """Labels come at 06:00 on weekdays. Day 35 is a Monday."""
    file_day = (LABEL_TIME - 0.25).ceil()
    file_day += pl.when(file_day % 7 >= 5).then(7 - file_day % 7).otherwise(0)
    items = label_positives(draw_items(0, 40, 4_000, 0.2)).with_columns(label_time=file_day + 0.25)
    observation = Case(items, day).estimator.nowcast.observation
    hours = START_HOUR + np.arange(round(24 * (day - 6)), int(24 * day))
    expected = get_reported_share(items, day - 6, day)
    assert observation.get_cdf(hours)[1, 0].mean() == pytest.approx(expected, abs=0.04)


def test_drifting_delays_are_followed():
    items = draw_items(0, 50, 4_000, 0.2)
    items = label_positives(items, pl.when(TIME < 25).then(1).otherwise(2.5))
    cdf = fit_items(items, 50).delays.get_cdf(
        START_HOUR + np.arange(45 * 24, 50 * 24), START_HOUR + 50 * 24
    )
    stale, current = (get_reported_share(items, day - 5, day) for day in (25, 50))
    assert abs(cdf[1, 0].mean() - current) < 0.3 * (stale - current)


@pytest.mark.parametrize("speed", [0.5, 1, 2])
def test_a_change_in_the_speed_of_slow_labels_is_found(speed):
    items = label_positives(draw_items(0, 100, 1_000, 0.3), median_days=14)
    before = (79 - TIME).clip(0, LABEL_TIME - TIME)
    items = items.with_columns(label_time=TIME + before + (LABEL_TIME - TIME - before) / speed)
    history = build_history(count_items(items, 100), 'horizon = "60d"\nunlabelled = "negative"')
    change = fit_observation_model(history, Timeline(to_seconds(100)), False).speed_change
    if speed == 1:
        assert change is None
    else:
        assert change.onset == START_HOUR + 79 * 24
        assert change.factors[1] == pytest.approx(speed, rel=0.2)


def test_classes_share_a_curve_only_if_they_are_labelled_alike():
    """Reviews wait for the morning, when most false positives have just been made."""
    items = review_flags(draw_items(0, 30, 4_000))
    items = items.filter((pl.col("actual") == 1) | (TIME % 1 > 0.4) | (pl.col("uniform") < 0.3))
    is_night = (pl.col("predicted") == 1) & (TIME % 1 < 0.4)
    items = items.with_columns(label_time=LABEL_TIME + is_night * (0.4 - TIME % 1))
    assert fit_items(items, 30).is_ignorable.tolist() == [False, True]
    slower = items.with_columns(label_time=LABEL_TIME + 0.05 * pl.col("actual"))
    assert not fit_items(slower, 30).is_ignorable.any()


def test_coverage_and_class_shares_of_an_audit():
    is_labelled = (pl.col("predicted") == 1) | (pl.col("uniform") < 0.2)
    items = draw_items(0, 30, 4_000).with_columns(
        label_time=pl.when(is_labelled).then(TIME + DELAY)
    )
    model = fit_items(items, 30, 'horizon = "14d"')
    assert model.coverage == pytest.approx(np.array([[0.2, 1], [0.2, 1]]), abs=0.01)
    expected = [items.filter(predicted=predicted)["actual"].mean() for predicted in (0, 1)]
    assert model.class_shares[1] == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("cluster_size", [1, 5])
def test_dispersion_is_the_size_of_clusters(cluster_size):
    items = pl.concat([label_positives(draw_items(0, 30))] * cluster_size)
    assert fit_items(items, 30).dispersion[1] == pytest.approx(cluster_size, rel=0.15)


def test_a_closed_gap_is_an_outage_only_if_labels_stopped():
    items = label_positives(draw_items(0, 30)).filter(
        ~LABEL_TIME.is_between(20, 23).fill_null(False)
    )
    gaps = tuple(LabelGap(to_seconds(day), to_seconds(day + 3)) for day in (15, 20))
    outages = get_outages(build_history(count_items(items)), Timeline(to_seconds(30), gaps))
    assert outages == [(START_HOUR + 20 * 24, START_HOUR + 23 * 24)]


def test_spans_are_merged():
    assert merge_spans([(5, 6), (1, 3), (2, 2.5), (3, 4)]) == [(1, 4), (5, 6)]
