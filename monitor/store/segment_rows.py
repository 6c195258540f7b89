"""Queries on which segment values have count rows. Days are counted since the epoch."""

from collections import defaultdict
from collections.abc import Collection
from itertools import islice

from sqlalchemy import Connection, delete, func, select

from monitor.domain.counts import OTHER
from monitor.store import tables
from monitor.util.times import DAY

_MAX_DAYS_PER_QUERY = 500
_ZERO_WEIGHT = 1e-9  # adding and retracting weights leaves rounding error below this


def read_tracked_values(
    connection: Connection, model_id: int, days: Collection[int]
) -> dict[tuple[str, int], list[str]]:
    """Return, by (field, day), the values that have rows of their own on `days`."""
    table, values = tables.counts["segments"], defaultdict(list)
    query = select(*table.c["field", "start", "value"]).filter_by(model=model_id).distinct()
    starts = (day * DAY for day in days)
    while group := list(islice(starts, _MAX_DAYS_PER_QUERY)):
        rows = connection.execute(query.where(table.c.start.in_(group), table.c.value != OTHER))
        for field, start, value in rows:
            values[field, start // DAY].append(value)
    return dict(values)


def delete_empty_other_rows(connection: Connection, model_id: int, first_day: int) -> None:
    """Delete the rows of OTHER, from `first_day` on, that a recount has emptied."""
    for name in ("segments", "segment_hours"):
        table = tables.counts[name]
        sums = (column for column in table.c if column.name in ("weight", "weight_sq", "amount"))
        connection.execute(
            delete(table)
            .filter_by(model=model_id, value=OTHER)
            .where(table.c.start >= first_day * DAY)
            .where(*(func.abs(column) < _ZERO_WEIGHT for column in sums))
        )
