"""The newest event time of a stream, robust to outliers. Times are epoch seconds.

A small step forward is accepted on one record. A jump needs a quorum of records beyond it, or as
much elapsed wall-clock time. Until then, its times are pending.
"""

from collections.abc import Sequence

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from monitor.domain.records import Batch
from monitor.util.times import DAY, HOUR, MICROS_PER_SECOND

MIN_JUMP_SECONDS = HOUR  # an outlier within this distance is harmless: evaluation is hourly
RECENT_TIME_COUNT = 32  # the span of this many records is a normal step for a sparse stream
MAX_QUORUM = 200
MIN_SPARSE_QUORUM = 16  # a sparse stream's quorum is one day of its records, but at least this
RECORDS_PER_OUTLIER = 100  # more than 1% of all records are never outliers


class Watermark(msgspec.Struct, frozen=True):
    """The watermark of one stream, with its outlier filter's state. Stored as JSON by field."""

    recent_times: list[int] = []  # the newest accepted times, ascending
    pending_times: list[int] = []  # times beyond an unconfirmed jump, ascending
    record_count: int = 0
    advanced_at: int | None = None  # the wall-clock time of the last advance

    @property
    def time(self) -> int:
        """The newest accepted time, or 0 before any record."""
        return self.recent_times[-1] if self.recent_times else 0


class Watermarks(msgspec.Struct, frozen=True):
    """One model's watermarks. `records` covers all of its inputs, and drives the event clock."""

    records: Watermark = Watermark()
    predictions: Watermark = Watermark()


class NewestTimes:
    """The newest event times and the count of any number of records, added in any order."""

    def __init__(self) -> None:
        self.times: NDArray[np.int64] = np.zeros(0, dtype=np.int64)
        self.record_count = 0

    def add(self, records: pl.DataFrame) -> None:
        times = _get_event_times(records)
        self.times = _select_newest(np.concatenate([self.times, times]))
        self.record_count += times.size


def compute_watermark(inputs: Sequence[NewestTimes], wall_time: int) -> Watermark:
    """Return the watermark of the records of `inputs` alone."""
    times = np.concatenate([newest_times.times for newest_times in inputs])
    dropped_count = sum(newest_times.record_count for newest_times in inputs) - times.size
    return advance_watermark(Watermark(record_count=dropped_count), times, wall_time)


def advance_watermarks(
    watermarks: Watermarks, batch: Batch, max_time: int, wall_time: int
) -> Watermarks:
    """Return `watermarks` after `batch`, whose times count as `max_time` at most."""
    prediction_times, label_times = (
        np.minimum(_get_event_times(frame), max_time) for frame in (batch.predictions, batch.labels)
    )
    all_times = np.concatenate([prediction_times, label_times])
    return Watermarks(
        advance_watermark(watermarks.records, all_times, wall_time),
        advance_watermark(watermarks.predictions, prediction_times, wall_time),
    )


def advance_watermark(
    watermark: Watermark, event_times: NDArray[np.int64], wall_time: int
) -> Watermark:
    """Return `watermark` after a batch with `event_times`, which may be in any order."""
    if not event_times.size:
        return watermark
    record_count = watermark.record_count + event_times.size
    new_times = _select_newest(event_times[event_times > watermark.time])
    pending = np.array(watermark.pending_times, dtype=np.int64)
    recent = np.array(watermark.recent_times, dtype=np.int64)
    times = np.concatenate([recent, np.sort(np.concatenate([pending, new_times]))])

    accepted_count = _count_accepted(times, recent.size, record_count)
    if accepted_count == recent.size and watermark.advanced_at is not None:
        # The stream was idle, and the elapsed wall-clock time accounts for the jump.
        limit = watermark.time + wall_time - watermark.advanced_at + MIN_JUMP_SECONDS
        if new_times.size and new_times[0] <= limit:
            confirmed_count = int(times.searchsorted(new_times[0], "right"))
            accepted_count = _count_accepted(times, confirmed_count, record_count)
    if accepted_count == recent.size:
        pending_times = times[accepted_count:].tolist()
        return Watermark(watermark.recent_times, pending_times, record_count, watermark.advanced_at)

    # Traffic continues below the earlier pending times, so those were outliers. Dropping them
    # keeps occasional outliers from accumulating into a quorum.
    accepted = times[:accepted_count][-RECENT_TIME_COUNT:]
    pending_times = new_times[new_times > accepted[-1]].tolist()
    return Watermark(accepted.tolist(), pending_times, record_count, wall_time)


def _get_event_times(records: pl.DataFrame) -> NDArray[np.int64]:
    """Return the non-null event times of `records`, in epoch seconds."""
    return np.asarray(records["ts"].drop_nulls().to_numpy() // MICROS_PER_SECOND, dtype=np.int64)


def _select_newest(times: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the newest of `times`, ascending: enough to decide every jump among all of them."""
    count = MAX_QUORUM + RECENT_TIME_COUNT
    return np.sort(np.partition(times, -count)[-count:] if times.size > count else times)


def _count_accepted(times: NDArray[np.int64], confirmed_count: int, record_count: int) -> int:
    """Return the index of the first unconfirmed jump in ascending `times`, or their number."""
    for index in (np.flatnonzero(np.diff(times) > MIN_JUMP_SECONDS) + 1).tolist():
        if index < confirmed_count:
            continue
        recent_span = int(times[index - 1] - times[max(index - RECENT_TIME_COUNT, 0)])
        daily_count = RECENT_TIME_COUNT * DAY // max(recent_span, 1)
        quorum = min(
            MAX_QUORUM, max(daily_count, MIN_SPARSE_QUORUM), record_count // RECORDS_PER_OUTLIER + 1
        )
        if times[index] - times[index - 1] > recent_span and times.size - index < quorum:
            return index
    return times.size
