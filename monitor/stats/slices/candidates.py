"""The vectorised pass over all conjunctions of up to three fields, which yields a shortlist."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np
from scipy.special import xlogy

from monitor.stats.arrays import TINY, Flags, Floats, Ints
from monitor.stats.slices.conditions import BinnedField
from monitor.stats.slices.leaves import Leaves, compute_effect

MAX_FIELD_COUNT = 3  # in one slice
# The negative binomial shape of one leaf's errors around their mean. However large a leaf is, it
# weighs no more than this many errors, so one leaf does not decide the extent of a slice.
LEAF_SHAPE = 4.0

# These bound the work only. Every condition is scored alone; by the number of fields in a
# conjunction, this many of each field's conditions take part, which gives up to 8,100 cells.
_MAX_CONDITIONS = {2: 90, 3: 20}
_SHORTLIST_SIZE = 16

Candidate = tuple[tuple[int, int], ...]  # (field index, condition index), ascending


def mask_candidate(fields: Sequence[BinnedField], candidate: Candidate) -> Flags:
    """Return whether each leaf is in `candidate`."""
    masks = [fields[field].mask_rows(condition) for field, condition in candidate]
    return np.asarray(np.logical_and.reduce(masks))


def count_hypotheses(fields: Sequence[BinnedField], candidate: Candidate) -> float:
    """Return the Bonferroni factor of `candidate`; over all candidates the reciprocals sum to 1.

    The error rate is split evenly by number of fields, then by set of fields, then by slice.
    """
    tested = [fields[field] for field, _ in candidate]
    value_count = math.prod(len(field.first) for field in tested if not field.is_numeric)
    range_count = math.prod(len(field.first) for field in tested if field.is_numeric)
    field_set_count = min(len(fields), MAX_FIELD_COUNT) * math.comb(len(fields), len(tested))
    return float(field_set_count * min(value_count, len(fields[0].codes)) * range_count)


def find_candidates(leaves: Leaves) -> list[Candidate]:
    """Return the best candidates and their generalisations."""
    # The quasi-likelihood weights of a negative binomial, at the mean of observed and expected.
    means = (np.abs(leaves.observed) + np.abs(leaves.expected)) / (2 * leaves.dispersion)
    weights = 1 / (1 + means / LEAF_SHAPE)
    scanner = Scanner(leaves, weights)
    ranked = sorted(scanner.scan_field_sets(min_score=1), key=lambda pair: -pair[0])
    shortlist = [scanner.refine_ranges(candidate) for _, candidate in ranked[:_SHORTLIST_SIZE]]
    subsets = (
        subset
        for size in range(1, MAX_FIELD_COUNT + 1)
        for candidate in shortlist
        for subset in combinations(candidate, size)
    )
    return list(dict.fromkeys(subsets))


class Scanner:
    """Scores conjunctions from sums over their leaves, each multiplied by its `weights`.

    The score is the log-likelihood ratio of the Poisson scan statistic (Kulldorff, 1997).
    """

    def __init__(self, leaves: Leaves, weights: Floats | float = 1.0) -> None:
        self._fields, self._expected_dispersion = leaves.fields, leaves.expected_dispersion
        columns = leaves.observed, leaves.observed_sq, leaves.expected
        self._columns = [weights * column for column in (*columns, leaves.baseline, leaves.fitted)]
        self._nonzero_rows = [np.flatnonzero(column) for column in self._columns]
        self._nonzero_values = [column[column != 0] for column in self._columns]
        self._totals = np.array([column.sum() for column in self._columns[:3]])[:, None]

    def scan_field_sets(
        self, min_score: float, max_joined_fields: int | None = None
    ) -> Iterator[tuple[float, Candidate]]:
        """Yield (score, candidate) for the three best candidates of each set of fields.

        With `max_joined_fields`, only that many fields, the best alone, form conjunctions.
        """
        rankings, best_scores = [], []
        for index, field in enumerate(self._fields):
            conditions = np.arange(len(field.first))
            bin_sums = self._sum_by_cell(field.codes, len(field.bin_keys))
            sums = field.sum_by_condition(bin_sums, conditions, 1)
            scores = self._compute_scores(sums)
            yield from _select_best(scores, {index: conditions}, min_score)
            best_scores.append(scores.max())
            rankings.append(_rank_conditions(scores, sums[0]))
        joined = sorted(np.argsort(best_scores)[::-1][:max_joined_fields].tolist())
        for size in range(2, min(len(joined), MAX_FIELD_COUNT) + 1):
            selections = [ranking[: _MAX_CONDITIONS[size]] for ranking in rankings]
            encodings = [*map(_compact_codes, self._fields, selections)]
            for indexes in combinations(joined, size):
                codes, shape = zip(*(encodings[index] for index in indexes), strict=True)
                cells = codes[0]
                for field_codes, bin_count in zip(codes[1:], shape[1:], strict=True):
                    cells = cells * bin_count + field_codes
                sums = self._sum_by_cell(cells, math.prod(shape)).reshape(-1, *shape)
                for axis, index in enumerate(indexes, 1):
                    field, selected = self._fields[index], selections[index]
                    conditions = selected if field.is_numeric else np.arange(len(selected))
                    sums = field.sum_by_condition(sums, conditions, axis)
                axes = {index: selections[index] for index in indexes}
                yield from _select_best(self._compute_scores(sums), axes, min_score)

    def refine_ranges(self, candidate: Candidate) -> Candidate:
        """Return `candidate` with each numeric range the best one given the other conditions."""
        conditions = dict(candidate)
        for index in conditions:
            if (field := self._fields[index]).is_numeric and len(conditions) > 1:
                others = tuple(pair for pair in conditions.items() if pair[0] != index)
                bin_count = len(field.bin_keys)
                cells = np.where(mask_candidate(self._fields, others), field.codes, bin_count)
                bin_sums = self._sum_by_cell(cells, bin_count + 1)
                sums = field.sum_by_condition(bin_sums, np.arange(len(field.first)), 1)
                conditions[index] = int(self._compute_scores(sums).argmax())
        return tuple(conditions.items())

    def _sum_by_cell(self, cells: Ints, cell_count: int) -> Floats:
        """Return the sums as [column, cell], given each leaf's cell."""
        columns = zip(self._nonzero_rows, self._nonzero_values, strict=True)
        sums = [np.bincount(cells.take(rows), values, cell_count) for rows, values in columns]
        return np.array(sums, np.float64)

    def _compute_scores(self, sums: Floats) -> Floats:
        """Return the score of each cell of `sums` [column, ...]; 0 where the rate did not rise."""
        scores, has_errors = np.zeros(sums.shape[1:]), sums[0] > 0
        sums = sums[:, has_errors]
        rest = np.maximum(self._totals - sums[:3], 0) + 1
        sums[2] = (np.maximum(sums[2], TINY) + self._expected_dispersion) * compute_effect(
            *sums[3:]
        )
        # Each side counts in units of its own errors, so that one large amount is one error.
        (observed, expected), (rest_observed, rest_expected) = (
            side[[0, 2]] / np.maximum(side[1] / side[0], 1) for side in (sums, rest)
        )
        pooled_ratio = (observed + rest_observed) / (expected + rest_expected)
        log_ratio = xlogy(observed, observed / expected / pooled_ratio)
        log_ratio += xlogy(rest_observed, rest_observed / rest_expected / pooled_ratio)
        scores[has_errors] = np.where(observed > expected * pooled_ratio, log_ratio, 0)
        return scores


def _rank_conditions(scores: Floats, error_counts: Floats) -> Ints:
    """Return the condition indexes, taking in turn the highest score and the most errors."""
    rankings = [
        np.argsort(-key, kind="stable")[: _MAX_CONDITIONS[2]] for key in (scores, error_counts)
    ]
    return np.array([*dict.fromkeys(np.column_stack(rankings).ravel().tolist())])


def _compact_codes(field: BinnedField, conditions: Ints) -> tuple[Ints, int]:
    """Return (each leaf's code, code count), with one code for all values outside `conditions`."""
    if field.is_numeric:
        return field.codes, len(field.bin_keys)
    compact_codes = np.full(len(field.bin_keys), len(conditions))
    compact_codes[conditions] = np.arange(len(conditions))
    return compact_codes[field.codes], len(conditions) + 1


def _select_best(
    scores: Floats, axes: Mapping[int, Ints], min_score: float
) -> Iterator[tuple[float, Candidate]]:
    """Yield the three best cells. `axes` maps each axis's field index to its condition indexes."""
    cells = np.flatnonzero(scores > min_score)
    for cell in cells[np.argsort(-scores.ravel()[cells], kind="stable")[:3]]:
        indexes = np.unravel_index(cell, scores.shape)
        pairs = zip(axes.items(), indexes, strict=True)
        yield scores.flat[cell], tuple((field, int(axis[i])) for (field, axis), i in pairs)
