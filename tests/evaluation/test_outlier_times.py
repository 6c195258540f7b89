"""A few wrong event times do not move the clock. Real traffic does, also after a pause."""

import numpy as np
import polars as pl
import pytest

from monitor.app.replay import replay_batch
from monitor.config import Model
from monitor.domain.watermark import Watermark, advance_watermark
from monitor.evaluation.model_evaluator import ModelEvaluator
from monitor.ingest import consumer
from monitor.query.snapshot import CountsSnapshot
from monitor.store.reading import ModelReader
from monitor.util.times import DAY, HOUR, MINUTE
from tests.evaluation.traffic import (
    START,
    WALL_TIME,
    StreamingMonitor,
    build_batch,
    generate_traffic,
    select_days,
)

DENSE_TIMES = START + 10 * np.arange(50_000)
DENSE_END = int(DENSE_TIMES[-1])


def advance_through(*batches, wall_seconds_per_batch=0):
    watermark = Watermark()
    for index, times in enumerate(batches):
        wall_time = WALL_TIME + index * wall_seconds_per_batch
        watermark = advance_watermark(watermark, np.array(times, dtype=np.int64), wall_time)
    return watermark.time


def shift_rows(records, row_indexes, seconds):
    is_shifted = pl.int_range(pl.len()).is_in(row_indexes)
    return records.with_columns(pl.col("ts") + seconds * is_shifted)


@pytest.mark.parametrize("outlier_count", [1, 5, 150])
@pytest.mark.parametrize("distance_seconds", [3 * HOUR, 270 * DAY])
def test_outliers_do_not_advance_the_watermark(outlier_count, distance_seconds):
    outliers = DENSE_END + distance_seconds + np.arange(outlier_count)
    assert advance_through([*outliers, *DENSE_TIMES]) == DENSE_END
    assert advance_through(DENSE_TIMES, *outliers[:, None]) == DENSE_END


def test_outliers_between_regular_records_do_not_accumulate():
    batches = [[DENSE_END + second, DENSE_END + 90 * DAY] for second in range(1, 500)]
    assert advance_through(DENSE_TIMES, *batches) == DENSE_END + 499


def test_traffic_after_a_pause_advances_the_watermark_in_batches_of_any_size():
    resumed = DENSE_END + 90 * DAY + 10 * np.arange(200)
    assert advance_through(DENSE_TIMES, resumed) == resumed[-1]
    assert advance_through(DENSE_TIMES, *resumed[:, None]) == resumed[-1]


def test_elapsed_wall_time_confirms_a_single_record():
    batches = DENSE_TIMES, [DENSE_END + 3 * DAY, DENSE_END + 30 * DAY]
    assert advance_through(*batches, wall_seconds_per_batch=3 * DAY) == DENSE_END + 3 * DAY
    assert advance_through(*batches, wall_seconds_per_batch=DAY) == DENSE_END


def test_sparse_stream_advances_on_each_record_but_not_on_an_outlier():
    times = START + np.random.default_rng(0).exponential(DAY, 2_000).cumsum().astype(int)
    assert advance_through(times[:-1], times[-1:], [times[-1] + 270 * DAY]) == times[-1]


def test_small_input_has_no_outliers():
    assert advance_through([START, START + MINUTE, START + 200 * DAY]) == START + 200 * DAY


def test_replay_with_outliers_in_both_files_keeps_the_join_state(database):
    model, (predictions, labels) = Model(), generate_traffic(4)
    first_predictions = shift_rows(select_days(predictions, 0, 2), [5, 6], 300 * DAY)
    first_labels = shift_rows(select_days(labels, 0, 2), [200, 300, 400], 270 * DAY)
    replay_batch(database, model, build_batch(model, first_predictions, first_labels))
    evaluator = ModelEvaluator.load(database, model, DAY)
    assert START + 2 * DAY - HOUR < evaluator.timeline.now < START + 2 * DAY
    assert evaluator.counts.totals["held"] == first_predictions.height

    with database.read() as connection:
        assert CountsSnapshot(ModelReader(connection, model)).get_recent_days(None, None) == (
            START,
            START + 2 * DAY,
        )

    rest = (select_days(records, 2, 9) for records in (predictions, labels))
    replay_batch(database, model, build_batch(model, *rest))
    evaluator = ModelEvaluator.load(database, model, DAY)
    assert evaluator.counts.cells.filter(pl.col("actual") >= 0)["items"].sum() == labels.height - 5
    assert evaluator.counts.totals["rejects"] == 0


@pytest.mark.parametrize("has_backlog", [False, True])
def test_outliers_in_topics_expire_nothing(database, monkeypatch, has_backlog):
    monkeypatch.setattr(consumer, "MAX_BATCH_RECORDS", 600 if has_backlog else 10_000)
    monitor, (predictions, labels) = StreamingMonitor(database), generate_traffic(2)
    for day in range(2):
        logs = [select_days(records, day, day + 1) for records in (predictions, labels)]
        last_rows = [list(range(log.height - 6, log.height)) for log in logs]
        monitor.consume_records(*map(shift_rows, logs, last_rows, [400 * DAY] * 2))
        assert monitor.evaluator.timeline.now // HOUR == START // HOUR + 24 * day + 23
    assert monitor.read_totals()["held"] == predictions.height
