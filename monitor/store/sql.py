"""Moves data frames to and from SQL, and builds the upserts that differ between dialects."""

import io
import struct
from collections.abc import Iterable
from typing import Any

import msgspec
import polars as pl
from sqlalchemy import BigInteger, Connection, Select, Table, case, cast, func, select


def build_upsert(connection: Connection, table: Table) -> Any:
    """Return the dialect's INSERT, which has `on_conflict_do_update` and `_do_nothing`."""
    if connection.dialect.name == "sqlite":
        from sqlalchemy.dialects import sqlite

        return sqlite.insert(table)
    from sqlalchemy.dialects import postgresql

    return postgresql.insert(table)


def upsert_rows(connection: Connection, table: Table, rows: list[dict[str, Any]]) -> None:
    """Insert `rows`, updating those whose primary key exists."""
    if rows:
        insert = build_upsert(connection, table)
        values = {name: insert.excluded[name] for name in rows[0] if not table.c[name].primary_key}
        keys = list(table.primary_key)
        connection.execute(insert.on_conflict_do_update(index_elements=keys, set_=values), rows)


def increment_counts(
    connection: Connection, table: Table, model_id: int, frame: pl.DataFrame
) -> None:
    """Add the sums in `frame`, whose keys must be distinct, to the model's rows of `table`."""
    columns = ", ".join(f'"{name}"' for name in frame.columns)
    keys = ", ".join(f'"{column.name}"' for column in table.primary_key)
    sums = [column.name for column in table.columns if not column.primary_key]
    updates = ", ".join(f'"{name}" = {table.name}."{name}" + excluded."{name}"' for name in sums)
    insert = f"INSERT INTO {table.name} (model, {columns})"
    conflict = f"ON CONFLICT ({keys}) DO UPDATE SET {updates}"
    if connection.dialect.name == "sqlite":
        row = f"VALUES ({model_id:d}{', ?' * frame.width})"
        connection.exec_driver_sql(f"{insert} {row} {conflict}", frame.rows())
    else:  # one statement for the whole set
        rows = (
            f"SELECT {model_id:d}, {columns} FROM json_populate_recordset(null::{table.name}, %s)"
        )
        connection.exec_driver_sql(f"{insert} {rows} {conflict}", (frame.write_json(),))


def read_frame(connection: Connection, query: Select[Any], schema: pl.Schema) -> pl.DataFrame:
    """Return the result of `query` as a frame. `schema` lists its columns in order."""
    if connection.dialect.name == "sqlite":
        return _read_by_column(connection, query, schema)
    parts = [pl.DataFrame(schema=schema)]
    with connection.execute(query) as result:
        # Fetch from the driver's cursor: SQLAlchemy's rows would cost more than the query.
        while rows := result.cursor.fetchmany(20_000):
            parts.append(pl.DataFrame(rows, schema, orient="row"))
    return pl.concat(parts, rechunk=True)


def _read_by_column(connection: Connection, query: Select[Any], schema: pl.Schema) -> pl.DataFrame:
    """Read each column as one JSON array, which takes half the time of fetching SQLite rows."""

    def encode_column(column: Any, dtype: pl.DataType) -> Any:
        if dtype == pl.Float64:  # `quote` is exact but slow, and most sums are integers
            integer = cast(column, BigInteger)
            return case((column == integer, integer), else_=func.quote(column))
        return func.json_quote(column) if dtype == pl.String else column

    columns = map(encode_column, query.subquery().c, schema.values())
    texts = connection.execute(select(*map(func.group_concat, columns))).one()
    return pl.DataFrame(
        pl.Series(name, msgspec.json.decode(f"[{text or ''}]"), dtype)
        for (name, dtype), text in zip(schema.items(), texts, strict=True)
    )


def serialize_frames(frames: Iterable[pl.DataFrame | None]) -> bytes:
    """Return `frames` as length-prefixed, LZ4-compressed Arrow IPC streams. None has length 0."""
    parts = [
        b"" if frame is None else frame.write_ipc_stream(None, compression="lz4").getvalue()
        for frame in frames
    ]
    return b"".join(struct.pack("<Q", len(part)) + part for part in parts)


def deserialize_frames(body: bytes) -> list[pl.DataFrame | None]:
    """Return the frames that `serialize_frames` wrote to `body`."""
    stream, frames = io.BytesIO(body), []
    while header := stream.read(8):
        part = stream.read(*struct.unpack("<Q", header))
        frames.append(pl.read_ipc_stream(part) if part else None)
    return frames
