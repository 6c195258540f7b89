"""`model_degraded`: some class is predicted wrongly more often, and no other cause explains it."""

from dataclasses import replace

import numpy as np

from monitor.domain.alerts import AlertKind
from monitor.stats.arrays import TINY, Flags, Floats
from monitor.stats.nowcast.history import WEIGHT
from monitor.util.times import HOUR
from monitor.verdict.context import EvaluationContext
from monitor.verdict.contrast import Contrast
from monitor.verdict.criteria import Z_CORROBORATION, Z_NON_INFERIORITY, is_material
from monitor.verdict.detectors.base import (
    Detector,
    describe_test,
    get_firing_hour,
    iterate_trips,
)
from monitor.verdict.detectors.isolation import (
    allow_for_large_items,
    is_explained_by_cluster,
    is_explained_by_selection,
    is_explained_by_speed,
)
from monitor.verdict.findings import Finding, Tracking
from monitor.verdict.signals import ONSET_DEVIANCE, Windows, estimate_onset
from monitor.verdict.versions import count_versions

# The detectors of a degradation of the whole model. At most one of their alerts is open.
MODEL_DETECTORS = ("gross_fault", "degradation", "amount_degradation", "slow_decline")
_JOINT_PENALTY = 2.2  # on the squared critical z, for a second degree of freedom in one quadrant
_MAX_CORRELATION = 0.7
_MAX_DUE_SHARE = 0.5
_EARLY_DUE_SHARE = 0.1  # below it, a small change of label speed multiplies the labels due
_COINCIDENCE_DEVIANCE = 4.6  # prior odds of 1 to 10 for two harmless changes at once
_MIN_INFERRED_HOURS = 48  # from which unconfirmed flags are evidence without more flags
_MAIN_VERSION_SHARE = 0.9


class DegradationDetector(Detector):
    name = "degradation"

    def detect(self, context: EvaluationContext) -> Finding | None:
        first, ceilings = get_evidence_start(context), np.zeros(len(context.model.classes))
        for alert in context.find_open_alerts(*MODEL_DETECTORS):
            if not (covered := Tracking.from_alert(alert).ceilings):
                return None
            first, ceilings = max(first, get_firing_hour(alert)), np.maximum(ceilings, covered)
        finding = find_degradation(context, first, ceilings)
        return finding and replace(finding, version=find_main_version(context, finding))


def get_evidence_start(context: EvaluationContext) -> int:
    """Return the first hour whose errors have not been reported, and compare with the baseline."""
    threshold_start = context.state.baseline_starts.get("threshold", 0)
    is_rebased = threshold_start <= context.baseline.start
    return max(context.state.get_evidence_start("rates"), threshold_start * is_rebased)


def find_degradation(
    context: EvaluationContext, first_hour: int, ceilings: Floats
) -> Finding | None:
    """Return the earliest rise in errors since `first_hour`, beyond `ceilings` where not 0."""
    criteria, hour_count = context.criteria, context.windows.hour_count
    errors = unshifted = context.scan("errors")
    if ceilings.any():
        errors = errors.rescale(np.exp(ceilings)[:, None, None])
    passed = (errors.shift > criteria.min_effect) & context.select_windows(first_hour)
    passed &= errors.z > criteria.isolation_z
    if not passed.any():
        return None
    # A class that is predicted wrongly more often is predicted less often.
    decisions_z = -context.scan("decisions").z
    if context.model.is_binary:
        decisions_z = np.maximum(decisions_z, -decisions_z[::-1])
    is_joint = _passes_jointly(context, errors, decisions_z * context.select_windows(first_hour))
    daily_labels = context.baseline.errors.daily_errors * context.reader.error_coverage
    # The decisions shorten only a wait for slow labels; prompt ones are left to speak alone.
    eventual = context.baseline.errors.error_odds * context.reader.error_coverage
    eventual_labels = eventual[:, None, None] * context.error_estimate.correct
    is_pending = errors.expected < _MAX_DUE_SHARE * eventual_labels
    is_joint &= is_pending & (hour_count >= 24) & (not ceilings.any())
    passed &= (errors.z > criteria.get_critical_z(hour_count)) | is_joint
    passed &= is_material(
        errors.observed - errors.expected, daily_labels[:, None, None], hour_count
    )
    # As many flags as ever, with fewer confirmed, is at first more likely a fault in the labels.
    is_inferred = context.error_estimate.inferred_base > 0
    passed &= ~is_inferred | (decisions_z > Z_CORROBORATION) | (hour_count >= _MIN_INFERRED_HOURS)
    labelled = context.error_estimate.labelled  # scores shorten the wait, but labels must agree
    passed &= labelled.z > Z_NON_INFERIORITY

    for row, index, window in iterate_trips(errors.z, passed):
        hour, start = int(context.hours[index]), int(context.windows.start[index, window])
        found = errors.select((row, index, window))
        base = float(context.error_estimate.inferred_base[row, index, window])
        if ceilings[row] and not _is_worse_still(context, found, row, first_hour, start, hour):
            continue
        if not base and _rests_on_few_items(context, found, row, start, hour):
            continue
        if is_explained_by_cluster(context, context.errors_signal, row, start, hour):
            continue
        if not base and is_explained_by_selection(context, found, row, start, hour):
            continue
        by_labels = labelled.rescale(np.exp(ceilings)[:, None, None]).select((row, index, window))
        by_scores = max(float(found.z**2 - by_labels.z**2), 0)
        # More flags are no effect of slower labels, so that account needs a second change.
        has_more_flags = base and decisions_z[row, index, window] > Z_CORROBORATION
        other_deviance = by_scores + _COINCIDENCE_DEVIANCE * bool(has_more_flags)
        is_uncorroborated = bool(
            not base
            and decisions_z[row, index, window] < Z_NON_INFERIORITY
            and found.expected < _EARLY_DUE_SHARE * eventual_labels[row, index, window]
        )
        if is_explained_by_speed(
            context, by_labels, base, row, start, hour, other_deviance, is_uncorroborated
        ):
            continue
        if decisions_z[row, index].max() > found.z:  # the stronger evidence dates the change
            dated_row = context.model.positive_index if context.model.is_binary else row
            direction = -1 if row == dated_row else 1
            onset = estimate_onset(
                context.decisions_signal, dated_row, direction, first_hour, hour, hour - start
            )
        else:
            onset = estimate_onset(context.errors_signal, row, 1, first_hour, hour, hour - start)
        critical_z = criteria.get_critical_z(hour_count)[index, window]
        evidence = describe_test(labelled.select((row, index, window)), hour - start, critical_z)
        evidence |= {"z": float(unshifted.z[row, index, window]), "uses_scores": by_scores > 1}
        evidence |= {"is_inferred": base > 0}
        if found.z <= critical_z:
            evidence |= {
                "critical_z": criteria.isolation_z,
                "decisions_z": float(decisions_z[row, index, window]),
            }
        tracking = track_errors(
            "errors", unshifted.select((slice(None), index, window)), row, criteria.min_effect
        )
        tracking = tracking._replace(
            ceilings=tuple(np.maximum(tracking.ceilings, ceilings).tolist())
        )
        return Finding(
            AlertKind.MODEL_DEGRADED,
            hour * HOUR,
            onset,
            tracking,
            evidence,
            list_ruled_out(context),
        )
    return None


def _is_worse_still(
    context: EvaluationContext, found: Contrast, row: int, fired_at: int, start: int, hour: int
) -> bool:
    """Whether errors beyond an open alert's ceiling are a second change, and not its true size."""
    if found.shift > context.criteria.gross_effect:
        return True
    both = context.errors_signal.compare(Windows.between(np.array([fired_at, start]), hour))
    whole, recent = both.select((row, 0, 0)), both.select((row, 0, 1))
    earlier = replace(
        whole,
        observed=whole.observed - recent.observed,
        expected=whole.expected - recent.expected + TINY,
    )
    ceiling = earlier.shift + Z_CORROBORATION * earlier.standard_error
    return bool(start - fired_at >= 24 and recent.shift > ceiling + context.criteria.min_effect)


def _rests_on_few_items(
    context: EvaluationContext, found: Contrast, row: int, start: int, hour: int
) -> bool:
    """Whether the excess is significant only because a few of the errors have large weights."""
    weighted = allow_for_large_items(context, found, Windows.between(start, hour), WEIGHT)
    z = replace(found, dispersion=float(np.ravel(weighted.dispersion)[row])).z
    criteria = context.criteria
    return bool(
        z < (criteria.critical_z if found.z > criteria.critical_z else criteria.isolation_z)
    )


def _passes_jointly(context: EvaluationContext, errors: Contrast, decisions_z: Floats) -> Flags:
    """Whether the decisions establish a change and date it, so that labels need only isolate it."""
    criteria, squared = context.criteria, np.maximum(decisions_z, 0) ** 2
    is_at_onset = squared >= squared.max(-1, keepdims=True) - ONSET_DEVIANCE / 2
    # Both tests count the items that were predicted as the class, so they share that variance.
    decisions_error = context.scan("decisions").standard_error.max(0)
    correlation = np.minimum(decisions_error / errors.standard_error, _MAX_CORRELATION)
    independent = np.maximum(decisions_z - correlation * errors.z, 0) ** 2 / (1 - correlation**2)
    critical_z = criteria.get_critical_z(context.windows.hour_count)
    is_significant = errors.z**2 + independent > critical_z**2 + _JOINT_PENALTY
    return np.asarray(is_at_onset & is_significant & (decisions_z > criteria.isolation_z))


def track_errors(signal: str, errors: Contrast, row: int, min_effect: float) -> Tracking:
    """`errors` is [class], for the window that fired."""
    margin = Z_CORROBORATION * errors.standard_error
    # A change is detected when chance has made it look large, so its level is taken lower.
    level = max(float((errors.shift - errors.standard_error)[row]), min_effect)
    ceilings = np.maximum(errors.shift + margin, 0) * (errors.z > Z_CORROBORATION)
    return Tracking(signal, row, level, tuple(ceilings.tolist()))


def list_ruled_out(context: EvaluationContext) -> tuple[str, ...]:
    """Return the causes that the test of the error rates allows for."""
    kinds = [AlertKind.CLASS_MIX_SHIFT, AlertKind.LABEL_DELAY_SHIFT]
    kinds += [AlertKind.THRESHOLD_CHANGE] * (context.baseline.scores is not None)
    kinds += [AlertKind.SEGMENT_MIX_SHIFT] * (context.baseline.segments is not None)
    return tuple(kinds)


def find_main_version(context: EvaluationContext, finding: Finding) -> str:
    """Return the version that made nearly all of the predictions since the onset, or ""."""
    end = max(finding.time_seconds // HOUR, finding.onset.hour + 1)
    counts = count_versions(
        context.reader.history, finding.onset.hour, end, context.reader.schedule
    )
    limit = _MAIN_VERSION_SHARE * sum(counts.values())
    return next((version for version, count in counts.items() if count > limit), "")
