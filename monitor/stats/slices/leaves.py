"""Counts by leaf (a combination of bins of all fields), and the errors expected of each leaf."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from monitor.stats.arrays import TINY, Flags, Floats, Ints
from monitor.stats.slices.conditions import BinnedField, FieldColumn

# The shape of the gamma prior on a baseline rate, in errors. A value that was never seen may differ
# from the overall rate with a coefficient of variation of 1 / sqrt(shape), which is 50%.
PRIOR_ERROR_COUNT = 4.0

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class PeriodCounts(NamedTuple):
    """One period's counts by row. A rate is sum(`errors`) / sum(`total`).

    `errors_sq` is the variance of `errors`: the sum of the squared weights or amounts of the
    errors, and so equal to `errors` for plain counts.
    """

    errors: Floats
    errors_sq: Floats
    total: Floats


class ChangeCounts(NamedTuple):
    """The counts of the reference period and of the examined one, over the same rows.

    The dispersions are the variance-to-mean ratios of each period's totals: 0 if they are exact,
    and about the weight of one row if they are a sample, or random events such as true positives.
    """

    before: PeriodCounts
    after: PeriodCounts
    before_dispersion: float = 0.0
    after_dispersion: float = 0.0
    amounts: Floats | None = None  # for a rate by amount, that of one item of each row

    @property
    def periods(self) -> tuple[PeriodCounts, PeriodCounts]:
        return self.before, self.after

    @property
    def is_comparable(self) -> bool:
        """Whether both periods have a positive total."""
        return all(part.total.sum() > 0 for part in self.periods)

    def swap_periods(self) -> "ChangeCounts":
        """Return the counts in which a fall is a rise."""
        dispersions = self.after_dispersion, self.before_dispersion
        return ChangeCounts(self.after, self.before, *dispersions, self.amounts)

    def convert_to_shares(self) -> "ChangeCounts":
        """Return the counts in which a row's rate is its errors per unit of the period's total.

        A slice then rises whenever it has more errors, even if only because it has more traffic.
        """
        pooled = self.before.total + self.after.total
        shares = pooled / max(pooled.sum(), TINY)
        before, after = (part._replace(total=shares * part.total.sum()) for part in self.periods)
        return ChangeCounts(before, after, amounts=self.amounts)


@dataclass(frozen=True)
class Leaves:
    """Arrays by leaf. Errors are in units of a typical error, so that they are about Poisson."""

    fields: list[BinnedField]
    observed: Floats  # errors after
    observed_sq: Floats
    expected: Floats  # errors after, had the leaf kept its baseline rate
    baseline: Floats  # errors before
    baseline_sq: Floats
    fitted: Floats  # errors before, at the leaf's baseline rate
    dispersion: Floats  # the size of one error after, at least 1
    min_dispersion: float  # the typical error after, if that is below 1
    expected_dispersion: float  # the variance-to-mean ratio of `expected`
    fitted_dispersion: float

    @classmethod
    def from_counts(cls, columns: Sequence[FieldColumn], counts: ChangeCounts) -> Self:
        """Aggregate `counts` by leaf and fit the baseline. Both periods need a positive total."""
        fields = [BinnedField.from_column(column, counts.after.errors > 0) for column in columns]
        keys = np.zeros(len(counts.after.errors), np.uint64)
        for field in fields:
            keys = (keys + field.codes.astype(np.uint64)) * _HASH_MULTIPLIER
        unique_keys, leaf_of_row = np.unique(keys, return_inverse=True)
        row_of_leaf = np.empty(len(unique_keys), np.intp)
        row_of_leaf[leaf_of_row] = np.arange(len(keys))
        fields = [replace(field, codes=field.codes[row_of_leaf]) for field in fields]
        before, after = (
            PeriodCounts(*(np.bincount(leaf_of_row, column).astype(float) for column in part))
            for part in counts.periods
        )
        unit = _compute_error_unit(before, after)
        baseline = before.errors / unit
        overall_rate = max(baseline.sum(), 0.5) / before.total.sum()
        rates = _fit_baseline_rates(fields, baseline, before.total, overall_rate)
        return cls(
            fields,
            observed=after.errors / unit,
            observed_sq=after.errors_sq / unit**2,
            expected=rates * after.total,
            baseline=baseline,
            baseline_sq=before.errors_sq / unit**2,
            fitted=rates * before.total,
            dispersion=_compute_dispersion(counts, leaf_of_row, after, unit),
            min_dispersion=min(_compute_error_unit(after, before) / unit, 1),
            expected_dispersion=overall_rate * counts.after_dispersion,
            fitted_dispersion=overall_rate * counts.before_dispersion,
        )

    def exclude_leaves(self, is_excluded: Flags) -> "Leaves":
        """Return the leaves with the counts of the excluded ones set to zero."""
        names = "observed", "observed_sq", "expected", "baseline", "baseline_sq", "fitted"
        return replace(self, **{name: getattr(self, name) * ~is_excluded for name in names})


def compute_effect(observed: Floats, fitted: Floats) -> Floats:
    """Return the posterior mean of `observed` / `fitted` errors under the gamma prior."""
    return (np.maximum(observed, 0) + PRIOR_ERROR_COUNT) / (
        np.maximum(fitted, 0) + PRIOR_ERROR_COUNT
    )


def _compute_dispersion(
    counts: ChangeCounts, leaf_of_row: Ints, after: PeriodCounts, unit: float
) -> Floats:
    """Return each leaf's error size in `unit`: as observed, and at least as its amounts suggest."""
    observed = (
        np.where(after.errors > 0, after.errors_sq / np.maximum(after.errors, TINY), 0) / unit
    )
    expected = np.full(len(observed), np.median(observed[observed > 0]) if observed.any() else 1)
    if counts.amounts is not None:
        totals = np.abs(counts.after.total)
        sizes = np.bincount(leaf_of_row, totals * counts.amounts) / np.maximum(
            np.bincount(leaf_of_row, totals), TINY
        )
        expected *= sizes / np.median(sizes[sizes > 0]) if sizes.any() else 1
    return np.asarray(np.maximum(np.maximum(observed, expected), 1))


def _compute_error_unit(period: PeriodCounts, fallback: PeriodCounts) -> float:
    """Return the variance-to-mean ratio of the errors of `period`, or else of `fallback`."""
    reference = period if period.errors.sum() > 0 else fallback
    return max(float(reference.errors_sq.sum() / max(reference.errors.sum(), TINY)), TINY)


def _fit_baseline_rates(
    fields: Sequence[BinnedField], errors: Floats, total: Floats, overall_rate: float
) -> Floats:
    """Return each leaf's rate: its own, shrunk towards a log-linear model of main effects.

    The effects come from one pass of iterative proportional fitting, each with the gamma prior.
    """

    rates = np.full(len(errors), overall_rate)
    for field in sorted(fields, key=lambda field: len(field.bin_keys)):
        sums = (
            np.bincount(field.codes, column).astype(float) for column in (errors, rates * total)
        )
        rates *= compute_effect(*sums)[field.codes]
    return np.asarray(rates * compute_effect(errors, rates * total))
