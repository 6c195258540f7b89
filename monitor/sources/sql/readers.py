"""Turns one SQL input into a partition. An offset is the index of a row version in the row log."""

import threading
from collections.abc import Collection, Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from monitor.domain.records import MessageBatch, Partition, Position, PositionAdvance
from monitor.domain.row_log import RowChunk, RowLog
from monitor.sources.sql import table as sql_table
from monitor.sources.sql.changes import find_changes, find_logged_rows
from monitor.sources.sql.pages import (
    NULL_KEY,
    Page,
    compute_key_range,
    deserialize_cursors,
    serialize_cursors,
)
from monitor.sources.sql.scanner import Prefetcher, ScannedPage, ScanScheduler
from monitor.sources.sql.table import SqlTable

TOPIC_ID = "sql"

PollResult = tuple[MessageBatch, PositionAdvance]


def build_message_batch(topic: str, start_offset: int, values: list[Any]) -> MessageBatch:
    """Return `values`, which are JSON, as consecutive messages without a timestamp."""
    offsets = range(start_offset, start_offset + len(values))
    timestamps: Any = np.full(len(values), -1)
    return MessageBatch(Partition(topic, 0), offsets, values, timestamps)


class LiveReader:
    """Reads the row versions that are not in the row log yet. No method waits for the input."""

    def __init__(
        self,
        table: SqlTable,
        row_log: RowLog,
        mapped_columns: Collection[str],
        start: Position | None,
        wakeup: threading.Event,
    ) -> None:
        self._topic, self._row_log = table.topic, row_log
        self._scanner = ScanScheduler(table, row_log, mapped_columns)
        self.prefetcher = Prefetcher(f"sql.{table.topic}", self._scanner.iter_pages, wakeup)
        self._uncommitted: ScannedPage | None = None
        self._saved_times: dict[int, int] | None = None
        # Any other stored position means that another worker or a failover outdated the pages.
        self.valid_starts = {start}
        self.backlog_row_count = 0  # an estimate: the size of the last page, if more follow

    def poll(self, start: Position | None) -> PollResult | None:
        """Return the next page's new rows. They are returned again until they are committed."""
        self.valid_starts = {start}
        for _ in range(2):  # bounded, so that a rescan cannot starve the worker loop
            scanned = self._uncommitted = self._uncommitted or self.prefetcher.pop_item()
            if scanned is None:
                break
            if result := self._compare_page(scanned, start):
                self.valid_starts.add(result[1].new)
                return result
            self.acknowledge()
        return None

    def acknowledge(self) -> None:
        """Drop the page whose rows are now committed. A poll's last page releases the clocks."""
        complete_times = self._uncommitted.complete_times if self._uncommitted else None
        if complete_times and complete_times != self._saved_times:
            self._row_log.save_complete_times(self._topic, complete_times)
            self._saved_times = complete_times
        self._uncommitted = None

    def _compare_page(self, scanned: ScannedPage, start: Position | None) -> PollResult | None:
        page, self.backlog_row_count = scanned.page, 0
        if scanned.key_range is None:
            return None
        chunks = self._row_log.read_overlapping_chunks(self._topic, *scanned.key_range)
        chunks = [chunk for chunk in chunks if chunk.digest_columns[0] == page.cursor_name]
        indexes, added, replaced = find_changes(page, scanned.digest_columns, chunks)
        if not scanned.is_rescan:
            self._scanner.reread_row_count += len(page.rows) - len(indexes)
        if not indexes:
            return None
        self.backlog_row_count = 0 if page.is_last else len(indexes)
        start_offset = read_end_offset(self._row_log, self._topic)
        cursors = page.get_cursors(indexes)
        is_whole_page = len(indexes) == len(page.rows)
        chunk = RowChunk(
            self._topic,
            start_offset + len(indexes),
            len(indexes),
            *(scanned.key_range if is_whole_page else compute_key_range(cursors)),
            serialize_cursors([cursors[0], cursors[-1], scanned.poll_start]),
            scanned.digest_columns,
            added,
            replaced,
        )
        messages = build_message_batch(self._topic, start_offset, page.encode_rows(indexes))
        end = Position(chunk.end_offset, TOPIC_ID)
        return messages, PositionAdvance(messages.partition, start, end, row_chunk=chunk)


class CatchUpReader:
    """Rereads the rows of the chunks after `start`, for a model that is behind.

    A version that has since been updated or deleted is omitted; its successor is in a later chunk.
    """

    backlog_row_count = 0

    def __init__(
        self,
        table: SqlTable,
        row_log: RowLog,
        start: Position | None,
        stop: Position,
        wakeup: threading.Event,
    ) -> None:
        self._table, self._row_log = table, row_log
        self.valid_starts = {start}
        self._result: PollResult | None = None
        read_chunks = partial(self._iter_result, start, stop)
        self.prefetcher = Prefetcher(f"sql.{table.topic}", read_chunks, wakeup)

    def poll(self, start: Position | None) -> PollResult | None:
        """Return the reader's only result, once it is ready."""
        self._result = self._result or self.prefetcher.pop_item()
        return self._result

    def acknowledge(self) -> None:
        """Do nothing: the next poll has another start, and so another reader."""

    def _iter_result(self, start: Position | None, stop: Position) -> Iterator[PollResult]:
        topic = self._table.topic
        start_offset, stop_offset = (
            position.offset if position and position.topic_id == TOPIC_ID else 0
            for position in (start, stop)
        )
        max_rows = sql_table.PAGE_ROWS
        chunks = self._row_log.read_next_chunks(topic, start_offset, stop_offset, max_rows)
        end = Position(chunks[-1].end_offset, TOPIC_ID) if chunks else stop
        chunks = [one for one in chunks if one.digest_columns[0] == self._table.settings.cursor]
        values = [
            value
            for page in self._iter_pages(chunks)
            for value in page.encode_rows(find_logged_rows(page, chunks))
        ]
        messages = build_message_batch(topic, start_offset, values)
        yield messages, PositionAdvance(messages.partition, start, end)

    def _iter_pages(self, chunks: list[RowChunk]) -> Iterator[Page]:
        """Return the pages of the cursor range that covers `chunks`."""
        bounds = [
            cursor
            for chunk in chunks
            if chunk.min_key != NULL_KEY
            for cursor in deserialize_cursors(chunk.cursors)[:2]
        ]
        bounds.sort(key=lambda cursor: (isinstance(cursor, str), cursor))  # as SQLite sorts
        has_nulls = any(chunk.min_key == NULL_KEY for chunk in chunks)
        return chain(
            self._table.iter_tied_pages(None) if has_nulls else (),
            self._table.iter_pages(bounds[0], bounds[-1]) if bounds else (),
        )


def read_end_offset(row_log: RowLog, topic: str) -> int:
    """Return the number of row versions of `topic` that have been committed."""
    chunk = row_log.read_last_chunk(topic)
    return chunk.end_offset if chunk else 0
