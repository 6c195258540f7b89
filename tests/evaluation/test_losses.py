"""Lost records are stored as intervals of event time, which reach every result."""

import polars as pl
import pytest
from sqlalchemy import text

from monitor.config import Model
from monitor.config.base import Duration
from monitor.domain.timeline import InputLoss, Timeline
from monitor.query.matrix import read_matrix_rows
from monitor.query.snapshot import CountsSnapshot
from monitor.store.database import Database
from monitor.store.reading import ModelReader
from monitor.util.times import DAY, HOUR
from tests.evaluation.traffic import (
    LABELS,
    PREDICTIONS,
    START,
    WALL_TIME,
    StreamingMonitor,
    generate_traffic,
    select_days,
)

SETTINGS = 'unlabelled = "negative"\nhorizon = "2d"'


def run_with_loss(database, lost_partitions, loss_days, end_day, daily_count):
    """Lose the records of `loss_days` from `lost_partitions`. Only positives get labels."""
    predictions, labels = generate_traffic(end_day, daily_count, mean_delay_seconds=8 * HOUR)
    logs = {PREDICTIONS: predictions, LABELS: labels.filter(label=1)}
    monitor = StreamingMonitor(database, SETTINGS)
    monitor.consume_records(*(select_days(log, 0, loss_days[0]) for log in logs.values()))
    for partition, log in logs.items():
        monitor.produce_records(partition, select_days(log, *loss_days))
        if partition in lost_partitions:
            monitor.delete_unread_records(partition)
    monitor.consume_records(*(select_days(log, loss_days[1], end_day) for log in logs.values()))
    return monitor


@pytest.mark.parametrize(("input_name", "expected"), [("predictions", [5]), ("labels", [3, 4, 5])])
def test_affected_days(input_name, expected):
    timeline = Timeline(20 * DAY, losses=(InputLoss(input_name, 5 * DAY, 6 * DAY),))
    model = Model(horizon=Duration(2 * DAY))
    unsettled = [d for d in range(18) if not timeline.is_settled(model, d * DAY, (d + 1) * DAY)]
    assert unsettled == expected


@pytest.mark.parametrize("lost", [[LABELS], [PREDICTIONS], [LABELS, PREDICTIONS]], ids=str)
def test_loss_raises_no_alert(database, lost):
    monitor = run_with_loss(database, lost, (16, 19), end_day=22, daily_count=960)
    losses = monitor.evaluator.timeline.losses
    assert {loss.input_name for loss in losses} == {partition.topic for partition in lost}
    for loss in losses:
        assert 0 < START + 16 * DAY - loss.start < 2 * HOUR
        assert 0 <= loss.end - (START + 19 * DAY) < 2 * HOUR
    assert monitor.evaluator.progress.evaluated_until == START + 22 * DAY - HOUR
    assert monitor.get_alert_days() == []


def test_degradation_after_a_label_loss_is_reported(database):
    monitor = run_with_loss(database, [LABELS], (16, 17), end_day=18, daily_count=960)
    predictions, labels = (select_days(log, 18, 21) for log in generate_traffic(21))
    more_flags = predictions.with_columns(pl.col("prediction") | (pl.col("id") % 10 == 0).cast(int))
    new_labels = labels.filter(pl.col("id").is_in(predictions["id"].implode()), label=1)
    monitor.consume_records(more_flags, new_labels)
    assert "model_degraded" in [alert.kind for alert in monitor.evaluator.alerts]


def test_affected_days_are_not_final_in_the_matrix_or_the_views(database_url):
    with Database(database_url) as database:
        monitor = run_with_loss(database, [LABELS], (4.5, 5.5), end_day=10, daily_count=480)
        with database.read() as connection:
            snapshot = CountsSnapshot(ModelReader(connection, monitor.model))
            days = read_matrix_rows(snapshot, None, None, "day", None)
            periods = [day.period for day in days[:7]]
            bases = [period.basis for period in periods]
            assert snapshot.get_settled_days(WALL_TIME, 2 * DAY) == (START, START + 2 * DAY)
            query = "SELECT start, settled, tn FROM review_windows"
            windows = pl.DataFrame(connection.execute(text(query)).mappings().all())
    expected = [True, True, False, False, False, False, True]
    assert [period.settled for period in periods] == expected
    assert bases == ["counted" if is_final else "estimated" for is_final in expected]
    predictions, labels = generate_traffic(10, 480, mean_delay_seconds=8 * HOUR)
    positive_count = labels.join(select_days(predictions, 4, 5), on="id")["label"].sum()
    low, high = periods[4].estimate.get_interval(lambda counts, _: counts[:, 1].sum(-1))
    assert periods[4].matrix[1].sum() < low < positive_count < high < 1.3 * positive_count
    assert periods[3].matrix[0].sum() == 0  # a missing label does not imply a negative
    by_day = windows.group_by(pl.col("start") // DAY).agg(pl.min("settled"), pl.sum("tn"))
    assert by_day.sort("start")["settled"].to_list()[:7] == expected
    assert by_day.sort("start")["tn"].to_list()[:7] == [p.matrix[0, 0] for p in periods]


def test_loss_of_unknown_size_is_open_until_records_follow(database):
    monitor, (predictions, labels) = StreamingMonitor(database), generate_traffic(3)
    monitor.consume_records(select_days(predictions, 0, 1), select_days(labels, 0, 1))
    monitor.broker.create_topic(LABELS.topic, 1)
    monitor.consume_records()
    (loss,) = monitor.evaluator.timeline.losses
    assert (loss.input_name, loss.record_count, loss.end) == ("labels", None, WALL_TIME + 1)
    monitor.consume_records(labels=select_days(labels, 2, 3))
    (loss,) = monitor.evaluator.timeline.losses
    assert (loss.start // HOUR, loss.end // HOUR) == (START // HOUR + 23, START // HOUR + 48)
