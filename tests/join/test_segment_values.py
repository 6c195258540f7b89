"""Which segment values get count rows of their own, and the real values in the join log."""

import random
from collections import Counter

import polars as pl
import pytest
from msgspec.structs import replace

from monitor.config import Model
from monitor.config.base import Duration
from monitor.domain.counts import ALL_PREDICTIONS, MIN_PUBLIC_ITEM_COUNT, OTHER
from monitor.join import segment_statistics
from monitor.store.database import Database
from monitor.store.mistakes import find_mistakes
from monitor.store.reading import ModelReader
from monitor.util.times import DAY, HOUR
from tests.join import reference
from tests.join.reference import START_TIME, WALL_CLOCK, Label, Prediction

MODEL = Model(horizon=Duration(30 * DAY), segments=("shop",), max_segment_values=5)


@pytest.fixture
def database(tmp_path):
    with Database(f"sqlite:///{tmp_path}/m.db") as database:
        yield database


def build_predictions(day, item_counts, hour=0, **fields):
    return [
        Prediction(f"{day}/{hour}/{shop}/{index}", day * DAY + hour * HOUR, segment=shop, **fields)
        for shop, item_count in item_counts.items()
        for index in range(item_count)
    ]


def read_day(database, day, actual=ALL_PREDICTIONS):
    start = START_TIME + day * DAY
    counts = reference.read_counts(
        database, MODEL, "segments", start=start, end=start + DAY, by=["value"], actual=actual
    )
    return {value: total for (value, column), total in counts.items() if column == "weight"}


def read_mistakes(database, model=MODEL):
    with database.read() as connection:
        return find_mistakes(ModelReader(connection, model))


@pytest.mark.parametrize("memory_mb", [100, 0.0001])
def test_earlier_items_are_recounted_when_value_reaches_minimum(database, memory_mb):
    engine = reference.start_engine(database, MODEL, memory_mb)
    first_day = build_predictions(0, {"rare": MIN_PUBLIC_ITEM_COUNT - 1, "single": 1})
    reference.ingest_records(engine, MODEL, [*first_day, Label(first_day[0].id)])
    list(engine.sweep_shards())
    assert read_day(database, 0) == {OTHER: MIN_PUBLIC_ITEM_COUNT}

    engine = reference.start_engine(database, MODEL, memory_mb)
    reference.ingest_records(engine, MODEL, build_predictions(3, {"rare": 1}))
    list(engine.sweep_shards())
    assert read_day(database, 0) == {"rare": MIN_PUBLIC_ITEM_COUNT - 1, OTHER: 1}
    assert read_day(database, 0, actual=1) == read_day(database, 3) == {"rare": 1}

    reference.ingest_records(engine, MODEL, [Label(first_day[0].id, DAY, actual=0)])
    list(engine.sweep_shards())
    assert (read_day(database, 0, actual=1), read_day(database, 0, actual=0)) == ({}, {"rare": 1})


def test_rotating_values_replace_old_ones(database):
    engine = reference.start_engine(database, MODEL)
    for day in range(8):
        item_counts = {f"{day}.0": 40, f"{day}.1": 30}
        reference.ingest_records(engine, MODEL, build_predictions(day, item_counts))
        assert read_day(database, day) == item_counts


def test_values_are_ranked_by_volume_amount_and_errors(database):
    engine = reference.start_engine(database, MODEL)
    for day in range(2):
        records = build_predictions(day, {f"shop{index}": 60 + 10 * index for index in range(8)})
        records += build_predictions(day, {"costly": 20}, amount=500.0)
        missed = build_predictions(day, {"missed": 20}, predicted=0)
        records += missed + [Label(item.id, item.ts + 60) for item in missed]
        reference.ingest_records(engine, MODEL, records)
    assert read_day(database, 1).keys() == {"costly", "missed", "shop7", "shop6", OTHER}

    reference.ingest_records(engine, MODEL, build_predictions(1, {"burst": 900}, hour=12))
    assert read_day(database, 1)["burst"] == 900


def test_workers_share_the_limit_and_counts_add_up(database_url):
    rng = random.Random(5)
    with Database(database_url) as database:
        workers = [
            reference.start_engine(database, MODEL, 0.01, shards)
            for shards in (range(4), range(4, 8))
        ]
        records = []
        for step in range(6):
            item_counts = {f"shop{rng.randrange(12)}": rng.randrange(90) for _ in range(6)}
            records += (batch := build_predictions(step // 3, item_counts, hour=step))
            labels = [Label(item.id, 2 * DAY, actual=0) for item in rng.sample(records, 30)]
            reference.ingest_records(workers[step % 2], MODEL, batch + labels)
        for worker in workers * 2:  # one worker's recount can select a value for the other
            reference.ingest_records(worker, MODEL, [])
            list(worker.sweep_shards())
        for day in range(2):
            expected = Counter(item.segment for item in records if item.ts // DAY == day)
            counts = read_day(database, day)
            del counts[OTHER]
            assert 0 < len(counts) <= MODEL.max_segment_values
            assert counts == {shop: expected[shop] for shop in counts}
        keys = ["predicted", "actual"]
        totals = reference.read_counts(database, MODEL, "ages", by=keys)
        assert reference.read_counts(database, MODEL, "segments", by=keys) == totals
        hourly = reference.read_counts(database, MODEL, "segment_hours", by=["value"])
        assert hourly == reference.read_counts(
            database, MODEL, "segments", by=["value"], actual=ALL_PREDICTIONS
        )


def test_unique_values_get_no_rows_but_survive_compaction_and_expiry(database, monkeypatch):
    monkeypatch.setattr(segment_statistics, "MAX_ENTRIES", 50)
    engine, expected = reference.start_engine(database, MODEL), {}
    for step in range(6):
        values = {f"é{step}.{index}@example.com": 1 for index in range(40)} | {"": 1, OTHER: 1}
        predictions = build_predictions(step % 2 * 10, values, hour=step, predicted=0)
        labels = [Label(item.id, item.ts + 20 * DAY) for item in predictions]
        reference.ingest_records(engine, MODEL, predictions + labels)
        expected |= {item.id: item.segment for item in predictions if step % 2}
    list(engine.sweep_shards())
    engine.expire_join_state(WALL_CLOCK, force=True, as_of=START_TIME + 50 * DAY)
    assert read_day(database, 10) == {OTHER: len(expected)}
    assert dict(read_mistakes(database).select("id", "shop").rows()) == expected


def test_statistics_keep_the_most_important_values(monkeypatch):
    monkeypatch.setattr(segment_statistics, "MAX_ENTRIES", 3)
    statistics = segment_statistics.ValueStatistics()
    for hashes in ([-9, -9, -1], [-4, -2, -9, -4, -4], [-7, -1, -3]):
        entries = segment_statistics.create_entries(hashes)
        entries["items"] = entries["volume"] = 1
        statistics.add_entries(entries)
    assert len(statistics.entries) == 3
    assert {(-9, 3), (-4, 3)} < set(statistics.entries[["hash", "items"]].tolist())


def test_numeric_field_has_values_but_no_rows(database):
    model = replace(MODEL, numeric_segments=("shop",))
    records = [Prediction("a", segment=2.5), Prediction("b", segment=None)]
    records += [Label("a", actual=0), Label("b", actual=0)]
    reference.ingest_records(reference.start_engine(database, model), model, records)
    values = read_mistakes(database, model).sort("id")["shop"]
    assert (values.dtype, values.to_list()) == (pl.Float64, [2.5, None])
    assert not read_day(database, 0)
