"""Which periods the daily slice search compares, and at what significance level."""

from typing import NamedTuple

from monitor.config import Model
from monitor.stats.slices.degradation import get_searched_rates
from monitor.stats.slices.sample import Span
from monitor.util.times import DAY

FALSE_ALARM_SHARE = 0.2  # of `false_alarms_per_year`
REFERENCE_DAYS = 28  # or as long as the window, if that is longer
MIN_REFERENCE_DAYS = 7  # a whole weekly cycle


class Window(NamedTuple):
    days: int
    interval_days: int  # between two searches


# For a sudden fault, for a small slice, and for labels that take weeks.
WINDOWS = (Window(2, 1), Window(10, 2), Window(42, 4))


def uses_join_log(model: Model) -> bool:
    """Return whether the retention holds the shortest window and its reference."""
    return model.retention_seconds // DAY >= WINDOWS[0].days + MIN_REFERENCE_DAYS


def get_due_periods(model: Model, midnight: int) -> list[tuple[Span, Span]]:
    """Return (reference, examined period) for each window that is due at `midnight`."""
    depth = (
        model.retention_seconds // DAY if uses_join_log(model) else WINDOWS[1].days + REFERENCE_DAYS
    )
    max_days = (
        min(depth // 2, depth - MIN_REFERENCE_DAYS) if uses_join_log(model) else WINDOWS[1].days
    )
    due_days = {
        min(days, max_days) for days, interval in WINDOWS if midnight // DAY % interval == 0
    }
    return [
        ((midnight - min(days + max(days, REFERENCE_DAYS), depth) * DAY, start), (start, midnight))
        for days in sorted(due_days)
        for start in [midnight - days * DAY]
    ]


def compute_significance_level(model: Model) -> float:
    """Return the family-wise error rate of one search, by the union bound over a year's."""
    search_count = len(get_searched_rates(model)) * sum(365 / one.interval_days for one in WINDOWS)
    search_count *= 1 if uses_join_log(model) else max(len(model.text_segments), 1)
    return FALSE_ALARM_SHARE * model.verdict.false_alarms_per_year / search_count
