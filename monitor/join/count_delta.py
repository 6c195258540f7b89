"""The counting rules, as one pure function: the count delta of new records, given the held ones.

The counts are a function of the sequence of records, and `change` returns the difference that the
new records make to it. Deltas add up, so the result does not depend on batching.
"""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from monitor.domain.counts import ALL_PREDICTIONS, Counts
from monitor.join import aggregation
from monitor.join.dictionary import DictionaryEncoder
from monitor.join.grouping import (
    factorize_keys,
    find_equal_pairs,
    find_repeated_rows,
    find_successor_rows,
)
from monitor.join.items import (
    RepeatedPredictions,
    cluster_by_time,
    find_repeated_predictions,
    get_label_times,
    is_within_retention,
    match_labels,
)
from monitor.join.label_resolution import CellDeltas, LabelMatches, compute_cell_deltas
from monitor.join.rows import TOMBSTONE, UNDATED, Indexes, Mask, Records, Rows, concat_records
from monitor.util.times import DAY, MICROS_PER_SECOND

MAX_LABELS_PER_ID = 100  # for each item of the id
MAX_RESTATEMENTS = 20  # after this many labels from one feed, only a change of class is kept
MAX_PAIRED_VERSIONS = 8  # versions of one item that are paired for comparison


@dataclass(frozen=True)
class CountDelta:
    """The effect of a batch. Each mask has one element per new row of its kind."""

    counts: Counts
    totals: Counter[str]  # duplicates, conflicts and corrections
    kept_predictions: Mask  # the rows that count, and must be appended to the log
    kept_labels: Mask
    surplus_labels: Mask  # the labels past MAX_LABELS_PER_ID
    max_lead_seconds: int  # the most seconds by which a label was known before its prediction
    new_errors: Rows  # the predictions that the new records show to be wrong


class JoinResult(NamedTuple):
    """The join of a sequence of records. Each array has one element per row of its kind."""

    prediction_ids: Indexes
    repeats: RepeatedPredictions
    kept_predictions: Mask  # neither a repeat nor a tombstone
    kept_labels: Mask
    surplus_labels: Mask
    matches: LabelMatches  # of the kept predictions and the kept labels


def compute_count_delta(held: Records, new: Records, dictionary: DictionaryEncoder) -> CountDelta:
    """Compute the count delta of `new`, given in `held` the earlier records with its keys."""
    predictions, labels = records = concat_records([held, new])
    held_prediction_count, held_label_count = map(len, held)
    # A new prediction can take a label over from another item, so `held` is joined by itself too.
    before, after = (
        join_records(part, dictionary.model.retention_seconds) for part in (held, records)
    )
    totals = after.repeats.count_totals(predictions, held_prediction_count)
    is_duplicate = ~after.kept_labels & ~after.surplus_labels & ~labels["reread"]
    totals["duplicates"] += int(is_duplicate[held_label_count:].sum())

    deltas_before, deltas = (
        compute_cell_deltas(before.matches, labels),
        compute_cell_deltas(after.matches, labels),
    )
    totals["corrections"] += int((deltas.sign < 0).sum() - (deltas_before.sign < 0).sum())
    kept_predictions = after.kept_predictions[held_prediction_count:]
    added = _make_prediction_moves(
        predictions, np.flatnonzero(kept_predictions) + held_prediction_count
    )
    label_deltas = CellDeltas.concat(deltas, deltas_before.negate())
    frames = aggregation.aggregate_counts(
        predictions, CellDeltas.concat(added, label_deltas), dictionary
    )
    frames["arrivals"] = aggregation.aggregate_arrivals(
        records, after.kept_labels, after.matches, before.kept_labels, before.matches, dictionary
    )
    left, right = _pair_versions(predictions, after, dictionary)
    if left.size:
        all_added = _make_prediction_moves(predictions, np.flatnonzero(after.kept_predictions))
        undone = CellDeltas.concat(all_added, deltas_before).negate()
        parts = [
            (left, right, CellDeltas.concat(all_added, deltas)),
            (*_pair_versions(predictions, before, dictionary), undone),
        ]
        frames["pairs"] = aggregation.aggregate_pairs(predictions, parts, dictionary)

    matches = after.matches
    leads = (
        predictions["ts"][matches.prediction] // MICROS_PER_SECOND - labels["known"][matches.label]
    )
    return CountDelta(
        Counts(**frames),
        totals,
        kept_predictions,
        after.kept_labels[held_label_count:],
        after.surplus_labels[held_label_count:],
        int(leads.max(initial=0)),
        _find_new_errors(predictions, label_deltas),
    )


def _find_new_errors(predictions: Rows, deltas: CellDeltas) -> Rows:
    """Return the `predictions` that `deltas` move, on balance, to a class that is not theirs."""
    is_wrong = deltas.actual != predictions["predicted"][deltas.prediction]
    changes = np.bincount(deltas.prediction[is_wrong], deltas.sign[is_wrong])
    return predictions.take(np.flatnonzero(changes > 0))


def resolve_outcomes(records: Records, retention_seconds: int) -> tuple[Mask, Indexes]:
    """Return, per prediction, whether it counts and its resolved class (-1 if it is unlabelled)."""
    result = join_records(records, retention_seconds)
    deltas = compute_cell_deltas(result.matches, records.labels)
    signed_classes = deltas.sign * (deltas.actual + 1)
    classes = np.bincount(deltas.prediction, signed_classes, len(records.predictions))
    return result.kept_predictions, classes.astype(int) - 1


def join_records(records: Records, retention_seconds: int) -> JoinResult:
    """Deduplicate `records`, apply the per-item limits and match labels to predictions."""
    predictions, labels = records
    prediction_ids, label_ids = np.split(factorize_keys(records.concat_keys()), [len(predictions)])
    repeats = find_repeated_predictions(predictions, prediction_ids, retention_seconds)
    is_first = _make_complement_mask(repeats.rows, len(predictions))
    # Repeats are excluded first: a flood of one id would otherwise pair with itself.
    rows = np.flatnonzero(is_first)
    times = predictions["ts"] // MICROS_PER_SECOND
    left, right = match_labels(
        prediction_ids[rows], times[rows], label_ids, labels, retention_seconds
    )
    left = rows.take(left)

    is_novel, is_surplus = np.ones(len(labels), np.bool_), np.zeros(len(labels), np.bool_)
    if (shared := find_repeated_rows(label_ids)).size:
        item_times = np.full(len(labels), _UNMATCHED)
        np.minimum.at(item_times, right, times[left])
        shared_labels, shared_ids = labels.take(shared), label_ids[shared]
        items = _number_label_items(
            shared_labels, shared_ids, item_times[shared], retention_seconds
        )
        is_novel[shared[_find_repeated_labels(shared_labels, shared_ids, items)]] = False
        is_surplus[shared] = _mask_over_limit(items, is_novel[shared], MAX_LABELS_PER_ID)

    kept_predictions = is_first & (predictions["predicted"] != TOMBSTONE)
    kept_labels = is_novel & ~is_surplus
    kept = np.flatnonzero(kept_predictions.take(left) & kept_labels.take(right))
    matches = _make_matches(records, left.take(kept), right.take(kept))
    return JoinResult(prediction_ids, repeats, kept_predictions, kept_labels, is_surplus, matches)


_UNMATCHED = np.iinfo(np.int64).max


def _number_label_items(
    labels: Rows, id_codes: Indexes, item_times: np.ndarray, retention_seconds: int
) -> Indexes:
    """Return one small integer per label, equal where the labels share their per-item limits.

    `item_times` is the time in seconds of each label's first matched prediction, or _UNMATCHED.
    """
    times = get_label_times(labels)
    is_unmatched = item_times == _UNMATCHED
    # An undated label that arrives after its item's retention may be for an item yet to arrive.
    is_overdue = (labels["ts"] == UNDATED) & (times - retention_seconds > item_times)
    periods = np.select(
        [is_unmatched, is_overdue], [times // retention_seconds, times // DAY], item_times
    )
    return cluster_by_time(periods, 0, id_codes, is_unmatched + 2 * is_overdue)


def _make_complement_mask(rows: Indexes, size: int) -> Mask:
    """Return a mask of length `size` that is true except at `rows`."""
    mask = np.ones(size, np.bool_)
    mask[rows] = False
    return mask


def _find_repeated_labels(labels: Rows, id_codes: Indexes, items: Indexes) -> Indexes:
    """Return the indexes of the labels that repeat their feed's previous label for the item."""
    actual, reread = labels["actual"], labels["reread"]
    same_time = find_successor_rows(items, labels["feed"], labels["ts"])
    redelivered = same_time.rows[actual[same_time.rows] == actual[same_time.previous]]
    if reread.any():
        copies = find_successor_rows(id_codes, labels["feed"], labels["ts"])
        redelivered = np.append(
            redelivered, copies.rows[reread[copies.rows] & ~reread[copies.first]]
        )
    # A daily export of all labels restates each one with a new date, indefinitely.
    same_feed = find_successor_rows(items, labels["feed"])
    is_restated = (same_feed.rank >= MAX_RESTATEMENTS) & (
        actual[same_feed.rows] == actual[same_feed.previous]
    )
    return np.concatenate([redelivered, same_feed.rows[is_restated]])


def _mask_over_limit(groups: Indexes, is_counted: Mask, limit: int) -> Mask:
    """Mask the counted rows that come after the first `limit` counted rows of their group."""
    is_over_limit = np.zeros(len(groups), np.bool_)
    if np.bincount(groups).max(initial=0) > limit:
        rows = np.flatnonzero(is_counted)
        later = find_successor_rows(groups[rows])
        is_over_limit[rows[later.rows[later.rank >= limit]]] = True
    return is_over_limit


def _make_matches(records: Records, predictions: Indexes, labels: Indexes) -> LabelMatches:
    """Build `LabelMatches` from parallel row indexes. Undated labels take the prediction time."""
    prediction_ts, ts = records.predictions["ts"][predictions], records.labels["ts"][labels]
    is_undated = ts == UNDATED
    known = np.where(
        is_undated, prediction_ts // MICROS_PER_SECOND, records.labels["known"][labels]
    )
    return LabelMatches(predictions, labels, np.where(is_undated, prediction_ts, ts), known)


def _make_prediction_moves(predictions: Rows, rows: Indexes) -> CellDeltas:
    """Return a +1 in the ALL_PREDICTIONS column for each of `rows`."""
    actual, signs = np.full(len(rows), ALL_PREDICTIONS, np.int8), np.ones(len(rows), np.int8)
    return CellDeltas(rows, actual, predictions["ts"][rows] // MICROS_PER_SECOND, signs)


def _pair_versions(
    predictions: Rows, result: JoinResult, dictionary: DictionaryEncoder
) -> tuple[Indexes, Indexes]:
    """Return the row pairs of two versions for one item; the left version's name sorts first."""
    rows = np.flatnonzero(result.kept_predictions)
    rows = rows.take(find_repeated_rows(result.prediction_ids[rows]))
    if not rows.size:
        return rows, rows
    retention_seconds, versions = dictionary.model.retention_seconds, predictions["version"][rows]
    times = predictions["ts"][rows] // MICROS_PER_SECOND
    clusters = cluster_by_time(times, retention_seconds, result.prediction_ids[rows])
    if np.bincount(clusters).max() > MAX_PAIRED_VERSIONS:
        same_version = find_successor_rows(clusters, versions)
        is_first = _make_complement_mask(same_version.rows, len(rows))
        is_excluded = _mask_over_limit(clusters, is_first, MAX_PAIRED_VERSIONS)
        is_excluded[same_version.rows] = is_excluded[same_version.first]
        rows, clusters = rows[~is_excluded], clusters[~is_excluded]
    left, right = (rows.take(side) for side in find_equal_pairs(clusters, clusters))
    ranks = dictionary.get_sort_ranks("version")[predictions["version"]]
    is_ordered = ranks[left] < ranks[right]
    left, right = left[is_ordered], right[is_ordered]
    is_same_item = is_within_retention(
        predictions.take(left), predictions.take(right), retention_seconds
    )
    return left[is_same_item], right[is_same_item]
