"""Converts raw columns of any dtype to text, ids, numbers and classes; invalid values to null."""

import re
import unicodedata
from collections.abc import Mapping

import polars as pl

from monitor.config.inputs import Value
from monitor.decode.limits import MAX_TEXT_BYTES

# A sentinel for a list or an object where a scalar is expected. Its NUL fails every conversion.
NESTED = "\0nested"
OUT_OF_RANGE = "\0out of range"  # likewise, for a value that its declared type cannot represent
NO_VALUE = ("na", "n/a", "null", "none", "nat", "\\n")  # null markers of exports, in lower case
EXACT_FLOAT = 2**53

_INVALID_CHARACTERS = "[\0\ufffd]"  # U+FFFD replaces undecodable bytes
_NULL_IDS = ("NaN", "nan", "null", "NULL", "None", "\\N")
_ROUNDED_ID = r"^-?(\d(\.\d+)?[eE]\+\d+|\d{16,}\.0)$"
_DECIMAL_COMMA = r"^[^,]*,[^,.]*$"
AMBIGUOUS_NUMBER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"  # 1,234 is either 1234 or 1.234


def widen_floats(raw: pl.Series) -> pl.Series:
    """Cast narrower floats to Float64 through their shortest decimal form; keep other dtypes.

    A direct cast would put a 32-bit 0.7 below a threshold of 0.7.
    """
    is_narrow_float = raw.dtype.is_float() and raw.dtype != pl.Float64
    return raw.cast(pl.String).cast(pl.Float64) if is_narrow_float else raw


def to_text(raw: pl.Series) -> pl.Series:
    """Return each value as text: 17.0 becomes "17", and a list or struct becomes `NESTED`."""
    if raw.dtype == pl.String:
        return raw
    if raw.dtype.is_nested():
        return pl.select(pl.when(raw.is_not_null()).then(pl.lit(NESTED))).to_series()
    if raw.dtype == pl.Binary:
        try:
            return raw.cast(pl.String)
        except pl.exceptions.ComputeError:
            texts = [value if value is None else value.decode(errors="replace") for value in raw]
            return pl.Series(texts, dtype=pl.String)
    if raw.dtype == pl.Duration:
        return raw.dt.to_string()
    text = raw.cast(pl.String)
    if raw.dtype.is_float():
        is_exact = raw.abs() < (EXACT_FLOAT if raw.dtype == pl.Float64 else 2**24)
        return text.str.strip_suffix(".0").zip_with(is_exact.fill_null(False), text)
    if raw.dtype.is_decimal():
        return text.str.replace(r"\.0+$", "")
    return text


def to_names(raw: pl.Series, is_composed: bool = False) -> pl.Series:
    """Return text that can be stored: null if over MAX_TEXT_BYTES, or with NUL or U+FFFD.

    With `is_composed`, the text is in Unicode NFC, so that each accented letter has one encoding.
    """
    text = to_text(raw)
    if raw.dtype.is_numeric():
        return text
    concatenated = text.str.join("").item()  # one search of it is faster than one for each value
    if "\0" in concatenated or "\ufffd" in concatenated:
        text = _set_null(text, text.str.contains(_INVALID_CHARACTERS))
    if is_composed and not unicodedata.is_normalized("NFC", concatenated):
        text = text.str.normalize("NFC")
    return _set_null(text, text.str.len_bytes() > MAX_TEXT_BYTES)


def to_ids(raw: pl.Series) -> pl.Series:
    """Return ids as text: 17, 17.0 and "17" are equal, and "017" differs.

    Null markers, and numbers that lost digits as floats, become null.
    """
    text = to_names(raw)
    if raw.dtype.is_integer():
        return text
    if raw.dtype == pl.Float32:
        text = _set_null(text, raw.abs() >= 2**24)
    text = _set_null(text, text.is_in(_NULL_IDS))
    if not text.str.contains("[.+]").any():
        return text
    return _set_null(text, text.str.contains(_ROUNDED_ID)).str.replace(r"^(-?\d+)\.0$", "${1}")


def describe_text_error(text: str) -> str:
    """Return the end of a reject reason for `text`, which `to_ids` or `to_names` made null."""
    if len(text.encode()) > MAX_TEXT_BYTES:
        return f"is longer than {MAX_TEXT_BYTES} bytes"
    if "\0" in text:
        return "contains a NUL character"
    if "\ufffd" in text:
        return "is not valid text; for a file, set `encoding`"
    if text in _NULL_IDS:
        return "is not an id"
    return "has lost digits as a floating-point number; write ids as text"


def parse_numbers(
    raw: pl.Series, decimal_separator: str | None, allows_decimal_comma: bool
) -> pl.Series:
    """Return Float64 values, accepting currency signs, digit grouping and decimal commas.

    `decimal_separator` resolves ambiguous values. If it is None, 1,234 is null and 1.234 is 1.234.
    Unless `allows_decimal_comma`, "0,1" is null: outside a spreadsheet it is usually two values.
    """
    if raw.dtype.is_integer() or raw.dtype.is_float():
        return widen_floats(raw).cast(pl.Float64)
    text = to_text(raw)
    if decimal_separator == ",":
        has_point = text.str.contains(".", literal=True)
        normalized = _set_null(text, has_point).str.replace(",", ".", literal=True)
    else:
        normalized = text
    numbers = normalized.cast(pl.Float64, strict=False)
    if numbers.null_count() == text.null_count():
        return numbers
    unparsed_rows = (numbers.is_null() & text.is_not_null()).arg_true()
    unparsed = text.gather(unparsed_rows)
    if not allows_decimal_comma:
        unparsed = _set_null(unparsed, unparsed.str.contains(_DECIMAL_COMMA))
    return numbers.scatter(unparsed_rows, _parse_formatted_numbers(unparsed, decimal_separator))


def _strip_number_formatting(texts: pl.Series) -> pl.Series:
    """Remove currency signs and grouping spaces, and rewrite "(1)", "1-" and U+2212 as a minus."""
    text = (
        pl.first()
        .str.normalize("NFKC")
        .str.replace(r"^([-(]?)\p{Sc} *| *\p{Sc}$", "${1}")
        .str.replace(r"^(?:\u2212(.*)|\((.*)\)|(.*)-)$", "-${1}${2}${3}")
        .str.replace_all(r"\b[ '\u2019](\d{3})\b", "${1}")
    )
    return texts.to_frame().select(text).to_series()


def _parse_formatted_numbers(texts: pl.Series, decimal_separator: str | None) -> pl.Series:
    """Parse spreadsheet-formatted numbers to Float64; null if invalid or ambiguous."""
    text = pl.first()
    with_decimal_point = text.str.replace_all(",", "", literal=True)
    with_decimal_comma = text.str.replace_all(".", "", literal=True).str.replace(
        ",", ".", literal=True
    )
    normalized = (
        pl.when(text.str.contains(AMBIGUOUS_NUMBER))
        .then({".": with_decimal_point, ",": with_decimal_comma, None: None}[decimal_separator])
        .when(text.str.contains(_build_number_pattern(".", ",")))
        .then(with_decimal_point)
        .when(text.str.contains(_build_number_pattern(",", ".")))
        .then(with_decimal_comma)
    )
    return (
        _strip_number_formatting(texts)
        .to_frame()
        .select(normalized.cast(pl.Float64, strict=False))
        .to_series()
    )


def _build_number_pattern(decimal_separator: str, group_separator: str) -> str:
    """Return a regular expression for a number with the given separators."""
    integer_part = rf"\d*|[1-9]\d{{0,2}}([{group_separator}]\d{{3}})+"
    return rf"^[-+]?({integer_part})([{decimal_separator}]\d+)?([eE][-+]?\d+)?$"


def detect_decimal_separator(cells: pl.Series) -> str | None:
    """Return the decimal separator of most unambiguous `cells`, or None on a tie."""
    cells = _strip_number_formatting(cells)
    unambiguous = cells.filter(~cells.str.contains(AMBIGUOUS_NUMBER))
    point_count, comma_count = (
        unambiguous.str.contains(rf"^[-+\d].*[{separator}]\d+$").sum() for separator in ".,"
    )
    return None if point_count == comma_count else "." if point_count > comma_count else ","


def describe_number_error(text: str) -> str:
    """Return the end of a reject reason for `text`, which `parse_numbers` made null."""
    if re.match(AMBIGUOUS_NUMBER, text.strip("$€£¥ ()")):
        return "could have a decimal comma or a thousands comma; for a CSV file, set `decimal`"
    if re.fullmatch(r"[-+\d.]+(, *[-+\d.]+)+", text):
        return 'is not one number; select one with `.csv()[INDEX]`, or set `decimal = ","`'
    return "is not a number"


def normalize_value(value: Value) -> str:
    """Normalize a value for comparison: "SPAM " becomes "spam"; 1.0 and "1E+00" become "1"."""
    text = unicodedata.normalize("NFC", str(value).strip().casefold())
    return re.sub(r"^(-?\d+)(\.0+|,00?)?(e[-+]0+)?$", r"\1", text)


def to_class_codes(raw: pl.Series, codes: Mapping[str, int]) -> pl.Series:
    """Return the Int8 code of each value's normalized spelling, or null if it is not in `codes`."""
    keys = raw if raw.dtype.is_integer() else to_text(raw)
    distinct = keys.unique().drop_nulls()
    distinct_codes = pl.Series(
        [codes.get(normalize_value(value)) for value in distinct.to_list()], dtype=pl.Int8
    )
    return keys.replace_strict(distinct, distinct_codes, default=None, return_dtype=pl.Int8)


def quote_value(text: str) -> str:
    """Return `text` quoted, escaped and truncated to 40 characters, for a message."""
    return repr(text if len(text) <= 40 else f"{text[:40]}...")


def _set_null(values: pl.Series, mask: pl.Series) -> pl.Series:
    """Return `values` with null where `mask` is true, without modifying it."""
    return values.clone().scatter(mask.arg_true(), None) if mask.any() else values
