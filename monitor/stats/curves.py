"""The matrix at every threshold, from a histogram of scores: ROC, precision-recall, calibration."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from monitor.stats.rates import Cells, Matrix, compute_rate, compute_ratio, nan_to_none

CALIBRATION_GROUPS = 10


class ScoreGroup(NamedTuple):
    """A calibration group: scores in [low, high), their weight and their positive rate."""

    low: float
    high: float
    mean_score: float  # with each item at the midpoint of its bin
    items: float
    positive_share: float


@dataclass(frozen=True)
class ScoreHistogram:
    """Non-empty score bins in ascending order, each array of shape [bin].

    Bin `k` holds scores in [low[k], high[k]).
    """

    low: Matrix
    high: Matrix
    positives: Matrix
    negatives: Matrix
    positive_amounts: Matrix
    negative_amounts: Matrix

    @cached_property
    def thresholds(self) -> Matrix:
        """The bin edges [bin + 1]. The first flags every item, and the last flags none."""
        return np.append(self.low, self.high[-1])

    @cached_property
    def cells(self) -> Cells:
        """The cell weights at each of `thresholds`, as arrays [bin + 1]."""
        return _compute_cells_by_threshold(self.positives, self.negatives)

    @cached_property
    def amounts(self) -> Cells:
        """The cell amounts at each of `thresholds`, as arrays [bin + 1]."""
        return _compute_cells_by_threshold(self.positive_amounts, self.negative_amounts)

    def find_nearest_edge(self, threshold: float) -> tuple[int, bool]:
        """Return the index of the edge nearest to `threshold`, and whether its matrix is exact."""
        index = int(np.searchsorted(self.high, threshold, side="right"))
        if index == len(self.low) or threshold <= self.low[index]:
            return index, True
        return index + int(self.high[index] - threshold < threshold - self.low[index]), False

    @property
    def roc_area(self) -> float | None:
        """The area under the ROC curve, with ties within a bin; None unless both classes occur."""
        negatives_below = np.cumsum(self.negatives) - self.negatives / 2
        return self._normalise_pair_weight(float(self.positives @ negatives_below))

    @property
    def roc_area_resolution(self) -> float | None:
        """An upper bound on the difference between `roc_area` and the area for unbinned scores."""
        return self._normalise_pair_weight(float(self.positives @ self.negatives) / 2)

    def _normalise_pair_weight(self, pair_weight: float) -> float | None:
        """Divide `pair_weight` by the weight of all positive-negative pairs; None if that is 0."""
        return nan_to_none(
            compute_ratio(pair_weight, float(self.positives.sum() * self.negatives.sum()))
        )

    @property
    def average_precision(self) -> float | None:
        """The step-wise area under the precision-recall curve; None without positives."""
        precision = np.nan_to_num(compute_rate("precision", self.cells)[:-1])
        return nan_to_none(
            compute_ratio(float(self.positives @ precision), float(self.positives.sum()))
        )

    @property
    def has_probability_scores(self) -> bool:
        """Whether all scores lie in [0, 1], so that calibration error is defined."""
        return bool(self.low[0] >= 0 and self.low[-1] <= 1)

    @cached_property
    def calibration(self) -> list[ScoreGroup]:
        """Up to ten groups of adjacent bins, with equal sums of item share and positive share."""
        items = self.positives + self.negatives
        mass = items / items.sum() + np.nan_to_num(
            compute_ratio(self.positives, self.positives.sum())
        )
        bin_groups = ((np.cumsum(mass) - mass / 2) / mass.sum() * CALIBRATION_GROUPS).astype(int)
        is_bounded = np.isfinite(self.low) & np.isfinite(self.high)
        midpoints = np.where(np.isfinite(self.low), self.low, self.high)
        midpoints[is_bounded] = (self.low[is_bounded] + self.high[is_bounded]) / 2
        midpoints = np.minimum(midpoints, 1) if self.has_probability_scores else midpoints
        return [
            ScoreGroup(
                float(self.low[bins[0]]),
                float(self.high[bins[-1]]),
                float(np.average(midpoints[bins], weights=items[bins])),
                float(items[bins].sum()),
                float(self.positives[bins].sum() / items[bins].sum()),
            )
            for bins in (
                np.flatnonzero(bin_groups == group_index) for group_index in np.unique(bin_groups)
            )
        ]

    @property
    def calibration_error(self) -> float | None:
        """The expected calibration error (ECE); None unless the scores are probabilities."""
        if not self.has_probability_scores:
            return None
        errors = [abs(group.mean_score - group.positive_share) for group in self.calibration]
        return float(np.average(errors, weights=[group.items for group in self.calibration]))


def _compute_cells_by_threshold(positives: Matrix, negatives: Matrix) -> Cells:
    """Return cumulative cells [bin + 1] from per-bin sums [bin]."""

    def sum_above(values: Matrix) -> Matrix:
        return np.append(np.cumsum(values[::-1])[::-1], 0.0)

    def sum_below(values: Matrix) -> Matrix:
        return np.append(0.0, np.cumsum(values))

    return Cells(
        sum_above(positives), sum_above(negatives), sum_below(positives), sum_below(negatives)
    )
