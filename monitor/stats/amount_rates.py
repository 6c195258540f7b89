"""Rates by amount, and 95% sampling intervals for them that allow for heavy-tailed amounts.

A cell's amount is the sum of weight * |amount| over its items, and is modelled as a compound
Poisson sum. Matrices are [actual, predicted].
"""

import math
from typing import NamedTuple

import numpy as np

from monitor.stats.intervals import Z_95, Interval
from monitor.stats.poisson_difference import WeightedCount
from monitor.stats.rates import Cells, Matrix, Values, compute_proportion, compute_ratio

# E[amount^2] / E[amount]^2 of a lognormal with sigma near 1.2, and its weight in items.
_PRIOR_MOMENT_RATIO = 4.0
_PRIOR_ITEM_COUNT = 10.0


class AmountRate(NamedTuple):
    """The rate `scale * numerator / (numerator + remainder)`. Both name a field of `Cells`."""

    numerator: str
    remainder: str
    scale: float = 1.0


AMOUNT_RATES = {
    "amount_recall": AmountRate("tp", "fn"),
    "amount_precision": AmountRate("tp", "fp"),
    "loss_bps": AmountRate("fn", "tn", 10_000.0),
}


class AmountMoments(NamedTuple):
    """The distribution of one item's amount in each cell: [..., actual, predicted]."""

    mean: Matrix
    moment_ratio: Matrix  # E[amount^2] / E[amount]^2, at least 1


def compute_amount_rate(name: str, amounts: Cells) -> Values:
    """Return the rate `name`, a key of AMOUNT_RATES, or NaN where it is undefined.

    >>> compute_amount_rate("loss_bps", Cells(tp=700.0, fp=90.0, fn=30.0, tn=9970.0))
    30.0
    """
    numerator, remainder, scale = AMOUNT_RATES[name]
    return scale * compute_proportion(getattr(amounts, numerator), getattr(amounts, remainder))


def fit_amount_moments(
    weight: Matrix, weight_sq: Matrix, amount: Matrix, amount_sq: Matrix
) -> AmountMoments:
    """Estimate the moments from the sums of labelled items, each [..., actual, predicted].

    A small sample of a heavy tail usually understates its variance. So no cell's `moment_ratio` is
    below that of its actual class, which is shrunk towards a lognormal prior. An empty cell takes
    the mean of its class. An `amount_sq` of 0 is not known.
    """
    sums = np.array([weight, weight_sq, amount, amount_sq])
    class_axes = tuple(axis for axis in range(1, sums.ndim) if axis != sums.ndim - 2)
    class_sums = sums.sum(class_axes, keepdims=True)

    def compute_moments(totals: Matrix) -> tuple[Matrix, Matrix]:
        mean = compute_ratio(totals[2], totals[0])
        return mean, np.nan_to_num(compute_ratio(compute_ratio(totals[3], totals[1]), mean**2))

    (mean, ratio), (class_mean, class_ratio) = map(compute_moments, (sums, class_sums))
    item_count = np.nan_to_num(compute_ratio(class_sums[0] ** 2, class_sums[1]))
    item_count = item_count * (class_ratio > 0.5)
    class_ratio = (item_count * class_ratio + _PRIOR_ITEM_COUNT * _PRIOR_MOMENT_RATIO) / (
        item_count + _PRIOR_ITEM_COUNT
    )
    overall_mean = amount.sum() / weight.sum() if weight.sum() > 0 else 0.0
    mean = np.where(weight > 0, mean, np.nan_to_num(class_mean, nan=overall_mean))
    return AmountMoments(mean, np.maximum(np.maximum(ratio, class_ratio), 1.0))


def compute_share_interval(numerator: WeightedCount, remainder: WeightedCount) -> Interval:
    """Return the 95% interval of the mean of `numerator` as a share of both sums' means.

    The gamma limits of the two sums (Fay and Feuer, 1997) are combined on the log scale by the
    method of variance estimates recovery (MOVER).
    """
    return Interval(
        _compute_lower_share(numerator, remainder), 1 - _compute_lower_share(remainder, numerator)
    )


def _compute_lower_share(numerator: WeightedCount, remainder: WeightedCount) -> float:
    low = _approximate_gamma_quantile(numerator, -Z_95)
    high = _approximate_gamma_quantile(remainder.add_largest_event(), Z_95)
    if low <= 0:
        return 0.0
    if remainder.total <= 0:
        return low / (low + high)
    margin = math.hypot(math.log(numerator.total / low), math.log(high / remainder.total))
    odds = numerator.total / remainder.total * math.exp(-margin)
    return odds / (1 + odds)


def _approximate_gamma_quantile(count: WeightedCount, z_score: float) -> float:
    """Return the Wilson-Hilferty quantile of the gamma distribution with the moments of `count`."""
    if count.total <= 0:
        return 0.0
    variance = min(count.variance / count.total**2, 4.0) / 9  # of the cube root
    return count.total * max(1 - variance + z_score * math.sqrt(variance), 0.0) ** 3
