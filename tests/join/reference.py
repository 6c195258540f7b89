"""A slow reference implementation of the counting rules, and helpers that drive the engine."""

from collections import Counter, defaultdict
from operator import attrgetter
from typing import NamedTuple

import polars as pl

from monitor.domain.counts import ALL_PREDICTIONS, TABLE_SHAPES
from monitor.domain.records import LABEL_SCHEMA, WITHDRAWN, Batch, build_prediction_schema
from monitor.ingest.engine import IngestEngine
from monitor.join import encode_history
from monitor.join.count_delta import compute_count_delta
from monitor.join.rows import SHARD_COUNT, UNDATED, Records
from monitor.store.reading import ModelReader
from monitor.util.times import MICROS_PER_SECOND

START_TIME = 1_772_409_600  # a midnight
WALL_CLOCK = START_TIME + 10**8


class Prediction(NamedTuple):
    id: str
    ts: int = 0  # seconds after START_TIME
    version: str = ""
    predicted: int = 1
    score: float | None = 0.9
    weight: float = 1.0
    amount: float = 0.0
    segment: str = "a"
    action: str = ""


class Label(NamedTuple):
    id: str
    ts: int | None = 60
    feed: int = 0
    actual: int = 1


def count_history(model, records):
    """Count `records` in one call of the pure join. Undated labels arrive at START_TIME."""
    rows, names = encode_history(model, make_batch(model, records))
    rows.labels["known"][rows.labels["ts"] == UNDATED] = START_TIME
    return compute_count_delta(Records(rows.predictions[:0], rows.labels[:0]), rows, names).counts


def make_batch(model, records):
    def make_frame(record_type, schema):
        selected = [record for record in records if isinstance(record, record_type)]
        selected = [
            record._replace(
                ts=None if record.ts is None else (START_TIME + record.ts) * MICROS_PER_SECOND
            )
            for record in selected
        ]
        fields = ["segment" if name.startswith("segment_") else name for name in schema]
        return pl.DataFrame(list(map(attrgetter(*fields), selected)), schema, orient="row")

    return Batch(
        make_frame(Prediction, build_prediction_schema(model)), make_frame(Label, LABEL_SCHEMA)
    )


def select_item(model, label, predictions):
    """Return the predictions, of those with the label's id, that the label applies to."""
    time = 0 if label.ts is None else label.ts  # undated labels arrive at START_TIME
    candidates = [
        p for p in predictions if label.ts is None or abs(p.ts - time) <= model.retention_seconds
    ]
    if preceding := [p.ts for p in candidates if p.ts <= time]:
        candidates = [p for p in candidates if p.ts >= max(preceding) - model.retention_seconds]
    return [
        p for p in candidates if p.ts <= min(q.ts for q in candidates) + model.retention_seconds
    ]


def resolve_labels(model, records):
    """Yield each prediction that counts, with its resolved class or None."""
    predictions, labels, last_classes = defaultdict(list), defaultdict(list), {}
    for record in records:
        if isinstance(record, Prediction):
            times = [p.ts for p in predictions[record.id] if p.version == record.version]
            if all(abs(record.ts - ts) > model.retention_seconds for ts in times):
                predictions[record.id].append(record)
        elif last_classes.get(record[:3]) != record.actual:  # a redelivery is no later record
            last_classes[record[:3]] = record.actual
            labels[record.id].append(record)
    for same_id in predictions.values():
        for prediction in same_id:
            newest_by_feed = {}
            for arrival, label in enumerate(labels[prediction.id]):
                if prediction in select_item(model, label, same_id):
                    ts = prediction.ts if label.ts is None else label.ts
                    rank = (model.feeds[label.feed].precedence, ts, arrival, label.actual)
                    newest_by_feed[label.feed] = max(newest_by_feed.get(label.feed, rank), rank)
            ranks = [rank for rank in newest_by_feed.values() if rank[-1] != WITHDRAWN]
            yield prediction, max(ranks)[-1] if ranks else None


def compute_expected_cells(model, records):
    """Return the `cells` table of `records`, in the format of `flatten_table`."""
    cells = Counter()
    for prediction, actual in resolve_labels(model, records):
        start = (START_TIME + prediction.ts) // model.window * model.window
        action = prediction.action if model.actions else ""
        for column in [ALL_PREDICTIONS] + [actual] * (actual is not None):
            sums = (
                1,
                prediction.weight,
                prediction.weight**2,
                prediction.weight * abs(prediction.amount),
                (prediction.weight * prediction.amount) ** 2,
            )
            for name, value in zip(TABLE_SHAPES["cells"].sums, sums, strict=True):
                cells[start, prediction.version, action, prediction.predicted, column, name] += (
                    value
                )
    return {key: value for key, value in cells.items() if value}


def flatten_table(frame, table_name):
    """Return a count table as {(*keys, column): sum}, without zero sums."""
    shape = TABLE_SHAPES[table_name]
    keys = [key for key in shape.keys if key in frame]
    rows = frame.group_by(keys).sum().iter_rows(named=True)
    return {
        (*(row[key] for key in keys), column): row[column]
        for row in rows
        for column in shape.sums
        if row[column]
    }


def read_counts(database, model, table_name="cells", **query_options):
    with database.read() as connection:
        return flatten_table(
            ModelReader(connection, model).read_table(table_name, **query_options), table_name
        )


def read_totals(database, model):
    with database.read() as connection:
        return ModelReader(connection, model).read_totals()


def start_engine(database, model, memory_mb=100, shards=range(SHARD_COUNT)):
    engine = IngestEngine(database, [model], memory_mb)
    engine.claim_shards(shards)
    return engine


def ingest_records(engine, model, records, live=False):
    """Commit `records` as one batch, as a backfill unless `live`, and enforce the budget."""
    batch = make_batch(model, records)
    with engine.transaction() as connection:
        engine.ingest_batch(connection, model.name, batch, WALL_CLOCK, None if live else START_TIME)
        engine.advance_clock(connection, model.name)
    engine.enforce_memory_budget()
