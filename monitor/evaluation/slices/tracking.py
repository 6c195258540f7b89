"""What an alert's `figures` record about its slices, and the rows that it has already reported."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from monitor.config import Model
from monitor.domain.alerts import Alert, AlertKind
from monitor.domain.counts import ALL_PREDICTIONS, MIN_PUBLIC_ITEM_COUNT
from monitor.stats.arrays import Flags
from monitor.stats.slices import rates
from monitor.stats.slices.conditions import Condition, Slice, mask_slice
from monitor.stats.slices.degradation import get_searched_rates
from monitor.stats.slices.records import parse_conditions
from monitor.stats.slices.sample import ItemSample, Span
from monitor.store.item_sample import ItemReader
from monitor.verdict.findings import Tracking
from monitor.verdict.state_machine import SLICE_DETECTOR


class SliceTracking(NamedTuple):
    """`figures["slice_tracking"]`, from which recovery is tested. The names are stored."""

    searched_rate: str
    baseline_ratio: float = 1.0  # the slice's usual rate over that of the other traffic
    degraded_ratio: float = 4.0  # its rate at firing over its usual rate
    max_silence_days: float = 10.0  # without a sampled item for this long, the slice is gone

    @classmethod
    def from_alert(cls, model: Model, alert: Alert) -> Self:
        """Return the stored tracking; without one, the slice recovers to the level of the rest."""
        if "slice_tracking" in alert.figures:
            return cls(**alert.figures["slice_tracking"])
        is_fpr = model.is_binary and Tracking.from_alert(alert).row == model.negative_index
        return cls((rates.FPR if is_fpr else get_searched_rates(model)[0]).name)


def is_slice_alert(alert: Alert) -> bool:
    """Return whether the daily search fired `alert`, and so must resolve it."""
    return alert.figures.get("detector") == SLICE_DETECTOR


def get_alert_slices(alert: Alert) -> list[Slice]:
    """Return the slices that a `model_degraded` alert names, best first."""
    if alert.kind != AlertKind.MODEL_DEGRADED:
        return []
    if "slices" not in alert.figures and is_slice_alert(alert):
        field, _, value = alert.subject.partition("=")
        return [(Condition(field, value),)]
    return [parse_conditions(record) for record in alert.figures.get("slices", ())]


def mask_members(sample: ItemSample, conditions: Slice) -> Flags | None:
    """Return whether each row is in the slice; None if `sample` lacks one of its fields."""
    has_fields = {one.field for one in conditions} <= {column.name for column in sample.columns}
    return mask_slice(sample.columns, conditions) if has_fields else None


def remove_reported(sample: ItemSample, alerts: Sequence[Alert], after: Span) -> ItemSample:
    """Return `sample` without the rows whose degradation one of `alerts` has reported.

    An accepted slice returns once it has had as long as `after` to show its new baseline.
    """
    times, is_reported = sample.rows.time, np.zeros(len(sample.rows.time), np.bool_)
    for alert in alerts:
        is_covered = np.ones(len(times), np.bool_)
        if alert.ended_at is not None and alert.figures.get("ended") != "new normal":
            is_covered = (times >= alert.onset) & (times < alert.ended_at)
        elif alert.ended_at is not None and after[0] - alert.ended_at >= after[1] - after[0]:
            is_covered = times < alert.ended_at
        for conditions in get_alert_slices(alert):
            if (is_member := mask_members(sample, conditions)) is not None:
                is_reported |= is_member & is_covered
    return sample.take_rows(~is_reported) if is_reported.any() else sample


def is_publishable(
    conditions: Slice, sample: ItemSample, items: ItemReader | None, span: Span
) -> bool:
    """Return whether each value in `conditions` has too many items in `span` to identify a person.

    `sample` is of `span`. `items` settles the cases in which it has too few, unless it is None
    because the sample is from the count tables.
    """
    rows = sample.rows
    for condition in conditions:
        is_member = mask_slice(sample.columns, (condition,))
        if items is None:
            item_count = (rows.weight @ (is_member & (rows.actual == ALL_PREDICTIONS))) ** 2
            item_count /= max(rows.weight_sq @ (is_member & (rows.actual == ALL_PREDICTIONS)), 1e-9)
        else:
            item_count = len(np.unique(rows.item[is_member]))
        if item_count < MIN_PUBLIC_ITEM_COUNT and not (
            items and items.has_items(condition, span, MIN_PUBLIC_ITEM_COUNT)
        ):
            return False
    return True
