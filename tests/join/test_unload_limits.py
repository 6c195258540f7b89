"""Unloading where repeats have outlived their originals, or labels have passed their limit."""

import pytest

from monitor.app.unloading import unload_file
from monitor.join.count_delta import MAX_LABELS_PER_ID
from monitor.store import tables
from monitor.store.database import Database
from monitor.util.errors import MonitorError
from monitor.util.times import DAY, HOUR
from tests.join import reference
from tests.join.reference import START_TIME, WALL_CLOCK, Label, Prediction
from tests.join.test_properties import MODEL
from tests.join.test_undo_properties import CONFIG, assert_history_is_counted, ingest_load


@pytest.fixture
def database(tmp_path):
    with Database(f"sqlite:///{tmp_path}/monitor.db") as database:
        yield database


def make_prediction(item_id, ts):
    return Prediction(item_id, ts, action="review")


def expire_before(engine, ts):
    as_of = START_TIME + ts + MODEL.retention_seconds
    engine.expire_join_state(WALL_CLOCK, force=True, as_of=as_of)


def test_repeat_of_an_expired_prediction_does_not_count(database):
    engine = reference.start_engine(database, MODEL)
    ingest_load(engine, [make_prediction("a", 0), make_prediction("a", DAY)], "predictions")
    expire_before(engine, HOUR)
    expected = reference.read_counts(database, MODEL)
    unload_file(database, CONFIG, ingest_load(engine, [Label("a", 2 * DAY)], "labels"))
    assert reference.read_counts(database, MODEL) == expected


def test_unload_is_refused_if_the_repeat_that_would_count_has_expired(database):
    engine = reference.start_engine(database, MODEL)
    load_id = ingest_load(engine, [make_prediction("a", DAY)], "predictions")
    reference.ingest_records(engine, MODEL, [make_prediction("a", 0)])
    expire_before(engine, HOUR)
    with pytest.raises(MonitorError, match="past the retention"):
        unload_file(database, CONFIG, load_id)
    expire_before(engine, 2 * DAY + MODEL.retention_seconds)
    with database.read() as connection:
        assert not connection.execute(tables.chunks.select()).all()


def test_rejected_late_predictions_do_not_prevent_unloading(database):
    engine = reference.start_engine(database, MODEL)
    reference.ingest_records(engine, MODEL, [make_prediction("a", 0)])
    expire_before(engine, HOUR)
    expected = reference.read_totals(database, MODEL)
    load_id = ingest_load(engine, [make_prediction("b", 0), make_prediction("c", DAY)], "late")
    assert unload_file(database, CONFIG, load_id).total_changes["rejects"] == -1
    assert reference.read_totals(database, MODEL) == expected


def test_label_past_the_limit_counts_once_the_flood_is_unloaded(database):
    engine = reference.start_engine(database, MODEL)
    flood = [Label("a", index, actual=index % 2) for index in range(MAX_LABELS_PER_ID + 6)]
    load_id = ingest_load(engine, flood, "flood")
    records = [make_prediction("a", 0), Label("a", 500, actual=0)]
    reference.ingest_records(engine, MODEL, records)
    assert unload_file(database, CONFIG, load_id).restored_count == 1
    assert_history_is_counted(database, records)
