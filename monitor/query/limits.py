"""The monthly limits, from the stored counts."""

from dataclasses import replace
from typing import Any

from monitor.query.snapshot import CountsSnapshot
from monitor.stats import calendar
from monitor.stats.limits import TRAILING_SECONDS, LimitCalculator, LimitStatus
from monitor.util.errors import MonitorError
from monitor.util.times import format_time


def read_limits(snapshot: CountsSnapshot, time: int | None = None) -> list[LimitStatus]:
    """Return each limit's status in the month of epoch second `time`, by default the current one.

    Raises `MonitorError` if the model has no `limits`.
    """
    model, timeline = snapshot.model, snapshot.timeline
    if not model.limits:
        raise MonitorError(f"{model.name} has no limits: add [models.{model.name}.limits.NAME]")
    start, end = calendar.list_edges([timeline.now if time is None else time], "month")
    reports = snapshot.filter_versions(
        snapshot.reader.read_table("reports", start - TRAILING_SECONDS, end)
    )
    calculator = LimitCalculator(model, timeline, snapshot.cells, reports, snapshot)
    is_contradicted = snapshot.find_rate_contradiction(start, end) is not None
    return [
        replace(status, projected=None, interval=None, note="the counts contradict the config")
        if is_contradicted
        and status.limit.date == "prediction"
        and status.limit.rate != "flag_rate"
        else status
        for status in calculator.compute_statuses(start)
    ]


def build_limit_record(model_name: str, status: LimitStatus) -> dict[str, Any]:
    """Return the `limits --json` record of one limit."""
    low, high = status.interval or (None, None)
    return {
        "model": model_name,
        "limit": status.name,
        "start": format_time(status.start),
        "end": format_time(status.end),
        **{name: getattr(status.limit, name) for name in ("rate", "by", "date", "max")},
        "so_far": status.so_far,
        "projected": status.projected,
        "low": low,
        "high": high,
        "exceeded": status.is_exceeded,
        "note": status.note,
    }
