"""Exclusive access to a model's join log, for commands that edit it beside live workers."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import Connection

from monitor.config import Model
from monitor.domain.records import Batch
from monitor.ingest.joiner import Joiner
from monitor.join.keyed_batch import KeyedBatch
from monitor.join.rows import SHARD_COUNT
from monitor.store import inbox, shards, writing
from monitor.store.database import Database
from monitor.store.reading import read_clock
from monitor.store.registration import register_model
from monitor.store.shards import ShardCheckpoint


class _RollbackError(Exception):
    """Ends the transaction of a dry run."""


@contextmanager
def open_edit(database: Database, is_dry_run: bool) -> Iterator[Connection]:
    """Open the one transaction of a command. With `is_dry_run`, roll it back on exit."""
    with suppress(_RollbackError), database.write() as connection:
        yield connection
        if is_dry_run:
            raise _RollbackError


def revoke_shards(connection: Connection, model_id: int) -> dict[int, ShardCheckpoint]:
    """Lock the model until the transaction ends, and return the checkpoints by shard index.

    The shards are left with no owner, so a worker discards its cache and claims them again.
    """
    shards.lock_all_shards(connection, model_id)
    writing.lock_model(connection, model_id)
    shards.claim_shards(connection, model_id, range(SHARD_COUNT), "")
    return shards.lock_owned_shards(connection, model_id, "")


def count_pending_records(connection: Connection, model: Model, model_id: int) -> None:
    """Drain the model's inbox and sweep its shards, after which the counts match the join log."""
    revoke_shards(connection, model_id)
    register_model(connection, model)
    owner, clock = secrets.token_hex(8), read_clock(connection, model_id)
    shards.claim_shards(connection, model_id, range(SHARD_COUNT), owner)
    joiner = Joiner(model, model_id, owner)
    joiner.lock_owned_shards(connection)
    empty = KeyedBatch.from_batch(model, Batch.empty(model), 0, clock=clock, reach=0, undated=0)
    while inbox.read_last_id(connection, model_id) is not None:
        joiner.join_batch(connection, empty, clock, int(time.time()))
    for shard in joiner.shards.values():
        joiner.sweep_shard(connection, shard)
