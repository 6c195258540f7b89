"""How much more than a Poisson count a series varies, estimated from its own residuals."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from monitor.stats.arrays import TINY, Floats, Ints

DAILY_AUTOCORRELATION = 0.6
MIN_DAILY_VARIANCE = 0.03**2
PRIOR_DAILY_VARIANCE = 0.15**2  # of a series with no history
_PRIOR_DAYS = 2  # the weight of that prior
_MIN_WEEKLY_DAYS = 28  # from which the variance of weekly sums is estimated too


class Overdispersion(NamedTuple):
    """Var(count) = dispersion * mean + daily_variance * mean**2, for a day or less."""

    dispersion: Floats  # [row]: from weights, and from items that come in clusters
    daily_variance: Floats  # [row]: of the log rate, an AR(1) process with a step of a day

    def get_relative_variance(self, window_hours: ArrayLike) -> Floats:
        """Return [row, *window]: the variance of the mean log rate over each window."""
        factor = compute_mean_variance(np.asarray(window_hours) / 24)
        return np.multiply.outer(self.daily_variance, factor)


def compute_mean_variance(day_count: ArrayLike) -> Floats:
    """Return the variance of the mean of `day_count` values of an AR(1) process of variance 1."""
    count, rho = np.maximum(day_count, 1), DAILY_AUTOCORRELATION
    return np.asarray(
        (1 + rho) / (1 - rho) / count - 2 * rho * (1 - rho**count) / ((1 - rho) * count) ** 2
    )


def fit_overdispersion(
    hours: Ints,
    observed: Floats,
    expected: Floats,
    min_dispersion: Floats,
    known_variance: Floats | float = 0.0,
    parameter_count: Ints | int = 1,
) -> Overdispersion:
    """Fit by the method of moments, to the squared residuals of hours, days and weeks.

    `observed`, `expected` and `known_variance` are [row, hour], and 0 in the hours to leave out.
    `known_variance` is the part of a residual's variance that a `Contrast` adds by itself.
    `parameter_count` is the number of daily levels that were fitted to the same data.
    """
    total = np.maximum(expected.sum(1), TINY)
    expected = expected * (np.maximum(observed.sum(1), TINY) / total)[:, None]
    total = np.maximum(expected.sum(1), TINY)
    residuals, known = observed - expected, np.broadcast_to(known_variance, observed.shape)
    day_starts = np.flatnonzero(np.diff(hours // 24, prepend=-1))
    daily = np.add.reduceat(np.array([residuals, expected, known]), day_starts, axis=-1)
    day_count = total**2 / np.maximum((daily[1] ** 2).sum(1), TINY)

    hourly_sum, daily_sum = ((values**2).sum(1) - known.sum(1) for values in (residuals, daily[0]))
    hourly_scale, daily_scale = ((values**2).sum(1) for values in (expected, daily[1]))
    # If each day's items share one hour, the two terms are confounded and `dispersion` takes all.
    variance = (daily_sum - hourly_sum) / (daily_scale - 0.9 * hourly_scale + TINY)
    dispersion = (hourly_sum - np.maximum(variance, 0) * hourly_scale) / total
    dispersion = np.maximum(dispersion, min_dispersion)
    variance = (daily_sum - dispersion * total) / (daily_scale + TINY)

    if (is_long := day_count >= _MIN_WEEKLY_DAYS).any():
        cumulative = daily.cumsum(-1)
        weekly = cumulative[..., 7:] - cumulative[..., :-7]
        excess = (weekly[0] ** 2 - dispersion[:, None] * weekly[1] - weekly[2]).sum(1)
        scale = (weekly[1] ** 2).sum(1) * compute_mean_variance(7) + TINY
        variance = np.where(is_long, np.maximum(variance, excess / scale), variance)

    degrees = np.maximum(day_count - parameter_count, 0)
    # Few days, or few events a day, say little about the daily variance.
    signal_share = PRIOR_DAILY_VARIANCE / (PRIOR_DAILY_VARIANCE + dispersion * day_count / total)
    information = signal_share**2
    variance = (
        information * day_count * np.maximum(variance, 0) + _PRIOR_DAYS * PRIOR_DAILY_VARIANCE
    ) / (information * degrees + _PRIOR_DAYS)
    return Overdispersion(dispersion, np.maximum(variance, MIN_DAILY_VARIANCE))
