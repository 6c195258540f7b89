"""`shift_unconfirmed`: a share moved, and the labels cannot yet tell a mix from a degradation."""

import numpy as np

from monitor.domain.alerts import Alert, AlertKind
from monitor.util.times import HOUR, format_time
from monitor.verdict.context import EvaluationContext
from monitor.verdict.detectors.base import Detector, get_firing_hour, iterate_trips
from monitor.verdict.detectors.mix_evidence import find_flat_classes, locate_change, scan_mix
from monitor.verdict.error_signal import compute_class_shift
from monitor.verdict.findings import Figures, Finding, Resolution
from monitor.verdict.power import project_contrast
from monitor.verdict.signals import Windows

_FORECAST_HOURS = np.unique(np.geomspace(1, 28 * 24, 80).round().astype(np.int64))


class UnconfirmedShiftDetector(Detector):
    name = "unconfirmed"

    def detect(self, context: EvaluationContext) -> Finding | None:
        if context.find_open_alerts(self.name, "class_mix") or (scan := scan_mix(context)) is None:
            return None
        for row, index, window in iterate_trips(scan.z, scan.is_moved):
            change = locate_change(context, scan, row, index, window)
            time_seconds = int(context.hours[index]) * HOUR
            return Finding(AlertKind.SHIFT_UNCONFIRMED, time_seconds, *change)
        return None

    def find_resolution(self, context: EvaluationContext, alert: Alert) -> Resolution | None:
        """It also ends, as the new normal, once labels show that only the errors have fallen."""
        recovery = super().find_resolution(context, alert)
        baseline, criteria = context.baseline.errors, context.criteria
        windows = Windows(
            np.full((len(context.hours), 1), alert.onset // HOUR), context.windows.end
        )
        estimate = context.errors_signal.estimate(windows)
        errors, classes = estimate.errors, context.classes_signal.compare(windows, estimate)
        shift = compute_class_shift(baseline, classes, errors)
        is_improved = errors.z.min(0) < -criteria.critical_z
        is_improved &= (np.abs(shift) + classes.standard_error < criteria.min_effect).all(0)
        is_improved &= find_flat_classes(baseline, criteria, errors, shift).all(0)
        hours = context.hours[is_improved[:, 0] & (context.hours > get_firing_hour(alert))]
        if hours.size and (recovery is None or hours[0] < recovery.hour):
            return Resolution(int(hours[0]), "new normal")
        return recovery

    def measure(self, context: EvaluationContext, alert: Alert, end: int, hour: int) -> Figures:
        """Add the classes whose labels are missing, and when enough are expected, if ever."""
        baseline, criteria, onset = context.baseline.errors, context.criteria, alert.onset // HOUR
        windows = Windows.between(onset, hour)
        estimate = context.errors_signal.estimate(windows)
        classes = context.classes_signal.compare(windows, estimate)
        shift = compute_class_shift(baseline, classes)[:, 0]
        growth = np.exp(classes.shift[:, 0, 0])
        projected = project_contrast(context.reader, baseline, _FORECAST_HOURS, growth)
        # The forecast is for labels that show the usual error rates, as a change of mix gives.
        is_flat = find_flat_classes(baseline, criteria, projected, shift)
        is_known = find_flat_classes(
            baseline, criteria, estimate.errors.select((slice(None), 0)), shift
        )
        is_enough = is_flat.all(0) & (hour - onset < _FORECAST_HOURS)
        missing = {
            "classes": np.flatnonzero(~is_known[:, 0]).tolist(),
            "due": estimate.errors.expected[:, 0, 0].tolist(),
            "needed": projected.expected[np.arange(len(shift)), is_flat.argmax(1)].tolist(),
            "is_reachable": is_flat.any(1).tolist(),
            "is_labelled": (projected.expected[:, -1] > 1e-3).tolist(),
            "expected_at": None,
        }
        if is_enough.any():
            missing["expected_at"] = format_time(int(onset + _FORECAST_HOURS[is_enough][0]) * HOUR)
        return super().measure(context, alert, end, hour) | {"missing": missing}
