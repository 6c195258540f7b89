"""The inverse of `compute_count_delta`: the effect of removing records from the history."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from monitor.domain.counts import Counts
from monitor.join.count_delta import compute_count_delta, join_records
from monitor.join.dictionary import DictionaryEncoder
from monitor.join.index import KeySet
from monitor.join.rows import TOMBSTONE, Mask, Records

Masks = tuple[Mask, Mask]  # of the predictions and of the labels


class ExpiredStateError(Exception):
    """The retraction depends on a prediction that has expired."""


@dataclass(frozen=True)
class Retraction:
    """What changes when records are removed."""

    counts: Counts  # a key may occur in several rows
    totals: Counter[str]  # duplicates, conflicts, corrections, held, and rejected surplus labels
    is_logged: Masks  # the rows that the join log must hold afterwards
    max_lead_seconds: int


def compute_retraction(
    records: Records, is_logged: Masks, is_removed: Masks, dictionary: DictionaryEncoder
) -> Retraction:
    """Compute the effect of removing the rows `is_removed` from `records`.

    `records` has every row of some keys in arrival order: those of the join log (`is_logged`), and
    the dropped repeats. A repeat of a removed row takes its place. Raises ExpiredStateError.
    """
    retention_seconds = dictionary.model.retention_seconds
    # A repeat whose original has expired must not count now. It takes no part in either join.
    is_present = (np.ones_like(is_logged[0]), np.ones_like(is_logged[1]))
    while True:
        is_kept, totals_before = _join_subset(records, is_present, is_logged, retention_seconds)
        is_orphan = _subtract_masks(is_kept, is_logged)
        if not any(mask.any() for mask in is_orphan):
            break
        is_present = _subtract_masks(is_present, is_orphan)
    is_tombstone = records.predictions["predicted"] == TOMBSTONE
    if (is_removed[0] & (is_tombstone | ~is_present[0])).any():
        raise ExpiredStateError

    is_remaining = _subtract_masks(is_present, is_removed)
    is_kept, totals = _join_subset(records, is_remaining, is_logged, retention_seconds)
    totals.subtract(totals_before)
    totals["duplicates"] -= int((is_removed[1] & ~is_present[1] & ~records.labels["reread"]).sum())
    # The log may hold a repeated label, as it does after a sweep, but no repeated prediction.
    is_logged_after = (is_kept[0], is_kept[1] | (is_logged[1] & is_remaining[1]))

    changed = _select_rows(
        records, (is_logged[0] != is_logged_after[0], is_logged[1] != is_logged_after[1])
    )
    changed_keys = KeySet(changed.concat_keys())
    if changed_keys.find_members(records.predictions["key"][is_tombstone]).size:
        raise ExpiredStateError
    empty = Records(records.predictions[:0], records.labels[:0])
    before, after = (
        compute_count_delta(empty, _select_keys(records, masks, changed_keys), dictionary)
        for masks in (is_logged, is_logged_after)
    )
    totals["corrections"] = after.totals["corrections"] - before.totals["corrections"]
    totals["held"] = int(is_logged_after[0].sum() - is_logged[0].sum())
    counts = Counts.concat([after.counts, before.counts.negate()])
    return Retraction(counts, totals, is_logged_after, after.max_lead_seconds)


def _join_subset(
    records: Records, is_selected: Masks, is_logged: Masks, retention_seconds: int
) -> tuple[Masks, Counter[str]]:
    """Join the selected rows. Return masks of those that are not dropped, and the totals."""
    subset = _select_rows(records, is_selected)
    result = join_records(subset, retention_seconds)
    is_kept = (is_selected[0].copy(), is_selected[1].copy())
    is_kept[0][np.flatnonzero(is_selected[0])[result.repeats.rows]] = False
    is_kept[1][is_selected[1]] = result.kept_labels
    totals = result.repeats.count_totals(subset.predictions, 0)
    is_duplicate = ~result.kept_labels & ~result.surplus_labels & ~subset.labels["reread"]
    totals["duplicates"] += int(is_duplicate.sum())
    totals["rejects"] = int((result.surplus_labels & ~is_logged[1][is_selected[1]]).sum())
    return is_kept, totals


def _subtract_masks(left: Masks, right: Masks) -> Masks:
    return left[0] & ~right[0], left[1] & ~right[1]


def _select_rows(records: Records, masks: Masks) -> Records:
    return Records(*map(np.compress, masks, records))


def _select_keys(records: Records, masks: Masks, keys: KeySet) -> Records:
    """Return the masked rows that have one of `keys`."""
    subset = _select_rows(records, masks)
    return Records(*(rows.take(keys.find_members(rows["key"])) for rows in subset))
