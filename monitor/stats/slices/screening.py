"""A cheap first test, on the errors alone, of whether a full slice search can find anything."""

import math
from collections.abc import Callable

import numpy as np

from monitor.config import Model
from monitor.domain.counts import ALL_PREDICTIONS
from monitor.stats.slices.candidates import Scanner, count_hypotheses
from monitor.stats.slices.comparison import MIN_REVIEWED_SHARE
from monitor.stats.slices.leaves import ChangeCounts, Leaves, PeriodCounts
from monitor.stats.slices.rates import FPR, SliceRate
from monitor.stats.slices.sample import ItemSample, Span

# Log-likelihood ratios. A page needs over 10 on top of the log of the number of hypotheses, so
# these leave a wide margin for what the totals add.
MIN_SCORE = 5.0
MIN_ADJUSTED_SCORES = {1: 1.0, 2: 4.0, 3: 4.0}  # by the number of fields
MAX_JOINED_FIELDS = 4  # bounds the work


class ErrorScreen:
    """Keeps the error rows of a sample, for tests at many times."""

    def __init__(self, model: Model, sample: ItemSample) -> None:
        rows = sample.rows
        predicted = np.array([stratum.predicted for stratum in model.strata])[rows.stratum]
        is_label = rows.actual != ALL_PREDICTIONS
        is_wrong = is_label & (rows.actual != predicted)
        is_flagged = (predicted == model.positive_index) & model.is_binary
        is_presumed = np.array([stratum.policy == "negative" for stratum in model.strata])
        self._misses = sample.take_rows(is_wrong & ~is_flagged)
        self._false_positives = sample.take_rows(is_wrong & is_flagged)
        self._presumed_flags = sample.take_rows(~is_label & is_flagged & is_presumed[rows.stratum])

    def has_concentration(
        self,
        rate: SliceRate,
        before: Span,
        after: Span,
        select: Callable[[ItemSample], ItemSample] = lambda errors: errors,
    ) -> bool:
        """Return whether some slice has a larger share of the errors after than before.

        `select` returns those of the errors that are to be tested.
        """
        spans, as_of = [before, after], after[1]
        errors = (self._false_positives if rate == FPR else self._misses).select_known(spans, as_of)
        if rate == FPR:  # without reviews, any flag may be a false positive
            flags = self._presumed_flags.select_known(spans, as_of)
            if errors.rows.weight.sum() < MIN_REVIEWED_SHARE * flags.rows.weight.sum():
                errors = flags
        errors = select(errors)
        rows = errors.rows
        values, squares = (
            (rows.amount, rows.amount_sq) if rate.is_by_amount else (rows.weight, rows.weight_sq)
        )
        is_after = rows.time >= after[0]
        if values @ is_after <= 0 or values.sum() <= 0:
            return False
        share = float(values @ is_after / values.sum())
        pooled = PeriodCounts(values, squares, values)
        recent = PeriodCounts(values * is_after, squares * is_after, values * share)
        leaves = Leaves.from_counts(errors.columns, ChangeCounts(pooled, recent))
        # The errors after are a binomial part of all, whose variance is 1 - share of a Poisson's.
        variance_factor = 1 - share
        return variance_factor <= 0 or any(
            score / variance_factor
            > MIN_ADJUSTED_SCORES[len(candidate)]
            + math.log(count_hypotheses(leaves.fields, candidate))
            for score, candidate in Scanner(leaves).scan_field_sets(
                MIN_SCORE * variance_factor, MAX_JOINED_FIELDS
            )
        )
