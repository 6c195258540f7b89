"""`threshold_change`: the boundary between flagged and unflagged scores moved."""

from dataclasses import dataclass

import numpy as np

from monitor.domain.alerts import Alert, AlertKind
from monitor.domain.buckets import BINS_PER_BAND, SCORE_EDGES
from monitor.stats.arrays import TINY, Floats
from monitor.stats.nowcast.reporting import WEEK_HOURS
from monitor.util.times import HOUR
from monitor.verdict.context import EvaluationContext
from monitor.verdict.contrast import Contrast
from monitor.verdict.criteria import WINDOW_HOURS
from monitor.verdict.detectors.base import Detector, describe_test, get_firing_hour, iterate_trips
from monitor.verdict.findings import Figures, Finding, Resolution, Tracking
from monitor.verdict.score_table import ScoreTable, orient_matrix, read_bands
from monitor.verdict.signals import (
    Onset,
    Windows,
    accumulate,
    estimate_onset,
    sum_windows,
)

_MIN_CROSSING_SHARE = 0.005  # of the smaller side, expected on the other side of the boundary
_STRADDLE_VARIANCE = 0.25**2  # relative, of the split of the band that holds the boundary
_MIN_STRADDLE_COUNT = 10
_MIN_MOVED_SHARE = 0.03  # of the smaller side, for a change to be examined
_MAX_IMPURITY = 0.25  # of the moved items: those that no single boundary accounts for


@dataclass(frozen=True)
class CrossingSignal:
    """Flags among scores that the baseline mostly left unflagged (row 0), and the reverse."""

    first_hour: int
    counts: Floats  # [side, band, hour]
    prefix_sums: Floats  # [(observed, expected, items of the smaller side), row, hour + 1]
    dispersion: float
    relative_variance: float

    def compare(self, windows: Windows) -> Contrast:
        observed, expected, _ = sum_windows(self.prefix_sums, self.first_hour, windows)
        return Contrast(observed, expected + TINY, self.dispersion, self.relative_variance)

    def sum_bands(self, start: int, end: int) -> Floats:
        """Return [side, band]."""
        return np.asarray(
            self.counts[..., max(start - self.first_hour, 0) : end - self.first_hour].sum(-1)
        )


class ThresholdDetector(Detector):
    """Needs no labels. From its onset on, the error rates are tested at the new boundary."""

    name = "threshold"

    def detect(self, context: EvaluationContext) -> Finding | None:
        table, state = context.baseline.scores, context.state
        is_adjusted = any(
            end is None and start > context.baseline.start for start, end in state.threshold_periods
        )
        if table is None or is_adjusted or context.find_open_alerts(self.name, "gross_fault"):
            return None
        signal, windows = _get_signal(context, table), _get_windows(context)
        first = state.get_evidence_start("threshold", "rates")
        observed, expected, smaller_side = sum_windows(
            signal.prefix_sums, signal.first_hour, windows
        )
        passed = (observed - expected > _MIN_MOVED_SHARE * smaller_side) & (windows.start >= first)
        if not passed.any():
            return None
        crossing, critical_z = (
            signal.compare(windows),
            context.criteria.get_critical_z(windows.hour_count),
        )
        # A rule that was already in place at the start of the longest window has no onset to date.
        excess = (observed - expected) / windows.hour_count
        is_recent = excess[..., -1:] < 0.9 * excess
        for row, index, window in iterate_trips(
            crossing.z, passed & is_recent & (crossing.z > critical_z)
        ):
            hour = int(context.hours[index])
            onset = estimate_onset(signal, row, 1, max(first, hour - WEEK_HOURS), hour, WEEK_HOURS)
            if _is_new_boundary(context, table, signal, onset, hour):
                found = crossing.select((row, index, window))
                return Finding(
                    AlertKind.THRESHOLD_CHANGE,
                    hour * HOUR,
                    onset,
                    Tracking("crossings", row, float(found.shift)),
                    describe_test(
                        found, windows.hour_count[index, window], critical_z[index, window]
                    ),
                )
        return None

    def find_resolution(self, context: EvaluationContext, alert: Alert) -> Resolution | None:
        if (table := context.baseline.scores) is None:
            return None
        tracking, windows = Tracking.from_alert(alert), _get_windows(context)
        crossing = _get_signal(context, table).compare(windows).select(tracking.row)
        halfway = np.log((1 + np.exp(tracking.level)) / 2)
        is_back = (windows.start >= get_firing_hour(alert)) & (crossing.z < 1)
        is_back &= crossing.compute_z(halfway) < -context.criteria.isolation_z
        return Resolution(int(context.hours[is_back.any(1).argmax()])) if is_back.any() else None

    def measure(self, context: EvaluationContext, alert: Alert, end: int, hour: int) -> Figures:
        figures = super().measure(context, alert, end, hour)
        if (table := context.baseline.scores) is None:
            return figures
        counts = _get_signal(context, table).sum_bands(alert.onset // HOUR, end)
        before, after = (_locate_boundary(table, part) for part in (table.counts, counts))
        return figures | {"threshold": {"before": before, "after": after}}


def _get_windows(context: EvaluationContext) -> Windows:
    return Windows(context.windows.start[:, WINDOW_HOURS <= WEEK_HOURS], context.windows.end)


def _get_signal(context: EvaluationContext, table: ScoreTable) -> CrossingSignal:
    def build() -> CrossingSignal:
        start = context.reader.fitted_at - WEEK_HOURS
        counts = read_bands(context.reader, table.bands, start, int(context.hours[-1]))
        totals, rates = counts.sum(0), table.flag_rates
        is_low = rates < 0.5
        smaller_side = table.counts.sum(1).min() / table.counts.sum() * totals.sum(0)
        observed = [is_low @ counts[1], ~is_low @ counts[0]]
        expected = np.array([rates * is_low, (1 - rates) * ~is_low]) @ totals
        series = np.array(
            [observed, expected + _MIN_CROSSING_SHARE * smaller_side, [smaller_side] * 2]
        )
        variance = _STRADDLE_VARIANCE + 1 / max(table.counts.min(0).sum(), _MIN_STRADDLE_COUNT)
        dispersion = float(context.baseline.decisions.overdispersion.dispersion.max())
        return CrossingSignal(start, counts, accumulate(series), max(dispersion, 1), variance)

    return context.get_cached("crossings", build)


def _is_new_boundary(
    context: EvaluationContext, table: ScoreTable, signal: CrossingSignal, onset: Onset, hour: int
) -> bool:
    """Whether one new boundary accounts for the decisions, and moves the error rates enough."""
    counts = signal.sum_bands(onset.hour, hour)
    totals = counts.sum(0)
    moved = abs(counts[1].sum() - totals @ table.flag_rates)
    usual_impurity = _compute_impurity(table.counts) * totals.sum() / table.counts.sum()
    if _compute_impurity(counts) > 2 * usual_impurity + _MAX_IMPURITY * moved:
        return False  # a rule beside the score changed, which the error rates must answer for

    flag_rates = np.where(totals > 0, counts[1] / (totals + TINY), table.flag_rates)
    matrix = orient_matrix(context.baseline.errors.matrix, context.model.positive_index)
    offsets = table.compute_error_offsets(matrix, flag_rates[:, None])
    if np.abs(offsets).max() < context.criteria.min_effect / 2:
        return False
    schedule = context.reader.schedule
    switches = np.array([]) if schedule is None else schedule.start_hours[1:]
    if not ((switches >= onset.earliest - 24) & (switches < hour)).any():
        return True
    # A new version may only have rescaled its scores, and its threshold with them.
    usual = table.counts[1].sum() / table.counts.sum()
    implied = table.counts.sum(0) @ flag_rates / table.counts.sum()
    seasonal = context.decisions_signal.compare(Windows.between(onset.hour, hour))
    actual = usual * float(np.exp(seasonal.shift[context.model.positive_index, 0, 0]))
    return bool(
        abs(np.log((actual + TINY) / (implied + TINY))) < abs(np.log((actual + TINY) / usual))
    )


def _compute_impurity(counts: Floats) -> float:
    """Return the fewest items on the wrong side of any one band of `counts`, [side, band]."""
    flagged_below = counts[1].cumsum() - counts[1]
    unflagged_above = counts[0].sum() - counts[0].cumsum()
    return float((flagged_below + unflagged_above).min())


def _locate_boundary(table: ScoreTable, counts: Floats) -> float:
    """Return the score below which as many items lie as are unflagged, interpolated in its band."""
    cumulative = counts.sum(0).cumsum()
    index = min(int(cumulative.searchsorted(counts[0].sum() - TINY)), len(cumulative) - 1)
    share_above = (cumulative[index] - counts[0].sum()) / (counts[:, index].sum() + TINY)
    position = (table.bands[index] + 1 - share_above) * BINS_PER_BAND
    return float(SCORE_EDGES[int(np.clip(round(position), 1, len(SCORE_EDGES) - 1))])
