"""Separates the items that share an id: an id that returns after the retention is a new item.

Every function takes `id_codes`, one small integer per row, equal exactly where the rows' ids are
equal (see `grouping.number_items`). Times are compared in whole seconds.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.join.grouping import find_equal_pairs, find_repeated_rows, find_run_starts
from monitor.join.rows import UNDATED, Indexes, Mask, Rows
from monitor.util.times import MICROS_PER_SECOND, MINUTE

# A producer's retry may carry a new timestamp. Up to this offset it is still a redelivery.
MAX_RETRY_DELAY_SECONDS = 5 * MINUTE
REUSED_IDS_ADVICE = (
    "Only the first prediction of an id and version counts within the retention, and it takes the "
    "labels of the others. Map `id` to a unique field, or shorten `horizon` and `retention`"
)

_TIME_BITS = 39  # seconds; covers the years 1 to 9999

Seconds = NDArray[np.int64]


class RepeatedPredictions(NamedTuple):
    """Predictions that do not count, as two parallel arrays of row indexes."""

    rows: Indexes
    originals: Indexes  # the counted prediction that each one repeats

    def mask_conflicts(self, predictions: Rows) -> Mask:
        """Mask the repeats that are no redelivery: their id was reused for a different record."""
        repeats, originals = predictions.take(self.rows), predictions.take(self.originals)
        is_retry = (
            np.abs(repeats["ts"] - originals["ts"]) <= MAX_RETRY_DELAY_SECONDS * MICROS_PER_SECOND
        )
        repeats["ts"][is_retry] = originals["ts"][is_retry]
        # These codes also depend on the config and on the tracked values at the time of arrival.
        for field in predictions.dtype.names or ():
            if field == "action" or field.startswith("segment_"):
                is_comparable = (repeats[field] > 0) & (originals[field] > 0)
                repeats[field][~is_comparable] = originals[field][~is_comparable]
        raw_dtype = f"V{predictions.itemsize}"
        return np.asarray(repeats.view(raw_dtype) != originals.view(raw_dtype))

    def count_totals(self, predictions: Rows, held_count: int) -> Counter[str]:
        """Count the `duplicates` after the first `held_count` rows, and their `conflicts`."""
        is_new = self.rows >= held_count
        conflict_count = int((is_new & self.mask_conflicts(predictions)).sum())
        return Counter(duplicates=int(is_new.sum()), conflicts=conflict_count)


def find_repeated_predictions(
    predictions: Rows, id_codes: Indexes, retention_seconds: int
) -> RepeatedPredictions:
    """Find the rows within the retention of an earlier counted row of the same id and version.

    `predictions` is in arrival order. A repeat never suppresses another row, so the result for
    the other rows is the same whether or not the repeats are kept.
    """
    rows = find_repeated_rows(id_codes)
    times = predictions["ts"][rows] // MICROS_PER_SECOND
    clusters = cluster_by_time(
        times, retention_seconds, id_codes[rows], predictions["version"][rows]
    )
    order = np.argsort(clusters, kind="stable")
    rows, times, clusters = rows[order], times[order], clusters[order]
    repeats, originals = [rows[:0]], [rows[:0]]
    while rows.size:  # each pass counts the first remaining row of every cluster
        starts = find_run_starts(clusters)
        is_near = np.abs(times - times[starts]) <= retention_seconds
        is_repeat = is_near & (starts != np.arange(len(rows)))
        repeats.append(rows[is_repeat])
        originals.append(rows[starts[is_repeat]])
        rows, times, clusters = rows[~is_near], times[~is_near], clusters[~is_near]
    return RepeatedPredictions(np.concatenate(repeats), np.concatenate(originals))


def cluster_by_time(times: Seconds, max_gap_seconds: int, *keys: np.ndarray) -> Indexes:
    """Number the runs of rows with equal `keys` and no time gap above `max_gap_seconds`."""
    order = np.lexsort([times, *keys])
    is_boundary = np.diff(times[order]) > max_gap_seconds
    for key in keys:
        is_boundary |= np.diff(key[order]) != 0
    clusters = np.zeros(len(times), np.intp)
    clusters[order[1:]] = np.cumsum(is_boundary)
    return clusters


def get_label_times(labels: Rows) -> Seconds:
    """Return each label's `ts` in seconds, or its arrival time if it is undated."""
    return np.where(labels["ts"] == UNDATED, labels["known"], labels["ts"] // MICROS_PER_SECOND)


def match_labels(
    prediction_ids: Indexes,
    prediction_times: Seconds,
    label_ids: Indexes,
    labels: Rows,
    retention_seconds: int,
) -> tuple[Indexes, Indexes]:
    """Return the (prediction index, label index) pairs in which the label applies.

    A label's candidates are the predictions of its id within its `reach`, or all of them if it is
    undated. It applies to those of one item: the latest at or before its time, or else the first
    after it. The predictions must be free of repeats.
    """
    label_times = get_label_times(labels)
    reach = np.where(labels["ts"] == UNDATED, 1 << _TIME_BITS, labels["reach"].astype(np.int64))
    earliest, latest = label_times - reach, label_times + reach

    # Few ids have several items, and only their labels need the binary searches below.
    rows = find_repeated_rows(prediction_ids)
    keys = np.sort(_combine_id_and_time(prediction_ids[rows], prediction_times[rows]))
    ids = keys >> _TIME_BITS
    has_several_items = keys - keys[find_run_starts(ids)] > retention_seconds
    if not has_several_items.any():
        left, right = find_equal_pairs(prediction_ids, label_ids)
    else:
        is_reused = np.isin(label_ids, ids[has_several_items])
        simple, reused = np.flatnonzero(~is_reused), np.flatnonzero(is_reused)
        left, right = find_equal_pairs(prediction_ids, label_ids[simple])
        bounds = (
            _combine_id_and_time(label_ids[reused], times[reused])
            for times in (earliest, label_times, latest)
        )
        positions, selected = _select_item(keys, retention_seconds, *bounds)
        order = np.lexsort([prediction_times[rows], prediction_ids[rows]])
        left = np.concatenate([left, rows[order[positions]]])
        right = np.concatenate([simple[right], reused[selected]])
    times = prediction_times.take(left)
    in_reach = np.flatnonzero((times >= earliest.take(right)) & (times <= latest.take(right)))
    return left.take(in_reach), right.take(in_reach)


def _combine_id_and_time(id_codes: Indexes, times: Seconds) -> NDArray[np.int64]:
    """Pack each id and time into one integer that sorts by id, then by time."""
    # The margin keeps the neighbouring ids more than any retention away.
    limit = (1 << _TIME_BITS - 1) - (1 << 32)
    return np.asarray((id_codes << _TIME_BITS) + (1 << _TIME_BITS - 1) + times.clip(-limit, limit))


def _select_item(
    keys: NDArray[np.int64], retention_seconds: int, *bounds: NDArray[np.int64]
) -> tuple[Indexes, Indexes]:
    """Return (index into the sorted `keys`, label index) for the predictions of each label's item.

    `bounds` are each label's earliest candidate time, own time and latest candidate time. They
    and `keys` come from `_combine_id_and_time`.
    """
    earliest, own_time, latest = bounds
    start, preceding = keys.searchsorted(earliest), keys.searchsorted(own_time, "right") - 1
    item_start = keys.searchsorted(keys[preceding] - retention_seconds)
    start = np.where(preceding >= start, np.maximum(start, item_start), start)
    item_end = np.minimum(keys.take(start, mode="clip") + retention_seconds, latest)
    sizes = np.maximum(keys.searchsorted(item_end, "right") - start, 0)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return np.arange(len(labels)) + (start + sizes - np.cumsum(sizes))[labels], labels


def is_within_retention(left: Rows, right: Rows, retention_seconds: int) -> Mask:
    """Return, for parallel arrays of predictions, whether their times can be of one item."""
    return np.asarray(
        np.abs(left["ts"] // MICROS_PER_SECOND - right["ts"] // MICROS_PER_SECOND)
        <= retention_seconds
    )
