"""The raw columns that each format's reader produces and each mapping consumes."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from monitor.config.paths import Field, FieldPath, parse_field
from monitor.decode.formats.documents import build_null_column, coalesce_columns, concat_columns
from monitor.decode.values.scalars import to_text

T = TypeVar("T")
Mask = NDArray[np.bool_]


@dataclass
class RawTable:
    """Unvalidated columns by path, with `height` rows: one per input record."""

    height: int
    columns: dict[FieldPath, pl.Series]  # an omitted path is null in every row
    decode_errors: dict[int, str] = field(default_factory=dict)  # row -> decoding error
    message_timestamps: Callable[[], pl.Series] | None = (
        None  # returns Kafka timestamps, in epoch microseconds
    )
    decimal: str | None = None  # the decimal separator of a CSV file
    is_spreadsheet: bool = False  # from CSV or a workbook, where 0,9 is one number
    tombstone_rows: frozenset[int] = frozenset()  # Kafka messages with a null value
    _cache: dict[Hashable, Any] = field(default_factory=dict)

    def get_raw_column(self, input_field: Field) -> pl.Series:
        """Return the first non-null value among the field's paths; text is stripped, "" is null."""
        if input_field not in self._cache:
            parts = [
                _strip_text(self.columns[path])
                for path in parse_field(input_field)
                if path in self.columns
            ]
            self._cache[input_field] = (
                coalesce_columns(parts) if parts else build_null_column(self.height)
            )
        result: pl.Series = self._cache[input_field]
        return result

    def has_field(self, input_field: Field) -> bool:
        """Return whether any row has a value for `input_field`."""
        return self.get_raw_column(input_field).null_count() < self.height

    def get_tombstone_mask(self) -> Mask:
        """Return `tombstone_rows` as a mask."""
        mask = np.zeros(self.height, bool)
        mask[list(self.tombstone_rows)] = True
        return mask

    def convert_column(
        self, input_field: Field, convert: Callable[..., T], *settings: Hashable
    ) -> T:
        """Return `convert(self.raw(input_field), *settings)`, cached for all mappings."""
        key = (input_field, convert, settings)
        if key not in self._cache:
            self._cache[key] = convert(self.get_raw_column(input_field), *settings)
        result: T = self._cache[key]
        return result


def _strip_text(raw: pl.Series) -> pl.Series:
    """Strip whitespace from a text-like column and make "" null; keep other dtypes."""
    if not isinstance(raw.dtype, pl.String | pl.Binary | pl.Categorical | pl.Enum):
        return raw
    text = to_text(raw).str.strip_chars()
    is_empty = text == ""
    return text.scatter(is_empty.arg_true(), None) if is_empty.any() else text


def concat_tables(tables: Sequence[RawTable]) -> RawTable:
    """Concatenate the columns and decoding errors of `tables`."""
    if len(tables) == 1:
        return tables[0]
    row_count = 0
    errors: dict[int, str] = {}
    for table in tables:
        errors |= {row_count + row: reason for row, reason in table.decode_errors.items()}
        row_count += table.height
    columns = {
        path: concat_columns(
            [
                table.columns[path] if path in table.columns else build_null_column(table.height)
                for table in tables
            ]
        )
        for path in {path for table in tables for path in table.columns}
    }
    return RawTable(row_count, columns, errors)


def interleave_tables(parts: Sequence[tuple[Sequence[int] | NDArray[Any], RawTable]]) -> RawTable:
    """Merge (output row indexes, table) pairs into one table; each list of indexes is ascending."""
    stacked_table = concat_tables([table for _, table in parts])
    if len(parts) == 1:
        return stacked_table
    output_rows = np.concatenate([np.asarray(rows, np.int64) for rows, _ in parts])
    if (np.diff(output_rows) > 0).all():
        return stacked_table
    order = pl.Series(np.argsort(output_rows, kind="stable"))
    return RawTable(
        stacked_table.height,
        {path: values.gather(order) for path, values in stacked_table.columns.items()},
        {int(output_rows[row]): reason for row, reason in stacked_table.decode_errors.items()},
    )
