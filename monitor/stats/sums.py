"""Aggregates count rows into matrices, and settles unlabelled items past the horizon."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from monitor.config import Model
from monitor.domain.counts import ALL_PREDICTIONS, CELL_SUMS
from monitor.domain.timeline import Timeline
from monitor.stats.rates import Matrix
from monitor.stats.settling import UNKNOWN_CLASS, get_settled_classes, get_stratum_indexes

DIGITS = 6  # decimals kept; adding and retracting weights leaves rounding error beyond them


class Sums(NamedTuple):
    weight: Matrix
    squares: Matrix  # of the weights
    amount: Matrix
    amount_sq: Matrix


@dataclass(frozen=True)
class CellSums:
    known: Sums  # [..., actual, predicted]
    unlabelled: Sums  # [..., predicted]

    @property
    def prediction_weights(self) -> Matrix:
        """The weight of all predictions, labelled or not: [..., predicted]."""
        return np.asarray(self.known.weight.sum(-2) + self.unlabelled.weight)

    @property
    def total_amount(self) -> float:
        """The amount of all predictions, labelled or not."""
        return float(self.known.amount.sum() + self.unlabelled.amount.sum())

    def __getitem__(self, group: int | slice | NDArray[np.int64]) -> "CellSums":
        return CellSums(
            *(Sums(*(array[group] for array in sums)) for sums in (self.known, self.unlabelled))
        )


def sum_groups(
    model: Model,
    rows: pl.DataFrame,
    timeline: Timeline,
    step_seconds: int,
    group_indexes: NDArray[np.int64],
    group_count: int,
) -> CellSums:
    """Return the result of `sum_strata`, with the strata summed by predicted class."""
    by_stratum = sum_strata(model, rows, timeline, step_seconds, group_indexes, group_count)
    if not model.actions:
        return by_stratum
    to_class = np.eye(len(model.classes))[[stratum.predicted for stratum in model.strata]]
    return CellSums(
        *(
            _round_sums(np.array(sums) @ to_class)
            for sums in (by_stratum.known, by_stratum.unlabelled)
        )
    )


def sum_strata(
    model: Model,
    rows: pl.DataFrame,
    timeline: Timeline,
    step_seconds: int,
    group_indexes: NDArray[np.int64],
    group_count: int,
) -> CellSums:
    """Return the sums of `rows`, with the group as the first axis and `model.strata` as the last.

    Each row covers `step_seconds`. `group_indexes` [row] has values in range(group_count).
    Unlabelled items in settled rows are assigned their class by `get_settled_classes`.
    """
    shape = (group_count, 2, len(model.classes) + 1, len(model.strata))
    start, actual = rows["start"].to_numpy(), rows["actual"].to_numpy()
    settled = timeline.is_settled(model, start, start + step_seconds)
    flat_index = (group_indexes * 2 + settled) * shape[2] + actual - ALL_PREDICTIONS
    flat_index = flat_index * shape[3] + get_stratum_indexes(model, rows)
    sums = np.array(
        [np.bincount(flat_index, rows[name].to_numpy(), math.prod(shape)) for name in CELL_SUMS],
        dtype=np.float64,
    ).reshape(len(CELL_SUMS), *shape)

    known = sums[..., 1:, :].sum(2)
    unlabelled = sums[..., 0, :] - sums[..., 1:, :].sum(-2)
    for stratum, settled_class in enumerate(get_settled_classes(model)):
        if settled_class != UNKNOWN_CLASS:
            known[..., settled_class, stratum] += unlabelled[:, :, 1, stratum]
            unlabelled[:, :, 1, stratum] = 0
    return CellSums(_round_sums(known), _round_sums(unlabelled.sum(2)))


def _round_sums(sums: Matrix) -> Sums:
    """Round `sums` [CELL_SUMS, ...] to DIGITS, and zero the cells whose weight is not positive."""
    sums = sums.round(DIGITS) + 0.0  # adding zero turns -0.0 into 0.0
    # Sums that were migrated from format 0002 can be net of refunds, and lack `amount_sq`.
    return Sums(*np.where(sums[0] > 0, np.maximum(sums, 0.0), 0.0))
