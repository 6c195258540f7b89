"""Selects the few slices that explain a rise in a rate."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from monitor.stats.arrays import Flags
from monitor.stats.slices.candidates import (
    Candidate,
    count_hypotheses,
    find_candidates,
    mask_candidate,
)
from monitor.stats.slices.conditions import BinnedField, FieldColumn, Slice
from monitor.stats.slices.leaves import ChangeCounts, Leaves
from monitor.stats.slices.significance import Excess, PartitionLikelihood

SIGNIFICANCE_LEVEL = 0.05  # the family-wise error rate of one search
MAX_SLICE_COUNT = 5
MIN_RELATIVE_EXCESS = 0.25  # of the largest slice's excess errors, for a further slice
MAX_RANGE_SHARE = 0.9  # of the leaves of a slice, that a further range condition may keep
CONDITION_PENALTY = 1.0  # the log-likelihood that each condition must add, as in the AIC

Scope = Literal["slices", "everywhere", "nowhere"]


class FoundSlice(NamedTuple):
    conditions: Slice
    p_value: float  # adjusted for every slice that could have been returned
    expected_share: float  # of its errors: those that its baseline rate accounts for


class SearchResult(NamedTuple):
    """`slices` is best first, and empty unless `scope` is "slices"."""

    scope: Scope
    slices: list[FoundSlice]


class _Selection(NamedTuple):
    candidate: Candidate
    is_member: Flags  # [leaf], without the leaves of earlier selections
    excess: Excess
    p_value: float


def search_slices(
    columns: Sequence[FieldColumn],
    counts: ChangeCounts,
    significance_level: float = SIGNIFICANCE_LEVEL,
    min_ratio: float = 1.0,
) -> SearchResult:
    """Find the slices whose rate rose by over `min_ratio`, beyond the rise of the other rows.

    `columns` and `counts` are over the same rows. If no slice differs from the rest, one is
    returned with a probability of at most `significance_level`.
    """
    if not counts.is_comparable or counts.after.errors.sum() <= 0:
        return SearchResult("nowhere", [])
    leaves = Leaves.from_counts(columns, counts)
    is_remaining = np.ones(len(leaves.observed), np.bool_)
    overall = Excess.from_leaves(leaves, is_remaining)
    selections: list[_Selection] = []
    while len(selections) < MAX_SLICE_COUNT and (
        best := _select_slice(leaves, is_remaining, significance_level, min_ratio)
    ):
        selections.append(best)
        is_remaining &= ~best.is_member
    slices = [
        FoundSlice(
            tuple(leaves.fields[field].decode_condition(index) for field, index in kept.candidate),
            kept.p_value,
            kept.excess.expected / kept.excess.observed,
        )
        for kept in _prune_selections(selections, Excess.from_leaves(leaves, is_remaining))
    ]
    if slices:
        return SearchResult("slices", slices)
    has_risen = overall.compute_p_value(min_ratio) < significance_level / 2  # two-sided
    return SearchResult("everywhere" if has_risen else "nowhere", [])


def _select_slice(
    leaves: Leaves, is_remaining: Flags, significance_level: float, min_ratio: float
) -> _Selection | None:
    """Return the significant slice of the remaining leaves that fits them best, if any."""
    leaves = leaves.exclude_leaves(~is_remaining)
    significant = []
    for candidate in find_candidates(leaves):
        is_member = mask_candidate(leaves.fields, candidate) & is_remaining
        excess, rest = (Excess.from_leaves(leaves, mask) for mask in (is_member, ~is_member))
        p_value = excess.compare_with(rest, min_ratio) * count_hypotheses(leaves.fields, candidate)
        if p_value < significance_level and (is_remaining & ~is_member).any():
            significant.append(_Selection(candidate, is_member, excess, p_value))
    significant = [one for one in significant if not _has_redundant_range(leaves, one, significant)]
    if not significant:
        return None
    likelihood = PartitionLikelihood(leaves)
    return max(
        significant,
        key=lambda selection: (
            likelihood.compute_log_likelihood(selection.is_member)
            - sum(_get_penalty(leaves.fields[field]) for field, _ in selection.candidate)
        ),
    )


def _has_redundant_range(leaves: Leaves, selection: _Selection, others: list[_Selection]) -> bool:
    """Return whether `selection` is one of `others` with a range that excludes few leaves."""
    return any(
        set(other.candidate) < set(selection.candidate)
        and all(
            leaves.fields[field].is_numeric
            for field, _ in set(selection.candidate) - set(other.candidate)
        )
        and selection.is_member.sum() > MAX_RANGE_SHARE * other.is_member.sum()
        for other in others
    )


def _get_penalty(field: BinnedField) -> float:
    """Return the log-likelihood that a condition on `field` must add; more for a range."""
    return math.log(len(field.first)) if field.is_numeric else CONDITION_PENALTY


def _prune_selections(selections: list[_Selection], rest: Excess) -> list[_Selection]:
    """Drop the minor slices, and those that are only the worst part of a general rise.

    A rise is general if, on a log scale, `rest` rose at least half as much as the slice.
    """
    distinct = [item for item in selections if item.excess.ratio > rest.ratio**2]
    excess_counts = [item.excess.observed - item.excess.expected for item in distinct]
    return [
        item
        for item, excess_count in zip(distinct, excess_counts, strict=True)
        if item is distinct[0] or excess_count >= MIN_RELATIVE_EXCESS * max(excess_counts)
    ]
