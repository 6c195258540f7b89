"""`model_degraded`: a decline too slow for the rolling baseline, seen against the first 28 days."""

from dataclasses import replace

import numpy as np

from monitor.domain.alerts import Alert, AlertKind
from monitor.stats.nowcast.reporting import WEEK_HOURS
from monitor.util.times import HOUR
from monitor.verdict.context import EvaluationContext
from monitor.verdict.contrast import Contrast
from monitor.verdict.detectors.base import Detector, describe_test, find_recovery, iterate_trips
from monitor.verdict.detectors.degradation import (
    MODEL_DETECTORS,
    get_evidence_start,
    list_ruled_out,
    track_errors,
)
from monitor.verdict.detectors.isolation import (
    is_explained_by_cluster,
    is_explained_by_selection,
    is_explained_by_speed,
)
from monitor.verdict.findings import Finding, Resolution, Tracking
from monitor.verdict.signals import Onset, Windows


class SlowDeclineDetector(Detector):
    """Runs once a day, on windows of a week or more."""

    name = "slow_decline"

    def detect(self, context: EvaluationContext) -> Finding | None:
        if context.find_open_alerts(*MODEL_DETECTORS) or (errors := _compare(context)) is None:
            return None
        criteria, hour, windows = (
            context.criteria,
            int(context.hours[0]),
            Windows.scan(context.hours[:1]),
        )
        passed = (windows.start >= get_evidence_start(context)) & (windows.hour_count >= WEEK_HOURS)
        passed = passed & (errors.shift > criteria.min_effect)
        if not passed.any():
            return None
        critical_z = criteria.get_daily_critical_z(1, min_days=7)
        for row, _, window in iterate_trips(errors.z, passed & (errors.z > critical_z)):
            found, start = errors.select((row, 0, window)), int(windows.start[0, window])
            base = float(context.error_estimate.inferred_base[row, 0, window])
            is_sudden = context.scan("errors").z[row, 0, window] > criteria.critical_z
            if is_sudden and is_explained_by_cluster(
                context, context.errors_signal, row, start, hour
            ):
                continue
            if is_explained_by_speed(context, found, base, row, start, hour):
                continue
            if not base and is_explained_by_selection(context, found, row, start, hour):
                continue
            by_class = errors.select((slice(None), 0, window))
            return Finding(
                AlertKind.MODEL_DEGRADED,
                hour * HOUR,
                Onset(start, min(context.state.get_evidence_start("rates"), start), hour - 1),
                track_errors("anchored_errors", by_class, row, criteria.min_effect),
                describe_test(found, hour - start, critical_z),
                list_ruled_out(context),
            )
        return None

    def find_resolution(self, context: EvaluationContext, alert: Alert) -> Resolution | None:
        if (errors := _compare(context)) is None:
            return None
        tracked, windows = (
            errors.select(Tracking.from_alert(alert).row),
            Windows.scan(context.hours[:1]),
        )
        return find_recovery(context, alert, tracked, windows, context.criteria.min_effect)


def _compare(context: EvaluationContext) -> Contrast | None:
    """Return [class, 1, window] against the anchor, or None if the test is not due."""
    anchor, usual = context.baseline.anchor, context.baseline.errors
    if anchor is None or not context.starts_at_midnight:
        return None
    errors = context.scan("errors").select((slice(None), slice(1)))
    errors = errors.rescale((np.exp(anchor.log_odds) / usual.error_odds)[:, None, None])
    added_variance = np.maximum(anchor.variance - usual.variance, 0)[:, None, None]
    return replace(errors, relative_variance=errors.relative_variance + added_variance)
