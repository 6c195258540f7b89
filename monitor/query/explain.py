"""The slices that explain a change between two periods, or the change behind an alert."""

from dataclasses import dataclass
from typing import Any

from monitor.config import Model
from monitor.domain.alerts import Alert
from monitor.query.arguments import validate_time_order
from monitor.query.snapshot import CountsSnapshot
from monitor.stats.slices import rates
from monitor.stats.slices.alert_rates import get_alert_rates
from monitor.stats.slices.explanation import Explanation, explain_change, find_weakest_slices
from monitor.stats.slices.rates import SliceRate
from monitor.stats.slices.records import build_estimate_fields, build_slice_record
from monitor.stats.slices.sample import Span
from monitor.store.comparisons import (
    Comparisons,
    get_alert_span,
    get_reference_span,
    read_comparisons,
    select_explanation,
)
from monitor.util.errors import MonitorError
from monitor.util.times import DAY, HOUR, WEEK, format_time

_LABEL_FREE_RATES = {rates.FLAG_RATE.name, rates.VOLUME.name}


@dataclass(frozen=True)
class SliceReport:
    """The explanations of one or more rates. Times are epoch seconds."""

    model: Model
    before: Span
    after: Span
    explanations: list[Explanation]
    example_ids: dict[int, str]  # by item
    is_weakest: bool
    is_from_join_log: bool  # else from the count tables, one field at a time
    gap_onset: int | None  # of an open label gap, at which the periods and their labels are cut
    has_missing_input: bool  # whether a label gap or an input loss affects a period


def read_slice_report(
    snapshot: CountsSnapshot,
    start: int | None = None,
    end: int | None = None,
    reference_start: int | None = None,
    *,
    alert_id: str | None = None,
    rate: str | None = None,
    is_weakest: bool = False,
) -> SliceReport:
    """Search [start, end), or the period of the alert `alert_id`, against an earlier period.

    `rate` defaults to the alert's, or else to the model's error rates. Raises `MonitorError` if an
    argument does not apply to the model.
    """
    model, timeline = snapshot.model, snapshot.timeline
    if not model.segments:
        raise MonitorError(f"{model.name} has no `segments` in its config")
    if is_weakest and (alert_id is not None or reference_start is not None or rate == "volume"):
        raise MonitorError(
            "the weakest slices take no alert, no period to compare with, and no volume"
        )
    alert = None if alert_id is None else _find_alert(snapshot, alert_id)
    if alert and (start, end) != (None, None):
        raise MonitorError("an alert has its own period; give either the alert or a period")
    now = timeline.now + 1
    after = get_alert_span(alert, now) if alert else _resolve_span(snapshot, start, end)
    alert_rates = get_alert_rates(model, alert) if alert and rate is None else []
    gap_onset = min((gap.onset for gap in timeline.gaps if gap.end is None), default=None)
    if (alert_rates[0][0].name if alert_rates else rate) in _LABEL_FREE_RATES:
        gap_onset = None
    as_of = now if gap_onset is None else gap_onset
    before = _resolve_reference(model, after, reference_start, as_of)
    comparisons = read_comparisons(
        snapshot.reader, before, after, as_of, now, snapshot.version, is_interactive=True
    )
    if not comparisons.parts:
        raise MonitorError(
            "numeric segments are kept only for the `retention`; choose a later period"
        )

    def explain_rate(rate: SliceRate, direction: int | None = None) -> Explanation:
        return select_explanation(
            [
                find_weakest_slices(part, rate)
                if is_weakest
                else explain_change(part, rate, direction)
                for part in comparisons.parts
            ]
        )

    explanations: list[Explanation] = []
    for alert_rate, direction in alert_rates:
        if not any(explanation.slices for explanation in explanations):
            explanations.append(explain_rate(alert_rate, direction))
    explanations = explanations or list(map(explain_rate, _select_rates(comparisons, model, rate)))
    items = [item for one in explanations for found in one.slices for item in found.example_items]
    ids = comparisons.items.read_ids(items) if comparisons.items else []
    first, last = comparisons.before[0], comparisons.after[1]
    return SliceReport(
        model,
        (max(first, (snapshot.extent or (0, 0))[0]), comparisons.before[1]),
        comparisons.after,
        explanations,
        dict(zip(items, ids, strict=True)),
        is_weakest,
        is_from_join_log=comparisons.items is not None,
        gap_onset=gap_onset,
        has_missing_input=bool(timeline.find_losses(model, first, last))
        or any(
            gap.end and gap.end > first and gap.onset < last + model.horizon
            for gap in timeline.gaps
        ),
    )


def build_explanation_records(report: SliceReport) -> list[dict[str, Any]]:
    """Return the `explain --json` records: one for each slice, or for a rate that has none."""
    records = []
    for explanation in report.explanations:
        common = {
            "model": report.model.name,
            "start": format_time(report.after[0]),
            "end": format_time(report.after[1]),
            "against_start": format_time(min(report.before)),
            "against_end": format_time(report.before[1]),
            "rate": explanation.rate.name,
            "scope": explanation.scope,
            "label_completeness": explanation.completeness,
            **build_estimate_fields("overall_before", explanation.before),
            **build_estimate_fields("overall_after", explanation.after),
        }
        slices = [
            build_slice_record(explanation.rate, found)
            | {"example_ids": [report.example_ids[item] for item in found.example_items]}
            for found in explanation.slices
        ]
        records += [common | record for record in slices or [{"slice": None}]]
    return records


def _find_alert(snapshot: CountsSnapshot, alert_id: str) -> Alert:
    for alert in snapshot.reader.read_alerts():
        if alert.id == alert_id:
            return alert
    raise MonitorError(
        f"{snapshot.model.name} has no alert {alert_id!r}; `monitor alerts` lists them"
    )


def _resolve_span(snapshot: CountsSnapshot, start: int | None, end: int | None) -> Span:
    """Return the requested period, widened to whole hours.

    By default it is the last week, or a third of the horizon if labels are so slow that this is
    longer, and at most half of the stored history.
    """
    validate_time_order(start, end)
    length = max(WEEK, snapshot.model.horizon // 3)
    first_day, last_day = snapshot.get_recent_days(start, end, 2 * length)
    if start is None:
        first_day = last_day - max((last_day - first_day) // 2 // DAY, 1) * DAY
    return (
        first_day if start is None else max(start // HOUR * HOUR, first_day),
        last_day if end is None else min(-(-end // HOUR) * HOUR, last_day),
    )


def _resolve_reference(model: Model, after: Span, start: int | None, as_of: int) -> Span:
    """Return a period as long as `after` from `start`, without overlap; or else the default."""
    if start is None:
        return get_reference_span(model, after, as_of)
    if (start := start // HOUR * HOUR) >= after[0]:
        raise MonitorError("the period to compare with must be the earlier one")
    return start, min(start + after[1] - after[0], after[0])


def _select_rates(comparisons: Comparisons, model: Model, name: str | None) -> list[SliceRate]:
    """Return the rate `name`, or by default the model's error rates."""
    has_amounts = any(part.sample.rows.amount.any() for part in comparisons.parts)
    if name is None:
        binary_rates = [rates.RECALL, rates.FPR] + [rates.LOSS_BPS] * has_amounts
        return binary_rates if model.is_binary else [rates.ACCURACY]
    if rates.RATES[name].is_by_amount and not has_amounts:
        raise MonitorError(f"{name} needs amounts, and {model.name} has none in these periods")
    return [rates.RATES[name]]
