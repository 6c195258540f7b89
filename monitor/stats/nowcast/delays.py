"""The delay distribution of each cell's labels, with drift and the weekly reporting pattern."""

from dataclasses import dataclass

import numpy as np

from monitor.stats.arrays import TINY, Floats, Ints
from monitor.stats.nowcast.chain_ladder import LabelSample, Triangle, compute_cdf
from monitor.stats.nowcast.reporting import (
    WEEK_HOURS,
    adjust_hazard,
    compute_bucket_exposure,
    fit_hazard,
    integrate_intensity,
)

LONG_HALF_LIFE_HOURS = 42 * 24
SHORT_HALF_LIFE_HOURS = 14 * 24
_DRIFT_THRESHOLD = 2.0  # the chi-square per degree of freedom from which drift is followed


@dataclass(frozen=True)
class DelayDistribution:
    """Of the labels that a cell will get, the share that has arrived by each age.

    Cells whose delays cannot be told apart share a curve.
    """

    curve_index: Ints  # [class, stratum]
    curves: Floats  # [curve, phase, edge]; phase = prediction hour % curves.shape[1]
    curve_log_variance: Floats  # [curve, edge]: the sampling variance of log(cdf)
    intensity: Floats  # [curve, hour of the week]: the period effect, with a mean of 1
    edges: Ints  # ages in hours

    @property
    def mean_cdf(self) -> Floats:
        """[class, stratum, edge], averaged over the phases."""
        return np.asarray(self.curves.mean(1)[self.curve_index])

    def get_cdf(self, hours: Ints, until: int | Ints) -> Floats:
        """Return [class, stratum, hour], counting the age buckets that had ended by `until`."""
        return self._get_curves(hours, self._index_edges(until - hours))[self.curve_index]

    def interpolate_cdf(self, hours: Ints, time: float) -> Floats:
        """Return [class, stratum, hour] at any `time`, with the elapsed part of the open bucket."""
        edge = self._index_edges(int(time) - hours)
        next_edge = np.minimum(edge + 1, len(self.edges) - 1)
        low, high = self._get_curves(hours, edge), self._get_curves(hours, next_edge)
        start, end, now = (
            integrate_intensity(self.intensity, at)
            for at in (hours + self.edges[edge], hours + self.edges[next_edge], np.array([time]))
        )
        elapsed = np.clip((now - start) / np.maximum(end - start, TINY), 0, 1)
        return np.asarray((low + elapsed * (high - low))[self.curve_index])

    def get_bucket_end(self, hours: Ints, until: int | Ints) -> Ints:
        """Return the hour at which each hour's last complete age bucket ended."""
        return np.asarray(hours + self.edges[self._index_edges(until - hours)])

    def get_log_variance(self, hours: Ints, until: int | Ints) -> Floats:
        """Return the variance of log(`get_cdf`). Two hours' covariance is the smaller one."""
        edge = self._index_edges(until - hours)
        return self.curve_log_variance.take(edge, axis=1)[self.curve_index]

    def _index_edges(self, ages: Ints) -> Ints:
        return np.maximum(self.edges.searchsorted(ages, "right") - 1, 0)

    def _get_curves(self, hours: Ints, edge: Ints) -> Floats:
        index = hours % self.curves.shape[1] * len(self.edges) + edge
        return np.asarray(self.curves.reshape(len(self.curves), -1).take(index, axis=1))


def fit_delays(
    sample: LabelSample, curve_index: Ints, dispersion: Floats, intensity: Floats | None
) -> DelayDistribution:
    """Fit the long-run curves, and move them towards those of recent days as far as they differ.

    `dispersion` is [curve]. `intensity` is [curve, 168], or None for no period effect.
    """
    period = 1 if intensity is None else WEEK_HOURS
    long, short = (
        sample.build_triangle(curve_index.ravel(), period, half_life).divide(dispersion)
        for half_life in (LONG_HALF_LIFE_HOURS, SHORT_HALF_LIFE_HOURS)
    )
    if intensity is None:
        hazard, intensity = long.compute_hazard(), np.ones((len(dispersion), WEEK_HOURS))
    else:
        hazard = fit_hazard(long, compute_bucket_exposure(intensity, sample.edges))
    # Under exponential weights, the effective sample size is twice the sum of the weights.
    long_variance = long.sum_phases().compute_log_variance()[:, 0] / 2
    short_variance = short.sum_phases().compute_log_variance()[:, 0] / 2
    credibility = _compute_drift_credibility(hazard, short, short_variance)[:, None]
    curves = compute_cdf(adjust_hazard(hazard, short, credibility[..., None]))
    variance = long_variance + credibility * np.maximum(short_variance - long_variance, 0)
    return DelayDistribution(curve_index, curves, variance, intensity, sample.edges)


def _compute_drift_credibility(hazard: Floats, recent: Triangle, variance: Floats) -> Floats:
    """Return [curve]: the positive-part James-Stein weight of the recent curve."""
    pooled = recent.sum_phases()
    expected = Triangle((recent.cumulative * hazard).sum(1, keepdims=True), pooled.cumulative)
    observed_cdf, expected_cdf = (
        np.maximum(compute_cdf(triangle.compute_hazard())[:, 0], 1e-3)
        for triangle in (pooled, expected)
    )
    weights = np.abs(np.diff(expected_cdf, append=1))
    chi_square = np.log(observed_cdf / expected_cdf) ** 2 / np.maximum(variance, TINY)
    mean = (weights * chi_square * (variance > TINY)).sum(-1) / np.maximum(weights.sum(-1), TINY)
    return np.asarray(np.maximum(1 - _DRIFT_THRESHOLD / np.maximum(mean, TINY), 0))
