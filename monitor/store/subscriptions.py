"""Which models read which topics, and the positions of the models that are behind.

`positions` has one shared position for each partition. It is the position of every subscribed
model that has no row for that partition in `catch_up_positions`. So the models that are caught
up cost one row update for each partition, whatever their number.
"""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, literal, null, select, update

from monitor.domain.records import Partition, Position, PositionAdvance
from monitor.store import progress
from monitor.store.progress import OffsetConflictError, PartitionProgress
from monitor.store.sql import build_upsert
from monitor.store.tables import catch_up_positions, installation, models, positions, subscriptions
from monitor.util.errors import MonitorError

_POSITION_COLUMNS = ("offset", "topic_id", "event_time")


class StoredPositions(NamedTuple):
    """The positions of all subscribed models."""

    shared: dict[Partition, PartitionProgress]
    # By partition and model name. None means that the model has read nothing of the partition.
    behind: dict[Partition, dict[str, PartitionProgress | None]]

    def get_progress(self, model_name: str, partition: Partition) -> PartitionProgress | None:
        """Return how far the model has read `partition`, or None if it has read nothing."""
        return self.behind.get(partition, {}).get(model_name, self.shared.get(partition))


def read_stored_positions(connection: Connection) -> StoredPositions:
    """Return the shared positions, and the catch-up positions of the subscribed models."""
    rows = catch_up_positions.c
    query = select(models.c.name, catch_up_positions).where(
        models.c.id == rows.model,
        subscriptions.c.model == rows.model,
        subscriptions.c.topic == rows.topic,
    )
    stored = StoredPositions(progress.read_positions(connection), {})
    for row in connection.execute(query):
        model_progress = PartitionProgress(Position(row.offset, row.topic_id), row.event_time)
        by_model = stored.behind.setdefault(Partition(row.topic, row.partition), {})
        by_model[row.name] = None if row.offset is None else model_progress
    return stored


def subscribe_models(connection: Connection, topics_by_model: Mapping[int, Collection[str]]) -> str:
    """Make these the only subscriptions, and return their digest for `lock_subscriptions`.

    A model that leaves a topic keeps its positions there, and resumes from them when it returns.
    A model that is new to a topic starts from the earliest offset.
    """
    requested = {(model, topic) for model, topics in topics_by_model.items() for topic in topics}
    digest = hashlib.sha256(json.dumps(sorted(requested)).encode()).hexdigest()
    digest_query = select(installation.c.subscriptions_digest)
    if connection.scalar(digest_query) == digest:
        return digest
    previous_digest = connection.scalar(digest_query.with_for_update())
    stored = {(row.model, row.topic) for row in connection.execute(select(subscriptions))}
    for model_id, topic in sorted(stored - requested):
        connection.execute(delete(subscriptions).filter_by(model=model_id, topic=topic))
        # Migration 0003 subscribes every model to every topic; those positions are not kept.
        if previous_digest or model_id not in topics_by_model:
            _add_catch_up_positions(connection, model_id, topic, positions.c[_POSITION_COLUMNS])
    for model_id, topic in sorted(requested - stored):
        _add_subscription(connection, model_id, topic)
    connection.execute(update(installation).values(subscriptions_digest=digest))
    return digest


def lock_subscriptions(connection: Connection, digest: str) -> None:
    """Block `subscribe_models` until this transaction ends; raise if `digest` is outdated."""
    query = select(installation.c.subscriptions_digest).with_for_update(read=True)
    if connection.scalar(query) != digest:
        raise MonitorError(
            "a worker with other models or topics has started on this database. "
            "All workers need the same config: restart this one with it"
        )


def advance_catch_up(
    connection: Connection,
    advance: PositionAdvance,
    model_ids: Collection[int],
    shared_position: Position,
    event_time: int | None,
) -> None:
    """Compare and set the models' own position, and delete it once it is `shared_position`.

    Raises OffsetConflictError unless the database still has `advance.old` and `shared_position`.
    """
    progress.advance_positions(
        connection, [PositionAdvance(advance.partition, shared_position, shared_position)], {}
    )
    topic, number = advance.partition
    expected = advance.old._asdict() if advance.old else {"offset": None}
    values = advance.new._asdict() | ({} if event_time is None else {"event_time": event_time})
    is_caught_up = advance.new == shared_position
    statement = (
        delete(catch_up_positions) if is_caught_up else update(catch_up_positions).values(values)
    )
    statement = statement.filter_by(topic=topic, partition=number, **expected)
    result = connection.execute(statement.where(catch_up_positions.c.model.in_(model_ids)))
    if result.rowcount != len(model_ids):
        raise OffsetConflictError(
            f"offset conflict on {topic}[{number}]: another worker changed a catch-up position"
        )


def _add_subscription(connection: Connection, model_id: int, topic: str) -> None:
    """Subscribe the model to `topic`, with a catch-up position wherever it is behind."""
    key = {"model": model_id, "topic": topic}
    connection.execute(subscriptions.insert().values(key))
    has_read_topic = connection.execute(select(catch_up_positions).filter_by(**key)).first()
    # A partition added while the model was unsubscribed starts at 0: deleted offsets are a loss.
    start = (literal(0), positions.c.topic_id) if has_read_topic else (null(), null())
    _add_catch_up_positions(connection, model_id, topic, (*start, null()))
    columns = ("topic", "partition", "offset", "topic_id")
    is_caught_up = (
        select(positions)
        .filter_by(**{column: catch_up_positions.c[column] for column in columns})
        .exists()
    )
    connection.execute(delete(catch_up_positions).filter_by(**key).where(is_caught_up))


def _add_catch_up_positions(
    connection: Connection, model_id: int, topic: str, values: Iterable[Any]
) -> None:
    """Insert `values`, as _POSITION_COLUMNS, for each partition where the model has no row."""
    rows = select(literal(model_id), positions.c.topic, positions.c.partition, *values)
    insert = build_upsert(connection, catch_up_positions).from_select(
        ("model", "topic", "partition", *_POSITION_COLUMNS), rows.where(positions.c.topic == topic)
    )
    connection.execute(insert.on_conflict_do_nothing())
