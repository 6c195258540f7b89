"""Decides which cells share a delay curve."""

import numpy as np

from monitor.stats.arrays import TINY, Flags, Floats, Ints
from monitor.stats.nowcast.chain_ladder import LabelSample, Triangle, compute_cdf
from monitor.stats.nowcast.history import WEIGHT

_WITHIN_HOUR_TOLERANCE = 0.05  # the largest difference of two cdfs that is ignored
_OVERALL_TOLERANCE = 0.3  # the same across hours, where the classes' timing confounds it
_Z = 3.0
_MIN_STRATUM_LABELS = 30  # with more than two classes, strata with fewer labels share one curve


def assign_curves(sample: LabelSample, mean_weight: Floats) -> Ints:
    """Return [class, stratum]: one curve for a stratum's classes, except for those that differ."""
    class_count, stratum_count = shape = mean_weight.shape
    cells = np.arange(mean_weight.size)
    own = Triangle(*(part.reshape(*shape, -1) for part in sample.build_triangle(cells)))
    pooled = compute_cdf(Triangle(own.incremental.sum(0), own.cumulative.sum(0)).compute_hazard())
    label_counts = np.maximum(own.cumulative.max(-1) / mean_weight, TINY)
    difference = np.abs(compute_cdf(own.compute_hazard()) - pooled).max(-1)
    differs = difference > _OVERALL_TOLERANCE + np.sqrt(0.25 / label_counts)
    differs |= _differs_within_hours(sample, mean_weight)
    strata = np.arange(stratum_count)
    if class_count > 2:
        strata = np.where(label_counts.sum(0) < _MIN_STRATUM_LABELS, -1, strata)
    keys = np.where(differs, stratum_count + cells.reshape(shape), strata)
    return np.unique(keys, return_inverse=True)[1].reshape(shape)


def _differs_within_hours(sample: LabelSample, mean_weight: Floats) -> Flags:
    """Return the cells whose labels come at other ages than the rest of their stratum's.

    It is a Kolmogorov-Smirnov statistic stratified by prediction hour, so a review queue that is
    slow at the hours when one class is common does not count as a difference.
    """
    rows, (class_count, stratum_count) = sample.rows, mean_weight.shape
    hour_count, edge_count = sample.until - sample.start, len(sample.edges)
    hour, weights = rows.hour - sample.start, rows.sums[WEIGHT]
    totals = np.bincount(rows.column * hour_count + hour, weights, mean_weight.size * hour_count)
    totals = np.maximum(totals.reshape(class_count, -1), 0)
    shares = totals / np.maximum(totals.sum(0), TINY)
    stratum = rows.column % stratum_count
    observed = np.bincount(
        rows.column * edge_count + rows.age, weights, mean_weight.size * edge_count
    )
    cohort, bucket = stratum * hour_count + hour, stratum * edge_count + rows.age
    expected = [
        np.bincount(bucket, weights * part[cohort], stratum_count * edge_count) for part in shares
    ]
    excess = (observed - np.ravel(expected)).reshape(*mean_weight.shape, -1).cumsum(-1)
    size = (totals * (1 - shares)).reshape(*mean_weight.shape, -1).sum(-1)
    margin = _WITHIN_HOUR_TOLERANCE * size + _Z * np.sqrt(0.25 * size * mean_weight)
    return np.asarray(np.abs(excess).max(-1) > margin + TINY)
