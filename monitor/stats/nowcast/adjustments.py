"""Corrections of a projection for the outcomes that its labels can never show."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from monitor.stats.arrays import TINY, Flags, Floats
from monitor.stats.intervals import Interval
from monitor.stats.nowcast.estimate import UnobservedMethod, UnobservedOutcomes
from monitor.stats.nowcast.fit import LabelModel
from monitor.stats.nowcast.history import WEIGHT, CountHistory
from monitor.stats.nowcast.projection import Projection
from monitor.stats.nowcast.unobserved import UnobservedRange, compute_holdout_size


class UnobservedCounts(NamedTuple):
    """The items whose outcome is never seen, and the positives among them: [span, stratum]."""

    items: Floats
    low: Floats
    point: Floats
    high: Floats


def count_unobserved(
    projection: Projection, ranges: Sequence[UnobservedRange], model: LabelModel
) -> UnobservedCounts:
    """Split each span's unlabelled items between `ranges` and the labels that are on their way."""
    sums = np.zeros((4, len(model.is_unobserved)))
    for blocked in ranges:
        sums[:, blocked.stratum] += blocked.stratum_share * np.array(
            [1, blocked.low, blocked.point, blocked.high]
        )
    unlabelled = projection.unlabelled[:, WEIGHT]
    prediction_counts = unlabelled + projection.known[:, WEIGHT].sum(1)
    unsampled = prediction_counts * np.maximum(1 - sums[0] - model.coverage.max(0), 0)
    others = projection.outstanding.sum(1) + unsampled
    items = (
        unlabelled
        * sums[0]
        * prediction_counts
        / np.maximum(sums[0] * prediction_counts + others, TINY)
    )
    return UnobservedCounts(*(items * share for share in sums / np.maximum(sums[0], TINY)))


def impute_unobserved(
    projection: Projection, unobserved: UnobservedCounts, positive: int, dispersion: Floats
) -> Projection:
    """Give the unobserved items their calibrated classes, with binomial variance."""
    kept = 1 - unobserved.items / np.maximum(projection.unlabelled[:, WEIGHT], TINY)
    factor = np.repeat(kept[:, None], 2, axis=1)
    pending = projection.pending * factor
    pending[:, positive] += unobserved.point
    pending[:, 1 - positive] += unobserved.items - unobserved.point
    binomial = unobserved.point * (1 - unobserved.point / np.maximum(unobserved.items, TINY))
    return _rescale(projection, pending, factor, binomial[:, None] * dispersion)


def find_holdout_strata(history: CountHistory, model: LabelModel) -> Flags:
    """Return the strata whose outcomes are known from a weighted hold-out."""
    is_blocked = np.array([stratum.policy == "unobserved" for stratum in history.strata])
    return np.asarray((model.holdout_weights > 1) | (is_blocked & ~model.is_unobserved))


def describe_unobserved(
    history: CountHistory,
    model: LabelModel,
    ranges: Sequence[UnobservedRange],
    counts: Floats,
    unobserved: UnobservedCounts,
) -> tuple[UnobservedOutcomes, ...]:
    """Say how one span's unobserved outcomes were estimated. `counts` is [class, stratum]."""
    outcomes = []
    is_held_out = find_holdout_strata(history, model)
    for index, stratum in enumerate(history.strata):
        if is_held_out[index] and (items := float(counts[:, index].sum())):
            share = float(counts[history.model.positive_index, index]) / items
            outcomes.append(UnobservedOutcomes(stratum, UnobservedMethod.HOLDOUT, items, share))
        elif items := float(unobserved.items[index]):
            low, point, high = (float(part[index]) / items for part in unobserved[1:])
            scores = [
                score
                for blocked in ranges
                if blocked.stratum == index
                for score in blocked.score_range
            ]
            bounds = (
                Interval(low, high),
                (min(scores), max(scores)),
                compute_holdout_size(low, high),
            )
            outcomes.append(
                UnobservedOutcomes(stratum, UnobservedMethod.BOUNDS, items, point, *bounds)
            )
    return tuple(outcomes)


def scale_to_true_errors(
    projection: Projection, reported_shares: Floats, model: LabelModel
) -> Projection:
    """Add the errors that are never reported, if `reported_shares[stratum]` of them are.

    They come out of the default class, and have the variance of a negative binomial.
    """
    final = projection.known[:, WEIGHT] + projection.pending
    factor = np.where(model.is_default, 1, 1 / reported_shares)
    added = np.maximum(final, 0) * (factor - 1)
    available = (final * model.is_default).sum(1, keepdims=True)
    added *= np.minimum(available / np.maximum(added.sum(1, keepdims=True), TINY), 1)
    pending = projection.pending + added - model.is_default * added.sum(1, keepdims=True)
    # Half a report keeps a span with none from having an interval of no width.
    variance = (added + 0.5 * model.dispersion * (factor - 1)) * factor * model.dispersion
    scaled = _rescale(projection, pending, np.broadcast_to(factor, final.shape), variance)
    remainder = np.where(reported_shares < 1, model.is_default.argmax(0), scaled.remainder)
    return replace(scaled, remainder=remainder)


def _rescale(
    projection: Projection, pending: Floats, factor: Floats, variance: Floats
) -> Projection:
    """Return `projection` with its errors times `factor`, plus an independent `variance`."""
    covariance = projection.covariance
    if covariance is not None:
        flat = factor.reshape(len(factor), -1, 1)
        covariance = covariance * flat * flat.transpose(0, 2, 1)
        covariance += variance.reshape(flat.shape) * np.eye(flat.shape[1])
    total = projection.variance * factor**2 + variance
    return replace(
        projection,
        remainder=pending.argmax(1),
        pending=pending,
        variance=total,
        covariance=covariance,
    )
