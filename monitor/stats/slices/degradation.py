"""The tests by which a degradation that is confined to one slice pages, and recovers."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincc, xlogy

from monitor.config import Model
from monitor.stats.arrays import TINY, Flags
from monitor.stats.slices.comparison import PeriodComparison
from monitor.stats.slices.conditions import mask_slice
from monitor.stats.slices.leaves import ChangeCounts, PeriodCounts
from monitor.stats.slices.rates import (
    AMOUNT_RECALL,
    ERROR_RATE,
    FLAG_RATE,
    FPR,
    LOSS_BPS,
    MISS_RATE,
    PRECISION,
    RECALL,
    SliceRate,
)
from monitor.stats.slices.search import FoundSlice, search_slices
from monitor.stats.slices.significance import measure_slice
from monitor.util.times import DAY, HOUR

# The level of each test that rules out a harmless cause. It applies to the few slices that have
# passed the search, so it needs no adjustment for multiplicity.
CONFIRMATION_LEVEL = 1e-3
RECOVERY_LEVEL = 0.01
BURST_HOURS = 12  # errors within this time may be one cluster, so a degradation must outlast it


class Degradation(NamedTuple):
    found: FoundSlice
    searched_rate: SliceRate
    worsened_rate: SliceRate  # recall, by count or amount, or FPR
    onset: int  # epoch seconds
    baseline_rate: float  # the slice's `searched_rate`, had it not changed
    baseline_ratio: float  # that over the rate of the other traffic


def get_searched_rates(model: Model) -> tuple[SliceRate, ...]:
    """Return the rates in which a degradation shows as more errors per prediction."""
    return (MISS_RATE, LOSS_BPS, FPR) if model.is_binary else (ERROR_RATE,)


def find_degradations(
    comparison: PeriodComparison, rate: SliceRate, significance_level: float
) -> list[Degradation]:
    """Return the slices in which `rate` rose, and no harmless cause accounts for it.

    The harmless causes are more positives, more labelling, a burst and the slice's usual noise.
    """
    min_ratio = 1 + comparison.model.verdict.smallest_change
    counts, columns = comparison.build_counts(rate), comparison.sample.columns
    degradations = []
    for found in search_slices(columns, counts, significance_level, min_ratio).slices:
        is_member = mask_slice(columns, found.conditions)
        null_ratio = min_ratio * _compute_coverage_ratio(comparison, rate, is_member)
        sustained = _inflate_variance(
            comparison, _remove_burst(comparison, counts, is_member), is_member
        )
        if _test_slice(sustained, is_member, null_ratio) < CONFIRMATION_LEVEL and (
            worsened_rate := _find_worsened_rate(comparison, rate, is_member, min_ratio)
        ):
            errors, _, total = (float(column @ is_member) for column in counts.after)
            baseline_rate = errors * found.expected_share / max(total, TINY)
            baseline_ratio = baseline_rate / _compute_rest_rate(counts, is_member)
            onset = _estimate_onset(comparison, counts, is_member, baseline_rate)
            degradations.append(
                Degradation(found, rate, worsened_rate, onset, baseline_rate, baseline_ratio)
            )
    return degradations


def has_recovered(
    counts: ChangeCounts,
    is_member: Flags,
    baseline_ratio: float,
    degraded_ratio: float,
    min_ratio: float,
) -> bool:
    """Return whether the slice is back within `min_ratio` of its baseline, relative to the rest.

    It must also be significantly below halfway, on a log scale, to `degraded_ratio` times that.
    """
    errors, errors_sq, total = (max(float(column @ is_member), 0) for column in counts.after)
    rest_errors, rest_errors_sq, _ = (float(column @ ~is_member) for column in counts.after)
    if rest_errors <= 0:
        return False
    expected = total * baseline_ratio * _compute_rest_rate(counts, is_member)
    dispersion = max(errors_sq / max(errors, TINY), rest_errors_sq / rest_errors)
    halfway = expected * max(math.sqrt(degraded_ratio), min_ratio)
    p_value = gammaincc(errors / dispersion + 1, halfway / dispersion)
    return bool(errors <= min_ratio * expected + dispersion and p_value < RECOVERY_LEVEL)


def _test_slice(counts: ChangeCounts, is_member: Flags, min_ratio: float) -> float:
    if not counts.is_comparable:
        return 1.0
    inside, rest = measure_slice(counts, is_member)
    return inside.compare_with(rest, min_ratio)


def _compute_rest_rate(counts: ChangeCounts, is_member: Flags) -> float:
    """Return the rate outside the slice after; without errors there, the overall rate before."""
    errors, _, total = (float(column @ ~is_member) for column in counts.after)
    if min(errors, total) <= 0:
        errors, _, total = (float(column.sum()) for column in counts.before)
    return max(errors, TINY) / max(total, TINY)


def _find_worsened_rate(
    comparison: PeriodComparison, rate: SliceRate, is_member: Flags, min_ratio: float
) -> SliceRate | None:
    """Return the model's rate that worsened in the slice; None if only its class mix changed."""
    if rate == FPR:
        # An unconfirmed flag may yet be confirmed, unless confirmations lag behind the flags.
        is_confirmed = not comparison.has_implied_errors(rate) or (
            _test_slice(_build_flag_odds(comparison), is_member, min_ratio) < CONFIRMATION_LEVEL
        )
        return FPR if is_confirmed else None
    recalls = [AMOUNT_RECALL if rate.is_by_amount else RECALL]
    if not comparison.model.is_binary:
        recalls = [RECALL._replace(class_index=i) for i in range(len(comparison.model.classes))]
    p_values = [_test_slice(comparison.build_counts(x), is_member, min_ratio) for x in recalls]
    is_confirmed = min(p_values) * len(recalls) < CONFIRMATION_LEVEL
    return recalls[int(np.argmin(p_values))] if is_confirmed else None


def _build_flag_odds(comparison: PeriodComparison) -> ChangeCounts:
    """Return the counts of flags per confirmed true positive."""
    return comparison.build_counts(PRECISION._replace(errors=FLAG_RATE.errors))


def _compute_coverage_ratio(
    comparison: PeriodComparison, rate: SliceRate, is_member: Flags
) -> float:
    """Return the factor, at least 1, by which more of the slice's items get a label than before."""
    coverage = comparison.build_coverage_counts(rate)
    if not coverage.is_comparable:
        return 1.0
    inside, rest = measure_slice(coverage, is_member)
    return max(inside.ratio / rest.ratio, 1)


def _remove_burst(
    comparison: PeriodComparison, counts: ChangeCounts, is_member: Flags
) -> ChangeCounts:
    """Return `counts` without the BURST_HOURS in which the slice has the most errors."""
    hours = np.maximum(comparison.sample.rows.time - comparison.after[0], 0) // HOUR
    hourly_errors = np.bincount(hours, counts.after.errors * is_member)
    last_hour = np.convolve(hourly_errors, np.ones(BURST_HOURS)).argmax()
    is_kept = (hours > last_hour) | (hours <= last_hour - BURST_HOURS)
    return counts._replace(after=PeriodCounts(*(column * is_kept for column in counts.after)))


def _inflate_variance(
    comparison: PeriodComparison, counts: ChangeCounts, is_member: Flags
) -> ChangeCounts:
    """Scale the variances by the Pearson dispersion of the slice's daily errors before."""
    days = (comparison.sample.rows.time - comparison.before[0]) // DAY
    errors, errors_sq, total = (np.bincount(days, column * is_member) for column in counts.before)
    is_active = total > 0
    if is_active.sum() < 2 or errors_sq.sum() <= 0:
        return counts
    residuals = errors - total * errors.sum() / total.sum()
    degrees_of_freedom_ratio = 1 - np.square(total / total.sum()).sum()
    dispersion = max(
        residuals @ residuals / errors_sq.sum() / max(degrees_of_freedom_ratio, TINY), 1
    )
    before, after = (x._replace(errors_sq=x.errors_sq * dispersion) for x in counts.periods)
    return counts._replace(before=before, after=after)


def _estimate_onset(
    comparison: PeriodComparison, counts: ChangeCounts, is_member: Flags, baseline_rate: float
) -> int:
    """Return the hour, in epoch seconds, from which the slice's errors most exceed its baseline."""
    hours = np.maximum(comparison.sample.rows.time - comparison.after[0], 0) // HOUR
    errors, total = (
        np.maximum(np.bincount(hours, column * is_member)[::-1].cumsum()[::-1], TINY)
        for column in (counts.after.errors, counts.after.total)
    )
    expected = np.maximum(total * baseline_rate, TINY)
    log_ratios = np.where(
        errors > expected, xlogy(errors, errors / expected) - errors + expected, 0
    )
    return comparison.after[0] + HOUR * int(len(errors) - 1 - log_ratios[::-1].argmax())
