"""Turns a sample into the counts of a rate in two periods, compared at equal label age.

The reference period is older, so more of its labels are in. Each of them is weighted by the share
of the examined period that is old enough to have had a label with that delay. Both periods are then
scaled to final counts by one delay curve for each cell, a Nelson-Aalen estimate from the reference.
"""

from functools import cached_property

import numpy as np

from monitor.config import Model
from monitor.domain.counts import ALL_PREDICTIONS
from monitor.stats.arrays import TINY, Flags, Floats, Ints
from monitor.stats.slices.leaves import ChangeCounts, PeriodCounts
from monitor.stats.slices.rates import EVERY_CLASS, SliceRate
from monitor.stats.slices.sample import ItemSample, Span
from monitor.util.times import HOUR

# Flags are reviewed if at least this share of the unconfirmed ones gets a negative label. Only
# labelled false positives then count, because an unlabelled flag may be waiting for its review.
MIN_REVIEWED_SHARE = 0.05
MIN_HOLDOUT_SHARE = 0.9  # of a stratum's label weight, from weighted items, if it has a hold-out
MAX_MATURITY_RATIO = 4.0  # bounds the weight of a label that came very early for its cell

_FALLBACK_WEIGHT = 1e-6  # of the examined period in a delay curve; it decides only if alone


class PeriodComparison:
    """The rows of two periods as known before `as_of`; `before` ends no later than `after` starts.

    Without `is_equal_age`, the reference keeps all its labels, which estimates its own rates best.
    """

    def __init__(
        self,
        model: Model,
        sample: ItemSample,
        before: Span,
        after: Span,
        as_of: int,
        is_equal_age: bool = True,
    ) -> None:
        self.model, self.before, self.after, self.as_of = model, before, after, as_of
        self.sample = _remove_represented(model, sample.select_known([before, after], as_of))
        rows = self.sample.rows
        self.is_after = rows.time >= after[0]
        self.is_prediction = rows.actual == ALL_PREDICTIONS
        self._predicted = np.array([stratum.predicted for stratum in model.strata])
        # Arrays by cell are [stratum, column]; column 0 is for predictions, then one per class.
        self._shape = len(model.strata), len(model.classes) + 1
        self._cell = rows.stratum * self._shape[1] + rows.actual + 1
        hours, oldest_hour = rows.time // HOUR, before[0] // HOUR
        age_count = max(min(-(-as_of // HOUR) - oldest_hour, model.retention_seconds // HOUR), 1)
        self._age = np.clip(-(-as_of // HOUR) - hours - 1, 0, age_count - 1)
        delay = np.clip(rows.known // HOUR - hours, 0, age_count - 1)

        # [period, cell, hour]: predictions by age, and labels by delay.
        index = self.is_after * self._shape[0] * self._shape[1] + self._cell
        index = index * age_count + np.where(self.is_prediction, self._age, delay)
        sums = np.bincount(index, rows.weight, 2 * self._shape[0] * self._shape[1] * age_count)
        sums = sums.reshape(2, *self._shape, age_count)
        at_risk = np.maximum(sums[:, :, :1, ::-1].cumsum(-1)[..., ::-1], 0)
        pooled, pooled_at_risk = (x[0] + _FALLBACK_WEIGHT * x[1] for x in (sums, at_risk))
        hazard = pooled / np.maximum(pooled_at_risk, TINY)
        self._curves = np.maximum(hazard.cumsum(-1), 0)  # labels per prediction, by age
        self._curves[:, 0] = 1
        self._predictions = at_risk[:, :, 0, 0]  # [period, stratum]

        censoring = np.ones((2, age_count))
        if is_equal_age:
            after_at_risk = at_risk[1].sum((0, 1))
            censoring[0] = after_at_risk / max(after_at_risk[0], TINY)
        survival = at_risk / np.maximum(at_risk[..., :1], TINY) * censoring[:, None, None]
        final = np.maximum(self._curves[..., -1], TINY**2)
        self._completeness = np.maximum((hazard * survival).sum(-1) / final, 0)
        self._completeness[..., 0] = 1
        labels = (sums * censoring[:, None, None]).sum(-1)
        scales = self._compute_label_scales(labels)[self.is_after.astype(int), self._cell]
        self._scale = np.where(self.is_prediction | self.is_after, 1, censoring[0, delay]) * scales

    @cached_property
    def reference(self) -> "PeriodComparison":
        """The same rows, with every label of the reference period."""
        return PeriodComparison(self.model, self.sample, self.before, self.after, self.as_of, False)

    def build_counts(self, rate: SliceRate) -> ChangeCounts:
        """Return the estimated final counts of `rate` by row.

        In the examined period a row's total is scaled by how complete the errors are at its age,
        so that a slice is not judged by whether its items are older or newer than the others.
        """
        rows = self.sample.rows
        error_terms, total_terms = self._get_coefficients(rate)
        if not rate.is_odds:
            # Subtracting scaled-up labels could cancel a small slice's total; subtract their mean.
            subtracted = np.minimum(total_terms, 0)
            total_terms -= subtracted
            total_terms[:, 0] += (subtracted * self._class_shares).sum(1)
        is_error_cell = error_terms != 0
        is_error_cell[:, 0] = False
        maturity = np.ones(len(rows.time))
        if (curve := self._pool_maturity(is_error_cell)) is not None:
            maturity = np.where(self.is_after, curve[self._age], 1)
        # A label row already has the maturity of its own cell.
        relative_curves = self._curves / np.maximum(self._get_labelled_shares(), TINY)[..., None]
        own = relative_curves.reshape(-1, relative_curves.shape[-1])[self._cell, self._age]
        adjustment = np.minimum(maturity / np.maximum(own, TINY), MAX_MATURITY_RATIO)
        is_unadjusted = ~self.is_after | is_error_cell.ravel()[self._cell]
        factor = np.where(
            self.is_prediction, maturity, self._scale * np.where(is_unadjusted, 1, adjustment)
        )
        values, squares = (
            (rows.amount, rows.amount_sq) if rate.is_by_amount else (rows.weight, rows.weight_sq)
        )

        def sum_terms(coefficients: Floats) -> tuple[Floats, Floats]:
            term = coefficients.ravel()[self._cell] * factor
            # A label adds to its prediction's term, and the item's variance is that of their sum.
            base = coefficients[rows.stratum, 0] * maturity * ~self.is_prediction
            return term * values, term * (term + 2 * base) * squares

        (errors, errors_sq), (total, total_sq) = sum_terms(error_terms), sum_terms(total_terms)
        total_variance = total_sq if rate.is_odds else total_sq * (1 - rows.inclusion)
        before, after = (
            PeriodCounts(errors * mask, errors_sq * mask, total * mask)
            for mask in (~self.is_after, self.is_after)
        )
        before_dispersion, after_dispersion = (
            max(float(total_variance @ mask), 0) / max(float(total @ mask), TINY)
            for mask in (~self.is_after, self.is_after)
        )
        amounts = np.abs(rows.amount) / np.maximum(np.abs(rows.weight), TINY)
        return ChangeCounts(
            before,
            after,
            before_dispersion,
            after_dispersion,
            amounts if rate.is_by_amount else None,
        )

    def build_coverage_counts(self, rate: SliceRate) -> ChangeCounts:
        """Return labels per prediction, in the strata whose errors come from a sample of labels."""
        rows = self.sample.rows
        error_terms, _ = self._get_coefficients(rate)
        is_included = (self._is_missing_at_random & error_terms.any(1))[rows.stratum]
        labels = rows.weight * self._scale * (is_included & ~self.is_prediction)
        total = rows.weight * (is_included & self.is_prediction)
        before, after = (
            PeriodCounts(labels * mask, labels**2 * mask, total * mask)
            for mask in (~self.is_after, self.is_after)
        )
        return ChangeCounts(before, after)

    def compute_completeness(self, rate: SliceRate) -> float:
        """Return the share of the labels behind `rate` that the examined period has so far."""
        is_used = self._get_coefficients(rate)[0] != 0
        is_used[:, 0] = False
        final = (self._curves[..., -1] * self._predictions[1, :, None])[is_used]
        return float(final @ self._completeness[1][is_used] / final.sum()) if final.any() else 1.0

    def has_implied_errors(self, rate: SliceRate) -> bool:
        """Return whether the errors of `rate` include predictions that merely have no label."""
        is_implied = self._get_coefficients(rate)[0][:, 0] != 0
        return bool(self._predictions[1, is_implied].any())

    def _compute_label_scales(self, labels: Floats) -> Floats:
        """Return [period, flat cell], the final items for each label; set the default classes.

        `labels` is [period, stratum, column]. A stratum's default class is the one that is counted
        as its predictions minus the other classes.
        """
        model, final = self.model, self._curves[:, 1:, -1]
        policies = np.array([stratum.policy for stratum in model.strata])
        is_negative = policies == "negative"
        if model.is_binary:
            unconfirmed = np.maximum(1 - final[:, model.positive_index], TINY)
            is_reviewed = final[:, model.negative_index] >= MIN_REVIEWED_SHARE * unconfirmed
            is_negative &= ~(is_reviewed & (self._predicted == model.positive_index))
        self._default_classes = np.where(is_negative, model.negative_index, self._predicted)
        self._is_missing_at_random = ~is_negative & (policies != "correct")
        self._is_missing_at_random &= (policies != "unobserved") | _find_holdouts(
            model, self.sample
        )
        scales = np.where(self._completeness > TINY, 1 / np.maximum(self._completeness, TINY), 0)
        coverage = (labels * scales)[..., 1:].sum(-1) / np.maximum(self._predictions, TINY)
        reported_shares = np.array([stratum.reported_share for stratum in model.strata])
        coverage = np.where(self._is_missing_at_random, coverage, reported_shares)
        scales[..., 1:] /= np.maximum(coverage, TINY)[..., None]
        self._class_shares = labels[0] * scales[0] / np.maximum(self._predictions[0, :, None], TINY)
        return scales.reshape(2, -1)

    def _get_coefficients(self, rate: SliceRate) -> tuple[Floats, Floats]:
        """Return [stratum, column]: what one row adds to the errors, and to the total."""
        classes = np.arange(len(self.model.classes))[None]
        class_index = self.model.positive_index if rate.class_index is None else rate.class_index
        subject = classes if class_index == EVERY_CLASS else np.array(class_index)
        is_predicted, is_actual = self._predicted[:, None] == subject, classes == subject

        def convert_cells(is_selected: Flags) -> Floats:
            default = is_selected[np.arange(len(is_selected)), self._default_classes][:, None]
            return np.hstack([default, is_selected - default.astype(float)])

        errors, total = (select(is_predicted, is_actual) for select in (rate.errors, rate.total))
        return convert_cells(errors), convert_cells(total)

    def _get_labelled_shares(self) -> Floats:
        """Return [stratum, column]: the labels per prediction expected so far, after."""
        return np.asarray(self._curves[..., -1] * self._completeness[1])

    def _pool_maturity(self, is_selected: Flags) -> Floats | None:
        """Return, by age, the selected cells' labels relative to the examined period's mean."""
        weights = np.broadcast_to(self._predictions[1, :, None], self._shape)[is_selected]
        mean = weights @ self._get_labelled_shares()[is_selected]
        return weights @ self._curves[is_selected] / mean if mean > TINY else None


def _mask_weighted(sample: ItemSample) -> Flags:
    """Return whether each row's logged weight is above 1."""
    rows = sample.rows
    return np.asarray(np.abs(rows.weight_sq) * rows.inclusion > 1.001 * np.abs(rows.weight))


def _find_holdouts(model: Model, sample: ItemSample) -> Flags:
    """Return whether each stratum's labels come from a weighted hold-out."""
    rows = sample.rows
    labels = rows.weight * (rows.actual != ALL_PREDICTIONS)
    total, weighted = (
        np.bincount(rows.stratum, weights, len(model.strata))
        for weights in (labels, labels * _mask_weighted(sample))
    )
    may_have = [stratum.policy in ("unknown", "unobserved") for stratum in model.strata]
    return np.asarray((weighted > MIN_HOLDOUT_SHARE * total) & may_have)


def _remove_represented(model: Model, sample: ItemSample) -> ItemSample:
    """Drop the unweighted items that a hold-out stands for."""
    is_weighted = _mask_weighted(sample)
    if not is_weighted.any():
        return sample
    strata: Ints = sample.rows.stratum
    return sample.take_rows(is_weighted | ~_find_holdouts(model, sample)[strata])
