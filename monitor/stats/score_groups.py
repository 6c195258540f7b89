"""A period's predictions by score bin and stratum, with the missing labels imputed.

The positive class is taken against the rest. Arrays are [group] or [class, group], where class 0
is negative and class 1 is positive. Groups are in ascending order of score bin.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from monitor.domain.timeline import Timeline
from monitor.stats.amount_rates import fit_amount_moments
from monitor.stats.arrays import TINY, Flags, Floats, Ints
from monitor.stats.imputation import impute_groups
from monitor.stats.nowcast.unobserved import UnobservedRange
from monitor.stats.period import Period
from monitor.stats.period_cost import estimate_amounts
from monitor.stats.rates import Matrix, compute_ratio
from monitor.stats.settling import get_stratum_indexes
from monitor.stats.sums import CellSums, Sums, sum_groups
from monitor.util.times import DAY


@dataclass(frozen=True)
class ScoreGroups:
    """One group for each pair of score bin and stratum that has predictions."""

    bins: Ints  # indexes into SCORE_EDGES
    strata: Ints  # indexes into `model.strata`
    is_flagged: Flags
    weight: Floats  # [class, group]
    amount: Floats  # [class, group]
    label_weight: Floats  # [class, group]: the weight that one labelled item stands for
    mean_amount: Floats  # [class, group]
    moment_ratio: Floats  # [class, group]: E[amount^2] / E[amount]^2
    unobserved: Floats  # the weight of the items whose outcome is never seen
    unobserved_positives: Floats  # [3, group]: the positives among them: low, point and high


def build_score_groups(
    period: Period, rows: pl.DataFrame, timeline: Timeline, ranges: Sequence[UnobservedRange] = ()
) -> ScoreGroups:
    """Group the period's `scores` rows. `ranges` are the scores whose outcomes are never seen."""
    model, stratum_count = period.model, len(period.model.strata)
    keys = rows["bin"].to_numpy() * stratum_count + get_stratum_indexes(model, rows)
    keys, group_indexes = np.unique(keys, return_inverse=True)
    sums = sum_groups(model, rows, timeline, DAY, group_indexes, len(keys))
    occupied = np.flatnonzero(sums.prediction_weights.sum(1) > 0)
    sums, (bins, strata) = sums[occupied], np.divmod(keys[occupied], stratum_count)
    is_flagged = np.array([one.predicted == model.positive_index for one in model.strata])[strata]

    shares, unobserved = np.zeros((3, len(bins))), np.zeros(len(bins))
    for one in ranges:
        inside = (strata == one.stratum) & (one.bins[0] <= bins) & (bins <= one.bins[-1])
        shares[0, inside], shares[2, inside] = one.low, one.high
        shares[1, inside] = np.interp(bins[inside], one.bins, one.shares)
        unobserved[inside] = sums.unlabelled.weight[inside].sum(1)
    filled = impute_groups(
        period, _assign_unobserved(period, sums, unobserved > 0, shares[1]), is_ordered=True
    )

    def split_classes(cells: Matrix) -> Floats:
        """Convert [group, actual, predicted] to [class, group]."""
        positives = cells[:, model.positive_index].sum(-1)
        return np.array([cells.sum((1, 2)) - positives, positives])

    weight, amount = map(split_classes, filled)
    is_reported = np.array([one.policy == "correct" for one in model.strata])[strata]
    for values, name in ((weight, "weight"), (amount, "amount")):
        labelled = split_classes(getattr(sums.known, name))
        totals = labelled.sum(0) + getattr(sums.unlabelled, name).sum(1)
        for correct in (0, 1):
            # Errors that are not reported, or not yet, have the scores of the reported ones.
            members = is_reported & (is_flagged == correct)
            if (reported := labelled[1 - correct, members]).any():
                errors = reported * values[1 - correct, members].sum() / reported.sum()
                values[1 - correct, members] = errors
                values[correct, members] = np.maximum(totals[members] - errors, 0)

    def sum_columns(values: Floats) -> Floats:
        """Convert [class, group] to [class, unflagged or flagged]."""
        return np.stack([values[:, ~is_flagged].sum(1), values[:, is_flagged].sum(1)], axis=1)

    known = Sums(*(sum_columns(split_classes(cells)) for cells in sums.known))
    observable = sum_columns(weight - unobserved * np.array([1 - shares[1], shares[1]]))
    item_weight = np.nan_to_num(compute_ratio(known.squares, known.weight), nan=1.0)
    label_weight = item_weight * np.maximum(observable / np.maximum(known.weight, item_weight), 1)
    mean_amount, moment_ratio = fit_amount_moments(*known)
    columns = is_flagged.astype(int)
    return ScoreGroups(
        bins,
        strata,
        is_flagged,
        weight,
        amount,
        label_weight[:, columns],
        np.where(weight > TINY, compute_ratio(amount, weight), mean_amount[:, columns]),
        moment_ratio[:, columns],
        unobserved,
        unobserved * shares,
    )


def _assign_unobserved(
    period: Period, sums: CellSums, is_unobserved: Flags, positive_shares: Floats
) -> CellSums:
    """Move the unlabelled items of the groups `is_unobserved` to their calibrated classes."""
    if not is_unobserved.any():
        return sums
    is_positive = np.arange(2) == period.model.positive_index
    count_shares = np.where(is_positive, positive_shares[:, None], 1 - positive_shares[:, None])
    count_shares = (count_shares * is_unobserved[:, None])[..., None]
    mean_amounts = np.nan_to_num(compute_ratio(estimate_amounts(period), period.best))
    amount_shares = count_shares * (mean_amounts + TINY)
    amount_shares /= np.maximum(amount_shares.sum(1, keepdims=True), TINY**2)
    known = sums.known._replace(
        weight=sums.known.weight + count_shares * sums.unlabelled.weight[:, None],
        amount=sums.known.amount + amount_shares * sums.unlabelled.amount[:, None],
    )
    return CellSums(known, Sums(*(part * ~is_unobserved[:, None] for part in sums.unlabelled)))
