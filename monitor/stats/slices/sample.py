"""A weighted sample of a model's predictions and label changes, with their segment values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from monitor.stats.arrays import Floats, Ints
from monitor.stats.slices.conditions import FieldColumn

Span = tuple[int, int]  # [start, end) of prediction time, in epoch seconds


class SampleRows(NamedTuple):
    """Parallel arrays that add up like a count table, in ascending order of `time`.

    A row is a prediction (`actual` is ALL_PREDICTIONS) or a label change. Its sums are negative
    for a withdrawn label, and are already divided by its `inclusion`.
    """

    time: Ints  # of the prediction, in epoch seconds
    known: Ints  # when the row became known, in epoch seconds
    stratum: Ints  # index into the model's strata
    actual: Ints
    weight: Floats
    weight_sq: Floats
    amount: Floats  # weight times the magnitude of the amount
    amount_sq: Floats
    inclusion: Floats  # the probability with which it was sampled
    item: Ints  # identifies the item to its source; -1 for a row of a count table


@dataclass(frozen=True)
class ItemSample:
    """`rows`, and each row's value in each of `columns`."""

    rows: SampleRows
    columns: list[FieldColumn]

    @classmethod
    def from_frame(cls, rows: pl.DataFrame, columns: Sequence[FieldColumn]) -> Self:
        """Build a sample from a frame with the columns of SampleRows, in any row order."""
        order = rows["time"].arg_sort().to_numpy()
        return cls(
            SampleRows(*(rows[name].to_numpy()[order] for name in SampleRows._fields)),
            [column.take_rows(order) for column in columns],
        )

    def take_rows(self, rows: np.ndarray) -> "ItemSample":
        """Return the sample of `rows`, a mask or an ascending index array."""
        indexes = np.flatnonzero(rows) if rows.dtype == np.bool_ else rows
        return ItemSample(
            SampleRows._make(array.take(indexes) for array in self.rows),
            [column.take_rows(indexes) for column in self.columns],
        )

    def select_known(self, spans: Sequence[Span], as_of: int) -> "ItemSample":
        """Return the rows of the ascending, disjoint `spans` that were known before `as_of`."""
        rows = np.concatenate([np.arange(*self.rows.time.searchsorted(span)) for span in spans])
        return self.take_rows(rows[self.rows.known[rows] < as_of])
