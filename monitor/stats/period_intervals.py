"""95% intervals and effective sample sizes for the proportions of a `Period`.

`name` is a key of `rates.PROPORTIONS`. `positive` is the index of the class that is evaluated
against the rest, and defaults to the model's positive class. An interval is None if the proportion
is undefined.
"""

import math

import numpy as np

from monitor.stats.intervals import (
    SMALL_SAMPLE_SIZE,
    Interval,
    compute_effective_size,
    compute_wilson_interval,
)
from monitor.stats.period import Period
from monitor.stats.rates import compute_proportion


def compute_sample_size(period: Period, name: str, positive: int | None = None) -> float:
    """Return the effective number of labelled items in the proportion's denominator."""
    squares = period.get_proportion_terms(name, period.sums.known.squares, positive)
    return float(
        compute_effective_size(
            *period.get_proportion_terms(name, period.matrix, positive), *squares
        )
    )


def is_small_sample(period: Period, name: str, positive: int | None = None) -> bool:
    """Return whether the effective sample size is low enough for the proportion to be marked."""
    return compute_sample_size(period, name, positive) < SMALL_SAMPLE_SIZE


def compute_sampling_interval(
    period: Period, name: str, positive: int | None = None
) -> Interval | None:
    """Return the Wilson interval of the proportion among the labels received so far."""
    value = period.compute_proportion(name, period.matrix, positive)
    sample_size = compute_sample_size(period, name, positive)
    return (
        compute_wilson_interval(value, sample_size)
        if value is not None and sample_size > 0
        else None
    )


def compute_estimate_interval(
    period: Period, name: str, positive: int | None = None
) -> Interval | None:
    """Return the prediction interval for the proportion once every label has arrived."""
    if period.basis == "counted":
        value = period.compute_proportion(name, period.matrix, positive)
        return None if value is None else Interval(value, value)
    return period.estimate.get_interval(
        lambda matrix, _: compute_proportion(*period.get_proportion_terms(name, matrix, positive))
    )


def compute_total_interval(
    period: Period, name: str, positive: int | None = None
) -> Interval | None:
    """Return the interval for comparing periods: sampling and estimation errors in quadrature."""
    if period.basis != "estimated":
        return compute_sampling_interval(period, name, positive)
    value = period.compute_proportion(name, period.best, positive)
    estimate_interval = compute_estimate_interval(period, name, positive)
    if value is None or estimate_interval is None:
        return None
    known = period.sums.known
    squares = known.squares + np.maximum(period.best - known.weight, 0)
    sample_size = compute_effective_size(
        *period.get_proportion_terms(name, period.best, positive),
        *period.get_proportion_terms(name, squares, positive),
    )
    lower_margin, upper_margin = (
        math.hypot(value - estimate_bound, value - sampling_bound)
        for estimate_bound, sampling_bound in zip(
            estimate_interval, compute_wilson_interval(value, sample_size), strict=True
        )
    )
    return Interval(max(value - lower_margin, 0.0), min(value + upper_margin, 1.0))
