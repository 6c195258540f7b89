"""Reads a Parquet file in blocks."""

import json
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path

import polars as pl

from monitor.config.paths import FieldPath
from monitor.decode.formats.columns import extract_nested_values, locate_columns
from monitor.decode.formats.documents import group_items
from monitor.decode.formats.raw_table import RawTable
from monitor.decode.values.scalars import widen_floats
from monitor.sources.files import block
from monitor.sources.files.block import FileBlock
from monitor.util.times import DAY

_UUID_BYTES = 16
_UUID_GROUPS = r"^(.{8})(.{4})(.{4})(.{4})"
_MAX_EPOCH_DAYS = 3_000_000
_TICKS_PER_DAY = {"date": 1, "ms": DAY * 10**3, "us": DAY * 10**6, "ns": DAY * 10**9}


def read_parquet_blocks(
    path: Path, paths: Collection[FieldPath], size_bytes: int
) -> Iterator[FileBlock]:
    """Yield at least one block of `paths`. Positions are the share of rows times `size_bytes`."""
    scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
    names = scan.collect_schema().names()
    locations = locate_columns(paths, names)
    row_count = scan.select(pl.len()).collect().item()
    column_indexes = sorted({index for index, _ in locations.values()}) or [0]
    for start in range(0, row_count or 1, block.BLOCK_ROWS):
        block_scan = scan.slice(start, block.BLOCK_ROWS)
        frame = block_scan.select(pl.nth(column_indexes)).collect().rechunk()
        columns = {
            path: extract_nested_values(_convert_column(frame[names[index]]), steps)
            for path, (index, steps) in locations.items()
        }
        position = size_bytes * (start + frame.height) // (row_count or 1)
        records = partial(_get_parquet_records, block_scan, start)
        yield FileBlock(RawTable(frame.height, columns), records, position, names, locations)


def _convert_column(values: pl.Series) -> pl.Series:
    return _format_uuids(_replace_out_of_range_times(values))


def _format_uuids(values: pl.Series) -> pl.Series:
    """Return `values` with their binary UUIDs, at any depth, as lower-case text with dashes.

    Polars does not report Parquet's UUID type, and warehouses also write UUIDs as plain binary. So
    a UUID column is one whose values all have 16 bytes, and are mostly not printable text.
    """
    if "Binary" not in str(values.dtype):
        return values
    if isinstance(values.dtype, pl.Struct):
        fields = pl.DataFrame(map(_format_uuids, values.struct.unnest()))
        return fields.to_struct(values.name)
    if isinstance(values.dtype, pl.List):
        items = _format_uuids(values.filter(values.list.len() > 0).explode())
        return group_items(values.list.len().to_list(), items).rename(values.name)
    if values.dtype != pl.Binary or not (values.bin.size() == _UUID_BYTES).all():
        return values
    texts = [value.decode(errors="surrogateescape") for value in values.drop_nulls()[:100]]
    if 2 * sum(map(str.isprintable, texts)) >= len(texts):
        return values
    return values.bin.encode("hex").str.replace(_UUID_GROUPS, "${1}-${2}-${3}-${4}-")


def _replace_out_of_range_times(values: pl.Series) -> pl.Series:
    """Return a time column as text if it has values that polars cannot format; else unchanged."""
    if not isinstance(values.dtype, pl.Date | pl.Datetime):
        return values
    days = values.to_physical() / _TICKS_PER_DAY[getattr(values.dtype, "time_unit", "date")]
    invalid_rows = (days.abs() > _MAX_EPOCH_DAYS).arg_true()
    if not len(invalid_rows):
        return values
    return values.scatter(invalid_rows, None).cast(pl.String).scatter(invalid_rows, "out of range")


def _get_parquet_records(
    block_scan: pl.LazyFrame, row_offset: int, rows: Sequence[int]
) -> list[tuple[int, bytes]]:
    """Return (one-based row number, JSON) for `rows`, with all columns, as a retry may need any."""
    selected = block_scan.with_row_index("\0").filter(pl.first().is_in(rows)).drop("\0")
    frame = pl.DataFrame(widen_floats(_convert_column(values)) for values in selected.collect())
    documents = frame.cast({pl.selectors.date() | pl.selectors.datetime(): pl.String}).to_dicts()
    return [
        (row_offset + row + 1, json.dumps(document, default=_format_json_value).encode())
        for row, document in zip(rows, documents, strict=True)
    ]


def _format_json_value(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
