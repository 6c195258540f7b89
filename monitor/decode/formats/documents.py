"""Extracts paths from parsed records and builds columns of one dtype from the values."""

import base64
import csv
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import chain, islice
from types import NoneType
from typing import Any

import msgspec
import numpy as np
import polars as pl

from monitor.config.paths import DecodeStep, Step, Wildcard
from monitor.decode.values.scalars import EXACT_FLOAT, NESTED, to_text

_DTYPES = {str: pl.String, float: pl.Float64, int: pl.Int64, bool: pl.Boolean}
_NULL = pl.Series([None])

_UNPACKERS: dict[DecodeStep, Callable[[Any], Any]] = {
    DecodeStep.JSON: msgspec.json.decode,
    DecodeStep.CSV: lambda text: next(csv.reader([text.strip()])),
    DecodeStep.BASE64: lambda text: base64.b64decode(text).decode(),
}


class _ItemValues(list[Any]):
    """The values that a path with `[*]` selects in one record."""


def extract_path_values(values: list[Any], steps: Sequence[Step]) -> list[Any]:
    """Apply path `steps` to each value; the result is None where a key or index is missing."""
    for index, step in enumerate(steps):
        if isinstance(step, str):
            values = [value.get(step) if type(value) is dict else None for value in values]
        elif isinstance(step, int):
            min_length = step + 1 if step >= 0 else -step
            values = [
                value[step] if type(value) is list and len(value) >= min_length else None
                for value in values
            ]
        elif isinstance(step, Wildcard):
            lengths, items = flatten_lists(values)
            remaining = iter(extract_path_values(items, steps[index + 1 :]))
            return [
                None if length is None else _ItemValues(islice(remaining, length))
                for length in lengths
            ]
        else:
            values = [_unpack_value(value, _UNPACKERS[step]) for value in values]
    return values


def flatten_lists(values: list[Any]) -> tuple[list[int | None], list[Any]]:
    """Return each value's length (None unless it is a list), and the items of all the lists."""
    lengths = [len(value) if isinstance(value, list) else None for value in values]
    return lengths, list(chain.from_iterable(value for value in values if isinstance(value, list)))


def build_item_column(lengths: Sequence[int | None], items: pl.Series) -> pl.Series:
    """Return the column of a path with `[*]`: `items` as text, in consecutive lists of `lengths`.

    The dtype is always List(String), so that columns of any item type can be concatenated.
    """
    return group_items(lengths, to_text(items))


def group_items(lengths: Sequence[int | None], items: pl.Series) -> pl.Series:
    """Return `items` in consecutive lists of `lengths`; a length of None gives null."""
    sizes = np.array([length or 0 for length in lengths], np.int64)
    frame = pl.DataFrame({"row": np.repeat(np.arange(len(sizes)), sizes), "item": items})
    lists = frame.group_by("row", maintain_order=True).agg("item")["item"]
    lists = pl.concat([pl.Series("item", [[], None], lists.dtype), lists])
    is_missing = np.array([length is None for length in lengths], np.int64)
    return lists.gather(np.where(sizes > 0, np.cumsum(sizes > 0) + 1, is_missing))


def _unpack_value(value: Any, unpack: Callable[[Any], Any]) -> Any:
    """Return `unpack(text)` for a string or bytes value; None for other types or on failure."""
    if not isinstance(value, str | bytes):
        return None
    try:
        return unpack(value if isinstance(value, str) else value.decode())
    except (ValueError, RecursionError, csv.Error, msgspec.DecodeError):
        return None


def build_column(values: list[Any]) -> pl.Series:
    """Build a Series in the values' common type, or as text if they have none.

    Integers and floats share Float64 if that is exact. Lists and objects become `NESTED`.
    """
    first = values[0] if values else None
    if first is None and values.count(None) == len(values):
        return build_null_column(len(values))
    if type(first) is str:
        try:
            return pl.Series(values, dtype=pl.String)
        except TypeError:
            pass
    # Polars would convert True to 1.0 and round a large integer among floats.
    value_types = set(map(type, values)) - {NoneType}
    if value_types == {int, float}:
        numbers = pl.Series(values, dtype=pl.Float64, strict=False)
        if numbers.null_count() == values.count(None) and (numbers.abs() < EXACT_FLOAT).all():
            return numbers
    if value_types == {bytes}:
        return to_text(pl.Series(values, dtype=pl.Binary))
    if len(value_types) == 1:
        return _build_typed_column(values, *value_types)
    parts = (
        _build_typed_column(
            [value if type(value) is value_type else None for value in values], value_type
        )
        for value_type in value_types
    )
    return coalesce_columns(list(parts))


def _build_typed_column(values: list[Any], value_type: type) -> pl.Series:
    """Build a Series from values that are None or of `value_type`; as text if no dtype fits."""
    if value_type is _ItemValues:
        lengths, items = flatten_lists(values)
        return build_item_column(lengths, build_column(items))
    if value_type in _DTYPES:
        try:
            return pl.Series(values, dtype=_DTYPES[value_type])
        except (TypeError, OverflowError):  # an integer beyond 64 bits
            pass
    return pl.Series(
        [None if value is None else _format_value(value) for value in values], dtype=pl.String
    )


def _format_value(value: Any) -> str:
    """Format a Python value as `to_text` formats the corresponding polars value."""
    if isinstance(value, list | dict | tuple):
        return NESTED
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, Decimal):
        return re.sub(r"\.0+$", "", format(value, "f"))
    if isinstance(value, datetime):
        return value.isoformat(" ", "microseconds")  # the format that polars uses
    return str(value)


def build_null_column(row_count: int) -> pl.Series:
    """Return a Series of `row_count` nulls, of dtype Null."""
    return _NULL.new_from_index(0, row_count)


def unify_dtypes(parts: Sequence[pl.Series]) -> list[pl.Series]:
    """Cast columns to one dtype: their common one, Float64 if that is exact, or else String."""
    dtypes = {part.dtype for part in parts if part.null_count() < len(part)}
    if dtypes == {pl.Int64(), pl.Float64()} and all(
        (part.cast(pl.Float64).abs() < EXACT_FLOAT).all() for part in parts if part.dtype in dtypes
    ):
        dtypes = {pl.Float64()}
    if len(dtypes) > 1:
        return [to_text(part) for part in parts]
    dtype = dtypes.pop() if dtypes else pl.Null()
    return [
        part.cast(dtype)
        if part.null_count() < len(part)
        else build_null_column(len(part)).cast(dtype)
        for part in parts
    ]


def concat_columns(parts: Sequence[pl.Series]) -> pl.Series:
    """Concatenate columns after casting them to one dtype."""
    return parts[0] if len(parts) == 1 else pl.concat(unify_dtypes(parts), rechunk=True)


def coalesce_columns(parts: Sequence[pl.Series]) -> pl.Series:
    """Coalesce columns of equal length: each row takes its first non-null value."""
    parts = [part for part in parts if part.null_count() < len(part)] or parts[:1]
    if len(parts) == 1 or not parts[0].null_count():
        return parts[0]
    return pl.select(pl.coalesce(unify_dtypes(parts))).to_series()


def list_leaf_paths(document: Any, prefix: str = "", max_depth: int = 5) -> Iterator[str]:
    """Yield the path of each scalar in `document`, visiting only the first item of a list."""
    if isinstance(document, dict) and max_depth:
        for key, value in document.items():
            yield from list_leaf_paths(
                value, f"{prefix}.{key}" if prefix else str(key), max_depth - 1
            )
    elif isinstance(document, list) and document and max_depth:
        yield from list_leaf_paths(document[0], f"{prefix}[0]", max_depth - 1)
    elif prefix:
        yield prefix
