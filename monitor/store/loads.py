"""The files that were loaded, and what each added to the totals. Times are epoch seconds."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl
from sqlalchemy import Connection, delete, select, update

from monitor.domain.records import Batch
from monitor.join.origins import LOAD_COLUMN, NO_LOAD, get_load_ids
from monitor.store.tables import loads, models, rejects
from monitor.util.errors import MonitorError


class Load(NamedTuple):
    """One file. The counts are None if 0.1.0 began it, which left no trace on its records."""

    id: int
    model_name: str
    name: str
    touched_at: int  # the wall-clock time of its last commit
    done: bool
    evaluated_until: int | None  # the model's, when the load began
    predictions: int | None
    labels: int | None
    rejects: int | None  # of decoding
    late_predictions: int | None  # of `predictions`: rejected as past the retention


def list_loads(connection: Connection) -> list[Load]:
    """Return the loads of all models, oldest first."""
    query = select(loads.c.id, models.c.name, *loads.c[Load._fields[2:]])
    query = query.where(loads.c.model == models.c.id).order_by(loads.c.id)
    return [Load(*row) for row in connection.execute(query)]


def has_loaded_records(connection: Connection, model_id: int, kind: int) -> bool:
    """Return whether a traced load of the model has predictions (`kind` 0) or labels (1)."""
    count = loads.c[("predictions", "labels")[kind]]
    query = select(loads.c.id).where(loads.c.model == model_id, count > 0).limit(1)
    return connection.scalar(query) is not None


def add_to_loads(connection: Connection, column: str, counts_by_load: Mapping[int, int]) -> None:
    """Add to the count `column` of each load. Raises MonitorError if one has been unloaded.

    Call it after the model's row is locked, as `unload` takes the locks in that order.
    """
    for load_id, count in sorted(counts_by_load.items()):
        statement = update(loads).filter_by(id=load_id).values({column: loads.c[column] + count})
        if load_id != NO_LOAD and not connection.execute(statement).rowcount:
            raise MonitorError(f"load {load_id} was unloaded while it was being counted")


def add_records(connection: Connection, batch: Batch) -> None:
    """Add the records of `batch` to the counts of their loads, as `add_to_loads` does."""
    add_to_loads(connection, "predictions", _count_by_load(batch.predictions))
    add_to_loads(connection, "labels", _count_by_load(batch.new_labels))


def _count_by_load(records: pl.DataFrame) -> dict[int, int]:
    """Return the number of `records` of each load, by load id."""
    if LOAD_COLUMN not in records or records.is_empty():
        return {}
    load_ids = get_load_ids(records)
    first_id = int(load_ids.min())
    counts = np.bincount(load_ids - first_id)
    return {first_id + int(offset): int(counts[offset]) for offset in np.flatnonzero(counts)}


def delete_load(connection: Connection, load_id: int) -> None:
    """Delete the load and its stored rejects, so that its file can be loaded again."""
    connection.execute(delete(rejects).filter_by(load=load_id))
    connection.execute(delete(loads).filter_by(id=load_id))
