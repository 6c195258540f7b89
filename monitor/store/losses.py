"""Recorded input losses. Times are epoch seconds of event time, except for `recorded_at`."""

from sqlalchemy import Connection, case, select, update

from monitor.config import Model
from monitor.domain.records import Partition
from monitor.domain.timeline import InputLoss, Timeline
from monitor.store.tables import input_losses

_LOSS_COLUMNS = input_losses.c[
    "input_name", "start_time", "end_time", "record_count", "recorded_at"
]


def read_losses(connection: Connection, model_id: int) -> tuple[InputLoss, ...]:
    """Return the model's input losses, ordered by start time."""
    query = select(*_LOSS_COLUMNS).filter_by(model=model_id)
    rows = connection.execute(query.order_by(input_losses.c.start_time, input_losses.c.id))
    return tuple(InputLoss(*row) for row in rows)


def add_loss(
    connection: Connection, model_id: int, partition: Partition, loss: InputLoss, wall_time: int
) -> None:
    """Store an open loss: `loss.end` is an upper bound until `close_losses` narrows it."""
    values = {
        "model": model_id,
        "topic": partition.topic,
        "partition": partition.number,
        "input_name": loss.input_name,
        "start_time": loss.start,
        "end_time": loss.end,
        "record_count": loss.record_count,
        "affected_from": loss.start,
        "recorded_at": wall_time,
        "is_open": True,
    }
    connection.execute(input_losses.insert().values(values))


def read_open_partitions(connection: Connection) -> set[Partition]:
    """Return the partitions from which no record has been read since a loss."""
    query = select(*input_losses.c["topic", "partition"]).filter_by(is_open=True)
    return {Partition(*row) for row in connection.execute(query)}


def close_losses(
    connection: Connection, model_id: int, partition: Partition, resumed_at: int
) -> None:
    """End the open losses of `partition` at `resumed_at`, the event time of its next records."""
    start, end = input_losses.c.start_time, input_losses.c.end_time
    new_end = case((start >= resumed_at, start + 1), (end > resumed_at, resumed_at), else_=end)
    query = update(input_losses).filter_by(model=model_id)
    query = query.filter_by(topic=partition.topic, partition=partition.number, is_open=True)
    connection.execute(query.values(end_time=new_end, is_open=False))


def update_affected_intervals(
    connection: Connection, model: Model, model_id: int, timeline: Timeline
) -> None:
    """Store the first prediction time that each loss of `timeline` affects, for the SQL views."""
    for loss in timeline.losses:
        affected_from, _ = timeline.get_affected_interval(model, loss)
        query = update(input_losses).where(input_losses.c.affected_from != affected_from)
        query = query.filter_by(model=model_id, input_name=loss.input_name, start_time=loss.start)
        connection.execute(query.values(affected_from=affected_from))
