"""A monthly limit's rate so far, and its projection to the whole month. Times are epoch seconds."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from monitor.config import Model
from monitor.config.limits import MonthlyLimit
from monitor.domain.timeline import Timeline
from monitor.stats import calendar
from monitor.stats.arrays import TINY
from monitor.stats.intervals import Z_95, Interval
from monitor.stats.period import Estimates, Period, summarize_period
from monitor.stats.period_cost import estimate_amounts
from monitor.stats.rates import PROPORTIONS, Cells, Matrix, Values, compute_proportion
from monitor.util.times import DAY, WEEK

TRAILING_SECONDS = 2 * WEEK  # the rest of a month is forecast from these whole weeks
LOOKBACK_SECONDS = 32 * DAY  # covers the current month and TRAILING_SECONDS
DRIFT = 0.1  # assumed standard deviation of the relative change of a rate after the trailing weeks


@dataclass(frozen=True)
class LimitStatus:
    """One limit in the month [start, end). Rates are proportions, and None where not known."""

    name: str
    limit: MonthlyLimit
    start: int
    end: int
    so_far: float | None = None  # from the labels received
    projected: float | None = None  # for the whole month, with the labels still to come
    interval: Interval | None = None  # the 95% prediction interval of `projected`
    note: str | None = None  # why `projected` or `interval` is missing

    @property
    def is_exceeded(self) -> bool | None:
        """Whether the projection is above the limit; None if there is none."""
        return None if self.projected is None else self.projected > self.limit.max


class _Ratio(NamedTuple):
    """The rate of one time range, as its labels stand and as they are expected to end."""

    denominator: float
    known: float
    final: float = math.nan
    low: float = math.nan
    high: float = math.nan
    dispersion: float = 1.0  # of the numerator: its variance divided by its mean
    note: str | None = None  # why `final` is NaN


@dataclass(frozen=True)
class LimitCalculator:
    """Evaluates a model's limits. The frames are rows of the count tables, without shadows."""

    model: Model
    timeline: Timeline
    cells: pl.DataFrame
    reports: pl.DataFrame
    estimator: Estimates

    def compute_statuses(self, time: int) -> list[LimitStatus]:
        """Return the status of each limit in the month that contains `time`."""
        start, end = calendar.list_edges([time], "month")
        statuses = (LimitStatus(*item, start, end) for item in self.model.limits.items())
        return [self._project_month(status) for status in statuses]

    def _project_month(self, status: LimitStatus) -> LimitStatus:
        now = self.timeline.now
        month = self._measure_ratio(status.limit, status.start, status.end)
        if month.denominator <= 0:
            reason = "no prediction has an amount" if status.limit.by == "amount" else "no item"
            return replace(status, note=month.note or f"{reason} in the rate's denominator")
        status = replace(status, so_far=None if math.isnan(month.known) else month.known)
        first_time = int(self.cells["start"].to_numpy().min())
        elapsed_seconds = max(min(now - first_time, TRAILING_SECONDS), 1)
        recent, remaining = month, 0.0
        if now < status.end:
            if elapsed_seconds < DAY:
                return replace(status, note="less than a day of predictions is stored")
            recent = self._measure_ratio(status.limit, now - elapsed_seconds, now + 1)
            remaining = recent.denominator * (status.end - now) / elapsed_seconds
        if note := month.note or recent.note:
            return replace(status, note=note)
        projected, interval = _combine_ratios(month, recent if remaining else month, remaining)
        if status.limit.date == "report" and first_time > status.start - self.model.horizon:
            note = "it may be too low: reports on predictions before the stored ones are missing"
            return replace(status, projected=projected, note=note)
        return replace(status, projected=projected, interval=interval)

    def _measure_ratio(self, limit: MonthlyLimit, start: int, end: int) -> _Ratio:
        period = summarize_period(self.model, self.cells, self.timeline, self.estimator, start, end)
        ratio = _measure_by_prediction_date(limit, period, limit.date == "prediction")
        if limit.date == "prediction":
            return ratio
        rows = self.reports.filter(
            pl.col("start").is_between(start, end, "left"),
            pl.col("predicted") != self.model.positive_index,
            actual=self.model.positive_index,
        )
        column = "amount" if limit.by == "amount" else "weight"
        values = rows[column].to_numpy()
        total = max(float(values.sum()), 0.0)
        day_count = max((min(end, self.timeline.now) - start) // DAY, 1)
        daily = np.bincount((rows["start"].to_numpy() - start) // DAY, values, day_count)[
            :day_count
        ]
        # Reports come in batches, so the daily totals can vary more than independent items would.
        dispersion = max(
            float(rows[f"{column}_sq"].sum()) / total if total else ratio.dispersion,
            float(daily.var() / max(daily.mean(), TINY)),
        )
        rate = total / max(ratio.denominator, TINY)
        gap_ends = [gap.end or self.timeline.now for gap in self.timeline.gaps if gap.onset < end]
        is_missing = (self.timeline.now in gap_ends) or any(
            loss.start < end and loss.end > start for loss in self.timeline.losses
        )
        note = "a label gap is open, or records were lost" if is_missing else None
        return _Ratio(ratio.denominator, rate, rate, rate, rate, dispersion, note)


def _get_terms(limit: MonthlyLimit, cells: Cells) -> tuple[Values, Values]:
    """Return the numerator of the limit's rate, and the remainder of its denominator."""
    return (cells.fn, cells.tn) if limit.rate == "loss" else PROPORTIONS[limit.rate](cells)


def _measure_by_prediction_date(limit: MonthlyLimit, period: Period, estimate: bool) -> _Ratio:
    """Return the period's ratio. Without `estimate`, only the labels received are used."""
    column = "amount" if limit.by == "amount" else "weight"
    known = getattr(period.sums.known, column)
    # Until its label arrives, an item counts as predicted correctly.
    current = known + np.diag(getattr(period.sums.unlabelled, column))

    def get_terms(matrix: Matrix) -> tuple[Values, Values]:
        return _get_terms(limit, period.get_cells(matrix))

    numerator, remainder = map(float, get_terms(current))
    denominator = numerator + remainder
    squares = period.sums.known.amount_sq if limit.by == "amount" else period.sums.known.squares
    mean_size = current.sum() / period.predictions if period.predictions else 1.0
    dispersion = max(float(get_terms(squares)[0] / max(get_terms(known)[0], TINY)), mean_size)
    rate = float(compute_proportion(*get_terms(known if limit.rate == "fnr" else current)))
    if limit.rate == "flag_rate" or not estimate or not period.predictions:
        return _Ratio(denominator, rate, rate, rate, rate, dispersion)
    if period.basis == "incomplete":
        return _Ratio(denominator, rate, note=period.note)
    final = get_terms(estimate_amounts(period) if limit.by == "amount" else period.best)
    value = float(compute_proportion(*final))
    interval = period.basis == "estimated" and period.estimate.get_interval(
        lambda counts, amounts: np.asarray(
            compute_proportion(*get_terms(amounts if limit.by == "amount" else counts))
        )
    )
    low, high = interval or (value, value)
    return _Ratio(float(final[0] + final[1]), rate, value, low, high, dispersion)


def _combine_ratios(month: _Ratio, recent: _Ratio, remaining: float) -> tuple[float, Interval]:
    """Return the month's rate and interval, if its `remaining` denominator is like `recent`.

    The two estimates share their labels, so their errors add linearly. The error of the forecast
    is independent of them: compound Poisson noise in both ranges, and DRIFT.
    """
    share = remaining / (month.denominator + remaining)
    value = (1 - share) * month.final + share * recent.final
    down = value - ((1 - share) * month.low + share * recent.low)
    up = (1 - share) * month.high + share * recent.high - value
    if remaining:
        unit = recent.dispersion * (1 / remaining + 1 / recent.denominator)
        margin = Z_95 * math.sqrt(unit * recent.final + (DRIFT * recent.final) ** 2)
        down = math.hypot(down, share * min(margin, recent.final))
        up = math.hypot(up, share * (margin + Z_95**2 * unit / 2))  # a small count is skewed
    return value, Interval(max(value - down, 0.0), value + up)
