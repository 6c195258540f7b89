"""Selects, for each day, the values of a segment field that get count rows of their own.

A prediction row holds its value's dictionary code if the value is tracked on its day, and otherwise
the value's negative hash, which counts as OTHER. Labels follow the code in the row, so the counts
add up whatever is selected. A day's selection only grows, up to `max_segment_values`.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from monitor.domain.counts import MIN_PUBLIC_ITEM_COUNT, OTHER
from monitor.join.dictionary import NOT_RECORDED, DictionaryEncoder
from monitor.join.index import sort_unique
from monitor.join.rows import Indexes, Rows
from monitor.join.segment_statistics import NO_DAY, Hashes, ValueStatistics, create_entries
from monitor.util.times import DAY, MICROS_PER_SECOND

INCUMBENT_FACTOR = 2  # on the importance of the previous day's values, which keeps series stable
RESERVED_FRACTION = 0.2  # of a day's capacity, kept for values that rise during the day

Selection = dict[int, list[str]]  # values by day since the epoch


def hash_values(values: pl.Series) -> Hashes:
    """Return a negative hash of each value. Counts never depend on it: a match is verified."""
    return np.asarray(~(values.hash().to_numpy() >> 33).astype(np.int32))


def get_days(timestamps_us: np.ndarray) -> NDArray[np.int64]:
    """Return the day since the epoch of each of `timestamps_us`."""
    return np.asarray(timestamps_us // (DAY * MICROS_PER_SECOND))


class FactorizedValues(NamedTuple):
    """One field's values in some predictions. Null is a value that was not recorded."""

    distinct: pl.Series
    hashes: Hashes  # of `distinct`
    indexes: Indexes  # per prediction, into `distinct`
    rows_by_day: dict[int, Indexes | slice]

    @classmethod
    def from_column(cls, values: pl.Series, rows_by_day: dict[int, Indexes | slice]) -> Self:
        distinct = values.unique().drop_nulls()
        indexes = values.cast(pl.Enum(distinct)).to_physical()
        hashes = hash_values(distinct)
        if values.null_count():
            indexes = indexes.cast(pl.Int64).fill_null(len(distinct))
            distinct = distinct.extend_constant(None, 1)
            hashes = np.append(hashes, np.int32(NOT_RECORDED))
        return cls(distinct, hashes, indexes.to_numpy().astype(np.intp), rows_by_day)

    def iter_days(self) -> Iterator[tuple[int, Indexes]]:
        """Yield each day, ascending, with the indexes in `distinct` of the values it has."""
        for day, rows in self.rows_by_day.items():
            is_only_day = len(self.rows_by_day) == 1
            yield (
                day,
                np.arange(len(self.hashes)) if is_only_day else sort_unique(self.indexes[rows]),
            )


def group_rows_by_day(days: NDArray[np.int64]) -> dict[int, Indexes | slice]:
    """Return the row indexes of each of `days`, in ascending order of day."""
    if not len(days) or days.min() == days.max():
        return {day: slice(None) for day in days[:1].tolist()}
    order = np.argsort(days, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(days.take(order))) + 1)
    return {int(days[rows[0]]): rows for rows in parts}


class SegmentTracker:
    """The statistics and the daily selections of the text field `field`."""

    def __init__(self, field: str, max_value_count: int) -> None:
        self.field, self.kind = field, f"segment:{field}"
        self.tracked: dict[int, set[str]] = {}  # by day; the caller loads the stored ones
        self._max_value_count = max_value_count
        self._regular_count = max_value_count - int(max_value_count * RESERVED_FRACTION)
        self._statistics = ValueStatistics()

    def observe_values(
        self, values: FactorizedValues, weights: np.ndarray, amounts: np.ndarray
    ) -> None:
        """Add new predictions, with their `weights` and weighted `amounts`, to the statistics."""
        entries = create_entries(values.hashes)
        for name, summands in (("items", None), ("volume", weights), ("amount", amounts)):
            entries[name] = np.bincount(values.indexes, summands, len(entries))
        for day, present in values.iter_days():
            entries["first_day"][present] = np.minimum(entries["first_day"][present], day)
            entries["last_day"][present] = day
        self._statistics.add_entries(entries[values.hashes != NOT_RECORDED])

    def observe_logged_rows(self, rows: Rows, dictionary: DictionaryEncoder) -> int:
        """Add predictions of the join log to the statistics, after a restart.

        Returns the first day that may need a recount, or NO_DAY.
        """
        codes, days = self._get_codes(rows, dictionary), get_days(rows["ts"])
        entries = create_entries(self._hash_codes(codes, dictionary))
        entries["items"], entries["volume"] = 1, rows["weight"]
        entries["amount"] = rows["weight"] * abs(rows["amount"])
        entries["first_day"] = entries["last_day"] = days
        entries["first_other_day"] = np.where(codes < 0, days, NO_DAY)
        self._statistics.add_entries(entries[codes != NOT_RECORDED])
        return int(entries["first_other_day"].min(initial=NO_DAY))

    def observe_errors(self, rows: Rows, dictionary: DictionaryEncoder) -> None:
        """Add predictions that a label has shown to be wrong to the statistics."""
        codes = self._get_codes(rows, dictionary)
        entries = create_entries(self._hash_codes(codes[codes != NOT_RECORDED], dictionary))
        entries["errors"] = 1
        self._statistics.add_entries(entries)

    def select_values(self, values: FactorizedValues) -> Selection:
        """Return the observed `values` that are to be tracked and are not yet. Changes nothing."""
        selection: Selection = {}
        for day, present in values.iter_days():
            tracked = self.tracked.get(day, set())
            capacity = self._max_value_count - len(tracked)
            if capacity <= 0:
                continue
            candidates = present[~self._mask_tracked(values.distinct[present], day)]
            if candidates.size:
                incumbents = [*self.tracked.get(day - 1, ()), *selection.get(day - 1, ())]
                ranked = candidates[self._rank_values(values.hashes[candidates], day, incumbents)]
                names = [name for name in values.distinct[ranked] if name != OTHER]
                selection |= {day: names[:capacity]} if names else {}
        return selection

    def select_for_recount(self, values: FactorizedValues) -> Selection:
        """Return the `values`, which are tracked on other days, that their own days can take."""
        selection: Selection = {}
        for day, present in values.iter_days():
            tracked = self.tracked.get(day, set())
            names = sorted(set(values.distinct[present]) - tracked)
            selection[day] = names[: max(self._max_value_count - len(tracked), 0)]
        return selection

    def track_values(self, selection: Selection) -> None:
        """Add `selection` to the tracked values. They must be in the dictionary."""
        for day, names in selection.items():
            self.tracked.setdefault(day, set()).update(names)

    def encode_values(
        self, values: FactorizedValues, dictionary: DictionaryEncoder
    ) -> tuple[NDArray[np.int32], int]:
        """Return each prediction's code, and the first day that needs a recount, or NO_DAY.

        A recount is needed when a tracked value has earlier items that were counted as OTHER.
        """
        codes, recount_day = np.empty(len(values.indexes), np.int32), NO_DAY
        entry_indexes, has_entry = self._statistics.find_entries(values.hashes)
        first_other_days = self._statistics.entries["first_other_day"]
        for day, present in values.iter_days():
            is_tracked = self._mask_tracked(values.distinct[present], day)
            tracked, untracked = present[is_tracked], present[~is_tracked]
            day_codes, rows = values.hashes.copy(), values.rows_by_day[day]
            names = values.distinct[tracked].to_list()
            day_codes[tracked] = np.array([dictionary.get_code(self.kind, name) for name in names])
            codes[rows] = day_codes.take(values.indexes[rows])

            tracked, untracked = (
                entry_indexes[part[has_entry[part]]] for part in (tracked, untracked)
            )
            if (first_day := int(first_other_days[tracked].min(initial=NO_DAY))) != NO_DAY:
                is_previous_day_full = len(self.tracked.get(day - 1, ())) >= self._regular_count
                recount_day = min(recount_day, day if is_previous_day_full else first_day)
            first_other_days[tracked] = NO_DAY
            first_other_days[untracked] = np.minimum(first_other_days[untracked], day)
        return codes, recount_day

    def _rank_values(self, hashes: Hashes, day: int, incumbents: list[str]) -> Indexes:
        """Return the indexes of the `hashes` that deserve tracking on `day`, the best first."""
        entries = self._statistics.entries
        is_incumbent = np.isin(entries["hash"], hash_values(pl.Series(incumbents, dtype=pl.String)))
        is_eligible = is_incumbent | (entries["items"] >= MIN_PUBLIC_ITEM_COUNT)
        is_current = (entries["first_day"] <= day) & (entries["last_day"] >= day - 1)
        competitors = np.flatnonzero(is_eligible & is_current)
        importance = self._statistics.compute_importance()
        importance[is_incumbent] *= INCUMBENT_FACTOR
        competitors = competitors[np.argsort(-importance[competitors], kind="stable")]
        if len(competitors) > self._max_value_count:
            competitors = competitors[: self._regular_count]
        _, ranks, indexes = np.intersect1d(
            entries["hash"][competitors], hashes, return_indices=True
        )
        return np.asarray(indexes[np.argsort(ranks)])

    def _mask_tracked(self, values: pl.Series, day: int) -> NDArray[np.bool_]:
        names = pl.Series(list(self.tracked.get(day, ())), dtype=pl.String)
        return values.is_in(names.implode()).fill_null(False).to_numpy()

    def _get_codes(self, rows: Rows, dictionary: DictionaryEncoder) -> NDArray[np.int32]:
        return rows[f"segment_{dictionary.segment_fields.index(self.field)}"].copy()

    def _hash_codes(self, codes: NDArray[np.int32], dictionary: DictionaryEncoder) -> Hashes:
        """Return the hash of the value behind each of `codes`."""
        hashes = hash_values(dictionary.decode(self.kind, np.maximum(codes, 0)))
        return np.where(codes < 0, codes, hashes)


def observe_predictions(
    trackers: Sequence[SegmentTracker], predictions: pl.DataFrame
) -> Iterator[tuple[SegmentTracker, FactorizedValues]]:
    """Show a `KeyedBatch`'s `predictions` to each tracker, and yield it with its field's values."""
    if not trackers or predictions.is_empty():
        return
    rows_by_day = group_rows_by_day(get_days(predictions["ts"].to_numpy()))
    weights = predictions["weight"].to_numpy()
    amounts = weights * abs(predictions["amount"].to_numpy())
    for tracker in trackers:
        if tracker.kind in predictions:
            values = FactorizedValues.from_column(
                predictions[tracker.kind].cast(pl.String), rows_by_day
            )
            tracker.observe_values(values, weights, amounts)
            yield tracker, values
