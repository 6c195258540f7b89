"""`model_degraded`: a larger share of some class's amount is predicted wrongly."""

from dataclasses import replace

from monitor.domain.alerts import Alert, AlertKind
from monitor.stats.nowcast.history import AMOUNT
from monitor.util.times import HOUR
from monitor.verdict.context import EvaluationContext
from monitor.verdict.detectors.base import Detector, describe_test, find_recovery, iterate_trips
from monitor.verdict.detectors.degradation import (
    MODEL_DETECTORS,
    find_main_version,
    get_evidence_start,
    list_ruled_out,
    track_errors,
)
from monitor.verdict.detectors.isolation import (
    allow_for_large_items,
    is_explained_by_cluster,
    is_explained_by_selection,
    is_explained_by_speed,
)
from monitor.verdict.findings import Finding, Resolution, Tracking
from monitor.verdict.signals import Windows, estimate_onset


class AmountDegradationDetector(Detector):
    """Runs once a day. Amounts are heavy-tailed, so a few large errors count as only a few."""

    name = "amount_degradation"

    def detect(self, context: EvaluationContext) -> Finding | None:
        if not _is_due(context) or context.find_open_alerts(*MODEL_DETECTORS):
            return None
        criteria, hour, first = context.criteria, int(context.hours[0]), get_evidence_start(context)
        signal, windows = context.amount_errors_signal, Windows.scan(context.hours[:1])
        estimate = signal.estimate(windows)
        critical_z = criteria.get_daily_critical_z(1)
        passed = (windows.start >= first) & (windows.hour_count >= 24)
        passed = (
            passed
            & (estimate.errors.shift > criteria.min_effect)
            & (estimate.errors.z > critical_z)
        )
        if not passed.any():
            return None
        errors = allow_for_large_items(context, estimate.errors, windows, AMOUNT)
        for row, _, window in iterate_trips(errors.z, passed & (errors.z > critical_z)):
            found, start = errors.select((row, 0, window)), int(windows.start[0, window])
            base = float(estimate.inferred_base[row, 0, window])
            if is_explained_by_cluster(context, signal, row, start, hour):
                continue
            if is_explained_by_speed(context, found, base, row, start, hour):
                continue
            if not base and is_explained_by_selection(context, found, row, start, hour):
                continue
            by_class = errors.select((slice(None), 0, window))
            finding = Finding(
                AlertKind.MODEL_DEGRADED,
                hour * HOUR,
                estimate_onset(signal, row, 1, first, hour, hour - start),
                track_errors("amount_errors", by_class, row, criteria.min_effect),
                describe_test(found, hour - start, critical_z) | {"is_inferred": base > 0},
                list_ruled_out(context),
            )
            return replace(finding, version=find_main_version(context, finding))
        return None

    def find_resolution(self, context: EvaluationContext, alert: Alert) -> Resolution | None:
        if not _is_due(context):
            return None
        windows = Windows.scan(context.hours[:1])
        errors = allow_for_large_items(
            context, context.amount_errors_signal.compare(windows), windows, AMOUNT
        )
        tracked = errors.select(Tracking.from_alert(alert).row)
        return find_recovery(context, alert, tracked, windows, context.criteria.min_effect)


def _is_due(context: EvaluationContext) -> bool:
    return context.starts_at_midnight and context.baseline.amount_errors is not None
