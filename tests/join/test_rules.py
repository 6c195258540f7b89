"""The time-dependent counting rules, and the cardinality limits."""

import pytest
from msgspec.structs import replace
from sqlalchemy import func, select

from monitor.app.replay import replay_batch
from monitor.config import Model
from monitor.config.base import Duration
from monitor.domain.alerts import Alert
from monitor.domain.buckets import AGE_EDGES
from monitor.domain.counts import ALL_PREDICTIONS
from monitor.domain.records import Partition, Position, PositionAdvance
from monitor.join import dictionary
from monitor.join.count_delta import MAX_LABELS_PER_ID
from monitor.store import evaluations, progress, rejects, tables
from monitor.store.database import Database
from monitor.util.times import DAY, HOUR
from tests.join import reference
from tests.join.reference import START_TIME, WALL_CLOCK, Label, Prediction

MODEL = Model(horizon=Duration(2 * DAY))  # so the retention is 3 days


@pytest.fixture
def database(tmp_path):
    with Database(f"sqlite:///{tmp_path}/m.db") as database:
        yield database


def read_weights(database, table, *keys, model=MODEL):
    values = reference.read_counts(database, model, table, by=keys)
    return {key[:-1]: value for key, value in values.items() if key[-1] == "weight"}


def evaluate_and_expire(database, engine, alerts=()):
    with database.write() as connection:
        (model_progress,) = evaluations.read_model_progress(connection).values()
        evaluations.save_evaluation(connection, model_progress, model_progress.clock, "{}", alerts)
    engine.expire_join_state(WALL_CLOCK, force=True)


def read_reject_reasons(database):
    with database.read() as connection:
        return [
            stored_reject.reject.reason for stored_reject in rejects.read_rejects(connection, 1)
        ]


def test_correction_adds_opposite_deltas_at_its_label_age(database):
    engine = reference.start_engine(database, MODEL)
    for record in [Prediction("a", 600), Label("a", 2 * HOUR, actual=1), Label("a", DAY, actual=0)]:
        reference.ingest_records(engine, MODEL, [record], live=True)
    day = AGE_EDGES.tolist().index(DAY)
    assert read_weights(database, "ages", "age", "actual") == {
        (0, ALL_PREDICTIONS): 1,
        (2, 1): 1,
        (day, 1): -1,
        (day, 0): 1,
    }
    assert reference.read_totals(database, MODEL)["corrections"] == 1


def test_backdated_label_age_uses_event_clock(database):
    engine = reference.start_engine(database, MODEL)
    reference.ingest_records(
        engine, MODEL, [Prediction("a"), Prediction("later", 5 * HOUR)], live=True
    )
    reference.ingest_records(engine, MODEL, [Label("a", 60)], live=True)
    assert read_weights(database, "ages", "age", "actual")[5, 1] == 1


def test_repeats_count_once_and_conflicts_are_counted(database):
    engine = reference.start_engine(database, MODEL)
    reference.ingest_records(engine, MODEL, [Prediction("a"), Label("a")])
    reference.ingest_records(
        engine, MODEL, [Prediction("a"), Prediction("a", predicted=0), Label("a")]
    )
    assert read_weights(database, "cells", "predicted", "actual") == {
        (1, ALL_PREDICTIONS): 1,
        (1, 1): 1,
    }
    values = reference.read_totals(database, MODEL)
    assert (values["duplicates"], values["conflicts"], values["held"]) == (3, 1, 1)


def test_duplicate_of_evicted_prediction_is_dropped_before_sweep(database):
    reference.ingest_records(
        reference.start_engine(database, MODEL, memory_mb=1e-6), MODEL, [Prediction("a")]
    )
    reference.ingest_records(reference.start_engine(database, MODEL), MODEL, [Prediction("a")])
    assert read_weights(database, "cells", "actual") == {(ALL_PREDICTIONS,): 1}


def test_pending_sweep_holds_evaluation_watermark(database):
    reference.ingest_records(
        reference.start_engine(database, MODEL, memory_mb=1e-6), MODEL, [Prediction("a")]
    )
    engine = reference.start_engine(database, MODEL)
    reference.ingest_records(engine, MODEL, [Label("a", DAY)], live=True)

    def read_watermark():
        with database.read() as connection:
            return evaluations.read_model_progress(connection)[MODEL.name].complete_until

    assert read_watermark() == START_TIME
    list(engine.sweep_shards())
    assert read_watermark() == START_TIME + DAY
    assert read_weights(database, "cells", "actual")[(1,)] == 1


def test_expired_hour_rejects_predictions_and_leaves_labels_unmatched(database):
    engine = reference.start_engine(database, MODEL)
    reference.ingest_records(
        engine, MODEL, [Prediction("old"), Prediction("new", 5 * DAY)], live=True
    )
    evaluate_and_expire(database, engine)
    assert reference.read_totals(database, MODEL)["held"] == 1
    reference.ingest_records(
        engine, MODEL, [Prediction("old"), Label("old", 5 * DAY), Label("new", 5 * DAY)]
    )
    assert read_weights(database, "cells", "actual") == {(ALL_PREDICTIONS,): 2, (1,): 1}
    assert "past the retention" in read_reject_reasons(database)[0]
    assert reference.read_totals(database, MODEL)["waiting"] == 1
    reference.ingest_records(engine, MODEL, [Prediction("newer", 9 * DAY)], live=True)
    assert reference.read_totals(database, MODEL)["unmatched"] == 1


def test_backfill_of_empty_time_range_is_counted(database):
    replay_batch(
        database,
        MODEL,
        reference.make_batch(MODEL, [Prediction("a"), Prediction("b", 9 * DAY), Label("x")]),
    )
    backfill = [Prediction("c", -20 * DAY), Label("c", -20 * DAY + HOUR)]
    replay_batch(database, MODEL, reference.make_batch(MODEL, backfill))
    assert read_weights(database, "ages", "age", "actual") == {(0, ALL_PREDICTIONS): 3, (1, 1): 1}


def test_early_label_is_retained_until_its_prediction_expires(database):
    engine = reference.start_engine(database, MODEL)
    reference.ingest_records(engine, MODEL, [Label("a", 0)], live=True)
    reference.ingest_records(
        engine, MODEL, [Prediction("a", 2 * DAY), Prediction("b", 4 * DAY)], live=True
    )
    evaluate_and_expire(database, engine)
    reference.ingest_records(engine, MODEL, [Label("a", 4 * DAY, actual=0)], live=True)
    assert read_weights(database, "cells", "actual") == {(ALL_PREDICTIONS,): 2, (0,): 1}


def test_label_gap_suspends_expiry_and_delayed_labels_match(database):
    engine = reference.start_engine(database, MODEL)
    reference.ingest_records(engine, MODEL, [Prediction("a"), Prediction("b", 9 * DAY)], live=True)
    gap = Alert(
        MODEL.name, "label_gap", started_at=START_TIME + 2 * DAY, onset=START_TIME + DAY, summary=""
    )
    evaluate_and_expire(database, engine, [gap])
    reference.ingest_records(engine, MODEL, [Label("a", 10 * DAY)], live=True)
    assert read_weights(database, "cells", "actual")[(1,)] == 1


def test_rollback_discards_in_memory_state(database):
    engine = reference.start_engine(database, MODEL)
    batch = reference.make_batch(MODEL, [Prediction("a", version="v")])
    with pytest.raises(KeyboardInterrupt), engine.transaction() as connection:
        engine.ingest_batch(connection, MODEL.name, batch, WALL_CLOCK)
        raise KeyboardInterrupt
    reference.ingest_records(engine, MODEL, [Prediction("a", version="v")])
    assert read_weights(database, "cells", "version") == {("v",): 1}


def test_small_chunks_are_merged(database):
    engine = reference.start_engine(database, MODEL)
    for n in range(20):
        reference.ingest_records(engine, MODEL, [Prediction(f"{n}-{i}") for i in range(40)])
    list(engine.sweep_shards())
    with database.read() as connection:
        assert connection.scalar(select(func.count()).select_from(tables.chunks)) == 8


def test_labels_over_per_item_limit_are_rejected(database):
    engine = reference.start_engine(database, MODEL)
    reference.ingest_records(
        engine, MODEL, [Label("same", n, actual=n % 2) for n in range(MAX_LABELS_PER_ID + 5)]
    )
    assert (
        reference.read_totals(database, MODEL)["rejects"] == len(read_reject_reasons(database)) == 5
    )


def test_versions_over_cardinality_limit_are_counted_as_other(database, monkeypatch):
    monkeypatch.setattr(dictionary, "MAX_NEW_VERSIONS", 1)
    engine = reference.start_engine(database, MODEL)
    values = ["rare", "common", "common", "odd"]
    reference.ingest_records(
        engine,
        MODEL,
        [Prediction(str(n), 0, value) for n, value in enumerate(values)],
    )
    reference.ingest_records(engine, MODEL, [Prediction("later", 0, "new")])
    expected = {("common",): 2, ("other",): 3}
    assert read_weights(database, "cells", "version") == expected


def test_added_segment_field_applies_to_later_predictions_only(database):
    reference.ingest_records(reference.start_engine(database, MODEL), MODEL, [Prediction("before")])
    model = replace(MODEL, segments=("shop",))
    records = [Prediction("after"), Label("before"), Label("after")]
    reference.ingest_records(reference.start_engine(database, model), model, records)
    assert read_weights(database, "segments", "value", "actual") == {
        ("other", ALL_PREDICTIONS): 1,
        ("other", 1): 1,
    }
    assert read_weights(database, "cells", "actual") == {(ALL_PREDICTIONS,): 2, (1,): 2}


def test_worker_continues_after_another_process_adds_segment_field(database):
    engine = reference.start_engine(database, MODEL)
    reference.ingest_records(engine, MODEL, [Prediction("a")])
    reference.start_engine(database, replace(MODEL, segments=("shop",)), shards=[])
    reference.ingest_records(engine, MODEL, [Prediction("a", version="new"), Label("a")])
    assert read_weights(database, "cells", "actual") == {(ALL_PREDICTIONS,): 2, (1,): 2}


def test_restated_label_can_be_corrected(database):
    engine = reference.start_engine(database, MODEL)
    restated = [Label("a", n) for n in range(3 * MAX_LABELS_PER_ID)]
    reference.ingest_records(engine, MODEL, [Prediction("a"), *restated, Label("a", DAY, actual=0)])
    assert read_weights(database, "cells", "actual") == {(ALL_PREDICTIONS,): 1, (0,): 1}
    assert not read_reject_reasons(database)


def test_many_duplicates_in_both_inputs_count_once(database):
    duplicates = [
        Prediction("unknown"),
        Label("unknown"),
    ] * 50_000  # the cross join would exhaust memory
    reference.ingest_records(reference.start_engine(database, MODEL), MODEL, duplicates)
    assert read_weights(database, "cells", "actual") == {(ALL_PREDICTIONS,): 1, (1,): 1}


def test_duplicate_found_by_sweep_is_deleted_from_log(database):
    engine = reference.start_engine(database, MODEL, memory_mb=1e-6)
    for record in [Prediction("a"), Prediction("a", 2 * DAY), Prediction("b", 4 * DAY)]:
        reference.ingest_records(engine, MODEL, [record], live=True)
    evaluate_and_expire(database, engine)
    reference.ingest_records(engine, MODEL, [Label("a", 4 * DAY)], live=True)
    assert read_weights(database, "cells", "actual") == {(ALL_PREDICTIONS,): 2}
    assert reference.read_totals(database, MODEL)["held"] == 1


def test_file_load_does_not_advance_clock_past_kafka_backlog(database):
    with database.write() as connection:
        progress.advance_positions(
            connection, [PositionAdvance(Partition("labels", 0), None, Position(5, "id"))], {}
        )
    replay_batch(
        database, MODEL, reference.make_batch(MODEL, [Prediction("a"), Prediction("b", 50 * DAY)])
    )
    reference.ingest_records(
        reference.start_engine(database, MODEL), MODEL, [Label("a")], live=True
    )
    assert read_weights(database, "ages", "age", "actual")[0, 1] == 1
