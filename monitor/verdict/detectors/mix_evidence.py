"""The evidence on a change of class mix, which two detectors share."""

from typing import NamedTuple

import numpy as np

from monitor.stats.arrays import Flags, Floats
from monitor.verdict.context import EvaluationContext
from monitor.verdict.contrast import Contrast
from monitor.verdict.criteria import Z_NON_INFERIORITY, Criteria, is_material
from monitor.verdict.detectors.base import describe_test
from monitor.verdict.detectors.degradation import MODEL_DETECTORS
from monitor.verdict.error_model import ErrorBaseline
from monitor.verdict.error_signal import compute_class_shift
from monitor.verdict.findings import Figures, Tracking
from monitor.verdict.signals import Onset, estimate_onset

NEGLIGIBLE_ERROR_SHARE = 0.03  # of the smallest class: more errors than usual that do not matter
_Z_COMPOUND = 2.33  # one-sided 99%, against a degradation that came with the change of mix
MINOR_CLASS_SHARE = 0.05  # a smaller class need not be shown flat, unless its share moved


class MixScan(NamedTuple):
    """Each array is [class, hour, window]."""

    z: Floats  # the absolute z-score of the decisions or of the class sizes, whichever is larger
    is_moved: Flags
    first_hour: int


class MixChange(NamedTuple):
    onset: Onset
    tracking: Tracking
    evidence: Figures


def scan_mix(context: EvaluationContext) -> MixScan | None:
    """Return where a class's share has moved, or None if nowhere or if the model is degraded."""
    return context.get_cached("mix", lambda: _scan_mix(context))


def _scan_mix(context: EvaluationContext) -> MixScan | None:
    if context.find_open_alerts(*MODEL_DETECTORS):
        return None
    baseline, criteria, hour_count = (
        context.baseline.errors,
        context.criteria,
        context.windows.hour_count,
    )
    first = context.state.get_evidence_start("mix", "rates")
    decisions, classes = context.scan("decisions"), context.scan("classes")
    shift = compute_class_shift(baseline, classes)
    is_large = np.abs(shift) > criteria.min_effect
    is_large &= context.select_windows(first)
    shares = baseline.matrix.sum(0)[:, None, None]
    daily_count = 24 * baseline.hourly_total * np.minimum(shares, 1 - shares)
    is_large &= is_material(decisions.observed - decisions.expected, daily_count, hour_count)
    is_large[int(shares.argmax())] = False  # the commonest class only mirrors the others
    if not is_large.any():
        return None
    estimate = context.error_estimate
    with_errors = compute_class_shift(baseline, classes, estimate.errors)
    # Where flags are confirmed by labels that may have changed speed, the flags must move too.
    is_inferred = (estimate.inferred_base > 0).any(0)
    is_corroborated = ~is_inferred | (np.sign(classes.shift) * decisions.z > criteria.isolation_z)
    # A class whose correct items became errors has not moved.
    is_corroborated &= np.sign(shift) * with_errors > criteria.min_effect
    z = np.maximum(np.abs(decisions.z), np.abs(classes.z) * (is_corroborated & (hour_count >= 24)))
    is_moved = is_large & (z > criteria.get_critical_z(hour_count))
    return MixScan(z, is_moved, first) if is_moved.any() else None


def locate_change(
    context: EvaluationContext, scan: MixScan, row: int, index: int, window: int
) -> MixChange:
    """Date the change that `scan` shows at one element, by the signal that shows it."""
    hour, hour_count = int(context.hours[index]), context.windows.hour_count[index, window]
    critical_z = float(context.criteria.get_critical_z(hour_count))
    by_decisions = (
        abs(context.scan("decisions").z[row, index, window]) > context.criteria.isolation_z
    )
    name = "decisions" if by_decisions else "classes"
    found = context.scan(name).select((row, index, window))
    onset = estimate_onset(
        context.get_signal(name), row, int(np.sign(found.z)), scan.first_hour, hour, hour_count
    )
    tested = (
        found if abs(found.z) > critical_z else context.scan("classes").select((row, index, window))
    )
    evidence = describe_test(tested, hour_count, critical_z)
    evidence["signal"] = name if tested is found else "classes"
    return MixChange(onset, Tracking(name, row, float(found.shift)), evidence)


def compute_margins(baseline: ErrorBaseline, criteria: Criteria) -> Floats:
    """Return [class]: the non-inferiority margin of the log odds of an error.

    It is twice the smallest change, and more for errors so rare that they could double unnoticed.
    """
    errors = baseline.class_shares - baseline.matrix.diagonal()
    negligible = np.log1p(NEGLIGIBLE_ERROR_SHARE * baseline.class_shares.min() / errors)
    return np.asarray(np.maximum(2 * criteria.min_effect, negligible))


def find_flat_classes(
    baseline: ErrorBaseline, criteria: Criteria, errors: Contrast, class_shift: Floats
) -> Flags:
    """Return [class, ...]: whether its errors are shown to be no worse, or need not be.

    The labels must reject the margin, twice the margin more strongly, and at the level that
    isolates a cause the degradation that alone would explain the same decisions.
    """
    shape = (-1,) + (1,) * (class_shift.ndim - 1)
    margins, odds = (
        part.reshape(shape) for part in (compute_margins(baseline, criteria), baseline.error_odds)
    )
    shares = baseline.class_shares.reshape(shape)
    lost_share = 1 - 1 / (shares + (1 - shares) * np.exp(-class_shift))
    explaining = np.log(
        (odds + np.abs(lost_share)) / (odds * (1 - np.maximum(lost_share, 0)) + 1e-9)
    )
    alternative = np.clip(np.where(lost_share > 0, explaining, np.inf), margins, 4 * margins)
    is_flat = errors.compute_z(margins) < -Z_NON_INFERIORITY
    is_flat &= errors.compute_z(2 * margins) < -_Z_COMPOUND
    is_flat &= errors.compute_z(alternative) < -criteria.isolation_z
    is_flat &= errors.shift < margins - criteria.min_effect
    is_exempt = (shares < MINOR_CLASS_SHARE) & (np.abs(class_shift) < criteria.min_effect)
    return np.asarray(is_flat | (is_exempt & (len(shares) > 2)))
