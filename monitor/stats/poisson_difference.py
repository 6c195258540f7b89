"""Inference on the difference between two weighted sums of Poisson counts.

Each sum is represented by the gamma confidence distributions of Fay and Feuer (1997), and the two
are combined into a melded interval (Fay, Proschan and Brittain, 2015). If all events of a sum have
one weight, the test is the exact conditional binomial test. If both sums also have the same
weight, it is McNemar's exact test.
"""

from typing import NamedTuple

import numpy as np

from monitor.stats.arrays import Floats
from monitor.stats.intervals import Interval

SIGNIFICANCE_LEVEL = 0.05
_QUADRATURE_PROBABILITIES = (np.arange(400) + 0.5) / 400


class WeightedCount(NamedTuple):
    """A sum of weighted Poisson events."""

    total: float
    variance: float  # the sum of the squared weights
    max_event_weight: float  # the most that one more event could add to `total`

    def add_largest_event(self) -> "WeightedCount":
        """Return the sum with one more event, which gives the upper confidence distribution."""
        weight = self.max_event_weight
        return WeightedCount(self.total + weight, self.variance + weight**2, weight)

    def inflate_variance(self, factor: float) -> "WeightedCount":
        """Return the same total made of `factor` times fewer, heavier events."""
        return WeightedCount(self.total, self.variance * factor, self.max_event_weight * factor)


def compute_p_value(gain: WeightedCount, loss: WeightedCount) -> float:
    """Return the two-sided p-value for the hypothesis that both sums have the same mean.

    >>> round(compute_p_value(WeightedCount(0, 0, 1), WeightedCount(5, 5, 1)), 4)
    0.0625
    """
    tails = (
        _compute_probability_below(gain, loss.add_largest_event()),
        _compute_probability_below(loss, gain.add_largest_event()),
    )
    return min(2 * min(tails), 1.0)


def compute_interval(gain: WeightedCount, loss: WeightedCount) -> Interval:
    """Return the 95% confidence interval for the mean of `gain` minus the mean of `loss`."""
    return Interval(_compute_lower_bound(gain, loss), -_compute_lower_bound(loss, gain))


def _compute_probability_below(first: WeightedCount, second: WeightedCount) -> float:
    """Return P(X <= Y) for gamma variables X and Y with the moments of `first` and `second`."""
    from scipy.special import betainc  # deferred: most commands do not need scipy

    if first.total <= 0 or second.total <= 0:
        return float(first.total <= 0)
    first_scale, second_scale = first.variance / first.total, second.variance / second.total
    shapes = first.total / first_scale, second.total / second_scale
    return float(betainc(*shapes, second_scale / (first_scale + second_scale)))


def _compute_lower_bound(gain: WeightedCount, loss: WeightedCount) -> float:
    """Return the lower limit of `compute_interval`, by quadrature over both distributions."""
    differences = np.subtract.outer(
        _compute_gamma_quantiles(gain), _compute_gamma_quantiles(loss.add_largest_event())
    )
    return float(np.quantile(differences, SIGNIFICANCE_LEVEL / 2))


def _compute_gamma_quantiles(count: WeightedCount) -> Floats:
    """Return equally probable values of the gamma distribution with the moments of `count`."""
    from scipy.special import gammaincinv

    if count.total <= 0:
        return np.zeros_like(_QUADRATURE_PROBABILITIES)
    scale = count.variance / count.total
    return np.asarray(scale * gammaincinv(count.total / scale, _QUADRATURE_PROBABILITIES))
