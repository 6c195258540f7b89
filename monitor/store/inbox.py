"""A database queue of records for the worker that owns their shard."""

from collections.abc import Collection
from itertools import accumulate

import numpy as np
from sqlalchemy import Connection, delete, func, select, update

from monitor.join.keyed_batch import KeyedBatch
from monitor.join.rows import Keys
from monitor.store.sql import deserialize_frames, serialize_frames
from monitor.store.tables import inbox

_MAX_DEQUEUE_BYTES = 12_000_000


def enqueue(
    connection: Connection, model_id: int, shard: int, clock: int, keyed_batch: KeyedBatch
) -> None:
    """Enqueue `keyed_batch`, which holds evaluation at `clock` (epoch seconds) until dequeued."""
    body = serialize_frames([keyed_batch.predictions, keyed_batch.labels])
    connection.execute(
        inbox.insert(), {"model": model_id, "shard": shard, "clock": clock, "body": body}
    )


def dequeue(
    connection: Connection, model_id: int, shards: Collection[int]
) -> list[tuple[int, KeyedBatch]]:
    """Dequeue the oldest batches of `shards`, up to a size limit, as (clock, batch) pairs."""
    query = select(inbox.c.id, func.length(inbox.c.body)).filter_by(model=model_id)
    queued = connection.execute(query.where(inbox.c.shard.in_(shards)).order_by(inbox.c.id)).all()
    byte_offsets = accumulate((size for _, size in queued), initial=0)
    ids = [
        row.id
        for row, byte_offset in zip(queued[:1000], byte_offsets, strict=False)
        if byte_offset < _MAX_DEQUEUE_BYTES
    ]
    if not ids:
        return []
    statement = (
        delete(inbox).where(inbox.c.id.in_(ids)).returning(inbox.c.id, inbox.c.clock, inbox.c.body)
    )
    return [
        (clock, KeyedBatch(*(frame for frame in deserialize_frames(body) if frame is not None)))
        for _, clock, body in sorted(connection.execute(statement))
    ]


def erase_keys(connection: Connection, model_id: int, keys: Keys) -> int:
    """Remove the model's queued records that have one of `keys`, and return their number."""
    erased_count = 0
    for row_id in connection.scalars(select(inbox.c.id).filter_by(model=model_id)).all():
        body = connection.execute(select(inbox.c.body).filter_by(id=row_id)).scalar_one()
        frames = [frame for frame in deserialize_frames(body) if frame is not None]
        kept = [frame.filter(~np.isin(frame["key"].to_numpy(), keys)) for frame in frames]
        if count := sum(map(len, frames)) - sum(map(len, kept)):
            statement = update(inbox).filter_by(id=row_id)
            connection.execute(statement.values(body=serialize_frames(kept)))
            erased_count += count
    return erased_count


def read_queued_bytes(connection: Connection) -> dict[tuple[int, int], int]:
    """Return the queued bytes by (model id, shard index)."""
    group_columns = (inbox.c.model, inbox.c.shard)
    rows = connection.execute(
        select(*group_columns, func.sum(func.length(inbox.c.body))).group_by(*group_columns)
    )
    return {(model, shard): size for model, shard, size in rows}


def read_last_id(connection: Connection, model_id: int, up_to: int | None = None) -> int | None:
    """Return the highest queued row id of the model, at most `up_to`, or None."""
    query = select(func.max(inbox.c.id)).filter_by(model=model_id)
    if up_to is not None:
        query = query.where(inbox.c.id <= up_to)
    row_id: int | None = connection.scalar(query)
    return row_id
