"""Deletes the count rows that a retraction has brought to zero."""

from sqlalchemy import Connection, delete, func

from monitor.domain.counts import TABLE_SHAPES, Counts
from monitor.store import tables

RELATIVE_TOLERANCE = 1e-12  # of the largest retracted sum; rounding error is below this


def delete_empty_rows(connection: Connection, model_id: int, delta: Counts) -> None:
    """Delete the rows, in the time range of the added `delta`, whose sums are all zero."""
    for name, frame in delta.get_frames().items():
        if frame.is_empty():
            continue
        table, starts = tables.counts[name], frame["start"].to_numpy()
        is_zero = (
            func.abs(table.c[column])
            <= RELATIVE_TOLERANCE * float(abs(frame[column].to_numpy()).max())
            for column in TABLE_SHAPES[name].sums
        )
        in_range = table.c.start.between(int(starts.min()), int(starts.max()))
        connection.execute(delete(table).filter_by(model=model_id).where(in_range, *is_zero))
