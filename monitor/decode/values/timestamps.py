"""Parses raw columns into epoch microseconds. Invalid values become null."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np
import polars as pl

from monitor.config.inputs import EPOCH_UNITS
from monitor.decode.values.scalars import to_text
from monitor.util.errors import MonitorError

# From 1980 on, magnitude determines the unit, and a date such as 202603021000 is out of range.
_MIN_INFERRED_SECONDS = 315_532_800
_MAX_SECONDS = 99_999_999_999

_FIXED_WIDTH = re.compile(r"\d{4}-\d\d-\d\d([T ])\d\d:\d\d:\d\d(?:\.((?:\d{3}){1,3}))?(Z|\+00:00|)")
_YEAR_FIRST = (
    r"^(?<year>\d{4})[-/.](?<month>\d\d?)[-/.](?<day>\d\d?)"
    r"(?:(?:[Tt_]|,? +)(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d)(?:[.,](?<part>\d+))?)?)?"
    r" *(?<utc>[Zz]|UTC|GMT)?(?<offset>[-+]\d\d(?::?\d\d)?)?(?: UTC|\[[\w/+-]+\])?$"
)
_OTHER_FORMATS = (
    "%Y%m%dT%H%M%S%.f%#z",
    "%a, %d %b %Y %H:%M:%S %z",
    "%a, %d %b %Y %H:%M:%S GMT",
    "%d %B %Y %H:%M:%S",
    "%d %B %Y %H:%M",
    "%d %B %Y",
    "%d-%b-%Y %H:%M:%S",
    "%d-%b-%Y",
    "%B %d, %Y %H:%M:%S",
    "%B %d, %Y",
)

Parser = Callable[[pl.Series], pl.Series]


def parse_times(raw: pl.Series, time_format: str | None, timezone: str) -> pl.Series:
    """Return dates, datetimes, epoch numbers or text as Int64 epoch microseconds.

    `time_format` is a strftime format, a key of EPOCH_UNITS or None; ISO 8601 is always accepted.
    `timezone` applies to values without a UTC offset.
    """
    if raw.dtype == pl.Date:
        raw = raw.cast(pl.Datetime("us"))
    if raw.dtype == pl.Datetime:
        return _convert_datetimes_to_us(raw, timezone)
    unit_ns = EPOCH_UNITS.get(time_format or "")
    if (raw.dtype.is_integer() or raw.dtype == pl.Float64) and (unit_ns or not time_format):
        return _convert_epoch_numbers(raw, unit_ns)

    # Each parser receives only the values that are still unparsed, so slow ones see few rows.
    text = to_text(raw)
    parsers = _iter_parsers(text, time_format, timezone)
    times = next(parsers)(text)
    while times.null_count() > text.null_count() and (parse := next(parsers, None)):
        unparsed_rows = (times.is_null() & text.is_not_null()).arg_true()
        times = times.scatter(unparsed_rows, parse(text.gather(unparsed_rows)))
    return times


def check_time_settings(time_format: str | None, timezone: str) -> None:
    """Raise MonitorError if polars does not support `time_format` or `timezone`."""
    try:
        parse_times(pl.Series(["2026-03-02"]), time_format, timezone)
        if time_format and time_format not in EPOCH_UNITS:
            pl.Series([0], dtype=pl.Datetime("us", "UTC")).dt.to_string(time_format)
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0]
        raise MonitorError(f"`time_format` or `timezone` is invalid: {cause}") from None


def describe_time_error(text: str, time_format: str | None) -> str:
    """Return the end of a reject reason for the invalid time `text`, with the setting to change."""
    if _has_zone_name(time_format or ""):
        return (
            f"does not match `time_format` {time_format!r}, or its zone is not in use in "
            '`timezone` at that time; for PST, set `timezone = "America/Los_Angeles"`'
        )
    if time_format:
        return f"does not match `time_format` {time_format!r}"
    if match := re.match(r"\d\d?([-/.])\d\d?\1(\d{4}|\d\d)\b(?:( +|T)\d\d?:\d\d(:\d\d)?)?", text):
        date_separator, year, time_separator, seconds = match.groups()
        format_suffix = ("%Y" if len(year) == 4 else "%y") + (
            f"{time_separator}%H:%M" if time_separator else ""
        )
        format_suffix += ":%S" if seconds else ""
        return (
            "has an ambiguous day and month order; set `time_format` to "
            f'"%d{date_separator}%m{date_separator}{format_suffix}" '
            f'or "%m{date_separator}%d{date_separator}{format_suffix}"'
        )
    if re.fullmatch(r"[\d.]+", text):
        return 'is not a time since 1980; set `time_format`, such as "epoch_s" or "%Y%m%d"'
    return "is not a time; use ISO 8601 (2026-03-02T10:00:00Z), or set `time_format`"


def _iter_parsers(text: pl.Series, time_format: str | None, timezone: str) -> Iterator[Parser]:
    """Yield the parsers to try in order: `time_format`, those that suit a sample, general ones."""
    parse_epoch = partial(_parse_epoch_text, unit_ns=EPOCH_UNITS.get(time_format or ""))
    if time_format and time_format not in EPOCH_UNITS:
        parse = _parse_with_zone_name if _has_zone_name(time_format) else _parse_with_format
        yield partial(parse, time_format=time_format, timezone=timezone)
    samples = [value for value in text[:: len(text) // 16 + 1].to_list() if value]
    if 2 * sum(value.replace(".", "").isdigit() for value in samples) > len(samples):
        yield parse_epoch
    # Polars parses a fixed-width format four times as fast as general RFC 3339.
    layout_parts = (match.groups("") for match in map(_FIXED_WIDTH.fullmatch, samples) if match)
    layouts = Counter(
        (time_separator, len(fraction), suffix) for time_separator, fraction, suffix in layout_parts
    )
    for (time_separator, fraction_digits, suffix), _ in layouts.most_common(2):
        fraction_format = f".%{fraction_digits}f" if fraction_digits else ""
        layout = f"%Y-%m-%d{time_separator}%H:%M:%S{fraction_format}{suffix}"
        yield partial(
            _parse_with_format, time_format=layout, timezone="UTC" if suffix else timezone
        )
    yield partial(_parse_with_format, time_format="%+", timezone="UTC")
    yield parse_epoch
    yield partial(_parse_flexible_formats, timezone=timezone)


def _parse_with_format(text: pl.Series, time_format: str, timezone: str) -> pl.Series:
    """Parse `text` with one strftime format into epoch microseconds."""
    times = text.str.to_datetime(time_format, time_unit="us", strict=False, cache=False)
    return _convert_datetimes_to_us(times, "UTC" if "%s" in time_format else timezone)


def _has_zone_name(time_format: str) -> bool:
    """Return whether `time_format` identifies the zone by its name only, with no UTC offset."""
    return "%Z" in time_format and not re.search(r"%[:#]*z|%[s+]", time_format)


def _parse_with_zone_name(text: pl.Series, time_format: str, timezone: str) -> pl.Series:
    """Parse a format with `%Z`, which polars would consume without applying it.

    The zone may be UTC, an offset, a name such as Europe/Berlin, or the abbreviation that
    `timezone` has at that time. Other abbreviations give null: CST and IST each name three zones.
    """

    def parse_with_zone(zone_text: str, zone: str) -> pl.Series:
        return _parse_with_format(text, time_format.replace("%Z", zone_text), zone)

    times = [parse_with_zone(name, "UTC") for name in ("UTC", "GMT", "Z", "%#z", "GMT%#z")]
    for name in text.str.extract(r"([A-Z][a-z]+/[A-Z][\w/+-]+)").unique().drop_nulls():
        with suppress(pl.exceptions.PolarsError):  # an unknown zone
            times.append(parse_with_zone(name, name))
    naive = text.str.to_datetime(time_format, time_unit="us", strict=False, cache=False)
    for occurrence in ("earliest", "latest"):  # the abbreviation resolves a repeated hour
        local = naive.dt.replace_time_zone(timezone, ambiguous=occurrence, non_existent="null")
        abbreviations = local.dt.to_string("%Z")
        for name in abbreviations.unique().drop_nulls():
            is_match = (abbreviations == name) & parse_with_zone(name, "UTC").is_not_null()
            times.append(pl.select(pl.when(is_match).then(local.to_physical())).to_series())
    return pl.select(pl.coalesce(times)).to_series()


def _parse_flexible_formats(text: pl.Series, timezone: str) -> pl.Series:
    """Parse year-first times with any usual separators, and the formats in `_OTHER_FORMATS`."""
    get_field = pl.field
    time_fields = [get_field(name).fill_null("00") for name in ("hour", "minute", "second", "part")]
    normalized = pl.format(
        "{}-{}-{} {}:{}:{}.{}",
        get_field("year"),
        get_field("month"),
        get_field("day"),
        *time_fields,
    )
    offset = pl.coalesce("offset", pl.when(pl.col("utc").is_not_null()).then(pl.lit("+00")))
    parts = text.str.extract_groups(_YEAR_FIRST).to_frame("parts")
    local, zoned = (
        parts.select(pl.col("parts").struct.with_fields(stamp=normalized).struct.unnest())
        .select(local=pl.when(offset.is_null()).then("stamp"), zoned=pl.col("stamp") + offset)
        .get_columns()
    )
    times = [
        _parse_with_format(local, "%Y-%m-%d %H:%M:%S%.f", timezone),
        _parse_with_format(zoned, "%Y-%m-%d %H:%M:%S%.f%#z", timezone),
    ]
    if text.str.contains(r"^\d{8}T|[A-Za-z]{3}.*\d{4}").any():
        times += [
            _parse_with_format(text, time_format, "UTC" if "GMT" in time_format else timezone)
            for time_format in _OTHER_FORMATS
        ]
    return pl.select(pl.coalesce(times)).to_series()


def _parse_epoch_text(text: pl.Series, unit_ns: int | None) -> pl.Series:
    """Parse epoch numbers from text, as integers where possible so that no digit is lost."""
    times = _convert_epoch_numbers(text.cast(pl.Int64, strict=False), unit_ns)
    if times.null_count() == text.null_count():
        return times
    return times.fill_null(_convert_epoch_numbers(text.cast(pl.Float64, strict=False), unit_ns))


def _convert_epoch_numbers(numbers: pl.Series, unit_ns: int | None) -> pl.Series:
    """Convert epoch numbers to microseconds; values out of range become null.

    `unit_ns` is their unit in nanoseconds. If it is None, each number's magnitude determines it.
    """
    if numbers.dtype.is_integer():
        numbers = numbers.cast(pl.Int64, strict=False)
    values = numbers.fill_null(-1).to_numpy()
    units_ns = (
        unit_ns or np.array([*EPOCH_UNITS.values()])[np.searchsorted([1e11, 1e14, 1e17], values)]
    )
    with np.errstate(all="ignore"):  # values that overflow are out of range, and nulled below
        seconds = values * (units_ns / 1e9)
        if numbers.dtype.is_integer():
            times_us = np.where(units_ns == 1, values // 1_000, values * (units_ns // 1_000))
        else:
            times_us = np.rint(values * (units_ns / 1e3)).astype(np.int64)
    is_in_range = (seconds >= (0 if unit_ns else _MIN_INFERRED_SECONDS)) & (seconds <= _MAX_SECONDS)
    times = pl.Series(times_us)
    return times if is_in_range.all() else times.scatter(np.flatnonzero(~is_in_range), None)


def _convert_datetimes_to_us(times: pl.Series, timezone: str) -> pl.Series:
    """Return a Datetime column as epoch microseconds, localizing naive values to `timezone`."""
    assert isinstance(times.dtype, pl.Datetime)
    if timezone != "UTC" and not times.dtype.time_zone:
        times = times.dt.replace_time_zone(timezone, ambiguous="earliest", non_existent="null")
    if isinstance(times.dtype, pl.Datetime) and times.dtype.time_unit != "us":
        times = times.dt.cast_time_unit("us")
    return times.to_physical()
