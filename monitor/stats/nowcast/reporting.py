"""The period effect: how the hour of the week scales the arrival of labels of every age."""

import numpy as np

from monitor.stats.arrays import TINY, Floats, Ints
from monitor.stats.nowcast.chain_ladder import Triangle, compute_cdf

WEEK_HOURS = 168
_ITERATIONS = 4
_DAMPING = 0.8  # of the weekday step, which overshoots together with that of the hour
_PRIOR_LABELS = 0.5  # added to the observed and expected labels of each hour and weekday


def integrate_intensity(intensity: Floats, hours: Floats | Ints) -> Floats:
    """Return [curve, *hours.shape]: the integral of `intensity` [curve, 168] from hour 0."""
    weeks, phase = np.divmod(hours, WEEK_HOURS)
    whole_hours = phase.astype(np.int64)
    before = intensity.cumsum(1) - intensity
    total = intensity.sum(1).reshape(-1, *[1] * hours.ndim)
    return np.asarray(
        weeks * total + before[:, whole_hours] + (phase - whole_hours) * intensity[:, whole_hours]
    )


def compute_bucket_exposure(intensity: Floats, edges: Ints) -> Floats:
    """Return [curve, phase, bucket]: the intensity summed over each age bucket's hours."""
    hours = np.arange(WEEK_HOURS + int(edges[-1]))
    integral = np.zeros((len(intensity), len(hours) + 1))
    intensity.take(hours % WEEK_HOURS, axis=1).cumsum(1, out=integral[:, 1:])
    at_edges = integral.take(np.arange(WEEK_HOURS)[:, None] + edges, axis=1)
    return np.diff(at_edges, append=at_edges[..., -1:])


def fit_hazard(triangle: Triangle, exposure: Floats) -> Floats:
    """Return the reverse-time hazard by phase, if labels arrive as age effect * `exposure`."""
    pooled = compute_cdf(triangle.sum_phases().compute_hazard())
    labels = np.maximum(triangle.cumulative.max(-1, keepdims=True), 0) + TINY
    mean_exposure = (labels * exposure).sum(1, keepdims=True) / labels.sum(1, keepdims=True)
    density = np.diff(pooled, append=1) / np.maximum(mean_exposure, TINY) * exposure
    hazard = np.clip(density / np.maximum(density.cumsum(-1), TINY**2), -9, 1)
    return adjust_hazard(hazard, triangle)


def adjust_hazard(hazard: Floats, triangle: Triangle, credibility: Floats | float = 1) -> Floats:
    """Shift each bucket's hazard, for all phases alike, towards the total in `triangle`."""
    residual = (triangle.incremental - triangle.cumulative * hazard).sum(1, keepdims=True)
    slope = np.abs(hazard * (1 - hazard)) + 1e-6
    information = (np.abs(triangle.cumulative) * slope).sum(1, keepdims=True)
    shift = (
        credibility * triangle.sum_phases().compute_reliability() * residual / (information + TINY)
    )
    return np.asarray(np.clip(hazard + shift * slope, -9, 1))


def fit_intensity(triangle: Triangle, edges: Ints, initial_by_hour: Floats) -> Floats:
    """Return [curve, 168]: an hour-of-day effect times a weekday effect, with a mean of 1.

    Expectation-maximisation from `initial_by_hour` [curve, 24]: each bucket's labels are spread
    over its hours by the current intensity. `triangle` is by hour of the week.
    """
    by_hour, by_day = initial_by_hour[:, None, :], np.ones((len(initial_by_hour), 7, 1))
    labels = np.maximum(triangle.incremental, 0)
    is_short = np.diff(edges, append=edges[-1] + 24) < 24  # others say nothing of the hour of day
    for _ in range(_ITERATIONS):
        intensity = (by_hour * by_day).reshape(-1, WEEK_HOURS)
        exposure = compute_bucket_exposure(intensity, edges)
        expected = np.maximum(triangle.cumulative * fit_hazard(triangle, exposure), 0)
        rates = np.array([labels, expected]) / np.maximum(exposure, TINY)
        observed, fitted = _spread_over_hours(rates * is_short, edges, intensity).sum(2)[:, :, None]
        by_hour = by_hour * (observed + _PRIOR_LABELS) / (fitted + _PRIOR_LABELS)
        by_hour = by_hour / by_hour.mean(2, keepdims=True)
        observed, fitted = _spread_over_hours(rates, edges, intensity).sum(3)[..., None]
        step = (observed + _PRIOR_LABELS) / (fitted + _PRIOR_LABELS * by_day)
        by_day = by_day * step**_DAMPING
        by_day = by_day / by_day.mean(1, keepdims=True)
    return (by_hour * by_day).reshape(-1, WEEK_HOURS)


def _spread_over_hours(rates: Floats, edges: Ints, intensity: Floats) -> Floats:
    """Return [..., curve, 7, 24]: `intensity` times the `rates` of each hour's buckets."""
    week_count = int(edges[-1]) // WEEK_HOURS + 2
    index = (np.arange(WEEK_HOURS)[:, None] + edges).ravel()
    steps = np.diff(rates, prepend=0).reshape(-1, len(index))
    covering = np.array([np.bincount(index, row, week_count * WEEK_HOURS) for row in steps])
    by_week = covering.cumsum(1).reshape(*rates.shape[:-2], week_count, WEEK_HOURS)
    return np.asarray(np.maximum(by_week.sum(-2), 0) * intensity).reshape(*rates.shape[:-2], 7, 24)
