"""The records that the join dropped as repeats. One counts if its original is unloaded."""

import numpy as np
from sqlalchemy import Connection

from monitor.join.rows import get_event_times, make_tombstones
from monitor.store.chunks import Chunk, ChunkLog, group_chunks
from monitor.store.log_entries import LogEntries

MAX_SMALL_CHUNK_ROWS = 4_096
MIN_MERGED_CHUNKS = 16


class RepeatLog:
    """One shard's dropped predictions or labels. They are never cached, and are in no order."""

    def __init__(self, connection: Connection, chunk_log: ChunkLog) -> None:
        self._chunk_log = chunk_log
        self.chunks = chunk_log.list_chunks(connection)

    def append(self, connection: Connection, number: int, entries: LogEntries) -> None:
        """Write `entries` as the chunk `number`, unless they are empty."""
        if len(entries):
            self.chunks.append(self._chunk_log.write_entries(connection, number, entries))

    def compact_chunks(self, connection: Connection) -> None:
        """Merge the small chunks, once there are MIN_MERGED_CHUNKS of them."""
        small_chunks = [chunk for chunk in self.chunks if chunk.size < MAX_SMALL_CHUNK_ROWS]
        if len(small_chunks) >= MIN_MERGED_CHUNKS:
            for group in group_chunks(small_chunks):
                entries = LogEntries.concat(list(self._chunk_log.read_entries(connection, group)))
                self._replace_chunks(connection, group, entries)

    def expire_rows(self, connection: Connection, before: int, tombstone_seconds: int = 0) -> None:
        """Delete the rows older than `before` (epoch seconds).

        A prediction first remains as a tombstone for `tombstone_seconds`, in which its original
        may still be held.
        """
        for chunk in [chunk for chunk in self.chunks if chunk.oldest < before]:
            (entries,) = self._chunk_log.read_entries(connection, [chunk])
            original_bytes, times = entries.rows.tobytes(), get_event_times(entries.rows)
            if tombstone_seconds:
                entries.rows[times < before] = make_tombstones(entries.rows[times < before])
            kept = np.flatnonzero(times >= before - tombstone_seconds)
            if len(kept) < len(entries) or entries.rows.tobytes() != original_bytes:
                self._replace_chunks(connection, [chunk], entries.take(kept))

    def _replace_chunks(
        self, connection: Connection, old_chunks: list[Chunk], entries: LogEntries
    ) -> None:
        self._chunk_log.delete_chunks(connection, old_chunks)
        deleted_ids = {chunk.id for chunk in old_chunks}
        self.chunks = [chunk for chunk in self.chunks if chunk.id not in deleted_ids]
        self.append(connection, max(chunk.number for chunk in old_chunks), entries)
