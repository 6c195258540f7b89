"""Reads the paired counts of two versions, on the items that both scored."""

from typing import Any

import polars as pl

from monitor.domain.counts import ALL_PREDICTIONS
from monitor.query.snapshot import CountsSnapshot
from monitor.stats.paired import Comparison, MetricDifference
from monitor.stats.sums import sum_groups
from monitor.util.errors import MonitorError
from monitor.util.formatting import round_weight
from monitor.util.times import DAY, format_time


def read_comparison(
    snapshot: CountsSnapshot,
    champion: str | None = None,
    challenger: str | None = None,
    start: int | None = None,
    end: int | None = None,
) -> Comparison:
    """Compare two versions in [start, end), in epoch seconds.

    The defaults are the newest challenger, and the oldest version that shares items with it.
    Without a period, all shared items are used, or only the settled ones if the rest cannot be
    estimated.
    """
    is_default_period = start is None and end is None
    days = snapshot.get_recent_days(start, end, length_seconds=snapshot.timeline.now)
    rows = snapshot.reader.read_table("pairs", *days)
    swapped_columns = {
        "version_a": "version_b",
        "action_a": "action_b",
        "predicted_a": "predicted_b",
    }
    swapped_columns |= {second: first for first, second in swapped_columns.items()}
    rows = pl.concat([rows, rows.rename(swapped_columns).select(rows.columns)])
    champion, challenger = _select_versions(snapshot, rows, champion, challenger)
    rows = rows.filter(version_a=champion, version_b=challenger)
    rows = rows.rename({"version_a": "version", "action_a": "action", "predicted_a": "predicted"})

    comparison = _build_comparison(snapshot, rows, champion, challenger)
    if is_default_period and comparison.period.basis == "incomplete":
        day_starts = rows["start"].to_numpy()
        settled_rows = rows.filter(
            snapshot.timeline.is_settled(snapshot.model, day_starts, day_starts + DAY)
        )
        return (
            _build_comparison(snapshot, settled_rows, champion, challenger)
            if settled_rows.height
            else comparison
        )
    return comparison


def _select_versions(
    snapshot: CountsSnapshot, rows: pl.DataFrame, champion: str | None, challenger: str | None
) -> tuple[str, str]:
    """Return (champion, challenger) with defaults applied, or raise if no pair shares items."""
    paired_versions = set(
        rows.filter(actual=ALL_PREDICTIONS).select("version_a", "version_b").unique().iter_rows()
    )
    versions = snapshot.versions
    for name in (champion, challenger):
        if name is not None:
            snapshot.require_version(name)
    pairs = [
        (old, new)
        for new in reversed(versions)
        for old in versions
        if (old, new) in paired_versions and champion in (None, old) and challenger in (None, new)
    ]
    if not pairs:
        subject = (
            "no two versions have" if None in (champion, challenger) else "those two have never"
        )
        raise MonitorError(
            f"{subject} scored the same items in that time, so there is nothing to pair"
        )
    return pairs[0]


def _build_comparison(
    snapshot: CountsSnapshot, rows: pl.DataFrame, champion: str, challenger: str
) -> Comparison:
    """Aggregate `pairs` rows whose `predicted` is the champion's and `predicted_b` the
    challenger's.
    """
    model, starts = snapshot.model, rows["start"].to_numpy()
    period = snapshot.summarize_daily_rows(rows, int(starts.min()), int(starts.max()) + DAY)
    challenger_classes = rows["predicted_b"].to_numpy()
    groups = sum_groups(model, rows, snapshot.timeline, DAY, challenger_classes, len(model.classes))
    return Comparison(champion, challenger, period, groups)


def build_comparison_records(comparison: Comparison, by: str | None = None) -> list[dict[str, Any]]:
    """Return one JSON record per metric, or one without metrics if labels are insufficient."""
    period = comparison.period
    common_fields = {
        "model": period.model.name,
        "start": format_time(period.start),
        "end": format_time(period.end),
        "basis": period.basis,
        "champion": comparison.champion,
        "challenger": comparison.challenger,
        "items": round_weight(period.predictions),
        "verdict": comparison.get_outcome(by),
    }
    return [
        common_fields
        | {
            "figure": difference.name,
            "champion_value": difference.champion,
            "challenger_value": difference.challenger,
            "difference": difference.change,
            "low": difference.interval.low,
            "high": difference.interval.high,
            "p_value": difference.p_value,
            "outcome": difference.outcome,
        }
        for difference in get_reportable_differences(comparison)
    ] or [common_fields]


def get_reportable_differences(comparison: Comparison) -> list[MetricDifference]:
    """Return the tested differences, or none if the period's labels cannot be estimated."""
    return [] if comparison.period.basis == "incomplete" else list(comparison.differences.values())
