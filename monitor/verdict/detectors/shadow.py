"""`model_degraded` for a version that scores the incumbent's items and decides nothing.

Which items get labels depends on the incumbent's decision and the true class, never on the shadow.
So within each cell of the incumbent, the labelled items are a random sample for the shadow.
"""

from typing import NamedTuple

import numpy as np

from monitor.domain.alerts import Alert, AlertKind
from monitor.stats.arrays import TINY, Floats
from monitor.util.times import HOUR
from monitor.verdict.context import EvaluationContext
from monitor.verdict.contrast import Contrast
from monitor.verdict.detectors.base import Detector, describe_test, find_recovery, iterate_trips
from monitor.verdict.detectors.canary import list_untested
from monitor.verdict.detectors.challengers import find_withdrawal, is_shadow, read_pairs
from monitor.verdict.detectors.degradation import track_errors
from monitor.verdict.error_model import ErrorBaseline, solve_correct_counts
from monitor.verdict.findings import Figures, Finding, Resolution, Tracking
from monitor.verdict.quotes import describe_error_rates
from monitor.verdict.signals import Onset, Windows

_WINDOW_DAYS = np.array([1, 2, 3, 5, 7, 10, 14, 21, 28])


class PairedErrors(NamedTuple):
    """Each field is [class, window]."""

    incumbent: Floats
    shadow: Floats
    variance: Floats  # of the difference
    sizes: Floats


def estimate_paired_errors(
    pairs: Floats, baseline: ErrorBaseline, mean_weight: float
) -> PairedErrors:
    """Estimate both versions' errors on the same items, from `pairs` as in `read_pairs`.

    Each of the incumbent's cells is split by the shadow's predictions on its labelled items. In
    each predicted class, the cell whose split is the least certain takes the remaining items.
    """
    totals, labels, class_count = pairs[0], np.maximum(pairs[1:], 0), len(baseline.odds)
    correct = solve_correct_counts(totals.sum(1), baseline, np.ones((class_count, 1)))
    cells = baseline.odds[..., None] * np.maximum(correct, TINY)[:, None]
    cells *= totals.sum(1) / cells.sum(0)  # [class, incumbent's prediction, window]
    label_counts = labels.sum(2, keepdims=True) / mean_weight
    splits = (labels / mean_weight + 1 / class_count) / (label_counts + 1)
    joint = np.minimum(cells[:, :, None] * splits, totals)
    cell_variance = (baseline.variance + baseline.overdispersion.daily_variance).max()
    variance = cells[:, :, None] ** 2 * splits * (1 - splits) / (label_counts + 2)
    variance += cell_variance * joint**2 + mean_weight * joint
    uncertainty = cells**2 / (label_counts[:, :, 0] + 1)
    is_remainder = (np.arange(class_count)[:, None, None] == uncertainty.argmax(0))[:, :, None]
    joint = np.where(is_remainder, np.maximum(totals - (joint * ~is_remainder).sum(0), 0), joint)
    variance = np.where(
        is_remainder, (variance * ~is_remainder).sum(0) + mean_weight * totals, variance
    )

    actual, first, second = np.indices(joint.shape[:3])[..., None]
    is_worse, is_better = (
        (first == actual) & (second != actual),
        (first != actual) & (second == actual),
    )
    incumbent = cells.sum(1) - cells.diagonal().T
    difference = (joint * is_worse - joint * is_better).sum((1, 2))
    discordant_variance = (variance * (is_worse | is_better)).sum((1, 2))
    return PairedErrors(incumbent, incumbent + difference, discordant_variance, cells.sum(1))


class ShadowDetector(Detector):
    """Runs once a day."""

    name = "shadow"

    def detect(self, context: EvaluationContext) -> Finding | None:
        untested = list_untested(context) if context.starts_at_midnight else []
        criteria, hour = context.criteria, int(context.hours[0])
        for version, first_hour, is_active in untested:
            if not is_active[0] or not is_shadow(context, version):
                continue
            errors, starts = _compare(context, version), hour - 24 * _WINDOW_DAYS
            critical_z = criteria.get_daily_critical_z(len(untested))
            passed = (
                (errors.shift > criteria.min_effect)
                & (errors.z > critical_z)
                & (starts >= first_hour)
            )
            for row, _, window in iterate_trips(errors.z, passed):
                first = context.state.version_first_hours[version]
                start = max(int(starts[window]), first)
                tracking = track_errors(
                    "pairs", errors.select((slice(None), 0, window)), row, criteria.min_effect
                )
                return Finding(
                    AlertKind.MODEL_DEGRADED,
                    hour * HOUR,
                    Onset(start, max(first, first_hour), max(start, hour - 24)),
                    tracking._replace(is_challenger=True),
                    describe_test(errors.select((row, 0, window)), hour - start, critical_z),
                    ruled_out=(
                        AlertKind.CLASS_MIX_SHIFT,
                        AlertKind.SEGMENT_MIX_SHIFT,
                        AlertKind.LABEL_DELAY_SHIFT,
                    ),
                    version=version,
                )
        return None

    def find_resolution(self, context: EvaluationContext, alert: Alert) -> Resolution | None:
        withdrawal, recovery = find_withdrawal(context, alert), None
        if context.starts_at_midnight and _has_pairs(context, alert.version):
            errors = _compare(context, alert.version).select(Tracking.from_alert(alert).row)
            windows = Windows.between(context.hours[0] - 24 * _WINDOW_DAYS, int(context.hours[0]))
            recovery = find_recovery(context, alert, errors, windows, context.criteria.min_effect)
        return recovery or withdrawal

    def measure(self, context: EvaluationContext, alert: Alert, end: int, hour: int) -> Figures:
        if not _has_pairs(context, alert.version):
            return {}
        window = min(
            int(_WINDOW_DAYS.searchsorted((hour - alert.onset // HOUR) / 24)), len(_WINDOW_DAYS) - 1
        )
        paired, errors = _estimate(context, alert.version), _compare(context, alert.version)
        odds = paired.incumbent / (paired.sizes - paired.incumbent + TINY)
        return describe_error_rates(
            context.model,
            odds[:, window],
            errors.select((slice(None), 0, window)),
            Tracking.from_alert(alert).row,
        )


def _has_pairs(context: EvaluationContext, version: str) -> bool:
    return context.reader.schedule is not None and version in context.reader.history.versions


def _estimate(context: EvaluationContext, version: str) -> PairedErrors:
    pairs = read_pairs(context, version, int(_WINDOW_DAYS[-1])).cumsum(-1)[..., _WINDOW_DAYS - 1]
    baseline = context.baseline.errors
    return estimate_paired_errors(pairs, baseline, float(baseline.overdispersion.dispersion.max()))


def _compare(context: EvaluationContext, version: str) -> Contrast:
    """Return [class, 1, window]: the shadow's errors, against those at the incumbent's odds."""
    incumbent, shadow, variance, sizes = (part[:, None] for part in _estimate(context, version))
    shadow = np.clip(shadow, 0, 0.999 * sizes)
    scale = (sizes - shadow) / (sizes - incumbent + TINY)
    # The excess is the paired difference times `gain`, and all of its variance is in `variance`.
    gain = sizes / (sizes - incumbent + TINY)
    return Contrast(shadow, incumbent * scale + TINY, 1e-3, 0.0, variance * gain**2 + 1)
