"""What is recorded about a batch so that a load can be undone: origins, and dropped repeats."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from sqlalchemy import Connection

from monitor.join.keyed_batch import KeyedBatch
from monitor.join.origins import LOAD_COLUMN, Origins, get_load_ids, make_origins
from monitor.join.rows import Indexes, Mask, Records
from monitor.store import loads
from monitor.store.chunks import PREDICTIONS
from monitor.store.log_entries import LogEntries
from monitor.store.segment_values import SegmentValues


@dataclass(frozen=True)
class BatchTrace:
    """The trace of one kind of record. Arrays have one element per record of the batch."""

    entries: LogEntries  # `origins` is unused: it depends on each shard's chunk number
    load_ids: np.ndarray
    is_logged: Mask
    shard_rows: Sequence[Indexes]  # by shard: the indexes of its records, ascending

    @classmethod
    def create_traces(
        cls,
        connection: Connection,
        model_id: int,
        batch: KeyedBatch,
        records: Records,
        values: SegmentValues,
        shard_rows: Sequence[Sequence[Indexes]],
        logged_indexes: Sequence[Indexes],
    ) -> list[Self | None]:
        """Return a trace for each kind, or None where no load can ever depend on it.

        `records` and `values` encode `batch`. `shard_rows` and `logged_indexes` are by kind.
        """
        traces: list[Self | None] = []
        for kind, frame in enumerate((batch.predictions, batch.labels)):
            if not frame.height or not (
                LOAD_COLUMN in frame
                or (
                    len(logged_indexes[kind]) < frame.height
                    and loads.has_loaded_records(connection, model_id, kind)
                )
            ):
                traces.append(None)
                continue
            is_logged = np.zeros(frame.height, np.bool_)
            is_logged[logged_indexes[kind]] = True
            text = (frame["id"], values) if kind == PREDICTIONS else (None, {})
            entries = LogEntries(records[kind], np.empty(frame.height, "V0"), *text)
            traces.append(cls(entries, get_load_ids(frame), is_logged, shard_rows[kind]))
        return traces

    def split_shard(self, shard_index: int, chunk_number: int) -> tuple[Origins, LogEntries | None]:
        """Return the origins of the shard's logged records, and its dropped records, if any."""
        indexes = self.shard_rows[shard_index]
        origins = make_origins(self.load_ids.take(indexes), chunk_number, np.arange(len(indexes)))
        if (is_logged := self.is_logged.take(indexes)).all():
            return origins, None
        is_repeat = ~is_logged
        if self.entries.ids is None:  # the first reading of a reread label is already stored
            is_repeat &= ~self.entries.rows["reread"].take(indexes)
        repeats = self.entries.take(indexes[is_repeat])
        return origins[is_logged], LogEntries(
            repeats.rows, origins[is_repeat], repeats.ids, repeats.values
        )
