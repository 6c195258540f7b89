"""Monthly limits, on traffic with known rates: 1 in 50 unflagged items is reported after 3 days."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from monitor.config.load import parse_config
from monitor.domain.records import Batch
from monitor.evaluation.counts_cache import CountsCache
from monitor.server import catalogue
from monitor.server.span_samples import build_estimate_samples
from monitor.store.database import Database
from monitor.store.evaluations import read_model_progress
from monitor.store.reading import ModelReader
from monitor.util.errors import MonitorError
from monitor.util.times import DAY, MICROS_PER_SECOND, parse_time
from tests.query.projects import Project, build_batch

CONFIG = """[models.m]
horizon = "7d"
unlabelled = "negative"
limits.count = { max = 0.015 }
limits.amount = { max = 0.1, by = "amount" }
limits.reported = { max = 0.015, date = "report" }
"""
START, APRIL, NOW = map(parse_time, ("2026-02-15", "2026-04-01", "2026-04-07"))
TIMES = np.arange(START, NOW, 360)
IS_MISS = np.arange(len(TIMES)) % 50 == 0


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("limits"), CONFIG)
    actual, amount = np.where(IS_MISS, 1, -1), np.where(IS_MISS, 30.0, 10.0)
    batch = build_batch(project.model, actual, TIMES, predicted=0, amount=amount)
    labels = batch.labels.with_columns(pl.col("ts") + 3 * DAY * MICROS_PER_SECOND)
    return project.load(
        Batch(batch.predictions, labels.filter(pl.col("ts") < NOW * MICROS_PER_SECOND))
    )


def test_projection_includes_the_labels_still_to_come(project):
    count, amount, reported = project.run_json("limits")
    assert count["so_far"] == pytest.approx(0.01, rel=0.1)
    for record, expected in (count, 0.02), (amount, 3 / 52), (reported, 0.02):
        assert record["projected"] == pytest.approx(expected, rel=0.1)
        assert expected / 2 < record["low"] < expected < record["high"] < 2 * expected
        assert record["exceeded"] == (expected > record["max"])


def test_past_month_is_exact_by_either_date(project):
    with project.open_api() as monitor:
        count, _, reported = monitor.limits("2026-03-15").to_dicts()
    march = parse_time("2026-03-01")
    is_in_march = (march <= TIMES) & (TIMES < APRIL)
    report_times = TIMES[IS_MISS] + 3 * DAY + 60
    report_count = ((march <= report_times) & (report_times < APRIL)).sum()
    assert count["so_far"] == pytest.approx(IS_MISS[is_in_march].mean())
    assert reported["low"] == reported["high"] == pytest.approx(report_count / is_in_march.sum())


def test_first_month_by_report_date_is_marked_as_too_low(project):
    reported = project.run_json("limits", "--month", "2026-02-20")[2]
    assert reported["high"] is None and "too low" in reported["note"]


def test_month_without_predictions_has_no_rates(project):
    records = project.run_json("limits", "--month", "2027-01-01")
    assert [(one["so_far"], one["exceeded"]) for one in records] == [(None, None)] * 3


def test_command_and_review_name_an_exceeded_limit(project):
    for text in project.run_text("limits"), project.run_text("report"), project.render_page():
        assert "at most 1.5%) in April 2026" in text and text.count("OVER the limit") >= 2


def test_metrics_equal_the_command(project):
    database, counts = Database(project.url), CountsCache(project.model, DAY)
    with database.read() as connection:
        reader = ModelReader(connection, project.model)
        counts.update_counts(reader, None, read_model_progress(connection)["m"])
        evaluator = SimpleNamespace(model=project.model, timeline=reader.timeline, counts=counts)
    database.close()
    samples = build_estimate_samples(evaluator, {"24h": DAY})
    actual = [value for metric, _, value in samples if metric is catalogue.LIMIT_PROJECTED]
    assert actual == pytest.approx([one["projected"] for one in project.run_json("limits")])


@pytest.mark.parametrize(
    "settings", ["max = 1.5", 'max = 0.1, rate = "fpr", date = "report"', 'by = "amount"']
)
def test_invalid_limit_is_refused(settings):
    with pytest.raises(MonitorError, match="limits"):
        parse_config(f"[models.m]\nlimits.network = {{ {settings} }}")
