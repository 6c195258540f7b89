"""The alert lifecycle, and the baseline that alerts are evaluated against."""

from dataclasses import replace

import polars as pl
import pytest

from monitor.config.load import parse_config
from monitor.demo.traffic import REGIMES, LabelOutage, ScheduledChange
from monitor.domain.counts import Counts
from monitor.domain.records import Batch
from monitor.join import count_history
from monitor.util.errors import MonitorError
from monitor.util.times import DAY, HOUR, MICROS_PER_SECOND, MINUTE
from tests.verdict.simulation import ONSET, SimulationRun, build_simulation

VERDICT = "[models.fraud.verdict]\n"


def truncate_batch(batch, time):
    is_earlier = pl.col("ts") < time * MICROS_PER_SECOND
    return Batch(batch.predictions.filter(is_earlier), batch.labels.filter(is_earlier))


def test_alerts_are_independent_of_future_records_and_restarts():
    simulation = build_simulation(
        labelling=REGIMES["two_feeds"],
        segments={"country": ("US", "DE")},
        changes=(ScheduledChange(15 * DAY, prevalence=2.5), ScheduledChange(19 * DAY, fpr=4)),
        outages=(LabelOutage(17 * DAY, 18 * DAY),),
    )
    continuous = SimulationRun(simulation, 21).evaluate_until()
    assert set(continuous.kinds) == {"class_mix_shift", "label_gap", "model_degraded"}

    restarted = SimulationRun(simulation, 21)
    for offset in [*range(15 * DAY, 21 * DAY, 31 * HOUR), 21 * DAY]:
        known = count_history(
            restarted.model, truncate_batch(restarted.batch, simulation.start + offset)
        )
        reversed_frames = {name: frame.reverse() for name, frame in known.get_frames().items()}
        restarted.restart(Counts(**reversed_frames), restarted.evaluator.state.to_json())
        restarted.evaluate_until(offset)
    assert [replace(alert, figures={}) for alert in restarted.alerts] == [
        replace(alert, figures={}) for alert in continuous.alerts
    ]


def test_flagging_everything_is_detected_within_minutes():
    simulation = build_simulation(
        daily_volume=10_000, changes=(ScheduledChange(15 * DAY, fpr=110, recall=0.29),)
    )
    run = SimulationRun(simulation, 15 + 5 * MINUTE / DAY).evaluate_until()
    assert run.alerts == []
    run.evaluate_open_hour(5 * MINUTE)
    (alert,) = run.alerts
    assert alert.summary.startswith("The flag rate rose")

    run = SimulationRun(simulation, 15 + 30 * MINUTE / DAY).evaluate_until()
    run.evaluate_open_hour(30 * MINUTE)
    assert run.kinds == ["model_degraded"]


def test_transient_degradation_fires_once_and_is_excluded_from_baseline():
    simulation = build_simulation(changes=(ScheduledChange(15 * DAY, 18 * DAY, fpr=5),))
    run = SimulationRun(simulation, 30).evaluate_until(step_seconds=6 * HOUR)
    (alert,) = run.final_alerts
    assert 18 * DAY < alert.ended_at - simulation.start < 21 * DAY
    status = run.evaluator.get_status()
    assert status.baseline_period[1] > alert.ended_at
    assert status.baseline["fpr"].value == pytest.approx(0.009, rel=0.12)


def test_second_degradation_supersedes_open_alert():
    simulation = build_simulation(
        changes=(ScheduledChange(15 * DAY, fpr=2.5), ScheduledChange(ONSET, recall=-0.4))
    )
    first, second = SimulationRun(simulation, 19).evaluate_until().final_alerts
    assert (first.summary[:8], first.ended_at) == ("FPR rose", second.started_at)
    assert second.summary.startswith("Recall fell")


def test_persistent_class_mix_becomes_baseline():
    simulation = build_simulation(changes=(ScheduledChange(15 * DAY, prevalence=2.5),))
    run = SimulationRun(simulation, 24, VERDICT + 'new_normal_after = "4d"').evaluate_until(
        step_seconds=3 * HOUR
    )
    (alert,) = run.final_alerts
    assert alert.ended_at == alert.started_at + 4 * DAY
    assert run.evaluator.get_status().baseline["prevalence"].value == pytest.approx(0.2, rel=0.15)


def test_degradation_enters_baseline_only_when_accepted():
    simulation = build_simulation(
        daily_volume=1_500, changes=(ScheduledChange(15 * DAY, recall=-0.25),)
    )
    run = SimulationRun(simulation, 70).evaluate_until(64 * DAY, step_seconds=2 * DAY)
    status = run.evaluator.get_status()
    assert (run.kinds, status.state) == (["model_degraded"], "model_degraded")
    assert status.baseline["recall"].value == pytest.approx(0.7, abs=0.04)

    run.accept_alerts()
    status = run.evaluate_until(step_seconds=DAY).evaluator.get_status()
    assert (run.kinds, status.state) == (["model_degraded"], "healthy")
    assert status.baseline["recall"].value == pytest.approx(0.45, abs=0.04)


def test_gradual_drift_is_detected_against_initial_baseline():
    simulation = build_simulation(
        daily_volume=2_000, changes=(ScheduledChange(30 * DAY, fpr=2, ramp=150 * DAY),)
    )
    (alert,) = SimulationRun(simulation, 140).evaluate_until(step_seconds=4 * DAY).final_alerts
    assert (alert.kind, alert.figures["detector"]) == ("model_degraded", "slow_decline")


def test_label_gap_of_retired_feed_can_be_accepted():
    outages = (LabelOutage(ONSET, feed="chargebacks"),)
    run = SimulationRun(
        build_simulation(labelling=REGIMES["two_feeds"], outages=outages), 30
    ).evaluate_until(20 * DAY, step_seconds=6 * HOUR)
    run.accept_alerts()
    assert [
        (alert.kind, alert.figures["ended"])
        for alert in run.evaluate_until(step_seconds=6 * HOUR).alerts
    ] == [("label_gap", "new normal")]


@pytest.mark.parametrize(("recall", "kinds"), [(700, []), (930, ["model_degraded"])])
def test_test_set_baseline_gives_verdicts_on_first_day(recall, kinds):
    matrix = f"baseline_matrix = [[11400, 100], [{1000 - recall}, {recall}]]"
    assert (
        SimulationRun(build_simulation(daily_volume=10_000), 1, VERDICT + matrix)
        .evaluate_until()
        .kinds
        == kinds
    )


def test_pinned_baseline_period_does_not_roll():
    simulation = build_simulation(changes=(ScheduledChange(8 * DAY, prevalence=2.5),))
    settings = 'baseline_period = [2026-03-02, 2026-03-09]\nnew_normal_after = "2d"'
    run = SimulationRun(simulation, 14, VERDICT + settings).evaluate_until(step_seconds=3 * HOUR)
    assert [(alert.kind, alert.ended_at) for alert in run.final_alerts] == [
        ("class_mix_shift", None)
    ]
    assert run.evaluator.get_status().baseline_period == (
        simulation.start,
        simulation.start + 7 * DAY,
    )


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("baseline_matrix = [[1, 2], [3]]", "square"),
        ("baseline_matrix = [[1, 2, 3], [1, 2, 3], [1, 2, 3]]", "a row for each of `classes`"),
        ("baseline_period = [2026-03-09, 2026-03-02]", "1 to 92 days"),
        ("smallest_change = 0", "smallest_change"),
    ],
)
def test_invalid_verdict_setting_is_named(line, expected_message):
    with pytest.raises(MonitorError, match=expected_message):
        parse_config(VERDICT + line)
