"""Assigns segment codes to one model's predictions, consistently with the other workers."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from itertools import product

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sqlalchemy import Connection

from monitor.config import Model
from monitor.domain.counts import Counts
from monitor.ingest.shard import Shard
from monitor.join.count_delta import compute_count_delta
from monitor.join.dictionary import DictionaryEncoder
from monitor.join.index import sort_unique
from monitor.join.rows import SHARD_COUNT, Indexes, Mask, Records, Rows, concat_rows
from monitor.join.segment_statistics import NO_DAY
from monitor.join.segment_tracker import (
    FactorizedValues,
    SegmentTracker,
    Selection,
    get_days,
    group_rows_by_day,
    hash_values,
    observe_predictions,
)
from monitor.store import segment_rows, writing
from monitor.store.segment_values import SegmentValues
from monitor.util.times import DAY

MAX_CACHED_DAYS = 400
RESTORED_ROWS = 25_000  # per shard
MAX_RECOUNTED_ROWS = 1_000_000  # per shard

RecountDays = dict[str, int]  # by field: the first day, since the epoch, that needs a recount


class SegmentEncoder:
    """The trackers of a model's text fields. Their selections are stored as the count rows."""

    def __init__(self, model: Model, model_id: int) -> None:
        self._model_id = model_id
        self._trackers = [
            SegmentTracker(field, model.max_segment_values) for field in model.text_segments
        ]
        self._cached_days: set[int] = set()
        self._recount_days: dict[Shard, RecountDays] = {}  # has every owned shard

    @property
    def _is_exclusive(self) -> bool:
        """Whether no other worker counts for the model, so that cached selections are current."""
        return len(self._recount_days) == SHARD_COUNT

    def restore_state(
        self, connection: Connection, shards: Mapping[int, Shard], dictionary: DictionaryEncoder
    ) -> None:
        """Take `shards`, and rebuild the statistics from their newest predictions."""
        self._recount_days = {shard: {} for shard in shards.values()}
        if self._trackers and shards:
            logs = (shard.prediction_log for shard in shards.values())
            rows = concat_rows([log.read_newest_rows(connection, RESTORED_ROWS)[1] for log in logs])
            for tracker in self._trackers:
                self._schedule_recount(tracker, tracker.observe_logged_rows(rows, dictionary))

    def encode_predictions(
        self, connection: Connection, predictions: pl.DataFrame, dictionary: DictionaryEncoder
    ) -> dict[str, NDArray[np.int32]]:
        """Return the codes of a `KeyedBatch`'s `predictions`, by field."""
        codes = {}
        for tracker, values in observe_predictions(self._trackers, predictions):
            self._track_values(connection, tracker, values, tracker.select_values, dictionary)
            codes[tracker.field], recount_day = tracker.encode_values(values, dictionary)
            self._schedule_recount(tracker, recount_day)
        return codes

    def observe_errors(self, rows: Rows, dictionary: DictionaryEncoder) -> None:
        """Add the misclassified predictions `rows` to the statistics."""
        for tracker in self._trackers if len(rows) else ():
            tracker.observe_errors(rows, dictionary)

    def needs_recount(self, shard: Shard) -> bool:
        """Return whether a recount of `shard` is due, or another worker may have made one due."""
        return bool(self._recount_days[shard] or (self._cached_days and not self._is_exclusive))

    def recount_shard(
        self, connection: Connection, shard: Shard, dictionary: DictionaryEncoder
    ) -> None:
        """Move the items of newly tracked values from OTHER to their own rows, with their labels.

        `shard` must be swept. Only its newest MAX_RECOUNTED_ROWS predictions are considered.
        """
        assert not shard.has_unswept_records
        self._refresh_cache(connection)
        recount_days, self._recount_days[shard] = self._recount_days[shard], {}
        if not recount_days:
            return
        log, first_day = shard.prediction_log, min(recount_days.values())
        chunks, rows = log.read_newest_rows(connection, MAX_RECOUNTED_ROWS, first_day * DAY)
        read_values = partial(log.read_uncoded_values, connection, chunks)
        is_changed = self._recode_rows(connection, rows, read_values, recount_days, dictionary)
        if not is_changed.any():
            return

        def count_changed_items() -> Counts:
            records = shard.find_records(connection, rows["key"][is_changed])
            empty = Records(records.predictions[:0], records.labels[:0])
            counts = compute_count_delta(empty, records, dictionary).counts
            return Counts(segments=counts.segments, segment_hours=counts.segment_hours)

        counts_before = count_changed_items()
        log.update_rows(connection, chunks, rows, is_changed)
        delta = Counts.concat([count_changed_items(), counts_before.negate()]).aggregate()
        is_nonzero = pl.any_horizontal(pl.selectors.float() != 0)
        frames = {name: delta.get_frames()[name] for name in ("segments", "segment_hours")}
        delta = Counts(**{name: frame.filter(is_nonzero) for name, frame in frames.items()})
        writing.add_counts(connection, self._model_id, delta, Counter())
        segment_rows.delete_empty_other_rows(connection, self._model_id, first_day)

    def _schedule_recount(self, tracker: SegmentTracker, first_day: int) -> None:
        for recount_days in self._recount_days.values() if first_day != NO_DAY else ():
            recount_days[tracker.field] = min(first_day, recount_days.get(tracker.field, NO_DAY))

    def _recode_rows(
        self,
        connection: Connection,
        rows: Rows,
        read_values: Callable[[Indexes], SegmentValues],
        recount_days: RecountDays,
        dictionary: DictionaryEncoder,
    ) -> Mask:
        """Give `rows` of OTHER their own code, in place, if it is tracked; mask the changed rows.

        `read_values` returns the uncoded values of the rows at some ascending indexes.
        """
        is_changed = np.zeros(len(rows), np.bool_)
        days = get_days(rows["ts"])
        for tracker in self._trackers:
            first_day = recount_days.get(tracker.field, NO_DAY)
            codes = rows[f"segment_{dictionary.segment_fields.index(tracker.field)}"]
            indexes = np.flatnonzero((codes < 0) & (days >= first_day))
            if not indexes.size:
                continue
            self._load_days(connection, set(sort_unique(days[days >= first_day]).tolist()))
            names = {
                name for day, names in tracker.tracked.items() if day >= first_day for name in names
            }
            tracked = pl.Series(sorted(names), dtype=pl.String)
            indexes = indexes[np.isin(codes[indexes], hash_values(tracked))]
            if not indexes.size:
                continue
            column = read_values(indexes)[tracker.field]
            is_tracked = column.is_in(tracked.implode())  # two values may share a hash
            indexes = indexes[is_tracked.to_numpy()]
            values = FactorizedValues.from_column(
                column.filter(is_tracked), group_rows_by_day(days[indexes])
            )
            self._track_values(connection, tracker, values, tracker.select_for_recount, dictionary)
            codes[indexes] = tracker.encode_values(values, dictionary)[0]
            is_changed[indexes] |= codes[indexes] > 0
        return is_changed

    def _refresh_cache(self, connection: Connection) -> None:
        """Read what other workers have selected for the newest days, and bound the cache."""
        if not self._is_exclusive:
            newest_days, self._cached_days = set(sorted(self._cached_days)[-2:]), set()
            self._load_days(connection, newest_days)
        if any(len(tracker.tracked) > MAX_CACHED_DAYS for tracker in self._trackers):
            self._cached_days.clear()
            for tracker in self._trackers:
                tracker.tracked.clear()

    def _track_values(
        self,
        connection: Connection,
        tracker: SegmentTracker,
        values: FactorizedValues,
        select: Callable[[FactorizedValues], Selection],
        dictionary: DictionaryEncoder,
    ) -> None:
        """Track what `select` chooses of `values`, and add it to the stored dictionary."""
        days = {day - offset for day in values.rows_by_day for offset in (0, 1)}
        self._load_days(connection, days)
        selection = select(values)
        if any(selection.values()) and not self._is_exclusive:
            writing.lock_model(connection, self._model_id)
            self._load_days(connection, days, reload=True)
            selection = select(values)
        for day, selected in selection.items():
            if selected and tracker.tracked[day]:  # the day has earlier items, possibly of these
                self._schedule_recount(tracker, day)
        tracker.track_values(selection)
        names = {name for day in days for name in tracker.tracked[day]}
        if any(dictionary.get_code(tracker.kind, name) is None for name in names):
            create_entries = partial(
                dictionary.create_entries, tracker.kind, names, max(days) * DAY
            )
            writing.extend_dictionary(connection, self._model_id, dictionary, create_entries)

    def _load_days(self, connection: Connection, days: set[int], reload: bool = False) -> None:
        """Add the stored selections of `days` to the trackers, unless they are cached."""
        if not (missing_days := days if reload else days - self._cached_days):
            return
        stored = segment_rows.read_tracked_values(connection, self._model_id, missing_days)
        for tracker, day in product(self._trackers, missing_days):
            names = stored.get((tracker.field, day), [])
            if day in tracker.tracked and not tracker.tracked[day].issuperset(names):
                self._schedule_recount(tracker, day)  # another worker has selected a value
            tracker.track_values({day: names})
        self._cached_days |= missing_days
