"""The interface of a detector, and the steps that most detectors share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from monitor.domain.alerts import Alert
from monitor.stats.arrays import Flags, Floats, Ints
from monitor.stats.nowcast.reporting import WEEK_HOURS
from monitor.util.times import HOUR
from monitor.verdict.context import EvaluationContext
from monitor.verdict.contrast import Contrast
from monitor.verdict.criteria import Z_CORROBORATION
from monitor.verdict.findings import Figures, Finding, Resolution, Tracking
from monitor.verdict.quotes import measure_rates
from monitor.verdict.signals import CountSignal, Windows

_UNLABELLED_SIGNALS = ("decisions", "volume")


class Detector(ABC):
    """Tests for one cause. It is stateless, and returns data; `text` turns that into sentences."""

    name: str  # stored in an alert's `figures["detector"]`, so never changed

    @abstractmethod
    def detect(self, context: EvaluationContext) -> Finding | None:
        """Return the earliest finding in `context.hours` that no open alert covers."""

    def find_resolution(self, context: EvaluationContext, alert: Alert) -> Resolution | None:
        """Return the earliest end, in `context.hours`, of one of this detector's open alerts."""
        tracking = Tracking.from_alert(alert)
        contrast = context.scan(tracking.signal).select(tracking.row)
        return find_recovery(context, alert, contrast, context.windows, context.criteria.min_effect)

    def measure(self, context: EvaluationContext, alert: Alert, end: int, hour: int) -> Figures:
        """Return the figures of the hours from the alert's onset to `end`, as known at `hour`."""
        return measure_rates(context, alert, end, hour)


def iterate_trips(z: Floats, passed: Flags) -> Iterator[tuple[int, int, int]]:
    """Yield (row, hour index, window index) of each row's strongest passing window, by hour.

    Both arguments are [row, hour, window].
    """
    for index in np.flatnonzero(passed.any((0, 2))).tolist():
        scores = np.where(passed[:, index], z[:, index], -np.inf)
        for row in np.argsort(-scores.max(1), kind="stable").tolist():
            if passed[row, index].any():
                yield row, index, int(scores[row].argmax())


def describe_test(contrast: Contrast, window_hours: int, critical_z: float) -> Figures:
    """Return a finding's evidence from a `contrast` of one element."""
    return {
        "observed": float(contrast.observed),
        "expected": float(contrast.expected),
        "z": float(contrast.z),
        "critical_z": float(critical_z),
        "hours": int(window_hours),
    }


def get_firing_hour(alert: Alert) -> int:
    """Return the first whole hour that was not part of the alert's evidence."""
    return -(-alert.started_at // HOUR)


def find_recovery(
    context: EvaluationContext,
    alert: Alert,
    contrast: Contrast,
    windows: Windows,
    min_effect: float,
) -> Resolution | None:
    """Return the first hour at which the tracked row, [hour, window], is back at the baseline.

    Firing takes a significant change and so does recovery, which leaves no room for flapping.
    """
    level, criteria = Tracking.from_alert(alert).level, context.criteria
    sign, size = np.sign(level), abs(level)
    # Rates follow the time of day, so a recovery takes a day to show unless the change was gross.
    min_hours = 24 if size < criteria.gross_effect else 6 if size < 2 * criteria.gross_effect else 2
    if Tracking.from_alert(alert).signal not in _UNLABELLED_SIGNALS:
        min_hours = 24
    is_back = (windows.start >= get_firing_hour(alert)) & (windows.hour_count >= min_hours)
    is_back &= sign * contrast.shift < min(min_effect, size) / 2
    if not is_back.any():
        return None
    boundary = max(min(min_effect, size), size / 2)
    is_significant = sign * contrast.compute_z(sign * boundary) < -criteria.isolation_z
    # Where rates vary widely that may never be significant, and a week at the baseline has to do.
    is_weekly = sign * contrast.compute_z(sign * size) < -Z_CORROBORATION
    is_back &= is_significant | (is_weekly & (windows.hour_count >= WEEK_HOURS))
    if not is_back.any():
        return None
    hour = int(windows.end[is_back.any(1).argmax(), 0])
    return Resolution(hour, change_end=_estimate_end(context, alert, hour))


def _estimate_end(context: EvaluationContext, alert: Alert, hour: int) -> int | None:
    """Return the maximum likelihood end of a change in a signal that needs no labels."""
    tracking, onset = Tracking.from_alert(alert), alert.onset // HOUR
    if tracking.signal not in _UNLABELLED_SIGNALS or onset < context.cohort_hours[0]:
        return None
    signal = context.get_signal(tracking.signal)
    assert isinstance(signal, CountSignal)
    ends: Ints = np.arange(onset + 1, hour + 1)
    contrast = signal.compare(Windows(np.full((len(ends), 1), onset), ends[:, None]))
    sharp = Contrast(contrast.observed, contrast.expected, contrast.dispersion, 0.0)
    return int(ends[(np.sign(tracking.level) * sharp.z[tracking.row, :, 0]).argmax()])
