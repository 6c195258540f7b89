"""Partitions any number of unordered records by UTC day, through a temporary file.

Records need no order within a day, because the clock advances only once the day is counted.
"""

import heapq
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from monitor.config import Model
from monitor.domain.records import Batch
from monitor.domain.watermark import NewestTimes, Watermarks, compute_watermark
from monitor.util.errors import MonitorError
from monitor.util.times import DAY, MICROS_PER_SECOND

MAX_BATCH_ROWS = 200_000
MEMORY_BYTES = 4_000_000  # a smaller spool stays in memory
MIN_TIME, MAX_TIME = -(2**40), 2**40  # before and after every record; undated labels come first


class SpoolPage(NamedTuple):
    """The predictions or labels of one day from one batch, as an Arrow IPC stream in the file."""

    first_time: int  # the time of its first record
    kind: int  # 0 for predictions, 1 for labels
    row_count: int
    file_offset: int
    length: int  # bytes


class Spool:
    """An external bucket sort of one model's records. Times are epoch seconds."""

    def __init__(self, model: Model) -> None:
        self._empty = Batch.empty(model)
        self._file = tempfile.SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115
        self._pages_by_day: defaultdict[int, list[SpoolPage]] = defaultdict(list)
        self.row_count = 0
        self._prediction_times, self._label_times = NewestTimes(), NewestTimes()

    def close(self) -> None:
        self._file.close()

    def add_batch(self, batch: Batch, since: int = MIN_TIME) -> None:
        """Add the records of `batch`, except those on days that start before `since`."""
        self._prediction_times.add(batch.predictions)
        self._label_times.add(batch.labels)
        for kind, frame in enumerate((batch.predictions, batch.labels)):
            days = (frame["ts"] // (DAY * MICROS_PER_SECOND) * DAY).fill_null(MIN_TIME)
            if not days.is_sorted():
                order = days.to_frame().select(pl.arg_sort_by("ts", maintain_order=True))["ts"]
                frame, days = frame[order], days[order]
            start = 0
            for row_count, day in days.rle().struct.unnest().iter_rows():
                if day >= since:
                    self._write_page(day, kind, frame.slice(start, row_count))
                start += row_count

    def compute_watermarks(self, wall_time: int) -> Watermarks:
        """Return the watermarks of all added records, as if they were one batch."""
        predictions, labels = self._prediction_times, self._label_times
        return Watermarks(
            compute_watermark([predictions, labels], wall_time),
            compute_watermark([predictions], wall_time),
        )

    def read_batches(self, span_seconds: int) -> Iterator[tuple[Batch, int]]:
        """Yield (batch, time before which every record has been yielded), in order of day.

        A batch covers about `span_seconds` and has about MAX_BATCH_ROWS rows at most.
        """
        batch_pages: list[SpoolPage] = []
        row_count, first_day = 0, MIN_TIME
        for day, pages in sorted(self._pages_by_day.items()):
            whole_day_fits = row_count + sum(page.row_count for page in pages) <= MAX_BATCH_ROWS
            must_flush = not whole_day_fits or day - first_day >= span_seconds
            # Interleave by time, so that in sorted files a label's prediction is still cached.
            pages_by_kind = ([page for page in pages if page.kind == kind] for kind in (0, 1))
            for page in heapq.merge(*pages_by_kind):
                if must_flush or row_count >= MAX_BATCH_ROWS:
                    if batch_pages:
                        yield self._read_pages(batch_pages), day
                    batch_pages, row_count, first_day, must_flush = [], 0, day, False
                batch_pages.append(page)
                row_count += page.row_count
        yield self._read_pages(batch_pages), MAX_TIME

    def _write_page(self, day: int, kind: int, frame: pl.DataFrame) -> None:
        """Append `frame` to the file as a page of `day`. Raise MonitorError if the disk is full."""
        data = frame.write_ipc_stream(None).getbuffer()
        page = SpoolPage(frame["ts"][0] or 0, kind, frame.height, self._file.tell(), len(data))
        try:
            self._file.write(data)
        except OSError as error:
            raise MonitorError(
                f"cannot sort the records in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a directory with more free space"
            ) from None
        self._pages_by_day[day].append(page)
        self.row_count += frame.height

    def _read_pages(self, pages: list[SpoolPage]) -> Batch:
        frames = [[self._empty.predictions], [self._empty.labels]]
        for page in pages:
            self._file.seek(page.file_offset)
            frames[page.kind].append(pl.read_ipc_stream(self._file.read(page.length)))
        predictions, labels = (pl.concat(parts, how="diagonal", rechunk=True) for parts in frames)
        return Batch(predictions, labels)
