"""The implementation of `Source` for SQL inputs, alone or beside the topics of another source."""

import threading
import time
from collections.abc import Collection, Iterable, Mapping

from monitor.domain.records import MessageBatch, Partition, Position, PositionAdvance
from monitor.domain.row_log import RowLog
from monitor.sources.protocol import Source
from monitor.sources.sql.readers import (
    TOPIC_ID,
    CatchUpReader,
    LiveReader,
    PollResult,
    read_end_offset,
)
from monitor.sources.sql.table import SqlTable

BUSY_TIMEOUT_SECONDS = 0.02  # the other source's poll timeout while SQL rows are ready


class SqlSource:
    """Reads each of `tables` as a topic with one partition, and other topics from `other_source`.

    A failing or slow table raises nothing: it yields no rows, and `get_paused_topics` names it.
    `mapped_columns` has the columns that the config reads, by topic. A poll returns at most one
    page of each table, whatever `max_records` is.
    """

    def __init__(
        self,
        tables: Iterable[SqlTable],
        mapped_columns: Mapping[str, Collection[str]],
        row_log: RowLog,
        other_source: Source | None,
    ) -> None:
        self._tables = {Partition(table.topic, 0): table for table in tables}
        self._mapped_columns, self._row_log = mapped_columns, row_log
        self._other_source = other_source
        self._readers: dict[Partition, LiveReader | CatchUpReader] = {}
        self._wakeup = threading.Event()

    def get_paused_topics(self) -> dict[str, str]:
        """Return the cause, by topic, for each polled table that is failing or slow."""
        return {
            partition.topic: problem
            for partition, reader in self._readers.items()
            if (problem := reader.prefetcher.get_problem())
        }

    def fetch_partitions(self) -> list[Partition]:
        others = self._other_source.fetch_partitions() if self._other_source else []
        return sorted([*self._tables, *others])

    def fetch_ends(self) -> dict[Partition, Position]:
        """See `Source`. A table's end is the row log's, plus an estimate of the unread rows."""
        ends = dict(self._other_source.fetch_ends()) if self._other_source else {}
        for partition in self._tables:
            reader = self._readers.get(partition)
            offset = read_end_offset(self._row_log, partition.topic)
            if offset := offset + (reader.backlog_row_count if reader else 0):
                ends[partition] = Position(offset, TOPIC_ID)
        return ends

    def poll(
        self,
        starts: Mapping[Partition, Position | None],
        max_records: int,
        timeout_seconds: float,
        stops: Mapping[Partition, Position] | None = None,
    ) -> tuple[list[MessageBatch], list[PositionAdvance]]:
        deadline = time.monotonic() + timeout_seconds
        self._assign_readers(starts, stops)
        other_starts = {p: start for p, start in starts.items() if p not in self._tables}
        other_source = self._other_source if other_starts else None
        results = self._poll_readers(starts)
        while not results and not other_source and time.monotonic() < deadline:
            self._wakeup.wait(deadline - time.monotonic())
            results = self._poll_readers(starts)
        messages = [message_batch for message_batch, _ in results if message_batch.values]
        advances = [advance for _, advance in results]
        if not other_source:
            return messages, advances
        other_messages, other_advances = other_source.poll(
            other_starts,
            max_records,
            min(timeout_seconds, BUSY_TIMEOUT_SECONDS) if results else timeout_seconds,
            stops and {partition: stops[partition] for partition in other_starts},
        )
        return messages + other_messages, advances + other_advances

    def acknowledge(self, advances: Iterable[PositionAdvance]) -> None:
        other_advances = []
        for advance in advances:
            if advance.partition in self._tables:
                self._readers[advance.partition].acknowledge()
            else:
                other_advances.append(advance)
        if self._other_source:
            self._other_source.acknowledge(other_advances)

    def close(self) -> None:
        self._assign_readers({}, None)
        for table in self._tables.values():
            table.close()
        if self._other_source:
            self._other_source.close()

    def _assign_readers(
        self,
        starts: Mapping[Partition, Position | None],
        stops: Mapping[Partition, Position] | None,
    ) -> None:
        """Keep one reader for each table in `starts`, which continues from that position."""
        for partition, reader in list(self._readers.items()):
            if partition not in starts or starts[partition] not in reader.valid_starts:
                self._readers.pop(partition).prefetcher.close()
        for partition in (starts.keys() & self._tables.keys()) - self._readers.keys():
            table, start = self._tables[partition], starts[partition]
            columns = self._mapped_columns[partition.topic]
            self._readers[partition] = (
                CatchUpReader(table, self._row_log, start, stops[partition], self._wakeup)
                if stops
                else LiveReader(table, self._row_log, columns, start, self._wakeup)
            )

    def _poll_readers(self, starts: Mapping[Partition, Position | None]) -> list[PollResult]:
        self._wakeup.clear()
        results = (reader.poll(starts[partition]) for partition, reader in self._readers.items())
        return [result for result in results if result]
