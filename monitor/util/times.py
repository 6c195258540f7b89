"""Parses and formats times and durations. A time is whole epoch seconds, in UTC."""

import re
from datetime import UTC, datetime

MINUTE, HOUR, DAY, WEEK = 60, 3_600, 86_400, 604_800
MICROS_PER_SECOND = 1_000_000  # records carry their `ts` in microseconds

_UNITS = {"w": WEEK, "d": DAY, "h": HOUR, "m": MINUTE, "s": 1}


def parse_duration(text: str) -> int:
    """Return the seconds in a duration such as `90d` or `1.5h`. Raise ValueError if invalid."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([wdhms])", text.strip().lower())
    if not match:
        raise ValueError(f'{text!r} is not a duration; write it like "90d", "12h", "5m" or "30s"')
    return round(float(match[1]) * _UNITS[match[2]])


def format_duration(seconds: int) -> str:
    """Format `seconds` in the largest of days, hours, minutes and seconds that is exact."""
    unit = next(unit for unit in "dhms" if seconds % _UNITS[unit] == 0)
    return f"{seconds // _UNITS[unit]}{unit}"


def parse_time(text: str) -> int:
    """Return the epoch seconds of an ISO 8601 date or time, which defaults to UTC."""
    try:
        timestamp = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(
            f"{text!r} is not a time; write it like 2026-03-02 or 2026-03-02T10:00:00Z"
        ) from None
    return int((timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)).timestamp())


def format_time(seconds: float) -> str:
    """Format epoch `seconds` as RFC 3339, in UTC."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
