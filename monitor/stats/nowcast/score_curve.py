"""The share of positives by score: a logistic calibration curve, and bounds from monotonicity."""

from typing import NamedTuple

import numpy as np

from monitor.domain.buckets import SCORE_EDGES
from monitor.stats.arrays import TINY, Floats, Ints
from monitor.stats.intervals import Z_95, compute_wilson_interval

_BOUND_Z = 2.5  # above 1.96, as the best of many nested neighbourhoods is taken
_RIDGE = 1e-3
_ITERATIONS = 25


class ScoreSample(NamedTuple):
    """Effective numbers of items with a known class, by score bin in ascending order."""

    bins: Ints
    positives: Floats
    trials: Floats

    def predict_shares(self, bins: Ints) -> Floats:
        """Return the share of positives in `bins` by a logistic regression on the sample.

        Sample bins count less the more positives lie between them and `bins`, because the curve is
        only locally logistic.
        """
        from scipy.special import expit  # deferred: most commands do not need scipy

        features = _get_features(np.concatenate([self.bins, bins]))
        known, targets = features[: len(self.bins)], features[len(self.bins) :]
        ranks = self.positives.cumsum() / max(self.positives.sum(), TINY)
        low, high = np.interp([bins.min(), bins.max()], self.bins, ranks)
        weights = np.exp(-2 * np.maximum(np.maximum(low - ranks, ranks - high), 0))
        intercept, slope = fit_logistic(known, self.positives * weights, self.trials * weights)
        return np.asarray(expit(intercept + slope * targets))

    def compute_bounds(self, first_bin: int, last_bin: int) -> tuple[float, float]:
        """Bound the share of positives in a range of bins, given that it rises with the score."""
        below, above = self.bins <= first_bin, self.bins >= last_bin
        low = _compute_lower_bound(self.positives[below][::-1], self.trials[below][::-1])
        high = 1 - _compute_lower_bound((self.trials - self.positives)[above], self.trials[above])
        return (low, high) if low <= high else (0.0, 1.0)


def fit_logistic(features: Floats, successes: Floats, trials: Floats) -> Floats:
    """Return the intercept and slope of a binomial logistic regression, by damped Newton steps."""
    from scipy.special import expit

    design, coefficients = np.stack([np.ones_like(features), features]), np.zeros(2)
    for _ in range(_ITERATIONS):
        shares = expit(coefficients @ design)
        gradient = design @ (successes - trials * shares) - _RIDGE * coefficients
        hessian = (design * trials * shares * (1 - shares)) @ design.T + _RIDGE * np.eye(2)
        step = np.linalg.solve(hessian, gradient)
        coefficients += step / max(np.abs(step).max() / 2, 1)
        if np.abs(step).max() < 1e-6:
            break
    return coefficients


def _get_features(bins: Ints) -> Floats:
    """Return each bin's middle, standardised: as a logit if all lie between 0 and 1."""
    from scipy.special import logit

    low = SCORE_EDGES[np.maximum(bins, 1)]
    middles = (low + SCORE_EDGES[np.minimum(bins + 1, len(SCORE_EDGES) - 1)]) / 2
    if low.min() >= 0 and low.max() <= 1:
        middles = logit(np.clip(middles, 1e-6, 1 - 1e-6))
    return np.asarray((middles - middles.mean()) / (middles.std() + TINY))


def _compute_lower_bound(successes: Floats, trials: Floats) -> float:
    """Return the highest Wilson lower bound among the prefixes of the bins, or 0 with no bins."""
    sizes = np.maximum(trials.cumsum(), TINY)
    shares = np.clip(successes.cumsum() / sizes, 0, 1)
    pairs = zip(shares.tolist(), (sizes * (Z_95 / _BOUND_Z) ** 2).tolist(), strict=True)
    return max((compute_wilson_interval(share, size).low for share, size in pairs), default=0.0)
