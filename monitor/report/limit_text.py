"""The monthly limits as text."""

from datetime import UTC, datetime

from monitor.stats.limits import LimitStatus

_RATE_TITLES = {"loss": "loss rate", "fnr": "FNR", "fpr": "FPR", "flag_rate": "flag rate"}


def describe_limit(status: LimitStatus) -> str:
    """Return the limit, the month so far and its projection, without a full stop."""
    limit, month = status.limit, datetime.fromtimestamp(status.start, UTC)
    parts = [] if status.so_far is None else [f"{_format_rate(status.so_far)} so far"]
    if status.projected is None:
        parts.append("no projection")
    else:
        low, high = map(_format_rate, status.interval or (0, 0))
        interval = "" if low == high else f" ({low} to {high})"
        parts.append(f"projected {_format_rate(status.projected)}{interval}")
        is_undecided = status.interval and status.interval.high > limit.max
        parts.append(
            "OVER the limit"
            if status.is_exceeded
            else "may pass the limit"
            if is_undecided
            else "under the limit"
        )
    return (
        f"Limit {status.name} ({_RATE_TITLES[limit.rate]} by {limit.by} and {limit.date} date, "
        f"at most {_format_rate(limit.max)}) in {month:%B %Y}: {', '.join(parts)}"
        + (f"; {status.note}" if status.note else "")
    )


def _format_rate(rate: float) -> str:
    """Format a proportion with three significant digits, which tells 0.904% from 0.9%."""
    return f"{100 * rate:.3g}%"
