"""Individual false positives and false negatives in a period."""

from typing import NamedTuple

import polars as pl

from monitor.query.arguments import validate_time_order
from monitor.store.mistakes import MistakeKind, find_mistakes
from monitor.store.reading import ModelReader
from monitor.util.times import WEEK


class MistakeListing(NamedTuple):
    """Misclassified items, and the period that was searched. Times are epoch seconds."""

    rows: pl.DataFrame
    start: int
    end: int
    retention_start: int  # earlier items are no longer stored


def read_mistakes(
    reader: ModelReader,
    start: int | None,
    end: int | None,
    kind: MistakeKind | None,
    limit: int | None,
) -> MistakeListing:
    """Return up to `limit` misclassified items in [start, end), largest amount first.

    `start` defaults to seven days before `end`, or before the newest record. A `limit` of None
    returns every item.
    """
    validate_time_order(start, end)
    effective_end = reader.timeline.now if end is None else end
    start = effective_end - WEEK if start is None else start
    rows = find_mistakes(reader, start, end, kind=kind, limit=limit)
    return MistakeListing(
        rows,
        start,
        effective_end,
        reader.timeline.subtract_duration(reader.model.retention_seconds),
    )
