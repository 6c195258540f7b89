"""Reports the progress of a long command on standard error."""

import sys
from time import monotonic
from typing import Self

from tqdm import tqdm

LOG_INTERVAL_SECONDS = 15


class ProgressReporter:
    """A progress bar on a terminal; otherwise at most one line per LOG_INTERVAL_SECONDS.

    Use it as a context manager. `total` is in `unit`, or None if it is unknown. Redirected, a
    task that ends within the first interval prints nothing.
    """

    def __init__(
        self, description: str, total: int | None, unit: str, *, is_enabled: bool = True
    ) -> None:
        self._description, self._total, self._unit = description, total, unit
        self._bar = tqdm(
            desc=description,
            total=total,
            unit=f" {unit}",
            unit_scale=True,
            leave=False,
            disable=None if is_enabled else True,  # None: disabled unless on a terminal
        )
        self._writes_lines = is_enabled and self._bar.disable
        self._completed_count = 0
        self._start_seconds = self._last_line_seconds = monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def add_completed(self, count: int) -> None:
        """Record that `count` more units are complete."""
        self._bar.update(count)
        self._completed_count += count
        now_seconds = monotonic()
        if self._writes_lines and now_seconds - self._last_line_seconds >= LOG_INTERVAL_SECONDS:
            self._last_line_seconds = now_seconds
            print(self._format_line(now_seconds), file=sys.stderr, flush=True)

    def _format_line(self, now_seconds: float) -> str:
        amount = f"{self._completed_count:,} {self._unit}"
        if self._total:
            share = self._completed_count / self._total
            amount = f"{self._completed_count:,} of {self._total:,} {self._unit} ({share:.0%})"
        elapsed = tqdm.format_interval(now_seconds - self._start_seconds)
        return f"{self._description}: {amount} after {elapsed}"
