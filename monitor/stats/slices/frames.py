"""The slice search on a frame of counts, for `monitor.api.find_slices`."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from monitor.stats.slices.conditions import Condition, FieldColumn, format_slice, mask_slice
from monitor.stats.slices.leaves import ChangeCounts, PeriodCounts
from monitor.stats.slices.search import search_slices

COUNT_COLUMNS = ("errors_before", "total_before", "errors_after", "total_after")
FIGURE_COLUMNS = (*COUNT_COLUMNS, "rate_before", "rate_after", "share", "p_value")
DESCRIPTION_COLUMN = "slice"


def find_frame_slices(frame: pl.DataFrame, fields: Sequence[str]) -> pl.DataFrame:
    """Return the slices of `frame`, which has `fields` and valid COUNT_COLUMNS, best first."""
    columns = [FieldColumn.from_series(frame[field]) for field in fields]
    values = frame.select(pl.col(COUNT_COLUMNS).cast(pl.Float64)).to_numpy().T
    counts = ChangeCounts(PeriodCounts(*values[[0, 0, 1]]), PeriodCounts(*values[[2, 2, 3]]))
    slices = search_slices(columns, counts).slices
    sums = np.array([values @ mask_slice(columns, found.conditions) for found in slices])
    sums, totals = sums.reshape(-1, len(COUNT_COLUMNS)).T, values.sum(1)
    expected_shares = np.array([found.expected_share for found in slices])
    with np.errstate(divide="ignore", invalid="ignore"):
        overall_excess = totals[2] - totals[0] / totals[1] * totals[3]
        excess = sums[2] * (1 - expected_shares)
        shares = excess / max(overall_excess, excess.sum())
        figures = *sums, sums[0] / sums[1], sums[2] / sums[3], shares, [s.p_value for s in slices]
    by_field = [{condition.field: condition for condition in found.conditions} for found in slices]
    return pl.DataFrame(
        [
            *(
                _build_column(frame[field], [row.get(field) for row in by_field])
                for field in fields
            ),
            pl.Series(DESCRIPTION_COLUMN, [format_slice(s.conditions) for s in slices], pl.String),
            *(
                pl.Series(name, column, pl.Float64).fill_nan(None)
                for name, column in zip(FIGURE_COLUMNS, figures, strict=True)
            ),
        ]
    )


def _build_column(source: pl.Series, conditions: Sequence[Condition | None]) -> pl.Series:
    """Return the conditions' values, in the dtype of `source` unless it is numeric or has nulls."""
    values = [c and (c.format_value() if c.value is None else c.value) for c in conditions]
    text = pl.Series(source.name, values, pl.String)
    if source.dtype.is_float() or source.has_nulls():
        return text
    originals = source.unique()
    return text.replace_strict(originals.cast(pl.String), originals, return_dtype=source.dtype)
