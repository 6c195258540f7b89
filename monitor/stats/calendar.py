"""Hours, days, ISO weeks and months, in UTC."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal

from monitor.util.times import DAY, HOUR, WEEK

Unit = Literal["hour", "day", "week", "month"]

_LENGTHS = {"hour": HOUR, "day": DAY, "week": WEEK}
_A_MONDAY = 4 * DAY


def floor_time(time: int, unit: Unit) -> int:
    """Return the start of the hour, day, week or month that holds `time`."""
    if unit == "month":
        return int(datetime.fromtimestamp(floor_time(time, "day"), UTC).replace(day=1).timestamp())
    return time - (time - _A_MONDAY) % _LENGTHS[unit]


def list_edges(times: Iterable[int], unit: Unit) -> list[int]:
    """Return the starts and ends of the units that hold `times`, in order."""
    starts = {floor_time(time, unit) for time in times}
    return sorted(
        starts | {floor_time(start + _LENGTHS.get(unit, 31 * DAY), unit) for start in starts}
    )


def parse_week(text: str) -> int:
    """Return the start of an ISO week such as `2026-W10`, or of the week that holds a date."""
    found = re.fullmatch(r"(\d{4})-?W(\d\d?)", text.strip().upper())
    try:
        if found:
            day = datetime.fromisocalendar(int(found[1]), int(found[2]), 1)
        else:
            day = datetime.fromisoformat(text)
        if not 1900 < day.year < 3000:
            raise ValueError(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a week; write it like 2026-W10") from None
    return floor_time(int(day.replace(tzinfo=UTC).timestamp()), "week")


def format_week(time: int) -> str:
    return datetime.fromtimestamp(time, UTC).strftime("%G-W%V")
