"""`segment_mix_shift`: traffic moved between segments whose usual rates differ."""

import numpy as np

from monitor.domain.alerts import Alert, AlertKind
from monitor.domain.counts import MIN_PUBLIC_ITEM_COUNT, OTHER
from monitor.util.times import HOUR
from monitor.verdict.context import EvaluationContext
from monitor.verdict.criteria import is_material
from monitor.verdict.detectors.base import Detector, describe_test, iterate_trips
from monitor.verdict.findings import Figures, Finding, Resolution, Tracking
from monitor.verdict.segment_table import read_shares
from monitor.verdict.signals import estimate_onset


class SegmentMixDetector(Detector):
    """Needs no labels. The error rates are always tested at each hour's own segment mix."""

    name = "segment_mix"

    def detect(self, context: EvaluationContext) -> Finding | None:
        if not _has_segments(context) or context.find_open_alerts(self.name):
            return None
        implied, criteria, hour_count = (
            context.scan("segment_mix"),
            context.criteria,
            context.windows.hour_count,
        )
        first = context.state.get_evidence_start("segments", "rates", "mix")
        passed = (np.abs(implied.shift) > criteria.min_effect) & context.select_windows(first)
        if not passed.any():
            return None
        errors = context.baseline.errors
        daily_count = np.append(errors.daily_errors, 24 * errors.hourly_total * errors.class_shares)
        passed &= is_material(
            implied.observed - implied.expected, daily_count[:, None, None], hour_count
        )
        z, critical_z = np.abs(implied.z), criteria.get_critical_z(hour_count)
        for row, index, window in iterate_trips(z, passed & (z > critical_z)):
            found, hour = implied.select((row, index, window)), int(context.hours[index])
            onset = estimate_onset(
                context.segment_mix_signal,
                row,
                int(np.sign(found.z)),
                first,
                hour,
                hour_count[index, window],
            )
            return Finding(
                AlertKind.SEGMENT_MIX_SHIFT,
                hour * HOUR,
                onset,
                Tracking("segment_mix", row, float(found.shift)),
                describe_test(found, hour_count[index, window], critical_z[index, window]),
                subject=_find_segment(context, row, onset.hour, hour),
            )
        return None

    def find_resolution(self, context: EvaluationContext, alert: Alert) -> Resolution | None:
        if alert.subject.partition("=")[0] not in context.model.segments:
            return Resolution(int(context.hours[0]), "new normal")
        return super().find_resolution(context, alert) if _has_segments(context) else None

    def measure(self, context: EvaluationContext, alert: Alert, end: int, hour: int) -> Figures:
        figures, table = super().measure(context, alert, end, hour), context.baseline.segments
        field = alert.subject.partition("=")[0]
        if table is None or field not in context.model.segments:
            return figures
        before, after = (
            table.get_shares(field),
            read_shares(context.reader, field, alert.onset // HOUR, end),
        )
        share = {"before": before.get(alert.subject, 0.0), "after": after.get(alert.subject, 0.0)}
        return figures | {"segment_share": share}


def _has_segments(context: EvaluationContext) -> bool:
    return context.baseline.segment_mix is not None and bool(context.model.segments)


def _find_segment(context: EvaluationContext, row: int, start: int, end: int) -> str:
    """Return the segment whose change of share contributes the most to the signal's `row`."""
    table, first = context.baseline.segments, int(context.cohort_hours[0])
    assert table is not None
    chosen = context.adjustments.segments.fields[max(start - first, 0) : end - first]
    field = context.model.segments[int(np.bincount(chosen).argmax())]
    before, after = table.get_shares(field), read_shares(context.reader, field, start, end)
    cells = table.cells[[table.names.index(name) for name in before]]
    sizes = cells.sum(2)
    rates = np.hstack([1 - cells.diagonal(axis1=1, axis2=2) / sizes, sizes / sizes.sum(1)[:, None]])
    shares = np.array([[before[name], after.get(name, 0.0)] for name in before])
    contributions = (shares[:, 1] - shares[:, 0]) * (rates[:, row] - shares[:, 0] @ rates[:, row])
    is_public = sizes.sum(1) >= MIN_PUBLIC_ITEM_COUNT  # a rarer value may identify a person
    if not is_public.any():
        return f"{field}={OTHER}"
    return list(before)[int(np.where(is_public, np.abs(contributions), -1).argmax())]
