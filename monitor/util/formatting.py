"""Formats numbers and dates for display. Times are epoch seconds, shown in UTC."""

import math
from datetime import UTC, datetime

from monitor.util.times import DAY, HOUR, MINUTE

UNDEFINED = "\N{EN DASH}"
MINUS = "\N{MINUS SIGN}"


def format_percent(proportion: float | None) -> str:
    """Format a proportion with one decimal, or more near 0% and 100% so as not to round to them."""
    if proportion is None or math.isnan(proportion):
        return UNDEFINED
    distance_to_bound = min(abs(proportion), abs(1 - proportion)) * 100
    if distance_to_bound < 5e-7:  # six decimals would show only zeros
        return f"{abs(proportion):.0%}"
    return f"{proportion:.{_count_decimals(distance_to_bound)}%}"


def format_points(change: float | None) -> str:
    """Format a difference between two proportions in signed percentage points."""
    if change is None or math.isnan(change):
        return UNDEFINED
    magnitude = abs(change) * 100
    return (
        "0 pts"
        if magnitude < 5e-4
        else f"{format_sign(change)}{magnitude:.{min(_count_decimals(magnitude), 3)}f} pts"
    )


def _count_decimals(magnitude: float) -> int:
    """Return the number of decimals, from 1 to 6, that shows two significant digits."""
    return min(max(1, 1 - math.floor(math.log10(magnitude * 1.005))), 6)


def format_sign(value: float) -> str:
    return MINUS if value < 0 else "+"


def format_count(value: float | None) -> str:
    """Format a weight with thousands separators, and with one decimal below 10."""
    if value is None or math.isnan(value):
        return UNDEFINED
    text = f"{value:,.1f}".removesuffix(".0") if abs(value) < 10 else f"{value:,.0f}"
    return "0" if text == "-0" else text.replace("-", MINUS)


def format_count_change(value: float | None) -> str:
    """Like `format_count`, with an explicit sign unless the value rounds to zero."""
    magnitude = format_count(value and abs(value))
    return (
        format_sign(value) + magnitude if value and magnitude not in ("0", UNDEFINED) else magnitude
    )


def format_money(value: float | None, currency: str) -> str:
    return UNDEFINED if value is None else f"{format_count(value)} {currency}".strip()


def format_interval(interval: tuple[float, float] | None) -> str:
    """Format an interval of proportions as "LOW to HIGH"; an empty string for None."""
    return (
        ""
        if interval is None
        else f"{format_percent(interval[0])} to {format_percent(interval[1])}"
    )


def format_day(epoch_seconds: float, year: bool = False) -> str:
    """Format a date such as "2 Mar", with the year if `year` is true."""
    timestamp = datetime.fromtimestamp(epoch_seconds, UTC)
    return f"{timestamp.day} {timestamp:%b %Y}" if year else f"{timestamp.day} {timestamp:%b}"


def format_datetime(epoch_seconds: int, year: bool = False) -> str:
    """Format a date and time such as "2 Mar 10:00", with the year if `year` is true."""
    return f"{format_day(epoch_seconds, year)} {datetime.fromtimestamp(epoch_seconds, UTC):%H:%M}"


def format_age(seconds: float) -> str:
    """Format a duration in the largest unit of which it holds two, such as "3 days"."""
    units = {"years": 365.25 * DAY, "months": 30.44 * DAY, "days": DAY, "hours": HOUR}
    unit = next((name for name, length in units.items() if seconds >= 2 * length), None)
    return f"{seconds / units[unit]:.0f} {unit}" if unit else f"{max(seconds, 0) / MINUTE:.0f} min"


def format_span(start: int, end: int) -> str:
    """Format [start, end) as inclusive dates if it covers whole days, and otherwise as times."""
    if start % DAY or end % DAY:
        return f"{format_datetime(start)} to {format_datetime(end, year=True)}"
    last_day = format_day(end - DAY, year=True)
    if end - start == DAY:
        return last_day
    return f"{format_day(start, year=format_day(start, True)[-4:] != last_day[-4:])} to {last_day}"


_RATE_TITLES = {
    "fpr": "FPR",
    "fnr": "FNR",
    "npv": "NPV",
    "mcc": "MCC",
    "f1": "F1",
    "amount_recall": "recall by amount",
    "amount_precision": "precision by amount",
    "loss_bps": "loss rate",
    "majority_accuracy": "accuracy of the commonest class",
}
_NON_PERCENT_RATES = ("mcc", "kappa", "informedness", "markedness", "lift")


def get_rate_title(name: str) -> str:
    """Return the display name of the rate `name`."""
    return _RATE_TITLES.get(name) or name.replace("_f1", " F1").replace("_", " ")


def format_rate_value(name: str, value: float | None) -> str:
    """Format the rate `name` as a percentage, basis points, a factor (lift) or a coefficient."""
    if name == "loss_bps":
        return UNDEFINED if value is None else f"{_format_basis_points(value)} bps"
    if value is None or name not in _NON_PERCENT_RATES:
        return format_percent(value)
    return f"{value:.1f}x" if name == "lift" else f"{value:.3f}".replace("-", MINUS)


def format_rate_change(name: str, change: float) -> str:
    """Format a signed difference in the rate `name`, in percentage points or basis points."""
    if name != "loss_bps":
        return format_points(change)
    magnitude = _format_basis_points(abs(change))
    return f"{format_sign(change) if magnitude != '0' else ''}{magnitude} bps"


def format_rate_interval(name: str, interval: tuple[float, float] | None) -> str:
    """Like `format_interval`, in the unit of the rate `name`."""
    if name != "loss_bps" or interval is None:
        return format_interval(interval)
    return f"{_format_basis_points(interval[0])} to {_format_basis_points(interval[1])} bps"


def _format_basis_points(value: float) -> str:
    """Format a non-negative value with at least two significant digits."""
    if value < 5e-4:
        return "0"
    return f"{value:,.{0 if value >= 100 else min(_count_decimals(value), 3)}f}"


def capitalize_first(text: str) -> str:
    """Upper-case the first character, and leave the rest unchanged."""
    return text[:1].upper() + text[1:]


def round_weight(value: float) -> int | float:
    """Round a sum of weights to 6 decimals, and return an int if it is whole."""
    value = round(float(value), 6)
    return int(value) if value.is_integer() else value
