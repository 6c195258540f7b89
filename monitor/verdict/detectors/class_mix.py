"""`class_mix_shift`: a class's share moved, and the labels show that no error rate is worse."""

import numpy as np

from monitor.domain.alerts import AlertKind
from monitor.stats.arrays import TINY, Flags
from monitor.util.times import HOUR
from monitor.verdict.context import EvaluationContext
from monitor.verdict.contrast import Contrast
from monitor.verdict.criteria import Z_CORROBORATION
from monitor.verdict.detectors.base import Detector, iterate_trips
from monitor.verdict.detectors.isolation import estimate_slowdown
from monitor.verdict.detectors.mix_evidence import (
    compute_margins,
    find_flat_classes,
    locate_change,
    scan_mix,
)
from monitor.verdict.error_signal import compute_class_shift
from monitor.verdict.findings import Finding
from monitor.verdict.signals import Windows

_MAX_OVERREACH = 1.25  # of the window that shows the change best; a longer one reaches before it


class ClassMixDetector(Detector):
    name = "class_mix"

    def detect(self, context: EvaluationContext) -> Finding | None:
        if context.find_open_alerts(self.name) or (scan := scan_mix(context)) is None:
            return None
        hour_count, errors = context.windows.hour_count, context.scan("errors")
        best = np.where(scan.is_moved, scan.z, 0).max(0).argmax(-1)
        is_inside = hour_count <= _MAX_OVERREACH * hour_count[0, best][:, None]
        is_suspect = (errors.z > context.criteria.isolation_z) & (
            errors.shift > context.criteria.min_effect
        )
        is_candidate = _is_mix_only(context, errors, context.scan("classes")) & is_inside
        is_candidate &= ~(is_suspect & is_inside).any((0, 2))[:, None]
        passed = scan.is_moved & is_candidate.any(-1, keepdims=True)
        for row, index, window in iterate_trips(scan.z, passed):
            change, hour = (
                locate_change(context, scan, row, index, window),
                int(context.hours[index]),
            )
            # The oldest hours have the most labels, so a window that starts too early looks flat.
            windows = Windows.between(change.onset.latest, hour)
            estimate = context.errors_signal.estimate(windows)
            classes = context.classes_signal.compare(windows, estimate)
            if not _is_mix_only(context, estimate.errors, classes)[row].all():
                continue
            slowdown = estimate_slowdown(context, change.onset.hour, hour)[:, None, None]
            if _is_mix_only(context, estimate.errors.rescale(slowdown + TINY), classes)[row].all():
                margins = compute_margins(context.baseline.errors, context.criteria)
                labelled = {
                    "errors_observed": estimate.errors.observed.ravel().tolist(),
                    "errors_expected": estimate.errors.expected.ravel().tolist(),
                    "margins": np.exp(margins).tolist(),
                }
                return Finding(
                    AlertKind.CLASS_MIX_SHIFT,
                    hour * HOUR,
                    change.onset,
                    change.tracking,
                    change.evidence | labelled,
                    ruled_out=(AlertKind.MODEL_DEGRADED,),
                )
        return None


def _is_mix_only(context: EvaluationContext, errors: Contrast, classes: Contrast) -> Flags:
    """Return [class, ...]: its share moved, with and without its errors, and all are flat."""
    baseline, criteria = context.baseline.errors, context.criteria
    shift, with_errors = (compute_class_shift(baseline, classes, given) for given in (None, errors))
    is_moved = np.minimum(np.abs(shift), np.sign(shift) * with_errors) > criteria.min_effect
    is_moved &= np.abs(classes.z) > Z_CORROBORATION
    return np.asarray(is_moved & find_flat_classes(baseline, criteria, errors, shift).all(0))
