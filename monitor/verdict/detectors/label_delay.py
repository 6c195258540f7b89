"""`label_delay_shift`: labels come faster or slower than they did."""

import numpy as np

from monitor.domain.alerts import Alert, AlertKind
from monitor.util.times import HOUR
from monitor.verdict.context import EvaluationContext
from monitor.verdict.detectors.base import Detector
from monitor.verdict.detectors.speed_evidence import GAP_SHARE, SpeedFinding, scan_speeds
from monitor.verdict.findings import Figures, Finding, Resolution, Tracking

_MIN_CHANGE_HOURS = 48  # a shorter change may be one batch that came early or late


class LabelDelayDetector(Detector):
    """Runs once a day. From its onset on, labels are expected at their new speed."""

    name = "label_delay"

    def detect(self, context: EvaluationContext) -> Finding | None:
        if (change := _find_change(context)) is None:
            return None
        hour, cell = int(context.hours[0]), change.group.cell
        speed = _get_speed(context, cell) * change.speed
        return Finding(
            AlertKind.LABEL_DELAY_SHIFT,
            hour * HOUR,
            change.onset,
            Tracking(
                "speed",
                int(np.ravel_multi_index(cell, context.reader.is_error.shape)),
                float(np.log(speed)),
            ),
            change.evidence,
            ruled_out=(AlertKind.CLASS_MIX_SHIFT, AlertKind.MODEL_DEGRADED, AlertKind.LABEL_GAP),
            figures={
                "labelled_classes": [
                    context.model.class_names[i] for i in np.flatnonzero(change.group.classes)
                ],
                "predicted_class": context.model.class_names[context.reader.predicted[cell[1]]],
            },
        )

    def find_resolution(self, context: EvaluationContext, alert: Alert) -> Resolution | None:
        if (change := _find_change(context)) is None:
            return None
        speed = _get_speed(context, change.group.cell) * change.speed
        is_back = abs(np.log(speed)) < context.criteria.min_effect
        return Resolution(int(context.hours[0]), change_end=change.onset.hour) if is_back else None

    def measure(self, context: EvaluationContext, alert: Alert, end: int, hour: int) -> Figures:
        tracking, delays = Tracking.from_alert(alert), context.reader.label_model.delays
        cell = divmod(tracking.row, len(context.reader.predicted))
        if cell[0] >= len(delays.mean_cdf):
            return {}
        is_fitted = (
            bool(context.reader.speed_changes)
            and context.reader.speed_changes[-1].onset * HOUR == alert.onset
        )
        speed = _get_speed(context, cell) if is_fitted else float(np.exp(tracking.level))
        median = float(np.interp(0.5, np.maximum.accumulate(delays.mean_cdf[cell]), delays.edges))
        return {"speed": speed, "median_delay_hours": {"before": median, "after": median / speed}}


def _find_change(context: EvaluationContext) -> SpeedFinding | None:
    if context.find_open_alerts("label_gap"):
        return None
    for change in scan_speeds(context):
        is_large = (
            change.speed >= GAP_SHARE and abs(np.log(change.speed)) > context.criteria.min_effect
        )
        is_lasting = context.hours[0] - change.onset.hour >= _MIN_CHANGE_HOURS
        if is_large and is_lasting and change.excludes_gap:
            return change
    return None


def _get_speed(context: EvaluationContext, cell: tuple[int, int]) -> float:
    """Return the speed that the labels of `cell` are expected at, relative to the delay model."""
    return float(np.prod([change.speeds[cell] for change in context.reader.speed_changes]))
