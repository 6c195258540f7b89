"""Segments, compared between two periods."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from monitor.domain.counts import ALL_PREDICTIONS, MIN_PUBLIC_ITEM_COUNT, OTHER
from monitor.query.matrix import read_segment_rows
from monitor.query.snapshot import CountsSnapshot
from monitor.stats import calendar
from monitor.stats.amount_rates import AMOUNT_RATES
from monitor.stats.period import Period
from monitor.stats.period_money import compute_final_figure, has_amounts, list_money_figures
from monitor.stats.segments import SegmentChange, compute_z_score, decompose_change, get_final_rate
from monitor.util import formatting
from monitor.util.errors import MonitorError
from monitor.util.formatting import round_weight
from monitor.util.times import WEEK, format_time

Span = tuple[int, int]


@dataclass(frozen=True)
class SegmentBreakdown:
    """The change in one rate between two periods, decomposed by the values of `field`."""

    field: str
    rate: str  # the name of the rate whose change is decomposed
    before: Period
    after: Period
    changes: list[SegmentChange]

    @property
    def shown_rates(self) -> tuple[str, ...]:
        names = ["precision", "recall", "fpr"] if self.after.model.is_binary else ["accuracy"]
        if self.rate in AMOUNT_RATES or has_amounts(self.after):
            names.append(self.rate if self.rate in AMOUNT_RATES else "amount_recall")
        return tuple(names)


def resolve_periods(
    snapshot: CountsSnapshot, start: int | None, end: int | None, reference_start: int | None
) -> tuple[Span, Span]:
    """Return the reference period and the requested period, as whole days in epoch seconds.

    The requested period defaults to the last seven days. The reference has the same length, and
    starts at `reference_start` or directly before the requested period, which it never overlaps.
    """
    start, end = snapshot.get_estimable_days(start, end, WEEK)
    before_start = (
        start - (end - start)
        if reference_start is None
        else calendar.floor_time(reference_start, "day")
    )
    if before_start >= start:
        raise MonitorError("the period to compare with must be the earlier one")
    return (before_start, min(before_start + end - start, start)), (start, end)


def read_segments(
    snapshot: CountsSnapshot,
    before: Span,
    after: Span,
    field: str | None = None,
    rate: str | None = None,
    hides_rare_values: bool = False,
) -> list[SegmentBreakdown]:
    """Return a breakdown for `field`, or for each segment field. Periods must be whole days.

    `rate` defaults to the one that changed most significantly. Raises `MonitorError` if an argument
    does not apply to the model, or if labels are missing and cannot be estimated. With
    `hides_rare_values`, values that could identify a person are merged into OTHER.
    """
    model = snapshot.model
    if not model.text_segments:
        raise MonitorError(f"{model.name} has no `segments` in its config that hold text")
    if field is not None and field not in model.text_segments:
        raise MonitorError(
            f"{field!r} is not one of the segments: {', '.join(model.text_segments)}"
        )
    if rate not in (None, "accuracy", *AMOUNT_RATES) and not model.is_binary:
        raise MonitorError("with more than two classes, segments are compared by accuracy")
    old_period, new_period = snapshot.summarize_period(*before), snapshot.summarize_period(*after)
    if not new_period.predictions:
        raise MonitorError(f"there are no predictions in {formatting.format_span(*after)}")
    if rate in AMOUNT_RATES and not has_amounts(new_period):
        raise MonitorError(f"{rate} needs amounts, and no prediction in that time has one")
    for period in (old_period, new_period):
        snapshot.require_labels(period)
    rate_name = rate or _select_changed_rate(old_period, new_period)

    def build_breakdown(segment_field: str) -> SegmentBreakdown:
        frames = [read_segment_rows(snapshot, segment_field, *span) for span in (before, after)]
        if hides_rare_values:
            frames = _merge_rare_values(frames)
        old_segments, new_segments = (
            _summarize_values(snapshot, rows, span)
            for rows, span in zip(frames, (before, after), strict=True)
        )
        return SegmentBreakdown(
            segment_field,
            rate_name,
            old_period,
            new_period,
            decompose_change(old_segments, new_segments, rate_name),
        )

    return list(map(build_breakdown, [field] if field else model.text_segments))


def _select_changed_rate(before: Period, after: Period) -> str:
    """Return recall, FPR or recall by amount if its z-score exceeds 3, and otherwise precision.

    With more than two classes, return accuracy.
    """
    if not after.model.is_binary:
        return "accuracy"
    names = ["recall", "fpr", *(["amount_recall"] if has_amounts(after) else [])]
    name = max(names, key=lambda name: abs(compute_z_score(before, after, name)))
    return name if abs(compute_z_score(before, after, name)) > 3 else "precision"


def _merge_rare_values(frames: list[pl.DataFrame]) -> list[pl.DataFrame]:
    """Replace by OTHER each value with under MIN_PUBLIC_ITEM_COUNT items in all `frames`.

    The tables hold weights, so the count is the effective one, which is at most the true one.
    """
    predictions = pl.concat(frames).filter(actual=ALL_PREDICTIONS)
    counts = predictions.group_by("value", "version").agg(
        item_count=pl.sum("weight") ** 2 / pl.sum("weight_sq")
    )
    item_count = pl.col("item_count").fill_nan(0).round(6)
    public_values = counts.filter(item_count >= MIN_PUBLIC_ITEM_COUNT)["value"].to_list()
    value = pl.when(pl.col("value").is_in(public_values)).then("value").otherwise(pl.lit(OTHER))
    return [rows.with_columns(value=value) for rows in frames]


def _summarize_values(
    snapshot: CountsSnapshot, rows: pl.DataFrame, span: Span
) -> dict[str, Period]:
    """Return the period of each segment value in `rows`."""
    rows_by_value = rows.partition_by("value", as_dict=True)
    return {
        str(value): snapshot.summarize_daily_rows(rows, *span)
        for (value,), rows in rows_by_value.items()
    }


def build_segment_records(breakdown: SegmentBreakdown) -> list[dict[str, Any]]:
    """Return the `segments --json` records, one per segment value."""

    def build_period_fields(period: Period | None, suffix: str) -> dict[str, Any]:
        rates = {
            name: period and get_final_rate(period, name)
            for name in (*breakdown.shown_rates, breakdown.rate)
        }
        rates |= {
            name: period and compute_final_figure(period, name)
            for name in list_money_figures(breakdown.after)
        }
        volume = {"predictions": round_weight(period.predictions if period else 0)}
        return {name + suffix: value for name, value in (volume | rates).items()}

    return [
        {
            "model": breakdown.after.model.name,
            "start": format_time(breakdown.after.start),
            "end": format_time(breakdown.after.end),
            "field": breakdown.field,
            "value": change.value,
            "basis": change.after and change.after.basis,
            **build_period_fields(change.after, ""),
            **build_period_fields(change.before, "_before"),
            "rate": breakdown.rate,
            "own_change": change.rate_effect,
            "traffic_change": change.mix_effect,
            "finding": change.finding.value,
        }
        for change in breakdown.changes
    ]
