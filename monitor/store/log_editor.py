"""Finds and moves single rows in the stored chunks of one shard, whose lock the caller holds."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from monitor.join.index import KeySet
from monitor.join.origins import ORIGIN_DTYPE, Origins
from monitor.join.rows import LABEL_DTYPE, Indexes, Mask, Rows, build_prediction_dtype, concat_rows
from monitor.store.chunks import PREDICTIONS, REPEAT_KINDS, ChunkLog, group_chunks, locate_keys
from monitor.store.log_entries import LogEntries
from monitor.store.writing import read_segment_fields


class FoundRows(NamedTuple):
    """Parallel arrays, in arrival order."""

    rows: Rows
    origins: Origins
    is_logged: Mask  # False for a dropped repeat
    chunk_ids: Indexes


class LogEditor:
    """The logged rows and the dropped repeats of one `kind`, PREDICTIONS or LABELS."""

    def __init__(self, connection: Connection, model_id: int, shard_index: int, kind: int) -> None:
        self._connection, self._layout = connection, LABEL_DTYPE
        if kind == PREDICTIONS:
            self._layout = build_prediction_dtype(len(read_segment_fields(connection, model_id)))
        self._logs = {  # by `is_logged`
            True: ChunkLog(model_id, shard_index, kind, self._layout),
            False: ChunkLog(model_id, shard_index, REPEAT_KINDS[kind], self._layout),
        }

    def iter_load_rows(self, load_id: int) -> Iterator[Rows]:
        """Yield the rows that came from the load `load_id`, chunk by chunk."""
        for log in self._logs.values():
            for group in group_chunks(log.list_chunks(self._connection)):
                origins = zip(group, log.read_origins(self._connection, group), strict=True)
                masks = {c: mask for c, part in origins if (mask := part["load"] == load_id).any()}
                parts = log.read_rows(self._connection, list(masks))
                yield from map(np.compress, masks.values(), parts)

    def find_rows(self, keys: KeySet) -> FoundRows:
        """Return the rows that have one of `keys`, and rarely one that `keys` mistakes for them."""
        rows, origins = [np.zeros(0, self._layout)], [np.zeros(0, ORIGIN_DTYPE)]
        is_logged, chunk_ids = [np.zeros(0, np.bool_)], [np.zeros(0, np.intp)]
        for is_join_log, log in self._logs.items():
            for group in group_chunks(log.list_chunks(self._connection)):
                hits = locate_keys(group, log.read_keys(self._connection, group), keys)
                parts = log.read_rows(self._connection, list(hits))
                rows += map(np.take, parts, hits.values())
                origins += map(
                    np.take, log.read_origins(self._connection, list(hits)), hits.values()
                )
                is_logged += (np.full(len(part), is_join_log) for part in hits.values())
                chunk_ids += (np.full(len(part), chunk.id) for chunk, part in hits.items())
        order = np.argsort(concat_rows(origins)["sequence"])
        return FoundRows(
            concat_rows(rows).take(order),
            concat_rows(origins).take(order),
            np.concatenate(is_logged).take(order),
            np.concatenate(chunk_ids).take(order),
        )

    def move_rows(
        self, found: FoundRows, is_deleted: Mask, is_logged: Mask, chunk_number: int
    ) -> None:
        """Delete the `found` rows of `is_deleted`, and store the others as `is_logged` says.

        Rows that move go to new chunks with `chunk_number`. The join takes a key's rows in chunk
        order, so when a row enters the join log, all logged rows of its key move along with it.
        """
        keys = found.rows["key"]
        is_reordered = np.isin(keys, keys[is_logged & ~found.is_logged & ~is_deleted]) & is_logged
        is_moved = (is_reordered | (is_logged != found.is_logged)) & ~is_deleted
        if parts := list(self._extract_rows(found, is_moved | is_deleted, is_moved)):
            entries = LogEntries.concat(parts)
            order = np.argsort(entries.origins["sequence"])  # as in `found`
            for is_join_log, log in self._logs.items():
                if (indexes := order[is_logged[is_moved] == is_join_log]).size:
                    log.write_entries(self._connection, chunk_number, entries.take(indexes))

    def _extract_rows(
        self, found: FoundRows, is_extracted: Mask, is_returned: Mask
    ) -> Iterator[LogEntries]:
        """Rewrite the chunks without the rows `is_extracted`, and yield those of `is_returned`."""
        indexes = np.flatnonzero(is_extracted)
        indexes = indexes[np.argsort(found.chunk_ids[indexes], kind="stable")]
        chunk_ids, starts = np.unique(found.chunk_ids[indexes], return_index=True)
        indexes_by_chunk = dict(zip(chunk_ids.tolist(), np.split(indexes, starts)[1:], strict=True))
        # List first: SQLite may give a new chunk the id of a deleted one.
        listings = [(log, log.list_chunks(self._connection)) for log in self._logs.values()]
        for log, chunk in ((log, chunk) for log, chunks in listings for chunk in chunks):
            if (selected := indexes_by_chunk.get(chunk.id)) is None:
                continue
            if len(selected) < chunk.size or is_returned[selected].any():
                (entries,) = log.read_entries(self._connection, [chunk])
                sequences, selected_sequences = (
                    entries.origins["sequence"],
                    found.origins["sequence"][selected],
                )
                returned = np.flatnonzero(
                    np.isin(sequences, selected_sequences[is_returned[selected]])
                )
                if returned.size:
                    yield entries.take(returned)
                kept = entries.take(np.flatnonzero(~np.isin(sequences, selected_sequences)))
            else:
                kept = None
            log.delete_chunks(self._connection, [chunk])
            if kept:
                log.write_entries(self._connection, chunk.number, kept)
