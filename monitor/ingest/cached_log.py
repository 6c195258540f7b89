"""One log (predictions or labels) of one shard: stored chunks, the newest also in memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from sqlalchemy import Connection

from monitor.join.index import HotRows, KeySet
from monitor.join.origins import Origins
from monitor.join.rows import Indexes, Keys, Mask, Rows, concat_rows
from monitor.store.chunks import Chunk, ChunkLog
from monitor.store.log_entries import LogEntries
from monitor.store.segment_values import SegmentValues

MAX_MERGED_ROWS = 32_768  # rows
MIN_MERGED_CHUNKS = 4  # chunks
MAX_MERGEABLE_ROWS = 4_096  # rows; merging such chunks would cost more than it saves


class CachedLog:
    """Chunks from `first_hot_number` on are `hot`, and cached in `rows`; others are `cold`."""

    def __init__(self, connection: Connection, chunk_log: ChunkLog, first_hot_number: int) -> None:
        self._chunk_log = chunk_log
        chunks = chunk_log.list_chunks(connection)
        self.cold_chunks = [chunk for chunk in chunks if chunk.number < first_hot_number]
        self.hot_chunks = chunks[len(self.cold_chunks) :]
        self._load_hot_rows(connection)

    @property
    def chunks(self) -> list[Chunk]:
        """Every chunk, oldest first."""
        return self.cold_chunks + self.hot_chunks

    def read_keys(self, connection: Connection, chunks: Sequence[Chunk]) -> Keys:
        """Return the keys of the rows of `chunks`, in order."""
        return self._chunk_log.read_keys(connection, chunks)

    def append(
        self,
        connection: Connection,
        number: int,
        rows: Rows,
        ids: bytes,
        values: SegmentValues,
        origins: Origins | None,
    ) -> None:
        """Write `rows` as the chunk `number`, unless empty. See `ChunkLog.write_chunk`."""
        if len(rows):
            self.hot_chunks.append(
                self._chunk_log.write_chunk(connection, number, rows, ids, values, origins)
            )
            self.rows.append(rows)

    def count_rows_from(self, number: int) -> int:
        """Return the number of rows in the hot chunks numbered `number` or higher."""
        return sum(chunk.size for chunk in self.hot_chunks if chunk.number >= number)

    def find_rows(self, connection: Connection, chunks: Sequence[Chunk], keys: KeySet) -> Rows:
        """Read from the database the rows of `chunks` that have one of `keys`, in order."""
        return concat_rows(
            [self.rows.get_last_rows(0), *self._chunk_log.find_rows(connection, chunks, keys)]
        )

    def read_newest_rows(
        self, connection: Connection, max_rows: int, since: int = 0
    ) -> tuple[list[Chunk], Rows]:
        """Return the newest chunks with rows from `since` (epoch seconds) on, and their rows.

        The last chunk that is added may exceed `max_rows`.
        """
        chunks = [chunk for chunk in self.chunks if chunk.newest >= since]
        newer_row_counts = np.cumsum([0, *(chunk.size for chunk in reversed(chunks))])[:-1]
        chunks = chunks[len(chunks) - int(newer_row_counts.searchsorted(max_rows)) :]
        parts = self._chunk_log.read_rows(connection, chunks)
        return chunks, concat_rows([self.rows.get_last_rows(0), *parts])

    def read_uncoded_values(
        self, connection: Connection, chunks: Sequence[Chunk], row_indexes: Indexes
    ) -> SegmentValues:
        """Return the uncoded values at the ascending `row_indexes` in the rows of `chunks`."""
        starts = np.cumsum([0, *(chunk.size for chunk in chunks)])
        parts = np.split(row_indexes, row_indexes.searchsorted(starts[1:-1]))
        hits = [index for index, part in enumerate(parts) if part.size]
        return self._chunk_log.read_uncoded_values(
            connection, [chunks[i] for i in hits], [parts[i] - starts[i] for i in hits]
        )

    def update_rows(
        self, connection: Connection, chunks: Sequence[Chunk], rows: Rows, is_changed: Mask
    ) -> None:
        """Store `rows`, the rows of `chunks` with the same keys and times, where `is_changed`."""
        start = 0
        for chunk in chunks:
            chunk_rows = slice(start, start := start + chunk.size)
            if is_changed[chunk_rows].any():
                self._chunk_log.update_rows(connection, chunk, rows[chunk_rows])
                if self.hot_chunks and chunk.number >= self.hot_chunks[0].number:
                    hot_rows = self.rows.get_last_rows(self.count_rows_from(chunk.number))
                    hot_rows[: chunk.size] = rows[chunk_rows]

    def evict_chunks(self, max_rows: int) -> None:
        """Evict the oldest hot chunks until at most `max_rows` rows remain in memory."""
        cumulative_sizes = np.cumsum([chunk.size for chunk in reversed(self.hot_chunks)])
        evicted_count = len(self.hot_chunks) - int(cumulative_sizes.searchsorted(max_rows, "right"))
        self.cold_chunks, self.hot_chunks = (
            self.cold_chunks + self.hot_chunks[:evicted_count],
            self.hot_chunks[evicted_count:],
        )
        self.rows.keep_last_rows(self.count_rows_from(0))

    def compact_chunks(self, connection: Connection) -> None:
        """Merge small adjacent hot chunks. Row order is preserved, so `rows` stays valid."""
        merged: list[Chunk] = []
        end = len(self.rows)
        for run in _iter_merge_runs(self.hot_chunks):
            row_count = sum(chunk.size for chunk in run)
            if len(run) >= MIN_MERGED_CHUNKS:
                rows = self.rows.get_last_rows(len(self.rows))[end - row_count : end]
                run = [self._chunk_log.merge_chunks(connection, run, rows)]
            merged += reversed(run)
            end -= row_count
        self.hot_chunks = merged[::-1]

    def rewrite_chunks(
        self,
        connection: Connection,
        chunks: Sequence[Chunk],
        select: Callable[[Rows], Mask],
        on_removed: Callable[[LogEntries], None] | None = None,
    ) -> None:
        """Rewrite each of `chunks` with only the rows that `select` masks.

        `select` may also turn rows into tombstones in place; their ids and values are then erased.
        `on_removed` is called with the other rows of each rewritten chunk.
        """
        replacements: dict[Chunk, list[Chunk]] = {}
        for chunk in chunks:
            (original,) = self._chunk_log.read_rows(connection, [chunk])
            rows = concat_rows([original])
            is_kept = select(rows)
            if is_kept.all() and rows.tobytes() == original.tobytes():
                continue
            kept = None
            if on_removed or is_kept.any():
                (entries,) = self._chunk_log.read_entries(connection, [chunk])
                kept = replace(entries, rows=rows).take(np.flatnonzero(is_kept))
                if on_removed:
                    on_removed(entries.take(np.flatnonzero(~is_kept)))
            self._chunk_log.delete_chunks(connection, [chunk])
            replacements[chunk] = (
                [self._chunk_log.write_entries(connection, chunk.number, kept)] if kept else []
            )
        is_memory_stale = not replacements.keys().isdisjoint(self.hot_chunks)
        for tier in (self.cold_chunks, self.hot_chunks):
            tier[:] = [new for chunk in tier for new in replacements.get(chunk, [chunk])]
        if is_memory_stale:
            self._load_hot_rows(connection)

    def _load_hot_rows(self, connection: Connection) -> None:
        """Rebuild `rows` from the stored hot chunks."""
        self.rows = HotRows(self._chunk_log.layout, self.count_rows_from(0) * 3 // 2)
        for rows in self._chunk_log.read_rows(connection, self.hot_chunks):
            self.rows.append(rows)


def _iter_merge_runs(chunks: Sequence[Chunk]) -> Iterator[list[Chunk]]:
    """Yield the runs of adjacent chunks to merge, newest run first.

    A chunk is merged only with newer chunks that total at least half its size, so a row is
    rewritten a logarithmic number of times.
    """
    run: list[Chunk] = []
    row_count = 0
    for chunk in reversed(chunks):
        if run and (
            chunk.size > min(2 * row_count + 16, MAX_MERGEABLE_ROWS) or row_count > MAX_MERGED_ROWS
        ):
            yield run[::-1]
            run, row_count = [], 0
        run.append(chunk)
        row_count += chunk.size
    yield from [run[::-1]] * bool(run)
