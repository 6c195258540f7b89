"""What the scores say about the false positives, where no label ever confirms one.

Flagged negatives and flagged positives have different score histograms, so a weighted sum of the
flags by score estimates the false positives whatever the class mix.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from monitor.stats.arrays import TINY, Flags, Floats
from monitor.verdict.contrast import Contrast
from monitor.verdict.criteria import MODEL_ERROR
from monitor.verdict.overdispersion import compute_mean_variance
from monitor.verdict.score_table import ScoreTable
from monitor.verdict.signals import Windows, accumulate, sum_windows

_GROUP_COUNT = 5  # of flagged scores, with equal counts
_MIN_POSITIVE_LABELS = 100
_MIN_RATIO_VARIANCE = 0.1**2  # scores drift for reasons that change no decision


class ScoreWeights(NamedTuple):
    weights: Floats  # [band]: their mean is 1 over flagged negatives and 0 over positives
    daily_variance: float  # of a day's mean weight, beyond sampling
    shape_variance: float  # of the mean over positives, from the labels that it was fitted to


class RatioEstimate(NamedTuple):
    """The false positives over their expected number; each field is [hour, window]."""

    ratio: Floats
    variance: Floats


def fit_score_weights(table: ScoreTable, matrix: Floats, histograms: Floats) -> ScoreWeights | None:
    """Return the best linear unbiased weights. `histograms` is the baseline's [band, day]."""
    is_flagged = table.flag_rates >= 0.5
    label_count = table.labels[1].sum(0) @ is_flagged
    if label_count < _MIN_POSITIVE_LABELS:
        return None
    cells = table.estimate_cells(matrix).sum(1) * is_flagged
    shares = cells.sum(0) / cells.sum()
    group = ((shares.cumsum() - shares / 2) * _GROUP_COUNT).astype(int)
    is_member = (group == np.unique(group[is_flagged])[:, None]) & is_flagged
    shapes = is_member @ (cells / (cells.sum(1, keepdims=True) + TINY)).T  # [group, truth]
    scaled = shapes / (is_member @ shares + TINY)[:, None]
    information = shapes.T @ scaled
    if np.linalg.det(information) < 0.01:  # the two histograms are alike
        return None
    weights = np.linalg.solve(information, scaled.T)[0] @ is_member
    flags = is_flagged @ histograms
    residuals = (
        weights @ histograms - histograms.sum(0) * (weights @ histograms).sum() / histograms.sum()
    )
    excess = (residuals**2).sum() - (weights**2 @ histograms).sum()
    shape_variance = weights**2 @ cells[1] / cells[1].sum() / label_count
    return ScoreWeights(weights, max(float(excess / (flags**2).sum()), 0.0), float(shape_variance))


@dataclass(frozen=True)
class FalsePositiveSignal:
    first_hour: int
    # [(weighted flags, their variance, flags, usual false positives, usual flags), hour + 1]
    prefix_sums: Floats
    fit: ScoreWeights

    @classmethod
    def from_histograms(
        cls,
        first_hour: int,
        table: ScoreTable,
        fit: ScoreWeights,
        histograms: Floats,
        usual: Floats,
    ) -> "FalsePositiveSignal":
        """`histograms` is [band, hour]. `usual` is [2, hour]: the predictions times the factor by
        which the segment mix moves the false positives, and times that for all flags."""
        rows = np.array([fit.weights, fit.weights**2, table.flag_rates >= 0.5])
        shares = rows[::2] @ table.counts.sum(0) / table.counts.sum()
        return cls(
            first_hour, accumulate(np.vstack([rows @ histograms, shares[:, None] * usual])), fit
        )

    def estimate(self, windows: Windows) -> RatioEstimate:
        """The scores only apportion a change in the flags; a claim beyond it counts as variance."""
        weighted, variance, flags, negatives, usual = sum_windows(
            self.prefix_sums, self.first_hour, windows
        )
        excess, moved = weighted - negatives, flags - usual
        apportioned = np.clip(excess, np.minimum(moved, 0), np.maximum(moved, 0))
        variance = variance + (excess - apportioned) ** 2 + (MODEL_ERROR * apportioned) ** 2
        variance += (
            self.fit.daily_variance * compute_mean_variance(windows.hour_count / 24) * flags**2
        )
        variance += self.fit.shape_variance * moved**2
        scale = np.maximum(negatives, TINY)
        return RatioEstimate(
            1 + apportioned / scale, (variance + 1) / scale**2 + _MIN_RATIO_VARIANCE
        )


def pool_ratio(errors: Contrast, estimate: RatioEstimate, is_pooled: Flags) -> Contrast:
    """Where `is_pooled`, combine a contrast with the scores' estimate, by inverse variance."""
    expected = errors.expected
    label_variance = errors.dispersion * expected + errors.observed_variance
    weight = is_pooled * label_variance / (label_variance + estimate.variance * expected**2)
    return replace(
        errors,
        observed=errors.observed + weight * (estimate.ratio * expected - errors.observed),
        dispersion=errors.dispersion * (1 - weight) + TINY,
        observed_variance=errors.observed_variance * (1 - weight),
    )
