"""Explains a change in one rate by slices, with the figures of each."""

from typing import Literal, NamedTuple

import numpy as np

from monitor.stats.arrays import TINY, Flags
from monitor.stats.intervals import Interval, compute_effective_size, compute_wilson_interval
from monitor.stats.slices.comparison import PeriodComparison
from monitor.stats.slices.conditions import Slice, mask_slice
from monitor.stats.slices.leaves import ChangeCounts, PeriodCounts
from monitor.stats.slices.rates import VOLUME, SliceRate
from monitor.stats.slices.search import (
    SIGNIFICANCE_LEVEL,
    FoundSlice,
    Scope,
    SearchResult,
    search_slices,
)
from monitor.stats.slices.significance import measure_slice

EXAMPLE_COUNT = 3
MIN_COMPLETENESS = 0.002  # with a smaller share of its labels in, a period's rate is not known

# "rate": the slice's own rate changed. "mix": its share of the traffic did. "weak": it is worse
# than the rest, whether or not it changed.
Cause = Literal["rate", "mix", "weak"]


class RateEstimate(NamedTuple):
    value: float
    interval: Interval  # 95%


class SliceFigures(NamedTuple):
    conditions: Slice
    cause: Cause
    p_value: float
    before: RateEstimate | None  # None if the slice had no items
    after: RateEstimate | None
    share: float | None  # of the overall change, at most 1; None for a weak slice
    amount: float | None  # the estimated amount of the additional errors; None for fewer errors
    prediction_weight: float  # in the examined period
    example_items: list[int]  # the `item` of its largest errors


class Explanation(NamedTuple):
    rate: SliceRate
    scope: Scope | Literal["unknown"]
    before: RateEstimate | None
    after: RateEstimate | None
    completeness: float  # the share of the examined period's labels that has arrived
    slices: list[SliceFigures]


def explain_change(
    comparison: PeriodComparison, rate: SliceRate, direction: int | None = None
) -> Explanation:
    """Find the slices in which `rate` rose (`direction` 1) or fell (-1).

    By default the direction is that of more errors, unless the overall rate clearly moved the
    other way. If no slice's own rate explains an overall change, a shift of traffic may.
    """
    counts = comparison.build_counts(rate)
    if not counts.is_comparable or comparison.compute_completeness(rate) < MIN_COMPLETENESS:
        return _build_explanation(comparison, rate, counts, None)
    if rate == VOLUME:
        counts = _convert_to_arrivals(comparison, counts)
    if direction is None:
        has_more_errors = not _has_risen(counts.swap_periods())
    else:
        has_more_errors = (direction > 0) != rate.is_odds
    searched = counts if has_more_errors else counts.swap_periods()
    result = search_slices(comparison.sample.columns, searched)
    cause: Cause = "rate" if result.slices and rate != VOLUME else "mix"
    if not result.slices and _has_risen(searched):
        result = search_slices(comparison.sample.columns, searched.convert_to_shares())
    slices = describe_slices(comparison, rate, searched, result.slices, cause, has_more_errors)
    return _build_explanation(comparison, rate, counts, result)._replace(slices=slices)


def find_weakest_slices(comparison: PeriodComparison, rate: SliceRate) -> Explanation:
    """Find the slices whose `rate` is worse than that of the rest, in the examined period."""
    counts = comparison.build_counts(rate)
    errors, errors_sq, total = counts.after
    if min(errors.sum(), total.sum()) <= 0:
        return _build_explanation(comparison, rate, counts, None)
    # The reference is the same traffic at the overall rate, with no sampling error to speak of.
    reference_total = 1000 * total
    shares = reference_total / total.sum()
    reference = PeriodCounts(errors.sum() * shares, errors_sq.sum() * shares, reference_total)
    searched = counts._replace(before=reference)
    result = search_slices(comparison.sample.columns, searched)
    slices = describe_slices(comparison, rate, searched, result.slices, "weak", True)
    return _build_explanation(comparison, rate, counts, result)._replace(slices=slices)


def estimate_rate(rate: SliceRate, counts: ChangeCounts, is_member: Flags) -> RateEstimate | None:
    """Return `rate` as shown for the rows `is_member` after; None if they have no total."""
    errors, errors_sq, total = (max(float(column @ is_member), 0) for column in counts.after)
    if rate == VOLUME:
        total = float(counts.after.errors.sum())
    others = total if rate.is_odds else max(total - errors, 0)
    if errors + others <= TINY:
        return None
    # With no error in the slice, one error would weigh as much as it does elsewhere.
    error_weight = counts.after.errors_sq.sum() / max(counts.after.errors.sum(), TINY)
    if errors > 0 and others > 0:
        others_sq = others * max(counts.after_dispersion, min(errors_sq / errors, 1))
        size = compute_effective_size(errors, others, errors_sq, others_sq)
    else:
        weight = errors_sq / errors if errors > 0 else error_weight
        size = (errors + others) / max(weight, counts.after_dispersion, TINY)
    proportion = (others if rate.is_odds else errors) / (errors + others)
    low, high = compute_wilson_interval(proportion, max(size, TINY))
    return RateEstimate(proportion * rate.scale, Interval(low * rate.scale, high * rate.scale))


def _has_risen(counts: ChangeCounts) -> bool:
    """Return whether the rate of all rows together rose, by a two-sided test."""
    overall, _ = measure_slice(counts, np.ones(len(counts.after.total), np.bool_))
    return overall.compute_p_value() < SIGNIFICANCE_LEVEL / 2


def _convert_to_arrivals(comparison: PeriodComparison, counts: ChangeCounts) -> ChangeCounts:
    """Return the counts of VOLUME as predictions per unit of time."""
    shares = counts.convert_to_shares()
    before, after = (
        part._replace(total=part.total / part.total.sum() * (end - start))
        for part, (start, end) in zip(
            shares.periods, (comparison.before, comparison.after), strict=True
        )
    )
    return ChangeCounts(before, after)


def _build_explanation(
    comparison: PeriodComparison, rate: SliceRate, counts: ChangeCounts, result: SearchResult | None
) -> Explanation:
    """Return the overall figures, without slices. A `result` of None means not known yet."""
    all_rows = np.ones(len(comparison.is_after), np.bool_)
    before = estimate_rate(rate, comparison.reference.build_counts(rate).swap_periods(), all_rows)
    after = result and estimate_rate(rate, counts, all_rows)
    scope = result.scope if result else "unknown"
    return Explanation(rate, scope, before, after, comparison.compute_completeness(rate), [])


def describe_slices(
    comparison: PeriodComparison,
    rate: SliceRate,
    searched: ChangeCounts,
    slices: list[FoundSlice],
    cause: Cause,
    has_more_errors: bool,
) -> list[SliceFigures]:
    """Return the figures of `slices`, found in `searched`. An error counts for its first slice."""
    if not slices:
        return []
    before, after = searched.periods
    overall_excess = (
        after.errors.sum() - before.errors.sum() / before.total.sum() * after.total.sum()
    )
    reference = comparison.reference.build_counts(rate).swap_periods()
    counts = comparison.build_counts(rate)
    amounts = comparison.build_counts(rate._replace(is_by_amount=True)).after.errors
    rows, figures = comparison.sample.rows, []
    is_remaining = np.ones(len(rows.time), np.bool_)
    for conditions, p_value, expected_share in slices:
        is_member = mask_slice(comparison.sample.columns, conditions)
        is_own = is_member & is_remaining
        is_remaining &= ~is_member
        excess = float(after.errors @ is_own) * (1 - expected_share)
        is_current = is_member & comparison.is_after
        figures.append(
            SliceFigures(
                conditions,
                cause,
                p_value,
                estimate_rate(rate, reference, is_member),
                estimate_rate(rate, counts, is_member),
                share=excess,
                amount=float(amounts @ is_own) * (1 - expected_share) if has_more_errors else None,
                prediction_weight=float(rows.weight @ (is_current & comparison.is_prediction)),
                example_items=_select_examples(comparison, counts.after, is_current),
            )
        )
    # Noise in the other rows may offset the slices, which then explain all of the change.
    total_excess = max(float(overall_excess), sum(found.share or 0 for found in figures), TINY)
    return [
        found._replace(share=None if cause == "weak" else (found.share or 0) / total_excess)
        for found in figures
    ]


def _select_examples(
    comparison: PeriodComparison, after: PeriodCounts, is_member: Flags
) -> list[int]:
    """Return the items with the largest amounts among the members that are errors on balance."""
    rows = comparison.sample.rows
    members = np.flatnonzero(is_member & (rows.item >= 0))
    items, first, inverse = np.unique(rows.item[members], return_index=True, return_inverse=True)
    is_error = np.bincount(inverse, after.errors[members]) > TINY
    amounts = np.abs(rows.amount * rows.inclusion)[members[first]]
    largest = np.argsort(-amounts[is_error], kind="stable")[:EXAMPLE_COUNT]
    return [int(item) for item in items[is_error][largest]]
