"""Stores the row log of the SQL inputs, and how far each input lets the event clocks advance."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, LargeBinary, Select, literal, select

from monitor.domain.row_log import RowChunk
from monitor.store.database import Database
from monitor.store.sql import upsert_rows
from monitor.store.tables import complete_times, models, row_chunks

_COLUMNS = row_chunks.c[RowChunk._fields]


class StoredRowLog:
    """Implements `RowLog`. Chunks are inserted by `progress.advance_positions`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def read_last_chunk(self, topic: str) -> RowChunk | None:
        no_digests = (literal(b"", LargeBinary).label(name) for name in ("added", "replaced"))
        query = select(*list(_COLUMNS)[:-2], *no_digests).order_by(row_chunks.c.end_offset.desc())
        return next(iter(self._read_chunks(topic, query.limit(1))), None)

    def read_overlapping_chunks(self, topic: str, min_key: int, max_key: int) -> list[RowChunk]:
        overlaps = row_chunks.c.max_key >= min_key, row_chunks.c.min_key <= max_key
        return self._read_chunks(topic, select(*_COLUMNS).where(*overlaps))

    def read_next_chunks(self, topic: str, start: int, stop: int, max_rows: int) -> list[RowChunk]:
        end_offset = row_chunks.c.end_offset
        query = select(*_COLUMNS).where(end_offset > start, end_offset <= stop).order_by(end_offset)
        chunks = self._read_chunks(topic, query.where(end_offset <= start + max_rows))
        return chunks or self._read_chunks(topic, query.limit(1))

    def read_newest_times(self) -> dict[int, int]:
        with self._database.read() as connection:
            rows = connection.execute(select(models.c.id, models.c.newest))
            return {row.id: row.newest for row in rows}

    def save_complete_times(self, topic: str, event_times: Mapping[int, int]) -> None:
        rows = [
            {"model": model_id, "topic": topic, "event_time": event_time}
            for model_id, event_time in sorted(event_times.items())
        ]
        with self._database.write() as connection:
            upsert_rows(connection, complete_times, rows)

    def _read_chunks(self, topic: str, query: Select[Any]) -> list[RowChunk]:
        with self._database.read() as connection:
            rows = connection.execute(query.where(row_chunks.c.topic == topic))
            return [RowChunk._make(row) for row in rows]


def read_complete_times(connection: Connection) -> dict[tuple[int, str], int]:
    """Return the event time (epoch seconds) up to which each (model id, SQL topic) is complete."""
    rows = connection.execute(select(complete_times))
    return {(row.model, row.topic): row.event_time for row in rows}
