"""Property test: unloading and erasing, in any order, amid batching, restarts and eviction."""

import random

import polars as pl
import pytest

from monitor.app.erasing import erase_ids
from monitor.app.unloading import unload_file
from monitor.config import Config
from monitor.domain.records import Batch
from monitor.ingest import repeat_log
from monitor.join import encode_history
from monitor.join.count_delta import compute_count_delta
from monitor.join.rows import UNDATED, Records
from monitor.store import progress
from monitor.store.database import Database
from monitor.store.mistakes import find_mistakes
from monitor.store.reading import ModelReader
from monitor.util.errors import MonitorError
from tests.join import reference
from tests.join.reference import START_TIME, WALL_CLOCK, Label, Prediction
from tests.join.test_properties import (
    MODEL,
    assert_counts_match_single_batch,
    generate_records,
    split_randomly,
)

CONFIG = Config(models={MODEL.name: MODEL})


def ingest_load(engine, records, fingerprint):
    """Commit `records` as one more batch of the load `fingerprint`, and return its id."""
    batch, model_id = reference.make_batch(MODEL, records), engine.joiners[MODEL.name].model_id
    with engine.transaction() as connection:
        load_id = progress.begin_load(connection, model_id, fingerprint, fingerprint, 0, 0, 0)
        column = pl.lit(load_id, pl.UInt32).alias("load")
        batch = Batch(batch.predictions.with_columns(column), batch.labels.with_columns(column))
        engine.ingest_batch(connection, MODEL.name, batch, WALL_CLOCK, START_TIME)
    engine.enforce_memory_budget()
    return load_id


def compute_expected_totals(records):
    rows, dictionary = encode_history(MODEL, reference.make_batch(MODEL, records))
    rows.labels["known"][rows.labels["ts"] == UNDATED] = START_TIME
    empty = Records(rows.predictions[:0], rows.labels[:0])
    totals = compute_count_delta(empty, rows, dictionary).totals
    return {
        "predictions": sum(isinstance(record, Prediction) for record in records),
        "labels": sum(isinstance(record, Label) for record in records),
        "held": sum(not p.id.startswith("#") for p, _ in reference.resolve_labels(MODEL, records)),
        **{name: totals[name] for name in ("duplicates", "conflicts", "corrections", "rejects")},
    }


def run_random_history(database, seed, memory_mb):
    """Return the records that must be counted, in which an erased id has a new name with "#"."""
    rng, history, unloaded_count = random.Random(seed), [], 0  # of (load id or 0, record)
    engine = reference.start_engine(database, MODEL, memory_mb)
    for step, records in enumerate(split_randomly(rng, generate_records(rng, 300), 14)):
        if len(engine.joiners[MODEL.name].shards) < 8 or rng.random() < 0.2:
            engine = reference.start_engine(database, MODEL, memory_mb)
        if rng.random() < 0.3:
            reference.ingest_records(engine, MODEL, records)
            load_id = 0
        else:  # the batches of a few loads interleave
            load_id = ingest_load(engine, records, f"file {rng.randrange(step, step + 3)}")
        history += [(load_id, record) for record in records]
        if rng.random() < 0.3:
            list(engine.sweep_shards())
        if step % 3 == 1 and (load_ids := sorted({load for load, _ in history} - {0})):
            load_id = rng.choice(load_ids)
            if any(load == load_id and record.id[0] == "#" for load, record in history):
                with pytest.raises(MonitorError, match="were erased"):
                    unload_file(database, CONFIG, load_id)
            else:
                unload_file(database, CONFIG, load_id)
                history = [entry for entry in history if entry[0] != load_id]
                unloaded_count += 1
        if step in (8, 12) and history:
            item_id = rng.choice(history)[1].id
            erase_ids(database, CONFIG, [item_id])
            history = [
                (load, record._replace(id=f"#{step}") if record.id == item_id else record)
                for load, record in history
            ]
    assert unloaded_count
    engine.claim_shards(range(8))
    reference.ingest_records(engine, MODEL, [])
    list(engine.sweep_shards())
    return [record for _, record in history]


@pytest.mark.parametrize(("seed", "memory_mb"), [(0, 100), (1, 0.002)])
def test_counts_equal_those_of_a_history_without_the_unloaded_files(
    database_url, seed, memory_mb, monkeypatch
):
    monkeypatch.setattr(repeat_log, "MIN_MERGED_CHUNKS", 2)
    with Database(database_url) as database:
        records = run_random_history(database, seed + 2 * database.is_shared, memory_mb)
        assert_history_is_counted(database, records)


def assert_history_is_counted(database, records):
    assert_counts_match_single_batch(database, records)
    expected, totals = compute_expected_totals(records), reference.read_totals(database, MODEL)
    assert {name: totals[name] for name in expected} == expected
    with database.read() as connection:
        reader = ModelReader(connection, MODEL)
        errors, cells = find_mistakes(reader), reader.read_table("cells")
    assert sorted(errors.select("id", "version", "country").rows()) == sorted(
        (p.id, p.version, p.segment)
        for p, actual in reference.resolve_labels(MODEL, records)
        if actual not in (None, p.predicted) and p.id[0] != "#"
    )
    assert cells.filter(actual=-1)["items"].min() > 0
