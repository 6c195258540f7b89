"""The slowly changing part of the delay model: shared curves, the period effect and clustering."""

from typing import NamedTuple

import numpy as np

from monitor.stats.arrays import TINY, Floats, Ints
from monitor.stats.nowcast.chain_ladder import LabelSample
from monitor.stats.nowcast.delays import (
    LONG_HALF_LIFE_HOURS,
    DelayDistribution,
    fit_delays,
)
from monitor.stats.nowcast.history import MAX_STRUCTURE_AGE_HOURS, WEIGHT, WEIGHT_SQ
from monitor.stats.nowcast.pooling import assign_curves
from monitor.stats.nowcast.reporting import WEEK_HOURS, fit_intensity
from monitor.stats.nowcast.series import SeriesRows

_MAX_PERIODIC_CURVES = 12  # with more curves, the period effect costs too much to fit
_MIN_PERIODIC_HOURS = 72
_REFITS_PER_SPAN = 3


class DelayStructure(NamedTuple):
    curve_index: Ints  # [class, stratum]
    dispersion: Floats  # [curve]: variance / mean of the labels of one hour and age bucket
    intensity: Floats | None  # [curve, hour of the week]


def get_structure_hour(until: int, span_hours: int) -> int:
    """Return the hour at which the structure is fitted: the longer the history, the more rarely."""
    intervals = (MAX_STRUCTURE_AGE_HOURS, WEEK_HOURS, 72, 24, 1)
    interval = next((hours for hours in intervals if hours * _REFITS_PER_SPAN <= span_hours), 1)
    return until // interval * interval


def fit_structure(
    sample: LabelSample, arrivals: SeriesRows, shape: tuple[int, int]
) -> DelayStructure:
    """Fit to `sample`. `arrivals` gives the initial hour-of-day effect."""
    rows, cell_count = sample.rows, shape[0] * shape[1]
    totals = np.array([np.bincount(rows.column, sums, cell_count) for sums in rows.sums[:2]], float)
    curve_index = assign_curves(sample, compute_mean_weight(totals).reshape(shape))
    membership = curve_index.ravel() == np.arange(curve_index.max() + 1)[:, None]
    mean_weight = compute_mean_weight(totals @ membership.T)
    intensity = None
    if len(membership) <= _MAX_PERIODIC_CURVES and sample.edges[-1] >= _MIN_PERIODIC_HOURS:
        triangle = sample.build_triangle(curve_index.ravel(), WEEK_HOURS, LONG_HALF_LIFE_HOURS)
        triangle = triangle.divide(mean_weight)
        class_labels = (membership * np.abs(totals[WEIGHT])).reshape(-1, *shape).sum(-1)
        initial = (class_labels + TINY) @ _compute_hour_shares(arrivals, shape[0])
        intensity = fit_intensity(triangle, sample.edges, initial / initial.mean(1, keepdims=True))
    delays = fit_delays(sample, curve_index, mean_weight, intensity)
    return DelayStructure(curve_index, _compute_dispersion(sample, delays, mean_weight), intensity)


def compute_mean_weight(totals: Floats) -> Floats:
    """Return sum(weight^2) / sum(weight) of `totals` [sum, ...]: the weight of one effective item.

    An empty element gets the value of all elements together.
    """
    weight, squares = np.maximum(totals[WEIGHT], 0), np.maximum(totals[WEIGHT_SQ], 0)
    overall = squares.sum() / weight.sum() if weight.sum() > TINY and squares.any() else 1.0
    is_empty = (weight <= TINY * overall) | (squares <= 0)
    return np.where(is_empty, overall, squares / np.where(is_empty, 1, weight))


def _compute_hour_shares(arrivals: SeriesRows, class_count: int) -> Floats:
    """Return [class, 24]: each class's share of arrivals by hour of the day, never quite 0."""
    index = arrivals.column % (class_count + 1) * 24 + arrivals.hour % 24
    counts = np.bincount(index, arrivals.sums[0], (class_count + 1) * 24).reshape(-1, 24)[1:]
    counts = np.maximum(counts, 0) + 1
    return np.asarray(counts / counts.sum(1, keepdims=True))


def _compute_dispersion(
    sample: LabelSample, delays: DelayDistribution, mean_weight: Floats
) -> Floats:
    """Return [curve]: the squared residuals of the labels by age, over their multinomial variance.

    Labels that arrive in clusters, as those of one fraud ring do, make it exceed `mean_weight`.
    """
    rows, (curve_count, period, _) = sample.rows, delays.curves.shape
    hours = np.arange(sample.start, sample.until)
    curve, hour = delays.curve_index.ravel()[rows.column], rows.hour - sample.start
    totals = np.bincount(curve * len(hours) + hour, rows.sums[WEIGHT], curve_count * len(hours))
    totals = totals.reshape(curve_count, -1)
    density = np.diff(delays.curves, append=1)
    edge = sample.edges.searchsorted(sample.until - hours, "right") - 1
    cdf = np.maximum(delays.curves[:, hours % period, edge], TINY)
    concentration = ((density**2).cumsum(-1) - density**2)[:, hours % period, edge] / cdf**2
    keys, row_key = np.unique((hour * 128 + rows.age) * curve_count + curve, return_inverse=True)
    observed, first = np.bincount(row_key, rows.sums[WEIGHT]), np.zeros(len(keys), dtype=np.int64)
    first[row_key] = np.arange(len(row_key))
    expected = ((totals / cdf)[curve, hour] * density[curve, rows.hour % period, rows.age])[first]
    squares = np.bincount(curve[first], observed * (observed - 2 * expected), curve_count)
    squares = squares + (totals**2 * concentration).sum(1)
    variance = np.abs(totals * (1 - concentration)).sum(1)
    # The prior keeps the ratio defined where all labels fall in one bucket.
    prior = 0.05 * np.abs(totals).sum(1) + 10 * mean_weight
    return np.asarray(np.maximum((squares + prior * mean_weight) / (variance + prior), mean_weight))
