"""The causes that a significant rise in errors is checked against before it pages."""

from dataclasses import replace

import numpy as np

from monitor.stats.arrays import TINY, Floats
from monitor.verdict.context import EvaluationContext
from monitor.verdict.contrast import Contrast, compute_signed_root
from monitor.verdict.criteria import MODEL_ERROR, Z_CORROBORATION, Criteria
from monitor.verdict.error_model import Term
from monitor.verdict.error_signal import ErrorSignal
from monitor.verdict.label_speed import USUAL_SPEED_INDEX, CellGroup, SpeedTest, find_cell_groups
from monitor.verdict.signals import Windows, accumulate, sum_windows

_OUTLIER_Z = 4.0  # of one hour against the rest of its window; 1 in 50 windows of 28 days has one
_CLUSTER_HOURS = 3  # that one cluster of errors can span, where the baseline has clusters
_CLUSTERED_DISPERSION = 1.25  # the variance / mean of the baseline's errors from which it has them
_BATCH_HOURS = np.array([3, 12, 26, 50])  # over which the latest arrivals are checked
_ONSET_FRACTIONS = np.array([0, 0.35, 0.7])  # of the window, at which a change of speed is tried
_EARLIER_ONSET_HOURS = np.array([24, 60, 144])  # before the window, for a change not yet reported
_SPEED_PENALTY = 2.0  # on the deviance, for fitting a speed (Akaike's criterion)
_UNTESTED_SPEED_HOURS = 24  # after its onset, in which label ages barely show a change of speed


def is_explained_by_cluster(
    context: EvaluationContext, signal: ErrorSignal, row: int, start: int, hour: int
) -> bool:
    """Whether the excess errors are one cluster, such as a batch of identical items or a campaign.

    A cluster lies in one hour or, if the baseline's errors are overdispersed, in _CLUSTER_HOURS.
    """
    cumulative = signal.sum_terms(Windows.between(np.arange(start, hour + 1), hour))[:, row, 0]
    terms = -np.diff(cumulative)
    observed, exposure = terms[Term.OBSERVED], np.maximum(terms[Term.EXPECTED_GROSS], 0)
    whole = signal.compare(Windows.between(start, hour)).select((row, 0, 0))
    expected = exposure * whole.expected / (exposure.sum() + TINY)
    usual_dispersion = float(signal.baseline.overdispersion.dispersion[row])
    dispersion = min(float(whole.dispersion), usual_dispersion)
    spans = [1]
    daily_labels = signal.baseline.daily_errors[row] * context.reader.error_coverage[row]
    if usual_dispersion > _CLUSTERED_DISPERSION and whole.observed - whole.expected < daily_labels:
        if hour - start < 2 * _CLUSTER_HOURS:  # too few other hours to compare a cluster with
            return True
        spans.append(_CLUSTER_HOURS)
    return any(
        _depends_on_outlier(context.criteria, whole, observed, expected, dispersion, span_hours)
        for span_hours in spans
    )


def _depends_on_outlier(
    criteria: Criteria,
    whole: Contrast,
    hourly_observed: Floats,
    hourly_expected: Floats,
    dispersion: float,
    span_hours: int,
) -> bool:
    """Whether the worst `span_hours` are an outlier, without which `whole` is not significant."""
    observed, expected = (
        np.convolve(counts, np.ones(span_hours), "valid")
        for counts in (hourly_observed, hourly_expected)
    )
    total = hourly_observed.sum()
    worst = int((observed - expected * total / whole.expected).argmax())
    rest_observed, rest_expected = total - observed[worst], whole.expected - expected[worst]
    if rest_expected < whole.expected / 100:
        return True
    fitted = expected[worst] * max(rest_observed / rest_expected, 1)
    if compute_signed_root(observed[worst] / dispersion, fitted / dispersion, 0) < _OUTLIER_Z:
        return False
    trimmed = Contrast(
        rest_observed + fitted,
        whole.expected,
        whole.dispersion,
        whole.relative_variance,
        whole.observed_variance,
        whole.expected_variance,
    )
    return bool(trimmed.z < criteria.critical_z or trimmed.shift < criteria.min_effect)


def is_explained_by_speed(
    context: EvaluationContext,
    errors: Contrast,
    inferred_base: float,
    row: int,
    start: int,
    hour: int,
    other_deviance: float = 0.0,
    is_uncorroborated: bool = False,
) -> bool:
    """Whether labels that came faster or slower since `start` fit about as well as more errors.

    `errors` is the window's contrast for the class `row`. At each speed, the misfit of the window
    is added to that of the labels' ages, which a degradation does not change.
    `other_deviance` is the evidence of scores and decisions, which no speed of the labels explains.
    `is_uncorroborated` means that the only evidence is the earliest few of the window's labels.
    """
    reader = context.reader
    if (group := _find_evidence_group(context, row, inferred_base > 0)) is None:
        return False
    # A batch that is late, or early, fits no constant speed, but shows in the latest arrivals.
    onsets = hour - _BATCH_HOURS
    latest = SpeedTest(reader, group, int(onsets[-1]), hour).compare_arrivals(onsets)
    isolation_z = context.criteria.isolation_z
    if inferred_base:  # the overdue confirmations account for much of the excess
        is_large = latest.expected - latest.observed > (errors.observed - errors.expected) / 4
        is_stopped = latest.observed < latest.expected / 10
        is_off_schedule = (is_large | is_stopped) & (latest.z < -isolation_z)
    else:
        is_off_schedule = (latest.observed > 2 * latest.expected) & (latest.z > isolation_z)
    if is_off_schedule.any() and other_deviance < isolation_z**2:
        return True

    test = SpeedTest(reader, group, int(start - _EARLIER_ONSET_HOURS[-1]), hour)
    min_deviance = isolation_z**2 - _SPEED_PENALTY
    # For confirmed flags, a slowdown that began later is a late batch, which was checked above.
    fractions = _ONSET_FRACTIONS[:1] if inferred_base else _ONSET_FRACTIONS
    onsets = np.append(start + (hour - start) * fractions, start - _EARLIER_ONSET_HOURS)
    for onset in onsets.astype(int).tolist():
        age_deviance, factors = (
            test.compute_squared_z(onset),
            test.compute_due_factors(start, onset),
        )
        at_speeds = Contrast(
            errors.observed + (factors - 1) * inferred_base,
            errors.expected * factors,
            errors.dispersion,
            errors.relative_variance + (MODEL_ERROR * np.log(np.maximum(factors, 1))) ** 2,
            errors.observed_variance * factors,
            errors.expected_variance * factors**2,
        )
        deviance = (np.maximum(at_speeds.z, 0) ** 2 + age_deviance).min() + other_deviance
        # If the ages alone call for another speed, the errors must be significant in full at it.
        has_changed = age_deviance[USUAL_SPEED_INDEX] > _SPEED_PENALTY
        has_changed &= (factors[age_deviance.argmin()] < 1) == bool(inferred_base)
        # The same holds for a change too recent for the ages to show, if nothing else rules it out.
        has_changed |= is_uncorroborated and hour - onset <= _UNTESTED_SPEED_HOURS
        if deviance < (context.criteria.critical_z**2 if has_changed else min_deviance):
            return True
    return False


def estimate_slowdown(context: EvaluationContext, start: int, hour: int) -> Floats:
    """Return [class]: the factor on its errors' due labels, if they have slowed since `start`.

    Labels that have slowed make any error rate look flat, well before that is significant itself.
    """
    factors = np.ones(len(context.model.classes))
    for row in range(len(factors)):
        if (group := _find_evidence_group(context, row, is_inferred=False)) is not None:
            test = SpeedTest(context.reader, group, start, hour)
            squared_z = test.compute_squared_z(start)
            if squared_z[USUAL_SPEED_INDEX] > Z_CORROBORATION**2:
                factors[row] = min(test.compute_due_factors(start, start)[squared_z.argmin()], 1)
    return factors


def _find_evidence_group(
    context: EvaluationContext, row: int, is_inferred: bool
) -> CellGroup | None:
    """Return the slow cells that show most of a class's errors, unless they are a sample."""
    reader = context.reader
    labelled_class = context.model.positive_index if is_inferred else row
    groups = [
        group
        for group in find_cell_groups(reader)
        if group.classes[labelled_class]
        and reader.predicted[group.stratum] != row
        and not reader.is_sampled[group.stratum]
    ]
    label_counts = reader.label_model.label_counts[labelled_class]
    return max(groups, key=lambda group: label_counts[group.stratum], default=None)


def is_explained_by_selection(
    context: EvaluationContext, errors: Contrast, row: int, start: int, hour: int
) -> bool:
    """Whether the false positives are as many as ever, among flags of which fewer get labels.

    The labelled flags are scaled up as a random sample. That overstates the false positives if the
    others are an attack that was blocked, and so an hour's labels must count for at least as many
    of its usual flags.
    """
    reader, model = context.reader, context.model
    if not model.is_binary or row == model.positive_index:
        return False
    cohorts = reader.read(start, hour, np.array([hour]))
    due = (cohorts.cdf[row, :, 0] * reader.label_model.coverage[row, :, None]).T
    is_sample = reader.is_flagged & (reader.label_model.coverage.min(0) > 0)
    predictions, labels = cohorts.predictions[:, 0].T, cohorts.labels[:, :, 0].sum(0).T
    flags, labelled = predictions[:, is_sample].sum(1), labels[:, is_sample].sum(1)
    usual_share = reader.stratum_totals @ is_sample / (reader.stratum_totals @ ~reader.is_flagged)
    usual = usual_share * (predictions @ ~reader.is_flagged)
    sampled = usual * labelled / (flags + TINY)
    at_least = np.minimum(labelled, usual * due[:, is_sample].max(1, initial=0))
    factor = (np.maximum(sampled, at_least).sum() + TINY) / (sampled.sum() + TINY)
    if factor < np.exp(context.criteria.min_effect / 2):
        return False
    raw = errors.rescale(float(factor))
    return bool(raw.z < context.criteria.isolation_z or raw.shift < context.criteria.min_effect)


def allow_for_large_items(
    context: EvaluationContext, errors: Contrast, windows: Windows, measure: int
) -> Contrast:
    """Raise the dispersion to that of the window's own errors, which self-normalises the test.

    A few items with a large weight or amount then count as a few. `windows` end at one hour, and
    `measure` is WEIGHT or AMOUNT.
    """
    reader, first, hour = context.reader, int(windows.start.min()), windows.end[0]
    by_cohort = [
        reader.read(first, int(hour[0]), hour, index).labels[:, :, 0] * reader.is_error[..., None]
        for index in (measure, measure + 1)
    ]
    totals, squares = sum_windows(accumulate(np.array(by_cohort).sum(2)), first, windows)
    return replace(
        errors, dispersion=np.maximum(errors.dispersion, squares / (np.abs(totals) + TINY))
    )
