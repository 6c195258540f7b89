"""One model's join, over the shards that this worker owns."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
import polars as pl
from sqlalchemy import Connection

from monitor.config import Model
from monitor.domain.counts import Counts
from monitor.domain.records import Reject
from monitor.ingest.batch_trace import BatchTrace
from monitor.ingest.segment_encoder import SegmentEncoder
from monitor.ingest.shard import Shard
from monitor.join.count_delta import MAX_LABELS_PER_ID, compute_count_delta
from monitor.join.dictionary import DictionaryEncoder
from monitor.join.keyed_batch import KeyedBatch
from monitor.join.origins import get_load_ids
from monitor.join.rows import SHARD_COUNT, Indexes, Records, Rows, concat_records, get_shard_indexes
from monitor.store import inbox, loads, rejects, shards, writing
from monitor.store.chunks import serialize_ids
from monitor.util.times import HOUR, MICROS_PER_SECOND, format_time


class Joiner:
    """Joins records and writes their counts. Call `fence` first in every transaction."""

    def __init__(self, model: Model, model_id: int, owner: str) -> None:
        self.model, self.model_id, self._owner = model, model_id, owner
        self.discard_state()

    def discard_state(self) -> None:
        """Discard the in-memory state, which is ahead of the database after a rollback."""
        self.shards: dict[int, Shard] = {}
        self._dictionary = DictionaryEncoder(self.model, ())
        self._segments = SegmentEncoder(self.model, self.model_id)

    def lock_owned_shards(self, connection: Connection) -> None:
        """Lock the shards that carry this worker's fencing token, load them, and drop the rest."""
        owned = shards.lock_owned_shards(connection, self.model_id, self._owner)
        if (
            fields := writing.read_segment_fields(connection, self.model_id)
        ) != self._dictionary.segment_fields:
            self.discard_state()  # another process has added a field, which widens the rows
        is_reassigned = self.shards.keys() != owned.keys()
        self.shards = {
            shard_index: shard for shard_index, shard in self.shards.items() if shard_index in owned
        }
        if len(self.shards) < len(owned):
            self._dictionary = writing.read_dictionary(
                connection, self.model, self.model_id, fields
            )
            for shard_index in owned.keys() - self.shards.keys():
                self.shards[shard_index] = Shard(
                    connection, self.model_id, shard_index, owned[shard_index], self._dictionary
                )
        if is_reassigned:
            self._segments = SegmentEncoder(self.model, self.model_id)
            self._segments.restore_state(connection, self.shards, self._dictionary)

    def join_batch(self, connection: Connection, batch: KeyedBatch, clock: int, now: int) -> None:
        """Join the queued inbox entries, then `batch`; enqueue the records of unowned shards.

        `clock` is the event clock and `now` the wall clock, both in epoch seconds.
        """
        if len(self.shards) < SHARD_COUNT:
            for shard_index in set(range(SHARD_COUNT)) - self.shards.keys():
                if len(remote_batch := batch.select_shards([shard_index])):
                    inbox.enqueue(connection, self.model_id, shard_index, clock, remote_batch)
            batch = batch.select_shards(self.shards)
        if queued := inbox.dequeue(connection, self.model_id, list(self.shards)):
            batch = KeyedBatch.concat([*(queued_batch for _, queued_batch in queued), batch])
            clock = min(clock, *(queued_clock for queued_clock, _ in queued))
        if len(batch):
            self._join_owned_batch(connection, batch, clock, now)

    def needs_sweep(self, shard: Shard) -> bool:
        """Return whether `shard` has unswept records, or segment values to recount."""
        return shard.has_unswept_records or self._segments.needs_recount(shard)

    def sweep_shard(self, connection: Connection, shard: Shard, evict: bool = False) -> None:
        """Sweep, recount and compact `shard`. With `evict`, also evict chunks."""
        corrections = list(shard.sweep(connection, self._dictionary))
        if corrections:
            counts = Counts.concat([correction.counts for correction in corrections]).aggregate()
            totals = _sum_totals(correction.totals for correction in corrections)
            writing.add_counts(connection, self.model_id, counts, totals)
        for correction in corrections:
            self._segments.observe_errors(correction.new_errors, self._dictionary)
        self._segments.recount_shard(connection, shard, self._dictionary)
        shard.compact_chunks(connection)
        if evict:
            shard.evict_chunks(connection)

    def expire_shard(self, connection: Connection, shard: Shard, before: int) -> None:
        """Sweep `shard`, then expire its predictions older than `before` (epoch seconds)."""
        self.sweep_shard(connection, shard)
        if expired_count := shard.expire_records(connection, before):
            writing.add_counts(connection, self.model_id, Counts(), Counter(held=-expired_count))

    def _join_owned_batch(
        self, connection: Connection, batch: KeyedBatch, clock: int, now: int
    ) -> None:
        """Count `batch`, whose records all belong to owned shards, and append it to their logs."""
        batch, new_rejects = self._reject_expired(connection, batch)
        late_counts = Counter(reject.load for reject in new_rejects)
        first_seen = max(clock, min(batch.newest_time, now))
        find_missing_entries = partial(batch.find_missing_entries, self._dictionary, first_seen)
        if find_missing_entries():
            writing.extend_dictionary(
                connection, self.model_id, self._dictionary, find_missing_entries
            )
        segment_codes = self._segments.encode_predictions(
            connection, batch.predictions, self._dictionary
        )
        records = batch.encode_records(self._dictionary, segment_codes)

        # From here on the rows are sorted by shard; `row_indexes` maps them back to `batch`.
        row_indexes = [_group_by_shard(rows) for rows in records]
        arrived_indexes, totals = [list(kind) for kind in row_indexes], []
        for shard_index, shard in self.shards.items():
            shard_rows = row_indexes[0][shard_index]
            repeats, repeat_totals = shard.find_cold_repeats(
                connection, records.predictions, shard_rows
            )
            row_indexes[0][shard_index] = np.delete(shard_rows, repeats)
            totals.append(repeat_totals)
        order = [np.concatenate(kind) for kind in row_indexes]
        new = Records(*map(np.take, records, order))
        by_shard = list(map(Records._make, _split_by_shard(new, row_indexes)))
        held = concat_records(
            [
                shard.find_hot_records(by_shard[shard_index].concat_keys())
                for shard_index, shard in self.shards.items()
            ]
        )
        delta = compute_count_delta(held, new, self._dictionary)
        self._segments.observe_errors(delta.new_errors, self._dictionary)

        is_logged = (delta.kept_predictions.copy(), delta.kept_labels.copy())
        if not all(mask.all() for mask in is_logged):
            masks = _split_by_shard(is_logged, row_indexes)
            for shard_index, shard in self.shards.items():
                shard.restore_dropped_rows(connection, by_shard[shard_index], masks[shard_index])
        kept = [np.flatnonzero(mask) for mask in is_logged]
        if sum(map(len, kept)) < sum(map(len, new)):
            new = Records(*map(np.take, new, kept))
            by_shard = list(
                map(Records._make, _split_by_shard(new, [_group_by_shard(rows) for rows in new]))
            )
        logged_indexes, start = order[0].take(kept[0]), 0
        ids = batch.predictions["id"].gather(logged_indexes)
        uncoded = batch.get_uncoded_values(records.predictions, self._dictionary)
        traces = BatchTrace.create_traces(
            connection,
            self.model_id,
            batch,
            records,
            uncoded,
            arrived_indexes,
            (logged_indexes, order[1].take(kept[1])),
        )
        uncoded = {field: column.gather(logged_indexes) for field, column in uncoded.items()}
        for shard_index, part in enumerate(by_shard):
            if shard_index in self.shards:
                id_text = serialize_ids(ids.slice(start, len(part.predictions)))
                values = {
                    field: column.slice(start, len(part.predictions))
                    for field, column in uncoded.items()
                }
                self.shards[shard_index].append(
                    connection, part, id_text, values, traces, delta.max_lead_seconds, clock
                )
            start += len(part.predictions)

        surplus = batch.labels[order[1][delta.surplus_labels & ~is_logged[1]]]
        reason = f"its id has reached the limit of {MAX_LABELS_PER_ID} labels"
        new_rejects += [
            Reject(feed, "join", None, None, reason, id_text.encode(), load=load_id)
            for id_text, feed, load_id in zip(
                surplus["id"], surplus["feed"], get_load_ids(surplus).tolist(), strict=True
            )
        ]
        totals += [delta.totals, Counter(held=len(new.predictions), rejects=len(new_rejects))]
        writing.add_counts(connection, self.model_id, delta.counts, _sum_totals(totals))
        rejects.insert_rejects(connection, self.model_id, new_rejects, now)
        loads.add_to_loads(connection, "late_predictions", late_counts)

    def _reject_expired(
        self, connection: Connection, batch: KeyedBatch
    ) -> tuple[KeyedBatch, list[Reject]]:
        """Return `batch` without its predictions for expired hours, and a reject for each."""
        oldest_ts = batch.predictions["ts"].min()
        expired_before = max(shard.checkpoint.expired_before for shard in self.shards.values())
        if not isinstance(oldest_ts, int) or oldest_ts // MICROS_PER_SECOND >= expired_before:
            return batch, []
        hours = shards.read_expired_hours(
            connection, self.model_id, oldest_ts // MICROS_PER_SECOND // HOUR * HOUR
        )
        is_expired = (pl.col("ts") // (MICROS_PER_SECOND * HOUR) * HOUR).is_in(hours)
        reason = "its time, {}, is past the retention, so it cannot be checked for a repeat"
        expired = batch.predictions.filter(is_expired)
        new_rejects = [
            Reject(
                "predictions",
                "join",
                None,
                None,
                reason.format(format_time(ts // MICROS_PER_SECOND)),
                id_text.encode(),
                load=load_id,
            )
            for id_text, ts, load_id in zip(
                expired["id"], expired["ts"], get_load_ids(expired).tolist(), strict=True
            )
        ]
        return KeyedBatch(batch.predictions.filter(~is_expired), batch.labels), new_rejects


def _group_by_shard(rows: Rows) -> list[Indexes]:
    """Return, for each shard, the indexes of its `rows` in arrival order."""
    shard_indexes = get_shard_indexes(rows["key"])
    ends = np.cumsum(np.bincount(shard_indexes, minlength=SHARD_COUNT))
    return np.split(np.argsort(shard_indexes, kind="stable"), ends[:-1])


def _split_by_shard(
    arrays: Sequence[np.ndarray], indexes: Sequence[Sequence[Indexes]]
) -> list[tuple[np.ndarray, ...]]:
    """Return each shard's (predictions, labels) views of two arrays that are sorted by shard.

    `indexes[kind][shard]` has one element per row of that kind and shard.
    """
    views = (
        np.split(array, np.cumsum([len(rows) for rows in shard_rows[:-1]]))
        for array, shard_rows in zip(arrays, indexes, strict=True)
    )
    return list(zip(*views, strict=True))


def _sum_totals(parts: Iterable[Counter[str]]) -> Counter[str]:
    """Sum `parts`, keeping negative totals."""
    total: Counter[str] = Counter()
    for part in parts:
        total.update(part)  # unlike +, this keeps negative values
    return total
