"""Dictionary encoding of one model's versions, actions, feeds and tracked segment values."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from monitor.config import Model
from monitor.domain.counts import OTHER
from monitor.join.rows import Rows

NOT_RECORDED = 0  # the code of a segment field that was not configured at the time
MAX_NEW_VERSIONS = 1_000  # within one retention


class DictionaryEntry(NamedTuple):
    """One dictionary entry. Codes start at 1 within each kind; `first_seen` is in epoch seconds."""

    kind: str  # "version", "action", "feed" or "segment:FIELD"
    code: int
    value: str
    first_seen: int


class DictionaryEncoder:
    """The dictionaries of one model, one for each kind of text value."""

    def __init__(self, model: Model, segment_fields: Sequence[str]) -> None:
        self.model = model
        # Every field ever configured: held predictions are still counted under their own.
        self.segment_fields = segment_fields
        self._dictionaries: defaultdict[str, dict[str, DictionaryEntry]] = defaultdict(dict)
        self._values_by_code: dict[str, pl.Series] = {}  # a cache for `decode`

    def add_entries(self, entries: Iterable[DictionaryEntry]) -> None:
        """Add `entries`, which must be in code order within each kind."""
        for entry in entries:
            self._dictionaries[entry.kind][entry.value] = entry

    def find_missing_entries(self, kind: str, values: pl.Series, now: int) -> list[DictionaryEntry]:
        """Return the entries to add before `values` can be encoded; `now` is in epoch seconds.

        If they exceed the remaining capacity, the most frequent values are kept and OTHER is added.
        """
        dictionary = self._dictionaries[kind]
        new_values = [value for value in values.unique().drop_nulls() if value not in dictionary]
        if len(new_values) > (
            capacity := self._get_remaining_capacity(kind, now) if new_values else 0
        ):
            by_frequency = (
                values.drop_nulls()
                .rename("v")
                .value_counts()
                .sort(["count", "v"], descending=[True, False])
            )
            new_values = (
                [value for value in by_frequency["v"] if value not in dictionary][:capacity]
                if capacity
                else []
            )
            new_values += [OTHER] * (OTHER not in dictionary and OTHER not in new_values)
        return self.create_entries(kind, new_values, now)

    def create_entries(self, kind: str, values: Iterable[str], now: int) -> list[DictionaryEntry]:
        """Return an entry, with the next free code, for each of `values` that has none."""
        dictionary = self._dictionaries[kind]
        new_values = sorted(value for value in values if value not in dictionary)
        return [
            DictionaryEntry(kind, len(dictionary) + index, value, now)
            for index, value in enumerate(new_values, 1)
        ]

    def encode(self, kind: str, values: pl.Series) -> NDArray[np.int32]:
        """Return the code of each value. An unknown value gets OTHER's code, or 0 without one."""
        dictionary = self._dictionaries[kind]
        indexes = values.cast(pl.Enum(list(dictionary)), strict=False).to_physical().cast(pl.Int32)
        return (
            (indexes + 1).fill_null(dictionary[OTHER].code if OTHER in dictionary else 0).to_numpy()
        )

    def decode(self, kind: str, codes: np.ndarray | pl.Series) -> pl.Series:
        """Return the value of each code; code 0 is the empty string, and -1 is OTHER."""
        values = self._values_by_code.get(kind)
        if values is None or len(values) != len(self._dictionaries[kind]) + 2:
            values = pl.Series(["", *self._dictionaries[kind], OTHER], dtype=pl.String)
            self._values_by_code[kind] = values
        # Indexing with unsigned codes skips the query engine, which `gather` goes through.
        decoded: pl.Series = values[(np.asarray(codes) % len(values)).astype(np.uint32)]
        return decoded

    def decode_segment(self, field: str, rows: Rows) -> pl.Series:
        """Return the value that each of `rows` is counted under, or null if it is NOT_RECORDED."""
        if field not in self.segment_fields:
            return pl.repeat(None, len(rows), dtype=pl.String, eager=True)
        values = pl.Series([None, *self._dictionaries[f"segment:{field}"], OTHER], dtype=pl.String)
        return values.gather(np.maximum(rows[f"segment_{self.segment_fields.index(field)}"], -1))

    def get_stratum_indexes(self, rows: Rows) -> NDArray[np.int64]:
        """Return the index in `model.strata` of each prediction row; -1 for a tombstone."""
        indexes = rows["predicted"].astype(np.int64)
        for index, stratum in enumerate(self.model.strata):
            if stratum.action and (code := self.get_code("action", stratum.action)):
                indexes[rows["action"] == code] = index
        return indexes

    def get_code(self, kind: str, value: str) -> int | None:
        """Return the code of `value`, or None if it is not in the dictionary."""
        return name.code if (name := self._dictionaries[kind].get(value)) else None

    def get_sort_ranks(self, kind: str) -> NDArray[np.intp]:
        """Return an array, indexed by code, of each value's rank in sorted order."""
        return np.argsort(
            np.argsort(np.array(["", *self._dictionaries[kind]], object), kind="stable")
        )

    def _get_remaining_capacity(self, kind: str, now: int) -> int:
        """Return how many values of `kind` can still be added at `now` (epoch seconds)."""
        names = self._dictionaries[kind].values()
        recent_count = sum(name.first_seen > now - self.model.retention_seconds for name in names)
        return max(MAX_NEW_VERSIONS - recent_count, 0)
