"""Each production condition and change has the effect that its parameter states."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from monitor.demo.items import SampledItems
from monitor.demo.production import CARD_ACTIONS, PRODUCTION_REGIMES
from monitor.demo.traffic import (
    Burst,
    LabelDelayChange,
    LabelProcess,
    LabelRoute,
    PositiveClusters,
    ReviewQueue,
    ScheduledChange,
    SimulatedVersion,
    TrafficGenerator,
)
from monitor.domain.records import Batch, build_prediction_schema
from monitor.util.times import DAY, HOUR, MICROS_PER_SECOND, WEEK
from tests.demo.test_traffic import BASELINE_RATES, STEADY, compute_rates, select_day

ELAPSED_SECONDS = pl.col("ts") / MICROS_PER_SECOND - STEADY.start
COUNTRIES = {"country": ("US", "DE")}


def simulate_items(days=1, **settings):
    """Return the predictions of the first `days`, with each one's label `delay` in seconds."""
    batch, truth = TrafficGenerator(replace(STEADY, **settings)).generate_until(days * DAY)
    labels = batch.labels.select("id", label_ts="ts")
    delay = (pl.col("label_ts") - pl.col("ts")) / MICROS_PER_SECOND
    return truth.join(labels, on="id", how="left", maintain_order="left").with_columns(delay=delay)


@pytest.mark.parametrize("regime", PRODUCTION_REGIMES)
def test_production_records_match_their_model_at_any_batch_size(regime):
    simulation = replace(PRODUCTION_REGIMES[regime], daily_volume=2_000)
    batch = TrafficGenerator(simulation).generate_until(3 * DAY).batch
    parts = TrafficGenerator(simulation).generate_batches(3 * DAY, 17 * HOUR)
    concatenated = Batch.concat([part.batch for part in parts])
    assert_frame_equal(concatenated.predictions, batch.predictions)
    assert_frame_equal(concatenated.labels, batch.labels)
    assert batch.predictions.schema == build_prediction_schema(simulation.build_model())


def test_prevalence_is_higher_at_night():
    items = simulate_items(2, night_prevalence_ratio=3)
    night, afternoon = (
        items.filter((ELAPSED_SECONDS % DAY - hour * HOUR).abs() < HOUR)["actual"].mean()
        for hour in (4, 16)
    )
    assert night / afternoon == pytest.approx(3, rel=0.1)


def test_daily_noise_has_the_configured_autocorrelation_and_unchanged_variance():
    simulation = replace(STEADY, daily_noise_scale=1, daily_autocorrelation=0.6)
    items = SampledItems(simulation, np.random.default_rng(0), np.arange(2_000.0) * DAY, {})
    noise = items.compute_daily_noise("prevalence")
    assert np.corrcoef(noise[1:], noise[:-1])[0, 1] == pytest.approx(0.6, abs=0.05)
    assert noise.std() == pytest.approx(0.07, rel=0.1)


def test_volume_grows_and_versions_are_renamed_weekly():
    items = simulate_items(8, daily_volume=5_000, weekly_growth=0.5, retraining_interval=WEEK)
    first, last = items.filter(select_day(0)), items.filter(select_day(7))
    assert last.height / first.height == pytest.approx(1.5, rel=0.06)
    assert (set(first["version"]), set(last["version"])) == ({".000"}, {".001"})


@pytest.mark.parametrize("level_count", [None, 10])
def test_skewed_scores_keep_the_error_rates(level_count):
    items = simulate_items(score_distribution="skewed", score_level_count=level_count)
    assert compute_rates(items) == pytest.approx(BASELINE_RATES, rel=0.05)
    # expit(skew(0) - skew(-logit(0.7))); logistic noise would give 0.7.
    assert items.filter(actual=1)["score"].median() == pytest.approx(0.794, abs=0.015)
    assert (items["score"].n_unique() <= 11) == bool(level_count)


def test_threshold_change_moves_decisions_but_not_scores():
    before, after = (
        simulate_items(changes=(ScheduledChange(0, threshold=threshold),))
        for threshold in (None, 0.3)
    )
    assert before["score"].equals(after["score"])
    assert (after["predicted"] == (after["score"] >= 0.3)).all()
    assert after["predicted"].sum() > 1.3 * before["predicted"].sum()


def test_moved_traffic_takes_the_rates_of_its_new_segment():
    items = simulate_items(
        segments=COUNTRIES,
        segment_effects=(ScheduledChange(0, fpr=3, segment=("country", "DE")),),
        changes=(ScheduledChange(0, moved_share=0.5, segment={"country": "DE"}),),
    )
    assert (items["segment_0"] == "DE").mean() == pytest.approx(2 / 3, abs=0.02)
    fprs = [compute_rates(items.filter(segment_0=value))["fpr"] for value in ("US", "DE")]
    assert fprs == pytest.approx([0.1, 0.3], rel=0.08)


def test_segment_values_have_random_effects():
    merchants = {"merchant": tuple(map(str, range(20)))}
    items = simulate_items(prevalence=0.1, segments=merchants, segment_effect_sd={"merchant": 0.5})
    log_rates = items.group_by("segment_0").agg(pl.mean("actual").log())["actual"]
    assert log_rates.std() == pytest.approx(0.5, abs=0.2)


def test_degradation_by_amount_leaves_the_counts_unchanged():
    before, after = (
        simulate_items(changes=(ScheduledChange(0, missed_amount=factor),)) for factor in (1, 4)
    )
    assert compute_rates(before) == compute_rates(after)
    is_missed = (before["actual"] > before["predicted"]).to_numpy()
    expected = before["amount"].to_numpy() * np.where(is_missed, 4, 1)
    np.testing.assert_allclose(after["amount"], expected, atol=0.03)


def test_pareto_factor_lengthens_the_tail_of_amounts():
    light, heavy = (simulate_items(amount_tail_index=index)["amount"] for index in (None, 1.5))
    assert heavy.quantile(0.999) / heavy.median() > 2 * light.quantile(0.999) / light.median()


def test_clusters_keep_the_prevalence_and_overdisperse_hourly_counts():
    clusters = PositiveClusters(share=0.5, mean_size=10, mean_offset_seconds=60)
    positives = simulate_items(4, prevalence=0.02, clusters=clusters).filter(actual=1)
    hourly_counts = positives.group_by(ELAPSED_SECONDS // HOUR).len()["len"]
    assert positives.height == pytest.approx(4 * 50_000 * 0.02, rel=0.15)
    assert hourly_counts.var() > 5 * hourly_counts.mean()


def test_blocked_burst_is_flagged_and_never_labelled():
    burst = Burst(20 * HOUR, 26 * HOUR, 0.1, amount=0.01, segment={"country": "DE"})
    items = simulate_items(2, segments=COUNTRIES, bursts=(burst,)).filter(amount=0.01)
    assert items.height == pytest.approx(5_000, rel=0.05)
    summary = items.select("actual", "predicted", "segment_0", "delay").unique()
    assert summary.rows() == [(1, 1, "DE", None)]


def test_canary_alone_scores_its_share():
    versions = (SimulatedVersion("old"), SimulatedVersion("new", traffic_share=0.25))
    items = simulate_items(versions=versions)
    assert items["id"].is_unique().all()
    assert (items["version"] == "new").mean() == pytest.approx(0.25, abs=0.01)


def test_overloaded_queue_serves_at_its_capacity_until_the_timeout():
    route = LabelRoute(1, flagged=True, queue=ReviewQueue(0.1, timeout_seconds=12 * HOUR))
    items = simulate_items(3, daily_volume=5_000, labelling=LabelProcess((route,)))
    reviewed = items.drop_nulls("delay").with_columns(ts="label_ts")
    assert reviewed.filter(select_day(2)).height == pytest.approx(500, abs=2)
    assert reviewed["delay"].max() == pytest.approx(12 * HOUR, rel=0.01)


def test_weekday_file_arrives_once_on_each_weekday():
    route = LabelRoute(DAY, daily_at=6 * HOUR, weekdays_only=True)
    items = simulate_items(9, daily_volume=500, labelling=LabelProcess((route,)))
    hours = (items["label_ts"].drop_nulls().unique() / MICROS_PER_SECOND - STEADY.start) / HOUR
    assert set(hours) - {6} == {24 * day + 6 for day in (1, 2, 3, 4, 7, 8)}


@pytest.mark.parametrize(("includes_pending", "expected_hours"), [(True, 8), (False, 10)])
def test_delay_change_scales_the_remaining_delay(includes_pending, expected_hours):
    items = simulate_items(
        2,
        daily_volume=5_000,
        labelling=LabelProcess((LabelRoute(10 * HOUR, spread=0),)),
        delay_changes=(LabelDelayChange(DAY, 0.5, includes_pending=includes_pending),),
    )
    delays = [
        items.filter(hour * HOUR < ELAPSED_SECONDS)["delay"][0] / HOUR for hour in (1, 18, 25)
    ]
    assert delays == pytest.approx([10, expected_hours, 5], abs=0.02)


@pytest.mark.parametrize("hold_out", [None, 0.2])
def test_declines_are_labelled_only_in_the_hold_out(hold_out):
    labelling = LabelProcess((LabelRoute(0),), actions=CARD_ACTIONS, hold_out=hold_out)
    items = simulate_items(labelling=labelling)
    declined = items.filter(pl.col("score") >= 0.9)
    assert items["delay"].null_count() == declined["delay"].null_count() > 0
    labelled_weight = declined.drop_nulls("delay")["weight"].sum()
    assert labelled_weight == pytest.approx(declined.height if hold_out else 0, rel=0.15)


def test_only_errors_are_reported():
    items = simulate_items(labelling=LabelProcess((LabelRoute(0),), errors_only=True))
    assert (items["delay"].is_not_null() == (items["predicted"] != items["actual"])).all()
