"""Distributes the unlabelled items of any number of spans over the classes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from monitor.stats.arrays import TINY, Flags, Floats, Ints
from monitor.stats.nowcast.fit import MAX_LATE_GROWTH, LabelModel
from monitor.stats.nowcast.history import WEIGHT, DenseCounts
from monitor.stats.nowcast.rates import RateModel, find_dominant_cells, get_observed_share
from monitor.stats.nowcast.structure import compute_mean_weight

_ITERATIONS = 5
_MAX_STEP = 1.5  # of a log odds in one iteration
_MIN_PENDING_SHARE = 1e-4  # of any cell, so that an unexpected unlabelled item has a class
_UNSMOOTHED_DEVIATION = 0.2  # of a span's log odds from an exponentially weighted mean


class Steps(NamedTuple):
    """The time steps of some spans, ordered by span and then by time."""

    counts: DenseCounts
    span: Ints  # [step]: ascending, from 0, with no span left out
    hours: Ints  # [step]
    days: float  # the length of a step
    is_settled: Flags  # [step]
    shares: Floats  # [class, stratum, step]: the model's class shares
    cdf: Floats  # [class, stratum, step]
    deviation: Floats  # [step]: the prior standard deviation of its log odds around `shares`


@dataclass(frozen=True)
class Projection:
    """The first axis of each array is the span."""

    known: Floats  # [span, sum, class, stratum], with settled unlabelled items in their class
    unlabelled: Floats  # [span, sum, stratum]
    pending: Floats  # [span, class, stratum]: the expected change of `known`'s weight
    variance: Floats  # [span, class, stratum], of `pending`
    covariance: Floats | None  # [span, cell, cell]; None if the cells are taken as independent
    expected_labels: Floats  # [span, class, stratum]: the labels that are expected in all
    outstanding: Floats  # [span, class, stratum]: those of them that have not arrived
    remainder: Ints  # [span, stratum]: the class that gives up what the others gain
    is_open: Flags  # [span, stratum]: it has unlabelled items that are not past the horizon


def project_spans(steps: Steps, model: LabelModel, rates: RateModel) -> Projection:
    """Return each span's expected final counts, with their covariance.

    A span's own labels move its log odds away from the model's, by their credibility.
    """
    known, unlabelled = settle_counts(steps.counts, steps.is_settled, model.is_default)
    prediction_counts, labels, unlabelled_counts = (
        steps.counts.predictions[WEIGHT],
        known[WEIGHT],
        unlabelled[WEIGHT],
    )
    coverage, cdf = get_observed_share(model, labels, prediction_counts, steps.cdf)

    # Steps of one span with another prior deviation, such as those before the history, are apart.
    is_first = (np.diff(steps.span, prepend=-1) != 0) | (np.diff(steps.deviation, prepend=-1) != 0)
    starts, part = np.flatnonzero(is_first), is_first.cumsum() - 1
    part_days = np.diff(starts, append=len(part)) * steps.days
    prior_variance = steps.deviation[starts] ** 2 + rates.daily_variance[..., None] / np.maximum(
        part_days, 1
    )
    if rates.covariance is None:
        prior_variance = prior_variance + _UNSMOOTHED_DEVIATION**2

    def sum_parts(values: Floats) -> Floats:
        return np.add.reduceat(values, starts, axis=-1)

    is_free = np.arange(len(labels))[:, None, None] != sum_parts(
        steps.shares * prediction_counts
    ).argmax(0)
    part_sums = sum_parts(steps.counts.labels[:2] + 0.0)
    dispersion = _get_dispersion(model, part_sums)
    is_residual = find_dominant_cells(model) & (model.coverage > 0)
    # Past the horizon, the labelled items are a random sample, unless only the job that closes
    # the dominant class is late: then the other classes have their labels as usual.
    is_unclosed = is_residual.max(0)[:, None] & ~(labels * is_residual[..., None]).any(0)
    expected_rare = prediction_counts * (steps.shares * ~is_residual[..., None]).sum(0)
    surplus = sum_parts((labels.sum(0) - expected_rare / 2) * (is_unclosed & steps.is_settled))
    is_sample = steps.is_settled & ~(is_unclosed & (surplus > 0).take(part, axis=-1))
    observed = np.where(
        is_sample, labels.sum(0) / np.maximum(prediction_counts, TINY), coverage * cdf
    )
    offset = np.zeros_like(prior_variance)
    for iteration in range(_ITERATIONS + 1):
        shares = steps.shares * np.exp(offset).take(part, axis=-1)
        shares /= shares.sum(0)
        pending, probabilities = _distribute(
            prediction_counts * shares, observed, unlabelled_counts, is_residual
        )
        score = sum_parts(labels + pending - prediction_counts * shares) / dispersion
        information = sum_parts(
            prediction_counts * shares * (1 - shares)
            - unlabelled_counts * probabilities * (1 - probabilities)
        )
        precision = np.maximum(information, 0) / dispersion + 1 / prior_variance
        step = (
            np.clip((score - offset / prior_variance) / precision, -_MAX_STEP, _MAX_STEP) * is_free
        )
        if iteration == _ITERATIONS or np.abs(step).max() < 0.005:
            break
        offset += step

    span_starts = np.flatnonzero(np.diff(steps.span, prepend=-1))

    def sum_spans(values: Floats) -> Floats:
        return np.moveaxis(np.add.reduceat(values, span_starts, axis=-1), -1, 0)

    own = dispersion * sum_parts(np.abs(pending)) + is_free * sum_parts(pending) ** 2 / precision
    own_variance = sum_spans(np.where(is_first, own.take(part, axis=-1), 0))
    total = sum_spans(pending)
    variance, covariance = _combine_variances(total, own_variance, pending, steps, rates)
    expected_labels = (
        prediction_counts
        * shares
        * np.where(model.coverage > MAX_LATE_GROWTH, model.coverage, 0)[..., None]
    )
    return Projection(
        known=sum_spans(known),
        unlabelled=sum_spans(unlabelled),
        pending=total,
        variance=variance,
        covariance=covariance,
        expected_labels=sum_spans(expected_labels),
        outstanding=sum_spans(expected_labels * np.maximum(1 - steps.cdf, 0) * ~steps.is_settled),
        remainder=total.argmax(1),
        is_open=sum_spans(unlabelled_counts * ~steps.is_settled) > 0,
    )


def settle_counts(
    counts: DenseCounts, is_settled: Flags, is_default: Flags
) -> tuple[Floats, Floats]:
    """Return the known and the unlabelled sums, with settled items moved to their default class."""
    unlabelled = counts.predictions - counts.labels.sum(1)
    has_items = unlabelled[WEIGHT] > 1e-9 * counts.predictions[WEIGHT]
    unlabelled = np.maximum(unlabelled, 0) * has_items
    moved = unlabelled[:, None] * (is_default[..., None] & is_settled)
    return counts.labels + moved, unlabelled - moved.sum(1)


def _get_dispersion(model: LabelModel, label_sums: Floats) -> Floats:
    """Return [class, stratum, part]: the model's dispersion, or the part's mean weight if more."""
    own = np.where(label_sums[WEIGHT] > 0, compute_mean_weight(label_sums), 0)
    return np.maximum(model.dispersion[..., None], own)


def _distribute(
    items: Floats, observed: Floats, unlabelled_counts: Floats, is_residual: Flags
) -> tuple[Floats, Floats]:
    """Return the expected change of each cell, and each class's share of the unlabelled items.

    The changes sum to `unlabelled_counts`. A cell with `observed` above 1 is expected to lose
    labels to corrections.
    """
    expected = items * np.where(
        observed > 1, 1 - observed, np.maximum(1 - observed, _MIN_PENDING_SHARE)
    )
    excess = unlabelled_counts - expected.sum(0)
    expected += is_residual[..., None] * np.maximum(excess, 0)
    gains = np.maximum(expected, 0) + TINY * items + TINY**2
    probabilities = gains / gains.sum(0)
    return expected + probabilities * (unlabelled_counts - expected.sum(0)), probabilities


def _combine_variances(
    total: Floats, own: Floats, pending: Floats, steps: Steps, rates: RateModel
) -> tuple[Floats, Floats | None]:
    """Add the rate model's covariance to `own`, and condition on each stratum's known total."""
    span_count, class_count, stratum_count = total.shape
    gains = np.maximum(total, 0) + TINY**2
    share = gains / gains.sum(1, keepdims=True)
    if rates.covariance is None:
        return own * (1 - 2 * share) + share**2 * own.sum(1, keepdims=True), None
    cell_count, block_count = class_count * stratum_count, len(rates.block_starts)
    index = steps.span * block_count + rates.index_blocks(steps.hours)
    recent = (pending * (steps.hours >= rates.block_starts[0])).reshape(cell_count, -1)
    by_block = np.array([np.bincount(index, row, span_count * block_count) for row in recent])
    by_block = by_block.reshape(cell_count, span_count, block_count)
    left = by_block @ rates.covariance.reshape(cell_count, block_count, -1)
    left = left.reshape(cell_count, span_count, cell_count, block_count)
    covariance = np.einsum("igjb,jgb->gij", left, by_block)
    covariance += own.reshape(span_count, -1, 1) * np.eye(cell_count)
    same_stratum = np.tile(np.eye(stratum_count), (class_count, class_count))
    conditioning = np.eye(cell_count) - share.reshape(span_count, -1, 1) * same_stratum
    covariance = conditioning @ covariance @ conditioning.transpose(0, 2, 1)
    return np.maximum(np.einsum("gii->gi", covariance), 0).reshape(total.shape), covariance
