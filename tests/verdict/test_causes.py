"""Each kind of change produces the alert kind that names its cause."""

from dataclasses import replace

import polars as pl
import pytest

from monitor.demo.traffic import REGIMES, LabelOutage, ScheduledChange, SimulatedVersion
from monitor.join import count_history
from monitor.util.times import DAY, HOUR, MICROS_PER_SECOND, WEEK
from tests.verdict.simulation import ONSET, SimulationRun, build_simulation

MIX, DEGRADED = "class_mix_shift", "model_degraded"


def simulate_change(regime="review", days=21, settings="", simulation=None, **change):
    """Apply `change` at ONSET, and evaluate daily up to day 17 and hourly afterwards."""
    changes = (ScheduledChange(ONSET, **change),) if change else ()
    simulation = build_simulation(labelling=REGIMES[regime], changes=changes, **simulation or {})
    return (
        SimulationRun(simulation, days, settings)
        .evaluate_until(17 * DAY, step_seconds=DAY)
        .evaluate_until()
    )


@pytest.mark.parametrize("regime", REGIMES)
def test_prevalence_increase_is_class_mix_shift(regime):
    run = simulate_change(regime, prevalence=3)
    assert run.kinds == [MIX]
    assert abs(run.get_hours_after_onset(run.final_alerts[0].onset)) <= 6


@pytest.mark.parametrize("regime", ["review", "daily_file", "audit", "blocked"])
def test_recall_drop_with_prevalence_increase_is_degradation(regime):
    run = simulate_change(regime, prevalence=2, recall=-0.3)
    assert run.kinds == [DEGRADED]
    assert run.final_alerts[0].summary.startswith("Recall fell")


@pytest.mark.parametrize(
    ("change", "kinds"),
    [
        ({}, []),
        ({"fpr": 3}, [DEGRADED]),
        ({"volume": 3}, ["volume_shift"]),
        ({"recall": 0.15, "fpr": 0.4}, []),
        ({"prevalence": 1.5, "evasion_share": 1 / 3}, [DEGRADED]),
    ],
)
def test_causes_are_identified_from_positive_only_daily_labels(change, kinds):
    assert simulate_change("daily_file", **change).kinds == kinds


def test_diagnosis_supersedes_unconfirmed_shift_and_has_attribution():
    unconfirmed, mix = simulate_change(prevalence=3, simulation={"delay_factor": 0.6}).alerts
    assert (unconfirmed.kind, unconfirmed.ended_at) == ("shift_unconfirmed", mix.started_at)
    assert mix.figures["prevalence"]["low"] < 0.24 < mix.figures["prevalence"]["high"]
    for name in ("precision", "misses_per_day"):
        change = mix.figures[name]
        assert sum(change["parts"].values()) == pytest.approx(change["after"] - change["before"])
        assert max(change["parts"], key=change["parts"].get) == "mix"
    assert mix.figures["precision_at_old_mix"] == pytest.approx(0.87, abs=0.06)


def test_learning_ends_after_two_weeks_with_long_horizon():
    changes = (ScheduledChange(15 * DAY, fpr=4),)
    simulation = build_simulation(
        labelling=REGIMES["review"], horizon=90 * DAY, delay_factor=2, changes=changes
    )
    run = SimulationRun(simulation, 18).evaluate_until(13 * DAY)
    assert run.evaluator.get_status().state == "learning"
    assert run.evaluate_until().kinds == [DEGRADED]


def test_low_volume_reports_too_little_data():
    run = simulate_change("prompt", simulation={"daily_volume": 5}, recall=-0.2)
    assert (run.alerts, run.evaluator.get_status().state) == ([], "too_little_data")


def test_scores_estimate_prevalence_before_labels_arrive():
    def get_early_warning(**change):
        return simulate_change(days=18.5, **change).evaluator.get_status().early_warning

    mix = get_early_warning(prevalence=3)
    assert (mix.prevalence, mix.fits) == (pytest.approx(0.24, rel=0.2), True)
    assert not get_early_warning(fpr=4).fits


def test_alert_names_confused_class_pair():
    three_classes = {"other_classes": (3, 1)}
    (alert,) = simulate_change(
        "prompt", days=20, simulation=three_classes, confusion=(1, 2, 0.15)
    ).final_alerts
    assert (alert.kind, alert.figures["confused"]) == (DEGRADED, ["1", "2"])
    assert simulate_change("prompt", days=20, simulation=three_classes, prevalence=2.5).kinds == [
        MIX
    ]


def test_traffic_shift_to_high_fpr_segment_is_segment_mix_shift():
    high_fpr = ScheduledChange(0, fpr=8, segment=("country", "FR"))
    volume_increase = ScheduledChange(ONSET, volume=4, segment=("country", "FR"))
    simulation = build_simulation(
        segments={"country": ("US", "DE", "FR")}, changes=(high_fpr, volume_increase)
    )
    run = SimulationRun(simulation, 22).evaluate_until(step_seconds=DAY)
    subjects = {alert.kind: alert.subject for alert in run.alerts if alert.kind != "volume_shift"}
    assert subjects == {"segment_mix_shift": "country=FR"}


@pytest.mark.parametrize("shadow", [False, True])
def test_new_version_is_compared_with_previous_version(shadow):
    old = SimulatedVersion("v1") if shadow else SimulatedVersion("v1", end=ONSET)
    versions = (old, SimulatedVersion("v2", recall=0.45, start=ONSET, shadow=shadow))
    run = simulate_change("prompt", days=20, simulation={"versions": versions})
    assert [(alert.kind, alert.version) for alert in run.final_alerts] == [(DEGRADED, "v2")]


@pytest.mark.parametrize(
    ("regime", "outage", "subject"),
    [
        ("daily_file", {"end": ONSET + 2 * DAY}, "labels"),
        ("daily_file", {"end": ONSET + 2 * DAY, "catch_up": False}, "labels"),
        ("two_feeds", {"feed": "chargebacks"}, "chargebacks"),
        ("review", {"misses_only": True}, "misses"),
    ],
)
def test_label_outage_raises_only_label_gap(regime, outage, subject):
    run = simulate_change(regime, simulation={"outages": (LabelOutage(ONSET, **outage),)})
    (gap,) = run.final_alerts
    assert (gap.kind, gap.subject) == ("label_gap", subject)
    assert run.get_hours_after_onset(gap.started_at) <= 36
    assert all(alert.ended_at for alert in run.alerts if alert is not gap)
    assert (gap.ended_at is None) == ("end" not in outage)


def test_traffic_stop_is_not_label_gap():
    assert simulate_change("prompt", days=20, volume=0, end=ONSET + 30 * HOUR).kinds == [
        "volume_shift"
    ]


def test_weekend_label_pauses_raise_no_alert():
    run = SimulationRun(
        build_simulation(labelling=REGIMES["review"], delay_factor=1, horizon=14 * DAY), 23
    )
    week_offset = (pl.col("ts") - run.simulation.start * MICROS_PER_SECOND) % (
        WEEK * MICROS_PER_SECOND
    )
    monday = pl.col("ts") - week_offset + (WEEK + 8 * HOUR) * MICROS_PER_SECOND
    arrival_time = pl.when(week_offset >= 5 * DAY * MICROS_PER_SECOND).then(monday).otherwise("ts")
    labels = run.batch.labels.with_columns(ts=arrival_time).sort("ts")
    run.restart(count_history(run.model, replace(run.batch, labels=labels)), None)
    assert run.evaluate_until(step_seconds=2 * HOUR).alerts == []


def test_score_drift_without_decision_change_raises_no_alert():
    run = SimulationRun(build_simulation(labelling=REGIMES["review"]), 24)
    is_after_onset = pl.col("ts") > (run.simulation.start + ONSET) * MICROS_PER_SECOND
    compressed_scores = (
        pl.when(is_after_onset).then(0.5 + (pl.col("score") - 0.5) * 0.7).otherwise("score")
    )
    predictions = run.batch.predictions.with_columns(score=compressed_scores)
    run.restart(count_history(run.model, replace(run.batch, predictions=predictions)), None)
    assert run.evaluate_until(step_seconds=3 * HOUR).alerts == []
