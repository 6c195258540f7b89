"""Validates the frame of counts that `monitor.api.find_slices` takes."""

from collections.abc import Sequence

import polars as pl

from monitor.config.model import MAX_SEGMENT_FIELDS
from monitor.query.arguments import ArgumentError
from monitor.stats.slices.frames import COUNT_COLUMNS, DESCRIPTION_COLUMN, FIGURE_COLUMNS


def validate_slice_counts(counts: object, fields: Sequence[str]) -> None:
    """Raise `ArgumentError` unless `counts` is a frame with `fields` and valid COUNT_COLUMNS."""
    if not isinstance(counts, pl.DataFrame):
        raise ArgumentError(f"counts: expected a polars DataFrame, got {type(counts).__name__}")
    if not 0 < len(set(fields)) == len(fields) <= 2 * MAX_SEGMENT_FIELDS:
        raise ArgumentError(f"fields: expected 1 to {2 * MAX_SEGMENT_FIELDS} different names")
    if reserved := sorted({DESCRIPTION_COLUMN, *FIGURE_COLUMNS}.intersection(fields)):
        raise ArgumentError(f"fields: {reserved[0]!r} is a column of the result; rename it")
    for name in (*fields, *COUNT_COLUMNS):
        if name not in counts:
            raise ArgumentError(f"counts: there is no column {name!r}")
        if counts[name].dtype.is_nested() or counts[name].dtype in (pl.Object, pl.Binary):
            raise ArgumentError(f"counts: column {name!r} is {counts[name].dtype}, not a scalar")
    for name in COUNT_COLUMNS:
        column = counts[name].cast(pl.Float64) if counts[name].dtype.is_numeric() else None
        if column is None or not (column.is_finite() & (column >= 0)).fill_null(False).all():
            raise ArgumentError(
                f"counts: column {name!r} must hold numbers of 0 or more, and no null"
            )
    for period in ("before", "after"):
        if (counts[f"errors_{period}"] > counts[f"total_{period}"]).any():
            raise ArgumentError(f"counts: errors_{period} exceeds total_{period} in some row")
