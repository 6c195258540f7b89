"""Alert sensitivity and baseline settings: `[models.NAME.verdict]`."""

from datetime import date
from typing import Annotated

from msgspec import Meta

from monitor.config.base import Duration, Section
from monitor.util.times import DAY, parse_time

RelativeChange = Annotated[float, Meta(ge=0.01, le=100)]
NonNegativeCount = Annotated[float, Meta(ge=0, le=1e15)]


class VerdictSettings(Section, frozen=True, kw_only=True):
    false_alarms_per_year: Annotated[float, Meta(ge=0.001, le=365)] = 0.25
    smallest_change: RelativeChange = 0.3  # in the odds of an error, or of a class
    smallest_volume_change: RelativeChange = 0.5
    new_normal_after: Duration = Duration(14 * DAY)
    baseline_period: tuple[date, date] | None = None  # (start, exclusive end)
    baseline_matrix: tuple[tuple[NonNegativeCount, ...], ...] | None = (
        None  # of a test set; [actual][predicted]
    )

    def __post_init__(self) -> None:
        if not DAY <= self.new_normal_after <= 28 * DAY:
            raise ValueError('`new_normal_after` must be from "1d" to "28d"')
        if self.baseline_period and self.baseline_matrix:
            raise ValueError("set `baseline_period` or `baseline_matrix`, not both")
        if self.pinned_period and not 0 < self.pinned_period[1] - self.pinned_period[0] <= 92 * DAY:
            raise ValueError("`baseline_period` must end 1 to 92 days after it starts")
        rows = self.baseline_matrix or ()
        if any(len(row) != len(rows) or not sum(row) for row in rows):
            raise ValueError("`baseline_matrix` must be square, with a positive sum in every row")

    @property
    def pinned_period(self) -> tuple[int, int] | None:
        """`baseline_period` as (start, exclusive end) in epoch seconds, or None if it is unset."""
        if self.baseline_period is None:
            return None
        start, end = (parse_time(day.isoformat()) for day in self.baseline_period)
        return start, end
