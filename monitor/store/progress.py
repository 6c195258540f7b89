"""The committed offset of each partition, and the progress of each file load."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, case, func, select, update

from monitor.domain.records import Partition, Position, PositionAdvance
from monitor.store.sql import build_upsert
from monitor.store.tables import loads, positions, row_chunks, verdicts
from monitor.util.errors import MonitorError
from monitor.util.times import WEEK


class OffsetConflictError(MonitorError):
    """Another worker has changed a stored position, so the batch read from it must be dropped."""


class PartitionProgress(NamedTuple):
    """A partition's next position, and the event time (epoch seconds) read up to it."""

    position: Position
    watermark: int | None


def read_positions(connection: Connection) -> dict[Partition, PartitionProgress]:
    """Return the shared position of each partition that has been read."""
    return {
        Partition(row.topic, row.partition): PartitionProgress(
            Position(row.offset, row.topic_id), row.event_time
        )
        for row in connection.execute(select(positions))
    }


def advance_positions(
    connection: Connection, advances: Iterable[PositionAdvance], watermarks: Mapping[Partition, int]
) -> None:
    """Compare and set each position, so that exactly one transaction counts each record.

    `watermarks` are in epoch seconds. Raise OffsetConflictError if a stored position is not `old`.
    """
    for advance in sorted(advances, key=lambda advance: advance.partition):
        key = {"topic": advance.partition.topic, "partition": advance.partition.number}
        values = advance.new._asdict()
        if advance.partition in watermarks:
            values["event_time"] = watermarks[advance.partition]
        if advance.old is None:
            statement = (
                build_upsert(connection, positions).values(key | values).on_conflict_do_nothing()
            )
        else:
            statement = update(positions).filter_by(**key, **advance.old._asdict()).values(values)
        if connection.execute(statement.returning(positions.c.offset)).first() is None:
            raise OffsetConflictError(
                f"offset conflict on {key['topic']}[{key['partition']}]: the stored offset is "
                f"no longer {advance.old.offset if advance.old else 'unset'}"
            )
        if advance.row_chunk:
            connection.execute(row_chunks.insert(), advance.row_chunk._asdict())


def has_streamed(connection: Connection, topics: Iterable[str]) -> bool:
    """Return whether any partition of `topics` has a committed offset above 0."""
    query = select(func.count()).where(positions.c.topic.in_(topics), positions.c.offset > 0)
    return bool(connection.scalar(query))


class LoadProgress(NamedTuple):
    """The progress of loading one file. The field names are SQL column names."""

    counted: int  # every record before this time (epoch seconds) is committed
    done: bool
    id: int


def read_loads(connection: Connection, model_id: int) -> dict[str, LoadProgress]:
    """Return the model's file loads, by file fingerprint."""
    rows = connection.execute(select(loads).filter_by(model=model_id))
    return {row.fingerprint: LoadProgress(row.counted, row.done, row.id) for row in rows}


def begin_load(
    connection: Connection,
    model_id: int,
    fingerprint: str,
    name: str,
    counted: int,
    reject_count: int,
    now: int,
) -> int:
    """Insert a load of the file `name` at the wall-clock time `now`, and return its id.

    If another process has begun the same load, return that one's id.
    """
    evaluated_until = select(verdicts.c.judged).filter_by(model=model_id).scalar_subquery()
    key = {"model": model_id, "fingerprint": fingerprint}
    statement = build_upsert(connection, loads).values(
        name=name.encode(errors="replace").decode(),
        counted=counted,
        touched_at=now,
        done=False,
        evaluated_until=evaluated_until,
        rejects=reject_count,
        **key,
        **dict.fromkeys(("predictions", "labels", "late_predictions"), 0),
    )
    connection.execute(statement.on_conflict_do_nothing())
    return int(connection.execute(select(loads.c.id).filter_by(**key)).scalar_one())


def save_loads(
    connection: Connection, load_ids: Collection[int], counted: int, done: bool, now: int
) -> None:
    """Advance the progress of `load_ids` to `counted`, at the wall-clock time `now`."""
    statement = update(loads).where(loads.c.id == bindparam("load_id"))
    statement = statement.values(
        counted=case((loads.c.counted < counted, counted), else_=loads.c.counted),
        done=done,
        touched_at=now,
    )
    if load_ids:
        connection.execute(statement, [{"load_id": load_id} for load_id in sorted(load_ids)])


def is_loading(
    connection: Connection, model_id: int, now: int, excluded_fingerprints: Collection[str] = ()
) -> bool:
    """Return whether the model has an unfinished load that was active in the week before `now`.

    An interrupted replay can thus be resumed for a week before its predictions may expire.
    """
    query = select(func.count()).select_from(loads).filter_by(model=model_id, done=False)
    query = query.where(
        loads.c.touched_at > now - WEEK, loads.c.fingerprint.not_in(excluded_fingerprints)
    )
    return bool(connection.scalar(query))
