"""The join log: each shard's predictions and labels, as numbered, compressed chunks of rows."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import zstandard
from sqlalchemy import Connection, bindparam, delete, select, update

from monitor.join.dictionary import DictionaryEncoder
from monitor.join.index import KeySet
from monitor.join.origins import NO_LOAD, ORIGIN_DTYPE, Origins, make_origins
from monitor.join.rows import LABEL_DTYPE, Indexes, Keys, Rows, concat_rows, get_event_times
from monitor.store.log_entries import LogEntries
from monitor.store.segment_values import SegmentValues, parse_values, serialize_values
from monitor.store.tables import chunks
from monitor.util.errors import MonitorError

PREDICTIONS, LABELS = 0, 1  # the two kinds, in the order of `Records`
REPEAT_KINDS = (2, 3)  # of the dropped predictions and labels
CHUNK_FORMAT = 2  # in format 1, predictions have no action, and their segment codes have 16 bits
_KEY_BYTES = 8
# Where each byte of a format 1 prediction, after its key, is in the current layout.
_FORMAT_1_OFFSETS = np.array([*range(35), *(37 + 4 * (i // 2) + i % 2 for i in range(220))])
_MAX_ROWS_PER_QUERY = 500_000
# Ids and byte planes gain little from a search for matches, and much from entropy coding.
_FAST_COMPRESSION = zstandard.ZstdCompressionParameters(
    strategy=zstandard.STRATEGY_FAST, window_log=17, hash_log=8, min_match=7
)


class Chunk(NamedTuple):
    """A stored chunk's metadata. `size` is in rows; `oldest` and `newest` are epoch seconds."""

    id: int
    number: int
    size: int
    oldest: int
    newest: int


class ChunkLog:
    """Reads and writes the chunks of one kind in one shard."""

    def __init__(self, model_id: int, shard: int, kind: int, layout: np.dtype[np.void]) -> None:
        self._log_key = {"model": model_id, "shard": shard, "kind": kind}
        self.layout = layout

    def list_chunks(self, connection: Connection) -> list[Chunk]:
        """Return every chunk's metadata by `number`. Raises MonitorError for an unknown format."""
        query = select(*chunks.c[Chunk._fields], chunks.c.format).filter_by(**self._log_key)
        rows = connection.execute(query.order_by(chunks.c.number)).all()
        if any(row.format > CHUNK_FORMAT for row in rows):
            raise MonitorError("the join log was written by a newer release; upgrade this one")
        return [Chunk(*row[:-1]) for row in rows]

    def write_chunk(
        self,
        connection: Connection,
        number: int,
        rows: Rows,
        ids: bytes,
        values: SegmentValues,
        origins: Origins | None,
    ) -> Chunk:
        """Compress and insert non-empty `rows`, with their ids and uncoded segment values.

        `ids` is from `serialize_ids`. Both it and `values` are empty for labels. `origins` may be
        None for the rows of one batch that has no load and no stored repeats.
        """
        times = get_event_times(rows)
        metadata = {"size": len(rows), "oldest": int(times.min()), "newest": int(times.max())}
        blobs = {"keys": rows["key"].tobytes(), "body": _encode_body(rows), "ids": _compress(ids)}
        columns = {**self._log_key, **metadata, **blobs, "number": number, "format": CHUNK_FORMAT}
        columns["segment_values"] = serialize_values(values)
        columns["origins"] = None if origins is None else _encode_origins(origins)
        return Chunk(connection.execute(_INSERT, columns).scalar_one(), number, **metadata)

    def write_entries(self, connection: Connection, number: int, entries: LogEntries) -> Chunk:
        """Insert non-empty `entries` as the chunk `number`."""
        ids = b"" if entries.ids is None else serialize_ids(entries.ids)
        return self.write_chunk(
            connection, number, entries.rows, ids, entries.values, entries.origins
        )

    def read_entries(
        self, connection: Connection, selected_chunks: Sequence[Chunk]
    ) -> Iterator[LogEntries]:
        """Yield the whole content of each of `selected_chunks`, in order."""
        columns = ("keys", "body", "format", "ids", "segment_values", "origins")
        for chunk, keys, body, chunk_format, ids, values, origins in _fetch_blobs(
            connection, selected_chunks, *columns
        ):
            yield LogEntries(
                self._decode_rows(_decode_keys(keys), body, chunk_format, slice(None)),
                _decode_origins(chunk, origins),
                None if self.layout == LABEL_DTYPE else parse_ids(zstandard.decompress(ids)),
                parse_values([values], [np.arange(chunk.size)]),
            )

    def read_origins(
        self, connection: Connection, selected_chunks: Sequence[Chunk]
    ) -> Iterator[Origins]:
        """Yield the origins of the rows of each of `selected_chunks`, in order."""
        for chunk, blob in _fetch_blobs(connection, selected_chunks, "origins"):
            yield _decode_origins(chunk, blob)

    def merge_chunks(self, connection: Connection, run: Sequence[Chunk], rows: Rows) -> Chunk:
        """Replace the adjacent chunks `run`, whose rows are `rows`, by one chunk."""
        blobs = _fetch_blobs(connection, run, "ids", "segment_values", "origins")
        _, ids, values, origins = zip(*blobs, strict=True)
        self.delete_chunks(connection, run)
        return self.write_chunk(
            connection,
            run[0].number,
            rows,
            b"".join(map(zstandard.decompress, ids)),
            parse_values(values, [np.arange(chunk.size) for chunk in run]),
            concat_rows(list(map(_decode_origins, run, origins))),
        )

    def update_rows(self, connection: Connection, chunk: Chunk, rows: Rows) -> None:
        """Overwrite the rows of `chunk` with `rows`, which must have the same keys and times."""
        statement = update(chunks).filter_by(id=chunk.id)
        connection.execute(statement.values(body=_encode_body(rows), format=CHUNK_FORMAT))

    def delete_chunks(self, connection: Connection, selected_chunks: Sequence[Chunk]) -> None:
        if selected_chunks:
            connection.execute(_DELETE, [{"chunk": chunk.id} for chunk in selected_chunks])

    def read_rows(self, connection: Connection, selected_chunks: Sequence[Chunk]) -> Iterator[Rows]:
        """Yield the rows of each of `selected_chunks`, in order."""
        blobs = _fetch_blobs(connection, selected_chunks, "keys", "body", "format")
        for _, keys, body, chunk_format in blobs:
            yield self._decode_rows(_decode_keys(keys), body, chunk_format, slice(None))

    def find_rows(
        self, connection: Connection, selected_chunks: Sequence[Chunk], keys: KeySet
    ) -> Iterator[Rows]:
        """Yield the rows that have one of `keys`. Only chunks with a match are decompressed."""
        for group in group_chunks(selected_chunks):
            stored_keys = self.read_keys(connection, group)
            hits = locate_keys(group, stored_keys, keys)
            starts = dict(zip(group, accumulate((c.size for c in group), initial=0), strict=False))
            for chunk, body, chunk_format in _fetch_blobs(connection, list(hits), "body", "format"):
                row_keys = stored_keys.take(hits[chunk] + starts[chunk])
                yield self._decode_rows(row_keys, body, chunk_format, hits[chunk])

    def read_keys(self, connection: Connection, selected_chunks: Sequence[Chunk]) -> Keys:
        """Return the keys of the rows of `chunks`, in order."""
        return _decode_keys(
            b"".join(blob for _, blob in _fetch_blobs(connection, selected_chunks, "keys"))
        )

    def read_ids(self, connection: Connection, selected_chunks: Sequence[Chunk]) -> Iterator[bytes]:
        """Yield the id text of each of `selected_chunks`, in the format of `serialize_ids`."""
        for _, ids in _fetch_blobs(connection, selected_chunks, "ids"):
            yield zstandard.decompress(ids)

    def read_uncoded_values(
        self,
        connection: Connection,
        selected_chunks: Sequence[Chunk],
        row_indexes: Sequence[Indexes],
    ) -> SegmentValues:
        """Return what `write_chunk` got as `values`, for the rows `row_indexes[i]` of chunk i."""
        blobs = [blob for _, blob in _fetch_blobs(connection, selected_chunks, "segment_values")]
        return parse_values(blobs, row_indexes)

    def read_segment_values(
        self,
        connection: Connection,
        selected_chunks: Sequence[Chunk],
        row_indexes: Sequence[Indexes],
        rows: Rows,
        dictionary: DictionaryEncoder,
    ) -> pl.DataFrame:
        """Return the real segment values of the rows `row_indexes[i]` of chunk i, in order.

        `rows` are those rows. There is a column for each of the model's `segments`: Float64 (null
        if missing) for a numeric field, and otherwise String ("" if missing, null if not recorded).
        """
        uncoded, columns = self.read_uncoded_values(connection, selected_chunks, row_indexes), {}
        for field in dictionary.model.segments:
            dtype = pl.Float64 if field in dictionary.model.numeric_segments else pl.String
            column = dictionary.decode_segment(field, rows).cast(dtype, strict=False)
            if field in uncoded:
                column = uncoded[field].cast(dtype, strict=False).fill_null(column)
            columns[field] = column
        return pl.DataFrame(columns)

    def _decode_rows(
        self, keys: Keys, body: bytes, chunk_format: int, selection: Indexes | slice
    ) -> Rows:
        """Decode the rows `selection` of a chunk's `body`; `keys` are the keys of those rows.

        A field that was added to the layout after the chunk was written is zero.
        """
        width, data = body[0], zstandard.decompress(body[1:])
        planes = np.frombuffer(data, np.uint8).reshape(width, -1)
        rows = np.zeros(len(keys), self.layout)
        raw = rows.view(np.uint8).reshape(len(rows), -1)[:, _KEY_BYTES:]
        if chunk_format == 1 and self.layout != LABEL_DTYPE:
            offsets = _FORMAT_1_OFFSETS[raw.shape[1] > _FORMAT_1_OFFSETS][:width]
            raw[:, offsets] = planes[: len(offsets), selection].T
        else:
            raw[:, :width] = planes[: raw.shape[1], selection].T
        rows["key"] = keys
        return rows


def serialize_ids(ids: pl.Series) -> bytes:
    """Serialise `ids` as NUL-terminated UTF-8, so that two results can be concatenated."""
    return bytes(ids.str.join("\0").cast(pl.Binary).item()) + b"\0" * bool(len(ids))


def parse_ids(text: bytes) -> pl.Series:
    """Parse the output of `serialize_ids`."""
    return pl.Series([text.decode()]).str.split("\0")[0].head(-1)  # type: ignore[no-any-return]


_INSERT = chunks.insert().returning(chunks.c.id)
_DELETE = delete(chunks).where(chunks.c.id == bindparam("chunk"))


def _compress(data: bytes) -> bytes:
    return zstandard.ZstdCompressor(compression_params=_FAST_COMPRESSION).compress(data)


def _encode_body(rows: Rows) -> bytes:
    """Compress `rows` without their keys, with byte i of every row stored contiguously."""
    planes = rows.view(np.uint8).reshape(len(rows), -1)[:, _KEY_BYTES:].T
    return bytes([len(planes)]) + _compress(planes.tobytes())


def _encode_origins(origins: Origins) -> bytes:
    """Compress `origins` as runs of (first row, load id, sequence minus row index)."""
    load_ids, offsets = origins["load"], origins["sequence"] - np.arange(len(origins))
    is_start = np.ones(len(origins), np.bool_)
    is_start[1:] = (load_ids[1:] != load_ids[:-1]) | (offsets[1:] != offsets[:-1])
    starts = np.flatnonzero(is_start)
    runs = np.stack([starts, load_ids[starts], offsets[starts]]).astype("<i8")
    return zstandard.compress(runs.tobytes(), 1)


def _decode_origins(chunk: Chunk, blob: bytes | None) -> Origins:
    if blob is None:
        return make_origins(NO_LOAD, chunk.number, np.arange(chunk.size))
    starts, load_ids, offsets = np.frombuffer(zstandard.decompress(blob), "<i8").reshape(3, -1)
    lengths = np.diff(starts, append=chunk.size)
    origins = np.empty(chunk.size, ORIGIN_DTYPE)
    origins["load"] = np.repeat(load_ids, lengths)
    origins["sequence"] = np.repeat(offsets, lengths) + np.arange(chunk.size)
    return origins


def _decode_keys(blob: bytes) -> Keys:
    return np.frombuffer(blob, "<u8")


def locate_keys(group: Sequence[Chunk], stored_keys: Keys, keys: KeySet) -> dict[Chunk, Indexes]:
    """Return the row indexes of `keys` in each chunk that has any. `stored_keys` are `group`'s."""
    matches = keys.find_members(stored_keys)
    starts = np.cumsum([0, *(chunk.size for chunk in group[:-1])])
    parts = zip(group, starts, np.split(matches, matches.searchsorted(starts[1:])), strict=True)
    return {chunk: indexes - start for chunk, start, indexes in parts if indexes.size}


def group_chunks(selected_chunks: Sequence[Chunk]) -> Iterator[list[Chunk]]:
    """Yield consecutive groups of `selected_chunks`, each small enough for one query."""
    group: list[Chunk] = []
    row_count = 0
    for chunk in selected_chunks:
        group.append(chunk)
        row_count += chunk.size
        if row_count >= _MAX_ROWS_PER_QUERY or len(group) >= 500:
            yield group
            group, row_count = [], 0
    yield from [group] * bool(group)


def _fetch_blobs(
    connection: Connection, selected_chunks: Sequence[Chunk], *columns: str
) -> Iterator[tuple[Any, ...]]:
    """Yield (chunk, *blob columns) for `selected_chunks` in order, with one query per group."""
    for group in group_chunks(selected_chunks):
        query = select(chunks.c.id, *chunks.c[columns]).where(
            chunks.c.id.in_(chunk.id for chunk in group)
        )
        blobs_by_id = {row[0]: row[1:] for row in connection.execute(query)}
        for chunk in group:
            yield chunk, *blobs_by_id[chunk.id]
