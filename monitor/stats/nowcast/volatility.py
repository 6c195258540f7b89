"""How much the cells' rates move from day to day, from the variogram of their complete days."""

from typing import NamedTuple

import numpy as np

from monitor.stats.arrays import TINY, Flags, Floats

_LAG_DAYS = (1, 7, 14)
_MIN_PAIRS = 7  # of days, for a covariance to be estimated
_WINSOR_LIMIT = 3.0  # robust standard deviations; the smoother's heavy tails handle larger steps
# The least standard deviations of a log rate: (common to a class's cells, of one cell alone).
_MIN_WALK = (0.03, 0.012)
_MIN_NOISE = (0.05, 0.03)


class Volatility(NamedTuple):
    """Covariances of the log rates of each class's cells: [class, stratum, stratum]."""

    walk: Floats  # of one day's step of a random walk
    noise: Floats  # of one day's own deviation from that walk
    slope: Floats  # of a smooth trend's change in one day


def fit_volatility(log_rates: Floats, variance: Floats, is_usable: Flags) -> Volatility:
    """Fit to daily `log_rates` with sampling `variance`. All three are [class, stratum, day]."""
    variograms = [_compute_variogram(log_rates, variance, is_usable, lag) for lag in _LAG_DAYS]
    changes, errors = np.array(variograms).swapaxes(0, 1)
    # The variogram at each lag is 2 * noise + lag * walk + lag^2 * slope.
    lags = np.array(_LAG_DAYS, dtype=float)
    of_slope = np.linalg.inv(np.vander(lags))[0]
    slope = _decompose_covariance(
        np.tensordot(of_slope, changes, 1), np.tensordot(of_slope**2, errors, 1), (0, 0)
    )
    short, long = changes[:2] - np.multiply.outer(lags[:2] ** 2, slope)
    walk = (long - short) / (lags[1] - 1)
    return Volatility(
        _decompose_covariance(walk, errors[:2].sum(0) / (lags[1] - 1) ** 2, _MIN_WALK),
        _decompose_covariance((short - np.maximum(walk, 0)) / 2, errors[0] / 4, _MIN_NOISE),
        slope,
    )


def _compute_variogram(
    log_rates: Floats, variance: Floats, is_usable: Flags, lag: int
) -> tuple[Floats, Floats]:
    """Return the covariance of the changes over `lag` days, less sampling, and its own variance."""
    is_pair = is_usable[..., lag:] & is_usable[..., :-lag]
    changes = (log_rates[..., lag:] - log_rates[..., :-lag]) * is_pair
    count = np.maximum(is_pair.sum(-1, keepdims=True), 1)
    for _ in range(2):
        limit = _WINSOR_LIMIT * 1.25 * np.abs(changes).sum(-1, keepdims=True) / count
        changes = np.clip(changes, -limit, limit)
    pair_counts = np.einsum("cst,crt->csr", is_pair * 1.0, is_pair * 1.0)
    covariance = np.einsum("cst,crt->csr", changes, changes) / np.maximum(pair_counts, 1)
    diagonal = np.einsum("css->cs", covariance)
    error = (diagonal[:, :, None] * diagonal[:, None] + covariance**2) / np.maximum(pair_counts, 1)
    sampling = ((variance[..., lag:] + variance[..., :-lag]) * is_pair).sum(-1) / count[..., 0]
    covariance = covariance - sampling[..., None] * np.eye(log_rates.shape[1])
    return covariance, np.where(pair_counts > _MIN_PAIRS, error + TINY, 1e6)


def _decompose_covariance(
    covariance: Floats, error: Floats, minimums: tuple[float, float]
) -> Floats:
    """Return a common variance plus each cell's own, each less one standard error."""
    identity = np.eye(covariance.shape[1])
    weights = (1 - identity) / error
    total = weights.sum((1, 2)) + TINY
    common = (weights * covariance).sum((1, 2)) / total - np.sqrt(2 / total)
    common = np.maximum(common, minimums[0] ** 2)[:, None, None]
    own = np.maximum(covariance - np.sqrt(error) - common, minimums[1] ** 2)
    return np.asarray(common + identity * own)
