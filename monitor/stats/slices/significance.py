"""The test of one slice against its own baseline and the rest of the traffic."""

from typing import NamedTuple, Self

import numpy as np
import polars as pl
from scipy.special import betainc, xlogy

from monitor.stats.arrays import TINY, Flags, Floats
from monitor.stats.slices.candidates import LEAF_SHAPE
from monitor.stats.slices.conditions import FieldColumn
from monitor.stats.slices.leaves import PRIOR_ERROR_COUNT, ChangeCounts, Leaves

# The coefficient of variation by which a slice's rate drifts between two periods without a cause.
# It keeps a large slice from being significant for a change of a few percent.
RATE_DRIFT = 0.05

_SIDE_NAMES = pl.Series(["outside", "inside"])
_POISSON_LIMIT = 0.05  # below this mean, a leaf without errors is treated as Poisson


class Excess(NamedTuple):
    """The errors of a set of leaves, against those expected at its baseline rate."""

    observed: float
    expected: float
    dispersion: float  # the variance-to-mean ratio of `observed`
    expected_variance: float  # relative, of `expected`

    @classmethod
    def from_leaves(cls, leaves: Leaves, is_member: Flags) -> Self:
        """Return the error totals of the leaves that the mask `is_member`, [leaf], selects."""
        weights = is_member.astype(np.float64)
        arrays = leaves.observed, leaves.observed_sq, leaves.baseline, leaves.baseline_sq
        observed, observed_sq, baseline, baseline_sq, expected, fitted = (
            max(float(weights @ array), 0) for array in (*arrays, leaves.expected, leaves.fitted)
        )
        # A sampled total is known only to within one sampled row: its posterior has one more.
        step, prior = leaves.expected_dispersion, PRIOR_ERROR_COUNT
        baseline_dispersion = max(baseline_sq / max(baseline, TINY), 1)
        variance = baseline_dispersion / (baseline + prior * baseline_dispersion)
        variance += step / (expected + step + TINY)
        variance += leaves.fitted_dispersion / (fitted + leaves.fitted_dispersion + prior)
        return cls(
            observed,
            (expected + step) * (baseline + prior) / (fitted + prior),
            max(observed_sq / max(observed, TINY), baseline_dispersion * leaves.min_dispersion),
            variance,
        )

    @property
    def ratio(self) -> float:
        """`observed` / `expected`, shrunk by one error so that it is 1 for an empty set."""
        return (self.observed + 1) / (self.expected + 1)

    def compute_p_value(self, null_ratio: float = 1, null_variance: float = 0) -> float:
        """Return the negative binomial probability of at least `observed` errors.

        The null mean is `null_ratio` times `expected`. `null_variance` is the relative variance
        of `null_ratio`; `expected_variance` and that of RATE_DRIFT are added to it.
        """
        if self.observed <= 0:
            return 1.0
        shape = 1 / (self.expected_variance + RATE_DRIFT**2 + null_variance)
        mean = max(self.expected, TINY) * null_ratio / self.dispersion
        return float(betainc(self.observed / self.dispersion, shape, mean / (mean + shape)))

    def compare_with(self, rest: "Excess", min_ratio: float = 1) -> float:
        """Return the p-value of a rise by over `min_ratio`, and by that much more than `rest`."""
        rest_variance = rest.dispersion / (rest.observed + PRIOR_ERROR_COUNT * rest.dispersion)
        # An empty rest says nothing, and the baseline alone is the reference.
        rest_variance = (rest_variance + rest.expected_variance) * min(rest.expected, 1) ** 2
        return max(
            self.compute_p_value(min_ratio),
            self.compute_p_value(min_ratio * rest.ratio, rest_variance),
        )


def measure_slice(counts: ChangeCounts, is_member: Flags) -> tuple[Excess, Excess]:
    """Return the excess of the rows in `is_member` and of the others, without standardisation.

    `counts` must be comparable.
    """
    column = FieldColumn("", is_member.astype(np.int8), _SIDE_NAMES)
    leaves = Leaves.from_counts([column], counts)
    is_inside = leaves.fields[0].bin_keys[leaves.fields[0].codes] == 1
    return Excess.from_leaves(leaves, is_inside), Excess.from_leaves(leaves, ~is_inside)


class PartitionLikelihood:
    """The negative binomial likelihood of the leaves, with one rate ratio on each side of a slice.

    Unlike the scan's score it is exact for large leaves, so it decides between a slice and its
    parent by whether the parent's other leaves rose too.
    """

    def __init__(self, leaves: Leaves) -> None:
        # One error of a very large amount is still one observation.
        observed, expected = (
            np.maximum(x, 0) / leaves.dispersion for x in (leaves.observed, leaves.expected)
        )
        is_small = (observed == 0) & (expected < _POISSON_LIMIT)
        self._small_expected = np.where(is_small, expected, 0)
        self._step = leaves.expected_dispersion
        self._rows = np.flatnonzero(~is_small)
        self._observed, self._expected = (
            observed[self._rows],
            np.maximum(expected[self._rows], TINY),
        )
        baseline = np.maximum(leaves.baseline[self._rows], 0)
        self._shape = 1 / (1 / LEAF_SHAPE + 1 / (baseline + PRIOR_ERROR_COUNT))

    def compute_log_likelihood(self, is_member: Flags) -> float:
        """Return the maximum log-likelihood, up to a constant that is equal for all slices."""
        return self._maximize_side(is_member) + self._maximize_side(~is_member)

    def _maximize_side(self, is_included: Flags) -> float:
        small_expected = max(float(self._small_expected @ is_included), 0) + self._step
        rows = np.flatnonzero(is_included[self._rows])
        observed, expected, shape = (a[rows] for a in (self._observed, self._expected, self._shape))
        ratio = _solve_ratio(observed, expected, shape, small_expected)
        terms = xlogy(observed, ratio) - (observed + shape) * np.log1p(ratio * expected / shape)
        return float(terms.sum() - ratio * small_expected)


def _solve_ratio(observed: Floats, expected: Floats, shape: Floats, small_expected: float) -> float:
    """Return the maximum-likelihood rate ratio, by iteratively reweighted sums."""
    ratio = float(observed.sum() / (expected.sum() + small_expected + TINY))
    for _ in range(4):
        weights = shape / (shape + ratio * expected)
        ratio = float(weights @ observed / (weights @ expected + small_expected + TINY))
    return ratio
