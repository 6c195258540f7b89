"""Slices in alerts, from replayed and from streamed traffic."""

import json
import threading

import polars as pl
import pytest

from monitor.app.loader import BatchLoader
from monitor.evaluation.runner import EvaluationRunner
from monitor.evaluation.slices import alerts as slice_alerts
from monitor.evaluation.slices.daily import DailySearch
from monitor.store.database import Database
from monitor.util.times import DAY, HOUR, parse_time
from tests.query.projects import MONDAY
from tests.servers import wait_until
from tests.slices.traffic import (
    CARD_SETTINGS,
    DAY_INDEX,
    change_items,
    draw_outcomes,
    generate_items,
    load_outcomes,
)

ROW_INDEX = pl.int_range(pl.len())


def generate_busy_items(day_count):
    """Return items with 40 misses a day, so that a small slice does not move the model's rates."""
    return change_items(generate_items(day_count), True, prevalence=0.1, recall=0.6, delay_days=1.0)


def add_new_merchant(items, first_day=14, end_day=99, name="new"):
    """Give about seven items a day to a merchant whose items are all missed positives."""
    is_new = DAY_INDEX.is_between(first_day, end_day) & (ROW_INDEX % 150 == 0)
    return change_items(items, is_new, merchant=name, prevalence=1.0, recall=0.0)


def list_pages(project):
    return project.run_json("alerts", "--kind", "model_degraded")


def get_day(time):
    return (parse_time(time) - MONDAY) / DAY


@pytest.fixture(scope="module")
def outcomes():
    return draw_outcomes(add_new_merchant(generate_busy_items(26)))


@pytest.fixture(scope="module")
def project(outcomes, tmp_path_factory):
    return load_outcomes(tmp_path_factory.mktemp("alerts"), outcomes)


def test_small_slice_pages_once_and_is_named_everywhere(project):
    (alert,) = list_pages(project)
    assert (alert["subject"], alert["ended_at"]) == ("merchant=new", None)
    assert 14 < get_day(alert["started_at"]) <= 23
    assert alert["figures"]["detector"] == "slice"
    assert "merchant=new" in alert["summary"]
    assert "merchant=new" in project.run_text("report")
    assert "merchant=new" in project.render_status_page()
    assert project.run_json("explain", "--alert", alert["id"])[0]["slice"] == "merchant=new"


def load_without_evaluation(directory, outcomes, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(BatchLoader, "_evaluate_model", lambda *_: None)
        return load_outcomes(directory, outcomes)


def evaluate_in_background(project, database, runner):
    def is_evaluated():
        runner.evaluate_models()
        assert not runner.failures
        return runner.evaluators[0].progress.evaluated_until >= MONDAY + 25 * DAY + 23 * HOUR

    wait_until(is_evaluated, timeout_seconds=120, interval_seconds=0.001)
    runner.reset()


def test_background_search_never_blocks_and_gives_the_alerts_of_a_replay(
    project, outcomes, tmp_path, monkeypatch
):
    live, release = load_without_evaluation(tmp_path, outcomes, monkeypatch), threading.Event()
    search_midnight = DailySearch.search_midnight

    def search_one_day_when_released(self, database, midnight, complete_until, alerts):
        release.wait()
        return search_midnight(self, database, midnight, midnight, alerts)

    monkeypatch.setattr(DailySearch, "search_midnight", search_one_day_when_released)
    with Database(live.url) as database:
        runner = EvaluationRunner(live.config, database)
        try:
            runner.evaluate_models()
            assert runner.evaluators[0].progress.evaluated_until < MONDAY + DAY
        finally:
            release.set()
        evaluate_in_background(live, database, runner)
    keys = "id", "summary", "explanation", "onset"
    assert [[a[key] for key in keys] for a in live.run_json("alerts")] == [
        [a[key] for key in keys] for a in project.run_json("alerts")
    ]


def test_failing_search_does_not_hold_back_a_page(tmp_path, monkeypatch, caplog):
    items = change_items(generate_items(day_count=26), DAY_INDEX >= 22, fpr=0.3)
    live = load_without_evaluation(tmp_path, draw_outcomes(items), monkeypatch)
    monkeypatch.setattr(slice_alerts, "locate_change", lambda *_: 1 / 0)
    with Database(live.url) as database:
        evaluate_in_background(live, database, EvaluationRunner(live.config, database))
    assert [alert["subject"] for alert in list_pages(live)] == [""]
    assert "ZeroDivisionError" in caplog.text


def test_large_slice_is_one_alert_that_recovers(tmp_path):
    is_outage = DAY_INDEX.is_between(20, 24) & (pl.col("channel") == "app")
    items = change_items(generate_items(day_count=32), is_outage, fpr=0.3)
    (alert,) = list_pages(load_outcomes(tmp_path, draw_outcomes(items)))
    assert alert["subject"] == "channel=app"
    assert 24 <= get_day(alert["ended_at"]) <= 30


def test_one_of_four_countries_with_a_lower_recall_is_the_subject(tmp_path):
    is_faulty = (DAY_INDEX >= 15) & (pl.col("country") == "FR")
    items = change_items(generate_busy_items(24), True, prevalence=0.4, recall=0.85, delay_days=0.1)
    project = load_outcomes(tmp_path, draw_outcomes(change_items(items, is_faulty, recall=0.5)))
    assert [alert["subject"] for alert in list_pages(project)] == ["country=FR"]


def test_slice_alert_ends_when_the_slice_recovers_or_disappears(tmp_path):
    items = add_new_merchant(generate_busy_items(36), 10, 20)
    is_faulty = DAY_INDEX.is_between(22, 26) & (pl.col("merchant") == "m12")
    project = load_outcomes(tmp_path, draw_outcomes(change_items(items, is_faulty, fpr=0.8)))
    pages = [(alert["subject"], alert["figures"].get("ended")) for alert in list_pages(project)]
    assert pages == [("merchant=new", "recovered"), ("merchant=m12", "recovered")]


def test_accepted_slice_does_not_page_again(outcomes, tmp_path):
    project = load_outcomes(tmp_path, outcomes.filter(DAY_INDEX < 24))
    project.run_text("baseline", "--accept")
    load_outcomes(tmp_path, outcomes)
    assert [alert["figures"]["ended"] for alert in list_pages(project)] == ["new normal"]


def test_alert_ends_when_its_field_is_removed(outcomes, tmp_path):
    load_outcomes(tmp_path, outcomes.filter(DAY_INDEX < 24))
    project = load_outcomes(tmp_path, outcomes, CARD_SETTINGS.replace('"merchant", ', ""))
    assert get_day(list_pages(project)[0]["ended_at"]) < 25


def test_segment_pages_from_daily_counts_when_the_retention_is_short(tmp_path):
    is_faulty = (DAY_INDEX >= 12) & (pl.col("merchant") == "m5")
    items = change_items(generate_busy_items(18), is_faulty, fpr=0.4)
    settings = 'horizon = "2d"\nunlabelled = "negative"\nsegments = ["merchant", "twin"]'
    project = load_outcomes(tmp_path, draw_outcomes(items).with_columns(twin="merchant"), settings)
    assert [alert["subject"] for alert in list_pages(project)] == ["merchant=m5"]


def test_burst_is_named_and_does_not_page(tmp_path):
    items = generate_items(day_count=24)
    burst = generate_items(day_count=1, seed=1).with_columns(
        time=MONDAY + 20 * DAY + ROW_INDEX * 10, merchant=pl.lit("new"), prevalence=1.0, recall=1.0
    )
    project = load_outcomes(tmp_path, draw_outcomes(pl.concat([items, burst]).sort("time")))
    assert not list_pages(project)
    assert {alert["subject"] for alert in project.run_json("alerts")} == {"merchant=new"}


def test_value_with_few_items_is_in_no_alert_or_page(tmp_path):
    address = "someone@example.com"
    items = add_new_merchant(generate_busy_items(24), 20, 22.7, address)
    items = change_items(items, pl.col("merchant") == address, amount=50_000.0)
    assert 15 < (items["merchant"] == address).sum() < 20
    project = load_outcomes(tmp_path, draw_outcomes(items))
    page = project.render_status_page()
    assert address not in json.dumps(project.run_json("alerts")) + page
    assert address in project.run_text("explain", "--rate", "loss_bps", "--from", "2026-03-22")


def test_status_page_hides_a_rare_value_that_has_count_rows(tmp_path):
    items = change_items(generate_items(day_count=24, daily_count=100), True, merchant="usual")
    items = change_items(
        items, (ROW_INDEX < 100) | (ROW_INDEX % 100 == 0), merchant="rare@example.com"
    )
    project = load_outcomes(
        tmp_path,
        draw_outcomes(items),
        'unlabelled = "negative"\nhorizon = "1d"\nsegments = ["merchant"]',
    )
    page = project.render_status_page()
    assert "rare@example.com" in project.run_text("segments")
    assert "usual" in page and "rare@example.com" not in page
