"""Schedules sweeps and expiry of the join state between the batches of a worker."""

import time
from collections.abc import Iterator

from monitor.ingest.engine import IngestEngine


class SweepScheduler:
    """Runs each sweep in time slices, so that a long sweep does not delay new records.

    Sweeps are at least `min_interval_seconds` apart, and further apart if they would otherwise
    take more than `max_time_fraction` of the worker's time.
    """

    def __init__(
        self,
        engine: IngestEngine,
        min_interval_seconds: float,
        max_time_fraction: float,
        slice_seconds: float,
    ) -> None:
        self._engine = engine
        self._min_interval_seconds = min_interval_seconds
        self._max_time_fraction = max_time_fraction
        self._slice_seconds = slice_seconds
        self._active_sweep: Iterator[None] | None = None
        self._elapsed_seconds = 0.0  # spent on the active sweep so far
        self._due_at = time.monotonic() + min_interval_seconds
        self.last_duration_seconds: float | None = None

    def run_time_slice(self) -> None:
        """If a sweep is due, advance it by about `slice_seconds`. Expire state when it ends."""
        started_at = time.monotonic()
        if started_at < self._due_at:
            return
        self._active_sweep = self._active_sweep or self._engine.sweep_shards()
        for _ in self._active_sweep:
            if time.monotonic() - started_at > self._slice_seconds:
                self._elapsed_seconds += time.monotonic() - started_at
                return
        duration_seconds = self._elapsed_seconds + time.monotonic() - started_at
        self.last_duration_seconds = duration_seconds
        self._active_sweep, self._elapsed_seconds = None, 0.0
        self._due_at = time.monotonic() + max(
            self._min_interval_seconds, duration_seconds / self._max_time_fraction
        )
        self._engine.expire_join_state(int(time.time()))

    def cancel(self) -> None:
        """Abandon the active sweep. The next time slice starts a new one."""
        self._active_sweep = None
