"""Finds the slices of an alert that a detector is about to fire."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from monitor.config import Model
from monitor.domain.alerts import Alert, AlertIdentity, AlertKind
from monitor.evaluation.slices.tracking import get_alert_slices, is_publishable, mask_members
from monitor.stats.slices.alert_rates import get_alert_rates
from monitor.stats.slices.comparison import PeriodComparison
from monitor.stats.slices.explanation import SliceFigures, explain_change
from monitor.stats.slices.rates import SliceRate
from monitor.stats.slices.records import build_slice_record
from monitor.stats.slices.search import SIGNIFICANCE_LEVEL
from monitor.stats.slices.significance import measure_slice
from monitor.store.comparisons import (
    Comparisons,
    get_alert_span,
    get_reference_span,
    read_comparisons,
    select_explanation,
)
from monitor.store.database import Database
from monitor.store.reading import ModelReader


class Location(NamedTuple):
    records: Sequence[dict[str, Any]] = ()  # see `build_slice_record`; best first
    same_incident: AlertIdentity | None = None  # the open alert whose slice explains the change


def locate_change(
    database: Database, model: Model, alert: Alert, open_alerts: Sequence[Alert]
) -> Location:
    """Search the period of `alert` as known at its firing. Only publishable slices are returned."""
    now, alert_rates = alert.started_at, get_alert_rates(model, alert)
    after, is_degradation = get_alert_span(alert, now), alert.kind == AlertKind.MODEL_DEGRADED
    with database.read() as connection:
        reader = ModelReader(connection, model)
        comparisons = read_comparisons(
            reader, get_reference_span(model, after, now), after, now, now
        )
        location = Location()
        for rate, direction in alert_rates if comparisons.parts else ():
            explanation = select_explanation(
                [explain_change(x, rate, direction) for x in comparisons.parts]
            )
            records = [
                build_slice_record(rate, found)
                for found in explanation.slices
                if not (is_degradation and found.cause == "mix") and _is_public(comparisons, found)
            ]
            if records:
                location = Location(records)
                break
    for other in open_alerts if is_degradation else ():
        if any(_is_explained_by(part, alert_rates[0][0], other) for part in comparisons.parts):
            return location._replace(same_incident=other.identity)
    return location


def _is_public(comparisons: Comparisons, found: SliceFigures) -> bool:
    span = comparisons.before[0], comparisons.after[1]
    return all(
        is_publishable(found.conditions, part.sample, comparisons.items, span)
        for part in comparisons.parts
        if mask_members(part.sample, found.conditions) is not None
    )


def _is_explained_by(comparison: PeriodComparison, rate: SliceRate, other: Alert) -> bool:
    """Return whether the subject of `other` has more excess errors than all the other traffic.

    Its excess is over the rate of the other traffic, since its own reference may be degraded too.
    """
    slices, counts = get_alert_slices(other), comparison.build_counts(rate)
    is_member = mask_members(comparison.sample, slices[0]) if slices and other.subject else None
    if is_member is None or not counts.is_comparable:
        return False
    inside, rest = measure_slice(counts, is_member)
    total, rest_total = counts.after.total @ is_member, counts.after.total @ ~is_member
    excess = (
        inside.observed - rest.observed * total / rest_total if rest_total > 0 else inside.observed
    )
    is_rest_flat = rest.compute_p_value() > SIGNIFICANCE_LEVEL / 2
    return bool(excess > max(rest.observed - rest.expected, 0) and is_rest_flat)
