"""Converts the fields of a `RawTable` to typed columns, recording each row's first error."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from monitor.config.inputs import Condition, InputSettings, get_condition_tests
from monitor.config.paths import Field, parse_field
from monitor.decode.formats.raw_table import Mask, RawTable
from monitor.decode.limits import MAX_TEXT_BYTES
from monitor.decode.values import scalars
from monitor.decode.values.timestamps import describe_time_error, parse_times
from monitor.domain.ids import join_id_parts
from monitor.domain.records import MAX_AHEAD_SECONDS
from monitor.util.times import MICROS_PER_SECOND

ErrorDescriber = Callable[[str], str]  # maps a value's text to the end of a reject reason


class MappingResult(NamedTuple):
    """The result of applying one mapping to a table."""

    frame: pl.DataFrame
    kept_mask: Mask  # the input rows, or under `[*]` the items, that are in `frame`
    row_errors: dict[int, str]  # input row -> reject reason, sorted by row
    record_rows: NDArray[np.intp] | None = None  # under `[*]`: each item's input row, ascending


class ClassCodes(dict[str, int]):
    """Class codes by normalized spelling; hashable, so that it can key the conversion cache."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


class ColumnConverter:
    """The state of one mapping's pass over a table: the rows still `kept`, and their errors.

    Conversion methods return one value per table row, and reject invalid rows as a side effect.
    """

    def __init__(self, table: RawTable, settings: InputSettings) -> None:
        self.table, self._settings = table, settings
        self.kept_mask: Mask = np.ones(table.height, bool)
        self._errors: dict[int, str] = {}

    def skip_rows(self, mask: Mask) -> None:
        """Drop the rows in `mask` without rejecting them."""
        self.kept_mask &= ~mask

    def reject_rows(self, reasons: Mapping[int, str]) -> None:
        """Reject the given row indexes with their reasons, unless they were already dropped."""
        self._errors |= {row: reason for row, reason in reasons.items() if self.kept_mask[row]}
        self.kept_mask[list(reasons)] = False

    def reject_masked_rows(self, mask: Mask, field: Field, describe_error: ErrorDescriber) -> None:
        """Reject the kept rows in `mask`, with a reason that quotes their value of `field`."""
        rows = np.flatnonzero(mask & self.kept_mask)
        if not rows.size:
            return
        texts = scalars.to_text(self.table.get_raw_column(field).gather(rows)).to_list()
        reasons = {text: _format_reason(field, text, describe_error) for text in set(texts)}
        self._errors.update(zip(rows.tolist(), map(reasons.__getitem__, texts), strict=True))
        self.kept_mask[rows] = False

    def require_values(
        self, converted: pl.Series, field: Field, describe_error: ErrorDescriber
    ) -> pl.Series:
        """Reject the rows where `converted` is null, and return it."""
        if converted.null_count():
            self.reject_masked_rows(is_null(converted), field, describe_error)
        return converted

    def validate_optional_values(
        self, converted: pl.Series, field: Field, describe_error: ErrorDescriber
    ) -> pl.Series:
        """Reject the rows where `converted` is null but `field` is not blank, and return it."""
        if converted.null_count() > self.table.get_raw_column(field).null_count():
            rows = np.flatnonzero(is_null(converted))
            is_invalid = np.zeros(self.table.height, bool)
            is_invalid[rows] = ~_find_blank_rows(self.table.get_raw_column(field).gather(rows))
            self.reject_masked_rows(is_invalid, field, describe_error)
        return converted

    def read_ids(self, fields: Sequence[Field]) -> pl.Series:
        """Return the ids whose parts are `fields`, rejecting missing and invalid ones."""
        parts = [
            self.require_values(
                self.table.convert_column(field, scalars.to_ids), field, scalars.describe_text_error
            )
            for field in fields
        ]
        if len(parts) == 1:
            return parts[0]
        ids = join_id_parts(parts)
        reason = f"the id made of `id_parts` is longer than {MAX_TEXT_BYTES} bytes"
        self.reject_rows(dict.fromkeys((ids.str.len_bytes() > MAX_TEXT_BYTES).arg_true(), reason))
        return ids

    def read_names(self, field: Field, *, is_composed: bool = False) -> pl.Series:
        """Return `field` as text ("" where missing), rejecting text that cannot be stored.

        With `is_composed`, the text is in Unicode NFC.
        """
        if not self.table.has_field(field):
            return self.build_constant_column("", pl.String)
        text = self.validate_optional_values(
            self.table.convert_column(field, scalars.to_names, is_composed),
            field,
            scalars.describe_text_error,
        )
        return text.fill_null("") if text.null_count() else text

    def read_numbers(self, field: Field) -> pl.Series:
        """Return `field` as Float64 (null where blank), rejecting non-numeric values."""
        if not self.table.has_field(field):
            return self.build_constant_column(None, pl.Float64)
        allows_comma = self.table.is_spreadsheet or self._settings.decimal == ","
        numbers = self.table.convert_column(
            field, scalars.parse_numbers, self.table.decimal, allows_comma
        )
        return self.validate_optional_values(numbers, field, scalars.describe_number_error)

    def read_class_codes(self, field: Field, class_codes: ClassCodes) -> pl.Series:
        """Return the Int8 code of each value of `field`, or null if it is not in `class_codes`."""
        if not self.table.has_field(field):
            return self.build_constant_column(None, pl.Int8)
        return self.table.convert_column(field, scalars.to_class_codes, class_codes)

    def read_times(self, field: Field | None, now_seconds: int, *, required: bool) -> pl.Series:
        """Return `field` in epoch microseconds, defaulting to the Kafka timestamp.

        Rejects times that are invalid, before 1970 or more than MAX_AHEAD_SECONDS after
        `now_seconds`, and missing ones if `required`.
        """
        time_format, zone = self._settings.time_format, self._settings.timezone
        if field is not None and self.table.has_field(field):
            times = self.table.convert_column(field, parse_times, time_format, zone)
            self.validate_optional_values(
                times, field, lambda text: describe_time_error(text, time_format)
            )
        else:
            times = self.build_constant_column(None, pl.Int64)
        if times.null_count() and self.table.message_timestamps:
            times = times.fill_null(self.table.message_timestamps())
        if required and field is not None:
            self.require_values(times, field, lambda _: "is not a time")
        times_us = (times.fill_null(0) if times.null_count() else times).to_numpy()
        if (
            times_us.min(initial=0) < 0
            or times_us.max(initial=0) > (now_seconds + MAX_AHEAD_SECONDS) * MICROS_PER_SECOND
        ):
            is_future, description = (
                times_us > (now_seconds + MAX_AHEAD_SECONDS) * MICROS_PER_SECOND,
                "is more than a day in the future",
            )
            self.reject_masked_rows(
                is_future & ~self.mask_blank(field or "ts"), field or "ts", lambda _: description
            )
            future_rows = np.flatnonzero(is_future).tolist()
            self.reject_rows(dict.fromkeys(future_rows, f"the message's timestamp {description}"))
            self.reject_masked_rows(times_us < 0, field or "ts", lambda _: "is before 1970")
        return times

    def mask_missing(self, field: Field) -> Mask:
        """Return a mask of the rows where `field` is null."""
        return self.table.convert_column(field, is_null)

    def mask_blank(self, field: Field) -> Mask:
        """Return a mask of the rows where `field` is null or a null marker such as "N/A"."""
        return self.table.convert_column(field, _find_blank_rows)

    def mask_members(self, field: Field, spellings: frozenset[str]) -> Mask:
        """Return a mask of the rows whose normalized value of `field` is in `spellings`."""
        distinct, indexes = self.table.convert_column(field, _factorize_spellings)
        return np.array([spelling in spellings for spelling in distinct], bool).take(indexes)

    def evaluate_condition(self, condition: Condition, is_undecodable: Mask | None = None) -> Mask:
        """Return a mask of the rows that satisfy `condition`.

        In the rows of `is_undecodable`, a missing field matches any expected value.
        """
        matches_any = np.zeros(self.table.height, bool)
        for test in get_condition_tests(condition):
            matches_all = np.ones(self.table.height, bool)
            for field, expected in test.items():
                choices = expected if isinstance(expected, tuple) else (expected,)
                matches = self.mask_members(field, frozenset(map(scalars.normalize_value, choices)))
                matches_all &= (
                    matches
                    if is_undecodable is None
                    else matches | (is_undecodable & self.mask_missing(field))
                )
            matches_any |= matches_all
        return matches_any

    def build_constant_column(
        self, value: str | float | None, dtype: type[pl.DataType]
    ) -> pl.Series:
        """Return a column with `value` in every row."""
        return pl.Series([value], dtype=dtype).new_from_index(0, self.table.height)

    def build_result(self, columns: dict[str, pl.Series]) -> MappingResult:
        """Return the kept rows of `columns`, and the errors of the rejected rows."""
        frame = pl.DataFrame(columns)
        if not self.kept_mask.all():
            frame = frame[np.flatnonzero(self.kept_mask)]
        return MappingResult(frame, self.kept_mask, dict(sorted(self._errors.items())))


def is_null(column: pl.Series) -> Mask:
    """Return a numpy mask of the null values in `column`."""
    if column.null_count() in (0, len(column)):
        return np.full(len(column), bool(column.null_count()))
    return column.is_null().to_numpy()


def quote_field(field: Field) -> str:
    """Format a field's paths for a message, as in "`a` or `b`"."""
    return " or ".join(f"`{path.text}`" for path in parse_field(field))


def _format_reason(field: Field, text: str | None, describe_error: ErrorDescriber) -> str:
    """Return the reject reason for the value `text` of `field`; None is a missing value."""
    if text is None:
        return f"{quote_field(field)} is missing"
    if text == scalars.NESTED:
        return f"{quote_field(field)} is a list or an object, not a scalar"
    if text == scalars.OUT_OF_RANGE:
        return f"{quote_field(field)} is out of range for its logical type"
    return f"{quote_field(field)} {scalars.quote_value(text)} {describe_error(text)}"


def _find_blank_rows(raw: pl.Series) -> Mask:
    """Return a mask of the values that are null or, in any letter case, in `NO_VALUE`."""
    if raw.dtype != pl.String:
        return is_null(raw)
    return raw.str.to_lowercase().is_in(scalars.NO_VALUE).fill_null(True).to_numpy()


def _factorize_spellings(raw: pl.Series) -> tuple[list[str], NDArray[np.int64]]:
    """Return the distinct values' normalized spellings, and each row's index into them.

    Null is spelled "".
    """
    text = scalars.to_text(raw).fill_null("")
    distinct = text.unique()
    indexes = text.replace_strict(
        distinct, pl.Series(np.arange(len(distinct))), return_dtype=pl.Int64
    )
    return [scalars.normalize_value(value) for value in distinct.to_list()], indexes.to_numpy()
