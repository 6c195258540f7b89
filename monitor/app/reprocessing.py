"""Reprocesses the dead-letter table after a config change."""

import time
from dataclasses import replace
from itertools import groupby
from operator import attrgetter

import polars as pl
from sqlalchemy import Connection

from monitor.app.loader import BatchLoader
from monitor.config import Config, Model
from monitor.decode.messages import MessageDecoder
from monitor.domain.records import Batch, Reject
from monitor.join.origins import LOAD_COLUMN
from monitor.store import rejects
from monitor.store.database import Database


def retry_rejects(database: Database, config: Config, model: Model) -> tuple[int, int]:
    """Decode and count the stored rejects. Return (recovered count, still rejected count)."""
    now = int(time.time())
    loader = BatchLoader(database, model, config.memory_mb, now)
    with database.read() as connection:
        stored_rejects = rejects.read_rejects(connection, loader.model_id)
    if not stored_rejects:
        return 0, 0
    decoder, batches = MessageDecoder(config), []
    for load_id, group in groupby((row.reject for row in stored_rejects), attrgetter("load")):
        decoded = decoder.decode_rejects(model, list(group), now)
        column = pl.lit(load_id, pl.UInt32).alias(LOAD_COLUMN)
        batches.append(
            Batch(
                decoded.predictions.with_columns(column),
                decoded.labels.with_columns(column),
                [reject._replace(load=load_id) for reject in decoded.rejects],
            )
        )
    batch = Batch.concat(batches)

    def write_batch(connection: Connection) -> None:
        loader.engine.ingest_batch(connection, model.name, replace(batch, rejects=[]), now)
        rejects.delete_rejects(connection, stored_rejects)
        # Keep the original `stored_at`, so that a retry does not extend a payload's retention.
        stored_times = {_get_reject_key(row.reject): row.stored_at for row in stored_rejects}
        for stored_at, failed in groupby(
            batch.rejects, lambda reject: stored_times.get(_get_reject_key(reject), now)
        ):
            rejects.insert_rejects(connection, loader.model_id, list(failed), stored_at)

    loader.commit_batch(write_batch, None)
    loader.finish_load()
    return len(stored_rejects) - len(batch.rejects), len(batch.rejects)


def _get_reject_key(reject: Reject) -> tuple[object, ...]:
    return reject.source, reject.partition, reject.offset, reject.payload
