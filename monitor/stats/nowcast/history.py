"""One model's recent counts in memory, readable as they stood at any whole hour."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl

from monitor.config import Model
from monitor.domain.buckets import AGE_EDGES, BINS_PER_BAND, DAY_AGE_EDGES, SCORE_EDGES
from monitor.domain.counts import ALL_PREDICTIONS, Counts
from monitor.stats.arrays import Floats, Ints
from monitor.stats.nowcast.series import SparseTimeSeries, VersionSchedule
from monitor.stats.settling import get_stratum_indexes
from monitor.util.times import DAY, HOUR

T = TypeVar("T")

BIN_COUNT = len(SCORE_EDGES)
BAND_COUNT = BIN_COUNT // BINS_PER_BAND + 1
SUM_NAMES = ("weight", "weight_sq", "amount", "amount_sq")
WEIGHT, WEIGHT_SQ, AMOUNT, AMOUNT_SQ = range(4)  # indexes on the `sum` axis
MAX_STRUCTURE_AGE_HOURS = 14 * 24  # how old the slowly changing part of a fit may be
_NEVER = 2**30  # an hour
_MAX_CACHED_RESULTS = 128
MAX_SPEED_CHANGE_WEEKS = 9  # how far back the onset of a change in label speed is sought
_BACKTEST_DAYS = (56, 120)  # the horizon is clipped to this range
_MATURE_DAYS = 36  # of history in which every label has had time to arrive


class DenseCounts(NamedTuple):
    """Predictions and their labels by time step. The `sum` axis follows SUM_NAMES."""

    predictions: Floats  # [sum, stratum, step]
    labels: Floats  # [sum, class, stratum, step]

    def select(self, steps: Ints | slice) -> "DenseCounts":
        return DenseCounts(self.predictions[..., steps], self.labels[..., steps])


class CountHistory:
    """The count tables as sparse series. A label is known from the end of its age bucket.

    With S strata and C classes, and `cell = actual * S + stratum`, the columns are:

    - `predictions`, hourly: stratum.
    - `labels`, hourly, by AGE_EDGES: cell.
    - `bands`, hourly: stratum * BAND_COUNT + band.
    - `scores`, daily, by DAY_AGE_EDGES: (cell + S) * BIN_COUNT + bin. A prediction has the
      `actual` -1, so the columns reshape to [1 + C, S, BIN_COUNT]. Empty unless C is 2.
    - `segments`, daily, by DAY_AGE_EDGES: the columns reshape to [segment, 1 + C, S].
    - `segment_hours`, hourly: segment * S + stratum.
    - `pairs`, daily, by DAY_AGE_EDGES, with the code of `version_a` as the version: the columns
      reshape to [code of `version_b`, 1 + C, `predicted_a`, `predicted_b`].
    - `arrivals`, by hour of arrival: the columns reshape to [feed, 1 + C], withdrawals first.
    """

    TABLES = ("ages", "bands", "scores", "segments", "segment_hours", "arrivals")

    def __init__(self, model: Model) -> None:
        self.model, self.strata = model, model.strata
        class_count, stratum_count = self.cell_shape = len(model.classes), len(self.strata)
        self.predictions = SparseTimeSeries(stratum_count, SUM_NAMES)
        self.labels = SparseTimeSeries(class_count * stratum_count, SUM_NAMES)
        self.bands = SparseTimeSeries(stratum_count * BAND_COUNT, SUM_NAMES[:2])
        self.scores = SparseTimeSeries((class_count + 1) * stratum_count * BIN_COUNT, SUM_NAMES)
        self.segments = SparseTimeSeries(0, SUM_NAMES)
        self.segment_hours = SparseTimeSeries(0, SUM_NAMES[:2])
        self.pairs = SparseTimeSeries(0, SUM_NAMES[:1])
        self.arrivals = SparseTimeSeries(
            len(model.feeds) * (class_count + 1), ("labels", "matched", "delay")
        )
        self.versions: dict[str, int] = {}  # name to code
        self.segment_names: dict[str, int] = {}  # "field=value" to code
        self.depth_hours = get_depth_hours(model)
        self._cache: dict[tuple[int, Hashable], Any] = {}
        self._dropped_before = 0

    def add(self, counts: Counts) -> None:
        """Add counts, or a change to them."""
        stratum_count = len(self.strata)
        if not (ages := counts.ages).is_empty():
            prediction_rows = ages.filter(pl.col("actual") == ALL_PREDICTIONS)
            self._add_rows(
                self.predictions, prediction_rows, get_stratum_indexes(self.model, prediction_rows)
            )
            labels = ages.filter(pl.col("actual") != ALL_PREDICTIONS)
            self._add_rows(self.labels, labels, self._index_cells(labels), AGE_EDGES)
        if self.model.is_binary and not (bands := counts.bands).is_empty():
            column = get_stratum_indexes(self.model, bands) * BAND_COUNT + bands["band"].to_numpy()
            self._add_rows(self.bands, bands, column)
        if self.model.is_binary and not (scores := counts.scores).is_empty():
            cell = self._index_cells(scores) + stratum_count
            self._add_rows(
                self.scores, scores, cell * BIN_COUNT + scores["bin"].to_numpy(), DAY_AGE_EDGES
            )
        if not (segments := counts.segments).is_empty():
            width = self.labels.column_count + stratum_count
            column = self._encode_segments(segments) * width + self._index_cells(segments)
            self._add_rows(self.segments, segments, column + stratum_count, DAY_AGE_EDGES)
        if not (hourly := counts.segment_hours).is_empty():
            column = self._encode_segments(hourly) * stratum_count
            self._add_rows(
                self.segment_hours, hourly, column + get_stratum_indexes(self.model, hourly)
            )
        if not counts.pairs.is_empty():
            self._add_pairs(counts.pairs)
        if not counts.arrivals.is_empty():
            self._add_arrivals(counts.arrivals)

    def get_counts(
        self, start: int, end: int, until: int, schedule: VersionSchedule | None = None
    ) -> DenseCounts:
        """Return the hours in [start, end), as known at `until`. The arrays are read-only."""
        labels = self.labels.to_dense(start, end, until, schedule)
        return DenseCounts(
            self.predictions.to_dense(start, end, min(end, until), schedule),
            labels.reshape(len(SUM_NAMES), *self.cell_shape, end - start),
        )

    def get_open_counts(
        self, start: int, end: int, hour: int, schedule: VersionSchedule | None = None
    ) -> DenseCounts:
        """Return the hours in [start, end) with every age bucket that had started by `hour`."""
        counts = self.get_counts(start, end, hour, schedule)
        rows = self.labels.get_rows(hour, _NEVER)
        is_open = (rows.hour >= start) & (rows.hour + AGE_EDGES[rows.age] // HOUR <= hour)
        if schedule:
            is_open &= schedule.match_rows(rows)
        labels = rows.select(is_open & (rows.hour < end)).sum_by_hour(
            self.labels.column_count, start, end
        )
        return DenseCounts(
            self.predictions.to_dense(start, end, min(end, hour + 1), schedule),
            counts.labels + labels.reshape(counts.labels.shape),
        )

    def get_cached(self, until: int, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, which must depend only on `key` and the counts known at `until`."""
        value: T = self._cache.pop((until, key)) if (until, key) in self._cache else compute()
        self._cache[until, key] = value
        if len(self._cache) > _MAX_CACHED_RESULTS:
            del self._cache[next(iter(self._cache))]
        return value

    def drop_expired(self, now_seconds: int) -> None:
        """Drop the counts that no fit from `now_seconds` on reads. Runs at most once a day."""
        before = (now_seconds // DAY - 1) * 24 - _get_retained_hours(self.model)
        if before <= self._dropped_before:
            return
        self._dropped_before = before
        start, end = self.model.verdict.pinned_period or (0, 0)
        for series in vars(self).values():
            if isinstance(series, SparseTimeSeries):
                series.drop_before(before, range(start // HOUR, end // HOUR))

    def _index_cells(self, frame: pl.DataFrame) -> Ints:
        actual: Ints = frame["actual"].to_numpy()
        return actual * len(self.strata) + get_stratum_indexes(self.model, frame)

    def _encode_segments(self, frame: pl.DataFrame) -> Ints:
        codes = _encode_names(frame["field"] + "=" + frame["value"], self.segment_names)
        width = len(self.segment_names) * len(self.strata)
        self.segments.column_count = width * (len(self.model.classes) + 1)
        self.segment_hours.column_count = width
        return codes

    def _add_rows(
        self,
        series: SparseTimeSeries,
        frame: pl.DataFrame,
        column: Ints,
        age_edges: Ints | None = None,
    ) -> None:
        if frame.is_empty():
            return
        hour = frame["start"].to_numpy() // HOUR
        age, known_at = np.zeros_like(hour), hour + 1
        if age_edges is not None:
            age = frame["age"].to_numpy()
            # The last bucket has no end, so its labels never become known.
            known_at = hour + np.append(age_edges[1:] // HOUR, _NEVER)[age]
        version = _encode_names(frame["version"], self.versions)
        series.add(frame, known_at=known_at, hour=hour, version=version, column=column, age=age)
        self._invalidate_cache(int(known_at.min()))

    def _add_pairs(self, pairs: pl.DataFrame) -> None:
        class_count, column = (
            len(self.model.classes),
            _encode_names(pairs["version_b"], self.versions),
        )
        column = column * (class_count + 1) + pairs["actual"].to_numpy() + 1
        for name in ("predicted_a", "predicted_b"):
            column = column * class_count + pairs[name].to_numpy()
        self._add_rows(self.pairs, pairs.rename({"version_a": "version"}), column, DAY_AGE_EDGES)

    def _add_arrivals(self, arrivals: pl.DataFrame) -> None:
        feeds = {feed.name: index for index, feed in enumerate(self.model.feeds)}
        rows = arrivals.filter(pl.col("feed").is_in(list(feeds)))
        hour = rows["start"].to_numpy() // HOUR
        feed = rows["feed"].replace_strict(feeds, return_dtype=pl.Int64).to_numpy()
        column = feed * (len(self.model.classes) + 1) + rows["actual"].to_numpy() + 1
        self.arrivals.add(rows, known_at=hour + 1, hour=hour, column=column)
        self._invalidate_cache(int(hour.min(initial=_NEVER)) + 1)

    def _invalidate_cache(self, known_at: int) -> None:
        self._cache = {key: value for key, value in self._cache.items() if key[0] < known_at}


def get_depth_hours(model: Model) -> int:
    """Return the length of the history that a fit reads."""
    return (min(model.horizon, int(AGE_EDGES[-1])) // DAY + _MATURE_DAYS) * 24


def get_backtest_hours(model: Model) -> int:
    """Return how far back the estimator is backtested."""
    low, high = _BACKTEST_DAYS
    return min(max(model.horizon // DAY, low), high) * 24


def get_lookback_seconds(model: Model) -> int:
    """Return how far back counts must be loaded into a `CountHistory`."""
    return (
        36_500 * DAY if model.verdict.pinned_period else _get_retained_hours(model) * HOUR + 2 * DAY
    )


def _get_retained_hours(model: Model) -> int:
    oldest_fit = get_backtest_hours(model) + MAX_SPEED_CHANGE_WEEKS * 168 + MAX_STRUCTURE_AGE_HOURS
    return get_depth_hours(model) + oldest_fit


def _encode_names(names: pl.Series, codes: dict[str, int]) -> Ints:
    """Return the code of each name, adding new names to `codes`."""
    present = {name: codes.setdefault(name, len(codes)) for name in names.unique().sort()}
    if len(present) == 1:
        return np.full(len(names), next(iter(present.values())))
    return names.replace_strict(present, return_dtype=pl.Int64).to_numpy()
