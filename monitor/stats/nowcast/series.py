"""Sparse hourly sums, ordered by the hour at which they became known."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import polars as pl

from monitor.stats.arrays import Flags, Floats, Ints

_KEYS = ("known_at", "hour", "version", "column", "age")
_MAX_PENDING_FRAMES = 64
_MAX_CACHED_ARRAYS = 16
_MAX_CACHED_SIZE = 2_000_000  # elements of one array


class SeriesRows(NamedTuple):
    """Rows of a `SparseTimeSeries`. Each field has the rows on its last axis."""

    known_at: Ints  # the hour from which the row is known; ascending
    hour: Ints  # the hour that it counts towards: for a daily table, the first of its day
    version: Ints
    column: Ints
    age: Ints  # the index of the label's age bucket
    sums: Floats  # [sum, row]

    def select(self, rows: Flags | Ints | slice) -> "SeriesRows":
        return SeriesRows._make(part[..., rows] for part in self)

    def sum_by_hour(self, column_count: int, start: int, end: int) -> Floats:
        """Return [sum, column, hour]. Every row's hour must be in [start, end)."""
        index, size = (
            self.column * (end - start) + (self.hour - start),
            column_count * (end - start),
        )
        sums = np.array([np.bincount(index, values, size) for values in self.sums], dtype=float)
        return sums.reshape(len(self.sums), column_count, end - start)


class VersionSchedule(NamedTuple):
    """Selects one version for each hour."""

    key: Hashable  # schedules with one key must agree on the hours that they share
    start_hours: Ints  # ascending; the first version also applies before its start
    versions: Ints  # codes from `CountHistory.versions`

    def match_rows(self, rows: SeriesRows, hour_offset: int = 0) -> Flags:
        """For daily rows, `hour_offset` is the hour of the day whose version applies."""
        index = self.start_hours.searchsorted(rows.hour + hour_offset, "right") - 1
        return np.asarray(rows.version == self.versions.take(index, mode="clip"))


class SparseTimeSeries:
    """Sums by hour, version, column and age, which can be read as they stood at any hour."""

    def __init__(self, column_count: int, sum_names: tuple[str, ...]) -> None:
        self.column_count, self.sum_names = column_count, sum_names
        self._schema = pl.Schema(
            dict.fromkeys(_KEYS, pl.Int32) | dict.fromkeys(sum_names, pl.Float64)
        )
        self._pending: list[pl.DataFrame] = []
        self._replace_rows(pl.DataFrame(schema=self._schema))

    def add(self, frame: pl.DataFrame, **keys: Ints | int) -> None:
        """Add the sums in `frame`. `keys` has key fields of `SeriesRows`; the default is 0."""
        if frame.is_empty():
            return
        columns = {
            key: np.broadcast_to(keys.get(key, 0), frame.height).astype(np.int32) for key in _KEYS
        }
        sums = {name: frame[name] for name in self.sum_names}
        self._pending.append(pl.DataFrame(columns | sums, schema=self._schema))
        if len(self._pending) > _MAX_PENDING_FRAMES:
            self._merge_pending()

    def drop_before(self, hour: int, kept_hours: range) -> None:
        """Drop the rows that count towards an hour before `hour`, except those in `kept_hours`."""
        self._merge_pending()
        hours = self._rows.hour
        is_kept = (hours >= hour) | ((hours >= kept_hours.start) & (hours < kept_hours.stop))
        if not is_kept.all():
            self._replace_rows(self._frame.filter(is_kept))

    def get_rows(self, after: int, until: int) -> SeriesRows:
        """Return a view of the rows that became known in (after, until]."""
        self._merge_pending()
        low, high = self._rows.known_at.searchsorted(np.array([after, until], np.int32), "right")
        return self._rows.select(slice(low, high))

    def to_dense(
        self, start: int, end: int, until: int, schedule: VersionSchedule | None = None
    ) -> Floats:
        """Return [sum, column, hour] for the hours in [start, end), as known at `until`.

        The previous result of the same length is rolled forward where possible, so a caller that
        advances hour by hour pays only for the new rows. The caller must not modify the result.
        """
        self._merge_pending()
        length, after = end - start, start
        key = length, schedule and schedule.key
        dense = np.zeros((len(self.sum_names), self.column_count, length))
        if cached := self._cache.pop(key, None):
            old_end, old_until, old = cached
            if 0 <= (shift := end - old_end) < length and old_until <= min(until, old_end):
                dense[:, : old.shape[1], : length - shift] = old[..., shift:]
                after = max(old_until, start)
        rows = self.get_rows(after, until)
        is_selected = (rows.hour >= start) & (rows.hour < end)
        if schedule:
            is_selected &= schedule.match_rows(rows)
        index = (rows.column * length + (rows.hour - start))[is_selected]
        for target, values in zip(dense, rows.sums, strict=True):
            np.add.at(target.reshape(-1), index, values[is_selected])
        if len(self._cache) >= _MAX_CACHED_ARRAYS:
            del self._cache[next(iter(self._cache))]
        if dense.size < _MAX_CACHED_SIZE:
            self._cache[key] = end, until, dense
        return dense

    def _merge_pending(self) -> None:
        if not self._pending:
            return
        added, self._pending = pl.concat(self._pending), []
        cut = int(self._rows.known_at.searchsorted(added["known_at"].to_numpy().min()))
        tail = pl.concat([self._frame[cut:], added]).group_by(_KEYS).sum().sort(_KEYS)
        self._replace_rows(pl.concat([self._frame[:cut], tail]))

    def _replace_rows(self, frame: pl.DataFrame) -> None:
        self._frame = frame.rechunk()
        sums = np.array([self._frame[name].to_numpy() for name in self.sum_names])
        self._rows = SeriesRows._make([*(self._frame[key].to_numpy() for key in _KEYS), sums])
        self._cache: dict[Hashable, tuple[int, int, Floats]] = {}
