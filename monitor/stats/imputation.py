"""Distributes a period's estimated matrix over score bins or other groups.

The estimator gives the number of unlabelled items in each cell. They are assigned to groups on the
assumption that, within a cell, the probability of having a label is independent of the group.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from monitor.stats.period import Period
from monitor.stats.period_cost import estimate_amounts
from monitor.stats.rates import Matrix, compute_ratio
from monitor.stats.sums import CellSums

_EM_ITERATIONS = 150
_NEIGHBOURS = 2  # on each side


class ImputedGroups(NamedTuple):
    """Arrays [group, actual, predicted]. Summed over groups, `weight` is the period's `best`."""

    weight: Matrix
    amount: Matrix


def impute_groups(period: Period, groups: CellSums, is_ordered: bool = False) -> ImputedGroups:
    """Impute unlabelled items by group. `groups` must partition the period's predictions.

    If `is_ordered`, as score bins are, neighbouring groups are taken to have similar class shares.
    """
    known = groups.known
    imputed = period.best - known.weight.sum(0)
    if np.allclose(imputed, 0, atol=1e-4):
        return ImputedGroups(known.weight, known.amount)
    missing_shares = _normalise(_estimate_missing(groups, np.maximum(imputed, 0), is_ordered))
    # Label corrections can also shrink or grow a cell that has no missing label.
    shares = np.where(
        (imputed > 0) & missing_shares.any(0), missing_shares, _normalise(known.weight + 1e-12)
    )
    imputed_amount = estimate_amounts(period) - known.amount.sum(0)
    return ImputedGroups(known.weight + shares * imputed, known.amount + shares * imputed_amount)


def impute_by_weighting(period: Period, groups: CellSums) -> ImputedGroups:
    """Impute by inverse-probability weighting, for multi-class cells too sparse for `fill`.

    The strata are the four cells of the positive class against the rest, because label delay is
    usually uniform within each.
    """
    known = groups.known
    is_positive = np.arange(len(period.best)) == period.model.positive_index
    stratum = (2 * is_positive[:, None] + is_positive).ravel()
    estimated, labelled = (
        np.bincount(stratum, matrix.ravel()) for matrix in (period.best, known.weight.sum(0))
    )
    factor = _divide_or_zero(estimated.astype(float), labelled.astype(float))[stratum].reshape(
        period.best.shape
    )
    return ImputedGroups(known.weight * factor, known.amount * factor)


def _estimate_missing(groups: CellSums, imputed: Matrix, is_ordered: bool) -> Matrix:
    """Return unlabelled weight [group, actual, predicted] by expectation-maximisation.

    `imputed` [actual, predicted] gives the class proportions of the unlabelled items over all
    groups.
    """
    known, unlabelled = groups.known.weight, groups.unlabelled.weight[:, None, :]
    missing = unlabelled * _normalise(imputed)
    target_totals = missing.sum(0)
    missing_probability = _divide_or_zero(target_totals, known.sum(0) + target_totals)  # by cell
    for _ in range(_EM_ITERATIONS):
        totals = _smooth_groups(known + missing) if is_ordered else known + missing
        missing = unlabelled * _normalise(totals * missing_probability, axis=1)
        missing_probability = _normalise(
            missing_probability * _divide_or_zero(target_totals, missing.sum(0))
        )
    return np.asarray(missing)


def _smooth_groups(weights: Matrix) -> Matrix:
    """Add to each group its neighbours. Otherwise noise inflates a class that is rare there."""
    padded = np.pad(weights, [(_NEIGHBOURS, _NEIGHBOURS), (0, 0), (0, 0)])
    return np.asarray(sliding_window_view(padded, 2 * _NEIGHBOURS + 1, axis=0).sum(-1))


def _normalise(weights: Matrix, axis: int = 0) -> Matrix:
    """Scale `weights` to sum to 1 along `axis`, or to 0 where their sum is 0."""
    return _divide_or_zero(weights, weights.sum(axis, keepdims=True))


def _divide_or_zero(numerator: Matrix, denominator: Matrix) -> Matrix:
    quotient = compute_ratio(numerator, denominator)
    return np.where(np.isnan(quotient), 0.0, quotient)
