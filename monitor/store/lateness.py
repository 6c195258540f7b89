"""The stored counts of late predictions."""

import polars as pl
from sqlalchemy import Connection, delete, func, select

from monitor.domain.counts import ALL_PREDICTIONS
from monitor.domain.lateness import (
    LATE_PREDICTIONS_SCHEMA,
    LOOKBACK_SECONDS,
    UsualLateness,
    estimate_lateness,
)
from monitor.store import tables
from monitor.store.sql import increment_counts, read_frame
from monitor.store.tables import late_predictions
from monitor.util.times import DAY


def add_late_predictions(
    connection: Connection, model_id: int, late_counts: pl.DataFrame, clock: int
) -> None:
    """Add `late_counts` (LATE_PREDICTIONS_SCHEMA), and delete the rows past the lookback."""
    increment_counts(connection, late_predictions, model_id, late_counts)
    is_expired = late_predictions.c.arrival_day < clock - LOOKBACK_SECONDS
    connection.execute(delete(late_predictions).filter_by(model=model_id).where(is_expired))


def read_usual_lateness(connection: Connection, model_id: int, clock: int) -> UsualLateness:
    """Return the model's usual lateness at the event time `clock`."""
    start = clock - LOOKBACK_SECONDS
    query = select(*late_predictions.c[tuple(LATE_PREDICTIONS_SCHEMA)]).filter_by(model=model_id)
    query = query.where(late_predictions.c.arrival_day >= start)
    late_counts = read_frame(connection, query, LATE_PREDICTIONS_SCHEMA)
    if late_counts.is_empty():
        return UsualLateness()
    cells = tables.counts["cells"]
    total = select(func.sum(cells.c["items"])).filter_by(model=model_id, actual=ALL_PREDICTIONS)
    prediction_count = connection.scalar(total.where(cells.c.start.between(start, clock))) or 0
    return estimate_lateness(late_counts, float(prediction_count) * DAY / LOOKBACK_SECONDS, clock)
