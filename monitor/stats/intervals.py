"""95% intervals for the proportions of a matrix whose items may be weighted."""

import math
from typing import NamedTuple

Z_95 = 1.959964
SMALL_SAMPLE_SIZE = (
    30  # a proportion with a smaller effective sample size is marked as a small sample
)


class Interval(NamedTuple):
    low: float
    high: float


def compute_effective_size(
    successes: float, failures: float, successes_sq: float, failures_sq: float
) -> float:
    """Return the effective sample size of the weighted proportion of `successes`.

    `successes` and `failures` are sums of weights; the `_sq` arguments are sums of squared weights.
    They are separate because a hold-out can weight one cell heavily and not the other. If one cell
    is empty, the result is Kish's effective sample size.
    """
    scaled_variance = failures**2 * successes_sq + successes**2 * failures_sq
    if scaled_variance > 0:
        return successes * failures * (successes + failures) ** 2 / scaled_variance
    return (
        (successes + failures) ** 2 / (successes_sq + failures_sq)
        if successes_sq + failures_sq > 0
        else 0.0
    )


def compute_wilson_interval(proportion: float, sample_size: float) -> Interval:
    """Return the 95% Wilson score interval. `sample_size` is positive, possibly fractional."""
    shrinkage = Z_95**2 / sample_size
    centre = (proportion + shrinkage / 2) / (1 + shrinkage)
    half_width = (shrinkage * proportion * (1 - proportion) + shrinkage**2 / 4) ** 0.5 / (
        1 + shrinkage
    )
    return Interval(
        max(min(centre - half_width, proportion), 0.0),
        min(max(centre + half_width, proportion), 1.0),
    )


def combine_intervals(
    value: float, first: Interval, second: Interval, maximum: float = 1.0
) -> Interval:
    """Add two independent errors of `value` in quadrature, within [0, `maximum`]."""
    lower_margin, upper_margin = (
        math.hypot(value - first_bound, value - second_bound)
        for first_bound, second_bound in zip(first, second, strict=True)
    )
    return Interval(max(value - lower_margin, 0.0), min(value + upper_margin, maximum))
