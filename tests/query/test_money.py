"""Money in `compare`, `segments` and the review."""

import numpy as np
import polars as pl
import pytest

from monitor.util.times import DAY, MICROS_PER_SECOND, format_time
from tests.query.projects import COST, MONDAY, Project, build_batch, generate_times


def test_compare_finds_a_challenger_that_misses_the_large_amounts(tmp_path):
    """Each version misses 60 of 400 positives; only the challenger's are large."""
    actual = np.arange(800) < 400
    old, new = (actual & (np.arange(800) // 60 != index) for index in (0, 1))
    amount = np.where(actual & ~new, 500.0, 20.0)
    project = Project.from_columns(
        tmp_path,
        id=np.tile(np.arange(800), 2),
        version=np.repeat(["old", "new"], 800),
        predicted=np.r_[old, new],
        actual=np.tile(actual.astype(int), 2),
        amount=np.tile(amount, 2),
    )
    rows = {row["figure"]: row for row in project.run_json("compare", "old", "new")}
    assert rows["recall"]["outcome"] == "no different"
    assert rows["amount_recall"]["outcome"] == rows["loss_bps"]["outcome"] == "worse"
    assert rows["amount_recall"]["difference"] == pytest.approx(-60 * 480 / amount[actual].sum())
    assert project.run("compare", "old", "new", "--by", "loss_bps").exit_code == 3


def test_segments_decompose_a_change_in_the_loss_rate(tmp_path):
    rng, item_count = np.random.default_rng(0), 12_000
    times, country = generate_times(item_count, 14), rng.choice(["DE", "US"], item_count)
    actual = rng.random(item_count) < 0.2
    predicted = actual & (rng.random(item_count) < 0.7)
    is_recent = times >= MONDAY + 7 * DAY
    amount = np.where(is_recent & actual & ~predicted & (country == "DE"), 100.0, 10.0)
    project = Project.from_columns(
        tmp_path,
        'segments = ["country"]',
        actual=actual.astype(int),
        predicted=predicted,
        amount=amount,
        at=times,
        segment_0=country,
    )
    rows = project.run_json("segments", "--rate", "loss_bps")
    before, after = (
        10_000 * np.average(actual[mask], weights=amount[mask])
        for mask in (~predicted & ~is_recent, ~predicted & is_recent)
    )
    assert {row["value"]: row["finding"] == "got worse" for row in rows} == {
        "DE": True,
        "US": False,
    }
    total_change = sum(row["own_change"] + row["traffic_change"] for row in rows)
    assert total_change == pytest.approx(after - before)


def test_week_with_no_chargeback_yet_is_no_saving(tmp_path):
    """Misses are reported after 8 to 12 days, and have five times the usual amount."""
    rng, item_count, day_count = np.random.default_rng(0), 30_000, 56
    times, actual = generate_times(item_count, day_count), rng.random(item_count) < 0.05
    predicted = np.where(actual, rng.random(item_count) < 0.6, rng.random(item_count) < 0.02)
    amount = rng.lognormal(3, 0.5, item_count) * np.where(actual, 5, 1)
    project = Project(tmp_path, f'[models.m]\nhorizon = "14d"\nunlabelled = "negative"\n{COST}')
    labels = np.where(actual | predicted, actual, -1)
    batch = build_batch(project.model, labels, times, predicted=predicted, amount=amount)
    delays = (rng.uniform(8, 12, item_count) * DAY * ~predicted)[labels >= 0].astype(int)
    arrived = batch.labels.with_columns(pl.col("ts") + delays * MICROS_PER_SECOND).filter(
        pl.col("ts") < (MONDAY + day_count * DAY) * MICROS_PER_SECOND
    )
    project.load(type(batch)(batch.predictions, arrived))

    (week,) = project.run_json("matrix", "--from", format_time(MONDAY + 49 * DAY))
    usual_cost = np.where(predicted, np.where(actual, 2, 8), actual * (15 + amount)).sum() / 8
    low, high = week["estimate"]["intervals"]["cost"]
    assert week["fn"] == 0 and week["cost"] < 0.1 * usual_cost
    assert 0.4 * usual_cost < low < usual_cost < high < 2 * usual_cost
    assert week["estimate"]["cost"] == pytest.approx(usual_cost, rel=0.2)
    summary = project.run_text("report")
    assert "positives got through" in summary and "missed positives fell" not in summary
