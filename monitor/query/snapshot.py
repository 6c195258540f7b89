"""One model's stored counts, read once and aggregated into periods.

Times are epoch seconds, and a period is the half-open range [start, end).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import polars as pl

from monitor.domain.counts import ALL_PREDICTIONS
from monitor.query.arguments import validate_time_order
from monitor.query.contradictions import describe_contradiction, read_contradictions
from monitor.stats import calendar
from monitor.stats.arrays import Ints
from monitor.stats.contradictions import Contradiction, affects_rates
from monitor.stats.nowcast.calibration import Calibration
from monitor.stats.nowcast.estimate import Estimate
from monitor.stats.nowcast.estimator import Estimator
from monitor.stats.nowcast.history import CountHistory, get_lookback_seconds
from monitor.stats.period import Period, summarize_period, summarize_periods
from monitor.stats.shadows import (
    PAIR_KEYS,
    SHARES_SCHEMA,
    apply_counted_shares,
    compute_counted_shares,
    list_versions,
)
from monitor.store.reading import ModelReader
from monitor.util import formatting
from monitor.util.errors import MonitorError
from monitor.util.times import DAY, HOUR, WEEK

DEFAULT_PERIOD_SECONDS = 4 * WEEK


class LabelAges(NamedTuple):
    """The `ages` rows from `since` on, and the estimator fitted to them."""

    since: int
    rows: pl.DataFrame
    estimator: Estimator


@dataclass
class ReadCache:
    """A cache of expensive reads. Snapshots may share it while the counts are unchanged."""

    calibration: Calibration | None = None  # a recent one, which spares the estimator its backtest
    cells: pl.DataFrame | None = None
    counted_shares: pl.DataFrame | None = None
    contradictions: list[Contradiction] | None = None
    label_ages: LabelAges | None = None
    has_scores: bool = False  # the estimator's history has the table `scores`


class CountsSnapshot:
    """One model's counts: of `version`, or else with each item once. Valid for `reader`."""

    def __init__(
        self, reader: ModelReader, version: str | None = None, cache: ReadCache | None = None
    ) -> None:
        self._cache = cache or ReadCache()
        self.reader = reader
        self.model = reader.model
        self.timeline = reader.timeline
        self.version = version
        if version is not None:
            self.require_version(version)

    def select_version(self, version: str | None) -> "CountsSnapshot":
        """Return the view of `version`, with the same cache. Raises `MonitorError` if unknown."""
        return CountsSnapshot(self.reader, version, self._cache)

    @property
    def _counted_shares(self) -> pl.DataFrame:
        if self._cache.counted_shares is None:
            pairs = self.reader.read_table("pairs", by=PAIR_KEYS, actual=ALL_PREDICTIONS)
            self._cache.counted_shares = (
                pl.DataFrame(schema=SHARES_SCHEMA)
                if pairs.is_empty()
                else compute_counted_shares(self._all_cells, pairs, self.versions)
            )
        return self._cache.counted_shares

    def list_shadows(self, start: int, end: int) -> list[str]:
        """Return the versions that this view leaves out on some day of the period, sorted."""
        is_inside = pl.col("day").is_between(calendar.floor_time(start, "day"), end, "left")
        names = self._counted_shares.filter(is_inside, share=0)["version"]
        return sorted(set(names)) if self.version is None else []

    def require_version(self, version: str) -> None:
        """Raise `MonitorError` unless the model has predictions of `version`."""
        if version not in self.versions:
            known_versions = ", ".join(map(repr, self.versions)) or "none"
            raise MonitorError(
                f"{self.model.name} has no version {version!r}; it has {known_versions}"
            )

    @cached_property
    def versions(self) -> list[str]:
        """All version names by time of first prediction, then by descending weight."""
        return list_versions(self._all_cells)

    @cached_property
    def last_times(self) -> dict[str, int]:
        """The start of each version's last window."""
        return dict(self._all_cells.group_by("version").agg(pl.max("start")).iter_rows())

    @property
    def _all_cells(self) -> pl.DataFrame:
        if self._cache.cells is None:
            self._cache.cells = self.reader.read_table("cells")
        return self._cache.cells

    @cached_property
    def cells(self) -> pl.DataFrame:
        """The `cells` rows of the selected versions."""
        return self.filter_versions(self._all_cells)

    def includes_version(self, version: str) -> bool:
        """Return whether this view covers `version`. The empty name stands for all versions."""
        return not version or self.version in (None, version)

    def filter_versions(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the rows of the selected version, or else the rows in which each item is once."""
        if self.version is None:
            return apply_counted_shares(rows, self._counted_shares)
        return rows.filter(version=self.version)

    @cached_property
    def extent(self) -> tuple[int, int] | None:
        """The time range of the windows that have predictions; None if there are none."""
        starts = self.cells["start"].to_numpy()
        return (int(starts.min()), int(starts.max()) + self.model.window) if starts.size else None

    @property
    def label_ages(self) -> LabelAges:
        """The recent rows of `ages`, the largest table, which is read on first use."""
        if self._cache.label_ages is None:
            since = self.timeline.now - get_lookback_seconds(self.model)
            history = CountHistory(self.model)
            counts = self.reader.read_counts("ages", "arrivals", start=since)
            history.add(counts)
            estimator = Estimator(history, self.timeline)
            if self._cache.calibration:
                estimator.calibration = self._cache.calibration
            self._cache.label_ages = LabelAges(since, counts.ages, estimator)
        return self._cache.label_ages

    def read_ages(self, start: int, end: int) -> pl.DataFrame:
        """Return the selected versions' `ages` rows for predictions made in the period."""
        if start < self.label_ages.since:
            return self.filter_versions(self.reader.read_table("ages", start, end))
        return self.filter_versions(
            self.label_ages.rows.filter(pl.col("start").is_between(start, end, "left"))
        )

    def load_estimator(self, with_scores: bool = False) -> Estimator:
        """Return the estimator. The table `scores` is read only if it or the caller needs it."""
        estimator = self.label_ages.estimator
        if not self._cache.has_scores and (with_scores or estimator.needs_scores):
            start = estimator.nowcast.labels.until - estimator.history.depth_hours
            estimator.history.add(self.reader.read_counts("scores", start=start * HOUR))
            self._cache.has_scores = True
        return estimator

    def estimate_groups(
        self, rows: pl.DataFrame, group_indexes: Ints, group_count: int, step_seconds: int
    ) -> list[Estimate]:
        """See `Estimator.estimate_groups`."""
        return self.load_estimator().estimate_groups(rows, group_indexes, group_count, step_seconds)

    def summarize_period(self, start: int, end: int) -> Period:
        return summarize_period(self.model, self.cells, self.timeline, self, start, end)

    def summarize_periods(self, edges: list[int]) -> list[Period]:
        """Return one period for each pair of adjacent `edges`."""
        return summarize_periods(self.model, self.cells, self.timeline, self, edges)

    def summarize_by_version(self, start: int, end: int) -> dict[str, Period]:
        """Return the period of each version that has predictions in it, selected or not."""
        rows_by_version = self._all_cells.partition_by("version", as_dict=True)
        periods = {
            name: summarize_period(
                self.model, rows_by_version[name,], self.timeline, self, start, end
            )
            for name in self.versions
        }
        return {name: period for name, period in periods.items() if period.predictions}

    def summarize_daily_rows(self, rows: pl.DataFrame, start: int, end: int) -> Period:
        """Aggregate `rows` of a table with daily resolution into one period."""
        return summarize_period(self.model, rows, self.timeline, self, start, end, DAY)

    @property
    def contradictions(self) -> list[Contradiction]:
        """The settings that the counts contradict, except the scores of unselected versions."""
        if self._cache.contradictions is None:
            self._cache.contradictions = read_contradictions(self.reader, self._all_cells)
        found = self._cache.contradictions
        return [one for one in found if self.includes_version(one.version)]

    def find_rate_contradiction(self, start: int, end: int) -> Contradiction | None:
        """Return the first contradiction that the rates of the period depend on, or None."""
        rows = self.cells.filter(pl.col("start").is_between(start, end, "left"))
        found = self.contradictions
        return next((c for c in found if affects_rates(c, self.model, self.timeline, rows)), None)

    def require_labels(self, period: Period) -> None:
        """Raise `MonitorError` if the period has missing labels that cannot be estimated."""
        if contradiction := self.find_rate_contradiction(period.start, period.end):
            text = describe_contradiction(self.model, contradiction)
            raise MonitorError(f"the counts contradict the config. {text}")
        if period.predictions and period.basis == "incomplete":
            date_range, reason = formatting.format_span(period.start, period.end), period.note
            raise MonitorError(
                f"labels are missing in {date_range}, and cannot be estimated: {reason}"
            )

    def get_recent_days(
        self, start: int | None, end: int | None, length_seconds: int = DEFAULT_PERIOD_SECONDS
    ) -> tuple[int, int]:
        """Return the requested period, clipped to the stored data and widened to whole days.

        `end` defaults to the last prediction, and `start` to `length_seconds` before `end`. Raises
        `MonitorError` if the period is reversed or outside the stored data.
        """
        validate_time_order(start, end)
        if self.extent is None:
            raise MonitorError(f"{self.model.name} has no predictions yet")
        first_time, last_time = self.extent
        if (start is not None and start >= last_time) or (end is not None and end <= first_time):
            stored_range = formatting.format_span(first_time, last_time)
            raise MonitorError(
                f"there are no predictions in that time; they run from {stored_range}"
            )
        if start is None and end is None:  # `last_time` may be that of an outlier
            end = max(self.reader.read_newest_prediction_time(), first_time) + 1
        end = round_up(last_time if end is None else min(end, last_time), DAY)
        return calendar.floor_time(
            max(end - length_seconds if start is None else start, first_time), "day"
        ), end

    def get_estimable_days(
        self, start: int | None, end: int | None, length_seconds: int = DEFAULT_PERIOD_SECONDS
    ) -> tuple[int, int]:
        """Like `get_recent_days`, but default to settled days if recent days are incomplete."""
        days = self.get_recent_days(start, end, length_seconds)
        if start is None and end is None and self.summarize_period(*days).basis == "incomplete":
            return self.get_settled_days(days[1], length_seconds) or days
        return days

    def get_settled_days(
        self, before: int, length_seconds: int = DEFAULT_PERIOD_SECONDS
    ) -> tuple[int, int] | None:
        """Return the newest settled days that end by `before`, or None if no day is settled."""
        end = calendar.floor_time(
            min(self.timeline.get_settled_boundary(self.model), before), "day"
        )
        for loss in sorted(self.timeline.losses, key=lambda loss: -loss.end):
            affected_start, affected_end = self.timeline.get_affected_interval(self.model, loss)
            if affected_start < end and affected_end > end - length_seconds:
                end = calendar.floor_time(affected_start, "day")
        return (
            self.get_recent_days(None, end, length_seconds)
            if self.extent and self.extent[0] < end
            else None
        )


def round_up(value: int, step: int) -> int:
    """Return the smallest multiple of `step` that is at least `value`."""
    return -(-value // step) * step
