"""Harmless causes get their own kind and never page, and none of them hides a degradation."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from monitor.demo.labelling import LabelProcess, LabelRoute
from monitor.demo.simulation import PositiveClusters
from monitor.demo.traffic import (
    REGIMES,
    Burst,
    LabelDelayChange,
    ScheduledChange,
    SimulatedVersion,
)
from monitor.join import count_history
from monitor.util.times import DAY, HOUR, MICROS_PER_SECOND, parse_time
from monitor.verdict.label_speed import SPEEDS, select_sampling_stride, select_speeds
from tests.verdict.simulation import ONSET, SimulationRun, build_simulation

DEGRADED = "model_degraded"
LATE_ONSET = 31 * DAY + 9 * HOUR  # label speed is tested from 28 days of history on


def evaluate_simulation(days=21, regime="review", onset=ONSET, **settings):
    run = SimulationRun(build_simulation(labelling=REGIMES[regime], **settings), days)
    run.evaluate_until(DAY, step_seconds=DAY)
    run.now = run.simulation.start + (onset // DAY - 2) * DAY
    return run.evaluate_until()


@pytest.mark.parametrize(("recall", "kinds"), [(0, []), (-0.3, [DEGRADED])])
def test_threshold_change_is_named_and_hides_no_degradation(recall, kinds):
    run = evaluate_simulation(changes=(ScheduledChange(ONSET, threshold=0.3, recall=recall),))
    assert run.kinds == ["threshold_change", *kinds]
    assert run.alerts[0].figures["threshold"]["after"] == pytest.approx(0.3, abs=0.04)


def test_threshold_change_resolves_when_it_is_reverted():
    change = ScheduledChange(ONSET, ONSET + DAY, threshold=0.3)
    (alert,) = (run := evaluate_simulation(changes=(change,))).alerts
    assert 24 < run.get_hours_after_onset(alert.ended_at) < 36


@pytest.mark.parametrize(("fpr", "kinds"), [(1, []), (2.5, [DEGRADED])])
def test_segment_mix_shift_is_named_and_hides_no_degradation(fpr, kinds):
    segment = ("country", "FR")
    changes = (
        ScheduledChange(0, fpr=8, segment=segment),
        ScheduledChange(ONSET, moved_share=0.5, segment=segment),
        ScheduledChange(ONSET, fpr=fpr),
    )
    run = evaluate_simulation(segments={"country": ("US", "DE", "FR")}, changes=changes)
    assert sorted(run.kinds) == [*kinds, "segment_mix_shift"]


# By delay factor, recall change and seed. See "Known errors" in docs/verdict.md.
KNOWN_DELAY_ERRORS = {
    (0.5, 0, 1): "the speed is 26% too high",
    (1.8, -0.3, 1): "class_mix_shift fires before the page",
    (1.8, -0.3, 2): "the speed is 29% too low",
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("recall", [0, -0.3])
@pytest.mark.parametrize("factor", [0.5, 1.8])
def test_label_delay_shift_is_named_and_hides_no_degradation(factor, recall, seed, request):
    run = evaluate_simulation(
        days=41,
        seed=seed,
        regime="two_feeds",
        onset=LATE_ONSET,
        horizon=14 * DAY,
        delay_factor=1,
        delay_changes=(LabelDelayChange(LATE_ONSET, factor),),
        changes=(ScheduledChange(LATE_ONSET, recall=recall),),
    )
    assert "label_delay_shift" in run.kinds and (DEGRADED in run.kinds) == bool(recall)
    if known_error := KNOWN_DELAY_ERRORS.get((factor, recall, seed)):
        request.applymarker(pytest.mark.xfail(reason=known_error, strict=True))
    assert sorted(run.kinds) == ["label_delay_shift"] + [DEGRADED] * bool(recall)
    (delay,) = [alert for alert in run.alerts if alert.kind == "label_delay_shift"]
    assert delay.figures["speed"] == pytest.approx(1 / factor, rel=0.25)


@pytest.mark.parametrize(
    ("row_count", "stride"), [(0, 1), (1_501, 1), (7_499, 1), (7_500, 5), (10**6, 23)]
)
def test_label_speed_sample_keeps_at_least_1500_rows(row_count, stride):
    assert select_sampling_stride(row_count) == stride


@pytest.mark.parametrize(("speed", "z", "expected"), [(2, 2.5, 2), (0.5, 2.5, 1), (0.5, 3.5, 0.5)])
def test_opposite_label_speed_needs_more_evidence(speed, z, expected):
    profiles = [
        (group_z * np.log2(np.maximum(SPEEDS, 0.01) / group_speed)) ** 2
        for group_speed, group_z in [(2, 6), (speed, z)]
    ]
    assert select_speeds(profiles, isolation_z=2.9) == [2, expected]


def test_blocked_burst_is_reported_as_a_burst_and_ends():
    (alert,) = evaluate_simulation(bursts=(Burst(ONSET, ONSET + 3 * HOUR, 0.2),)).alerts
    assert (alert.kind, alert.figures["ended"]) == ("shift_unconfirmed", "recovered")
    assert alert.summary.startswith("A burst of 3 hours")


def test_cluster_of_identical_false_positives_does_not_page():
    run = SimulationRun(build_simulation(), 20)
    ids = pl.Series("id", [f"copy{index}" for index in range(300)])
    time = pl.lit((run.simulation.start + ONSET + 60) * MICROS_PER_SECOND, pl.Int64)
    predictions, labels = run.batch.predictions, run.batch.labels
    flags = predictions.filter(predicted=1).head(300).with_columns(ids, ts=time)
    negatives = labels.filter(actual=0).head(300).with_columns(ids, ts=time + 1)
    batch = replace(
        run.batch,
        predictions=pl.concat([predictions, flags]).sort("ts"),
        labels=pl.concat([labels, negatives]).sort("ts"),
    )
    run.restart(count_history(run.model, batch), None)
    assert DEGRADED not in run.evaluate_until().kinds


@pytest.mark.parametrize(("duration_hours", "is_paged"), [(3, False), (12, True)])
def test_clustered_misses_page_only_if_they_outlast_a_cluster(duration_hours, is_paged):
    labelling = LabelProcess((LabelRoute(HOUR),), errors_only=True)
    run = SimulationRun(build_simulation(labelling=labelling, clusters=PositiveClusters()), 19)
    count, start = 24 * duration_hours, run.simulation.start + ONSET
    ids = pl.Series("id", [f"campaign{index}" for index in range(count)])
    times = pl.Series("ts", [(start + 150 * index) * MICROS_PER_SECOND for index in range(count)])
    predictions, labels = run.batch.predictions, run.batch.labels
    misses = predictions.filter(predicted=0).head(count).with_columns(ids, times)
    reports = labels.filter(actual=1).head(count).with_columns(ids, times + 1)
    batch = replace(
        run.batch,
        predictions=pl.concat([predictions, misses]).sort("ts"),
        labels=pl.concat([labels, reports]).sort("ts"),
    )
    run.restart(count_history(run.model, batch), None)
    assert (DEGRADED in run.evaluate_until().kinds) == is_paged


def test_larger_missed_amounts_page_with_an_unchanged_recall():
    run = SimulationRun(build_simulation(changes=(ScheduledChange(ONSET, missed_amount=4),)), 22)
    (alert,) = run.evaluate_until().alerts
    assert (alert.kind, alert.figures["rate"]) == (DEGRADED, "amount_recall")
    assert alert.figures["recall"]["after"] == pytest.approx(0.7, abs=0.07)


@pytest.mark.parametrize("regime", ["audit", "two_feeds"])
@pytest.mark.parametrize(("fpr", "versions"), [(0.009, []), (0.03, ["v2"])])
def test_shadow_is_tested_on_labels_that_follow_the_incumbent(regime, fpr, versions):
    shadow = SimulatedVersion("v2", fpr=fpr, start=ONSET, shadow=True)
    run = evaluate_simulation(22, regime, versions=(SimulatedVersion("v1"), shadow))
    assert [alert.version for alert in run.alerts] == versions


def test_worse_canary_pages_with_its_version():
    canary = SimulatedVersion("v2", fpr=0.05, start=ONSET, traffic_share=0.2)
    run = evaluate_simulation(versions=(SimulatedVersion("v1"), canary))
    assert [(alert.kind, alert.version) for alert in run.alerts] == [(DEGRADED, "v2")]


def test_open_alert_has_current_figures_beside_those_at_firing():
    changes = (ScheduledChange(ONSET, fpr=3),)
    (alert,) = (run := evaluate_simulation(changes=changes)).final_alerts
    figures, current = alert.figures, alert.figures["current"]
    assert alert.summary.startswith(figures["summary_at_firing"] + " As of ")
    assert parse_time(current["as_of"]) == run.now
    assert current["fpr"]["after"] == pytest.approx(0.027, rel=0.2)
    earliest, latest = map(parse_time, figures["onset_interval"])
    assert earliest <= run.simulation.start + ONSET <= latest
    assert "Ruled out: a change of class mix" in alert.explanation


def test_unconfirmed_shift_says_when_a_diagnosis_is_expected():
    run = evaluate_simulation(24, delay_factor=1, changes=(ScheduledChange(ONSET, prevalence=3),))
    unconfirmed, mix = run.alerts
    missing = unconfirmed.figures["missing"]
    assert 1 in missing["classes"]
    assert abs(parse_time(missing["expected_at"]) - mix.started_at) < 1.5 * DAY


def test_more_traffic_shows_a_smaller_change_in_a_week():
    small, large = (
        evaluate_simulation(16, daily_volume=volume).evaluator.get_status().detectable_in_week
        for volume in (500, 5_000)
    )
    assert small["recall"] < large["recall"] < 0.7
    assert small["fpr"] > large["fpr"] > 0.009
