"""A planned period silences volume and mix alerts, and is left out of the baseline."""

import pytest

from monitor.demo.traffic import ScheduledChange
from monitor.domain.timeline import PlannedPeriod, Timeline
from monitor.util.times import DAY, HOUR, MINUTE
from tests.verdict.simulation import SimulationRun, build_simulation

START, END = 16 * DAY + 9 * HOUR, 19 * DAY + 9 * HOUR
SALE = ScheduledChange(START, END, volume=3, prevalence=3)


def plan_period(run, start=START, end=END):
    period = PlannedPeriod(run.simulation.start + start, run.simulation.start + end)
    run.evaluator.timeline = Timeline(0, planned_periods=(period,))
    return run


def create_run(days, *changes):
    return SimulationRun(build_simulation(changes=changes), days)


def test_sale_raises_no_alert_during_or_after_its_planned_period():
    assert {"volume_shift", "class_mix_shift"} <= set(create_run(19, SALE).evaluate_until().kinds)
    assert plan_period(create_run(24, SALE)).evaluate_until().alerts == []


def test_degradation_fires_as_soon_in_a_planned_period():
    changes = SALE, ScheduledChange(START + DAY, fpr=5)
    (planned,) = plan_period(create_run(19, *changes)).evaluate_until().alerts
    unplanned = create_run(19, *changes).evaluate_until().alerts
    assert planned.kind == "model_degraded"
    assert planned.started_at in [one.started_at for one in unplanned if one.kind == planned.kind]


def test_open_hour_reports_only_a_gross_fault_in_a_planned_period():
    def evaluate_half_hour(change, is_planned):
        simulation = build_simulation(daily_volume=10_000, changes=(change,))
        run = SimulationRun(simulation, (START + 30 * MINUTE) / DAY)
        (plan_period(run) if is_planned else run).evaluate_until().evaluate_open_hour(30 * MINUTE)
        return run.kinds

    surge = ScheduledChange(START, prevalence=7, volume=30)
    assert evaluate_half_hour(surge, False) == ["shift_unconfirmed"]
    assert evaluate_half_hour(surge, True) == []
    fault = ScheduledChange(START, fpr=110, recall=0.29)
    assert evaluate_half_hour(fault, True) == ["model_degraded"]


def test_alerts_fire_before_a_planned_period_and_for_a_change_that_outlasts_it():
    early = plan_period(create_run(17, ScheduledChange(START - 8 * HOUR, volume=4)))
    (alert,) = early.evaluate_until().alerts
    assert alert.started_at < early.simulation.start + START and alert.ended_at is None

    lasting = plan_period(create_run(21, ScheduledChange(START, volume=3)))
    (alert,) = lasting.evaluate_until().alerts
    assert (alert.kind, alert.ended_at) == ("volume_shift", None)
    assert alert.onset >= lasting.simulation.start + END


def test_period_that_is_added_late_ends_its_alerts_and_one_that_is_deleted_stops_silencing():
    run = create_run(19, SALE).evaluate_until(START + DAY)
    open_alerts = run.evaluator.alerts.open_alerts
    assert len(open_alerts) == 2
    plan_period(run).evaluate_until(START + DAY + 5 * HOUR)
    assert run.evaluator.alerts.open_alerts == []
    assert {run.stored[alert.identity].figures["ended"] for alert in open_alerts} == {"planned"}
    run.evaluator.timeline = Timeline(0)
    assert "volume_shift" in {one.kind for one in run.evaluate_until().evaluator.alerts.open_alerts}


def test_planned_period_is_left_out_of_the_baseline():
    def get_prevalence(run):
        return run.evaluate_until().evaluator.get_status().baseline["prevalence"].value

    sale = ScheduledChange(3 * DAY, 6 * DAY, volume=3, prevalence=3)  # before any verdict
    run = create_run(15, sale)
    assert get_prevalence(run) > 0.12
    run.days += HOUR / DAY
    assert get_prevalence(plan_period(run, 3 * DAY, 6 * DAY)) == pytest.approx(0.08, rel=0.1)
