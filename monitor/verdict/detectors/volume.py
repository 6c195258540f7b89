"""`volume_shift`: the number of predictions moved, or they stopped."""

import numpy as np

from monitor.domain.alerts import Alert, AlertKind
from monitor.util.times import HOUR
from monitor.verdict.context import EvaluationContext
from monitor.verdict.criteria import is_material
from monitor.verdict.detectors.base import Detector, describe_test, find_recovery, iterate_trips
from monitor.verdict.findings import Figures, Finding, Resolution, Tracking
from monitor.verdict.signals import Windows, estimate_onset


class VolumeDetector(Detector):
    """A shadow moves the count of all versions, a canary the incumbent's, and traffic both."""

    name = "volume"

    def detect(self, context: EvaluationContext) -> Finding | None:
        if context.baseline.volume is None or context.find_open_alerts(self.name):
            return None
        volume, criteria = context.scan("volume"), context.criteria
        hour_count, first = context.windows.hour_count, context.state.get_evidence_start("volume")
        is_large = np.abs(volume.shift) > criteria.min_volume_effect
        is_large &= (volume.shift[0] * volume.shift[1] > 0) & context.select_windows(first)
        daily_count = 24 * context.baseline.volume.profile.mean(1)[:, None, None]
        is_large &= is_material(volume.observed - volume.expected, daily_count, hour_count)
        if not is_large.all(0).any():
            return None
        z, critical_z = np.abs(volume.z), criteria.get_critical_z(hour_count)
        passed = is_large[0] & is_large[1] & (z.max(0) > critical_z)
        for _, index, window in iterate_trips(z.min(0)[None], passed[None]):
            row, hour = int(z[:, index, window].argmax()), int(context.hours[index])
            found = volume.select((row, index, window))
            direction = int(np.sign(found.shift))
            return Finding(
                AlertKind.VOLUME_SHIFT,
                hour * HOUR,
                estimate_onset(
                    context.volume_signal, row, direction, first, hour, hour_count[index, window]
                ),
                Tracking("volume", row, float(found.shift)),
                describe_test(found, hour_count[index, window], critical_z[index, window]),
            )
        return None

    def find_resolution(self, context: EvaluationContext, alert: Alert) -> Resolution | None:
        if context.baseline.volume is None:
            return None
        volume = context.scan("volume").select(Tracking.from_alert(alert).row)
        return find_recovery(
            context, alert, volume, context.windows, context.criteria.min_volume_effect
        )

    def measure(self, context: EvaluationContext, alert: Alert, end: int, hour: int) -> Figures:
        tracking = Tracking.from_alert(alert)
        figures: Figures = {"rate": "volume", "direction": int(np.sign(tracking.level))}
        if context.baseline.volume is None:
            return figures
        volume = context.volume_signal.compare(Windows.between(alert.onset // HOUR, end))
        volume = volume.select((tracking.row, 0, 0))
        return figures | {"predictions": float(volume.observed), "expected": float(volume.expected)}
