"""Thresholds, from the stored score histograms."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import structs

from monitor.config import Model
from monitor.config.cost import ThresholdLimits
from monitor.domain.buckets import NO_SCORE
from monitor.query.contradictions import describe_contradiction
from monitor.query.snapshot import CountsSnapshot
from monitor.stats.boundaries import BoundaryPlan, tune_boundaries
from monitor.stats.contradictions import find_unranked_scores
from monitor.stats.savings import Saving
from monitor.stats.thresholds import OperatingPoint, ThresholdAnalysis, analyze_thresholds
from monitor.util import formatting
from monitor.util.errors import MonitorError
from monitor.util.formatting import round_weight
from monitor.util.times import DAY, format_time

NamedOperatingPoint = tuple[str, OperatingPoint]

RATES = ("precision", "recall", "fpr", "f1")


def read_thresholds(snapshot: CountsSnapshot, start: int, end: int) -> ThresholdAnalysis:
    """Return the threshold analysis of the whole days [start, end), in epoch seconds.

    Raises `MonitorError` if no prediction has a score, if the scores do not rank with the
    decision, or if missing labels cannot be estimated.
    """
    keys = ("start", "version", "action", "bin", "predicted", "actual")
    rows = snapshot.filter_versions(snapshot.reader.read_table("scores", start, end, by=keys))
    is_unscored = rows["bin"] == NO_SCORE
    rows = rows.filter(~is_unscored)
    # Window-level counts give a finer estimate than daily ones, and match the other queries.
    period = (
        snapshot.summarize_daily_rows(rows, start, end)
        if is_unscored.any()
        else snapshot.summarize_period(start, end)
    )
    if rows.is_empty() or snapshot.extent is None:
        raise MonitorError(f"no prediction has a score in {formatting.format_span(start, end)}")
    if contradiction := next(find_unranked_scores(snapshot.model, rows), None):
        text = describe_contradiction(snapshot.model, contradiction)
        raise MonitorError(f"thresholds are withheld. {text}")
    snapshot.require_labels(period)
    duration_days = (min(end, snapshot.extent[1]) - max(start, snapshot.extent[0])) / DAY
    has_bounds = any(outcomes.bounds for outcomes in period.unobserved)
    ranges = snapshot.load_estimator().score_model.ranges if has_bounds else ()
    return analyze_thresholds(period, rows, snapshot.timeline, duration_days, ranges)


def read_requested_thresholds(
    snapshot: CountsSnapshot, start: int | None, end: int | None
) -> ThresholdAnalysis:
    """Return `read_thresholds` for the requested period, by default `get_estimable_days`."""
    return read_thresholds(snapshot, *snapshot.get_estimable_days(start, end))


def resolve_limits(
    model: Model,
    max_fpr: float | None = None,
    min_precision: float | None = None,
    max_flags_per_day: float | None = None,
    max_per_day: Mapping[str, float] | None = None,
) -> ThresholdLimits:
    """Return the given limits, or those in the model's config if none is given.

    Raises `MonitorError` if a key of `max_per_day` is not an action of the model.
    """
    if unknown_actions := set(max_per_day or ()) - set(model.actions):
        raise MonitorError(
            f"{model.name} has no action {min(unknown_actions)!r}; "
            f"it has {', '.join(model.actions) or 'no `actions` in its config'}"
        )
    requested = ThresholdLimits(
        max_fpr=max_fpr,
        min_precision=min_precision,
        max_flags_per_day=max_flags_per_day,
        max_per_day=dict(max_per_day or {}),
    )
    return model.cost.limits if model.cost and requested == ThresholdLimits() else requested


def select_operating_points(
    analysis: ThresholdAnalysis,
    constraints: ThresholdLimits,
    requested_scores: Sequence[float] = (),
) -> list[NamedOperatingPoint]:
    """Return (role, operating point) for the live, optimal and requested thresholds.

    No threshold is optimal if the analysis has an `advice_obstacle`. A limit by action concerns
    the boundaries, and not these points.
    """
    points: list[tuple[str, OperatingPoint | None]] = [("live", analysis.live)]
    constraints = structs.replace(constraints, max_per_day={})
    if not analysis.advice_obstacle:
        optimum_role = "cheapest" if analysis.costs is not None else "best F1"
        points.append((optimum_role, analysis.find_optimum(ThresholdLimits())))
        if constraints != ThresholdLimits():
            points.append(("best within limits", analysis.find_optimum(constraints)))
    for score in requested_scores:
        point = analysis.find_point(score)
        points.append((f"{'at' if point.threshold == score else 'nearest to'} {score:.10g}", point))
    return [(role, point) for role, point in points if point]


def build_threshold_records(
    analysis: ThresholdAnalysis, points: list[NamedOperatingPoint]
) -> list[dict[str, Any]]:
    """Return the `thresholds --json` records, one per operating point."""
    areas = _get_curve_metrics(analysis)
    return [_build_point_record(analysis, *point) | areas for point in points]


def _build_point_record(
    analysis: ThresholdAnalysis, role: str, point: OperatingPoint
) -> dict[str, Any]:
    """Return the JSON fields of one operating point. An infinite threshold becomes None."""
    period = analysis.period
    is_finite = point.threshold is not None and math.isfinite(point.threshold)
    return {
        "model": period.model.name,
        "start": format_time(period.start),
        "end": format_time(period.end),
        "basis": period.basis,
        "role": role,
        "threshold": point.threshold if is_finite else None,
        **{name: round_weight(cell) for name, cell in point.cells._asdict().items()},
        **{name: point.compute_rate(name) for name in RATES},
        "flags_per_day": float(point.flags_per_day),
        "cost": point.cost,
        "saving": None if analysis.advice_obstacle else analysis.compute_saving(point),
        # The unnamed points of a curve are too many to bound.
        **_build_saving_fields(analysis.bound_saving(point) if role else None),
    }


def _build_saving_fields(saving: Saving | None) -> dict[str, float | None]:
    low, high = saving.interval if saving else (None, None)
    return {"saving_low": low, "saving_high": high}


def require_boundaries(analysis: ThresholdAnalysis, limits: ThresholdLimits) -> BoundaryPlan:
    """Return `tune_boundaries`, or raise `MonitorError` with the reason why there are none."""
    model = analysis.period.model
    plan = tune_boundaries(analysis, limits) if model.actions else "the model has no `actions`"
    if isinstance(plan, str):
        raise MonitorError(f"the boundaries between actions cannot be tuned: {plan}")
    return plan


def build_boundary_records(analysis: ThresholdAnalysis, plan: BoundaryPlan) -> list[dict[str, Any]]:
    """Return the `thresholds --boundaries --json` records. The saving is that of all together."""
    period = analysis.period
    return [
        {
            "model": period.model.name,
            "start": format_time(period.start),
            "end": format_time(period.end),
            "basis": period.basis,
            "lower_action": boundary.lower,
            "action": boundary.upper,
            "tunable": boundary.is_tunable,
            "live_threshold": boundary.live,
            "threshold": boundary.best if math.isfinite(boundary.best) else None,
            "live_items_per_day": plan.live_volumes[boundary.upper],
            "items_per_day": plan.best_volumes[boundary.upper],
            "saving": plan.saving.value,
            **_build_saving_fields(plan.saving),
        }
        for boundary in plan.boundaries
    ]


def _get_curve_metrics(analysis: ThresholdAnalysis) -> dict[str, float | None]:
    histogram = analysis.histogram
    return {
        "roc_area": histogram.roc_area,
        "roc_area_resolution": histogram.roc_area_resolution,
        "average_precision": histogram.average_precision,
        "calibration_error": histogram.calibration_error,
    }
