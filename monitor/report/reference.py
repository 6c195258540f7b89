"""The baseline of a past or present time, as one period whose figures `matrix` reproduces.

The evaluator fits its rates to recent hours that no incident touched, and keeps only its latest
fit. This module applies the same rule to whole days, for any time. Times are epoch seconds.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from monitor.domain.alerts import Alert, AlertKind
from monitor.query.snapshot import CountsSnapshot, round_up
from monitor.stats import calendar
from monitor.stats.period import Period
from monitor.stats.rates import Matrix
from monitor.util.formatting import format_span
from monitor.util.times import DAY, HOUR, WEEK
from monitor.verdict.baseline import BASELINE_HOURS
from monitor.verdict.status import Status

_LENGTH_SECONDS = BASELINE_HOURS * HOUR
_MIN_LENGTH_SECONDS = 3 * DAY
_PREFERRED_LENGTH_SECONDS = WEEK  # has every weekday
# The other kinds report a change that leaves every rate as it was.
_RATE_KINDS = set(AlertKind) - {"volume_shift", "label_delay_shift"}


class Reference(NamedTuple):
    shares: Matrix  # [actual, predicted], summing to 1
    period: Period | None  # None for a test set
    source: str  # "learned", "pinned" or "test set"


def find_reference(
    snapshot: CountsSnapshot, status: Status, alerts: Sequence[Alert], before: int
) -> Reference | None:
    """Return the baseline for the predictions from `before` on; None if it has no rates."""
    if status.baseline_matrix is None:
        return None
    if status.baseline_period is None:
        return Reference(np.array(status.baseline_matrix), None, status.baseline_source)
    pinned_period = snapshot.model.verdict.pinned_period
    if status.baseline_source == "pinned" and pinned_period:
        span: tuple[int, int] | None = pinned_period
    else:
        first_time = (snapshot.extent or (before,))[0]
        span = select_clean_days(alerts, calendar.floor_time(first_time, "day"), before)
    period = snapshot.summarize_period(*span) if span else None
    if period is None or period.basis == "incomplete" or not period.best.sum():
        return None
    return Reference(period.best / period.best.sum(), period, status.baseline_source)


def describe_reference(reference: Reference | None) -> str:
    """Return the sentence that says where the baseline's figures are from."""
    if reference is None:
        return "There is no baseline for this time."
    if reference.period is None:
        return "The baseline is from a test set."
    date_range = format_span(reference.period.start, reference.period.end)
    return f"The baseline is {reference.source}, from {date_range}."


def select_clean_days(
    alerts: Sequence[Alert], first_day: int, before: int
) -> tuple[int, int] | None:
    """Return a run of at most 28 whole days in [first_day, before) that had no incident.

    It is the last run of a week or more, or else the longest. An incident that had been accepted,
    or had become the new normal, by `before` is no longer one, and supersedes the days before it.
    """
    breaks = []
    for alert in alerts:
        is_passing = alert.kind == AlertKind.SHIFT_UNCONFIRMED and alert.ended_at is not None
        if alert.kind not in _RATE_KINDS or is_passing or alert.onset >= before:
            continue
        end = before if alert.ended_at is None else min(alert.ended_at, before)
        if end < before and alert.figures.get("ended") in ("accepted", "new normal"):
            first_day = max(first_day, round_up(alert.onset, DAY))
        else:
            breaks.append((calendar.floor_time(alert.onset, "day"), round_up(end, DAY)))
    runs, end = [], calendar.floor_time(before, "day")
    for break_start, break_end in [*sorted(breaks, key=lambda span: -span[1]), (0, 0)]:
        start = max(break_end, first_day, end - _LENGTH_SECONDS)
        if end - start >= _MIN_LENGTH_SECONDS:
            runs.append((start, end))
        end = min(end, break_start)
    return max(runs, key=lambda run: min(run[1] - run[0], _PREFERRED_LENGTH_SECONDS), default=None)
