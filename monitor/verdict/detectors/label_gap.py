"""`label_gap`: a feed, or the reporting of misses, has stopped or thinned."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from monitor.domain.alerts import Alert, AlertKind
from monitor.stats.arrays import TINY, Floats
from monitor.util.times import HOUR
from monitor.verdict.arrivals import (
    MISSES,
    STRETCH_HOURS,
    ArrivalBaseline,
    compute_supply,
    read_arrivals,
)
from monitor.verdict.context import EvaluationContext
from monitor.verdict.contrast import Contrast
from monitor.verdict.criteria import Z_CORROBORATION
from monitor.verdict.detectors.base import Detector, describe_test, get_firing_hour, iterate_trips
from monitor.verdict.detectors.speed_evidence import GAP_SHARE, scan_speeds
from monitor.verdict.findings import Figures, Finding, Resolution, Tracking
from monitor.verdict.signals import Onset, Windows, accumulate, sum_windows

_RECOVERED_SHARE = 0.6  # of the leanest stretch
_CAUGHT_UP_SHARE = 0.8  # of the usual labels since the onset
_STRETCH_VARIANCE = 0.1**2  # relative, of a stretch around the leanest of the baseline
_MISS_LAG_HOURS = 24  # misses are counted as their age buckets end, so they show a recovery late
_RULED_OUT = (AlertKind.VOLUME_SHIFT, AlertKind.CLASS_MIX_SHIFT)


@dataclass(frozen=True)
class ArrivalScan:
    """Arrays are [stream, hour, STRETCH_HOURS] unless stated."""

    context: EvaluationContext
    baseline: ArrivalBaseline

    @cached_property
    def windows(self) -> Windows:
        ends = self.context.windows.end
        return Windows(ends - STRETCH_HOURS, ends)

    @cached_property
    def first_hour(self) -> int:
        return self.context.reader.fitted_at - int(STRETCH_HOURS[-1])

    @cached_property
    def hourly(self) -> Floats:
        """[stream, hour], from `first_hour`."""
        end = int(self.context.hours[-1])
        return np.asarray(read_arrivals(self.context.reader, self.first_hour, end).sum(1))

    @cached_property
    def counts(self) -> Floats:
        return sum_windows(accumulate(self.hourly), self.first_hour, self.windows)

    @cached_property
    def minimums(self) -> Floats:
        return np.broadcast_to(self.baseline.minimums[:, None], self.counts.shape)

    @cached_property
    def supply(self) -> Floats:
        """[2, ...]: see `compute_supply`."""
        context = self.context
        return compute_supply(context.reader, context.baseline.errors, self.baseline, context.hours)

    def compare(self, supply: Floats | float) -> Contrast:
        return Contrast(self.counts, self.minimums * supply + TINY, 1.0, _STRETCH_VARIANCE)


class LabelGapDetector(Detector):
    name = "label_gap"

    def detect(self, context: EvaluationContext) -> Finding | None:
        streams = _list_streams(context)
        open_subjects = [alert.subject for alert in context.find_open_alerts(self.name)]
        first = context.state.get_evidence_start("arrivals")
        first = max(
            [
                first,
                *(
                    -(-loss.end // HOUR)
                    for loss in context.timeline.losses
                    if loss.is_label_loss and loss.start < context.hours[0] * HOUR
                ),
            ]
        )
        is_free = np.array([name not in open_subjects for name in streams])
        is_free[-1] = not open_subjects
        shortfall = _find_shortfall(context, is_free, first)
        if shortfall and shortfall.time_seconds == context.hours[0] * HOUR:
            return shortfall
        return (_find_stopped_clock(context) if not open_subjects else None) or shortfall

    def find_resolution(self, context: EvaluationContext, alert: Alert) -> Resolution | None:
        streams = _list_streams(context)
        if alert.subject not in streams:  # its feed was removed from the config
            return Resolution(int(context.hours[0]), "new normal")
        if (scan := _get_scan(context)) is None:
            return None
        stream, fired_at = streams.index(alert.subject), get_firing_hour(alert)
        has_arrivals = (scan.counts[stream, :, 0] > 0) & (context.hours > fired_at)
        if not has_arrivals.any():
            return None
        # Either the late labels have come, or a day or more since the alert has had its usual ones.
        since_onset = Windows(
            np.full((len(context.hours), 1), max(alert.onset // HOUR, scan.first_hour)),
            scan.windows.end,
        )
        arrived = sum_windows(accumulate(scan.hourly[stream]), scan.first_hour, since_onset)
        usual = scan.baseline.class_rates[stream].sum() * since_onset.hour_count
        has_caught_up = (arrived >= _CAUGHT_UP_SHARE * usual)[:, 0]
        counts, due = scan.counts[stream], (scan.minimums * scan.supply[0])[stream]
        is_later = scan.windows.start >= fired_at + _MISS_LAG_HOURS * (alert.subject == MISSES)
        is_usual = (
            Contrast(counts, GAP_SHARE * due + TINY, 1.0, _STRETCH_VARIANCE).z > Z_CORROBORATION
        )
        is_usual &= (counts >= _RECOVERED_SHARE * due) & (scan.minimums[stream] > 0)
        is_back = has_arrivals & (
            has_caught_up | (is_usual & is_later & (STRETCH_HOURS > 24)).any(1)
        )
        return Resolution(int(context.hours[is_back.argmax()])) if is_back.any() else None

    def measure(self, context: EvaluationContext, alert: Alert, end: int, hour: int) -> Figures:
        streams, scan = _list_streams(context), _get_scan(context)
        if scan is None or alert.subject not in streams:
            return {}
        stream, start = streams.index(alert.subject), max(alert.onset // HOUR, scan.first_hour)
        count = scan.hourly[stream, start - scan.first_hour : end - scan.first_hour].sum()
        usual = scan.baseline.class_rates[stream].sum() * (end - start)
        return {"labels": {"count": float(count), "usual": float(usual), "hours": end - start}}


def _list_streams(context: EvaluationContext) -> list[str]:
    return [*(feed.name for feed in context.model.feeds), MISSES]


def _get_scan(context: EvaluationContext) -> ArrivalScan | None:
    baseline = context.baseline.arrivals
    return context.get_cached("arrivals", lambda: baseline and ArrivalScan(context, baseline))


def _find_shortfall(
    context: EvaluationContext, is_free: np.ndarray, first_hour: int
) -> Finding | None:
    """Find a stream far below its leanest stretch, though there was as much to label."""
    if (scan := _get_scan(context)) is None:
        return None
    criteria, windows = context.criteria, scan.windows
    passed = (
        (scan.counts < GAP_SHARE * scan.minimums)
        & is_free[:, None, None]
        & (windows.start >= first_hour)
    )
    passed[-1] &= windows.start >= first_hour + _MISS_LAG_HOURS
    critical_z = criteria.get_critical_z(windows.hour_count)
    if not passed.any() or not (passed := passed & (scan.compare(1.0).z < -critical_z)).any():
        return None
    usual, if_improved = (scan.compare(supply) for supply in scan.supply)
    passed &= (usual.z < -critical_z) & (if_improved.z < -criteria.isolation_z)
    passed &= scan.counts < GAP_SHARE * if_improved.expected
    passed[-1] &= ~passed[:-1].any((0, 2))[:, None]  # a feed's gap accounts for its misses
    for stream, index, length in iterate_trips(-usual.z, passed):
        hour, found = int(context.hours[index]), usual.select((stream, index, length))
        hour_count = int(STRETCH_HOURS[length])
        arrived = np.flatnonzero(scan.hourly[stream, : hour - scan.first_hour] > 0)
        start = hour - hour_count
        if found.observed == 0 and arrived.size:
            start = scan.first_hour + int(arrived[-1]) + 1
        onset = Onset(
            start, start - _MISS_LAG_HOURS if stream == len(is_free) - 1 else start - 1, hour - 1
        )
        evidence = describe_test(found, hour_count, critical_z[index, length])
        return _build_finding(context, stream, onset, hour, evidence)
    return None


def _find_stopped_clock(context: EvaluationContext) -> Finding | None:
    """Find slow labels that have thinned for the predictions before some onset, too."""
    for change in scan_speeds(context):
        if not change.is_gap:
            continue
        hour, streams = int(context.hours[0]), _list_streams(context)
        cell, model = change.group.cell, context.model
        is_misses = (
            model.is_binary and context.reader.is_error[cell] and cell[0] == model.positive_index
        )
        stream = len(streams) - 1 if is_misses else 0
        if scan := _get_scan(context):
            recent = slice(change.onset.hour - scan.first_hour, hour - scan.first_hour)
            rates = scan.hourly[:-1, recent].mean(1)
            shares = (rates + TINY) / (scan.baseline.class_rates[:-1].sum(1) + TINY)
            stream = (
                int(shares.argmin()) if shares.min() < _RECOVERED_SHARE or not is_misses else stream
            )
            if (
                scan.hourly[stream, recent].mean()
                > _RECOVERED_SHARE * scan.baseline.class_rates[stream].sum()
            ):
                continue  # as many labels as ever, for other predictions
        return _build_finding(context, stream, change.onset, hour, change.evidence)
    return None


def _build_finding(
    context: EvaluationContext, stream: int, onset: Onset, hour: int, evidence: Figures
) -> Finding:
    return Finding(
        AlertKind.LABEL_GAP,
        hour * HOUR,
        onset,
        Tracking("arrivals", stream, 0.0),
        evidence,
        _RULED_OUT,
        figures={
            "came": evidence["observed"],
            "due": evidence["expected"],
            "hours": evidence["hours"],
        },
        subject=_list_streams(context)[stream],
    )
