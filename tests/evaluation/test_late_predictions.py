"""An hour is evaluated once its predictions are due."""

import polars as pl
import pytest

from monitor.app.replay import _MemoryInput, replay_batch, replay_inputs
from monitor.config import Model
from monitor.domain.lateness import LATE_PREDICTIONS_SCHEMA, UsualLateness, estimate_lateness
from monitor.evaluation.model_evaluator import ModelEvaluator
from monitor.util.times import DAY, HOUR
from tests.evaluation.traffic import (
    START,
    StreamingMonitor,
    build_batch,
    generate_traffic,
    select_days,
)

PREDICTIONS, LABELS = generate_traffic(23)


@pytest.mark.parametrize(
    ("rows", "expected_hours"),
    [
        pytest.param([(0, 0, 8, 500)], (12, 0), id="in order, today"),
        pytest.param([(5, 0, 8, 500)], (0, 0), id="in order, once, long ago"),
        pytest.param([(5, 0, 8, 500), (6, 0, 20, 500)], (12, 0), id="in order, twice"),
        pytest.param([(0, 0, 2, 500), (0, 0, 60, 19)], (3, 0), id="few much later"),
        pytest.param([(0, 1, 60, 5_000)], (0, 0), id="one backfill"),
        pytest.param([(0, 1, 60, 5_000), (1, 1, 20, 500)], (0, 30), id="out of order, twice"),
    ],
)
def test_usual_lateness(rows, expected_hours):
    rows = [(START - age * DAY, flag, hours * HOUR, count) for age, flag, hours, count in rows]
    late_counts = pl.DataFrame(rows, LATE_PREDICTIONS_SCHEMA, orient="row")
    expected = UsualLateness(*(hours * HOUR for hours in expected_hours))
    assert estimate_lateness(late_counts, 1_000, START) == expected


def run_schedule(database, get_shipped_until, end_day):
    """Send labels every 8 hours from day 13, with the predictions up to `get_shipped_until`."""
    monitor, shipped_until, previous_day = StreamingMonitor(database), 0, 0
    for step in range(13 * 3, end_day * 3 + 1):
        day = step / 3
        monitor.consume_records(labels=select_days(LABELS, previous_day, day))
        monitor.consume_records(select_days(PREDICTIONS, shipped_until, get_shipped_until(day)))
        shipped_until, previous_day = get_shipped_until(day), day
    return monitor


@pytest.mark.parametrize("get_shipped_until", [int, lambda day: day - 1 / 3], ids=["nightly", "8h"])
def test_late_predictions_raise_nothing_until_they_stop(database, get_shipped_until):
    monitor = run_schedule(database, lambda day: get_shipped_until(min(day, 17)), end_day=19)
    (alert,) = monitor.evaluator.alerts
    assert alert.kind == "volume_shift"
    assert 0 < alert.started_at - (START + get_shipped_until(17) * DAY) <= 12 * HOUR


def test_backfill_does_not_delay_evaluation(database):
    monitor = StreamingMonitor(database)
    monitor.consume_records(select_days(PREDICTIONS, 2, 3))
    monitor.consume_records(select_days(PREDICTIONS, 0, 2))
    monitor.consume_records(select_days(PREDICTIONS, 3, 3.5))
    assert monitor.evaluator.progress.evaluated_until == START + 3 * DAY + 11 * HOUR


@pytest.mark.parametrize(("resume_day", "expected"), [(None, []), (18, ["volume_shift"])])
def test_end_of_a_predictions_file_is_no_stop_but_a_gap_in_it_is(database, resume_day, expected):
    model, predictions = Model(), select_days(PREDICTIONS, 0, 16)
    if resume_day:
        predictions = pl.concat([predictions, select_days(PREDICTIONS, resume_day, 19)])
    replay_batch(database, model, build_batch(model, predictions, select_days(LABELS, 0, 19)))
    assert [alert.kind for alert in ModelEvaluator.load(database, model).alerts] == expected


@pytest.mark.parametrize(("history", "expected"), [(False, []), (True, ["volume_shift"])])
def test_later_labels_show_a_stop_only_beside_an_empty_predictions_file(
    database, history, expected
):
    model, predictions = Model(), select_days(PREDICTIONS, 0, 16)
    replay_batch(database, model, build_batch(model, predictions, select_days(LABELS, 0, 16)))
    batch = build_batch(model, predictions.clear(), select_days(LABELS, 16, 19))
    replay_inputs(database, model, [_MemoryInput(batch)], is_backfill=history)
    assert [alert.kind for alert in ModelEvaluator.load(database, model).alerts] == expected


def test_prediction_files_replayed_in_turn_with_their_later_labels_raise_nothing(database):
    model, (predictions, labels) = Model(), generate_traffic(40, 480, mean_delay_seconds=2 * DAY)
    for days in (0, 18), (18, 40):
        part = select_days(predictions, *days)
        replay_batch(database, model, build_batch(model, part, labels.join(part, "id", "semi")))
    assert ModelEvaluator.load(database, model).alerts == []
