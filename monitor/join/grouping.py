"""Vectorised grouping of rows by id. Most ids have a single row, and those are not sorted."""

from typing import NamedTuple

import numpy as np

from monitor.join.rows import Indexes


def factorize_keys(keys: np.ndarray) -> Indexes:
    """Return a dense code from 0 for each of `keys`: equal keys get equal codes, in key order."""
    order = np.argsort(keys)
    sorted_keys = keys.take(order)
    codes = np.zeros(len(keys), np.intp)
    codes[order[1:]] = np.cumsum(sorted_keys[1:] != sorted_keys[:-1])
    return codes


def find_repeated_rows(codes: Indexes) -> Indexes:
    """Return the ascending indexes of the rows whose code occurs more than once in `codes`."""
    return np.flatnonzero(np.bincount(codes).take(codes) > 1)


def find_run_starts(*columns: np.ndarray) -> Indexes:
    """Return, for each row of the sorted `columns`, the index of the first row equal to it."""
    is_run_start = np.zeros(len(columns[0]), np.bool_)
    for column in columns:
        is_run_start[1:] |= column[1:] != column[:-1]
    return np.maximum.accumulate(np.where(is_run_start, np.arange(len(is_run_start)), 0))


class SuccessorRows(NamedTuple):
    """The rows that have an earlier row in their group, as parallel arrays."""

    rows: Indexes
    first: Indexes  # the index of the group's first row
    previous: Indexes  # the index of the preceding row in the group
    rank: Indexes  # the number of earlier rows in the group


def find_successor_rows(codes: Indexes, *columns: np.ndarray) -> SuccessorRows:
    """Group rows by `codes` and `columns`, and return all but the first row of each group."""
    rows = find_repeated_rows(codes)
    group_keys = [column[rows] for column in (codes, *columns)]
    order = np.lexsort(group_keys)
    rows, starts = rows.take(order), find_run_starts(*(column.take(order) for column in group_keys))
    non_first = np.flatnonzero(starts != np.arange(len(rows)))
    return SuccessorRows(
        rows[non_first], rows[starts[non_first]], rows[non_first - 1], non_first - starts[non_first]
    )


def find_equal_pairs(left: Indexes, right: Indexes) -> tuple[Indexes, Indexes]:
    """Return every index pair (i, j) with `left[i] == right[j]`, as two arrays sorted by j."""
    left_counts = np.bincount(left, minlength=right.max(initial=0) + 1)
    match_counts = left_counts.take(right)
    right_indexes = np.repeat(np.arange(len(right)), match_counts)
    # Each run of `right_indexes` iterates over its code's range in the sorted left side.
    offsets = np.cumsum(left_counts).take(right) - np.cumsum(match_counts)
    return np.argsort(left).take(
        np.arange(len(right_indexes)) + offsets.take(right_indexes)
    ), right_indexes
