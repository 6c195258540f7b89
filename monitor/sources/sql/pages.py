"""A page of rows: their JSON messages, their digests, and the integer keys of their cursors."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import starmap
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from monitor.decode.values.timestamps import parse_times

NULL_KEY = -(2**63)  # the key of a null cursor, which no other value has
DIGEST_DTYPE = np.dtype("<u8")

Digests = NDArray[np.uint64]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_CURSOR_TYPES = {kind.__name__: kind for kind in (int, float, Decimal, str, date, datetime)}
_encode_json = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode


@dataclass
class Page:
    """Rows in cursor order. Either all of their cursors are null, or none is."""

    column_names: list[str]
    cursor_name: str
    rows: Sequence[Sequence[Any]]
    has_whole_ties: bool = True  # no other page of the scan has any of its cursor values
    is_last: bool = False  # of its scan
    _digests: dict[tuple[str, ...], Digests] = field(default_factory=dict)

    def get_cursors(self, indexes: Iterable[int] | None = None) -> list[Any]:
        """Return the cursor values of the rows at `indexes`, or of all rows."""
        rows = self.rows if indexes is None else map(self.rows.__getitem__, indexes)
        return list(map(itemgetter(self.column_names.index(self.cursor_name)), rows))

    def select_digest_columns(self, mapped_columns: Collection[str]) -> list[str]:
        """Return the cursor, followed by those of `mapped_columns` that the rows have."""
        others = set(self.column_names).intersection(mapped_columns) - {self.cursor_name}
        return [self.cursor_name, *sorted(others)]

    def compute_digests(self, column_names: Sequence[str]) -> Digests:
        """Return a hash of each row's values in `column_names`. The hash is a stored format."""
        key = tuple(column_names)
        if key not in self._digests:
            values = map(itemgetter(*map(self.column_names.index, key)), self.rows)
            hashes = map(xxh3_64_intdigest, map(_encode_json, values))
            self._digests[key] = np.fromiter(hashes, DIGEST_DTYPE, len(self.rows))
        return self._digests[key]

    def encode_rows(self, indexes: Iterable[int] | None = None) -> list[bytes]:
        """Return the rows at `indexes`, or all rows, each as a JSON object."""
        if not all(name.isprintable() and not {'"', "\\"} & {*name} for name in self.column_names):
            row_type: Any = lambda *row: dict(zip(self.column_names, row, strict=True))  # noqa: E731
        else:  # a struct is faster, but restricts the field names
            names = {f"column_{index}": name for index, name in enumerate(self.column_names)}
            row_type = msgspec.defstruct("Row", list(names), rename=names, gc=False)
        rows = self.rows if indexes is None else map(self.rows.__getitem__, indexes)
        return list(map(_encode_json, starmap(row_type, rows)))


def compute_key_range(cursors: Sequence[Any]) -> tuple[int, int]:
    """Return the lowest and highest key of non-empty `cursors`, which may be of mixed types.

    A key depends on its value alone, so two sets of rows that share a row have overlapping ranges.
    """
    keys: list[int] = []
    cursor_types = set(map(type, cursors))
    for cursor_type in cursor_types:
        values = cursors
        if len(cursor_types) > 1:
            values = [value for value in cursors if type(value) is cursor_type]
        if values[0] is None:
            keys.append(NULL_KEY)
        elif cursor_type is str:  # SQLite has no timestamp type
            times_us = parse_times(pl.Series(values), None, "UTC").fill_null(0).to_numpy()
            keys += [int(times_us.min()), int(times_us.max())]
        else:
            keys += [_compute_key(min(values)), _compute_key(max(values))]
    return min(keys), max(keys)


def is_valid_cursor(value: Any) -> bool:
    """Return whether `value` is null, a number, a date or a timestamp, which may be text."""
    if isinstance(value, str):
        return not parse_times(pl.Series([value]), None, "UTC").null_count()
    return value is None or type(value).__name__ in _CURSOR_TYPES


def serialize_cursors(cursors: Iterable[Any]) -> str:
    """Return `cursors` as JSON that retains their types."""
    pairs = [None if value is None else (type(value).__name__, value) for value in cursors]
    return msgspec.json.encode(pairs).decode()


def deserialize_cursors(text: str) -> list[Any]:
    """Return the values that `serialize_cursors` wrote to `text`."""
    pairs = msgspec.json.decode(text)
    return [pair and msgspec.convert(pair[1], _CURSOR_TYPES[pair[0]]) for pair in pairs]


def _compute_key(value: Any) -> int:
    """Return a number's integer part, or a time in epoch microseconds, clamped to 64 bits."""
    if isinstance(value, date):
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    return int(max(min(value, 2**63 - 1), NULL_KEY + 1))
