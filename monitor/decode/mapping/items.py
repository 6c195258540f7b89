"""Expands records that hold several items, selected by `[*]`, into one row for each item."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from monitor.config.paths import FieldPath
from monitor.decode.formats.raw_table import Mask, RawTable


class ExpandedRecords(NamedTuple):
    """A table of items. A record with an empty list, or with none, has one row of null items."""

    table: RawTable
    record_rows: NDArray[np.intp]  # each item's row in the table of records, ascending
    is_empty: Mask  # the rows that stand for an empty list
    length_errors: dict[int, str]  # item row -> reason, where the lists differ in length

    def group_errors(self, item_errors: dict[int, str]) -> dict[int, str]:
        """Return one reason for each record with an error, from sorted reasons by item row."""
        rows_by_record: dict[int, list[int]] = {}
        for row in item_errors:
            rows_by_record.setdefault(int(self.record_rows[row]), []).append(row)
        errors = {}
        for record, rows in rows_by_record.items():
            start, end = self.record_rows.searchsorted([record, record + 1])
            errors[record] = item_errors[rows[0]]
            if end - start > 1 and rows[0] not in self.length_errors:
                errors[record] += (
                    f", at index {rows[0] - start}; {len(rows)} of {end - start} items are invalid"
                )
        return errors


def expand_records(
    table: RawTable, paths: Sequence[FieldPath], count_paths: Sequence[FieldPath]
) -> ExpandedRecords:
    """Return `paths` with one row per item; a path without `[*]` repeats its record's value.

    A record's item count is the length of its first list among `count_paths`.
    """
    columns = {path: table.columns[path] for path in paths if path in table.columns}
    lengths = {
        path: column.list.len().cast(pl.Int64).fill_null(-1).to_numpy()
        for path, column in table.columns.items()
        if path.has_wildcard and column.dtype == pl.List
    }
    item_counts = np.ones(table.height, np.int64)
    for path in filter(lengths.__contains__, reversed(count_paths)):
        item_counts = np.where(lengths[path] >= 0, lengths[path], item_counts)
    row_counts = np.maximum(item_counts, 1)
    record_rows = np.repeat(np.arange(table.height), row_counts)
    first_rows = np.cumsum(row_counts) - row_counts
    item_indexes = np.arange(len(record_rows)) - first_rows[record_rows]

    def list_item_rows(record: int) -> range:
        return range(first_rows[record], first_rows[record] + row_counts[record])

    length_errors: dict[int, str] = {}
    for path, column in columns.items():
        if path not in lengths:
            columns[path] = column.gather(record_rows)
            continue
        for record in np.flatnonzero(
            (lengths[path] >= 0) & (lengths[path] != item_counts)
        ).tolist():
            reason = (
                f"`{path.text}` has {lengths[path][record]} items, "
                f"but the record has {item_counts[record]}"
            )
            length_errors |= dict.fromkeys(list_item_rows(record), reason)
        sizes = np.maximum(lengths[path], 0)
        indexes = pl.Series((np.cumsum(sizes) - sizes)[record_rows] + item_indexes)
        indexes = indexes.scatter(np.flatnonzero(item_indexes >= sizes[record_rows]), None)
        columns[path] = column.filter(sizes > 0).explode().gather(indexes)
    get_timestamps = table.message_timestamps
    items = replace(
        table,
        height=len(record_rows),
        columns=columns,
        decode_errors={
            row: reason
            for record, reason in table.decode_errors.items()
            for row in list_item_rows(record)
        },
        message_timestamps=get_timestamps and (lambda: get_timestamps().gather(record_rows)),
        tombstone_rows=frozenset(
            row for record in table.tombstone_rows for row in list_item_rows(record)
        ),
        _cache={},
    )
    return ExpandedRecords(items, record_rows, item_counts[record_rows] == 0, length_errors)
