"""One shard of a model's join.

Its records are cold (in the database only), warm (in memory, and swept) or fresh (in memory, and
newer than the last sweep). A batch is joined with the in-memory records only. A sweep then reads
the cold records of the fresh keys and corrects the counts by

    change(cold + warm, fresh) - change(warm, fresh).

Eviction, expiry and compaction run only immediately after a sweep, when no record is fresh.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from sqlalchemy import Connection

from monitor.domain.counts import Counts
from monitor.ingest.batch_trace import BatchTrace
from monitor.ingest.cached_log import CachedLog
from monitor.ingest.repeat_log import RepeatLog
from monitor.join.count_delta import CountDelta, compute_count_delta, join_records
from monitor.join.dictionary import DictionaryEncoder
from monitor.join.grouping import factorize_keys
from monitor.join.index import HotRows, KeySet, sort_unique
from monitor.join.items import (
    RepeatedPredictions,
    find_repeated_predictions,
    get_label_times,
    match_labels,
)
from monitor.join.rows import (
    LABEL_DTYPE,
    TOMBSTONE,
    UNDATED,
    Indexes,
    Keys,
    Mask,
    Records,
    Rows,
    build_prediction_dtype,
    concat_records,
    concat_rows,
    get_event_times,
    make_tombstones,
)
from monitor.store import loads, shards
from monitor.store.chunks import LABELS, PREDICTIONS, REPEAT_KINDS, ChunkLog, group_chunks
from monitor.store.log_entries import LogEntries
from monitor.store.segment_values import SegmentValues
from monitor.util.times import HOUR

SWEEP_BATCH_ROWS = 100_000  # cold rows joined at a time


class Shard:
    """The prediction log, the label log and the checkpoint of one shard."""

    def __init__(
        self,
        connection: Connection,
        model_id: int,
        shard_index: int,
        checkpoint: shards.ShardCheckpoint,
        dictionary: DictionaryEncoder,
    ) -> None:
        self._model_id, self._shard_index, self.checkpoint = model_id, shard_index, checkpoint
        self._retention_seconds = dictionary.model.retention_seconds
        layout = build_prediction_dtype(len(dictionary.segment_fields))
        predictions = ChunkLog(model_id, shard_index, PREDICTIONS, layout)
        self._logs = (
            CachedLog(connection, predictions, checkpoint.hot_predictions),
            CachedLog(
                connection,
                ChunkLog(model_id, shard_index, LABELS, LABEL_DTYPE),
                checkpoint.hot_labels,
            ),
        )
        self._repeat_logs = [
            RepeatLog(connection, ChunkLog(model_id, shard_index, kind, dtype))
            for kind, dtype in zip(REPEAT_KINDS, (layout, LABEL_DTYPE), strict=True)
        ]
        self._next_chunk_number = max(
            [
                checkpoint.swept,
                *(log.hot_chunks[-1].number + 1 for log in self._logs if log.hot_chunks),
                *(chunk.number + 1 for log in self._repeat_logs for chunk in log.chunks),
            ]
        )

    @property
    def prediction_log(self) -> CachedLog:
        return self._logs[PREDICTIONS]

    @property
    def nbytes(self) -> int:
        return sum(log.rows.nbytes for log in self._logs)

    @property
    def has_unswept_records(self) -> bool:
        return self._next_chunk_number > self.checkpoint.swept

    def find_hot_records(self, keys: Keys) -> Records:
        """Return the in-memory records that have one of `keys`."""
        keys = sort_unique(keys)
        return Records(*(log.rows.find_rows(keys) for log in self._logs))

    def find_records(self, connection: Connection, keys: Keys) -> Records:
        """Return every record that has one of `keys`, cold or not, in arrival order."""
        key_set = KeySet(keys)
        cold = Records(*(log.find_rows(connection, log.cold_chunks, key_set) for log in self._logs))
        return concat_records([cold, self.find_hot_records(keys)])

    def find_cold_repeats(
        self, connection: Connection, batch: Rows, row_indexes: Indexes
    ) -> tuple[Indexes, Counter[str]]:
        """Find the rows of `batch[row_indexes]` that repeat a cold prediction, without a sweep.

        Only the cold chunks whose time range contains a new row are searched, which finds every
        redelivery. Returns indexes into `row_indexes`, and the duplicate and conflict totals.
        """
        log, overlapping = self._logs[PREDICTIONS], []
        if log.cold_chunks and row_indexes.size:
            times = np.sort(get_event_times(new := batch.take(row_indexes)))
            oldest = int(times[0])
            overlapping = [chunk for chunk in log.cold_chunks if chunk.newest >= oldest]
            time_ranges = np.array(
                [(chunk.oldest, chunk.newest + 1) for chunk in overlapping]
            ).reshape(-1, 2)
            overlapping = [
                overlapping[i] for i in np.flatnonzero(np.diff(times.searchsorted(time_ranges)))
            ]
        if not overlapping:
            return row_indexes[:0], Counter()
        cold = log.find_rows(connection, overlapping, KeySet(new["key"]))
        rows = concat_rows([cold, new])
        repeats = find_repeated_predictions(
            rows, factorize_keys(rows["key"]), self._retention_seconds
        )
        # Cold rows are known to count. A new row may still turn out to be a repeat itself.
        is_certain = (repeats.rows >= len(cold)) & (repeats.originals < len(cold))
        repeats = RepeatedPredictions(repeats.rows[is_certain], repeats.originals[is_certain])
        return repeats.rows - len(cold), repeats.count_totals(rows, len(cold))

    def restore_dropped_rows(
        self, connection: Connection, new: Records, is_logged: Sequence[Mask]
    ) -> None:
        """Set `is_logged[kind]`, in place, for the rows of `new` that count given the cold rows.

        The in-memory join drops a row because of other rows with its key. A cold prediction whose
        retention ends between them puts them in different items, so the row must be logged, and
        the next sweep counts it. Only the cold chunks that can hold such a prediction are read.
        """
        dropped = [~mask for mask in is_logged]
        log, retention = self._logs[PREDICTIONS], self._retention_seconds
        if not log.cold_chunks or not any(mask.any() for mask in dropped):
            return
        keys = sort_unique(Records(*map(np.compress, dropped, new)).concat_keys())
        key_set = KeySet(keys)
        indexes = [key_set.find_members(rows["key"]) for rows in new]
        related = concat_records(
            [self.find_hot_records(keys), Records(*map(np.take, new, indexes))]
        )
        times = np.concatenate(
            [get_event_times(related.predictions), get_label_times(related.labels)]
        )
        oldest, newest = int(times.min()), int(times.max())
        has_undated = (related.labels["ts"] == UNDATED).any()  # these have unlimited reach
        chunks = [
            chunk
            for chunk in log.cold_chunks
            if (
                chunk.oldest < newest - retention
                and (has_undated or chunk.newest >= oldest - retention)
            )
            or (chunk.oldest <= newest + retention and chunk.newest > oldest + retention)
        ]
        if not len(log.find_rows(connection, chunks, key_set)):
            return
        cold = Records(
            *(
                kind_log.find_rows(connection, kind_log.cold_chunks, key_set)
                for kind_log in self._logs
            )
        )
        result = join_records(concat_records([cold, related]), retention)
        for kind, is_kept in enumerate((result.kept_predictions, result.kept_labels)):
            is_logged[kind][indexes[kind]] |= is_kept[len(is_kept) - len(indexes[kind]) :]

    def append(
        self,
        connection: Connection,
        new: Records,
        ids: bytes,
        values: SegmentValues,
        traces: Sequence[BatchTrace | None],
        lead_seconds: int,
        clock: int,
    ) -> None:
        """Log `new` as fresh records, and mark a sweep as due if any record is cold.

        `ids` and `values` are the predictions', as for `ChunkLog.write_chunk`. `lead_seconds` is
        the batch's `max_lead_seconds`, and `clock` is the event clock in epoch seconds.
        `traces` are the batch's, by kind.
        """
        number, has_repeats = self._next_chunk_number, False
        for kind, (trace, text) in enumerate(zip(traces, ((ids, values), (b"", {})), strict=True)):
            origins, repeats = (
                trace.split_shard(self._shard_index, number) if trace else (None, None)
            )
            self._logs[kind].append(connection, number, new[kind], *text, origins)
            if repeats:
                self._repeat_logs[kind].append(connection, number, repeats)
                has_repeats = True
        if not (has_repeats or any(map(len, new))):
            return
        self._next_chunk_number += 1
        unswept_since = self.checkpoint.unswept_since
        if any(log.cold_chunks for log in self._logs):
            unswept_since = clock if unswept_since is None else min(unswept_since, clock)
        if unswept_since != self.checkpoint.unswept_since or lead_seconds > self.checkpoint.lead:
            self.checkpoint.unswept_since, self.checkpoint.lead = (
                unswept_since,
                max(lead_seconds, self.checkpoint.lead),
            )
            self._save_checkpoint(connection)

    def sweep(self, connection: Connection, dictionary: DictionaryEncoder) -> Iterator[CountDelta]:
        """Join the fresh records with the cold ones, and yield the corrections.

        The iterator must be exhausted: the checkpoint advances at its end.
        """
        if not self.has_unswept_records:
            return
        fresh_counts = [log.count_rows_from(self.checkpoint.swept) for log in self._logs]
        if any(log.cold_chunks for log in self._logs):
            fresh = Records(
                *(
                    log.rows.get_last_rows(count)
                    for log, count in zip(self._logs, fresh_counts, strict=True)
                )
            )
            fresh_keys = KeySet(fresh.concat_keys())
            cold = Records(
                *(log.find_rows(connection, log.cold_chunks, fresh_keys) for log in self._logs)
            )
            partition_count = -(-sum(map(len, cold)) // SWEEP_BATCH_ROWS)
            partition_ids = [(rows["key"] >> 32) % max(partition_count, 1) for rows in cold]
            repeats = [fresh.predictions[:0]]
            for partition in range(partition_count):
                selected = (
                    np.flatnonzero(row_partitions == partition) for row_partitions in partition_ids
                )
                correction, new_repeats = self._compute_correction(
                    Records(*map(np.take, cold, selected)), fresh_counts, dictionary
                )
                repeats.append(new_repeats)
                yield correction
            self._delete_repeats(connection, concat_rows(repeats))
        self.checkpoint.swept, self.checkpoint.unswept_since = self._next_chunk_number, None
        self._save_checkpoint(connection)

    def _compute_correction(
        self, cold: Records, fresh_counts: list[int], dictionary: DictionaryEncoder
    ) -> tuple[CountDelta, Rows]:
        """Return the corrections that `cold` causes, and the fresh predictions that are repeats.

        `fresh_counts` is the number of fresh predictions and of fresh labels.
        """
        keys = sort_unique(cold.concat_keys())
        split = [
            log.rows.find_rows_split(keys, count)
            for log, count in zip(self._logs, fresh_counts, strict=True)
        ]
        warm, fresh = (Records(*side) for side in zip(*split, strict=True))
        exact, provisional = (
            compute_count_delta(concat_records([cold, warm]), fresh, dictionary),
            compute_count_delta(warm, fresh, dictionary),
        )
        self.checkpoint.lead = max(self.checkpoint.lead, exact.max_lead_seconds)
        repeats = fresh.predictions[~exact.kept_predictions]
        exact.totals.subtract(provisional.totals)
        exact.totals["held"] -= len(repeats)
        counts = Counts.concat([exact.counts, provisional.counts.negate()])
        return replace(exact, counts=counts), repeats

    def _delete_repeats(self, connection: Connection, repeats: Rows) -> None:
        """Delete `repeats` from the log, where each would count once its original had expired."""
        if len(repeats):
            log, raw_dtype = self._logs[PREDICTIONS], f"S{repeats.itemsize}"
            removed: list[LogEntries] = []
            log.rewrite_chunks(
                connection,
                [chunk for chunk in log.hot_chunks if chunk.number >= self.checkpoint.swept],
                lambda rows: ~np.isin(rows.view(raw_dtype), repeats.view(raw_dtype)),
                removed.append,
            )
            if loads.has_loaded_records(connection, self._model_id, PREDICTIONS):
                self._repeat_logs[PREDICTIONS].append(
                    connection, self._next_chunk_number, LogEntries.concat(removed)
                )
                self._next_chunk_number += 1

    def compact_chunks(self, connection: Connection) -> None:
        """Merge small chunks. No record may be fresh."""
        assert not self.has_unswept_records
        for log in self._logs:
            log.compact_chunks(connection)
        for repeat_log in self._repeat_logs:
            repeat_log.compact_chunks(connection)

    def evict_chunks(self, connection: Connection) -> None:
        """Evict at least two thirds of the in-memory rows. No record may be fresh."""
        assert not self.has_unswept_records
        for log in self._logs:
            log.evict_chunks(max_rows=len(log.rows) // 3)
        first_hot_numbers = (
            log.hot_chunks[0].number if log.hot_chunks else self._next_chunk_number
            for log in self._logs
        )
        self.checkpoint.hot_predictions, self.checkpoint.hot_labels = first_hot_numbers
        self._save_checkpoint(connection)

    def expire_records(self, connection: Connection, before: int) -> int:
        """Expire the predictions older than `before` (epoch seconds), and return their number.

        One whose label is still held becomes a tombstone until that label has expired too.
        """
        assert not self.has_unswept_records
        prediction_log, label_log = self._logs
        # A counted label must outlive its prediction, or a correction would not undo it.
        label_cutoff = before - self.checkpoint.lead
        label_log.rewrite_chunks(
            connection,
            [chunk for chunk in label_log.chunks if chunk.oldest < label_cutoff],
            lambda rows: get_event_times(rows) >= label_cutoff,
        )
        self._repeat_logs[LABELS].expire_rows(connection, label_cutoff)
        self._repeat_logs[PREDICTIONS].expire_rows(connection, before, self._retention_seconds)
        expired_count, hours = 0, set()

        def expire_rows(labels: HotRows, rows: Rows) -> Mask:
            nonlocal expired_count
            times = get_event_times(rows)
            is_kept = times >= before
            expired_times = times[~is_kept & (rows["predicted"] != TOMBSTONE)]
            expired_count += len(expired_times)
            hours.update(sort_unique(expired_times // HOUR * HOUR).tolist())
            expired_rows = np.flatnonzero(~is_kept)
            labelled = expired_rows[self._find_labelled(rows.take(expired_rows), labels)]
            rows[labelled], is_kept[labelled] = make_tombstones(rows[labelled]), True
            return is_kept

        for group in group_chunks(
            [chunk for chunk in prediction_log.chunks if chunk.oldest < before]
        ):
            labels = HotRows(LABEL_DTYPE)
            keys = KeySet(prediction_log.read_keys(connection, group))
            labels.append(label_log.find_rows(connection, label_log.chunks, keys))
            prediction_log.rewrite_chunks(connection, group, partial(expire_rows, labels))
        shards.mark_expired_hours(connection, self._model_id, hours)
        self.checkpoint.expired_before = max(before, self.checkpoint.expired_before)
        self._save_checkpoint(connection)
        return expired_count

    def _find_labelled(self, predictions: Rows, labels: HotRows) -> Indexes:
        """Return the indexes of the `predictions` that any of `labels` applies to."""
        records = Records(predictions, labels.find_rows(sort_unique(predictions["key"])))
        prediction_ids, label_ids = np.split(
            factorize_keys(records.concat_keys()), [len(predictions)]
        )
        times = get_event_times(predictions)
        return match_labels(
            prediction_ids, times, label_ids, records.labels, self._retention_seconds
        )[0]

    def _save_checkpoint(self, connection: Connection) -> None:
        shards.save_checkpoint(connection, self._model_id, self._shard_index, self.checkpoint)
