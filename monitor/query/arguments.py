"""Choices and validation for query arguments, shared by the commands and the Python API.

Each parser accepts command-line text or the equivalent Python value, and raises `ArgumentError`
for anything else. This module imports no heavy library, so that `--help` can use it.
"""

import math
import numbers
import os
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Final, Literal, TypeVar

from monitor.util import times
from monitor.util.errors import MonitorError

T = TypeVar("T")

PERIOD_UNITS: Final = ("hour", "day", "week", "month")
MISTAKE_KINDS: Final[tuple[Literal["fp", "fn"], ...]] = ("fp", "fn")
_AMOUNT_RATES: Final = ("amount_recall", "amount_precision", "loss_bps")
SEGMENT_RATES: Final = ("recall", "fpr", "precision", "accuracy", *_AMOUNT_RATES)
SLICE_RATES: Final = (
    "recall", "fpr", "precision", "accuracy", "amount_recall", "loss_bps", "prevalence",
    "flag_rate", "volume",
)  # fmt: skip
COMPARISON_METRICS: Final = (
    "cost", "recall", "fpr", "precision", "f1", "accuracy", "balanced_accuracy", "macro_f1",
    *_AMOUNT_RATES,
)  # fmt: skip

MAX_ANNOTATION_LENGTH = 500  # characters
_MAX_ROW_LIMIT = 2**31 - 1


class ArgumentError(MonitorError, ValueError):
    """An argument has the wrong type or is outside its range."""


def parse_argument(name: str, value: object, parse: Callable[[object], T]) -> T:
    """Return `parse(value)`. An error names the parameter `name`."""
    try:
        return parse(value)
    except ValueError as error:
        raise ArgumentError(f"{name}: {error}") from None


def parse_optional(name: str, value: object, parse: Callable[[object], T]) -> T | None:
    """Like `parse_argument`, but return None if `value` is None."""
    return None if value is None else parse_argument(name, value, parse)


def parse_sequence(name: str, values: object, parse: Callable[[object], T]) -> list[T]:
    """Apply `parse` to each element of `values`, which must be an iterable other than text."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise ArgumentError(f"{name}: {values!r} is not a list")
    return [parse_argument(name, value, parse) for value in values]


def validate_choice(name: str, value: object, choices: Sequence[str]) -> None:
    """Raise `ArgumentError` unless `value` is None or one of `choices`."""
    if value is not None and not (isinstance(value, str) and value in choices):
        raise ArgumentError(f"{name}: {value!r} is not one of {', '.join(choices)}")


def validate_time_order(start: int | None, end: int | None) -> None:
    """Raise `ArgumentError` if both times are given and `start` is not before `end`."""
    if start is not None and end is not None and start >= end:
        raise ArgumentError("the start of the period must come before its end")


def parse_text(value: object) -> str:
    if not isinstance(value, str):
        raise ArgumentError(f"{value!r} is not a string")
    return value


def parse_annotation_text(value: object) -> str:
    """Return `value` as one line, with each run of white space replaced by a space."""
    text = " ".join(parse_text(value).split())
    if not 0 < len(text) <= MAX_ANNOTATION_LENGTH:
        raise ArgumentError(f"it has {len(text):,} characters; give 1 to {MAX_ANNOTATION_LENGTH}")
    for character in text:
        if unicodedata.category(character) in ("Cc", "Cs"):
            raise ArgumentError(f"{character!r} is a control character or invalid Unicode")
    return text


def parse_path(value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise ArgumentError(f"{value!r} is not a path")
    return Path(value)


def parse_timestamp(value: object) -> int:
    """Return epoch seconds for a `date`, a `datetime` or ISO 8601 text. The default zone is UTC."""
    if not isinstance(value, date | str):
        raise ArgumentError(f"{value!r} is not a time; pass a datetime, a date or ISO 8601 text")
    return times.parse_time(value if isinstance(value, str) else value.isoformat())


def parse_number(value: object) -> float:
    """Return a finite float. Booleans are rejected."""
    try:
        is_numeric = isinstance(value, str | numbers.Number) and not isinstance(value, bool)
        number = float(value) if is_numeric else math.nan  # type: ignore[arg-type]
    except (ValueError, TypeError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise ArgumentError(f"{value!r} is not a finite number")
    return number


def parse_positive_number(value: object) -> float:
    number = parse_number(value)
    if not 0 < number < 1e15:
        raise ArgumentError(f"{value!r} must be above 0 and below 1e15")
    return number


def parse_action_limit(value: object) -> tuple[str, float]:
    """Return the action and its items a day, from text such as `review=500` or from that pair."""
    pair = value.rsplit("=", 1) if isinstance(value, str) else value
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        raise ArgumentError(f"{value!r} is not an action and a number; write it like review=500")
    return parse_text(pair[0]), parse_positive_number(pair[1])


def parse_action_limits(value: object) -> dict[str, float]:
    """Return the items a day by action, from a mapping."""
    if not isinstance(value, Mapping):
        raise ArgumentError(f"{value!r} is not a mapping such as {{'review': 500}}")
    return dict(map(parse_action_limit, value.items()))


def parse_proportion(value: object) -> float:
    """Return a proportion in [0, 1] from a number, or from text such as `10%` or `0.1`."""
    if isinstance(value, str) and value.endswith("%"):
        proportion = parse_number(value.removesuffix("%")) / 100
    else:
        proportion = parse_number(value)
    if not 0 <= proportion <= 1:
        raise ArgumentError(f"{value!r} is not a proportion from 0 to 1; write it like 10% or 0.1")
    return proportion


def parse_row_limit(value: object) -> int | None:
    """Return a maximum row count, or None for 0, which means all rows."""
    number = parse_number(value)
    if number < 0 or not number.is_integer():
        raise ArgumentError(f"{value!r} must be a whole number, 0 or more (0 means all rows)")
    return min(int(number), _MAX_ROW_LIMIT) or None
