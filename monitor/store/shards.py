"""The ownership of each join shard, and its sweep and expiry checkpoint."""

from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, fields

from sqlalchemy import Connection, select, update

from monitor.store.sql import build_upsert
from monitor.store.tables import expired_hours, shards


@dataclass
class ShardCheckpoint:
    """A shard's checkpoint. Chunk numbers increase; times are in epoch seconds."""

    hot_predictions: int  # the number of the first chunk that is cached in memory
    hot_labels: int
    swept: int  # chunks with lower numbers have been joined with all earlier chunks
    unswept_since: int | None  # the event clock when a sweep became due; evaluation stops there
    lead: int  # the maximum seconds by which a label preceded its prediction
    expired_before: int


def lock_all_shards(connection: Connection, model_id: int) -> None:
    """Lock all the model's shard rows in index order, so that concurrent claims cannot deadlock."""
    query = select(shards.c.shard).filter_by(model=model_id).order_by(shards.c.shard)
    connection.execute(query.with_for_update()).all()


def claim_shards(
    connection: Connection, model_id: int, shard_indexes: Collection[int], owner: str
) -> None:
    """Assign `shard_indexes` to the fencing token `owner`, and release its other shards."""
    is_owned, is_requested = shards.c.owner == owner, shards.c.shard.in_(shard_indexes)
    for condition, new_owner in ((is_owned & ~is_requested, ""), (~is_owned & is_requested, owner)):
        connection.execute(
            update(shards).filter_by(model=model_id).where(condition).values(owner=new_owner)
        )


def lock_owned_shards(
    connection: Connection, model_id: int, owner: str
) -> dict[int, ShardCheckpoint]:
    """Lock the shards of `owner` until the transaction ends; return their checkpoints by index."""
    query = select(shards.c.shard, *(shards.c[field.name] for field in fields(ShardCheckpoint)))
    query = query.filter_by(model=model_id, owner=owner).order_by(shards.c.shard).with_for_update()
    return {
        shard_index: ShardCheckpoint(*values) for shard_index, *values in connection.execute(query)
    }


def save_checkpoint(
    connection: Connection, model_id: int, shard: int, checkpoint: ShardCheckpoint
) -> None:
    """Store the checkpoint of the shard with index `shard`. The caller holds its lock."""
    connection.execute(
        update(shards).filter_by(model=model_id, shard=shard).values(asdict(checkpoint))
    )


def mark_expired_hours(connection: Connection, model_id: int, hours: Iterable[int]) -> None:
    """Record that predictions have expired in `hours` (each hour's start, in epoch seconds)."""
    if rows := [{"model": model_id, "start": start} for start in sorted(hours)]:
        connection.execute(build_upsert(connection, expired_hours).on_conflict_do_nothing(), rows)


def read_expired_hours(connection: Connection, model_id: int, start: int) -> list[int]:
    """Return the starts of the expired hours at or after `start`, in epoch seconds."""
    query = select(expired_hours.c.start).filter_by(model=model_id)
    return list(connection.scalars(query.where(expired_hours.c.start >= start)))
