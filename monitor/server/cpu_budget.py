"""A token bucket of CPU time, for work that shares the interpreter lock with ingest."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class CpuBudget:
    """Allows `share` of a core on average, and `burst_seconds` at once. Not thread-safe."""

    def __init__(self, share: float, burst_seconds: float) -> None:
        self._share, self._burst_seconds = share, burst_seconds
        self._balance_seconds, self._updated_at = burst_seconds, time.monotonic()

    @contextmanager
    def spend(self) -> Iterator[None]:
        """Sleep until the balance is not negative, then charge it the block's thread CPU time."""
        self._accrue_balance()
        time.sleep(max(-self._balance_seconds, 0) / self._share)
        started_at = time.thread_time()
        try:
            yield
        finally:
            self._accrue_balance()
            self._balance_seconds -= time.thread_time() - started_at

    def _accrue_balance(self) -> None:
        now = time.monotonic()
        accrued_seconds = self._share * (now - self._updated_at)
        self._balance_seconds = min(self._balance_seconds + accrued_seconds, self._burst_seconds)
        self._updated_at = now
