"""Runs the queries of one SQL input on a thread, so that a slow one never blocks the worker."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, suppress
from typing import Any, Generic, NamedTuple, TypeVar

from monitor.domain.row_log import RowLog
from monitor.sources.sql.pages import Page, compute_key_range, deserialize_cursors
from monitor.sources.sql.table import SqlTable
from monitor.util.errors import MonitorError

OVERLAP_ROWS = 1_000  # each poll rereads this many of the newest rows, to find late commits
MAX_REREAD_ROWS_PER_SECOND = 20_000  # on average, for each of the polls and the rescans
SLOW_QUERY_SECONDS = 30.0  # a query that runs for longer is reported
RETRY_SECONDS = 2.0

T = TypeVar("T")


class Prefetcher(Generic[T]):
    """Iterates on a daemon thread, one item ahead. After an error, it starts a new iterator.

    The iterator yields None to wait briefly. `wakeup` is set whenever an item is ready.
    """

    def __init__(
        self, name: str, create_iterator: Callable[[], Iterator[T | None]], wakeup: threading.Event
    ) -> None:
        self._name, self._create_iterator, self._wakeup = name, create_iterator, wakeup
        self._items: queue.Queue[T] = queue.Queue(1)
        self._stop = threading.Event()
        self._error: str | None = None
        self._busy_since: float | None = None
        threading.Thread(target=self._run, name=name, daemon=True).start()

    def get_problem(self) -> str | None:
        """Return the last error until an item follows it, or that the current query is slow."""
        busy_since = self._busy_since
        if busy_since is not None and time.monotonic() - busy_since > SLOW_QUERY_SECONDS:
            return f"{self._name}: a query has been running for over {SLOW_QUERY_SECONDS:g} s"
        return self._error

    def pop_item(self) -> T | None:
        """Return the next item, or None if none is ready."""
        with suppress(queue.Empty):
            return self._items.get_nowait()
        return None

    def close(self) -> None:
        """Stop the thread once its current query has ended, without waiting for that."""
        self._stop.set()
        self.pop_item()

    def _run(self) -> None:
        while not self._stop.is_set():
            try:
                self._transfer_items()
                return
            except MonitorError as error:
                self._error = str(error)
            except Exception as error:  # the message may contain row values
                self._error = f"{self._name}: its rows raised {type(error).__name__}"
            self._busy_since = None
            self._stop.wait(RETRY_SECONDS)

    def _transfer_items(self) -> None:
        self._busy_since = time.monotonic()
        for item in self._create_iterator():
            self._busy_since = None
            if item is None:
                self._stop.wait(0.05)
            elif not self._stop.is_set():
                self._error = None
                self._items.put(item)
                self._wakeup.set()
            if self._stop.is_set():
                return
            self._busy_since = time.monotonic()
        self._busy_since = None


class ScannedPage(NamedTuple):
    """A page, and what may be stored once its rows are."""

    page: Page
    key_range: tuple[int, int] | None  # None if the page is empty
    digest_columns: list[str]
    poll_start: Any  # the cursor value at which the next poll may start
    complete_times: dict[int, int] | None  # on a poll's last page: see `save_complete_times`
    is_rescan: bool


class ScanScheduler:
    """Schedules two scans: a poll of the newest rows, and a rescan of all rows.

    The rescan finds the late commits and the updates in place that are older than the poll's
    overlap. Both run on one thread, so a later page never holds an earlier version of a row.
    """

    def __init__(self, table: SqlTable, row_log: RowLog, mapped_columns: Collection[str]) -> None:
        self._table, self._row_log, self._mapped_columns = table, row_log, mapped_columns
        self._poll_start: Any = None
        self._next_rescan_time = 0.0  # monotonic seconds
        self.reread_row_count = 0  # of the current poll; the consumer of the pages adds to it

    def iter_pages(self) -> Iterator[ScannedPage | None]:
        """Yield pages without end, and None while no scan is due."""
        settings = self._table.settings
        chunk = self._row_log.read_last_chunk(self._table.topic)
        is_resumable = chunk and chunk.digest_columns[0] == settings.cursor
        self._poll_start = deserialize_cursors(chunk.cursors)[2] if chunk and is_resumable else None
        rescan: Iterator[ScannedPage] = iter(())
        while True:
            is_full_scan = self._poll_start is None
            self.reread_row_count, row_count = 0, 0
            for scanned in self._iter_scan(self._poll_start, self._row_log.read_newest_times()):
                row_count += len(scanned.page.rows)
                yield scanned
            poll_end_time = time.monotonic()
            if is_full_scan:
                self._schedule_rescan(row_count)
            while True:  # a rescan advances by at least one page between two polls
                rescanned = next(rescan, None)
                if rescanned is None and time.monotonic() >= self._next_rescan_time:
                    rescan = self._iter_rescan()
                    continue
                yield rescanned
                reread_seconds = self.reread_row_count / MAX_REREAD_ROWS_PER_SECOND
                is_due = time.monotonic() >= poll_end_time + max(
                    settings.poll_interval, reread_seconds
                )
                # The pages of a large tie share one snapshot, which a poll would outdate.
                if is_due and (rescanned is None or rescanned.page.has_whole_ties):
                    break

    def _iter_rescan(self) -> Iterator[ScannedPage]:
        row_count = 0
        for scanned in self._iter_scan(None, None):
            row_count += len(scanned.page.rows)
            if scanned.page.is_last:
                self._schedule_rescan(row_count)
            yield scanned

    def _schedule_rescan(self, row_count: int) -> None:
        interval_seconds = self._table.settings.rescan_interval
        delay_seconds = max(interval_seconds, row_count / MAX_REREAD_ROWS_PER_SECOND)
        self._next_rescan_time = time.monotonic() + delay_seconds

    def _iter_scan(self, first: Any, newest_times: dict[int, int] | None) -> Iterator[ScannedPage]:
        """Yield the pages from cursor `first`. Only a poll has `newest_times`, read before it."""
        is_rescan = newest_times is None
        newest_cursors: deque[Any] = deque(maxlen=OVERLAP_ROWS)
        with closing(self._table.iter_pages(first)) as pages:
            for page in pages:
                cursors = page.get_cursors()
                newest_cursors += cursors[-OVERLAP_ROWS:]
                if page.is_last or not is_rescan:
                    is_full = len(newest_cursors) == OVERLAP_ROWS
                    self._poll_start = newest_cursors[0] if is_full else first
                digest_columns = page.select_digest_columns(self._mapped_columns)
                page.compute_digests(digest_columns)  # cached, off the worker's thread
                yield ScannedPage(
                    page,
                    compute_key_range(cursors) if cursors else None,
                    digest_columns,
                    self._poll_start,
                    newest_times if page.is_last else None,
                    is_rescan,
                )
