"""The amounts of the items whose class is still to come: a frequency-severity model."""

from typing import NamedTuple

import numpy as np

from monitor.stats.arrays import TINY, Floats
from monitor.stats.nowcast.fit import LabelModel
from monitor.stats.nowcast.history import AMOUNT, AMOUNT_SQ, WEIGHT, DenseCounts
from monitor.stats.nowcast.projection import Projection

_HALF_LIFE_HOURS = 28 * 24
_MEAN_DEVIATION = 0.1  # how far, in logs, a span's mean amount usually is from the model's
_PRIOR_SQUARED_CV = 2.0  # a lognormal with sigma near 1
_PRIOR_ITEMS = 10.0  # the weight of that prior


class Severity(NamedTuple):
    """The amount of one item: [class, stratum]."""

    mean: Floats
    squared_cv: Floats  # variance / mean^2
    sample_size: Floats


class PendingAmounts(NamedTuple):
    """[span, class, stratum]."""

    amounts: Floats
    mean: Floats  # of one more item in the cell
    log_variance: Floats  # of `amounts`, given the number of items


def fit_severity(counts: DenseCounts, model: LabelModel) -> Severity:
    """Fit to each cell's labelled items, weighting recent predictions more.

    A cell with no labels gets the moments of its stratum's predictions.
    """
    step_count = counts.labels.shape[-1]
    weights = np.exp2((np.arange(step_count) - step_count) / _HALF_LIFE_HOURS)
    prediction_counts, labels = counts.predictions @ weights, np.maximum(counts.labels @ weights, 0)
    unit = np.maximum(labels[1], TINY) / np.maximum(labels[WEIGHT], TINY)
    size = labels[WEIGHT] / unit
    stratum_mean = prediction_counts[AMOUNT] / np.maximum(prediction_counts[WEIGHT], TINY)
    mean = (labels[AMOUNT] / unit + stratum_mean) / (size + 1)
    second_moment = labels[AMOUNT_SQ] / np.maximum(labels[1], TINY)
    observed = second_moment / np.maximum(mean**2, TINY) - 1
    evidence = size * (observed > -0.5)  # migrated rows have no sums of squares
    squared_cv = (evidence * np.maximum(observed, 0) + _PRIOR_ITEMS * _PRIOR_SQUARED_CV) / (
        evidence + _PRIOR_ITEMS
    )
    return Severity(mean, squared_cv, size)


def project_amounts(
    projection: Projection, severity: Severity, dispersion: Floats
) -> PendingAmounts:
    """Price each pending item at its own cell's mean amount, by Buhlmann credibility.

    The amounts of a stratum's unlabelled items are known in total, and the result sums to that.
    """
    known, pending = projection.known, projection.pending
    prior_variance = _MEAN_DEVIATION**2 + severity.squared_cv / (severity.sample_size + 1)
    prior_size = severity.squared_cv / prior_variance * dispersion
    size = np.maximum(known[:, WEIGHT], 0) + prior_size
    mean = (np.maximum(known[:, AMOUNT], 0) + prior_size * severity.mean) / size
    amounts = pending * mean
    gains = np.maximum(amounts, 0) + TINY * np.maximum(pending, 0)
    excess = projection.unlabelled[:, AMOUNT, None] - amounts.sum(1, keepdims=True)
    amounts += excess * gains / np.maximum(gains.sum(1, keepdims=True), TINY**2)
    count = np.maximum(np.abs(pending), dispersion)
    relative_variance = severity.squared_cv * dispersion * (1 / count + 1 / size)
    mean = np.where(np.abs(pending) > TINY, amounts / np.where(pending == 0, 1, pending), mean)
    return PendingAmounts(amounts, np.abs(mean), np.log1p(relative_variance))
