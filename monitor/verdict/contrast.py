"""The test statistic of every detector: an observed count against its expected value."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from monitor.stats.arrays import TINY, Floats


def compute_signed_root(observed: ArrayLike, mean: ArrayLike, mean_variance: ArrayLike) -> Floats:
    """Return the signed square root of the negative binomial deviance, which is close to N(0, 1).

    `mean_variance` is the squared coefficient of variation of `mean`. With 0 the count is Poisson.
    With 1/n this is the likelihood ratio test of two Poisson counts, the second of which is n.
    """
    count, expected = np.maximum(observed, TINY), np.maximum(mean, TINY)
    size, excess = 1 / np.maximum(mean_variance, TINY), count - expected
    half_deviance = count * np.log(count / expected) - (count + size) * np.log1p(
        excess / (expected + size)
    )
    return np.asarray(np.copysign(np.sqrt(2 * np.maximum(half_deviance, 0)), excess))


@dataclass(frozen=True)
class Contrast:
    """Counts and their null distribution. All fields broadcast to the shape of `observed`.

    Under the null, the variance of `observed - expected` is `dispersion * expected +
    relative_variance * expected**2 + observed_variance + expected_variance`.
    """

    observed: Floats
    expected: Floats
    dispersion: Floats | float  # variance / mean of the count, from weights and clusters
    relative_variance: Floats | float  # of `expected`: day-to-day variation and baseline error
    observed_variance: Floats | float = 0.0  # added where `observed` is itself an estimate
    expected_variance: Floats | float = 0.0  # added for the nuisance parameters of `expected`

    @cached_property
    def z(self) -> Floats:
        """The z-score of the null hypothesis; positive for an excess."""
        return self.compute_z(0.0)

    @cached_property
    def shift(self) -> Floats:
        """The log ratio of observed to expected, finite also for a count of 0."""
        pseudocount = np.minimum(self.dispersion / 2, self.expected / 10) + TINY
        return np.log((np.maximum(self.observed, 0) + pseudocount) / (self.expected + pseudocount))

    @cached_property
    def standard_error(self) -> Floats:
        """The standard error of `shift`."""
        count = np.maximum(self.observed, 0) + self.dispersion / 2
        variance = (
            self.dispersion / count
            + self.relative_variance
            + self.observed_variance / np.maximum(count, self.expected) ** 2
            + self.expected_variance / (self.expected + TINY) ** 2
        )
        return np.asarray(np.sqrt(variance))

    def compute_z(self, shift: Floats | float) -> Floats:
        """Return the z-score of the hypothesis that the true log ratio is `shift`."""
        factor = np.exp(shift)
        observed, expected = np.maximum(self.observed, 0), self.expected * factor
        root = compute_signed_root(
            observed / self.dispersion, expected / self.dispersion, self.relative_variance
        )
        added_variance = self.observed_variance + self.expected_variance * factor**2
        if not np.any(added_variance):
            return root
        # (excess / root)**2 is the variance at which a normal test would give the same z-score.
        return np.asarray(
            root / np.sqrt(1 + added_variance * (root / (np.abs(observed - expected) + TINY)) ** 2)
        )

    def select(self, index: Any) -> "Contrast":
        """Return the elements at a numpy `index`."""
        shape = self.observed.shape
        names = self.__dataclass_fields__
        return Contrast(*(np.broadcast_to(getattr(self, name), shape)[index] for name in names))

    def rescale(self, factor: Floats | float) -> "Contrast":
        """Return the contrast with `factor` times the expected count."""
        return replace(
            self,
            expected=self.expected * factor,
            expected_variance=self.expected_variance * factor**2,
        )
