"""`model_degraded`, from decisions alone: a predicted class's share that no class mix can give."""

import numpy as np

from monitor.domain.alerts import Alert, AlertKind
from monitor.stats.arrays import TINY, Floats, Ints
from monitor.util.times import HOUR
from monitor.verdict.context import EvaluationContext
from monitor.verdict.contrast import Contrast
from monitor.verdict.criteria import Criteria
from monitor.verdict.detectors.base import Detector, describe_test, iterate_trips
from monitor.verdict.findings import Finding, Tracking
from monitor.verdict.signals import Onset, estimate_onset
from monitor.verdict.state import Baseline

_MIN_SHARE_FACTOR = 0.1  # of the smaller of a predicted class's correct and wrong items
_MAX_DAILY_VARIANCE = 0.2**2
_MAX_REMAINING_VOLUME = 0.5  # of the other predicted classes' usual count


def compute_gross_z(baseline: Baseline, decisions: Contrast, usual_totals: Floats | None) -> Floats:
    """Return [predicted, ...]: the z-score by which a share lies outside the range of all mixes.

    The share cannot exceed the highest that any one class gives, nor fall to nearly nothing.
    `usual_totals` is the expected number of predictions, or None if that is not known.
    """
    matrix, counts = baseline.errors.matrix, decisions.observed
    shape, totals = (-1,) + (1,) * (counts.ndim - 1), counts.sum(0)
    highest = (matrix / matrix.sum(1, keepdims=True)).max(0).reshape(shape)
    correct = matrix.diagonal()
    lowest = _MIN_SHARE_FACTOR * np.minimum(correct, matrix.sum(0) - correct).reshape(shape)
    is_high, is_low = counts > highest * totals, counts < lowest * totals
    is_high &= matrix.sum(0).reshape(shape) < 0.5  # of the commonest class, that is fewer errors
    if usual_totals is not None:
        # An attack that is blocked adds flags, and leaves the unflagged items as many as ever.
        usual_others = usual_totals * (1 - matrix.sum(0).reshape(shape))
        is_high &= totals - counts < _MAX_REMAINING_VOLUME * usual_others
    # Where a share swings widely as a matter of course, the usual rates are no firm bound.
    is_steady = (baseline.decisions.overdispersion.daily_variance < _MAX_DAILY_VARIANCE).reshape(
        shape
    )
    is_high, is_low = is_high & is_steady, is_low & is_steady
    if not (is_high | is_low).any():
        return np.zeros(counts.shape)
    dispersion = np.max(decisions.dispersion)
    variance = np.max(decisions.relative_variance, axis=0)
    others = Contrast(totals - counts, (1 - highest) * totals + TINY, dispersion, variance)
    own = Contrast(counts, lowest * totals + TINY, dispersion, variance)
    return np.asarray(np.maximum(-others.z * is_high, -own.z * is_low))


def build_gross_finding(
    decisions: Contrast, row: int, z: float, time_seconds: int, onset: Onset, criteria: Criteria
) -> Finding:
    """`decisions` is [predicted], for one window."""
    # The class whose share fell shows the fault, and its end, on the larger scale.
    tracked = row if decisions.shift[row] < 0 else int(np.abs(decisions.shift).argmax())
    hours = -(-time_seconds // HOUR) - onset.hour
    evidence = describe_test(decisions.select(row), hours, criteria.short_window_z) | {
        "z": z,
        "row": row,
    }
    return Finding(
        AlertKind.MODEL_DEGRADED,
        time_seconds,
        onset,
        Tracking("decisions", tracked, float(decisions.shift[tracked])),
        evidence,
        ruled_out=(AlertKind.CLASS_MIX_SHIFT,),
    )


def has_gross_alert(alerts: list[Alert]) -> bool:
    return any(alert.figures.get("detector") == GrossFaultDetector.name for alert in alerts)


def get_usual_totals(baseline: Baseline, hours: Ints) -> Floats | None:
    """Return the incumbent's expected predictions in each of `hours`."""
    return None if baseline.volume is None else baseline.volume.predict(hours, 1.0)[1]


class GrossFaultDetector(Detector):
    name = "gross_fault"

    def detect(self, context: EvaluationContext) -> Finding | None:
        if has_gross_alert(context.open_alerts):
            return None
        return find_gross_fault(context, context.state.get_evidence_start("rates"))


def find_gross_fault(context: EvaluationContext, first_hour: int) -> Finding | None:
    decisions, usual_totals = context.scan("decisions"), None
    if context.baseline.volume is not None and context.challenger is None:
        usual_totals = context.scan("volume").expected[1]
    z = compute_gross_z(context.baseline, decisions, usual_totals)
    passed = (z > context.criteria.short_window_z) & context.select_windows(first_hour)
    for row, index, window in iterate_trips(z, passed):
        found, hour = decisions.select((slice(None), index, window)), int(context.hours[index])
        hour_count = context.windows.hour_count[index, window]
        direction = int(np.sign(found.shift[row]))
        onset = estimate_onset(
            context.decisions_signal, row, direction, first_hour, hour, hour_count
        )
        return build_gross_finding(
            found, row, float(z[row, index, window]), hour * HOUR, onset, context.criteria
        )
    return None
