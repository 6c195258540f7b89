"""A state-space smoother of the cells' rates, by Gauss-Newton on its posterior (Laplace's method).

The log rate of each cell is a trend, a random walk and daily noise, which the cells of one class
share in part, plus rare jumps. Each stratum's labels and its unlabelled items are overdispersed
Poisson counts.
"""

from typing import NamedTuple

import numpy as np

from monitor.stats.arrays import TINY, Floats, Ints
from monitor.stats.nowcast.jumps import Jumps, find_anchors
from monitor.stats.nowcast.volatility import Volatility

_ITERATIONS = 8
_LEVEL_VARIANCE = 1.0  # of the oldest block's log rates around the initial ones
_TREND_DAYS = 28  # the length scale of the smooth trend, a Matern process of order 3/2
_MAX_STEP = 1.0  # of a log rate in one iteration


class BlockCounts(NamedTuple):
    """The counts of consecutive blocks of prediction time, oldest first."""

    labels: Floats  # [class, stratum, block]
    unlabelled: Floats  # [stratum, block]
    exposure: Floats  # [class, stratum, block]: the expected items at a rate of 1
    coverage: Floats  # [class, stratum, 1]
    cdf: Floats  # [class, stratum, block]
    dispersion: Floats  # [class, stratum]
    days: Floats  # [block]: the length of each

    def select_strata(self, strata: Ints) -> "BlockCounts":
        return BlockCounts(
            self.labels[:, strata],
            self.unlabelled[strata],
            self.exposure[:, strata],
            self.coverage[:, strata],
            self.cdf[:, strata],
            self.dispersion[:, strata],
            self.days,
        )


class Posterior(NamedTuple):
    log_rates: Floats  # [class, stratum, block]
    cdf_shift: Floats  # [class, stratum, block]: the correction to logit(cdf)
    covariance: Floats  # of the log of the unlabelled items: [class, stratum, block] on both sides


def shift_cdf(cdf: Floats, shift: Floats) -> Floats:
    """Add `shift` to the logit of `cdf`. A value outside (0, 1) stays as it is."""
    inner = np.clip(cdf, 0, 1)
    scaled = inner * np.exp(shift)
    return np.asarray(cdf - inner + scaled / (1 - inner + scaled))


def smooth_rates(
    counts: BlockCounts, initial: Floats, volatility: Volatility, shift_covariance: Floats
) -> Posterior:
    """Return the posterior mode and covariance, starting from the log rates `initial`.

    `shift_covariance` is the prior covariance of `Posterior.cdf_shift`, flattened.
    """
    shape, size = initial.shape, initial.size
    prior_mean = np.broadcast_to(np.average(initial, -1, counts.exposure + TINY)[..., None], shape)
    log_rates, shift = initial, np.zeros(shape)
    items, seen = counts.exposure * np.exp(initial), counts.coverage * counts.cdf
    is_anchor = find_anchors(items * seen, items * (1 - seen), counts.days)
    jumps, is_unseen = Jumps.create(is_anchor, items), counts.coverage[..., 0] == 0
    observed = np.concatenate([counts.labels.ravel(), counts.unlabelled.ravel()])
    for _ in range(_ITERATIONS):
        prior = _build_prior_covariance(volatility, counts.days, jumps)
        items, cdf = counts.exposure * np.exp(log_rates), shift_cdf(counts.cdf, shift)
        labelled = items * counts.coverage * cdf
        unlabelled = items - labelled
        slope = items * counts.coverage * np.maximum(cdf * (1 - cdf), 0)
        by_rate, by_shift = _Jacobian(labelled, unlabelled), _Jacobian(slope, -slope)
        rate_gain, shift_gain = by_rate.apply(prior), by_shift.apply(shift_covariance)
        covariance = by_rate.apply(rate_gain.T) + by_shift.apply(shift_gain.T)
        covariance[np.diag_indices(len(observed))] += _compute_noise(counts, labelled, unlabelled)
        residual = observed - by_rate.apply((1 - log_rates + prior_mean).reshape(size, 1))[:, 0]
        residual += by_shift.apply(shift.reshape(size, 1))[:, 0]
        weights = np.linalg.solve(covariance, residual).astype(float)
        step = prior_mean + (weights @ rate_gain).reshape(shape) - log_rates
        log_rates = log_rates + np.clip(step, -_MAX_STEP, _MAX_STEP)
        shift = np.clip((weights @ shift_gain).reshape(shape), -3, 3)
        jumps = jumps.update(by_rate.apply_transposed(weights), is_anchor, is_unseen)
    sensitivity = (-slope / np.maximum(unlabelled, TINY)).clip(-1, 0).ravel()
    gain = rate_gain + shift_gain * sensitivity
    posterior = prior + shift_covariance * np.outer(sensitivity, sensitivity)
    posterior -= gain.T @ np.linalg.solve(covariance, gain)
    return Posterior(log_rates, shift, posterior.reshape(*shape, *shape))


class _Jacobian(NamedTuple):
    """The derivatives of each cell's labels, and of its stratum's unlabelled items."""

    labelled: Floats
    unlabelled: Floats

    def apply(self, matrix: Floats) -> Floats:
        """Return J @ `matrix`, whose rows are the flattened [class, stratum, block]."""
        by_class = matrix.reshape(len(self.labelled), -1, matrix.shape[1])
        totals = (self.unlabelled.reshape(len(by_class), -1, 1) * by_class).sum(0)
        return np.concatenate([self.labelled.reshape(-1, 1) * matrix, totals])

    def apply_transposed(self, vector: Floats) -> Floats:
        """Return J.T @ `vector`, as [class, stratum, block]."""
        parts = vector.reshape(-1, *self.labelled.shape[1:])
        return np.asarray(self.labelled * parts[:-1] + self.unlabelled * parts[-1])


def _compute_noise(counts: BlockCounts, labelled: Floats, unlabelled: Floats) -> Floats:
    dispersion = counts.dispersion[..., None]
    # The floors keep a count that was expected to be 0 from having unbounded influence.
    of_labels = dispersion * (np.abs(labelled) + 0.01 * np.abs(counts.labels) + 0.01 * dispersion)
    of_totals = (dispersion * (np.abs(unlabelled) + 0.01 * np.abs(labelled) + dispersion)).sum(0)
    return np.concatenate([of_labels.ravel(), of_totals.ravel()])


def _build_prior_covariance(volatility: Volatility, days: Floats, jumps: Jumps) -> Floats:
    class_count, stratum_count, _ = volatility.walk.shape
    identity, blocks = np.eye(stratum_count)[..., None], np.arange(len(days))
    steps, spikes = jumps.common[:, :, None, None] + jumps.own[:, :, None] * identity
    steps = steps + volatility.walk[..., None] * np.append(0, (days[1:] + days[:-1]) / 2)
    spikes = spikes + volatility.noise[..., None] / np.maximum(days, 1)
    levels = steps.cumsum(-1) + _LEVEL_VARIANCE * identity
    by_class = levels[..., np.minimum.outer(blocks, blocks)] + spikes[..., None] * np.eye(len(days))
    distance = np.abs(np.subtract.outer(*[days.cumsum() - days / 2] * 2)) / _TREND_DAYS
    by_class += (
        volatility.slope[..., None, None] * _TREND_DAYS**2 * (1 + distance) * np.exp(-distance)
    )
    size, classes = stratum_count * len(days), np.arange(class_count)
    covariance = np.zeros((class_count, size, class_count, size))
    covariance[classes, :, classes] = by_class.swapaxes(2, 3).reshape(-1, size, size)
    # Only ratios of cells matter: a free factor for each block makes the counts multinomial.
    scale = np.tile(np.eye(len(days)), (class_count * stratum_count,) * 2)
    return covariance.reshape(scale.shape) + scale
