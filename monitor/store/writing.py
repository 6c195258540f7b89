"""Writes one model's counts, journal, dictionary and event clock."""

from collections import Counter
from collections.abc import Callable, Sequence

import msgspec
from sqlalchemy import Connection, case, delete, or_, select, update

from monitor.config import Model
from monitor.domain.counts import TABLE_SHAPES, Counts
from monitor.domain.lateness import count_late_predictions
from monitor.domain.watermark import Watermarks
from monitor.join.dictionary import DictionaryEncoder, DictionaryEntry
from monitor.store import lateness, losses, tables
from monitor.store.reading import ModelReader, read_ingest_timeline
from monitor.store.sql import deserialize_frames, increment_counts, serialize_frames
from monitor.store.tables import journal, models

JOURNAL_LENGTH = 256  # revisions; a `CountsCache` further behind reloads the tables


def lock_model(connection: Connection, model_id: int) -> None:
    """Lock the model's row until the transaction ends."""
    connection.execute(select(models.c.id).where(models.c.id == model_id).with_for_update())


def add_counts(connection: Connection, model_id: int, counts: Counts, totals: Counter[str]) -> None:
    """Add `counts` and `totals` under a new revision, and append `counts` to the journal.

    Each key of `counts` must occur in one row only.
    """
    new_totals = {name: models.c[name] + amount for name, amount in totals.items()}
    statement = update(models).where(models.c.id == model_id)
    statement = statement.returning(
        *models.c["revision", "window_seconds", "clock", "prediction_watermark"]
    )
    row = connection.execute(statement.values(revision=models.c.revision + 1, **new_totals)).one()
    revision, window_seconds, clock, prediction_watermark = row
    late_counts = count_late_predictions(counts.cells, window_seconds, clock, prediction_watermark)
    if late_counts is not None:
        lateness.add_late_predictions(connection, model_id, late_counts, clock)
    frames = {name: frame for name, frame in counts.get_frames().items() if frame.height}
    for name, frame in frames.items():
        increment_counts(connection, tables.counts[name], model_id, frame)
    body = serialize_frames(frames.get(name) for name in TABLE_SHAPES)
    connection.execute(journal.insert(), {"model": model_id, "revision": revision, "body": body})
    if revision % 16 == 0:
        trim_journal(connection, model_id, revision - JOURNAL_LENGTH)


def trim_journal(connection: Connection, model_id: int, revision: int) -> None:
    """Delete the model's journal rows up to and including `revision`."""
    connection.execute(
        delete(journal).filter_by(model=model_id).where(journal.c.revision <= revision)
    )


def read_journal(connection: Connection, model_id: int, after_revision: int) -> list[Counts]:
    """Return the count deltas that the journal still has after `after_revision`, oldest first."""
    query = (
        select(journal.c.body).filter_by(model=model_id).where(journal.c.revision > after_revision)
    )
    deltas = map(deserialize_frames, connection.scalars(query.order_by(journal.c.revision)))
    return [
        Counts(
            **{
                name: frame
                for name, frame in zip(TABLE_SHAPES, frames, strict=True)
                if frame is not None
            }
        )
        for frames in deltas
    ]


def read_segment_fields(connection: Connection, model_id: int) -> list[str]:
    """Return the names of the model's segment fields, in their stored order."""
    query = select(models.c.segment_fields).where(models.c.id == model_id)
    return connection.scalar(query) or []


def read_dictionary(
    connection: Connection, model: Model, model_id: int, fields: Sequence[str]
) -> DictionaryEncoder:
    """Return the model's stored dictionaries. `fields` is from `read_segment_fields`."""
    dictionary = DictionaryEncoder(model, fields)
    dictionary.add_entries(_read_dictionary_entries(connection, model_id))
    return dictionary


def _read_dictionary_entries(connection: Connection, model_id: int) -> list[DictionaryEntry]:
    query = select(*tables.names.c[DictionaryEntry._fields]).filter_by(model=model_id)
    return [
        DictionaryEntry(*row) for row in connection.execute(query.order_by(tables.names.c.code))
    ]


def extend_dictionary(
    connection: Connection,
    model_id: int,
    dictionary: DictionaryEncoder,
    create_entries: Callable[[], Sequence[DictionaryEntry]],
) -> None:
    """Lock the model, bring `dictionary` up to date, then add and store `create_entries()`."""
    lock_model(connection, model_id)  # another worker may add the same values
    dictionary.add_entries(_read_dictionary_entries(connection, model_id))
    if entries := create_entries():
        rows = [{"model": model_id, **entry._asdict()} for entry in entries]
        connection.execute(tables.names.insert(), rows)
        dictionary.add_entries(entries)


def read_watermarks(connection: Connection, model_id: int, *, lock: bool = False) -> Watermarks:
    """Return the model's watermarks. With `lock`, lock its row until the transaction ends."""
    query = select(models.c.watermarks).where(models.c.id == model_id)
    query = query.with_for_update() if lock else query
    return msgspec.json.decode(connection.execute(query).scalar_one(), type=Watermarks)


def record_consumed(
    connection: Connection, model_id: int, record_counts: Counter[str], watermarks: Watermarks
) -> None:
    """Add `record_counts` to the totals and store `watermarks`, without advancing the clock."""
    values = {name: models.c[name] + amount for name, amount in record_counts.items()} | {
        "newest": watermarks.records.time,
        "newest_prediction": watermarks.predictions.time,
        "watermarks": msgspec.json.encode(watermarks).decode(),
    }
    connection.execute(update(models).where(models.c.id == model_id).values(values))


def advance_clock(connection: Connection, model: Model, model_id: int, limit: int | None) -> None:
    """Move the clock and the prediction watermark to the newest accepted times.

    Neither passes `limit` (epoch seconds), and neither moves back.
    """
    targets = {
        column: newest if limit is None else case((newest < limit, newest), else_=limit)
        for column, newest in (
            (models.c.clock, models.c.newest),
            (models.c.prediction_watermark, models.c.newest_prediction),
        )
    }
    is_behind = or_(*(column < target for column, target in targets.items()))
    values = {
        column: case((column < target, target), else_=column) for column, target in targets.items()
    }
    statement = update(models).where(models.c.id == model_id, is_behind)
    if connection.execute(statement.values(values)).rowcount:
        update_settled_boundary(connection, model, model_id)


def update_settled_boundary(connection: Connection, model: Model, model_id: int) -> None:
    """Store the time before which windows are past the horizon, for the SQL views."""
    boundary = read_ingest_timeline(connection, model_id).get_settled_boundary(model)
    connection.execute(
        update(models).where(models.c.id == model_id).values(settled_before=boundary)
    )


def update_view_state(connection: Connection, model: Model, model_id: int) -> None:
    """Recompute all that the SQL views derive from the horizon, the label gaps and the losses."""
    update_settled_boundary(connection, model, model_id)
    timeline = ModelReader(connection, model, model_id).timeline
    losses.update_affected_intervals(connection, model, model_id, timeline)


def publish_losses(connection: Connection, model: Model, model_id: int) -> None:
    """Make changed losses visible to the SQL views and, by a new revision, to the evaluator."""
    add_counts(connection, model_id, Counts(), Counter())
    update_view_state(connection, model, model_id)
